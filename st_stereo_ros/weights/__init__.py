"""Weights files: safetensors with a record of where they came from."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, nn

from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import replacing
from st_stereo_ros.models import create_model, layers

FORMAT_VERSION = 1
_KEY = 'st_stereo_ros'
_SHIPPED = Path(__file__).parent


def locate(model: str, weights: str | Path) -> Path:
    """Return the file that a name such as 'general', or a path, stands for."""
    shipped = {
        path.stem.removeprefix(f'{model}.'): path
        for path in sorted(_SHIPPED.glob(f'{model}.*.safetensors'))
    }
    path = shipped.get(str(weights)) or Path(weights).expanduser()
    if not path.is_file():
        raise StereoError(
            f'weights {str(weights)!r} are neither a file nor shipped for {model} '
            f'(shipped: {", ".join(shipped) or "none"}); `st-stereo train` makes new ones'
        )
    return path


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a file's tensors and its record. No code in the file is ever run."""
    try:
        with safetensors.safe_open(path, 'pt') as file:
            record = json.loads((file.metadata() or {})[_KEY])
            version = record['format_version']
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise StereoError(f'{path} is not a whole st_stereo_ros weights file ({error})') from error
    if version != FORMAT_VERSION:
        raise StereoError(
            f'{path} has format version {version}, and this release reads {FORMAT_VERSION}; '
            'upgrade st_stereo_ros'
        )
    return tensors, record


def write(path: Path, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
    """Write a weights file atomically."""
    metadata = {_KEY: json.dumps({**record, 'format_version': FORMAT_VERSION})}
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(plain, metadata))


def load_model(model: str, weights: str | Path) -> nn.Module:
    """Return a network for inference, every parameter of which came from the weights."""
    network = create_model(model)
    path = locate(model, weights)
    tensors, record = read(path)
    if record.get('model') != model:
        raise StereoError(f'{path} holds weights for {record.get("model")}, not {model}')
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise StereoError(f'{path} holds values that are not finite; its training diverged')
    prefix, last = getattr(network, 'OPTIONAL', ('', ''))
    if prefix and not any(name.startswith(prefix + last) for name in tensors):
        layers.drop_parts(network, prefix)
        tensors = {n: t for n, t in tensors.items() if not n.startswith(prefix)}
    if missing := {name.split('.')[0] for name in network.state_dict().keys() - tensors.keys()}:
        raise StereoError(
            f'{path} has no weights for: {", ".join(sorted(missing))}; '
            'train those parts with a further recipe'
        )
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise StereoError(
            f'{path} does not fit {model}: {" ".join(str(error).split())}'
        ) from error
    return network.eval().requires_grad_(False)
