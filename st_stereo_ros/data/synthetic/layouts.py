"""Random streets, rooms and fields of floating objects, each with a moving camera."""

import dataclasses

import numpy as np

from st_stereo_ros.data.synthetic import props, textures
from st_stereo_ros.data.synthetic.raycast import BOX, CARD, CYLINDER, ELLIPSOID
from st_stereo_ros.data.synthetic.scene import Camera, Scene
from st_stereo_ros.data.synthetic.solids import daylight, log_uniform, projector, solids, xyz

_NATURAL = ('clouds', 'grain', 'grain', 'patches', 'leaves')


def random_scene(
    rng: np.random.Generator,
    size: tuple[int, int],
    max_disparity: float = 170,
    intruders: float = 0,
) -> Scene:
    """Make a scene whose image is a (height, width) window of some larger camera's.

    The baseline is chosen so that the nearest things have a random disparity up to about
    `max_disparity`. `intruders` is the chance of one more thing, far nearer than that.
    """
    focal = float(log_uniform(rng, 330, 1100))
    shift = rng.uniform((-0.6, -0.14), (0.6, 0.1)) * focal
    camera = Camera(
        size=size,
        focal=focal,
        centre=(size[1] / 2 + shift[0], size[0] / 2 + shift[1]),
        baseline=1.0,
        rotation=rng.normal(0, (0.03, 0.12, 0.025)),
        velocity=np.zeros(3),
        spin=rng.normal(0, (0.005, 0.012, 0.004)) * rng.choice([0.1, 1, 1, 2]),
        row_error=rng.normal(0, rng.choice([0.1, 0.25, 0.45])),
    )
    layout = (_street_scene, _room_scene, _floating_scene)[rng.choice(3, p=[0.4, 0.42, 0.18])]
    probes = rng.random((400, 2)) * (size[1] - 1, size[0] - 1)
    while True:
        scene = layout(rng, camera)
        nearest, typical = np.quantile(scene.view().depth_at(probes), (0.02, 0.5))
        if typical > 1:  # Otherwise the camera has its nose against something.
            break
    disparity = max_disparity * (0.05 + 0.95 * rng.beta(1.2, 2.4))
    camera = dataclasses.replace(scene.camera, baseline=min(disparity * nearest / focal, 0.9))
    if rng.random() < 0.1:
        camera = dataclasses.replace(camera, velocity=np.zeros(3), spin=np.zeros(3))
    made, light = scene.solids, scene.light
    if rng.random() < 0.15:  # Things of one tone hide each other's outlines.
        made['colour'] += rng.uniform(0.5, 0.95) * (made['colour'].mean(0) - made['colour'])
    if rng.random() < 0.06:
        light = projector(rng, light, min(typical, 20))
    if rng.random() < intruders:
        made = np.concatenate([made, props.intruder(rng, camera)])
    return Scene(made, light, camera)


