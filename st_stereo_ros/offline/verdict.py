"""Whether adapted weights beat the starting ones, judged without ground truth."""

from collections.abc import Sequence

import cv2
import numpy as np
from torch import nn

from st_stereo_ros.evaluation.metrics import is_wrong, percentage
from st_stereo_ros.runtime import choose_device
from st_stereo_ros.runtime.plain import PlainRuntime
from st_stereo_ros.settings import EstimatorSettings
from st_stereo_ros.training.lessons import Lesson, at_matches

Scores = dict[str, float]  # Percentages of pixels.
# By how many points each may rise. The first must fall.
_ALLOWED_RISE = {
    'wrong': 0,
    'valid and wrong': 0.05,
    'valid and doubted': 0.3,
    'unlike its match': 0.3,
    'valid in a false pair': 0.5,
}
_USEFUL, _USEFUL_KEPT = 'valid and right', 0.9


def examine(model: nn.Module, lessons: Sequence[Lesson], settings: EstimatorSettings) -> Scores:
    """Score `fast`, one pair at a time. docs/adapting.md defines the measures."""
    reach = settings.disparity_range
    runtime = PlainRuntime(model, choose_device(settings.device), reach, False)

    def estimate(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        runtime.reset()
        disparity, _, valid = runtime.estimate(left, right, settings.confidence_threshold)
        return disparity, valid

    rows = []
    for lesson in lessons:
        left, right = lesson.views
        disparity, valid = estimate(left, right)
        wrong = is_wrong(disparity, lesson.disparity[0])[lesson.sure]
        unlike = np.abs(_detail(left) - at_matches(_detail(right), disparity)) > 0.5
        flags = {
            'wrong': wrong,
            'valid and wrong': wrong & valid[lesson.sure],
            'valid and doubted': valid & (lesson.trust[0] < 0.3),
            'unlike its match': unlike,
            'valid in a false pair': estimate(left, right[::-1].copy())[1],
            _USEFUL: ~wrong & valid[lesson.sure],
        }
        rows.append({name: percentage(each) for name, each in flags.items()})
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def _detail(image: np.ndarray) -> np.ndarray:
    """Return local contrast in -1..1, which the two cameras' exposures hardly change."""
    detail = image.astype(np.float32) - cv2.blur(image.astype(np.float32), (9, 9))
    return detail / (np.abs(detail) + 8)


def objections(before: Scores, after: Scores) -> list[str]:
    """Return what speaks against the adapted weights; nothing, if they are better."""
    names = [name for name, rise in _ALLOWED_RISE.items() if not after[name] < before[name] + rise]
    # No depth is better than wrong depth, so each wrong pixel that went may cost a right one.
    mended = before['valid and wrong'] - after['valid and wrong']
    names += [_USEFUL] * (after[_USEFUL] + mended < _USEFUL_KEPT * before[_USEFUL])
    return [f'"{name}" went from {before[name]:.2f}% to {after[name]:.2f}%' for name in names]
