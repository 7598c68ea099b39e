"""Converts the checkpoints of LEAStereo and RAFT."""

from pathlib import Path

import torch
from torch import Tensor, nn

from st_stereo_ros.models.checkpoints import load_strictly, read_state, rename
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
    tensors = rename(read_state(path), _LEASTEREO_NAMES, _UNUSED)
    # These weights were trained for the mean over all disparities.
    tensors['matching.reach'] = torch.tensor(torch.finfo(torch.float16).max)
    return load_strictly(LeaStereo(), tensors, path, 'LEAStereo').state_dict()


def load_raft(network: nn.Module, path: Path) -> None:
    """Fill torchvision's RAFT from a file with its own key names or with the authors'."""
    load_strictly(
        network, rename(read_state(path), _RAFT_NAMES, _RAFT_TWICE), path, 'this size of RAFT'
    )
