"""Typed settings. Each field becomes a ROS parameter, a command-line option and a docs row."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from st_stereo_ros.errors import StereoError

_COMPILE = 'On CUDA, compile faster kernels. That takes minutes for a size not yet cached.'


@dataclasses.dataclass(frozen=True)
class Setting:
    """The description of one field."""

    name: str
    default: Any
    description: str
    choices: tuple[str, ...] = ()
    limits: tuple[float, float] | None = None
    live: bool = True  # Whether a running node accepts a change.

    def check(self, value: Any) -> None:
        """Refuse a value of the wrong type or outside the allowed ones."""
        kind = type(self.default)
        accepted = (int, float) if kind is float else kind
        if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
            raise StereoError(f'{self.name} must be of type {kind.__name__}, not {value!r}')
        if self.choices and value not in self.choices:
            raise StereoError(f'{self.name} must be {" or ".join(self.choices)}, not {value!r}')
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            low, high = self.limits
            raise StereoError(f'{self.name} must be from {low} to {high}, not {value}')

    def table_row(self) -> str:
        """Return the setting's row in the docs."""
        allowed = ', '.join(self.choices) or ' to '.join(f'{x:g}' for x in self.limits or ())
        default = f'`{json.dumps(self.default)}`'
        cells = f'`{self.name}`', default, allowed, 'yes' if self.live else 'no', self.description
        return f'| {" | ".join(cells)} |'


def _setting(default: Any, description: str, **allowed: Any) -> Any:
    return dataclasses.field(default=default, metadata={'description': description, **allowed})


@dataclasses.dataclass(frozen=True)
class Settings:
    """A group of settings, checked on construction."""

    def __post_init__(self) -> None:
        for setting in self.describe():
            setting.check(getattr(self, setting.name))

    @classmethod
    def describe(cls) -> Iterator[Setting]:
        """Yield the description of every field."""
        for field in dataclasses.fields(cls):
            yield Setting(field.name, field.default, **field.metadata)

    @classmethod
    def pick(cls, source: object) -> dict[str, Any]:
        """Return the attributes of `source` that are fields of this group."""
        return {setting.name: getattr(source, setting.name) for setting in cls.describe()}


@dataclasses.dataclass(frozen=True)
class EstimatorSettings(Settings):
    """The arguments of `StereoEstimator`."""

    model: str = _setting('sts-live', 'The network.')
    weights: str = _setting('general', 'The name of shipped weights, or the path of a file.')
    quality: str = _setting(
        'auto',
        'Accurate runs a deeper network. Auto is accurate on CUDA and fast on a CPU.',
        choices=('auto', 'fast', 'accurate'),
    )
    device: str = _setting('auto', 'One of auto, cpu, cuda and cuda:N.')
    disparity_range: int = _setting(
        192, 'Pixels to search, rounded up to a multiple of 32.', limits=(32, 768)
    )
    confidence_threshold: float = _setting(
        0.74, 'Pixels with less confidence are invalid.', limits=(0.0, 1.0)
    )
    compile_kernels: bool = _setting(False, _COMPILE)


