"""What flow tells of two frames: whether they show one scene, and the disparity between them."""

import cv2
import numpy as np

_TONE_WINDOW = (7, 7)
_TONE_FLOOR = 0.01  # Of full scale. Weaker contrast may be noise.
_SAME_SURFACE = 0.1  # A blend of two depths this far apart is within 5% of one of them.
_FIT_TOLERANCES = (1.0, 0.2, 0.05, 0.02)
_FIT_POINTS = 4000


def follow(values: np.ndarray, flow: np.ndarray, mode: int = cv2.INTER_NEAREST) -> np.ndarray:
    """Read a float32 HxW map where a 2xHxW flow ends. Outside the map, give NaN."""
    height, width = values.shape
    x = flow[0] + np.arange(width, dtype=np.float32)
    y = flow[1] + np.arange(height, dtype=np.float32)[:, None]
    return cv2.remap(values, x, y, mode, borderValue=[np.nan])


def likeness(first: np.ndarray, second: np.ndarray, flow: np.ndarray) -> float:
    """Return how well the local contrast of two grey images in 0..1 correlates along a flow.

    `flow` is 2xhxw in its own cells, at any coarser size. Two blank images are wholly alike.
    """
    height, width = first.shape
    flow = np.stack(
        [cv2.resize(part, (width, height)) for part in flow * (height / flow.shape[1])]
    )
    here, there = _tone(first), follow(_tone(second), flow, cv2.INTER_LINEAR)
    there = np.nan_to_num(there)
    energy = np.mean(here * here + there * there) / 2
    return float((np.mean(here * there) + 0.01) / (energy + 0.01))


def _tone(grey: np.ndarray) -> np.ndarray:
    detail = cv2.blur(grey, (3, 3)) - cv2.blur(grey, _TONE_WINDOW)
    return detail / (cv2.blur(np.abs(detail), _TONE_WINDOW) + _TONE_FLOOR)


def disparity_between(
    first: np.ndarray, second: np.ndarray, flows: np.ndarray, time: float
) -> np.ndarray:
    """Return disparity at a time, NaN unless both frames measured one and the same surface.

    Args:
        first: Float32 HxW inverse depth in any unit, NaN where invalid.
        second: The later frame's.
        flows: 2x2xHxW, from that time to each of them.
        time: From 0 to 1.
    """
    before, after = follow(first, flows[0]), follow(second, flows[1])
    growth = before / after  # Of depth.
    same = np.abs(growth - _usual_growth(growth, before)) <= _SAME_SURFACE * np.minimum(growth, 1)
    # At a steady speed it is depth, not disparity, that changes evenly.
    return np.where(same, before / (1 - time + time * growth), np.float32(np.nan))


def _usual_growth(growth: np.ndarray, disparity: np.ndarray) -> np.ndarray:
    """Fit what the camera's motion does to depth: linear in position and disparity."""
    height, width = growth.shape
    known = np.flatnonzero(np.abs(growth - 1) < 0.5)
    known = known[:: len(known) // _FIT_POINTS + 1]
    if not len(known):
        return np.ones_like(growth)
    y, x = np.divmod(known, width)
    nearness, change = disparity.ravel()[known], growth.ravel()[known] - 1
    unit = nearness.mean()
    terms = np.stack([x / width, y / height, nearness / unit, np.ones(len(known))], 1)
    fit = np.zeros(4)
    for tolerance in _FIT_TOLERANCES:
        weights = 1 / (1 + ((terms @ fit - change) / tolerance) ** 2)
        fit = np.linalg.lstsq(terms * weights[:, None], change * weights, rcond=1e-3)[0]
    across, down, near, offset = fit.astype(np.float32)
    columns, rows = (np.arange(side, dtype=np.float32) / side for side in (width, height))
    return (near / unit) * disparity + (across * columns + offset + 1) + down * rows[:, None]
