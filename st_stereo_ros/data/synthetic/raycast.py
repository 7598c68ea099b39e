"""A ray caster for textured boxes, ellipsoids, cylinders and cut-out cards.

Every solid is its unit shape (-1..1 on each axis) scaled by `size`. A ray through a pixel has
z = 1 in the camera's frame, so its parameter at a hit is the depth.
"""

import math
from typing import Any

import numba
import numpy as np

from st_stereo_ros import jit
from st_stereo_ros.data.synthetic.textures import MIP_LEVELS, SIZE

BOX, ELLIPSOID, CYLINDER, CARD = range(4)
SOLID = np.dtype(
    [
        ('shape', 'i4'),
        ('size', 'f8', 3),  # Half extents in metres.
        ('position', 'f8', 3),
        ('rotation', 'f8', 3),  # Rotation vector, solid to world.
        ('velocity', 'f8', 3),  # Per frame, as is spin.
        ('spin', 'f8', 3),
        ('colour', 'f8', 3),
        ('textures', 'i4', 2),
        ('texels', 'f8', 2),  # Per metre, for each texture.
        ('tints', 'f8', (2, 3)),  # Relative colour change per standard deviation of each texture.
        ('grain', 'f8', 2),  # The cosine and sine of the textures' angle.
        ('gloss', 'f8'),
        ('mirror', 'i4'),  # The texture that a glossy solid reflects.
        ('clear', 'f8'),  # The share of light that passes, as through glass or fine mesh.
        ('mask', 'i4'),  # A card exists where this texture, less fade * radius^2, exceeds `cut`.
        ('mask_texels', 'f8'),
        ('cut', 'f8'),
        ('fade', 'f8'),
        # Set for each view: camera axes to the solid's, and the camera's place in those.
        ('axes', 'f8', (3, 3)),
        ('eye', 'f8', 3),
    ],
    align=True,
)
LIGHT = np.dtype(
    [
        ('sun', 'f8', 3),  # Unit vector towards the sun; a view turns it into its own frame.
        ('to_world', 'f8', (3, 4)),
        ('ambient', 'f8'),
        ('sky', 'f8', 3),
        ('clouds', 'f8'),
        ('sky_texture', 'i4'),
        ('shadow_texture', 'i4'),
        ('shadow_texels', 'f8'),
        ('shadow_depth', 'f8'),
        ('dots', 'f8'),  # The brightness of a pattern that the camera projects, at `reach` metres.
        ('dots_texture', 'i4'),
        ('dots_texels', 'f8'),  # Per pixel.
        ('reach', 'f8'),
        ('projector', 'f8'),  # Baselines right of the left camera; in a view, metres from that.
    ],
    align=True,
)

_TILE = 16
_NEAR = 0.02
_Vector = tuple[float, float, float]
_inline = numba.njit(fastmath=True, error_model='numpy', inline='always')
_compiled = jit.kernel(fastmath=True, error_model='numpy')
FAR = 1e9


@_inline
def _turn(m: np.ndarray, x: float, y: float, z: float) -> _Vector:
    return (
        m[0, 0] * x + m[0, 1] * y + m[0, 2] * z,
        m[1, 0] * x + m[1, 1] * y + m[1, 2] * z,
        m[2, 0] * x + m[2, 1] * y + m[2, 2] * z,
    )


@_inline
def _texel(bank: np.ndarray, texture: int, level: int, u: float, v: float) -> float:
    """Sample one mip level bilinearly, in standard deviations."""
    wrap, start, scale = (SIZE >> level) - 1, 2 * SIZE - (2 * SIZE >> level), 1 / (1 << level)
    u, v = u * scale + (65536 - 0.5), v * scale + (65536 - 0.5)
    x, y = math.floor(u), math.floor(v)
    u, v = u - x, v - y
    x0, x1 = np.uint64(start + (x & wrap)), np.uint64(start + ((x + 1) & wrap))
    y0, y1, t = np.uint64(y & wrap), np.uint64((y + 1) & wrap), np.uint64(texture)
    top = bank[t, y0, x0] * (1 - u) + bank[t, y0, x1] * u
    bottom = bank[t, y1, x0] * (1 - u) + bank[t, y1, x1] * u
    return (top + (bottom - top) * v) / 32


