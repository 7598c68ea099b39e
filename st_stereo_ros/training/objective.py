"""What a recipe can train: which parts, on which samples, against which losses."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from st_stereo_ros.data.synthetic.scene import Scene
from st_stereo_ros.training.batches import Sample


@dataclasses.dataclass(frozen=True)
class Objective:
    """The trainer's whole knowledge of a model."""

    parts: tuple[str, ...]  # The submodules that learn.
    render: Callable[[Scene], Sample] | None  # None, if it learns from a `splits.Split`.
    record: Callable[[Sample, np.random.Generator, int], Sample] | None
    losses: Callable[[Any, dict[str, Any]], dict[str, Tensor]]  # Of a model and a batch.
    needs: tuple[str, ...] = ()  # The submodules that must be trained already, if it has them.
    real_share: float = 0  # Of the samples, from KITTI 2015.
