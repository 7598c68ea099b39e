"""Mishaps painted onto rendered pairs, from which a model learns when to doubt.

Each takes TxHxW truth and the Tx2xHxW radiance of both views over time, and changes them in place.
"""

import cv2
import numpy as np

from st_stereo_ros.data.synthetic import textures
from st_stereo_ros.data.synthetic.solids import log_uniform

UNKNOWABLE = 1e4  # The true disparity given to pixels that no model could match.


def spoil(radiance: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> None:
    """Now and then put something before the cameras, or smudge, fog or cover a lens."""
    for _ in range(rng.choice(3, p=[0.6, 0.25, 0.15])):
        _intrude(radiance, truth, rng)
    faults = _smudge, _cover, _mismatch, _cover_part, _fog
    for pair, known in zip(radiance, truth, strict=True):
        chosen = rng.choice(6, p=[0.12, 0.02, 0.008, 0.03, 0.01, 0.812])
        if chosen < len(faults):
            faults[chosen](pair, known, rng)


def _intrude(radiance: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> None:
    """Hang a flat thing before the scene for a run of frames, mostly beyond any range."""
    height, width = truth.shape[1:]
    size = log_uniform(rng, 14, 170), rng.choice([log_uniform(rng, 30, 300), 2 * height])
    box = (rng.random(2) * (width, height)).tolist(), list(map(float, size)), rng.normal(0, 12)
    shape = np.zeros((height, width), np.uint8)
    if rng.random() < 0.6:
        cv2.fillConvexPoly(shape, cv2.boxPoints(box).astype(np.int32), (1,))
    else:
        cv2.ellipse(shape, box, (1,), -1)
    bank = textures.texture_bank(0)[:, :, : textures.SIZE]
    if rng.random() < 0.4:  # What looks like the scene is the hardest to tell from it.
        surface = radiance[0, 0, ::-1]
    else:
        contrast = float(log_uniform(rng, 0.01, 0.4)) / 32
        pattern = bank[rng.integers(len(bank))] * np.float32(contrast)
        surface = (1 + pattern).clip(0.05) * np.float32(
            radiance[0, 0].mean() * rng.uniform(0.3, 2)
        )
    zoom = cv2.getRotationMatrix2D(
        (rng.random(2) * 256).tolist(), 0, float(log_uniform(rng, 0.8, 4))
    )
    surface = cv2.warpAffine(surface, zoom, (width, height), borderMode=cv2.BORDER_REFLECT)
    layers = np.dstack([surface * shape, shape.astype(np.float32)])
    first, last = np.sort(rng.integers(len(truth), size=2))
    disparity, speed = float(log_uniform(rng, 90, 450)), rng.normal(0, 12)
    for frame in range(first, last + 1):
        for side in range(2):
            shift = np.array([[1, 0, speed * (frame - first) - side * disparity], [0, 1, 0]])
            light, cover = cv2.split(cv2.warpAffine(layers, shift, (width, height)))
            if not side:
                hidden = truth[frame][cover > 0.5]
                if not hidden.size or np.quantile(hidden, 0.95) > disparity:
                    break
                truth[frame][cover > 0.5] = disparity
            radiance[frame, side] += light - cover * radiance[frame, side]


def _smudge(pair: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> None:
    y, x = rng.integers(truth.shape)
    patch = pair[1, y : y + rng.integers(10, 50), x : x + rng.integers(10, 70)]
    patch += (patch.mean() - patch) * rng.uniform(0.6, 1)


def _cover(pair: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> None:
    level, unevenness = pair.mean() * rng.uniform(0, 1.5), rng.choice([0, 0.1, 0.4])
    for side in [(0,), (1,), (0, 1)][rng.integers(3)]:
        glow = level * np.exp(rng.normal(0, unevenness, rng.integers(2, 7, 2)))
        pair[side] = cv2.resize(glow, truth.shape[::-1], interpolation=cv2.INTER_CUBIC)
    truth[:] = UNKNOWABLE


def _mismatch(pair: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> None:
    pair[1] = np.roll(pair[1, ::-1], rng.integers(truth.shape[1]), 1)
    truth[:] = UNKNOWABLE


def _cover_part(pair: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> None:
    """Hold a finger or a leaf, out of focus, over a part of one lens."""
    side, cover = rng.integers(2), np.zeros_like(truth)
    y, x = rng.integers(truth.shape).tolist()
    cv2.circle(cover, (x, y), int(rng.uniform(0.15, 0.8) * len(truth)), (1,), -1)
    blurred = cv2.blur(cover, (int(rng.integers(5, 60)),) * 2)
    pair[side] += blurred * (pair.mean() * rng.uniform(0, 1) - pair[side])
    rows, columns = np.indices(truth.shape)
    seen_at = (columns - side * truth).astype(np.intp).clip(0, truth.shape[1] - 1)
    truth[blurred[rows, seen_at] > 0.97] = UNKNOWABLE


def _fog(pair: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> None:
    side = rng.integers(2)
    pair[side] = cv2.GaussianBlur(pair[side], (0, 0), float(log_uniform(rng, 1.5, 15)))
