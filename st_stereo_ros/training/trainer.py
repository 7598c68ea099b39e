"""The one training loop."""

import dataclasses
import functools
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
from st_stereo_ros.files import replacing
from st_stereo_ros.models import create_model, layers
from st_stereo_ros.training import kitti
from st_stereo_ros.training.batches import SceneBatches
from st_stereo_ros.training.gradients import Gradients
from st_stereo_ros.training.objectives import OBJECTIVES
from st_stereo_ros.training.optimiser import make_optimisers
from st_stereo_ros.training.recipe import Recipe

CHECKPOINT_VERSION = 1
_SAVE_SECONDS = 60
_LOG_STEPS = 50
_WARM_UP_STEPS = 100


class Trainer:
    """Runs one recipe in one folder, and carries on from the checkpoint that it finds there."""

    def __init__(
        self,
        recipe: Recipe,
        folder: Path,
        device: torch.device,
        start: str | None = None,
        data: Path | None = None,
    ) -> None:
        """Prepare a run. `start` names the weights that a new run begins with.

        `data` is the folder of KITTI 2015, for an objective that learns from it.
        """
        if recipe.objective not in OBJECTIVES:
            raise StereoError(f'objective must be one of: {", ".join(OBJECTIVES)}')
        self.recipe, self.folder, self.device = recipe, folder, device
        self.weights_path = folder / 'weights.safetensors'
        self._checkpoint_path = folder / 'checkpoint.pt'
        self._objective = OBJECTIVES[recipe.objective]
        if bool(data) != bool(self._objective.real_share):
            raise StereoError(
                f'objective {recipe.objective} {"takes no" if data else "needs"} --data'
            )
        self._real = kitti.KittiCrops(data, (recipe.height, recipe.width)) if data else None
        torch.manual_seed(recipe.seed)
        self.model = create_model(recipe.model).to(device)
        for name, weight in self.model.named_parameters():
            weight.requires_grad_(name.split('.')[0] in self._objective.parts)
        layers.use_channels_last(self.model)
        self._learning = {n: w for n, w in self.model.named_parameters() if w.requires_grad}
        self._optimisers = make_optimisers(
            list(self._learning.values()), recipe.learning_rate, recipe.weight_decay
        )
        self._gradients = Gradients(
            functools.partial(self._objective.losses, self.model),
            list(self._learning.values()),
            self._mixed_precision(),
        )
        self.step, self._seconds = 0, 0.0
        self._inherited: dict[str, Tensor] = {}
        self._earlier: dict[str, Any] = {}
        if self._checkpoint_path.exists():
            self._resume()
        else:
            self._begin(start)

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

        recipe, objective = self.recipe, self._objective
        loader = torch.utils.data.DataLoader(
            SceneBatches(
                recipe, objective.render, objective.record, self._real, objective.real_share
            ),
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
            SummaryWriter(str(self.folder / 'logs'), purge_step=self.step + 1) as board,
            tqdm(total=recipe.steps, initial=self.step, unit='step', mininterval=1) as bar,
        ):
            for batch in loader:
                recent.append(self._learn(batch))
                bar.update()
                now = time.monotonic()
                self._seconds, last = self._seconds + now - last, now
                if self.step % _LOG_STEPS == 0 or self.step == recipe.steps:
                    means = {k: float(sum(r[k] for r in recent)) / len(recent) for k in recent[0]}
                    for name, value in means.items():
                        board.add_scalar(f'loss/{name}', value, self.step)
                    bar.set_postfix(means, refresh=False)
                    recent.clear()
                if stop.is_set() or now > deadline:
                    break
                if now - saved > _SAVE_SECONDS:
                    self._save()
                    saved = now

    def _learn(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        recipe = self.recipe
        losses = self._gradients(batch)
        remaining = (recipe.steps - self.step) / max(recipe.decay_share * recipe.steps, 1)
        share = min((self.step + 1) / _WARM_UP_STEPS, remaining, 1)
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
        if start is not None:
            self._inherited, self._earlier = weights.read(weights.locate(self.recipe.model, start))
        given = {name.split('.')[0] for name in self._inherited}
        if lacking := [part for part in self._objective.needs if part not in given]:
            raise StereoError(f'this recipe needs --start with trained {", ".join(lacking)}')
        try:
            self.model.load_state_dict(self.model.state_dict() | self._inherited)
        except RuntimeError as error:
            raise StereoError(f'{start} does not fit {self.recipe.model}') from error

    def _resume(self) -> None:
        path = self._checkpoint_path
        try:
            saved = torch.load(path, self.device, weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise StereoError(f'{path} is not a readable checkpoint') from error
        if saved.get('format_version') != CHECKPOINT_VERSION:
            raise StereoError(f'{path} is not a version {CHECKPOINT_VERSION} checkpoint')
        now = dataclasses.asdict(self.recipe)
        if changed := [f'{k}: {v}' for k, v in saved['recipe'].items() if now[k] != v]:
            raise StereoError(
                f'{path} is from another recipe ({", ".join(changed)}); choose another folder'
            )
        self._inherited, self._earlier = saved['model'], saved['earlier']
        self.model.load_state_dict(self.model.state_dict() | self._inherited)
        for optimiser, state in zip(self._optimisers, saved['optimisers'], strict=True):
            optimiser.load_state_dict(state)
        self.step, self._seconds = saved['step'], saved['seconds']

    def _save(self) -> None:
        # Parts that were never trained are left out, so that they can never run unnoticed.
        trained = {
            name: tensor
            for name, tensor in self.model.state_dict().items()
            if name in self._inherited or name.split('.')[0] in self._objective.parts
        }
        recipe = dataclasses.asdict(self.recipe)
        checkpoint = {
            'format_version': CHECKPOINT_VERSION,
            'recipe': recipe,
            'model': trained,
            'optimisers': [optimiser.state_dict() for optimiser in self._optimisers],
            'step': self.step,
            'seconds': self._seconds,
            'earlier': self._earlier,
        }
        with replacing(self._checkpoint_path) as temporary:
            torch.save(checkpoint, temporary)
        on_gpu = self.device.type == 'cuda'
        threads = torch.get_num_threads()
        stage = {
            'recipe': recipe,
            'data': str(self._real or 'generated scenes with procedural textures'),
            'steps_done': self.step,
            'minutes': round(self._seconds / 60, 1),
            'device': torch.cuda.get_device_name() if on_gpu else f'CPU, threads: {threads}',
        }
        record = {
            'model': self.recipe.model,
            'licence': kitti.LICENCE if self._real else self._earlier.get('licence', 'Apache-2.0'),
            'stages': [*self._earlier.get('stages', []), stage],
        }
        weights.write(self.weights_path, trained, record)
