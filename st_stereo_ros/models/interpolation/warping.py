"""Adaptive warping (Bao et al., MEMC-Net), and the bilinear warping that it improves on."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from st_stereo_ros.models import layers


def _grid(flow: Tensor) -> Tensor:
    cells = layers.cell_grid(flow)
    size = cells[..., -1:, -1:] + 1
    return (flow * (2 / size) + ((2 * cells + 1) / size - 1)).permute(0, 2, 3, 1)


def bilinear_warp(maps: Tensor, flow: Tensor) -> Tensor:
    """Sample BxCxHxW maps at each pixel plus its Bx2xHxW flow, repeating the border."""
    return functional.grid_sample(maps, _grid(flow), 'bilinear', 'border', align_corners=False)


def adaptive_warp(maps: Tensor, flow: Tensor, kernels: Tensor) -> Tensor:
    """Filter the 4x4 window at each pixel plus its flow with that pixel's own kernel.

    Each quadrant of the window also has the bilinear weight of its inner corner. As in DAIN, a
    pixel keeps its value if its flow leaves the image or spans half of it.

    Args:
        maps: BxCxHxW.
        flow: Bx2xHxW, in pixels.
        kernels: Bx16xHxW, the window's weights row by row.
    """
    height, width = maps.shape[2:]
    places = layers.cell_grid(maps) + flow
    x, y = places.split(1, 1)
    usable = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    usable = usable & (flow[:, :1].abs() < width / 2) & (flow[:, 1:].abs() < height / 2)
    left, top = places.floor().long().split(1, 1)
    across, down = x - left, y - top
    flat, total = maps.flatten(2), torch.zeros_like(maps)
    # A tap at a time: all sixteen of DAIN's 196 context channels would fill the memory.
    for row, column in itertools.product(range(4), repeat=2):
        index = (top + row - 1).clamp(0, height - 1) * width
        index = index + (left + column - 1).clamp(0, width - 1)
        share = (across if column > 1 else 1 - across) * (down if row > 1 else 1 - down)
        tap = flat.gather(2, index.flatten(2).expand_as(flat)).view(maps.shape)
        total = total + tap * (share * kernels[:, 4 * row + column, None])
    return torch.where(usable, total, maps)


def sharp_warp(maps: Tensor, flow: Tensor, sharpness: Tensor) -> Tensor:
    """Warp adaptively with kernels that have one degree of freedom, in two look-ups.

    Bx1xHxW `sharpness` is 0 for the bilinear kernel and 1 for the bicubic; less blurs and more
    sharpens. The border is repeated.
    """
    grid = _grid(flow)
    soft, sharp = (
        functional.grid_sample(maps, grid, mode, 'border', align_corners=False)
        for mode in ('bilinear', 'bicubic')
    )
    return torch.lerp(soft, sharp, sharpness)
