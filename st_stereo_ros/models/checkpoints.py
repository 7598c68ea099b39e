"""Loads other people's checkpoints: strictly, and without running any code in them."""

import re
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from st_stereo_ros.errors import StereoError


def read_state(path: Path) -> dict[str, Tensor]:
    """Return the state dict in a safetensors or torch file."""
    if not path.is_file():
        raise StereoError(f'{path} is not a file')
    try:
        if path.suffix == '.safetensors':
            saved = safetensors.torch.load_file(path)
        else:
            saved = torch.load(path, 'cpu', weights_only=True)
    except Exception as error:  # A damaged pickle can fail in any way.
        raise StereoError(
            f'{path} is damaged, or holds more than tensors and is unsafe to load'
        ) from error
    tensors = saved.get('state_dict', saved) if isinstance(saved, dict) else None
    if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
        raise StereoError(f'{path} holds no state dict')
    return {str(name).removeprefix('module.'): tensor for name, tensor in tensors.items()}


def rename(
    tensors: dict[str, Tensor], rules: Sequence[tuple[str, str]], unused: str
) -> dict[str, Tensor]:
    """Apply each pattern and replacement in turn, leaving out names that match `unused`."""
    renamed = {}
    for name, tensor in tensors.items():
        if not re.match(unused, name):
            for old, new in rules:
                name = re.sub(old, new, name)
            renamed[name] = tensor
    return renamed


def load_strictly(
    network: nn.Module, tensors: dict[str, Tensor], path: Path, what: str
) -> nn.Module:
    """Fill a network, refusing missing, unknown, misshapen and non-finite tensors."""
    wanted = network.state_dict()
    shared = wanted.keys() & tensors.keys()
    faults = {
        'missing': wanted.keys() - shared,
        'unknown': tensors.keys() - shared,
        'of the wrong shape': {n for n in shared if tensors[n].shape != wanted[n].shape},
        'not finite': {n for n in shared if not tensors[n].isfinite().all()},
    }
    if found := [
        f'{len(names)} {k}, such as {min(names)!r}' for k, names in faults.items() if names
    ]:
        raise StereoError(f'{path} does not fit {what}; tensors: {"; ".join(found)}')
    network.load_state_dict(tensors)
    return network
