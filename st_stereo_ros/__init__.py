"""Space-time stereo depth for ROS 2."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from st_stereo_ros.stream.estimator import StereoEstimator, StereoResult
    from st_stereo_ros.stream.interpolator import FrameInterpolator

__all__ = ['FrameInterpolator', 'StereoEstimator', 'StereoResult']
__version__ = '0.1.0'


def __getattr__(name: str) -> Any:
    # torch takes seconds to import, which the player and `--help` should not pay.
    if name in __all__:
        module = 'interpolator' if name == 'FrameInterpolator' else 'estimator'
        return getattr(importlib.import_module(f'st_stereo_ros.stream.{module}'), name)
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
