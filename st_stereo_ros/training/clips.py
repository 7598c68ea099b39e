"""Short stereo clips with flow, for the parts of a model that use history."""

import itertools

import numpy as np

from st_stereo_ros.data.synthetic.scene import Scene
from st_stereo_ros.data.synthetic.sensor import random_sensors
from st_stereo_ros.training.batches import UNKNOWABLE, Sample, grey, spoil

FRAMES = 3


def render_clip(scene: Scene) -> Sample:
    """Render a clip that ends at time zero, with flow from each left frame to the one before."""
    times = range(1 - FRAMES, 1)
    lefts = [scene.view(time) for time in times]
    radiance = [
        [grey(left.radiance), grey(scene.view(time, right=True).radiance)]
        for time, left in zip(times, lefts, strict=True)
    ]
    motions = [now.motion_to(before) for before, now in itertools.pairwise(lefts)]
    return {
        'radiance': np.array(radiance),
        'disparity': np.stack([left.disparity for left in lefts])[:, None],
        'flow': np.stack([motion.flow.transpose(2, 0, 1) for motion in motions]),
        'seen': ~np.stack([motion.occluded for motion in motions])[:, None],
    }


def record_clip(rendered: Sample, rng: np.random.Generator, use: int) -> Sample:
    """Record a clip, now and then upside down or with a scene cut. Time is the first axis."""
    upside_down = rng.random() < 0.25
    clip = {k: (v[..., ::-1, :] if upside_down else v).copy() for k, v in rendered.items()}
    radiance, truth, flow, seen = (clip[k] for k in ('radiance', 'disparity', 'flow', 'seen'))
    if upside_down:
        flow[:, 1] *= -1
    if rng.random() < 0.08:  # Upside down, the first frame is a valid pair of something else.
        radiance[0], truth[0] = radiance[0, :, ::-1].copy(), truth[0, :, ::-1].copy()
        flow[0], seen[0] = UNKNOWABLE, False
    sensors = random_sensors(rng, radiance.mean())
    images = np.empty(radiance.shape, np.uint8)
    for frame in range(FRAMES):
        radiance[frame] *= np.exp(rng.normal(0, 0.04))
        spoil(radiance[frame], truth[frame], rng)
        images[frame] = [s.record(v, rng) for s, v in zip(sensors, radiance[frame], strict=True)]
    return {
        'left': images[:, :1],
        'right': images[:, 1:],
        'disparity': truth,
        'flow': flow,
        'seen': seen,
    }