@_inline
def _filtered(bank: np.ndarray, texture: int, u: float, v: float, footprint: float) -> float:
    """Sample between the two mip levels whose texels are nearest to `footprint` in size."""
    level = 0
    while footprint >= 2 and level < MIP_LEVELS - 2:
        footprint, level = footprint / 2, level + 1
    value = _texel(bank, texture, level, u, v)
    if footprint > 1:
        value += (_texel(bank, texture, level + 1, u, v) - value) * min(footprint - 1, 1.0)
    return value


@_inline
def _slab(origin: float, step: float) -> tuple[float, float]:
    inverse = 1 / (step if abs(step) > 1e-12 else 1e-12)
    return -origin * inverse - abs(inverse), -origin * inverse + abs(inverse)


@_inline
def _hit(solid: Any, bank: np.ndarray, x: float, y: float) -> float:
    """Return the depth at which the ray (x, y, 1) enters a solid, or FAR."""
    dx, dy, dz = _turn(solid.axes, x, y, 1.0)
    sx, sy, sz = 1 / solid.size[0], 1 / solid.size[1], 1 / solid.size[2]
    dx, dy, dz = dx * sx, dy * sy, dz * sz
    ox, oy, oz = solid.eye[0] * sx, solid.eye[1] * sy, solid.eye[2] * sz
    kind = solid['shape']
    if kind == CARD:
        enter = -oz / (dz if abs(dz) > 1e-12 else 1e-12)
        u, v = ox + enter * dx, oy + enter * dy
        leave = -1.0
        if abs(u) < 1 and abs(v) < 1:
            scale = solid.mask_texels
            cover = _texel(bank, solid.mask, 0, u * scale / sx, v * scale / sy)
            if cover - solid.fade * (u * u + v * v) > solid.cut:
                leave = FAR
    elif kind == BOX:
        (x0, x1), (y0, y1), (z0, z1) = _slab(ox, dx), _slab(oy, dy), _slab(oz, dz)
        enter, leave = max(x0, y0, z0), min(x1, y1, z1)
    else:
        round_y = 1.0 if kind == ELLIPSOID else 0.0
        a = dx * dx + dz * dz + round_y * dy * dy + 1e-20
        b = ox * dx + oz * dz + round_y * oy * dy
        square = b * b - a * (ox * ox + oz * oz + round_y * oy * oy - 1)
        enter, leave = FAR, -1.0
        if square > 0:
            y0, y1 = _slab(oy, dy)
            enter = max((-b - math.sqrt(square)) / a, y0)
            leave = min((-b + math.sqrt(square)) / a, y1)
    return enter if _NEAR < enter < leave else FAR


