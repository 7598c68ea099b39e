"""Two frames and one between them, with true flow and depth, for interpolation.

A scene is rendered once and recorded dozens of times, so recording works on bytes and moves
images only by whole pixels, which also keeps them as sharp as they were rendered.
"""

import dataclasses

import cv2
import numpy as np

from st_stereo_ros.data.synthetic.collage import render_collage
from st_stereo_ros.data.synthetic.scene import Scene, View
from st_stereo_ros.data.synthetic.sensor import Sensor
from st_stereo_ros.data.synthetic.solids import log_uniform
from st_stereo_ros.training.batches import Sample

_MARGIN = 64
_COLLAGES = 0.6  # Of the scenes.


def _enliven(scene: Scene, rng: np.random.Generator) -> Scene:
    """Strengthen textures; often set things moving before a calm camera, or turn it over."""
    solids, camera = scene.solids.copy(), scene.camera
    solids['tints'] = 0.45 * np.tanh(solids['tints'] * log_uniform(rng, 2.5, 10))
    solids['texels'] *= rng.uniform(1, 2)
    if rng.random() < 0.35:
        pixel = np.linalg.norm(solids['position'], axis=1, keepdims=True) / camera.focal
        small = solids['size'].max(1, keepdims=True) < 160 * pixel
        moving = small & (rng.random(pixel.shape) < rng.uniform(0.2, 0.9))
        speed = moving * log_uniform(rng, 1, 12, pixel.shape)
        solids['velocity'] += speed * pixel * rng.normal(0, 1, (len(solids), 3))
        solids['spin'] += speed * rng.normal(0, 0.008, (len(solids), 3))
        calm = rng.choice([0, 0.1, 0.4])
        camera = dataclasses.replace(
            camera, velocity=camera.velocity * calm, spin=camera.spin * calm
        )
    if rng.random() < 0.15:
        roll = np.array([0, 0, rng.uniform(-2, 2)])
        camera = dataclasses.replace(camera, rotation=camera.rotation + roll)
    return dataclasses.replace(scene, solids=solids, camera=camera)


def _truth(view: View, other: View) -> np.ndarray:
    motion, disparity = view.motion_to(other), view.disparity + 1e-4
    growth = np.log(np.clip(1 + motion.disparity_change / disparity, 0.4, 2.5))
    flow = np.clip(motion.flow, -999, 999).transpose(2, 0, 1)
    return np.stack([*flow, ~motion.occluded, disparity, growth])


