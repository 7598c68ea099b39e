"""The one training loop."""

import contextlib
import dataclasses
import functools
import logging
import math
import pickle
import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from st_stereo_ros import weights
from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import replacing, write_bytes
from st_stereo_ros.models import create_model, layers
from st_stereo_ros.training import experiment, kitti, processes
from st_stereo_ros.training.batches import SceneBatches
from st_stereo_ros.training.gradients import Gradients
from st_stereo_ros.training.objectives import OBJECTIVES
from st_stereo_ros.training.optimiser import make_optimisers
from st_stereo_ros.training.recipe import Recipe
from st_stereo_ros.training.splits import CropBatches, Split, make_split, recipe_data

CHECKPOINT_VERSION = 1
NOT_LOADED = 'not-loaded.txt'
_SAVE_SECONDS = 60
_LOG_STEPS = 50
_SEEDS_PER_RANK = 1_000_003
_log = logging.getLogger(__name__)


class Trainer:
    """Runs one recipe in one folder, and carries on from the checkpoint that it finds there."""

    def __init__(
        self,
        recipe: Recipe,
        folder: Path,
        device: torch.device,
        start: str | None = None,
        data: Path | Split | None = None,
    ) -> None:
        """Prepare a run. `start` names the weights that a new run begins with.

        `data` is the folder of KITTI 2015, for an objective that learns from it. The `thesis`
        objective also takes FlyingThings3D, a split, or nothing for generated video.
        """
        if recipe.objective not in OBJECTIVES:
            raise StereoError(f'objective must be one of: {", ".join(OBJECTIVES)}')
        self.recipe, self.folder, self.device = recipe, folder, device
        self.weights_path = folder / 'weights.safetensors'
        self._checkpoint_path = folder / 'checkpoint.pt'
        self._objective = OBJECTIVES[recipe.objective]
        self._real, self._split = None, None
        if self._objective.render is None:
            self._split = (
                data
                if isinstance(data, Split)
                else make_split(recipe_data(recipe, data), recipe.validation)
            )
        elif bool(data) != bool(self._objective.real_share):
            raise StereoError(
                f'objective {recipe.objective} {"takes no" if data else "needs"} --data'
            )
        elif isinstance(data, Path):
            self._real = kitti.KittiCrops(data, (recipe.height, recipe.width))
        torch.manual_seed(recipe.seed)
        self.model = (experiment.build if self._split else create_model)(recipe.model).to(device)
        for name, weight in self.model.named_parameters():
            weight.requires_grad_(name.split('.')[0] in self._objective.parts)
        layers.use_channels_last(self.model)
        self._learning = {n: w for n, w in self.model.named_parameters() if w.requires_grad}
        learning: list[Tensor] = list(self._learning.values())
        adam = recipe.optimiser == 'adam'
        self._optimisers: list[torch.optim.Optimizer] = (
            [
                torch.optim.AdamW(
                    learning, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
                )
            ]
            if adam
            else make_optimisers(learning, recipe.learning_rate, recipe.weight_decay)
        )
        self._gradients = Gradients(
            functools.partial(self._objective.losses, self.model),
            learning,
            self._mixed_precision(),
            max_norm=math.inf if adam else 3,
            recorded=not self._split,  # Inverting flow takes shapes from values.
        )
        self.step, self._seconds = 0, 0.0
        self._inherited: dict[str, Tensor] = {}
        self._earlier: dict[str, Any] = {}
        self._best: dict[str, Any] = {}  # The step, error and tensors of the best validation.
        if self._checkpoint_path.exists():
            self._resume()
        else:
            self._begin(start)
        prefix = getattr(self.model, 'OPTIONAL', [''])[0]
        if not any(name.startswith(prefix) for name in self._trained()):
            layers.drop_parts(self.model, prefix)
        if sum(processes.largest(self.step, -self.step)):
            raise StereoError(f'the processes see different checkpoints; all must share {folder}')

    def run(self, minutes: float = math.inf) -> bool:
        """Train until the last step, the time budget, Ctrl-C or SIGTERM; return whether done."""
        stop = threading.Event()
        handlers = {
            number: signal.signal(number, lambda *_: stop.set())
            for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            self._loop(time.monotonic() + 60 * minutes, stop)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        self._save()
        return self.step == self.recipe.steps

    def _loop(self, deadline: float, stop: threading.Event) -> None:
        from torch.utils.tensorboard import SummaryWriter
        from tqdm import tqdm

        recipe, first = self.recipe, processes.rank() == 0
        loader = torch.utils.data.DataLoader(
            self._batches(),
            batch_size=None,
            sampler=range(self.step, recipe.steps),
            num_workers=recipe.workers,
            prefetch_factor=4 if recipe.workers else None,
            multiprocessing_context='fork' if recipe.workers else None,
            pin_memory=self.device.type == 'cuda',
        )
        recent: list[dict[str, Tensor]] = []
        saved = last = time.monotonic()
        with (
            SummaryWriter(str(self.folder / 'logs'), purge_step=self.step + 1)
            if first
            else contextlib.nullcontext() as board,
            tqdm(
                total=recipe.steps,
                initial=self.step,
                unit='step',
                mininterval=1,
                disable=not first,
            ) as bar,
        ):
            for batch in loader:
                recent.append(self._learn(batch))
                bar.update()
                now = time.monotonic()
                self._seconds, last = self._seconds + now - last, now
                if self.step % _LOG_STEPS == 0 or self.step == recipe.steps:
                    means = {k: float(sum(r[k] for r in recent)) / len(recent) for k in recent[0]}
                    for name, value in means.items():
                        if board:
                            board.add_scalar(f'loss/{name}', value, self.step)
                    bar.set_postfix(means, refresh=False)
                    recent.clear()
                ends_epoch = self.step % recipe.epoch_steps == 0 or self.step == recipe.steps
                if board and self._split and ends_epoch:
                    board.add_scalar('validation/bad-3', self._validate(self._split), self.step)
                if any(processes.largest(stop.is_set(), now > deadline)):
                    break
                if now - saved > _SAVE_SECONDS:
                    self._save()
                    saved = now

    def _batches(self) -> torch.utils.data.Dataset:
        seed = self.recipe.seed + _SEEDS_PER_RANK * processes.rank()
        recipe, objective = dataclasses.replace(self.recipe, seed=seed), self._objective
        if self._split:
            return CropBatches(recipe, self._split)
        return SceneBatches(
            recipe, objective.render, objective.record, self._real, objective.real_share
        )

    def _validate(self, split: Split) -> float:
        samples = map(split.data.read, split.validation)
        error = experiment.mean_error(self.model, samples, self.recipe.disparity_range)
        if error < self._best.get('error', math.inf):
            tensors = {name: tensor.clone() for name, tensor in self._trained().items()}
            self._best = {'step': self.step, 'error': error, 'model': tensors}
        return error

    def _learn(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        losses, share = self._gradients(batch), self.recipe.rate_share(self.step)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]['lr'] = share * optimiser.defaults['lr']
            optimiser.step()
        self.step += 1
        return losses

    def _mixed_precision(self) -> bool:
        if self.recipe.precision != 'auto':
            return self.recipe.precision == 'bf16'
        if self.device.type == 'cuda':
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.cpu._is_avx512_bf16_supported()

    def _begin(self, start: str | None) -> None:
        if self.weights_path.exists():
            raise StereoError(f'{self.weights_path} exists; choose another output folder')
        lines = None
        if start is not None and self._split:
            self._inherited, self._earlier, lines = experiment.fitting_start(
                self.recipe.model, self.model, start
            )
        elif start is not None:
            self._inherited, self._earlier = weights.read(weights.locate(self.recipe.model, start))
        given = {name.split('.')[0] for name in self._inherited}
        if lacking := [
            p for p in self._objective.needs if hasattr(self.model, p) and p not in given
        ]:
            raise StereoError(f'this recipe needs --start with trained {", ".join(lacking)}')
        try:
            self.model.load_state_dict(self.model.state_dict() | self._inherited)
        except RuntimeError as error:
            raise StereoError(f'{start} does not fit {self.recipe.model}') from error
        if lines is not None and processes.rank() == 0:
            write_bytes(self.folder / NOT_LOADED, ''.join(f'{x}\n' for x in lines).encode())
            _log.info(
                '%d tensors loaded, %d not: see %s',
                len(self._inherited),
                len(lines),
                self.folder / NOT_LOADED,
            )

    def _resume(self) -> None:
        path = self._checkpoint_path
        try:
            saved = torch.load(path, self.device, weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise StereoError(f'{path} is not a readable checkpoint') from error
        if saved.get('format_version') != CHECKPOINT_VERSION:
            raise StereoError(f'{path} is not a version {CHECKPOINT_VERSION} checkpoint')
        now = dataclasses.asdict(self.recipe) | {'split': self._split and str(self._split)}
        then = dataclasses.asdict(Recipe('', 1)) | saved['recipe'] | {'split': saved.get('split')}
        if changed := [f'{k}: {v}' for k, v in then.items() if now.get(k) != v]:
            raise StereoError(
                f'{path} is from another recipe ({", ".join(changed)}); choose another folder'
            )
        self._inherited, self._earlier = saved['model'], saved['earlier']
        self.model.load_state_dict(self.model.state_dict() | self._inherited)
        for optimiser, state in zip(self._optimisers, saved['optimisers'], strict=True):
            optimiser.load_state_dict(state)
        self.step, self._seconds = saved['step'], saved['seconds']
        self._best = saved.get('best', {})

    def _trained(self) -> dict[str, Tensor]:
        # Parts that were never trained are left out, so that they can never run unnoticed.
        return {
            name: tensor
            for name, tensor in self.model.state_dict().items()
            if name in self._inherited or name.split('.')[0] in self._objective.parts
        }

    def _save(self) -> None:
        if processes.rank():
            return
        recipe, trained = dataclasses.asdict(self.recipe), self._trained()
        checkpoint = {
            'format_version': CHECKPOINT_VERSION,
            'recipe': recipe,
            'model': trained,
            'optimisers': [optimiser.state_dict() for optimiser in self._optimisers],
            'step': self.step,
            'seconds': self._seconds,
            'earlier': self._earlier,
            'best': self._best,
            'split': self._split and str(self._split),
        }
        with replacing(self._checkpoint_path) as temporary:
            torch.save(checkpoint, temporary)
        on_gpu = self.device.type == 'cuda'
        threads = torch.get_num_threads()
        stage = {
            'recipe': recipe,
            'data': str(self._split or self._real or 'generated scenes with procedural textures'),
            'steps_done': self.step,
            'minutes': round(self._seconds / 60, 1),
            'device': torch.cuda.get_device_name() if on_gpu else f'CPU, threads: {threads}',
        }
        if processes.count() > 1:
            stage['processes'] = processes.count()
        if self._best:
            stage['best_validation'] = {'step': self._best['step'], 'bad-3': self._best['error']}
        imposed = kitti.LICENCE if self._real else self._split and self._split.data.licence
        record = {
            'model': self.recipe.model,
            'licence': imposed or self._earlier.get('licence', 'Apache-2.0'),
            'stages': [*self._earlier.get('stages', []), stage],
        }
        weights.write(self.weights_path, self._best.get('model', trained), record)
