"""Runs a network on a GPU as one recorded graph, in half precision and checked before use."""

import copy
import logging
import os
import weakref
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from st_stereo_ros.models import layers
from st_stereo_ros.models.stereo import DetailFilter
from st_stereo_ros.runtime import graphs
from st_stereo_ros.runtime.cache import cache_folder

PLAIN, RECORDED, COMPILED = 'torch fp32', 'CUDA graphs, fp16', 'compiled CUDA graphs, fp16'
_MAX_MISMATCH = 0.02  # Of the values in each checked output. Rounding flips a few near-ties.
_PINNED_KEPT = 16
_log = logging.getLogger(__name__)
Outputs = Sequence[Tensor]


def halved(model: nn.Module) -> nn.Module:
    """Return a copy whose weights need no conversion under autocast."""
    model = copy.deepcopy(model)
    layers.use_channels_last(model)
    for layer in model.modules():
        if hasattr(layer, 'kernel_size') and not isinstance(layer, DetailFilter):
            layer.half()
    return model


def moving_pattern(shape: tuple[int, ...], shift: int) -> np.ndarray:
    """Return an image to check with. A camera's first is often black, where any answer ties."""
    height, width = shape[:2]
    blocks = np.random.default_rng(0).integers(0, 256, (height // 3 + 1, width // 3 + 1), np.uint8)
    view = np.roll(blocks.repeat(3, 0).repeat(3, 1), -shift, 1)[:height, :width]
    return np.dstack([view] * 3) if len(shape) == 3 else view.copy()


class Replay:
    """One shape of a network's work. The next call overwrites its outputs.

    It uses plain fp32 torch if the recorded graph fails or disagrees with that.
    """

    def __init__(
        self,
        work: Callable[..., Outputs],
        models: tuple[nn.Module, nn.Module],
        examples: Sequence[np.ndarray | Tensor],
        tolerances: Sequence[float],
        compile_kernels: bool = False,
    ) -> None:
        """Record `work(model, *inputs)`.

        Args:
            work: Takes a model and tensors on its device, and returns tensors.
            models: The model, and its `halved` copy.
            examples: Inputs like those to come: arrays from the host, then tensors to `hold`.
            tolerances: How far each of the first outputs may be from plain torch's.
            compile_kernels: Whether to try `torch.compile` first.
        """
        self._device = device = next(models[0].parameters()).device
        self._inputs = [torch.as_tensor(each).to(device, copy=True) for each in examples]
        self._staged = [
            torch.empty_like(kept, device='cpu', pin_memory=device.type == 'cuda')
            for each, kept in zip(examples, self._inputs, strict=True)
            if isinstance(each, np.ndarray)
        ]
        self.arrays = [each.numpy() for each in self._staged]  # Writing here saves a copy.
        self._models = models  # The graph reads their weights.
        self._outputs: list[Tensor] = []
        self._pinned: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()

        def plain(*inputs: Tensor) -> Outputs:
            return work(models[0], *(x.float() if x.is_floating_point() else x for x in inputs))

        def half(*inputs: Tensor) -> Outputs:
            with torch.autocast(device.type, torch.float16, cache_enabled=False):
                return work(models[1], *inputs)

        self.name, self._run = PLAIN, self._keeping(plain)
        self._run()
        expected = list(zip(self._outputs, tolerances, strict=False))
        if not (compile_kernels and self._adopt(COMPILED, half, expected)):
            self._adopt(RECORDED, half, expected)

    def __call__(self, *inputs: np.ndarray) -> Outputs:
        """Start the work on the host's inputs and those that are held, without waiting for it."""
        for given, array, staged, kept in zip(
            inputs, self.arrays, self._staged, self._inputs, strict=False
        ):
            if given is not array:
                np.copyto(array, given)
            kept.copy_(staged, non_blocking=True)
        self._run()
        return tuple(self._outputs)

    def hold(self, *inputs: Tensor) -> None:
        """Set the inputs that come from the device, for all later calls."""
        torch._foreach_copy_(self._inputs[-len(inputs) :], inputs)

    def fetch(self, *outputs: Tensor) -> list[np.ndarray]:
        """Wait for outputs, and return them as arrays that are the caller's to keep."""
        on_gpu = self._device.type == 'cuda'
        # Pinned memory spares a copy, but a program that keeps its results must not use it up.
        pin = on_gpu and len(self._pinned) < _PINNED_KEPT
        empties = (torch.empty(each.shape, dtype=each.dtype, pin_memory=pin) for each in outputs)
        arrays = [
            host.copy_(each, non_blocking=pin).numpy()
            for host, each in zip(empties, outputs, strict=True)
        ]
        if pin:
            self._pinned.update((id(array), array) for array in arrays)
            torch.cuda.current_stream(self._device).synchronize()
        return arrays

    def _keeping(self, function: Callable[..., Outputs]) -> Callable[[], object]:
        inputs, outputs = self._inputs, self._outputs  # Not `self`: a cycle would hold GPU memory.

        @torch.no_grad()
        def run() -> None:
            outputs[:] = function(*inputs)

        return run

    def _adopt(self, name: str, function: Callable, expected: list[tuple[Tensor, float]]) -> bool:
        try:
            function = _compiled(function) if name == COMPILED else function
            run = graphs.capture(self._keeping(function), self._device)
            run()
        except Exception as error:
            _log.warning('not using %s, as that failed: %s', name, str(error).partition('\n')[0])
            return False
        mismatch = max(
            1 - float(((found.float() - wanted.float()).abs() <= tolerance).float().mean())
            for found, (wanted, tolerance) in zip(self._outputs, expected, strict=False)
        )
        if mismatch > _MAX_MISMATCH:
            _log.warning('not using %s, as that differs in %.1f%% of values', name, 100 * mismatch)
            return False
        self.name, self._run = name, run
        return True


def _compiled(function: Callable[..., Outputs]) -> Callable[..., Outputs]:
    """Fuse the many small kernels between convolutions."""
    os.environ.setdefault('TORCHINDUCTOR_CACHE_DIR', str(cache_folder() / 'kernels'))
    _log.info('compiling kernels, which takes minutes unless they are in the cache')
    return torch.compile(function, fullgraph=True, dynamic=False)
