"""What can go wrong in front of a camera, applied to any pair with known disparity.

Training paints mishaps of similar kinds, but shares no code or image with these.
"""

import dataclasses
from collections.abc import Iterator

import cv2
import numpy as np

from st_stereo_ros.geometry.images import to_grey

WIDTHS = {'wide': 0.32, 'narrow': 0.06}  # Of the image.
_NO_DEPTH = 1e4  # The truth behind a cover: whatever depth is given there is wrong.


@dataclasses.dataclass(frozen=True)
class Shot:
    """Two views as float32 grey levels, and the disparity at the pixels to be scored."""

    left: np.ndarray
    right: np.ndarray
    truth: np.ndarray
    noise: float = 1.0  # Grey levels.

    def record(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return uint8 images with fresh noise, which is the same in every colour."""
        grains = rng.standard_normal((2, *self.truth.shape), np.float32) * self.noise
        left, right = (
            np.clip((view.T + grain.T).T + 0.5, 0, 255).astype(np.uint8, order='C')
            for view, grain in zip((self.left, self.right), grains, strict=True)
        )
        return left, right

    def grey(self) -> 'Shot':
        """Return the shot without colour."""
        return dataclasses.replace(self, left=to_grey(self.left), right=to_grey(self.right))


def conditions(shot: Shot) -> Iterator[tuple[str, Shot]]:
    """Yield the scene, clean and then in conditions that should cost little accuracy."""
    yield 'clean', shot
    yield 'mono', shot.grey()
    left, right, truth = shot.grey().left, shot.grey().right, shot.truth
    dots = _projected_dots(truth)
    yield 'infrared dots', Shot(0.4 * left + dots[0], 0.4 * right + dots[1], truth, noise=2)
    yield 'night', Shot(left * left / 1000, right * right / 1000, truth, noise=2.5)
    yield 'glare', Shot(left + _flare(left, 0.55, 260), right + _flare(right, 0.45, 200), truth)
    yield 'unequal exposure', Shot(1.4 * left, 0.7 * right, truth)
    down = np.array([[1, 0, 0], [0, 1, 0.5]])
    lowered = cv2.warpAffine(
        right, down, right.shape[::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    yield 'rows 0.5 px apart', Shot(left, lowered, truth)


def blind_views(shot: Shot, disparity_range: int) -> Iterator[tuple[str, Shot]]:
    """Yield views with pixels whose depth cannot be measured. Only those have truth."""
    left, right, truth = shot.grey().left, shot.grey().right, shot.truth
    nothing = np.full_like(truth, _NO_DEPTH)
    yield 'dark', Shot(left / 60, right / 60, truth, noise=1.5)
    yield 'dark at high gain', Shot(20 + left / 30, 20 + right / 30, truth, noise=8)
    # A cap lets in a trace of light. Tape or a finger lets in much, and no detail.
    misty = [cv2.blur(view, (61, 61)) for view in (left[:, ::-1], right[::-1])]
    for cover, light in (('capped', 0.03), ('taped', 1)):
        one, other = (4 + light * cv2.blur(view, (61, 61)) for view in misty)
        yield f'left lens {cover}', Shot(one, right, nothing, noise=1.5)
        yield f'right lens {cover}', Shot(left, other, nothing, noise=1.5)
        yield f'both lenses {cover}', Shot(one, other, nothing, noise=1.5)
    yield 'right lens fogged', Shot(left, cv2.GaussianBlur(right, (0, 0), 12), truth)
    columns, middle = np.arange(left.shape[1]), left.shape[1] / 2
    clear = np.clip((middle - columns) / 20, 0, 1).astype(np.float32)
    one, other = (view * clear + 30 * (1 - clear) for view in (left, right))
    yield 'left lens half covered', Shot(one, right, np.where(clear == 0, nothing, np.nan))
    hidden = np.where(columns - truth >= middle, truth, np.nan)
    yield 'right lens half covered', Shot(left, other, hidden)
    surfaces = [('textured', 1.05), ('textured', 1.35), ('textured', 2)]
    for width in WIDTHS:
        for surface, times in (*surfaces, ('plain', 1.35), ('striped', 1.35)):
            near = with_object(shot, width, round(times * disparity_range), surface)
            yield f'{width} {surface} object at {times} x range', near


def with_object(shot: Shot, width: str, disparity: int, surface: str = 'textured') -> Shot:
    """Stand a board in front of the scene's right side. Only the board has truth."""
    left, right = (view.copy() for view in (shot.grey().left, shot.grey().right))
    height, across = left.shape
    rows, end = slice(height // 10, height - height // 10), round(0.95 * across)
    start = max(end - max(round(WIDTHS[width] * across), 1), 0)
    board = _surface(surface, left, end - start, float(left[rows, start:end].mean()))[rows]
    truth = np.full_like(shot.truth, np.nan)
    left[rows, start:end], truth[rows, start:end] = board, disparity
    columns = np.arange(start, end) - disparity
    right[rows, columns[columns >= 0]] = board[:, columns >= 0]
    return Shot(left, right, truth)


def _surface(kind: str, scene: np.ndarray, width: int, behind: float) -> np.ndarray:
    """Return a board as high as the scene, which can be told from the grey level `behind` it."""
    height = len(scene)
    if kind == 'plain':
        return np.full((height, width), behind + (50 if behind < 128 else -50))
    if kind == 'striped':
        return np.tile(60 + 100 * (np.arange(width) // 20 % 2), (height, 1))
    # The middle of the scene, enlarged and upside down, is a texture as real as the scene.
    enlarged = cv2.resize(scene[::-1], None, fx=2, fy=2)
    picture = cv2.getRectSubPix(enlarged, (width, height), scene.shape[::-1])
    grain = np.random.default_rng(0).standard_normal((height, width))
    return picture + 60 * cv2.GaussianBlur(grain, (0, 0), 2)


def _projected_dots(truth: np.ndarray) -> list[np.ndarray]:
    """Return each view's image of dots on the surfaces whose disparity is known."""
    rows, columns = np.nonzero((np.random.default_rng(0).random(truth.shape) < 0.02) & (truth > 1))
    whole, part = np.divmod(columns - truth[rows, columns], 1)
    left, right = np.zeros((2, *truth.shape), np.float32)
    left[rows, columns] = 1
    for landed, share in ((whole, 1 - part), (whole + 1, part)):
        seen = landed >= 0
        np.add.at(right, (rows[seen], landed[seen].astype(int)), share[seen])
    return [600 * cv2.GaussianBlur(view, (0, 0), 0.9) for view in (left, right)]


def _flare(view: np.ndarray, centre: float, peak: float) -> np.ndarray:
    height, width = view.shape
    rows, columns = np.ogrid[:height, :width]
    distance = np.hypot(columns - centre * width, rows - 0.3 * height) / (0.25 * height)
    return (peak / (1 + distance**2)).astype(np.float32)
