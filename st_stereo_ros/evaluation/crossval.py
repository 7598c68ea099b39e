"""Cross-validation as in the thesis's section 4.4: a run for each model, seed and fold."""

import dataclasses
import itertools
import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from st_stereo_ros import weights
from st_stereo_ros.data.scene_flow import Labelled, TwoPairs
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation.metrics import Scores, disparity_errors
from st_stereo_ros.files import read_text, write_bytes
from st_stereo_ros.training import experiment
from st_stereo_ros.training.recipe import Recipe
from st_stereo_ros.training.splits import make_split
from st_stereo_ros.training.trainer import NOT_LOADED, Trainer

_log = logging.getLogger(__name__)


class Run(NamedTuple):
    """One training, and the test of its best weights."""

    model: str
    seed: int
    fold: int


def without_second_pair(sample: TwoPairs) -> TwoPairs:
    """Put the scored pair in the other's place, and withhold the other's truth."""
    truth = np.stack([sample.disparity[0], np.full_like(sample.disparity[0], np.nan)])
    return TwoPairs(sample.left[[0, 0]], sample.right[[0, 0]], truth)


class Study:
    """The runs in one folder. Processes that share the folder need no other contact."""

    def __init__(
        self,
        folder: Path,
        recipe: Recipe,
        data: Labelled,
        *,
        models: list[str],
        folds: int,
        seeds: int,
        start: str,
        device: torch.device,
    ) -> None:
        """Plan a study, or take up the one in `folder`. The first model is the baseline."""
        if recipe.objective not in experiment.OBJECTIVES:
            raise StereoError(f'crossval needs the objective thesis, not {recipe.objective}')
        if folds < 2 or seeds < 1:
            raise StereoError('crossval needs at least two folds and one seed')
        self.folder, self.recipe, self.data, self.start = folder, recipe, data, start
        self.models, self._device = list(dict.fromkeys(models)), device
        self.seeds = range(recipe.seed, recipe.seed + seeds)
        self.splits = [make_split(data, recipe.validation, fold, folds) for fold in range(folds)]
        self.runs = [Run(*r) for r in itertools.product(self.models, self.seeds, range(folds))]
        for model in self.models:  # Better now than after days of training the others.
            experiment.fitting_start(model, experiment.build(model), self._start_of(model))
        self._keep_to_plan()

    def complete(self, run: Run) -> bool:
        """Train and test, unless that is done; return False if a signal stopped the training."""
        if self.is_done(run):
            return True
        _log.info('%s, seed %d, fold %d', *run)
        folder, split = self._folder_of(run), self.splits[run.fold]
        recipe = dataclasses.replace(self.recipe, model=run.model, seed=run.seed)
        if not Trainer(recipe, folder, self._device, self._start_of(run.model), split).run():
            return False
        model, scores = self.load(run), {}
        for name in split.test:
            sample = self.data.read(name)
            scores[name], repeated = (
                disparity_errors(
                    experiment.predict(model, each, recipe.disparity_range), sample.disparity[0]
                )
                for each in (sample, without_second_pair(sample))
            )
            scores[name]['repeated bad-3'] = repeated['bad-3']
        write_bytes(folder / 'scores.json', json.dumps(scores).encode())
        (folder / 'checkpoint.pt').unlink()
        return True

    def is_done(self, run: Run) -> bool:
        """Return whether a run has its scores."""
        return (self._folder_of(run) / 'scores.json').is_file()

    def scores(self, run: Run) -> dict[str, Scores]:
        """Return a finished run's errors on each test sample."""
        return _read_json(self._folder_of(run) / 'scores.json')

    def not_loaded(self, model: str) -> list[str]:
        """Return a line on each tensor of a model that the starting weights did not supply."""
        return read_text(self._folder_of(Run(model, self.seeds[0], 0)) / NOT_LOADED).splitlines()

    def load(self, run: Run) -> torch.nn.Module:
        """Return a run's best network."""
        path = self._folder_of(run) / 'weights.safetensors'
        return weights.load_model(run.model, path).to(self._device)

    def _folder_of(self, run: Run) -> Path:
        return self.folder / run.model / f'seed-{run.seed}-fold-{run.fold}'

    def _start_of(self, model: str) -> str:
        return 'general' if model == 'sts-live' else self.start

    def _keep_to_plan(self) -> None:
        """Refuse to mix runs that differ in more than model and seed."""
        path = self.folder / 'plan.json'
        plan = dataclasses.asdict(self.recipe) | {
            'folds': len(self.splits),
            'data': str(self.splits[0]),
            'start': self.start,
        }
        del plan['model'], plan['seed']
        if not path.exists():
            if (self.folder / 'report.html').exists():
                raise StereoError(f'{self.folder / "report.html"} exists; choose another folder')
            write_bytes(path, json.dumps(plan, indent=2).encode())
        if changed := [f'{k}: {v}' for k, v in _read_json(path).items() if plan.get(k) != v]:
            raise StereoError(
                f'{self.folder} holds another study ({", ".join(changed)}); choose another folder'
            )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (TypeError, ValueError):
        raise StereoError(f'{path} is damaged') from None
