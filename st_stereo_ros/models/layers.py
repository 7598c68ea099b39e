"""Small tensor functions that several networks share."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

FAINT = 0.01  # The squared length below which a feature vector means little.


def conv(inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> nn.Conv2d:
    """Return a 3x3 convolution that divides the size by `stride`."""
    return nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation)


def residual(layer: Any, features: Tensor) -> Tensor:
    """Return `relu(features + layer(features))`."""
    return (layer(features) + features).relu()


def initialise(module: nn.Module) -> None:
    """Give every convolution weights that suit a network without norm layers."""
    for layer in module.modules():
        if isinstance(layer, (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)):
            fan_in = layer.in_channels if layer.transposed else layer.weight[0].numel()
            nn.init.normal_(layer.weight, std=fan_in**-0.5)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def use_channels_last(module: nn.Module) -> None:
    """Lay out the kernels of 2D and 3D convolutions as the fast libraries like them."""
    for weight in module.parameters():
        if weight.ndim in (4, 5):
            layout = torch.channels_last if weight.ndim == 4 else torch.channels_last_3d
            weight.data = weight.data.contiguous(memory_format=layout)


def channels_last(features: Tensor) -> Tensor:
    """Lay out BxCxHxW features as convolutions like them."""
    return features.contiguous(memory_format=torch.channels_last)


def drop_parts(model: nn.Module, prefix: str) -> None:
    """Remove the children whose names begin so, in order that untrained parts cannot run."""
    for name in [name for name, _ in model.named_children() if name.startswith(prefix)]:
        delattr(model, name)


def enlarge(maps: Tensor, factor: int = 2, *, smooth: bool = True) -> Tensor:
    """Enlarge BxCxHxW maps, bilinearly or by repetition. Values are not rescaled."""
    mode = 'bilinear' if smooth else 'nearest'
    return functional.interpolate(maps, scale_factor=float(factor), mode=mode)


def local_mean(maps: Tensor, size: int = 3) -> Tensor:
    """Average BxCxHxW maps over the part of a square window that lies inside them."""
    return functional.avg_pool2d(maps, size, 1, size // 2, count_include_pad=False)


def local_extremes(maps: Tensor, size: int) -> Tensor:
    """Return the largest and the smallest value around each cell of Bx1xHxW, as Bx2xHxW."""
    largest = functional.max_pool2d(maps, size, 1, size // 2)
    smallest = -functional.max_pool2d(-maps, size, 1, size // 2)
    return torch.cat([largest, smallest], 1)


def squash(values: Any, scale: float) -> Any:
    """Map tensors, arrays or vectors into -1..1, keeping detail below `scale`."""
    return values / (abs(values) + scale)


def unit_length(features: Tensor, axis: int = 1) -> Tensor:
    """Scale feature vectors to length one, or less where they are nearly zero."""
    features = features.float()  # Their squares can overflow half precision.
    return features * torch.rsqrt((features * features).sum(axis, keepdim=True) + FAINT)


def cell_grid(like: Tensor) -> Tensor:
    """Return the column and row of each cell of a BxCxHxW map, as float32 1x2xHxW."""
    rows, columns = (
        torch.arange(size, device=like.device, dtype=torch.float32) for size in like.shape[2:]
    )
    return torch.stack(torch.meshgrid(columns, rows, indexing='xy'))[None]


def warp(maps: Tensor, flow: Tensor, padding: str = 'zeros', mode: str = 'bilinear') -> Tensor:
    """Sample BxCxHxW maps at each cell plus its Bx2xHxW flow, in cells."""
    height, width = maps.shape[2:]
    column, row = (cell_grid(maps) + flow + 0.5).unbind(1)
    grid = torch.stack([column * (2 / width) - 1, row * (2 / height) - 1], -1)
    return functional.grid_sample(maps.float(), grid, mode, padding, align_corners=False)


def blend_nearest_mode(values: Tensor, logits: Tensor, reach: float) -> Tensor:
    """Average the BxKxHxW hypotheses that lie within `reach` of the likeliest, as Bx1xHxW.

    A plain weighted mean of a foreground and a background would invent a surface between them.
    """
    gap = logits - logits.amax(1, keepdim=True)
    best = torch.where(gap >= 0, values, -1e4).amax(1, keepdim=True)
    weights = gap.exp() * ((values - best).abs() < reach)
    return (weights * values).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