@dataclasses.dataclass(frozen=True)
class PipelineSettings(EstimatorSettings):
    """How calibrated pairs become depth."""

    rectify: bool = _setting(False, 'Rectify the images, which are raw.')
    scale: float = _setting(
        1.0,
        'Shrink the images by this for the network. Outputs keep their size.',
        limits=(0.1, 1.0),
    )
    min_disparity: int = _setting(
        0, 'Where the search starts; zero is infinitely far.', limits=(-768, 768)
    )
    min_depth: float = _setting(0.0, 'Metres. Nearer pixels are too close.', limits=(0.0, 1000.0))
    max_depth: float = _setting(
        0.0, 'Metres. Farther pixels are invalid. Zero sets no limit.', limits=(0.0, 10000.0)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.max_depth <= self.min_depth:
            raise StereoError(f'max_depth must be zero or above min_depth ({self.min_depth})')


@dataclasses.dataclass(frozen=True)
class CalibrationSettings(Settings):
    """Calibration that takes the place of CameraInfo."""

    calibration: str = _setting('', 'A calibration file or folder, used instead of CameraInfo.')
    right_calibration: str = _setting('', "The right camera's file, if each camera has its own.")
    focal_length: float = _setting(
        0.0, 'Pixels. With baseline, used instead of CameraInfo.', limits=(0.0, 100000.0)
    )
    baseline: float = _setting(0.0, 'Metres. Goes with focal_length.', limits=(0.0, 10.0))
    cx: float = _setting(0.0, "Goes with focal_length. Zero is the image's centre.")
    cy: float = _setting(0.0, "Goes with focal_length. Zero is the image's centre.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.focal_length) != bool(self.baseline):
            raise StereoError('focal_length and baseline must be set together')
        if self.focal_length and self.calibration:
            raise StereoError('set either calibration, or focal_length and baseline')
        if self.right_calibration and not self.calibration:
            raise StereoError("right_calibration needs the left camera's file in calibration")


@dataclasses.dataclass(frozen=True)
class StereoNodeSettings(CalibrationSettings, PipelineSettings):
    """The parameters of `stereo_node`."""

    depth_encoding: str = _setting(
        '32FC1', 'Metres in 32FC1, or millimetres in 16UC1.', choices=('32FC1', '16UC1')
    )
    frame_id: str = _setting('', "The outputs' optical frame. Empty takes the left image's.")
    use_color: bool = _setting(True, 'Give the clouds an rgb field.')
    voxel_size: float = _setting(0.1, 'Metres, for points2/sparse.', limits=(0.005, 10.0))
    sparse_range: float = _setting(15.0, 'Metres, for points2/sparse.', limits=(0.1, 1000.0))
    approximate_sync: bool = _setting(True, 'Pair stamps that differ slightly.', live=False)
    approximate_sync_tolerance_seconds: float = _setting(
        0.0,
        'The most that stamps may differ, and never over 0.4 of a frame. Zero is automatic.',
        limits=(0.0, 10.0),
        live=False,
    )
    queue_size: int = _setting(
        5, 'Frames that may wait for their partner.', limits=(1, 100), live=False
    )


@dataclasses.dataclass(frozen=True)
class PlayerSettings(Settings):
    """The parameters of `player_node`."""

    source: str = _setting(
        '', 'A bag, or a KITTI or EuRoC folder. Empty plays the built-in drive.', live=False
    )
    left_topic: str = _setting('', "The left image's topic, if a bag has several.", live=False)
    calibration: str = _setting(
        '', "A calibration file or folder, used instead of a bag's CameraInfo.", live=False
    )
    rate: float = _setting(1.0, 'Speed, as a multiple of the recorded one.', limits=(0.01, 100.0))
    loop: bool = _setting(False, 'Start again at the end, instead of exiting.')
    clock: bool = _setting(False, 'Publish the recorded time on /clock.', live=False)
    wait: bool = _setting(
        True, 'Wait for subscribers, and for a stereo node to answer the first pair.', live=False
    )
    frame_id: str = _setting('left_camera_optical_frame', 'The frame of every message.')


@dataclasses.dataclass(frozen=True)
class InterpolatorSettings(Settings):
    """The arguments of `FrameInterpolator`."""

    quality: str = _setting(
        'auto',
        'Accurate runs larger networks. Auto is accurate on CUDA and fast on a CPU.',
        choices=('auto', 'fast', 'accurate'),
        live=False,
    )
    device: str = _setting('auto', 'One of auto, cpu, cuda and cuda:N.', live=False)
    weights: str = _setting(
        'general', 'The name of shipped weights, or the path of a file.', live=False
    )
    compile_kernels: bool = _setting(False, _COMPILE, live=False)


@dataclasses.dataclass(frozen=True)
class RateSettings(InterpolatorSettings):
    """How a stream's frame rate is raised."""

    factor: int = _setting(2, 'Frames out for each frame in.', limits=(1, 32))


@dataclasses.dataclass(frozen=True)
class InterpolationNodeSettings(RateSettings):
    """The parameters of `interpolation_node`."""

    stereo: bool = _setting(False, 'Interpolate left, right and disparity together.', live=False)
    approximate_sync_tolerance_seconds: float = _setting(
        0.0, 'As in stereo_node, for stereo mode.', limits=(0.0, 10.0), live=False
    )
    queue_size: int = _setting(
        10, 'Frames that may wait for their partner or disparity.', limits=(1, 100), live=False
    )
