"""Times methods side by side."""

import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np

from st_stereo_ros.data.recording import StereoFrame

Method = Callable[[np.ndarray, np.ndarray], object]
_WARM_UP = 3


def median_milliseconds(
    methods: Sequence[Method], frames: Sequence[StereoFrame], repeats: int
) -> list[float]:
    """Give each frame to each method in turn, so that a machine's moods affect all alike.

    The frames are played forwards and backwards, so that every one has a history that fits.
    """
    order = [*frames, *frames[-2:0:-1]]
    seconds: list[list[float]] = [[] for _ in methods]
    for index in range(_WARM_UP + repeats):
        frame = order[index % len(order)]
        for method, times in zip(methods, seconds, strict=True):
            start = time.perf_counter()
            method(frame.left, frame.right)
            times.append(time.perf_counter() - start)
    return [1000 * statistics.median(times[_WARM_UP:]) for times in seconds]
