"""The processes that torchrun starts for one training. Alone, a process is a group of one."""

import contextlib
import gc
from collections.abc import Iterator

import torch
import torch.distributed.nn  # Its default arguments would keep a group that existed at import.
from torch import Tensor, distributed


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Join the group that torchrun's environment variables describe.

    Keep no `Trainer` past the block. The group's threads end only with its last holder, and one
    that is still freeing a tensor when Python exits aborts the process.
    """
    distributed.init_process_group('cpu:gloo,cuda:nccl' if device.type == 'cuda' else 'gloo')
    try:
        yield
    finally:
        gc.collect()
        distributed.destroy_process_group()


def rank() -> int:
    """Return this process's number. The first one writes the files."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    """Return the number of processes."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def average(tensor: Tensor) -> None:
    """Replace a tensor with its mean over the processes."""
    if count() > 1:
        distributed.all_reduce(tensor.div_(count()))


def largest(*values: int) -> list[int]:
    """Return the largest of each value over the processes."""
    tensor = torch.tensor(values, dtype=torch.int64)
    if count() > 1:
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
    return tensor.tolist()
