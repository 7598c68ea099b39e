"""Keeps compiled networks: on disk between runs, and in memory for the last few sizes."""

import functools
import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import torch
from torch import nn

_SIZES_KEPT = 3


@functools.cache
def code_digest() -> bytes:
    """Return a digest of the sources that compiled code depends on."""
    here = Path(__file__).parent
    sources = sorted([*here.rglob('*.py'), *(here.parent / 'models').rglob('*.py')])
    return hashlib.sha256(b''.join(map(Path.read_bytes, sources))).digest()


def recall(recent: OrderedDict, key: Hashable, make: Callable[[], Any]) -> Any:
    """Return what is kept for a key, making it if need be. Only the last few keys are kept."""
    if key not in recent:
        recent[key] = make()
    recent.move_to_end(key)
    if len(recent) > _SIZES_KEPT:
        recent.popitem(last=False)
    return recent[key]


def cache_folder() -> Path:
    """Return the folder for all that is compiled."""
    return Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache') / 'st_stereo_ros'


def cached_path(network: nn.Module, suffix: str, *facts: object) -> Path:
    """Return a path that changes with the code, the weights, torch's version and the `facts`."""
    digest = hashlib.sha256(code_digest() + repr((torch.__version__, facts)).encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return cache_folder() / f'{type(network).__name__}-{digest.hexdigest()[:24]}{suffix}'
