"""A CPU kernel for the one stage of `dain-live` that graph runtimes run slowly.

`Warper` in `models.interpolation` defines what it computes.
"""

import numba
import numpy as np
import torch
from numpy import float32, uint64
from torch import Tensor, nn

_inline = numba.njit(fastmath=True, error_model='numpy', inline='always')
_CUBIC = float32(-0.75)  # The slope of torch's bicubic kernel at a distance of one.


@_inline
def _between(index: int, factor: int, count: int) -> tuple[int, int, float32]:
    """Return the two cells that an enlarged pixel lies between, and the second one's share."""
    place = max((index + 0.5) / factor - 0.5, 0.0)
    return int(place), min(int(place) + 1, count - 1), float32(place - int(place))


@_inline
def _taps(part: float32, scale: float32) -> tuple[float32, float32, float32, float32]:
    rest = float32(1) - part
    before, after = _CUBIC * part * rest * rest, _CUBIC * rest * part * part
    near = rest * rest * (float32(1) + part + part) - after
    return (
        scale * before,
        scale * near,
        scale * (float32(1) - near - before - after),
        scale * after,
    )


@_inline
def _window(start: int, count: int) -> tuple[uint64, uint64, uint64, uint64]:
    return (
        uint64(min(max(start - 1, 0), count - 1)),
        uint64(min(max(start, 0), count - 1)),
        uint64(min(max(start + 1, 0), count - 1)),
        uint64(min(max(start + 2, 0), count - 1)),
    )


@_inline
def _warp_row(
    image: np.ndarray, flow: np.ndarray, sharpness: np.ndarray, y: int, out: np.ndarray
) -> None:
    height, width = image.shape[1:]
    reds, greens, blues = image[0].ravel(), image[1].ravel(), image[2].ravel()
    one, zero = float32(1), float32(0)
    for x in range(uint64(width)):
        u = min(max(float32(x) + flow[0, x], float32(-2)), float32(width))
        v = min(max(float32(y) + flow[1, x], float32(-2)), float32(height))
        left, top = np.floor(u), np.floor(v)
        u, v, soft = u - left, v - top, one - sharpness[x]
        a, b, c, d = _taps(u, one)
        down, linear = _taps(v, sharpness[x]), (zero, soft * (one - v), soft * v, zero)
        xa, xb, xc, xd = _window(int(left), width)
        rows = _window(int(top), height)
        red = green = blue = zero
        for k in range(4):
            row = rows[k] * uint64(width)
            weights = (
                down[k] * a,
                down[k] * b + linear[k] * (one - u),
                down[k] * c + linear[k] * u,
                down[k] * d,
            )
            places = row + xa, row + xb, row + xc, row + xd
            for j in range(4):
                red += weights[j] * reds[places[j]]
                green += weights[j] * greens[places[j]]
                blue += weights[j] * blues[places[j]]
        out[0, y, x], out[1, y, x], out[2, y, x] = red, green, blue


@numba.njit(parallel=True, fastmath=True, error_model='numpy', cache=True, nogil=True)
def _warp(images: np.ndarray, motion: np.ndarray, maps: np.ndarray, warped: np.ndarray) -> None:
    """Fill 5xHxW `maps` and 2x3xHxW `warped` from 2x3xHxW `images` and a 6xhxw `motion`."""
    height, width = images.shape[2:]
    rows, columns = motion.shape[1:]
    factor = height // rows
    wide = np.empty((6, rows, width), float32)
    taps = [_between(x, factor, columns) for x in range(width)]
    for c in numba.prange(6):
        scale, offset = float32(factor if c < 4 else 1), float32(c == 5)
        for row in range(rows):
            cells = motion[c, row]
            for x, (left, right, part) in enumerate(taps):
                wide[c, row, x] = (
                    cells[left] + part * (cells[right] - cells[left])
                ) * scale + offset
    for index in numba.prange(height):
        y = int(numba.int64(index))  # The loop's own index is unsigned.
        top, bottom, share = _between(y, factor, rows)
        sharpness = np.empty(width, float32)
        for c in range(6):
            line = maps[c, y] if c < 5 else sharpness
            for x in range(width):
                line[x] = wide[c, top, x] + share * (wide[c, bottom, x] - wide[c, top, x])
        for frame in range(2):
            _warp_row(
                images[frame], maps[2 * frame : 2 * frame + 2, y], sharpness, y, warped[frame]
            )


class WarperKernel(nn.Module):
    """Stands in for `Warper`, for one pair of frames."""

    def forward(self, images: Tensor, motion: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return what `Warper` would."""
        size = images.shape[2:]
        maps, warped = np.empty((5, *size), float32), np.empty((2, 3, *size), float32)
        _warp(np.ascontiguousarray(images.numpy()), motion.numpy()[0], maps, warped)
        arrays = warped, maps[:4].reshape(2, 2, *size), maps[None, 4:]
        return tuple(map(torch.from_numpy, arrays))  # type: ignore[return-value]
