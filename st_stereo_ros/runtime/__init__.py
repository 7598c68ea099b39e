"""Runs a model fast on CUDA or on a CPU."""

import logging

import torch
from torch import nn

from st_stereo_ros.errors import StereoError
from st_stereo_ros.models import layers
from st_stereo_ros.models.live import StsLive
from st_stereo_ros.runtime.plain import PlainRuntime
from st_stereo_ros.settings import EstimatorSettings

_log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """Turn 'auto', 'cpu', 'cuda' or 'cuda:N' into a device that exists."""
    if name == 'auto':
        name = 'cuda' if torch.cuda.is_available() else 'cpu'
        _log.info('device auto: chose %s', name if name == 'cuda' else 'cpu, as torch sees no GPU')
    kind, _, index = name.partition(':')
    if name != 'cpu' and (kind != 'cuda' or not (index.isdecimal() or name == 'cuda')):
        raise StereoError(f'device must be auto, cpu, cuda or cuda:N, not {name!r}')
    if kind == 'cuda' and int(index or 0) >= torch.cuda.device_count():
        raise StereoError(
            f'device {name!r} was asked for, but torch {torch.__version__} sees '
            f"{torch.cuda.device_count()} CUDA GPUs; use device 'auto' or 'cpu'"
        )
    return torch.device(name)


def create_runtime(model: nn.Module, settings: EstimatorSettings) -> PlainRuntime:
    """Return the fastest runtime for a device, importing nothing that the other one needs."""
    device, disparity_range = torch.device(settings.device), settings.disparity_range
    accurate = settings.quality == 'accurate'
    if not isinstance(model, StsLive):
        layers.use_channels_last(model)
        return PlainRuntime(model, device, disparity_range)
    if device.type == 'cuda':
        from st_stereo_ros.runtime.cuda import CudaRuntime

        return CudaRuntime(model, device, disparity_range, accurate, settings.compile_kernels)
    from st_stereo_ros.runtime.cpu import CpuRuntime

    return CpuRuntime(model, device, disparity_range, accurate)
