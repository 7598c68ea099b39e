"""Moves disparity and flow between frames, by whole pixels so that no edge is blended."""

import torch
from torch import Tensor
from torch.nn import functional

from st_stereo_ros.models.layers import cell_grid


def _targets(flow: Tensor) -> tuple[Tensor, Tensor]:
    """Return the flat index of the pixel nearest each flow's end, Bx1xN, and whether it exists."""
    height, width = flow.shape[2:]
    column, row = (cell_grid(flow) + flow).round().long().flatten(2).split(1, 1)
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return (row * width + column) * inside, inside


def fetch(maps: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """Read a Bx1xHxW map at each pixel plus its flow; also return where that is inside it."""
    index, inside = _targets(flow)
    return maps.flatten(2).gather(2, index).view_as(maps), inside.view_as(maps)


def invert_flow(flow: Tensor, disparity: Tensor) -> tuple[Tensor, Tensor]:
    """Turn Bx2xHxW flow from one frame to another into the flow back.

    Of pixels that land together, the one with the largest `disparity` hides the others. A pixel
    where none lands takes the median of its 3x3 neighbours where some did.

    Returns:
        The flow, and Bx1xHxW where it is known; elsewhere it is zero.
    """
    index, inside = _targets(flow)
    count = index.shape[2]
    rank = (disparity.flatten(2) * 16).long() * count + torch.arange(count, device=flow.device)
    winner = torch.full_like(rank, -1).scatter_reduce(2, index, rank.where(inside, -1), 'amax')
    back = -flow.flatten(2).gather(2, (winner % count).expand(-1, 2, -1))
    back = back.where(winner >= 0, torch.nan).view_as(flow)
    around = functional.pad(back, (1, 1, 1, 1), value=torch.nan).unfold(2, 3, 1).unfold(3, 3, 1)
    back = around.flatten(4).nanmedian(4).values.where(back.isnan(), back)
    known = ~back[:, :1].isnan()
    return back.where(known, 0), known
