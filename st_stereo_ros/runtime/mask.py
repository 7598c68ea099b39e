"""The valid mask in torch, for a GPU. `geometry.validity` defines it and gives the reasons."""

import torch
from torch import Tensor
from torch.nn import functional

from st_stereo_ros.geometry import stripes, validity


def measurable(left: Tensor, right: Tensor, disparity: Tensor) -> Tensor:
    """Return the pixels of HxW disparity that `doubt_blank_regions` leaves alone.

    The grey 1x1xHxW images are padded at the right and the bottom to multiples of four or more.
    """
    height, width = (side + -side % 4 for side in disparity.shape)
    views = torch.cat([left, right])[:, 0, :height, :width].float()
    samples, half = views[:, ::4, ::4], _shrink(views, 2, 2)
    steps = samples.diff(prepend=samples[..., :1]).abs() > validity.TEXTURE_STEP
    shares, light = _blur(torch.cat([steps.float(), samples]), validity.TEXTURE_WINDOW[0]).chunk(2)
    usable = (shares >= validity.TEXTURE_SHARE) & (light >= validity.DARK - 0.5)
    cells = _shrink(half, 2, 2)
    cells = cells - _blur(cells, validity.DETAIL_WINDOW[0])
    detail = _blur(cells * cells, validity.DETAIL_WINDOW[0])
    shift = (disparity[::4, ::4] / 4 + 0.5).long()
    matches = (_count(width // 4, left) - shift).clamp(0, width // 4 - 1)
    most = validity.DETAIL_RATIO * detail[1].gather(1, matches) + validity.DETAIL_FLOOR
    measured = usable[0] & usable[1].gather(1, matches) & (detail[0] <= most)
    return _to_pixels(measured & ~_repeating_cells(half[0]), disparity)


def valid_pixels(
    disparity: Tensor, confidence: Tensor, threshold: float, disparity_range: int
) -> Tensor:
    """Return the HxW mask. It drops a few more winding islands than the one on the host."""
    above, below = _largest(disparity, 3) - disparity, disparity + _largest(-disparity, 3)
    valid = torch.minimum(above, below) - validity.EDGE_SHARE * disparity <= validity.EDGE_STEP
    valid = valid & (disparity >= validity.MIN_DISPARITY)
    valid = valid & (disparity < disparity_range - validity.RANGE_MARGIN)
    valid = (
        valid & (disparity <= _count(disparity.shape[1], disparity)) & (confidence >= threshold)
    )
    cells = confidence[::4, ::4]
    large = _large_regions(cells >= threshold, min(validity.ISLAND_CELLS, cells.numel() // 8))
    near_large = functional.max_pool2d(functional.pad(large[None], (0, 1, 0, 1)), 2, 1)[0] > 0
    cores = _largest(cells, validity.CORE) < min(validity.HOPELESS, threshold)
    rims = _largest(cores.float(), validity.CORE + 2 * validity.RIM) > 0
    valid = valid & _to_pixels(near_large, disparity)
    return valid & (_to_pixels(~rims, disparity) | (confidence >= validity.SURE))


def _large_regions(cells: Tensor, least: int) -> Tensor:
    """Find connected regions in a fixed number of steps, which a recorded graph needs.

    The runs along rows that one run down a column crosses give a lower bound of a region's size.
    """
    runs = [(~cells).cumsum(axis) for axis in (0, 1)]

    def over_runs(values: Tensor, axis: int) -> Tensor:
        sums = values.new_zeros([side + 1 for side in values.shape])
        return sums.scatter_add(axis, runs[axis], values).gather(axis, runs[axis]) * cells

    large = (over_runs(over_runs(cells.float(), 1), 0) >= max(least, 1)).float()
    for axis in (1, 0, 1):
        large = over_runs(large, axis)
    return large


def _repeating_cells(half: Tensor) -> Tensor:
    """Do what `stripes.repeating_cells` does."""
    (height, width), (shortest, longest) = half.shape, stripes.PERIODS
    tall, wide, size = 2 * stripes.ROWS, stripes.BLOCK, stripes.SPAN * stripes.BLOCK
    rows = _shrink(_mirrored(half[None], 1, 0, -height % tall), tall, 1)[0]
    padding = -width % wide + size - wide + longest
    steps = functional.pad(rows.diff(append=rows[:, -1:]), (0, padding))
    later = steps.unfold(1, steps.shape[1] - longest, 1)
    gaps = torch.cat([later[:, :1], later[:, shortest:] - later[:, :1]], 1).abs()
    sums = gaps.unflatten(2, (-1, wide)).sum(3).unfold(2, stripes.SPAN, 1).sum(3)
    edges, misfits = sums[:, :1], sums[:, 1:]
    blocks = _count(sums.shape[2], half)
    ends = wide * blocks + size + _count(longest + 1, half)[shortest:, None]
    repeats = (misfits < 2 * stripes.MISFIT * edges) & (edges >= stripes.CONTRAST * size)
    repeats = repeats & (ends <= width) & (wide * blocks + size + shortest < width)
    last = torch.where(repeats, ends // wide + 1, width).amin(1).remainder(width).float()
    reach = (size + longest) // wide + 1
    found = functional.max_pool1d(functional.pad(last, (reach, 1))[None], reach + 2, 1)[0] > blocks
    return found[_count(height // 2, half) // stripes.ROWS][
        :, _count(width // 2, half) * 2 // wide
    ]


def _count(end: int, like: Tensor) -> Tensor:
    return torch.arange(end, device=like.device)


def _shrink(images: Tensor, down: int, across: int) -> Tensor:
    """Average blocks of CxHxW grey levels, and round as OpenCV does."""
    means = functional.avg_pool2d(images, (down, across))
    return (means + 0.5).floor() if across > 1 else means.round()


def _mirrored(maps: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Pad by reflection, even where the margins are wider than the maps."""
    last = maps.shape[axis] - 1
    phase = (_count(before + last + 1 + after, maps) + last - before) % max(2 * last, 1)
    return maps.index_select(axis, (phase - last).abs())


def _blur(maps: Tensor, size: int) -> Tensor:
    for axis, window in ((1, (size, 1)), (2, (1, size))):
        maps = functional.avg_pool2d(_mirrored(maps, axis, size // 2, size // 2), window, 1)
    return maps


def _largest(values: Tensor, size: int) -> Tensor:
    return functional.max_pool2d(values[None], size, 1, size // 2)[0]


def _to_pixels(cells: Tensor, like: Tensor) -> Tensor:
    pixels = cells[:, None, :, None].expand(-1, 4, -1, 4).flatten(2).flatten(0, 1)
    return pixels[: like.shape[0], : like.shape[1]]
