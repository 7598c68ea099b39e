"""Times `st-stereo run` from bag to bag."""

import dataclasses
import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from st_stereo_ros.data.recording import PERIOD, Source, StereoFrame
from st_stereo_ros.data.sources import open_source
from st_stereo_ros.evaluation.speed import there_and_back
from st_stereo_ros.offline.convert import convert
from st_stereo_ros.offline.depth import DepthRun
from st_stereo_ros.offline.destination import Destination
from st_stereo_ros.settings import EstimatorSettings, StereoNodeSettings


@dataclasses.dataclass
class _Looped(Source):
    frames: Sequence[StereoFrame]
    count: int
    paths: tuple[Path, ...] = ()
    raw: bool | None = False

    def __iter__(self) -> Iterator[StereoFrame]:
        for index, frame in enumerate(itertools.islice(there_and_back(self.frames), self.count)):
            yield dataclasses.replace(frame, stamp=(index + 1) * PERIOD)


def pairs_per_second(
    settings: EstimatorSettings, frames: Sequence[StereoFrame], count: int
) -> float:
    """Return the rate at which a bag of `count` pairs becomes one with all the node's topics."""
    run = DepthRun(StereoNodeSettings(**EstimatorSettings.pick(settings)))
    with tempfile.TemporaryDirectory() as name:
        camera, depth = Path(name, 'camera'), Path(name, 'depth')
        convert(_Looped(frames, count), Destination(camera))
        run(_Looped(frames, 1), Destination(depth))  # This loads and compiles the model.
        start = time.perf_counter()
        run(open_source((camera,)), Destination(depth, overwrite=True))
        return count / (time.perf_counter() - start)
