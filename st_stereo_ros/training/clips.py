"""Short clips, for the parts of a model that use history."""

import numpy as np

from st_stereo_ros.data.synthetic.scene import Scene, View
from st_stereo_ros.data.synthetic.sensor import random_sensors
from st_stereo_ros.training.batches import Sample, grey
from st_stereo_ros.training.faults import spoil

FRAMES = 4
_MARGIN = 64


def _clip_views(scene: Scene) -> list[tuple[View, View]]:
    return [(scene.view(time), scene.view(time, right=True)) for time in range(1 - FRAMES, 1)]


def _clip(views: list[tuple[View, View]]) -> Sample:
    return {
        'radiance': np.array([[grey(view.radiance) for view in pair] for pair in views]),
        'disparity': np.array([[view.disparity for view in pair] for pair in views]),
    }


def render_clip(scene: Scene) -> Sample:
    """Render pairs up to time zero, with their disparities. Time is the first axis."""
    return _clip(_clip_views(scene))


def record_clip(rendered: Sample, rng: np.random.Generator, use: int) -> Sample:
    """Record a clip, mirrored as in `record_pair`; now and then backwards, inverted or cut."""
    time, rows = (slice(None, None, -1 if rng.random() < odds else 1) for odds in (0.3, 0.1))
    mirror = slice(None, None, -1 if use % 2 else 1)
    radiance = rendered['radiance'][time, mirror, rows, mirror].copy()
    truth = rendered['disparity'][time, use % 2, rows, mirror].copy()
    follows = np.ones((FRAMES, 1, 1, 1), np.float32)
    if rng.random() < 0.12:  # Upside down, the earlier frames are valid pairs of something else.
        cut = rng.integers(1, FRAMES)
        radiance[:cut], truth[:cut] = radiance[:cut, :, ::-1].copy(), truth[:cut, ::-1].copy()
        follows[cut] = 0
    sensors = random_sensors(rng, radiance[0].mean())
    spoil(radiance, truth, rng)
    images = np.empty(radiance.shape, np.uint8)
    for frame, pair in enumerate(radiance):
        pair *= np.exp(rng.normal(0, 0.04))
        images[frame] = [s.record(view, rng) for s, view in zip(sensors, pair, strict=True)]
    return {
        'left': images[:, :1],
        'right': images[:, 1:],
        'disparity': truth[:, None],
        'follows': follows,
    }


def _motion(now: View, before: View) -> Sample:
    motion = now.motion_to(before)
    return {
        'frames': np.stack([grey(now.radiance), grey(before.radiance)]),
        'flow': motion.flow.transpose(2, 0, 1),
        'seen': ~motion.occluded[None],
    }


def render_motion(scene: Scene) -> Sample:
    """Render two left frames, further apart than usual, with the flow from later to earlier."""
    return _motion(scene.view(), scene.view(-1.5))


def render_video(scene: Scene) -> Sample:
    """Render a clip, and two of its motions along a first axis: one step back, two ahead."""
    views = _clip_views(scene)
    motions = _motion(views[-1][0], views[-2][0]), _motion(views[0][1], views[2][1])
    return _clip(views) | _stack(*motions)


def record_video(rendered: Sample, rng: np.random.Generator, use: int) -> Sample:
    """Record what `render_video` made, as a clip and as separate motions."""
    motions = [{name: rendered[name][i] for name in ('frames', 'flow', 'seen')} for i in (0, 1)]
    return record_clip(rendered, rng, use) | _stack(*(record_motion(m, rng, use) for m in motions))


def _stack(*samples: Sample) -> Sample:
    return {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}


def record_motion(rendered: Sample, rng: np.random.Generator, use: int) -> Sample:
    """Record two frames, mirrored at random and cropped apart, which adds to their flow."""
    signs = rng.choice([-1, 1], 2)
    radiance, flow, seen = (
        rendered[name][..., :: signs[1], :: signs[0]] for name in ('frames', 'flow', 'seen')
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
