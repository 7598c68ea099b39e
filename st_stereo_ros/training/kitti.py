"""Crops of KITTI 2015's training scenes, whose sparse truth is `UNKNOWN` between its points."""

from pathlib import Path

import numpy as np

from st_stereo_ros.data import images
from st_stereo_ros.data.scene_flow import KITTI_LICENCE
from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import read_text
from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.training.batches import Sample, record_pair
from st_stereo_ros.training.losses import UNKNOWN

LICENCE = KITTI_LICENCE


class KittiCrops:
    """The scenes in a folder's `train.txt`; without one, all that `val.txt` does not name."""

    def __init__(self, folder: Path, size: tuple[int, int]) -> None:
        self._root, self._size = folder / 'training', size
        # The later pattern wins: it has the occluded points too.
        truths = {
            path.name.removesuffix('_10.png'): path
            for kind in ('noc', 'occ')
            for path in sorted(self._root.glob(f'disp_{kind}_0/*_10.png'))
        }
        train, held = (
            read_text(path).split() if path.is_file() else None
            for path in (folder / 'train.txt', folder / 'val.txt')
        )
        names = [name for name in truths if name not in (held or ())] if train is None else train
        if lacking := [name for name in names if name not in truths]:
            raise StereoError(f'{folder} has no ground truth for scene {lacking[0]!r}')
        if not names:
            raise StereoError(f'{folder} has no KITTI 2015 scenes in training/disp_noc_0')
        self._truths = [truths[name] for name in names]

    def __str__(self) -> str:
        return f'{len(self._truths)} scenes of KITTI 2015, mixed with generated ones'

    def __call__(self, rng: np.random.Generator) -> Sample:
        """Return a random crop, half of the time through other cameras and mishaps."""
        path = self._truths[rng.integers(len(self._truths))]
        views = [to_grey(images.read_image(self._root / f'image_{i}' / path.name)) for i in (2, 3)]
        truth = np.nan_to_num(images.read_kitti_disparity(path), nan=UNKNOWN)
        spare = np.subtract(truth.shape, self._size)
        if spare.min() < 0:
            raise StereoError(f'{path} is smaller than the height and width of the recipe')
        # The laser sees nothing of the top third.
        y, x = rng.integers((spare[0] // 3, 0), spare + 1)
        crop = ..., slice(y, y + self._size[0]), slice(x, x + self._size[1])
        pair, truth = np.stack(views)[crop], truth[None][crop]
        if rng.random() < 0.5:
            return {'left': pair[:1], 'right': pair[1:], 'disparity': truth}
        return record_pair({'radiance': pair / np.float32(255), 'disparity': truth}, rng, 0)
