"""Which recordings a command line names, and which of them are this process's."""

import os
from pathlib import Path

from st_stereo_ros.data.sources import is_one_view
from st_stereo_ros.errors import StereoError


def plan(inputs: list[Path], output: Path) -> list[tuple[tuple[Path, ...], Path]]:
    """Return each recording's paths and its output. Several get a folder each, by their names."""
    for path in inputs:
        if not path.exists():
            raise StereoError(f'{path} does not exist')
    if len(inputs) == 1 or (len(inputs) == 2 and all(map(is_one_view, inputs))):
        return [(tuple(inputs), output)]
    wholes = [Path(os.path.abspath(path)) for path in inputs]
    parts = [(path.with_suffix('') if path.is_file() else path).parts[1:] for path in wholes]
    for length in range(1, max(map(len, parts)) + 1):  # Parents tell equal names apart.
        names = ['_'.join(each[-length:]) for each in parts]
        if len(set(names)) == len(names):
            return [((path,), output / name) for path, name in zip(inputs, names, strict=True)]
    raise StereoError('two inputs have the same name in the same folder; run them one at a time')


def own_share(count: int) -> range:
    """Return the numbers of this process's jobs, by the RANK and WORLD_SIZE that torchrun sets."""
    rank, size = os.environ.get('RANK', '0'), os.environ.get('WORLD_SIZE', '1')
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise StereoError(f'RANK ({rank}) must be a whole number below WORLD_SIZE ({size})')
    return range(int(rank), count, int(size))


def own_device(device: str) -> str:
    """Give each of a machine's processes its own GPU, unless `device` names one."""
    import torch

    rank, gpus = os.environ.get('LOCAL_RANK', ''), torch.cuda.device_count()
    spread = device in ('auto', 'cuda') and rank.isdecimal() and gpus
    return f'cuda:{int(rank) % gpus}' if spread else device
