"""Things that layouts are furnished with, each made of a few solids."""

from collections.abc import Sequence

import numpy as np

from st_stereo_ros.data.synthetic.raycast import BOX, CARD, CYLINDER, ELLIPSOID
from st_stereo_ros.data.synthetic.scene import Camera, rotation_matrices
from st_stereo_ros.data.synthetic.solids import log_uniform, solids, sprigs, xyz

_Vector = tuple[float, float, float]
_Part = tuple[int, _Vector, _Vector, float]  # Shape, centre, half extents, tone.
_SIDES = (-1, 1)
_GLASS = 3
_CAR: list[_Part] = [
    (BOX, (0, -1.08, -0.2), (0.72, 0.29, 0.9), 0.15),
    (ELLIPSOID, (0, -0.9, -0.1), (0.8, 0.55, 1.6), 0.2),
    (BOX, (0, -1.0, -1.15), (0.66, 0.36, 0.36), 0.15),  # The rear window, which is tilted.
    (BOX, (0, -0.55, 0), (0.8, 0.3, 1.9), 1),
    (ELLIPSOID, (0, -0.62, 0), (0.95, 0.36, 2.3), 1),
    (ELLIPSOID, (0, -1.38, -0.3), (0.8, 0.12, 1.25), 1),
    (BOX, (0, -0.5, 0), (0.25, 0.07, 2.2), 2),
    (BOX, (0, 0, 0), (0.95, 0.004, 2.1), 0.03),  # Its shadow.
    *((ELLIPSOID, (0.37 * x, -1, 0), (0.22, 0.3, 0.1), 0.1) for x in _SIDES),
    *((ELLIPSOID, (0.62 * x, -0.75, -1.85), (0.2, 0.1, 0.15), 0.5) for x in _SIDES),
    *((BOX, (0.71 * x, -1.1, z), (0.04, 0.3, 0.06), 1) for x in _SIDES for z in (-1.1, -0.2, 0.7)),
    *(
        (ELLIPSOID, (0.75 * x, -0.3, 1.3 * z), (0.15, 0.33, 0.33), 0.12)
        for x in _SIDES
        for z in _SIDES
    ),
]
_PERSON: list[_Part] = [
    (ELLIPSOID, (0, -1.62, 0), (0.1, 0.12, 0.1), 0.7),
    (ELLIPSOID, (0, -1.15, 0), (0.22, 0.4, 0.14), 1),
    *((CYLINDER, (0.11 * x, -0.45, 0.1 * x), (0.075, 0.45, 0.08), 0.4) for x in _SIDES),
    *((CYLINDER, (0.27 * x, -1.1, 0), (0.045, 0.3, 0.05), 1) for x in _SIDES),
]


def _assemble(
    material: np.ndarray, parts: Sequence[_Part], scale: np.ndarray, heading: np.ndarray
) -> np.ndarray:
    """Build one thing at each of N solids, scaled by Nx3 and turned. Returns parts x N solids."""
    made = np.stack([material] * len(parts))
    shapes, centres, sizes, tones = map(np.array, zip(*parts, strict=True))
    made['rotation'][..., 1] = heading
    offsets = rotation_matrices(made['rotation'][0]) @ (scale * centres[:, None])[..., None]
    made['shape'], made['size'] = shapes[:, None], scale * sizes[:, None]
    made['position'] += offsets[..., 0]
    made['colour'] *= tones[:, None, None]
    return made


