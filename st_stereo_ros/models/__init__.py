"""The networks, by name."""

from collections.abc import Callable

from torch import nn

from st_stereo_ros.errors import StereoError
from st_stereo_ros.models import interpolation, thesis
from st_stereo_ros.models.live import StsLive

_BUILDERS: dict[str, Callable[[], nn.Module]] = {
    'sts-live': StsLive,
    **thesis.BUILDERS,
    **interpolation.BUILDERS,
}


def create_model(name: str) -> nn.Module:
    """Return an untrained network; `st_stereo_ros.weights.load_model` gives a trained one."""
    if name not in _BUILDERS:
        raise StereoError(f'unknown model {name!r}; choose from {", ".join(_BUILDERS)}')
    return _BUILDERS[name]()
