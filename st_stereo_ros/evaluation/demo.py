"""What the demo measures and draws."""

import statistics
import time

import numpy as np

from st_stereo_ros.data.sources import open_recording
from st_stereo_ros.data.synthetic.drive import PERIOD, START, GeneratedDrive
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation.metrics import disparity_errors
from st_stereo_ros.geometry.cloud import make_cloud
from st_stereo_ros.geometry.images import colourise
from st_stereo_ros.settings import EstimatorSettings, PipelineSettings


class DemoLog:
    """Collects a drive's results.

    Attributes:
        source: The recording's path; empty for the built-in drive, which has truth.
        sent: When each stamp's pair was sent, on the monotonic clock.
    """

    def __init__(self, source: str) -> None:
        self.source = source
        self.sent: dict[int, float] = {}
        self._answered: dict[int, float] = {}
        self._disparities: dict[int, np.ndarray] = {}
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def add(self, stamp: int, disparity: np.ndarray, cloud: np.ndarray) -> None:
        """Take one pair's disparity (negative where invalid) and HxWx4 cloud."""
        self._answered[stamp] = time.monotonic()
        self._last = disparity, cloud
        if not self.source:
            self._disparities[stamp] = disparity

    def complete(self) -> bool:
        """Return whether the last pair that was sent has its answer."""
        return next(reversed(self.sent), None) in self._answered

    def summary(self) -> str:
        """Return rate, latency and error. The first pair, which compiles, is not timed."""
        lines = [f'pairs     {len(self._answered)} answered of {len(self.sent)}']
        timed = {k: at for k, at in list(self._answered.items())[1:] if k in self.sent}
        if len(timed) > 1:
            rate = (len(timed) - 1) / (max(timed.values()) - min(timed.values()))
            latency = statistics.median(at - self.sent[stamp] for stamp, at in timed.items())
            lines += [
                f'rate      {rate:.1f} Hz',
                f'latency   {1000 * latency:.0f} ms, image to cloud',
            ]
        if self._disparities:
            drive = GeneratedDrive()
            truth = np.stack([drive.truth((k - START) // PERIOD) for k in self._disparities])
            truth[truth < 1] = np.nan  # Sky.
            estimate = np.stack(list(self._disparities.values()))
            errors = disparity_errors(estimate, np.where(estimate >= 0, truth, np.nan))
            lines += [
                f'valid     {(estimate >= 0)[~np.isnan(truth)].mean():.1%} of what both see',
                f'error     {errors["EPE"]:.2f} px mean, D1 {errors["D1"]:.2f}%, on valid pixels',
            ]
        return '\n'.join(lines)

    def picture(self) -> np.ndarray:
        """Return the last frame's input and disparity, beside its cloud seen from above."""
        if self._last is None:
            raise StereoError('no depth came out; the messages above say why')
        disparity, cloud = self._last
        image = np.ascontiguousarray(cloud[..., 3]).view(np.uint8).reshape(*disparity.shape, 4)
        image = image[..., 2::-1]
        colours = colourise(disparity, disparity >= 0, max(float(disparity.max()), 1))
        side = _draw_cloud(cloud[..., :3], image, 2 * len(image))
        return np.hstack([np.vstack([image, colours]), side])


def _draw_cloud(points: np.ndarray, colours: np.ndarray, size: int) -> np.ndarray:
    """Draw HxWx3 points from behind and above the camera, nearest last."""
    canvas = np.full((size + 1, size + 1, 3), 24, np.uint8)
    known = ~np.isnan(points[..., 2])
    if known.any():
        x, y, z = (points[known] / np.quantile(points[known][:, 2], 0.6)).T
        y, z, tilt = y + 0.6, z + 0.15, np.radians(27)
        y, z = y * np.cos(tilt) - z * np.sin(tilt), y * np.sin(tilt) + z * np.cos(tilt)
        column, row = ((each / np.maximum(z, 1e-3) * 0.9 + 0.5) * size for each in (x, y))
        seen = np.flatnonzero((np.minimum(column, row) >= 0) & (np.maximum(column, row) < size))
        seen = seen[np.argsort(-z[seen])]
        for down in (1, 0):
            canvas[row[seen].astype(int) + down, column[seen].astype(int)] = colours[known][seen]
    return canvas[:size, :size]


def play_in_process(log: DemoLog, settings: EstimatorSettings) -> None:
    """Run the node's pipeline on every frame, as fast as it goes."""
    from st_stereo_ros.stream.pipeline import DepthPipeline

    pipeline = DepthPipeline(PipelineSettings(**EstimatorSettings.pick(settings)))
    for frame in open_recording(log.source):
        log.sent[frame.stamp] = time.monotonic()
        result = pipeline(frame)
        cloud = make_cloud(result.rig, result.disparity, result.valid, result.image)
        log.add(frame.stamp, np.where(result.valid, result.disparity, -1), cloud)