def cars(
    rng: np.random.Generator, places: np.ndarray, speed: np.ndarray, pixel: float
) -> np.ndarray:
    """Make glossy, nearly untextured cars with windows, standing on Nx3 places."""
    count = len(places)
    paint = solids(rng, BOX, places, 1, pixel, bare=0.75)
    paint['colour'] *= rng.choice([0.1, 0.4, 1], (count, 1))
    paint['gloss'] = log_uniform(rng, 0.04, 0.5, count)
    paint['velocity'][:, 2] = speed
    scale = rng.uniform((0.9, 0.9, 0.8), (1.1, 1.4, 1.2), places.shape)
    made = _assemble(paint, _CAR, scale, rng.normal(0, rng.choice([0.03, 0.03, 0.7], count)))
    made['rotation'][_GLASS - 1, :, 0] = rng.uniform(-0.9, -0.2, count)
    made['clear'][:_GLASS] = rng.uniform(-0.3, 0.7, count).clip(0)
    made['gloss'][:_GLASS] = log_uniform(rng, 0.05, 0.7, count)
    made['gloss'][np.array([tone for *_, tone in _CAR]) < 0.13] = 0
    return made.ravel()


def people(rng: np.random.Generator, places: np.ndarray, pixel: float) -> np.ndarray:
    """Make figures that walk from Nx3 places."""
    clothes = solids(rng, BOX, places, 1, pixel, bare=0.5)
    clothes['velocity'] = rng.normal(0, (0.06, 0, 0.06), places.shape)
    scale = rng.uniform(0.8, 1.15, places.shape)
    return _assemble(clothes, _PERSON, scale, rng.uniform(0, 6, len(places))).ravel()


def bollards(
    rng: np.random.Generator, start: np.ndarray, length: float, pixel: float
) -> np.ndarray:
    """Make, half of the time, a row of thin posts along z."""
    z = np.arange(rng.uniform(3, 20), rng.choice([0, 0.6 * length]), rng.uniform(1.5, 7))
    made = solids(rng, CYLINDER, start[None], 1, pixel, bare=0.7).repeat(len(z))
    radius, half = log_uniform(rng, 0.02, 0.08), log_uniform(rng, 0.35, 2)
    made['size'] = radius, half, radius
    made['position'] += xyz(0, -half, z)
    return made


def fence(rng: np.random.Generator, place: np.ndarray, pixel: float) -> np.ndarray:
    """Make posts and rails along z, filled with mesh. The truth counts mesh as a surface."""
    length, half = rng.uniform(4, 14), rng.uniform(0.5, 1.2)
    parts: list[_Part] = [(BOX, (0, -half, 0), (0.004, half, length), 1)]
    parts += [(BOX, (0, -y * half, 0), (0.015, 0.015, length), 1) for y in (0.1, 2)]
    posts = np.arange(-length, length, rng.uniform(1, 3))
    parts += [(CYLINDER, (0, -half, z), (0.03, half + 0.05, 0.03), 1) for z in posts]
    metal = solids(rng, BOX, place[None], 1, pixel, families=('grid',), bare=0)
    made = _assemble(metal, parts, np.ones((1, 3)), rng.normal(0, 0.15, 1)).ravel()
    made['clear'][0], made['tints'][0, 0] = rng.uniform(0.3, 0.8), rng.uniform(0.2, 0.6)
    made['texels'][0] *= 1.5
    return made


def shelves(rng: np.random.Generator, place: np.ndarray, pixel: float) -> np.ndarray:
    """Make a table or a bookcase that stands on `place`, with things on its boards."""
    width, depth = rng.uniform((0.3, 0.15), (1, 0.5))
    boards = -np.cumsum(rng.uniform(0.25, 0.7, rng.choice([1, 1, 3, 5])))
    leg, thick = log_uniform(rng, 0.01, 0.04, 2)
    parts: list[_Part] = [(BOX, (0, y, 0), (width, thick, depth), 1) for y in boards]
    size = leg, -boards[-1] / 2, rng.choice([leg, depth])
    corners = [(x * width, -size[1], z * (depth - size[2])) for x in _SIDES for z in _SIDES]
    parts += [(BOX, corner, size, 1) for corner in corners]
    wood, heading = solids(rng, BOX, place[None], 1, pixel, bare=0.4), rng.normal(0, 0.5, 1)
    frame = _assemble(wood, parts, np.ones((1, 3)), heading).ravel()
    count = int(rng.integers(2, 9)) * len(boards)
    sizes = log_uniform(rng, 0.015, 0.16, (count, 3)) + np.array([0, 0.03, 0.02])
    spots = xyz(rng.uniform(-width, width, count), rng.choice(boards, count) - sizes[:, 1], 0)
    spots = place + spots @ rotation_matrices(frame['rotation'][0]).T
    things = solids(rng, rng.choice(3, count, p=[0.7, 0.1, 0.2]), spots, sizes, 0.7 * pixel)
    things['rotation'] = frame['rotation'][0] + rng.normal(0, 0.1, (count, 3))
    return np.concatenate([frame, things])


