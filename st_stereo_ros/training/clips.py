"""Short clips, for the parts of a model that use history."""

import numpy as np

from st_stereo_ros.data.synthetic.scene import Scene
from st_stereo_ros.data.synthetic.sensor import random_sensors
from st_stereo_ros.training.batches import Sample, grey, spoil

FRAMES = 3
_MARGIN = 64


def render_clip(scene: Scene) -> Sample:
    """Render pairs up to time zero, with the left disparity. Time is the first axis."""
    views = [(scene.view(time), scene.view(time, right=True)) for time in range(1 - FRAMES, 1)]
    return {
        'radiance': np.array([[grey(view.radiance) for view in pair] for pair in views]),
        'disparity': np.stack([left.disparity for left, _ in views])[:, None],
    }


def record_clip(rendered: Sample, rng: np.random.Generator, use: int) -> Sample:
    """Record a clip, now and then backwards, upside down or with a scene cut."""
    time, rows = (slice(None, None, -1 if rng.random() < 0.25 else 1) for _ in range(2))
    radiance, truth = (rendered[name][time, :, rows].copy() for name in ('radiance', 'disparity'))
    if rng.random() < 0.08:  # Upside down, the first frame is a valid pair of something else.
        radiance[0], truth[0] = radiance[0, :, ::-1].copy(), truth[0, :, ::-1].copy()
    sensors = random_sensors(rng, radiance.mean())
    images = np.empty(radiance.shape, np.uint8)
    for frame in range(FRAMES):
        radiance[frame] *= np.exp(rng.normal(0, 0.04))
        spoil(radiance[frame], truth[frame], rng)
        images[frame] = [s.record(v, rng) for s, v in zip(sensors, radiance[frame], strict=True)]
    return {'left': images[:, :1], 'right': images[:, 1:], 'disparity': truth}


def render_motion(scene: Scene) -> Sample:
    """Render two left frames, further apart than usual, with the flow from later to earlier."""
    now, before = scene.view(), scene.view(-1.5)
    motion = now.motion_to(before)
    return {
        'radiance': np.stack([grey(now.radiance), grey(before.radiance)]),
        'flow': motion.flow.transpose(2, 0, 1),
        'seen': ~motion.occluded[None],
    }


def record_motion(rendered: Sample, rng: np.random.Generator, use: int) -> Sample:
    """Record two frames, mirrored at random and cropped apart, which adds to their flow."""
    signs = rng.choice([-1, 1], 2)
    radiance, flow, seen = (
        rendered[name][..., :: signs[1], :: signs[0]] for name in ('radiance', 'flow', 'seen')
    )
    height, width = (max(side - _MARGIN, _MARGIN) for side in radiance.shape[1:])
    corners = rng.integers(
        0, (radiance.shape[2] - width + 1, radiance.shape[1] - height + 1), (2, 2)
    )
    corners[1] = corners[0] + (corners[1] - corners[0]) * rng.choice([0, 0.4, 1])
    here, there = ((..., slice(y, y + height), slice(x, x + width)) for x, y in corners)
    flow = flow[here] * signs.astype(np.float32)[:, None, None]
    flow += (corners[0] - corners[1]).astype(np.float32)[:, None, None]
    first, second = random_sensors(rng, radiance.mean())
    return {
        'now': first.record(radiance[0][here].copy(), rng)[None],
        'before': second.record(radiance[1][there].copy(), rng)[None],
        'flow': flow,
        'seen': seen[here].copy(),
    }
