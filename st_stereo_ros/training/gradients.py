"""The losses and gradients of one batch. A GPU replays them from recorded graphs."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from st_stereo_ros.runtime import graphs
from st_stereo_ros.training import processes

Batch = dict[str, Any]


class _Losses(nn.Module):
    def __init__(
        self, losses: Callable[[Batch], dict[str, Tensor]], learning: list[Tensor]
    ) -> None:
        super().__init__()
        self.forward, self.learning = losses, nn.ParameterList(learning)


class Gradients:
    """Leaves each batch's clipped gradients on the parameters, or zeros if they are not finite.

    Under torchrun, DistributedDataParallel makes them the mean over the processes. Its hooks
    cannot fire inside a graph, so after a replay the flat tensor that holds them is reduced.
    """

    def __init__(
        self,
        losses: Callable[[Batch], dict[str, Tensor]],
        parameters: list[Tensor],
        mixed_precision: bool,
        *,
        max_norm: float = 3,
        recorded: bool = True,
    ) -> None:
        self._max_norm, self._mixed, self._device = max_norm, mixed_precision, parameters[0].device
        self._recorded, self._losses = recorded and self._device.type == 'cuda', losses
        if processes.count() > 1 and not self._recorded:
            module = _Losses(losses, parameters)
            self._losses = DistributedDataParallel(module, find_unused_parameters=True)
        self._pool = torch.cuda.graph_pool_handle() if self._device.type == 'cuda' else None
        self._inputs: dict[str, Tensor] = {}
        self._outputs: dict[str, Tensor] = {}
        self._replays: dict[tuple, Callable[[], object]] = {}
        self._flat = torch.zeros(sum(p.numel() for p in parameters), device=self._device)
        pieces = self._flat.split([p.numel() for p in parameters])
        for weight, piece in zip(parameters, pieces, strict=True):
            weight.grad = piece.as_strided(weight.shape, weight.stride())

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        """Return the batch's losses, without waiting for the device.

        Its tensors keep their shapes from call to call. Each set of other values gets a graph.
        """
        options = {name: value for name, value in batch.items() if not torch.is_tensor(value)}
        for name in batch.keys() - options.keys():
            if name not in self._inputs:
                self._inputs[name] = torch.empty_like(batch[name], device=self._device)
            self._inputs[name].copy_(batch[name], non_blocking=True)
        key = tuple(options.items())
        if key not in self._replays:
            work = functools.partial(self._compute, self._inputs | options)
            self._replays[key] = (
                graphs.capture(work, self._device, self._pool) if self._recorded else work
            )
        self._replays[key]()
        if self._recorded:
            processes.average(self._flat)
        self._flat.mul_((self._max_norm / self._flat.norm()).clamp(max=1)).nan_to_num_(0, 0, 0)
        return {name: loss.clone() for name, loss in self._outputs.items()}

    def _compute(self, batch: Batch) -> None:
        kind = self._device.type
        with torch.autocast(kind, torch.bfloat16, enabled=self._mixed, cache_enabled=False):
            losses = self._losses(batch)
        self._flat.zero_()
        torch.stack(list(losses.values())).sum().backward()
        for name, loss in losses.items():
            self._outputs.setdefault(name, torch.zeros((), device=self._device)).copy_(
                loss.detach()
            )