def _in_view(camera: Camera, shares: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Return the Nx3 points seen at Nx2 shares of the image's width and height."""
    pixels = shares * camera.size[::-1]
    rays = np.column_stack([(pixels - camera.centre) / camera.focal, np.ones(len(depth))])
    return (rays * depth[:, None]) @ rotation_matrices(camera.rotation).T


def clutter(
    rng: np.random.Generator, camera: Camera, count: int, near: float, far: float
) -> np.ndarray:
    """Scatter objects through what the camera sees between two depths. Some of them move."""
    depth = log_uniform(rng, near, far, count)
    places = _in_view(camera, rng.uniform(-0.1, 1.15, (count, 2)), depth)
    pixel = depth / camera.focal
    radius = log_uniform(rng, 10, 0.4 * max(camera.size[0], 190), count) * pixel
    sizes = radius[:, None] * log_uniform(rng, 0.35, 1.5, (count, 3))
    shapes = rng.choice([BOX, ELLIPSOID, CYLINDER, CARD], count, p=[0.35, 0.17, 0.18, 0.3])
    made = solids(rng, shapes, places, sizes, pixel)
    made['rotation'] = rng.normal(0, 1, (count, 3)) * rng.choice([0.1, 0.6], (count, 1))
    moving = rng.random((count, 1)) < rng.choice([0, 0.15, 0.5])
    made['velocity'] = moving * rng.normal(0, (10, 5, 20), (count, 3)) * pixel[:, None]
    made['spin'] = moving * rng.normal(0, 0.03, (count, 3))
    thin = rng.random(count) < 0.22
    limbs = made[~thin & (rng.random(count) < 0.3)].repeat(2)  # They make hollow shapes.
    limbs['position'] += limbs['size'] * rng.normal(0, 0.7, (len(limbs), 3))
    limbs['size'] *= log_uniform(rng, 0.15, 1.2, (len(limbs), 3))
    limbs['rotation'] += rng.normal(0, 0.4, (len(limbs), 3))
    parts = [made[~thin], limbs]
    for index in np.flatnonzero(thin):
        parts.append(sprigs(rng, places[index], radius[index] * 1.5, pixel[index]))
        parts[-1]['velocity'] = made['velocity'][index]
    return np.concatenate(parts)


def intruder(rng: np.random.Generator, camera: Camera) -> np.ndarray:
    """Make a post or a lump that travels with the camera, at 120 to 600 px of disparity."""
    pixel = camera.baseline / log_uniform(rng, 120, 600, 1)
    place = _in_view(camera, rng.uniform((0.15, 0.1), (1, 0.9), (1, 2)), pixel * camera.focal)
    width = log_uniform(rng, 8, 130)
    height = rng.choice([width * rng.uniform(0.6, 2), camera.size[0]])
    made = solids(rng, rng.integers(3), place, pixel * (width, height, min(width, 25)), pixel)
    made['rotation'] = camera.rotation + rng.normal(0, (0.05, 0.2, 0.25))
    made['velocity'] = camera.velocity + pixel * rng.normal(0, (25, 8, 8))
    made['texels'] *= log_uniform(rng, 0.25, 1)  # What is so near is out of focus.
    return made
