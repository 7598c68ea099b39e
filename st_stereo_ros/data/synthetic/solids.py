"""Batches of solids with random materials, from which layouts are assembled."""

import numpy as np
from numpy.typing import ArrayLike

from st_stereo_ros.data.synthetic import raycast, textures


def log_uniform(
    rng: np.random.Generator, low: float, high: float, size: int | tuple[int, ...] = ()
) -> np.ndarray:
    """Draw values whose logarithm is uniform."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def xyz(x: ArrayLike, y: ArrayLike, z: ArrayLike) -> np.ndarray:
    """Stack scalars and arrays of length N into Nx3."""
    return np.stack(np.broadcast_arrays(x, y, z), -1).reshape(-1, 3).astype(float)


def solids(
    rng: np.random.Generator,
    shape: ArrayLike,
    position: np.ndarray,
    size: ArrayLike,
    pixel: ArrayLike,
    *,
    families: tuple[str, ...] = (),
    bare: float = 0.25,
) -> np.ndarray:
    """Make solids at Nx3 positions.

    Args:
        rng: The source of randomness.
        shape: One shape, or one for each solid.
        position: Centres in metres.
        size: Half extents in metres.
        pixel: About how many metres a pixel covers there, which sets the textures' scale.
        families: The texture families to draw from; all if empty.
        bare: The share of solids with almost no texture.
    """
    count = len(position)
    made = np.zeros(count, raycast.SOLID)
    made['shape'], made['position'], made['size'] = shape, position, size
    hue = np.exp(rng.normal(0, 0.25, (count, 3)))
    made['colour'] = rng.uniform(0.06, 0.85, (count, 1)) * hue
    made['textures'] = textures.pick(rng, 2 * count, *families).reshape(count, 2)
    per_pixel = np.column_stack(
        [log_uniform(rng, 0.35, 1.8, count), log_uniform(rng, 0.08, 0.7, count)]
    )
    made['texels'] = per_pixel / np.reshape(pixel, (-1, 1))
    contrast = log_uniform(rng, 0.025, 0.4, (count, 2, 1)) * rng.choice([-1, 1], (count, 2, 1))
    contrast[rng.random(count) < bare] *= 0.1
    made['tints'] = contrast * rng.normal(1, 0.25, (count, 2, 3))
    angle = (rng.random(count) < 0.35) * rng.uniform(0, 2 * np.pi, count)
    made['grain'] = np.column_stack([np.cos(angle), np.sin(angle)])
    made['gloss'] = (rng.random(count) < 0.2) * log_uniform(rng, 0.02, 0.25, count)
    made['mirror'] = textures.pick(rng, count, 'clouds', 'patches', 'leaves')

    # A card is a blob, foliage or a fence.
    style = rng.choice(3, count, p=[0.45, 0.35, 0.2])
    masks = [textures.pick(rng, count, name) for name in ('clouds', 'leaves', 'grid')]
    made['mask'] = np.choose(style, masks)
    made['mask_texels'] = log_uniform(rng, 0.15, 0.6, count) / np.asarray(pixel)
    made['cut'] = np.choose(style, [-2.0, rng.uniform(-1.8, 0, count), -0.1])
    made['fade'] = np.choose(style, [4.0, 2.5, 0.0])
    return made


def sprigs(
    rng: np.random.Generator, centre: np.ndarray, radius: float, pixel: float
) -> np.ndarray:
    """Make a cluster of sticks or blades in one material, like a chair, a bicycle or a plant."""
    count = int(rng.integers(3, 12))
    made = solids(rng, rng.integers(3), centre[None], 1, pixel, bare=0.4).repeat(count)
    made['position'] += rng.normal(0, radius * 0.45, (count, 3))
    thickness = log_uniform(rng, 1, 7) * pixel
    width = thickness * log_uniform(rng, 1, 3, count)
    made['size'] = xyz(width, radius * rng.uniform(0.3, 1.1, count), thickness)
    made['rotation'] = rng.normal(0, rng.choice([0.05, 0.4, 1.5]), (count, 3))
    made['rotation'][:, 2] += (rng.random(count) < 0.3) * np.pi / 2
    return made


def projector(rng: np.random.Generator, light: np.ndarray, reach: float) -> np.ndarray:
    """Return `light` with infrared dots from between the cameras, bright at `reach` metres."""
    light = light.copy()
    light['dots'], light['reach'] = log_uniform(rng, 0.05, 0.8), reach
    light['dots_texture'] = textures.pick(rng, 1, 'dots')
    light['dots_texels'], light['projector'] = rng.uniform(0.5, 1), rng.uniform(0.2, 0.8)
    return light


def daylight(rng: np.random.Generator, pixel: float) -> np.ndarray:
    """Make a light from above, with a sky and, half of the time, patchy shadows."""
    light = np.zeros(1, raycast.LIGHT)
    sun = rng.normal((0, -0.8, -0.4), 0.6)
    light['sun'] = sun / np.linalg.norm(sun)
    light['ambient'] = rng.uniform(0.35, 0.9)
    light['sky'] = rng.uniform(0.5, 1.5) * np.array([rng.uniform(0.65, 1), 0.92, 1.05])
    light['clouds'] = log_uniform(rng, 0.005, 0.15)
    light['sky_texture'] = textures.pick(rng, 1, 'clouds', 'patches', 'leaves')
    light['shadow_texture'] = textures.pick(rng, 1, 'clouds', 'patches')
    light['shadow_texels'] = log_uniform(rng, 0.03, 0.4) / pixel
    light['shadow_depth'] = (rng.random() < 0.5) * rng.uniform(0.15, 0.75)
    return light