def street(rng: np.random.Generator, focal: float, height: float, length: float) -> np.ndarray:
    """Make a road along z, `height` below the camera, with a clear lane at x = 0."""
    pixel = 14 / focal
    kerbs = np.array([-rng.uniform(3.5, 9), rng.uniform(2.5, 7)])

    def beside(count: int, near: float, far: float) -> tuple[np.ndarray, np.ndarray]:
        kerb = rng.choice(kerbs, count)
        x = kerb + np.sign(kerb) * rng.uniform(near, far, count)
        return x, rng.uniform(3, length, count)

    def some(per_100_m: float) -> int:
        return int(rng.uniform(0.15, 1) * per_100_m * length / 100) + 1

    ground = xyz([0, kerbs[0] - 200, kerbs[1] + 200], height + 1, 0)
    ground[1:, 1] -= rng.uniform(0.01, 0.2, 2)
    road = solids(rng, BOX, ground, (200, 1, length + 400), pixel, families=_NATURAL, bare=0.15)
    road['tints'][0] *= 0.5
    z = np.arange(0, length, rng.uniform(5, 12))
    dashes = xyz(rng.uniform(-2.5, 2), height, z)
    marks = solids(rng, BOX, dashes, (0.07, 0.003, rng.uniform(1, 5)), pixel, bare=1)
    marks['colour'] = 0.9

    x, z = beside(some(14), 7, 16)
    sizes = rng.uniform((2, 2, 3), (5, 9, 10), (len(x), 3))
    houses = solids(rng, BOX, xyz(x, height - sizes[:, 1], z), sizes, 1.8 * pixel)
    x, z = beside(some(22), -0.3, 4)
    radius = log_uniform(rng, 0.03, 0.25, len(x))
    sizes = xyz(radius, rng.uniform(0.5, 4, len(x)), radius)
    poles = solids(rng, CYLINDER, xyz(x, height - sizes[:, 1], z), sizes, pixel, bare=0.5)
    tops = poles['position'][::3] - sizes[::3] * (0, 1, 1.2)
    signs = solids(rng, BOX, tops, rng.uniform(0.2, 0.5, tops.shape) * (1, 1, 0.05), pixel)

    x, z = beside(some(60), 1, 12)
    sizes = log_uniform(rng, 0.6, 3, (len(x), 1)) * rng.uniform(0.7, 1.3, (len(x), 3))
    raised = sizes[:, 1] * 0.5 + (rng.random(len(x)) < 0.5) * rng.uniform(0, 5, len(x))
    shapes = rng.choice([CARD, CARD, CARD, ELLIPSOID], len(x))
    places = xyz(x, height - raised, z)
    plants = solids(rng, shapes, places, sizes, 1.3 * pixel, families=_NATURAL, bare=0)
    plants['rotation'] = rng.normal(0, 0.5, (len(x), 3))
    plants['tints'][:, 0] = rng.uniform(0.15, 0.5, (len(x), 1))
    plants['colour'] *= (0.5, 0.7, 0.4)
    plants['gloss'] = 0
    x, z = beside(some(9), 0.3, 3)
    sizes = rng.uniform((2, 0.3, 0.05), (10, 1.2, 0.3), (len(x), 3))
    fences = solids(rng, rng.choice([BOX, CARD], len(x)), xyz(x, height - 0.6, z), sizes, pixel)
    fences['rotation'][:, 1] = np.pi / 2
    railing = rng.random(len(x)) < 0.6
    fences['mask'][railing] = textures.pick(rng, railing.sum(), 'grid')
    fences['cut'][railing], fences['fade'][railing] = -0.1, 0
    fences['rotation'][:, 1] += rng.normal(0, 0.3, len(x))
    x, z = beside(int(rng.integers(3)), 0.3, 3)
    extras = [props.fence(rng, place, pixel) for place in xyz(x, height, z * 0.5)]
    extras += [props.bollards(rng, xyz(kerb, height, 0)[0], length, pixel) for kerb in kerbs]
    x, z = beside(some(8), -1, 3)
    extras.append(props.people(rng, xyz(x, height, z * 0.6), pixel))
    places = xyz(rng.uniform(-90, 90, 10), height - 5, length + rng.uniform(5, 80, 10))
    skyline = solids(rng, rng.choice([BOX, CARD], 10), places, (20, 12, 3), 7 * pixel, bare=0.1)

    x, z = beside(some(20), -0.6, 0.8)
    speed = (rng.random(len(x)) < 0.25) * rng.uniform(-1.2, 1.2, len(x))
    cars = props.cars(rng, xyz(x, height, z), speed, pixel)
    return np.concatenate(
        [road, marks, houses, poles, signs, plants, fences, skyline, cars, *extras]
    )


