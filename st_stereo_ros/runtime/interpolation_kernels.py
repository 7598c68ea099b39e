"""CPU stand-ins for the two stages of `dain-live` that graph runtimes run slowly.

`Pyramid` and `Warper` in `models.interpolation` define what they compute, for one pair of frames.
"""

import cv2
import numba
import numpy as np
import torch
from numpy import float32, uint64
from torch import Tensor, nn

from st_stereo_ros import jit
from st_stereo_ros.models.interpolation.synthesis import Warper
from st_stereo_ros.models.interpolation.tracking import Pyramid

_inline = numba.njit(fastmath=True, error_model='numpy', forceinline=True)
_CUBIC = float32(-0.75)  # The slope of torch's bicubic kernel at a distance of one.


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
def _filter(plane: np.ndarray, rows: tuple, columns: tuple, weights: tuple) -> float32:
    (a, b, c, d), (across, down, u, upper, lower) = columns, weights
    total = float32(0)
    for k in range(4):
        row = rows[k]
        left, right = plane[row + b], plane[row + c]
        outer = across[0] * plane[row + a] + across[3] * plane[row + d]
        total += down[k] * (outer + across[1] * left + across[2] * right)
        if k == 1 or k == 2:
            total += (upper if k == 1 else lower) * (left + u * (right - left))
    return total


@_inline
def _warp_row(
    image: np.ndarray, flow: tuple, sharpness: np.ndarray, y: int, out: np.ndarray
) -> None:
    height, width = image.shape[1:]
    one, stride = float32(1), uint64(width)
    reds, greens, blues = image[0].ravel(), image[1].ravel(), image[2].ravel()
    for x in range(stride):
        u = min(max(float32(x) + flow[0][x], float32(-2)), float32(width))
        v = min(max(float32(y) + flow[1][x], float32(-2)), float32(height))
        left, top, u, v = int(np.floor(u)), int(np.floor(v)), u - np.floor(u), v - np.floor(v)
        soft = one - sharpness[x]
        weights = _taps(u, one), _taps(v, sharpness[x]), u, soft - soft * v, soft * v
        if 0 < left < width - 2 and 0 < top < height - 2:  # Constant offsets are faster.
            at = uint64(top - 1) * stride + uint64(left - 1)
            rows = at, at + stride, at + stride + stride, at + stride + stride + stride
            columns = uint64(0), uint64(1), uint64(2), uint64(3)
            red = _filter(reds, rows, columns, weights)
            green = _filter(greens, rows, columns, weights)
            blue = _filter(blues, rows, columns, weights)
        else:
            a, b, c, d = _window(top, height)
            rows, columns = (a * stride, b * stride, c * stride, d * stride), _window(left, width)
            red = _filter(reds, rows, columns, weights)
            green = _filter(greens, rows, columns, weights)
            blue = _filter(blues, rows, columns, weights)
        out[0, y, x], out[1, y, x], out[2, y, x] = red, green, blue


@jit.kernel(parallel=True, fastmath=True, error_model='numpy')
def _warp(images: np.ndarray, maps: np.ndarray, warped: np.ndarray) -> None:
    """Fill `warped` from 2x3xHxW `images` and a motion enlarged to 6xHxW `maps`."""
    for index in numba.prange(maps.shape[1]):
        y = int(numba.int64(index))  # The loop's own index is unsigned.
        for frame in range(2):
            flow = maps[2 * frame, y], maps[2 * frame + 1, y]
            _warp_row(images[frame], flow, maps[5, y], y, warped[frame])


class _Warper(nn.Module):
    def forward(self, images: Tensor, motion: Tensor) -> tuple[Tensor, ...]:
        height, width = images.shape[2:]
        cells = motion.numpy()[0].copy()
        cells[:4] *= height // cells.shape[1]
        cells[5] += 1
        maps, warped = np.empty((6, height, width), float32), np.empty(images.shape, float32)
        for small, large in zip(cells, maps, strict=True):
            cv2.resize(small, (width, height), large)
        _warp(np.ascontiguousarray(images.numpy()), maps, warped)
        arrays = warped, maps[:4].reshape(2, 2, height, width), maps[None, 4:5]
        return tuple(map(torch.from_numpy, arrays))


class _Pyramid(nn.Module):
    def forward(self, first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
        height, width = first.shape[2:]
        planes = np.concatenate([np.ascontiguousarray(x.numpy()) for x in (first, second)])
        levels = [np.divide(planes.reshape(-1, width), 255, dtype=float32)]
        for _ in range(2):
            levels.append(
                cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            )
        return tuple(
            torch.from_numpy(x.reshape(2, 3, height >> i, -1)) for i, x in enumerate(levels)
        )


KERNELS: dict[type, type[nn.Module]] = {Pyramid: _Pyramid, Warper: _Warper}
