"""A labelled set in parts for training, validation and testing, and batches of the first."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from st_stereo_ros.data.scene_flow import Labelled, generated_video, open_labelled
from st_stereo_ros.errors import StereoError
from st_stereo_ros.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Split:
    """Names of samples. No clip has frames in two parts."""

    data: Labelled
    train: list[str]
    validation: list[str]
    test: list[str]

    def __str__(self) -> str:
        digest = hashlib.sha256(repr((self.train, self.validation)).encode()).hexdigest()
        return f'{len(self.train)} samples of {self.data.title} (split {digest[:8]})'


def recipe_data(recipe: Recipe, folder: Path | None) -> Labelled:
    """Return the samples in `folder`, or without one the recipe's generated video."""
    if folder:
        return open_labelled(folder)
    return generated_video(recipe.scenes, (recipe.height, recipe.width), recipe.disparity_range)


def make_split(data: Labelled, validation: int, fold: int = 0, folds: int = 0) -> Split:
    """Hold back one of `folds` for testing, then whole clips until `validation` samples are held.

    The order of clips is shuffled, but the same for every model and seed.
    """
    by_clip: dict[str, list[str]] = {}
    for name in data.names:
        by_clip.setdefault(name.rpartition('/')[0] or name, []).append(name)
    clips = list(by_clip.values())
    clips = [clips[i] for i in np.random.default_rng(0).permutation(len(clips))]
    first, end = (len(clips) * edge // folds if folds else 0 for edge in (fold, fold + 1))
    split = Split(data, [], [], [name for clip in clips[first:end] for name in clip])
    for clip in clips[end:] + clips[:first]:
        (split.validation if len(split.validation) < validation else split.train).extend(clip)
    if not split.train or folds > len(clips):
        raise StereoError(
            f'{len(clips)} scenes of {data.title} are too few for {folds or "no"} test folds, '
            f'{validation} validation samples and training; lower those, as in --set validation=2'
        )
    return split


class CropBatches(torch.utils.data.Dataset):
    """Random crops of each training sample in turn. A batch depends only on recipe and step."""

    def __init__(self, recipe: Recipe, split: Split) -> None:
        self._recipe, self._split = recipe, split

    def __getitem__(self, step: int) -> dict[str, Any]:
        recipe, names = self._recipe, self._split.train
        rng, crops = np.random.default_rng((recipe.seed, 1, step)), []
        for position in range(step * recipe.batch, (step + 1) * recipe.batch):
            turn, place = divmod(position, len(names))
            name = names[
                np.random.default_rng((recipe.seed, 2, turn)).permutation(len(names))[place]
            ]
            sample = self._split.data.read(name)
            spare = np.subtract(sample.disparity.shape[1:], (recipe.height, recipe.width))
            if spare.min() < 0:
                raise StereoError(f'sample {name} is smaller than the crops of the recipe')
            y, x = rng.integers(spare + 1)
            window = ..., slice(y, y + recipe.height), slice(x, x + recipe.width)
            crops.append({key: each[window] for key, each in sample._asdict().items()})
        batch = torch.utils.data.default_collate(crops)
        return batch | {'disparity_range': recipe.disparity_range}
