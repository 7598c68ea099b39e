"""Frame interpolation: DAIN's layers, the published model and a real-time one."""

from collections.abc import Callable

from torch import nn

from st_stereo_ros.models.interpolation.dain import Dain
from st_stereo_ros.models.interpolation.live import DainLive

BUILDERS: dict[str, Callable[[], nn.Module]] = {'dain': Dain, 'dain-live': DainLive}
