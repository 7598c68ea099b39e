"""The concatenated feature volume, and its first convolution computed without it.

At level d and column x, the volume holds the left features of column x and the right features of
column x - d, or zeros if x < d. So nearly everywhere its convolution is the sum of a map that
depends on x and one that depends on x - d, and both are 2D convolutions.
"""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

_TAPS = tuple(itertools.product((-1, 0, 1), repeat=2))  # Steps in level and in column.


def concatenate(left: Tensor, right: Tensor, levels: int) -> Tensor:
    """Return the Bx2CxDxHxW volume of BxCxHxW features: the plain formulation, as a reference."""
    batch, channels, height, width = left.shape
    volume = left.new_zeros(batch, 2 * channels, levels, height, width)
    for level in range(min(levels, width)):
        volume[:, :channels, level, :, level:] = left[..., level:]
        volume[:, channels:, level, :, level:] = right[..., : width - level]
    return volume


def convolve_volume(left: Tensor, right: Tensor, weight: Tensor, levels: int) -> Tensor:
    """Return `conv3d(concatenate(left, right, levels), weight, padding=1)` for a 3x3x3 kernel."""
    width = left.shape[3]
    halves = weight.chunk(2, 1)
    lefts, rights = _taps(left, halves[0], 1), _taps(right, halves[1], levels + 1)
    level, column = (torch.arange(size, device=left.device) for size in (levels, width))

    # Each tap, moved so that it is indexed by the x, or the x - d + levels - 1, that it adds to.
    lefts = [tap.narrow(2, 1 + x, width) for tap, (_, x) in zip(lefts, _TAPS, strict=True)]
    rights = [
        tap.narrow(2, 2 + x - d, width + levels - 1)
        for tap, (d, x) in zip(rights, _TAPS, strict=True)
    ]
    by_column, by_match = torch.stack(lefts, 3), torch.stack(rights, 3)
    del lefts, rights
    whole = by_match.sum(3, dtype=by_match.dtype)
    output = torch.stack([whole.narrow(2, levels - 1 - d, width) for d in range(levels)], 1)
    filled = (column >= level[:, None]).to(output.dtype)[:, None, :, None]
    output.addcmul_(by_column.sum(3, dtype=output.dtype)[:, None], filled)

    # Some taps see zeros beside the diagonal x = d, in the last column, and at the end levels.
    diagonal = (level[:, None] + torch.arange(-2, 2, device=left.device)) % width
    ends = level[:: max(levels - 1, 1), None]
    for d, x in ((level[:, None], diagonal), (level, column[-1:]), (ends, column)):
        d, x = (index.flatten() for index in torch.broadcast_tensors(d, x))
        inside = torch.stack(
            [
                (d + i >= 0) & (d + i < levels) & (d + i <= x + j) & (x + j < width)
                for i, j in _TAPS
            ],
            1,
        )
        taps = by_column.index_select(2, x) + by_match.index_select(2, x - d + levels - 1)
        exact = (taps * inside[..., None]).sum(3, dtype=output.dtype)
        output[:, d, :, x] = exact.permute(2, 0, 1, 3)
    return output.permute(0, 4, 1, 2, 3)


def _taps(features: Tensor, weight: Tensor, margin: int) -> list[Tensor]:
    """Convolve down the columns for each tap, giving BxHx(margin + W + 2)xO maps."""
    kernels = weight.permute(2, 4, 0, 1, 3).flatten(0, 2)[..., None]
    maps = functional.conv2d(functional.pad(features, (margin, 2, 1, 1)), kernels)
    return list(maps.permute(0, 2, 3, 1).unflatten(3, (len(_TAPS), -1)).unbind(3))
