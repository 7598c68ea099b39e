"""CUDA graphs, which spare a small network the cost of launching its many kernels."""

from collections.abc import Callable
from typing import Any

import torch


def capture(
    work: Callable[[], object], device: torch.device, pool: Any = None
) -> Callable[[], object]:
    """Record `work` as a CUDA graph and return its replay. Other devices just run it.

    Graphs that never run at the same time may share a memory `pool`.
    """
    if device.type != 'cuda':
        return work
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    tuned = torch.backends.cudnn.flags(enabled=True, benchmark=True, benchmark_limit=4)
    with torch.cuda.stream(stream), tuned:
        work()  # Lets cuDNN choose its kernels, which it cannot while recording.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, stream, capture_error_mode='thread_local'):
            work()
    torch.cuda.current_stream(device).wait_stream(stream)
    return graph.replay
