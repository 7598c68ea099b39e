"""Depth-aware flow projection (Bao et al., CVPR 2019): from a frame's pixels to time t's."""

import torch
from torch import Tensor

from st_stereo_ros.models.layers import cell_grid


def splat(
    values: Tensor,
    places: Tensor,
    weights: Tensor,
    size: tuple[int, int],
    *,
    hard: bool = False,
    bilinear: bool = False,
) -> tuple[Tensor, Tensor]:
    """Drop points on the four cells around each, and average what meets in a cell.

    Args:
        values: BxCxN, what the points carry.
        places: Bx2xN columns and rows. Points outside the map are lost.
        weights: Bx1xN, positive; the inverse of depth.
        size: The map's height and width.
        hard: Keep only the heaviest point in each cell.
        bilinear: Give the closer cells more of a point. DAIN gives all four the same.

    Returns:
        The BxCxHxW means and the Bx1xHxW sums of weight, both zero where no point lands.
    """
    height, width = size
    column, row = places.detach().split(1, 1)
    x, y = column.clamp(0, width - 1), row.clamp(0, height - 1)
    weights = weights * ((x == column) & (y == row))
    left, top = x.floor(), y.floor()
    columns = torch.stack([left, (left + 1).clamp(max=width - 1)], 2).long()
    rows = torch.stack([top, (top + 1).clamp(max=height - 1)], 2).long()
    # The clamp holds even a NaN inside the map, where a wild index would end a CUDA process.
    index = (rows[:, :, :, None] * width + columns[:, :, None]).flatten(2)
    index = index.clamp(0, height * width - 1)
    weights = weights.repeat(1, 1, 4)
    if hard:
        heaviest = weights.new_zeros(len(index), 1, height * width)
        heaviest = heaviest.scatter_reduce(2, index, weights.detach(), 'amax')
        weights = weights * (weights >= heaviest.gather(2, index))
    if bilinear:
        across, down = (torch.stack([1 - part, part], 2) for part in (x - left, y - top))
        weights = weights * (down[:, :, :, None] * across[:, :, None] + 1e-3).flatten(2)
    loads = torch.cat([values.repeat(1, 1, 4) * weights, weights], 1)
    sums = loads.new_zeros(*loads.shape[:2], height * width)
    sums = sums.scatter_add(2, index.expand_as(loads), loads).unflatten(2, (height, width))
    total = sums[:, -1:]
    return sums[:, :-1] / torch.where(total > 0, total, 1), total


def fill_holes(maps: Tensor, covered: Tensor) -> Tensor:
    """Give each hole in BxCxHxW maps the mean of the nearest covered cell in four directions.

    `covered` is bool Bx1xHxW. A hole with no covered cell in its row or column becomes zero.
    """
    counted = torch.cat([maps, torch.ones_like(maps[:, :1])], 1) * covered
    sums = torch.zeros_like(counted)
    for axis in (2, 3):
        # Packing a line's covered cells side by side puts a hole's two neighbours at its rank.
        rank = covered.long().cumsum(axis).expand_as(counted)
        shape = [side + 2 * (index == axis) for index, side in enumerate(counted.shape)]
        packed = counted.new_zeros(shape).scatter_add(axis, rank, counted)
        length = counted.shape[axis] + 1
        pairs = packed.narrow(axis, 0, length) + packed.narrow(axis, 1, length)
        sums = sums + pairs.gather(axis, rank)
    return torch.where(covered, maps, sums[:, :-1] / sums[:, -1:].clamp(min=1))


def project_flow(
    flow: Tensor, nearness: Tensor, time: Tensor | float, *, hard: bool = False, fill: bool = True
) -> Tensor:
    """Turn the flow from one frame to another into the flow from between them back to the first.

    Args:
        flow: Bx2xHxW, in pixels.
        nearness: Bx1xHxW, the inverse of the first frame's depth.
        time: How far towards the other frame, 0..1; a number or Bx1x1x1.
        hard: Where flows meet, take the nearest surface's and not a mean weighted by nearness.
        fill: Fill the pixels that no flow reaches from their neighbours, or leave them zero.
    """
    step = flow * time
    values, places = -step.flatten(2), (cell_grid(flow) + step).flatten(2)
    size = flow.shape[2], flow.shape[3]
    projected, total = splat(values, places, nearness.flatten(2), size, hard=hard)
    return fill_holes(projected, total > 0) if fill else projected
