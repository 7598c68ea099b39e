"""Runs a network on a GPU as one recorded graph, in half precision and checked before use."""

import copy
import logging
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import replacing
from st_stereo_ros.models import layers
from st_stereo_ros.models.stereo import DetailFilter
from st_stereo_ros.runtime import graphs
from st_stereo_ros.runtime.cache import cached_path

PLAIN, RECORDED, COMPILED = 'torch fp32', 'CUDA graphs, fp16', 'compiled CUDA graphs, fp16'
_MAX_MISMATCH = 0.02  # Of the values in each checked output. Rounding flips a few near-ties.
_PINNED_KEPT = 16
_OPTIONS: dict[str, bool] = {}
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

    It uses compiled kernels if they are in the cache, and plain fp32 torch if the recorded graph
    fails or disagrees with that.
    """

    def __init__(
        self,
        work: Callable[..., Outputs],
        models: tuple[nn.Module, nn.Module],
        examples: Sequence[np.ndarray | Tensor],
        tolerances: Sequence[float],
        *,
        label: str | None = None,
        compile_kernels: bool = False,
    ) -> None:
        """Record `work(model, *inputs)`.

        Args:
            work: Takes a model and tensors on its device, and returns tensors.
            models: The model, and its `halved` copy.
            examples: Inputs as they will be given: arrays on the host, or tensors on the device.
            tolerances: How far each of the first outputs may be from plain torch's.
            label: All that tells this work from other work of the model, if it may be compiled.
            compile_kernels: Whether to compile kernels that the cache lacks, which takes minutes.
        """
        self._device = device = next(models[0].parameters()).device
        self._inputs = [torch.as_tensor(each).to(device, copy=True) for each in examples]
        self._staging = [
            torch.empty_like(kept, device='cpu', pin_memory=device.type == 'cuda')
            if isinstance(each, np.ndarray)
            else None
            for each, kept in zip(examples, self._inputs, strict=True)
        ]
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
        if label:
            card = torch.cuda.get_device_name(device) if device.type == 'cuda' else ''
            shapes = [(each.shape, each.stride(), each.dtype) for each in self._inputs]
            path = cached_path(models[0], '.pt2', label, card, shapes)
            if compile_kernels and not path.exists():
                _compile(half, self._inputs, path)
            if path.exists() and self._adopt(COMPILED, lambda: _load(path, device), expected):
                return
        self._adopt(RECORDED, lambda: half, expected)

    def __call__(self, *inputs: np.ndarray | Tensor) -> Outputs:
        """Start the work, without waiting for it. Inputs that are left out stay as they were."""
        for given, staged, kept in zip(inputs, self._staging, self._inputs, strict=False):
            if staged is not None:
                np.copyto(staged.numpy(), given)
            kept.copy_(torch.as_tensor(given) if staged is None else staged, non_blocking=True)
        self._run()
        return tuple(self._outputs)

    def hold(self, *inputs: Tensor) -> None:
        """Set the last inputs ahead of a call, which costs no time while the device is busy."""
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

    def _keeping(self, function: Callable[..., Outputs]) -> Callable[[], None]:
        inputs, outputs = self._inputs, self._outputs  # Not `self`: a cycle would hold GPU memory.

        @torch.no_grad()
        def run() -> None:
            outputs[:] = function(*inputs)

        return run

    def _adopt(
        self, name: str, make: Callable[[], Callable], expected: list[tuple[Tensor, float]]
    ) -> bool:
        try:
            function = make()
            run = graphs.capture(self._keeping(function), self._device)
            run()
        except RuntimeError as error:
            _log.warning('not using %s, as that failed: %s', name, error)
            return False
        mismatch = max(
            1 - float(((found.float() - wanted.float()).abs() <= tolerance).float().mean())
            for found, (wanted, tolerance) in zip(self._outputs, expected, strict=False)
        )
        if mismatch > _MAX_MISMATCH:
            _log.warning('not using %s, as that differs in %.1f%% of values', name, 100 * mismatch)
            return False
        self.name, self._run = name, run
        self._function = function  # The graph reads the weights that it holds.
        return True


def _compile(function: Callable[..., Outputs], inputs: list[Tensor], path: Path) -> None:
    """Fuse the many small kernels between convolutions, ahead of time."""
    from torch._inductor import aoti_compile_and_package
    from torch.fx.experimental.proxy_tensor import make_fx

    _log.info('compiling kernels, which takes minutes; later runs will find them in %s', path)
    try:
        with torch.no_grad(), replacing(path) as temporary:
            # Tracing first writes autocast's conversions into the graph.
            program = torch.export.export(make_fx(function)(*inputs), tuple(inputs))
            aoti_compile_and_package(
                program, package_path=str(temporary), inductor_configs=dict(_OPTIONS)
            )
    except (OSError, RuntimeError) as error:
        raise StereoError(
            'compile_kernels failed; it needs a C++ compiler and the CUDA toolkit: '
            + str(error).strip().partition('\n')[0]
        ) from error


def _load(path: Path, device: torch.device) -> Callable[..., Outputs]:
    from torch._inductor import aoti_load_package

    index = torch.cuda.current_device() if device.type == 'cuda' else -1
    return aoti_load_package(str(path), run_single_threaded=True, device_index=index)
