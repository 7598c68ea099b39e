"""Flat cut-outs that slide and bend over each other, with exact flow.

They have what ray-cast scenes lack: detail down to the pixel, thin and small fast things, motion
blur, and motion that is neither rigid nor quite steady.
"""

import dataclasses
import operator
from collections.abc import Callable

import cv2
import numpy as np

from st_stereo_ros.data.synthetic import textures
from st_stereo_ros.data.synthetic.solids import log_uniform

_STEP = 4  # Pixels between the points at which a layer's smooth motion is computed.
_OUTLINES = ('clouds', 'clouds', 'patches', 'leaves', 'writing', 'grid', 'veins')


@dataclasses.dataclass(frozen=True)
class _Layer:
    """Places are complex, x + iy, and a point is named by its place at time zero."""

    picture: np.ndarray  # Square float32 RGBA, multiplied by its alpha.
    centre: complex
    texels: complex  # Per pixel, with the picture's turn.
    travel: Callable[[np.ndarray], np.ndarray]  # Of points, over the whole interval.
    swerve: complex  # How far both ends lie off the steady path.
    reach: float  # From the centre, of all that it ever covers.

    def move(self, points: np.ndarray, time: float) -> np.ndarray:
        return points + time * self.travel(points) + self.swerve * (time != 0)

    def points_at(self, places: np.ndarray, time: float) -> np.ndarray:
        points = places
        for _ in range(4 * (time != 0)):
            points = points + places - self.move(points, time)
        return points


def _pattern(rng: np.random.Generator, bank: np.ndarray, side: int, *families: str) -> np.ndarray:
    """Return a square of one texture, with a deviation of one."""
    tile = bank[textures.pick(rng, 1, *families)[0], :, : textures.SIZE]
    turn = cv2.getRotationMatrix2D(rng.uniform(0, 256, 2).tolist(), rng.uniform(0, 360), 1)
    turn *= log_uniform(rng, 0.6, 3)
    return cv2.warpAffine(
        tile.astype(np.float32) / 32, turn, (side, side), borderMode=cv2.BORDER_WRAP
    )


def _picture(rng: np.random.Generator, bank: np.ndarray, side: int, whole: bool) -> np.ndarray:
    grain = _pattern(rng, bank, side, 'grain', 'grain', 'leaves')
    patterns = cv2.merge([grain, _pattern(rng, bank, side), _pattern(rng, bank, side)])
    tints = rng.normal(1, 0.25, (3, 3)) * log_uniform(rng, 0.02, 0.4, 3) * rng.choice([-1, 1], 3)
    colour = rng.uniform(0.1, 0.75) * np.exp(rng.normal(0, rng.choice([0.1, 0.25, 0.5]), (3, 1)))
    mix = np.vstack([colour * np.column_stack([tints, np.ones(3)]), [0, 0, 0, 1]])
    picture = cv2.transform(patterns, mix).clip(0, 1.1)
    if whole:
        return picture
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    across, down = (np.square(each, dtype=np.float32) for each in (x, y))
    down *= log_uniform(rng, 1, rng.choice([2, 6, 40]))
    inside = 0.8 - (across + down if rng.random() < 0.6 else np.maximum(1.3 * across, 1.3 * down))
    outline = _pattern(rng, bank, side, *_OUTLINES)
    shape = inside + rng.uniform(0, 0.25) * outline.clip(-3, 0.3) > 0
    if side > 60 and rng.random() < 0.55:  # Foliage, twigs or a fence.
        shape &= outline > rng.uniform(-0.5, 1)
    return picture * cv2.GaussianBlur(shape.astype(np.float32), (3, 3), 0.5)[..., None]


