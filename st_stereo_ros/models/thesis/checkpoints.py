"""Loads other people's checkpoints: strictly, and without running any code in them."""

import re
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from st_stereo_ros.errors import StereoError
from st_stereo_ros.models.thesis.leastereo import LeaStereo

# Heads for levels at which the searched paths do not end, and the output heads' idle norms.
_UNUSED = r'(feature\.last_6|(feature|matching)\.last_(12|24|3\.bn))\.'
_LEASTEREO_NAMES = (
    (r'\.pre_preprocess\.', '.older.'),
    (r'\.preprocess\.', '.newer.'),
    (r'\._ops\.', '.ops.'),
    (r'\.last_3\.conv\.', '.head.'),
    (r'^matching\.last_6\.', 'matching.narrow.'),
    (r'^matching\.conv1\.', 'matching.skips.4.'),
    (r'^matching\.conv2\.', 'matching.skips.8.'),
)
_RAFT_NAMES = (
    (r'^(.net)\.conv1\.', r'\1.convnormrelu.0.'),
    (r'^(.net)\.norm1\.', r'\1.convnormrelu.1.'),
    (r'^(.net)\.conv2\.', r'\1.conv.'),
    (r'(layer\d\.\d)\.conv(\d)\.', r'\1.convnormrelu\2.0.'),
    (r'(layer\d\.\d)\.norm(\d)\.', r'\1.convnormrelu\2.1.'),
    (r'^fnet\.', 'feature_encoder.'),
    (r'^cnet\.', 'context_encoder.'),
    (r'\.encoder\.convc(\d)\.', r'.motion_encoder.convcorr\1.0.'),
    (r'\.encoder\.convf(\d)\.', r'.motion_encoder.convflow\1.0.'),
    (r'\.encoder\.conv\.', '.motion_encoder.conv.0.'),
    (r'\.gru\.conv(.)\.', r'.gru.conv\g<1>1.'),
    (r'\.gru\.conv(.)(\d)\.', r'.recurrent_block.convgru\2.conv\1.'),
    (r'^update_block\.mask\.0\.', 'mask_predictor.convrelu.0.'),
    (r'^update_block\.mask\.2\.', 'mask_predictor.conv.'),
)
_RAFT_TWICE = r'cnet\.layer\d\.\d\.norm3\.'  # The authors store these as `downsample.1` too.


def convert_leastereo(path: Path) -> dict[str, Tensor]:
    """Return the state of `leastereo` from one of its authors' checkpoints."""
    tensors = _rename(_read(path), _LEASTEREO_NAMES, _UNUSED)
    # These weights were trained for the mean over all disparities.
    tensors['matching.reach'] = torch.tensor(torch.finfo(torch.float16).max)
    return _load(LeaStereo(), tensors, path, 'LEAStereo').state_dict()


def load_raft(network: nn.Module, path: Path) -> None:
    """Fill torchvision's RAFT from a file with its own key names or with the authors'."""
    _load(network, _rename(_read(path), _RAFT_NAMES, _RAFT_TWICE), path, 'this size of RAFT')


def _read(path: Path) -> dict[str, Tensor]:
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


def _rename(
    tensors: dict[str, Tensor], rules: Sequence[tuple[str, str]], unused: str
) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        if not re.match(unused, name):
            for old, new in rules:
                name = re.sub(old, new, name)
            renamed[name] = tensor
    return renamed


def _load(network: nn.Module, tensors: dict[str, Tensor], path: Path, what: str) -> nn.Module:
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