def _cast_rays(
    scene: Scene, rng: np.random.Generator, time: float
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Return what `render_collage` does, for a scene."""
    scene = _enliven(scene, rng)
    span = rng.uniform(1, 2.8) if rng.random() < 0.6 else log_uniform(rng, 0.15, 1)
    times, camera = np.array([-time, 0, 1 - time]) * span, scene.camera
    half = dataclasses.replace(
        camera,
        size=(camera.size[0] // 2, camera.size[1] // 2),
        focal=camera.focal / 2,
        centre=(camera.centre[0] / 2 - 0.25, camera.centre[1] / 2 - 0.25),
    )
    first, middle, second = (dataclasses.replace(scene, camera=half).view(t) for t in times)
    return (
        [scene.view(time).radiance for time in times],
        np.stack([_truth(first, second), _truth(second, first)]),
        np.stack([_truth(middle, first), _truth(middle, second)]),
    )


def render_triplet(scene: Scene) -> Sample:
    """Render a scene, or a collage of its size, at two ends and a simple fraction of the way."""
    rng = np.random.default_rng(int(scene.camera.focal * 1e9))
    parts = rng.choice([2, 2, 2, 2, 3, 4, 5, 8])
    elapsed = rng.integers(1, parts)
    radiance, ends, middle = (
        render_collage(rng, scene.camera.size, scene.textures, float(elapsed / parts))
        if rng.random() < _COLLAGES
        else _cast_rays(scene, rng, elapsed / parts)
    )
    gamma = rng.uniform(0.7, 1.5)
    gain = rng.uniform(0.25, 0.55) ** (1 / gamma) / radiance[1].mean()
    sensor = Sensor(gain=float(gain), gamma=gamma, blur=rng.uniform(0.25, 0.6), noise=0)
    return {
        'images': np.stack([sensor.record(view, rng) for view in radiance]),
        'ends': ends,
        'middle': middle[:, :3].copy(),
        'steps': np.array([elapsed, parts - elapsed]),
    }


def record_triplet(
    rendered: Sample, rng: np.random.Generator, use: int, multiple: int = 32
) -> Sample:
    """Record a triplet: mirrored, reversed, panned, recoloured, and now and then with a cut.

    Returns:
        `images`, 3x3xHxW in order of time. `time`. `middle`, 2x3x(H/2)x(W/2): the flow in pixels
        to each end, and whether that end sees the point. `ends`, 2x5x(H/4)x(W/4): the same from
        each end to the other, then disparity and the logarithm of its growth. `measured`: where
        an imagined stereo camera has disparity. `cut`: 1 if the ends are unrelated.
    """
    order, down, across = rng.choice([-1, 1], 3, p=[0.4, 0.6])
    down = down if use % 2 else 1
    images, steps = rendered['images'][::order, ::down, ::across], rendered['steps'][::order]
    ends, middle = (rendered[name][::order, :, ::down, ::across] for name in ('ends', 'middle'))
    whole = np.array(images.shape[2:0:-1])
    size = np.maximum((whole - _MARGIN) // multiple, 1) * multiple
    corners = _corners(whole - size, steps, rng)
    (width, height), signs = size, np.array([across, down])

    def crop(truth: np.ndarray, here: int, there: int, stride: int) -> np.ndarray:
        x, y = corners[here] // 2
        truth = truth[:, y : y + height // 2 : stride, x : x + width // 2 : stride].copy()
        for axis, cells in enumerate(np.ogrid[: truth.shape[1], : truth.shape[2]][::-1]):
            truth[axis] *= 2 * int(signs[axis])
            truth[axis] += int(corners[here, axis] - corners[there, axis])
            landed = truth[axis] + (2 * stride * cells + 0.5).astype(np.float32)
            truth[2] *= (landed > -0.5) & (landed < int(size[axis]) - 0.5)
        return truth

    ends = np.stack([crop(ends[0], 0, 2, 2), crop(ends[1], 2, 0, 2)])
    middle = np.stack([crop(middle[0], 1, 0, 1), crop(middle[1], 1, 2, 1)])
    # OpenCV mirrors much faster than NumPy copies a mirrored view.
    frames = [
        image[y : y + height, x : x + width][::down, ::across].copy()
        for image, (x, y) in zip(images, corners, strict=True)
    ]
    for mirrored, code in ((down, 0), (across, 1)):
        frames = [cv2.flip(frame, code) for frame in frames] if mirrored < 0 else frames
    cut = rng.random() < 0.04
    if cut:
        frames[2] = np.roll(frames[2][::-1, ::-1], rng.integers(width), 1)
        ends[:, 2] = 0
    elif rng.random() < 0.07:  # A bonnet or a letterbox, which stands still.
        rows = int(rng.integers(1, height // 16)) * 4
        bar = frames[1][:rows] // rng.choice([1, 255]).astype(np.uint8)
        for frame in frames:
            frame[-rows:] = bar
        ends[..., -rows // 4 :, :] = np.array([0, 0, 1, ends[:, 3].max(), 0])[:, None, None]
        middle[..., -rows // 2 :, :] = np.array([0, 0, 1])[:, None, None]
    time = steps[0] / steps.sum()
    known = rng.random((2, 1, height // 16, width // 16)) < rng.choice([0, 0, 0.7, 1])
    return {
        'images': np.array([cv2.split(frame) for frame in _develop(frames, time, rng)]),
        'time': np.full((1, 1, 1), time, np.float32),
        'middle': middle,
        'ends': ends,
        'measured': known.repeat(4, 2).repeat(4, 3),
        'cut': np.full((1, 1, 1), cut, np.float32),
    }


def _corners(spare: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return three crops' corners, which move at a steady speed; the middle one's is even."""
    speed = (rng.uniform(-1, 1, 2) * rng.choice([0, 0, 0, 0.1, 0.4, 1]) * (spare - 2)).astype(int)
    offsets = np.array([-steps[0], 0, steps[1]])[:, None] * np.fix(speed / steps.sum()).astype(int)
    lowest, highest = (1 - offsets.min(0)) // 2, (spare - offsets.max(0)) // 2
    return offsets + 2 * rng.integers(lowest, np.maximum(highest, lowest) + 1)


def _develop(frames: list[np.ndarray], time: float, rng: np.random.Generator) -> list[np.ndarray]:
    """Give three frames one camera's colours and faults. The middle one gets no noise."""
    saturation = 0 if rng.random() < 0.2 else rng.uniform(0.4, 1.8)
    colours = 1 / 3 + saturation * (np.eye(3)[rng.permutation(3)] - 1 / 3)
    contrast, gamma = log_uniform(rng, 0.7, 1.6), log_uniform(rng, 0.7, 1.5)
    tones = (
        np.clip((np.arange(256) / 255 - 0.4) * contrast + rng.uniform(0.35, 0.52), 0, 1) ** gamma
    )
    tones = 1 - tones if rng.random() < 0.15 else tones
    flicker = rng.normal(0, rng.choice([0, 0, 0.01, 0.05]))
    blur = rng.uniform(0.5, 1.5, 2) * (rng.random() < 0.25)
    sharpen = rng.uniform(0.3, 1.2) * (rng.random() < 0.2)
    noise, quality = log_uniform(rng, 0.2, 4), int(rng.integers(40, 400))
    coarseness = rng.choice([1, 1, 1.5, 2])  # Demosaicing spreads noise over neighbours.
    speckles = (3, *(np.array(frames[0].shape[:2]) // coarseness).astype(int))
    developed = []
    for frame, moment in zip(frames, (0, time, 1), strict=True):
        if blur.any():
            frame = cv2.GaussianBlur(frame, (5, 5), sigmaX=blur[0], sigmaY=blur[1])
        if sharpen:
            frame = cv2.addWeighted(frame, 1 + sharpen, cv2.blur(frame, (3, 3)), -sharpen, 0)
        table = np.clip(tones * 255 * (1 + flicker * moment) + 0.5, 0, 255).astype(np.uint8)
        frame = cv2.LUT(cv2.transform(frame, colours), table)
        if moment != time:
            planes = np.frombuffer(rng.bytes(np.prod(speckles)), np.uint8).reshape(speckles)
            grain = cv2.merge(list(planes) if saturation > 0.7 else [planes[0]] * 3)
            grain = cv2.resize(grain, frame.shape[1::-1], interpolation=cv2.INTER_CUBIC)
            frame = cv2.addWeighted(frame, 1, grain, noise / 74, -127.5 * noise / 74)
        if quality < 95:
            packed = cv2.imencode('.jpg', frame, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
            frame = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR))
        developed.append(frame)
    return developed