def _random_layers(rng: np.random.Generator, size: tuple[int, int], seed: int) -> list[_Layer]:
    """Return layers from the farthest: a rigid scene with parallax, or things that are alive."""

    def draw(spread: float) -> complex:
        return complex(*rng.normal(0, spread, 2))

    bank, alive = textures.texture_bank(seed), rng.random() < 0.6
    pace = float(log_uniform(rng, 2, 16))
    camera = draw(pace * (rng.choice([0, 0, 0.1, 0.5]) if alive else 1))
    twist, shutter = draw(0.001 * abs(camera)), rng.uniform(0, 0.35) * (rng.random() < 0.6 * alive)
    middle, half = complex(size[1], size[0]) / 2, float(np.hypot(*size)) / 2

    def layer(radius: float, centre: complex, nearness: float) -> _Layer:
        own = float(alive and nearness > 0 and rng.random() < 0.7)
        speed = draw(pace * (2.2 if radius < 35 else 1)) * own
        shift = camera * (0.3 + nearness) + twist * (centre - middle) + speed
        spin = twist + own * draw(min(0.2 * pace / radius, 0.06))
        waves = [2 * np.pi / log_uniform(rng, 60, 500) * np.exp(7j * rng.random()) for _ in 'abc']
        bends = [own * draw(0.2 * pace) + camera * rng.normal(0, 0.04) for _ in waves]
        bends = [complex(b / (1 + 8 * abs(b * w))) for b, w in zip(bends, waves, strict=True)]

        def travel(points: np.ndarray) -> np.ndarray:
            offsets = points - centre
            ripples = (np.sin((offsets * w).real + 1e3 * w.real) for w in map(complex, waves))
            return shift + spin * offsets + sum(map(operator.mul, bends, ripples))

        swerve = draw(0.035) * speed + draw(0.015) * camera * alive
        texels = complex(log_uniform(rng, 0.8, 1.3) * np.exp(7j * rng.random()))
        reach = radius * (1 + abs(spin)) + abs(shift) + sum(map(abs, bends)) + abs(swerve) + 8
        side = int(2 * (radius if nearness else reach) * abs(texels))
        picture = _picture(rng, bank, side, not nearness)
        if abs(smear := shift * shutter * texels / 2) > 0.4:
            steps = np.linspace(-smear, smear, 17)
            edges = np.arange(-np.ceil(abs(smear)) - 0.5, np.ceil(abs(smear)) + 1)
            streak = np.histogram2d(steps.imag, steps.real, edges)[0] / len(steps)
            picture = cv2.filter2D(picture, -1, streak, borderType=cv2.BORDER_CONSTANT)
        return _Layer(picture, centre, texels, travel, swerve, reach)

    large, small = log_uniform(rng, 45, 170, int(rng.integers(5, 15))), log_uniform(rng, 8, 40, 20)
    radii = np.concatenate([large, small[: rng.integers(21)]])
    radii = radii[np.argsort(rng.normal(0, 1, len(radii)) - np.log(radii))]
    depths = np.sort(rng.uniform(0.05, 1.2, len(radii)))
    centres = rng.uniform(0, size[1], len(radii)) + 1j * rng.uniform(0, size[0], len(radii))
    return [layer(half, middle, 0), *map(layer, *(x.tolist() for x in (radii, centres, depths)))]


def _enlarged(places: np.ndarray, factor: int) -> np.ndarray:
    """Turn complex places with a rim of one into float32 HxWx2 without it."""
    pairs = places.astype(np.complex64)[..., None].view(np.float32)
    return cv2.resize(pairs, None, fx=factor, fy=factor)[factor:-factor, factor:-factor]


def _draw(
    layers: list[_Layer], size: tuple[int, int], time: float, others: list[float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return radiance, and at half size the top layer's number and its flow to other times."""
    radiance = np.zeros((*size, 4), np.float32)
    top = np.zeros((size[0] // 2, size[1] // 2), np.float32)
    flows = np.zeros((len(others), *top.shape, 2), np.float32)
    for number, layer in enumerate(layers):
        box = np.add.outer([layer.centre.imag, layer.centre.real], [-layer.reach, layer.reach])
        (y0, y1), (x0, x1) = box.clip(0, np.array(size)[:, None]).astype(int) // _STEP * _STEP
        y, x = np.ogrid[y0 - _STEP : y1 + _STEP : _STEP, x0 - _STEP : x1 + _STEP : _STEP]
        places = (x + 1j * y + (_STEP - 1) * (0.5 + 0.5j)).astype(np.complex64)
        points = layer.points_at(places, time)
        texels = (points - layer.centre) * layer.texels + len(layer.picture) * (0.5 + 0.5j)
        seen = cv2.remap(layer.picture, _enlarged(texels, _STEP), np.empty(0), cv2.INTER_CUBIC)
        behind, alpha = radiance[y0:y1, x0:x1], seen[..., 3].clip(0, 1)
        behind *= cv2.merge([1 - alpha] * 4)
        behind += seen
        covered = cv2.resize(alpha, None, fx=0.5, fy=0.5) > 0.45
        window = slice(y0 // 2, y1 // 2), slice(x0 // 2, x1 // 2)
        top[window][covered] = number
        for flow, other in zip(flows, others, strict=True):
            moved = _enlarged((layer.move(points, other) - places) / 2, _STEP // 2)
            np.copyto(flow[window], moved, where=covered[..., None])
    return cv2.cvtColor(radiance, cv2.COLOR_RGBA2RGB), top, flows


def render_collage(
    rng: np.random.Generator, size: tuple[int, int], seed: int, time: float
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Render two ends and the frame at a time between them, with the texture bank of `seed`.

    Returns:
        Three HxWx3 radiances in order of time. Then truth, from each end to the other and from
        the middle to each end, both 2x5x(H/2)x(W/2): flow in its own pixels, whether the point is
        seen there, a disparity that gives the layers' order, and zero for its growth.
    """
    layers, first, last = _random_layers(rng, size, seed), -time, 1 - time
    plan = ((first, [last]), (0.0, [first, last]), (last, [first]))
    radiances, tops, flows = zip(*(_draw(layers, size, *each) for each in plan), strict=True)

    def truth(here: int, there: int, flow: np.ndarray) -> np.ndarray:
        flow = flow.transpose(2, 0, 1)
        x, y = np.indices(flow.shape[1:], np.float32)[::-1] + flow
        met = cv2.remap(tops[there], x, y, cv2.INTER_NEAREST, borderValue=[-1])
        order = 1 + 4 * tops[here] / len(layers)
        return np.stack([*flow, met == tops[here], order, 0 * order])

    ends = np.stack([truth(0, 2, flows[0][0]), truth(2, 0, flows[2][0])])
    return list(radiances), ends, np.stack([truth(1, 0, flows[1][0]), truth(1, 2, flows[1][1])])
