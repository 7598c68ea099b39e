"""Pairs whose labels come from a network, and training samples made from them."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from st_stereo_ros.training.batches import Sample, record_pair
from st_stereo_ros.training.faults import UNKNOWABLE
from st_stereo_ros.training.losses import UNKNOWN

if TYPE_CHECKING:
    from st_stereo_ros.stream.estimator import StereoResult

_SURE = 0.8
_UNKNOWABLE_COST = 8  # How many wrong pixels one such counts for in `confidence_loss`.


@dataclasses.dataclass(frozen=True)
class Lesson:
    """A grey pair and its labels. Each is 2xHxW, the left view first."""

    views: np.ndarray
    disparity: np.ndarray
    trust: np.ndarray  # The chance that the label is right.

    @property
    def sure(self) -> np.ndarray:
        """The HxW mask of the left labels that are good enough to score against."""
        return self.trust[0] >= _SURE


def at_matches(other: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Read an HxW map of the other view `shift` px to the left, as float32; NaN is outside it."""
    grid: np.ndarray = np.indices(other.shape, np.float32)
    rows, columns = grid
    columns -= shift
    seen = cv2.remap(other.astype(np.float32), columns, rows, cv2.INTER_LINEAR)
    return np.where((columns >= 0) & (columns <= other.shape[1] - 1), seen, np.float32('nan'))


def cross_check(views: np.ndarray, result: 'StereoResult', mirrored: 'StereoResult') -> Lesson:
    """Label both views, from the results for a pair and for that pair seen in a mirror."""
    disparity = np.stack([result.disparity, mirrored.disparity[:, ::-1]])
    confidence = np.stack([result.confidence, mirrored.confidence[:, ::-1]])
    labels, trust = disparity.copy(), confidence.astype(np.float16)
    for side, sign in enumerate((1, -1)):
        own = disparity[side]
        other = at_matches(disparity[1 - side], sign * own)
        tolerance = np.maximum(1.5, 0.05 * own)
        agreed = np.abs(other - own) < tolerance
        labels[side][agreed] = (own + other)[agreed] / 2
        single = confidence[side][agreed]  # Agreement adds to it, but cannot save a poor match.
        trust[side][agreed] = single + single * single * (1 - single)
        # Something nearer may hide a point from the other camera, but nothing farther can.
        trust[side][other > own + tolerance] *= 0.7
        trust[side][other < own - tolerance] *= 0.2
    return Lesson(views, labels, trust)


def crop(lessons: Sequence[Lesson], size: tuple[int, int], rng: np.random.Generator) -> Sample:
    """Return a zoomed crop, half of the time through worse cameras and mishaps.

    Labels are kept with the chance that they are trusted, and the rest count as misses. Learning
    from the good ones alone would teach that every pixel deserves confidence.
    """
    lesson = lessons[int(rng.integers(len(lessons)))]
    side = int(rng.integers(2))
    mirror = 1 - 2 * side
    shape = np.array(lesson.views.shape[1:])
    taken = np.minimum(np.multiply(size, np.exp(rng.uniform(-0.25, 0.25))), shape).astype(int)
    y, x = rng.integers(shape - taken + 1)

    def cut(image: np.ndarray, method: int) -> np.ndarray:
        part = image[y : y + taken[0], x : x + taken[1]][:, ::mirror].astype(np.float32)
        return cv2.resize(part, size[::-1], interpolation=method)

    pair = np.stack([cut(view, cv2.INTER_LINEAR) for view in lesson.views[::mirror]])
    label, trust = (
        cut(maps[side], cv2.INTER_NEAREST_EXACT) for maps in (lesson.disparity, lesson.trust)
    )
    missed = np.where(rng.random(size) < 1 / _UNKNOWABLE_COST, UNKNOWABLE, UNKNOWN)
    truth = np.where(rng.random(size) < trust, label * size[1] / taken[1], missed)
    truth = truth[None].astype(np.float32)
    if rng.random() < 0.5:
        left, right = pair.round().astype(np.uint8)[:, None]
        return {'left': left, 'right': right, 'disparity': truth}
    return record_pair({'radiance': (pair + 1) / np.float32(256), 'disparity': truth}, rng, 0)
