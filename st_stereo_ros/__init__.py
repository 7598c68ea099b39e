"""Space-time stereo depth for ROS 2."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from st_stereo_ros.stream.estimator import StereoEstimator, StereoResult

__all__ = ['StereoEstimator', 'StereoResult']
__version__ = '0.1.0'


def __getattr__(name: str) -> Any:
    # torch takes seconds to import, which the player and `--help` should not pay.
    if name in __all__:
        from st_stereo_ros.stream import estimator

        return getattr(estimator, name)
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