def _street_scene(rng: np.random.Generator, camera: Camera) -> Scene:
    height, speed = rng.uniform(0.7, 2.2), rng.uniform(-0.2, 1.4)
    pixel = 14 / camera.focal
    ahead = xyz(rng.uniform(-5, 5, 3), height, log_uniform(rng, 6, 35, 3))
    made = [
        street(rng, camera.focal, height, 70),
        props.cars(rng, ahead[: rng.integers(4)], np.array(speed + rng.normal(0, 0.4)), pixel),
        props.clutter(rng, camera, int(rng.integers(4)), 6, 25),
    ]
    camera = dataclasses.replace(camera, velocity=rng.normal((0, 0, speed), 0.015))
    return Scene(np.concatenate(made), daylight(rng, pixel), camera)


def _room_scene(rng: np.random.Generator, camera: Camera) -> Scene:
    low = -rng.uniform((1.5, 1, 6), (6, 2.5, 8))
    high = rng.uniform((1.5, 0.4, 3), (6, 1.7, 9))
    pixel = high[2] * 0.7 / camera.focal
    centres = np.concatenate([np.diag(low - 0.1), np.diag(high + 0.1)])
    walls = solids(rng, BOX, centres, 20 - 19.9 * np.tile(np.eye(3), (2, 1)), pixel, bare=0.55)
    walls['colour'] = np.maximum(walls['colour'], walls['colour'][rng.integers(6)])
    count = int(rng.integers(4, 22))
    sizes = log_uniform(rng, 0.08, 0.8, (count, 3))
    places = rng.uniform((low[0], 0, 2), high, (count, 3))
    places[:, 1] = high[1] - sizes[:, 1] - (rng.random(count) < 0.4) * rng.uniform(0, 1.5, count)
    furniture = solids(rng, rng.choice([BOX, BOX, BOX, CYLINDER], count), places, sizes, pixel)
    furniture['rotation'][:, 1] = (rng.random(count) < 0.5) * rng.uniform(-1, 1, count)
    count = int(rng.integers(5))
    places = xyz(
        rng.uniform(low[0], high[0], count), high[1], rng.uniform(0.5, 1, count) * high[2]
    )
    fittings = [props.shelves(rng, place, pixel) for place in places]
    count = int(rng.integers(14))
    places, side = rng.uniform((low[0], -1.5, 1), high, (count, 3)), rng.integers(3, size=count)
    sizes = log_uniform(rng, 0.08, 0.9, (count, 3))
    for wall, (axis, limit) in enumerate(((0, low[0]), (0, high[0]), (2, high[2]))):
        places[side == wall, axis], sizes[side == wall, axis] = limit, log_uniform(rng, 0.003, 0.1)
    fittings.append(solids(rng, BOX, places, sizes, pixel))  # Pictures, doors and windows.
    camera = dataclasses.replace(
        camera,
        rotation=rng.normal((-0.05, 0, 0), (0.17, 0.45, 0.06)),
        velocity=rng.normal((0, 0, 0.03), (0.035, 0.015, 0.07)),
    )
    clutter = props.clutter(rng, camera, int(rng.integers(2, 26)), high[2] * 0.25, high[2] * 0.9)
    light = daylight(rng, pixel)
    if rng.random() < 0.7:  # Lamps and windows shade a bare wall softly.
        light['shadow_texture'] = textures.pick(rng, 1, 'clouds')
        light['shadow_texels'] = log_uniform(rng, 0.008, 0.06) / pixel
        light['shadow_depth'] = log_uniform(rng, 0.05, 0.5)
    return Scene(np.concatenate([walls, furniture, clutter, *fittings]), light, camera)


def _floating_scene(rng: np.random.Generator, camera: Camera) -> Scene:
    far = float(log_uniform(rng, 4, 25))
    pixel = far / camera.focal
    back = solids(rng, BOX, xyz(0, 0, far * 1.3), (far * 8, far * 8, 0.1), pixel)
    back['rotation'] = rng.normal(0, 0.45, 3)
    camera = dataclasses.replace(camera, velocity=rng.normal(0, (0.04, 0.03, 0.08)))
    clutter = props.clutter(rng, camera, int(rng.integers(10, 40)), 2, far)
    return Scene(np.concatenate([back, clutter]), daylight(rng, pixel), camera)
