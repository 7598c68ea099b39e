"""`sts-live` as ONNX graphs of a fixed size, with its history as inputs and outputs.

There are two, as a pair without history takes another path through the model: one for a
stream's first pair, which has no state inputs, and one for every later pair.
"""

import importlib
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.data.synthetic.drive import GeneratedDrive
from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import replacing
from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.models.live import StsLive
from st_stereo_ros.runtime.plain import PlainRuntime, padded_size
from st_stereo_ros.settings import EstimatorSettings
from st_stereo_ros.weights import load_model

_OPSET = 17
_FRAMES = 4
_TOLERANCES = {'disparity': 0.05, 'confidence': 0.01}
_STRAY_SHARE = 0.005  # Where two hypotheses nearly tie, rounding can choose the other.


class _Step(nn.Module):
    """One pair, with the state spread out and the padding inside."""

    def __init__(self, model: nn.Module, disparity_range: int, accurate: bool) -> None:
        super().__init__()
        self.model, self._options = model, (disparity_range, accurate)

    def forward(self, left: Tensor, right: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        height, width = map(int, left.shape[2:])
        rows, columns = padded_size(height, width)
        margins = 0, columns - width, 0, rows - height
        left, right = (functional.pad(view, margins, mode='replicate') for view in (left, right))
        maps, state = self.model(left, right, state or None, *self._options)
        return *maps[..., :height, :width].split(1, 1), *state


def first_pair_path(path: Path) -> Path:
    """Return where the graph without history goes."""
    return path.with_suffix('.first.onnx')


def export(settings: EstimatorSettings, size: tuple[int, int], path: Path) -> str:
    """Write both graphs if they agree with torch over a generated drive, and return a summary."""
    runtime = _onnx_runtime()
    model, accurate = load_model(settings.model, settings.weights), settings.quality == 'accurate'
    if not isinstance(model, StsLive):
        raise StereoError(f'only sts-live can be exported, not {settings.model}')
    if accurate and not hasattr(model, 'deep_selector'):
        raise StereoError(f'{settings.weights} was not trained for accurate; use --quality fast')
    options = settings.disparity_range + -settings.disparity_range % model.MULTIPLE, accurate
    pairs = [(to_grey(f.left), to_grey(f.right)) for f in GeneratedDrive(size, frames=_FRAMES)]
    step = _Step(model, *options).eval()
    views = [torch.from_numpy(_as_input(view)) for view in pairs[0]]
    with torch.no_grad():
        outputs = step(*views)
    with replacing(first_pair_path(path)) as first, replacing(path) as later:
        _write_graph(first, step, views, outputs)
        _write_graph(later, step, [*views, *outputs[2:]], outputs)
        sessions = [
            runtime.InferenceSession(file, providers=['CPUExecutionProvider'])
            for file in (first, later)
        ]
        error = _check(sessions, PlainRuntime(model, torch.device('cpu'), *options), pairs)
    return (
        f'wrote {path} and {first_pair_path(path).name}: {size[0]}x{size[1]}, {settings.quality}, '
        f'range {options[0]}; over {_FRAMES} pairs, {error:.1g} px from torch on average'
    )


def _write_graph(path: Path, step: _Step, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    import onnx

    names = [f'state_{number}' for number in range(len(outputs) - 2)]
    torch.onnx.register_custom_op_symbolic('aten::mT', _swap_last_axes, _OPSET)
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # Tracing warns that sizes become constants.
        torch.onnx.export(
            step,
            tuple(inputs),
            path,
            input_names=['left', 'right', *names][: len(inputs)],
            output_names=[*_TOLERANCES, *(f'next_{name}' for name in names)],
            opset_version=_OPSET,
            dynamo=False,  # Tracing is many times quicker, and needs no onnxscript.
        )
    graph = onnx.load(path)
    for output, example in zip(graph.graph.output, outputs, strict=True):
        # The exporter leaves these sizes unknown, and users allocate buffers by them.
        for dimension, size in zip(output.type.tensor_type.shape.dim, example.shape, strict=True):
            dimension.dim_value = size
    onnx.save(graph, path)


def _swap_last_axes(graph: Any, tensor: Any) -> Any:
    *rest, rows, columns = range(tensor.type().dim())
    return graph.op('Transpose', tensor, perm_i=[*rest, columns, rows])


def _onnx_runtime() -> Any:
    os.environ['ORT_DISABLE_TELEMETRY'] = '1'  # It is read when the library loads.
    try:
        importlib.import_module('onnx')
        runtime = importlib.import_module('onnxruntime')
    except ImportError as error:
        raise StereoError(f'export needs {error.name}: pip install onnx onnxruntime') from None
    runtime.disable_telemetry_events()
    return runtime


def _as_input(grey: np.ndarray) -> np.ndarray:
    return grey[None, None].astype(np.float32)


def _check(
    sessions: list[Any], reference: PlainRuntime, pairs: list[tuple[np.ndarray, np.ndarray]]
) -> float:
    """Run the graphs on their own state, and return disparity's mean distance from torch's."""
    state: list[np.ndarray] = []
    means = []
    for number, pair in enumerate(pairs, 1):
        session = sessions[bool(state)]
        names = [each.name for each in session.get_inputs()]
        outputs = session.run(None, dict(zip(names, [*map(_as_input, pair), *state], strict=True)))
        state = outputs[2:]
        errors = np.abs(np.concatenate(outputs[:2], 1)[0] - reference(*pair))
        for (name, tolerance), error in zip(_TOLERANCES.items(), errors, strict=True):
            if (share := 1 - np.mean(error <= tolerance)) > _STRAY_SHARE:
                raise StereoError(
                    f'the exported {name} is over {tolerance} from torch on {share:.1%} of pair '
                    f'{number}; nothing was written'
                )
        means.append(errors[0].mean())
    return float(np.mean(means))
