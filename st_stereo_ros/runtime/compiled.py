"""A torch module, run by OpenVINO."""

import functools
import hashlib
import importlib
import logging
import sys
import warnings
from collections import OrderedDict
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from st_stereo_ros.files import write_bytes
from st_stereo_ros.runtime.cache import cached_path, recall

# Where a CPU has bf16, OpenVINO would use it for everything, and round disparity to whole pixels.
_CONFIG = {'INFERENCE_PRECISION_HINT': 'f32', 'PERFORMANCE_HINT': 'LATENCY'}
_CPU_PROPERTIES = 'FULL_DEVICE_NAME', 'OPTIMIZATION_CAPABILITIES'
_DIGEST = 32  # Bytes.
_LAST = 'channels last'  # In the name of such an output.
_log = logging.getLogger(__name__)


@functools.cache
def _openvino() -> ModuleType:
    """Import OpenVINO without its telemetry package, in whose absence it reports nothing."""
    sys.modules.setdefault('openvino_telemetry', None)  # type: ignore[arg-type]
    return importlib.import_module('openvino')


@functools.cache
def _core() -> Any:
    return _openvino().Core()


def _is_channels_last(tensor: Tensor) -> bool:
    last = tensor.is_contiguous(memory_format=torch.channels_last)
    return last and not tensor.is_contiguous()


def _as_stored(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """Put the axes of channels-last tensors in the order of their memory."""
    return tuple(t.permute(0, 2, 3, 1) if _is_channels_last(t) else t for t in tensors)


def _as_indexed(tensors: Iterable[Tensor], channels_last: Iterable[bool]) -> tuple[Tensor, ...]:
    pairs = zip(tensors, channels_last, strict=True)
    return tuple(t.permute(0, 3, 1, 2) if last else t for t, last in pairs)


class _InMemoryOrder(nn.Module):
    """A stage that takes and gives tensors as they lie in memory, so that none is reordered."""

    def __init__(self, stage: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        super().__init__()
        self.stage, self._inputs_last = stage, tuple(map(_is_channels_last, inputs))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self.stage(*_as_indexed(inputs, self._inputs_last))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        self.outputs_last = tuple(map(_is_channels_last, outputs))
        return _as_stored(outputs)


class CompiledStage(nn.Module):
    """Stands in for a module of tensors to tensors, compiling it for each input size.

    The outputs are the runtime's own buffers, which the next call overwrites.
    """

    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        _core()  # Numba then finds OpenVINO's TBB, and the two share their threads.
        self.stage = stage
        self._requests: OrderedDict[tuple, Any] = OrderedDict()

    def forward(self, *given: Any) -> Tensor | tuple[Tensor, ...]:
        """Return what the stage would, for tensors or arrays."""
        inputs = tuple(map(torch.as_tensor, given))
        key = tuple((t.shape, t.dtype, _is_channels_last(t)) for t in inputs)
        request, outputs_last = recall(self._requests, key, lambda: self._compile(inputs, key))
        arrays = [tensor.numpy() for tensor in _as_stored(inputs)]
        results = request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()
        outputs = _as_indexed(map(torch.from_numpy, results), outputs_last)
        return outputs if len(outputs) > 1 else outputs[0]

    def _compile(self, inputs: tuple[Tensor, ...], key: tuple) -> Any:
        cpu = [_core().get_property('CPU', name) for name in _CPU_PROPERTIES]
        path = cached_path(self.stage, '.blob', _openvino().__version__, cpu, key)
        try:
            stored = path.read_bytes()
        except OSError:
            stored = b''
        # OpenVINO would run damaged weights without noticing.
        if stored[:_DIGEST] == hashlib.sha256(stored[_DIGEST:]).digest():
            compiled = _core().import_model(stored[_DIGEST:], 'CPU', _CONFIG)
        else:
            compiled = _core().compile_model(self._convert(inputs), 'CPU', _CONFIG)
            blob = compiled.export_model().getvalue()
            try:
                write_bytes(path, hashlib.sha256(blob).digest() + blob)
            except OSError as error:
                _log.debug('cannot cache %s: %s', path, error)
        outputs_last = [any(_LAST in name for name in out.names) for out in compiled.outputs]
        return compiled.create_infer_request(), outputs_last

    def _convert(self, inputs: tuple[Tensor, ...]) -> Any:
        # `convert_model` does the same, but reports each call if the program has loaded telemetry.
        from openvino.frontend import FrontEndManager
        from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

        stage, inputs = _InMemoryOrder(self.stage, inputs), _as_stored(inputs)
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')  # Tracing warns that sizes become constants.
            traced = torch.jit.trace(stage, inputs, check_trace=False)
            decoder = TorchScriptPythonDecoder(traced, example_input=inputs)
        frontend = FrontEndManager().load_by_framework('pytorch')
        source = frontend.load(decoder)
        for place, tensor in zip(source.get_inputs(), inputs, strict=True):
            source.set_partial_shape(place, _openvino().PartialShape(list(tensor.shape)))
            source.set_element_type(place, _openvino().Type(tensor.numpy().dtype))
        graph = frontend.convert(source)
        for index, (output, last) in enumerate(
            zip(graph.outputs, stage.outputs_last, strict=True)
        ):
            output.tensor.set_names({f'{_LAST if last else "output"} {index}'})
        return graph