@_compiled
def _tiles(solids: np.ndarray, lens: np.ndarray, height: int, width: int) -> np.ndarray:
    """List the solids that each tile may show; entry 0 of a tile is their number."""
    rows, columns = (height + _TILE - 1) // _TILE, (width + _TILE - 1) // _TILE
    tiles = np.zeros((rows, columns, len(solids) + 1), np.int16)
    corners = np.empty((8, 3))
    seen = np.empty((2, max(rows, columns)), np.bool_)
    for index in range(len(solids)):
        solid = solids[index]
        for k in range(8):
            corners[k] = _turn(
                solid.axes.T,
                solid.size[0] * (k % 2 * 2 - 1) - solid.eye[0],
                solid.size[1] * (k // 2 % 2 * 2 - 1) - solid.eye[1],
                solid.size[2] * (k // 4 * 2 - 1) - solid.eye[2],
            )
        if corners[:, 2].max() < _NEAR:
            continue
        for axis in range(2):
            for tile in range(rows if axis else columns):
                low = (tile * _TILE - 1 - lens[1 + axis]) / lens[0]
                high = low + (_TILE + 1) / lens[0]
                after, before = False, False
                for k in range(8):
                    after |= corners[k, axis] > low * corners[k, 2]
                    before |= corners[k, axis] < high * corners[k, 2]
                seen[axis, tile] = after and before
        for row in range(rows):
            for column in range(columns):
                if seen[1, row] and seen[0, column]:
                    tiles[row, column, 0] += 1
                    tiles[row, column, tiles[row, column, 0]] = index
    return tiles


@_inline
def _nearest(
    solids: np.ndarray, bank: np.ndarray, tiles: np.ndarray, lens: np.ndarray, u: float, v: float
) -> tuple[float, int]:
    x, y = (u - lens[1]) / lens[0], (v - lens[2]) / lens[0]
    row, column = int(v) // _TILE, int(u) // _TILE
    depth, found = FAR, -1
    for k in range(1, tiles[row, column, 0] + 1):
        index = tiles[row, column, k]
        distance = _hit(solids[index], bank, x, y)
        if distance < depth:
            depth, found = distance, index
    return depth, found


@_inline
def _sky(light: Any, bank: np.ndarray, texture: int, x: float, y: float, z: float) -> float:
    x, y, z = _turn(light.to_world, x, y, z)
    scale = 220 / math.sqrt(x * x + y * y + z * z)
    return _texel(bank, texture, 0, (x + 0.3 * z) * scale, 1.5 * y * scale)


@_inline
def _shade(
    solid: Any, light: Any, bank: np.ndarray, x: float, y: float, depth: float, focal: float
) -> _Vector:
    dx, dy, dz = _turn(solid.axes, x, y, 1.0)
    px, py, pz = solid.eye[0] + depth * dx, solid.eye[1] + depth * dy, solid.eye[2] + depth * dz
    nx, ny, nz = px / solid.size[0], py / solid.size[1], pz / solid.size[2]
    kind = solid['shape']
    if kind == CARD or (kind == BOX and abs(nz) >= max(abs(nx), abs(ny))):
        nx, ny, nz, u, v = 0.0, 0.0, 1.0, px, py
    elif kind == BOX and abs(nx) >= abs(ny):
        nx, ny, nz, u, v = 1.0, 0.0, 0.0, pz, py
    elif kind == BOX or (kind == CYLINDER and abs(ny) > 1 - 1e-6):
        nx, ny, nz, u, v = 0.0, 1.0, 0.0, px, pz
    else:
        ny = ny / solid.size[1] if kind == ELLIPSOID else 0.0
        nx, nz = nx / solid.size[0], nz / solid.size[2]
        u, v = px + 0.6 * pz, py + 0.3 * pz
    nx, ny, nz = _turn(solid.axes.T, nx, ny, nz)
    scale = math.copysign(1 / math.sqrt(nx * nx + ny * ny + nz * nz), -(nx * x + ny * y + nz))
    nx, ny, nz = nx * scale, ny * scale, nz * scale
    facing = max(-(nx * x + ny * y + nz), 0.01)
    # Surfaces that recede sideways must not alias, or the two views would alias differently.
    footprint = depth / focal * max(0.7 * abs(nx) / facing, 0.8 / math.sqrt(facing))
    u, v = u * solid.grain[0] - v * solid.grain[1], u * solid.grain[1] + v * solid.grain[0]
    first, second = solid.texels[0], solid.texels[1]
    a = _filtered(bank, solid.textures[0], u * first, v * first, footprint * first)
    b = _filtered(bank, solid.textures[1], v * second + 91, u * second + 37, footprint * second)

    sunlit = max(nx * light.sun[0] + ny * light.sun[1] + nz * light.sun[2], 0.0)
    brightness = light.ambient + (1.3 - light.ambient) * sunlit
    if light.shadow_depth > 0:
        wx, wy, wz = _turn(light.to_world, x * depth, y * depth, depth)
        wx, wy = wx + light.to_world[0, 3], wy + light.to_world[1, 3]
        wz, scale = wz + light.to_world[2, 3], light.shadow_texels
        u, v = (wx + 0.5 * wy) * scale, (wz + 0.7 * wy) * scale
        shadow = _filtered(bank, light.shadow_texture, u, v, footprint * scale)
        brightness *= 1 - light.shadow_depth * min(max(shadow + 0.3, 0.0), 1.0)
    if light.dots > 0:
        scale = focal * light.dots_texels
        dot = _texel(bank, light.dots_texture, 0, (x - light.projector / depth) * scale, y * scale)
        brightness += light.dots * max(dot, 0.0) * 2 / (1 + (depth / light.reach) ** 2)
    shine = 0.0
    if solid.gloss > 0:
        rx, ry, rz = x + 2 * facing * nx, y + 2 * facing * ny, 1 + 2 * facing * nz
        aim = (rx * light.sun[0] + ry * light.sun[1] + rz * light.sun[2]) ** 2
        aim /= rx * rx + ry * ry + rz * rz
        # Surroundings are dark below a ragged horizon, and reflect most at grazing angles.
        around = _sky(light, bank, solid.mirror, rx, ry, rz)
        horizon = min(max(0.8 * around - 5 * ry, -0.3), 1.0)
        shine = max(0.35 + 0.2 * around + 0.6 * horizon, 0.0) + 3 * aim**24
        shine *= solid.gloss * (0.7 + 1.5 * max(1 - facing, 0.0) ** 3)
    tints, colour = solid.tints, solid.colour
    return (
        colour[0] * max(1 + a * tints[0, 0] + b * tints[1, 0], 0.05) * brightness + shine,
        colour[1] * max(1 + a * tints[0, 1] + b * tints[1, 1], 0.05) * brightness + shine,
        colour[2] * max(1 + a * tints[0, 2] + b * tints[1, 2], 0.05) * brightness + shine,
    )


@_compiled
def cast(
    solids: np.ndarray, bank: np.ndarray, lens: np.ndarray, pixels: np.ndarray, size: tuple
) -> tuple[np.ndarray, np.ndarray]:
    """Return the depth and the solid (-1 for sky) at Nx2 places (u, v) inside the image.

    `lens` is (focal length, cx, cy) in pixels, and `size` is (height, width).
    """
    tiles = _tiles(solids, lens, size[0], size[1])
    depth, found = np.empty(len(pixels)), np.empty(len(pixels), np.int32)
    for i in range(len(pixels)):
        depth[i], found[i] = _nearest(solids, bank, tiles, lens, pixels[i, 0], pixels[i, 1])
    return depth, found


@_compiled
def shade(
    solids: np.ndarray,
    bank: np.ndarray,
    lens: np.ndarray,
    pixels: np.ndarray,
    hits: tuple[np.ndarray, np.ndarray],
    lights: np.ndarray,
) -> np.ndarray:
    """Return the Nx3 RGB radiance of what `cast` hit; 1 is about white."""
    depth, found = hits
    light = lights[0]
    radiance = np.empty((len(pixels), 3), np.float32)
    for i in range(len(pixels)):
        x, y = (pixels[i, 0] - lens[1]) / lens[0], (pixels[i, 1] - lens[2]) / lens[0]
        if found[i] < 0:
            glow = 1 + light.clouds * _sky(light, bank, light.sky_texture, x, y, 1.0)
            red, green, blue = light.sky[0] * glow, light.sky[1] * glow, light.sky[2] * glow
        else:
            red, green, blue = _shade(solids[found[i]], light, bank, x, y, depth[i], lens[0])
        radiance[i, 0], radiance[i, 1], radiance[i, 2] = red, green, blue
    return radiance
