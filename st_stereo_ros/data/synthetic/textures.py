"""Procedural, tileable grey patterns: the only textures that generated scenes use."""

import functools
from collections.abc import Callable

import cv2
import numpy as np

SIZE = 256
MIP_LEVELS = 8
PER_FAMILY = 24


def _noise(rng: np.random.Generator, slope: float, stretch: float = 1) -> np.ndarray:
    """Return unit-variance noise whose amplitude falls as frequency to the power `slope`."""
    radius = np.hypot(np.fft.fftfreq(SIZE)[:, None] * stretch, np.fft.rfftfreq(SIZE))
    spectrum = np.fft.rfft2(rng.standard_normal((SIZE, SIZE))) / (radius + 2 / SIZE) ** slope
    pattern = np.fft.irfft2(spectrum)
    return (pattern - pattern.mean()) / pattern.std()


def _clouds(rng: np.random.Generator) -> np.ndarray:
    return _noise(rng, rng.uniform(1.3, 2.3))


def _grain(rng: np.random.Generator) -> np.ndarray:
    return _noise(rng, rng.uniform(0.3, 1.3), rng.choice([1, 1, 1, 0.15, 6]))


def _patches(rng: np.random.Generator) -> np.ndarray:
    field = _noise(rng, rng.uniform(1.2, 2.4)) + rng.uniform(-1, 1)
    shaped = np.tanh(field * 8) if rng.random() < 0.6 else -2 * np.exp(-np.abs(field) * 10)
    return shaped + rng.uniform(0.03, 0.4) * _grain(rng)


def _leaves(rng: np.random.Generator) -> np.ndarray:
    """Overlap shapes of all sizes, which gives the edge statistics of photographs."""
    canvas = np.full((SIZE, SIZE), 128, np.uint8)
    count = int(rng.choice([30, 150, 700]))
    radii = np.minimum(rng.uniform(2, 7) / rng.random(count) ** 0.6, 50)
    boxes = rng.random() < 0.5
    for radius, (x, y, tone, aspect, angle) in zip(radii, rng.random((count, 5)), strict=True):
        centre = int(x * SIZE), int(y * SIZE)
        axes = int(radius), int(radius * (0.15 + aspect))
        if boxes:
            corner = centre[0] - axes[0], centre[1] - axes[1]
            cv2.rectangle(canvas, (*corner, 2 * axes[0], 2 * axes[1]), (tone * 255,), -1)
        else:
            cv2.ellipse(canvas, centre, axes, angle * 180, 0, 360, (tone * 255,), -1, cv2.LINE_AA)
    return canvas / 50 + rng.uniform(0.03, 0.4) * _grain(rng)


def _writing(rng: np.random.Generator) -> np.ndarray:
    canvas = np.zeros((SIZE, SIZE), np.uint8)
    for _ in range(rng.integers(4, 40)):
        x, y, far_x, far_y = rng.integers(0, SIZE, 4).tolist()
        tone = (rng.uniform(100, 255),)
        if rng.random() < 0.5:
            cv2.line(canvas, (x, y), (far_x, far_y), tone, int(rng.integers(1, 4)), cv2.LINE_AA)
        else:
            word = ''.join(map(chr, rng.integers(48, 123, 7)))
            font = cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(canvas, word, (x - 40, y), font, rng.uniform(0.3, 1.3), tone)
    return canvas / 50 + rng.uniform(0.03, 0.2) * _grain(rng)


def _grid(rng: np.random.Generator) -> np.ndarray:
    """Draw bricks, windows, planks or stripes: patterns that repeat along a row."""
    across, down = rng.choice([1, 4, 8, 16, 32]), rng.choice([1, 4, 8, 16, 32])
    y, x = np.mgrid[:SIZE, :SIZE] / SIZE
    row, y = np.divmod(y * down, 1)
    column, x = np.divmod(x * across + row * rng.choice([0, 0.5]), 1)
    joint = rng.uniform(0.05, 0.45)
    inside = (x > joint) & ((y > joint) | (down == 1))
    tones = rng.normal(2, rng.uniform(0.05, 0.8), (down, across))
    pattern = inside * tones[row.astype(int), column.astype(int) % across]
    return pattern + rng.uniform(0.03, 0.4) * _grain(rng)


def _veins(rng: np.random.Generator) -> np.ndarray:
    """Draw wood, marble or folds of cloth: bands that wander."""
    phase = np.arange(SIZE) * (2 * np.pi * rng.integers(12) / SIZE)
    bands = np.sin(phase + rng.uniform(0.5, 5) * _noise(rng, 2.2, rng.choice([1, 3, 8])))
    return bands * (1 + 0.5 * _clouds(rng)) + rng.uniform(0.05, 0.6) * _grain(rng)


def _dots(rng: np.random.Generator) -> np.ndarray:
    spots = (rng.random((SIZE, SIZE)) < rng.uniform(0.004, 0.04)).astype(np.float64)
    return cv2.GaussianBlur(spots, (0, 0), rng.uniform(0.7, 1.3))


_FAMILIES: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    'clouds': _clouds,
    'grain': _grain,
    'patches': _patches,
    'leaves': _leaves,
    'writing': _writing,
    'grid': _grid,
    'veins': _veins,
    'dots': _dots,
}


def pick(rng: np.random.Generator, count: int, *families: str) -> np.ndarray:
    """Return the bank indices of `count` random textures from `families`, or from all."""
    starts = np.array([list(_FAMILIES).index(name) for name in families or _FAMILIES])
    family = starts[rng.integers(0, len(starts), count)]
    return family * PER_FAMILY + rng.integers(0, PER_FAMILY, count)


@functools.lru_cache(maxsize=3)
def texture_bank(seed: int) -> np.ndarray:
    """Return all textures as int8 (32 is one standard deviation), N x SIZE x (2*SIZE).

    Mip level `k` starts at column `2*SIZE - (2*SIZE >> k)`.
    """
    rng = np.random.default_rng(seed)
    bank = np.zeros((len(_FAMILIES) * PER_FAMILY, SIZE, 2 * SIZE), np.int8)
    makers = [make for make in _FAMILIES.values() for _ in range(PER_FAMILY)]
    for atlas, make in zip(bank, makers, strict=True):
        pattern = make(rng)
        pattern = np.clip((pattern - pattern.mean()) / pattern.std() * 32, -127, 127)
        for level in range(MIP_LEVELS):
            size, start = SIZE >> level, 2 * SIZE - (2 * SIZE >> level)
            shrunk = cv2.resize(pattern, (size, size), interpolation=cv2.INTER_AREA)
            atlas[:size, start : start + size] = shrunk.round()
    return bank
