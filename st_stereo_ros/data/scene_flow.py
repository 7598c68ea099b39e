"""Labelled samples of two stereo pairs: KITTI 2015, FlyingThings3D and generated video."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from st_stereo_ros.data import images
from st_stereo_ros.data.synthetic.layouts import random_scene
from st_stereo_ros.data.synthetic.sensor import random_sensors
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.images import to_rgb

KITTI_LICENCE = 'CC BY-NC-SA 3.0'


class TwoPairs(NamedTuple):
    """The scored frame, then its neighbour in time, along the first axis."""

    left: np.ndarray  # 2x3xHxW, uint8 RGB.
    right: np.ndarray
    disparity: np.ndarray  # 2xHxW, both in the scored frame's grid; NaN where unknown.


@dataclasses.dataclass(frozen=True)
class Labelled:
    """Samples by name. Those whose names share a folder are frames of one clip."""

    title: str
    licence: str | None  # What it imposes on weights that learn from it.
    names: list[str]
    read: Callable[[str], TwoPairs]


def open_labelled(folder: Path) -> Labelled:
    """Open KITTI 2015's scene flow download, or FlyingThings3D's clean pass and disparity."""
    if truths := sorted(folder.glob('training/disp_occ_0/*_10.png')):
        names = [path.name.removesuffix('_10.png') for path in truths]
        root = folder / 'training'
        for path in (path for name in names for path in _kitti_files(root, name)):
            if not path.is_file():
                raise StereoError(f'{path} is missing; unpack all of data_scene_flow.zip')
        return Labelled('KITTI 2015', KITTI_LICENCE, names, functools.partial(_kitti, root))
    for part in ('TRAIN', 'TEST'):
        if truths := sorted(folder.glob(f'disparity/{part}/*/*/left/[0-9][0-9][0-9][0-9].pfm')):
            names = ['/'.join([*path.parts[-5:-2], path.stem]) for path in truths]
            read = functools.partial(_flying_things, folder)
            return Labelled(f'FlyingThings3D {part}', 'research use only', names, read)
    raise StereoError(
        f'{folder} has neither training/disp_occ_0 (KITTI 2015) nor disparity/TRAIN '
        '(FlyingThings3D)'
    )


def generated_video(count: int, size: tuple[int, int], disparity_range: int) -> Labelled:
    """Return `count` scenes of (height, width) `size`, the same ones every time."""

    @functools.lru_cache(maxsize=256)
    def read(name: str) -> TwoPairs:
        rng = np.random.default_rng((5, 5, 5, 5, int(name)))  # No recipe's scenes.
        scene = random_scene(rng, size, disparity_range)
        views = [[scene.view(time, right=right) for time in (0, -1)] for right in (False, True)]
        now, before = views[0]
        sensors = random_sensors(rng, now.radiance.mean())
        frames = [
            sensor.record(view.radiance, rng)
            for sensor, camera in zip(sensors, views, strict=True)
            for view in camera
        ]
        truths = [now.disparity, now.disparity + now.motion_to(before).disparity_change]
        return _assemble(name, frames, truths)

    return Labelled('generated video', None, [f'{i:06}' for i in range(count)], read)


def _kitti_files(root: Path, name: str) -> list[Path]:
    frames = [root / f'image_{i}' / f'{name}_{frame}.png' for i in (2, 3) for frame in (10, 11)]
    return frames + [root / f'disp_occ_{i}' / f'{name}_10.png' for i in (0, 1)]


def _kitti(root: Path, name: str) -> TwoPairs:
    paths = _kitti_files(root, name)
    truths = [images.read_kitti_disparity(path) for path in paths[4:]]
    return _assemble(name, [images.read_image(path) for path in paths[:4]], truths)


def _flying_things(root: Path, name: str) -> TwoPairs:
    """Read a frame and the one before. A clip's first frame stands in for its own past."""
    clip, _, now = name.rpartition('/')
    folder, before = root / 'frames_cleanpass' / clip, f'{int(now) - 1:04}'
    past = truth = images.read_pfm(root / 'disparity' / clip / 'left' / f'{now}.pfm')
    change = root / 'disparity_change' / clip / 'into_past' / 'left' / f'{now}.pfm'
    if (folder / 'left' / f'{before}.png').is_file():
        past = truth + (images.read_pfm(change) if change.is_file() else np.nan)
    else:
        before = now
    paths = [folder / side / f'{n}.png' for side in ('left', 'right') for n in (now, before)]
    return _assemble(name, [images.read_image(path) for path in paths], [truth, past])


def _assemble(name: str, frames: list[np.ndarray], truths: list[np.ndarray]) -> TwoPairs:
    """Stack two left frames, two right frames and two truths."""
    if len({each.shape[:2] for each in (*frames, *truths)}) > 1:
        raise StereoError(f'the images and disparities of sample {name} differ in size')
    stacked = np.stack([to_rgb(frame).transpose(2, 0, 1) for frame in frames])
    return TwoPairs(stacked[:2], stacked[2:], np.stack(truths))
