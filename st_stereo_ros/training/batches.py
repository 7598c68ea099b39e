"""Batches of generated scenes. Each depends only on the recipe and the step's number."""

import dataclasses
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch

from st_stereo_ros.data.synthetic.layouts import random_scene
from st_stereo_ros.data.synthetic.scene import Scene
from st_stereo_ros.data.synthetic.sensor import random_sensors
from st_stereo_ros.training.faults import spoil
from st_stereo_ros.training.recipe import Recipe

Sample = dict[str, np.ndarray]
_GAP = 41  # Scenes between two uses of the same one.
_SCENES_PER_BANK = 1000


class SceneBatches(torch.utils.data.Dataset):
    """Renders each scene once and records it `recipe.reuse` times with different cameras."""

    def __init__(
        self,
        recipe: Recipe,
        render: Callable[[Scene], Sample] | None,
        record: Callable[[Sample, np.random.Generator, int], Sample] | None,
        real: Callable[[np.random.Generator], Sample] | None = None,
        real_share: float = 0,
    ) -> None:
        assert render and record, 'this objective learns from a split'
        self._recipe, self._record = recipe, record
        self._real, self._real_share = real, real_share
        self._render = render
        self._kept: dict[tuple[int, int], Sample] = {}

    def _rendered(self, lane: int, number: int) -> Sample:
        """Render a scene, or recall it. The oldest, whose uses are over, are forgotten."""
        recipe = self._recipe
        if (lane, number) not in self._kept:
            rng = np.random.default_rng((recipe.seed, 0, lane, number))
            scene = random_scene(rng, (recipe.height, recipe.width), intruders=0.04)
            # With one set of textures, a deep network would learn them by heart.
            textures = (recipe.seed * 1000 + lane) * 1000 + number // _SCENES_PER_BANK + 1
            self._kept[lane, number] = self._render(dataclasses.replace(scene, textures=textures))
            if len(self._kept) > recipe.reuse * (_GAP + 1):
                del self._kept[min(self._kept.keys() - {(lane, number)})]
        return self._kept[lane, number]

    def __getitem__(self, step: int) -> dict[str, Any]:
        recipe = self._recipe
        # A loader deals steps to its workers in turn, so each lane stays in one worker's cache.
        turn, lane = divmod(step, max(recipe.workers, 1))
        rng = np.random.default_rng((recipe.seed, 1, step))
        samples = []
        for position in range(turn * recipe.batch, (turn + 1) * recipe.batch):
            if self._real and rng.random() < self._real_share:
                samples.append(self._real(rng))
                continue
            newest, use = divmod(position, recipe.reuse)
            gap = min(
                1 + newest // recipe.reuse, _GAP
            )  # Short at first, so that a run starts soon.
            samples.append(self._record(self._rendered(lane, abs(newest - use * gap)), rng, use))
        batch = torch.utils.data.default_collate(samples)
        if 'disparity' not in batch:
            return batch
        truth = batch['disparity'].numpy()[..., ::8, ::8]
        needed = np.quantile(truth * (truth < 200), 0.95) + 8
        # Too short a range teaches the model to doubt what is nearer than it can search.
        spare = rng.choice([-1, 0, 1], p=[0.12, 0.7, 0.18])
        return batch | {'disparity_range': 64 * int(np.clip(np.ceil(needed / 64) + spare, 1, 3))}


def grey(radiance: np.ndarray) -> np.ndarray:
    """Return the luminance of HxWx3 RGB."""
    return cv2.cvtColor(radiance, cv2.COLOR_RGB2GRAY)


def render_pair(scene: Scene) -> Sample:
    """Render both views at time zero, each with its disparity."""
    views = scene.view(), scene.view(right=True)
    return {
        'radiance': np.stack([grey(view.radiance) for view in views]),
        'disparity': np.stack([view.disparity for view in views]),
    }


def record_pair(rendered: Sample, rng: np.random.Generator, use: int) -> Sample:
    """Record a pair; on every second use in a mirror, where the cameras change places."""
    radiance, disparity = rendered['radiance'], rendered['disparity']
    if use % 2:
        radiance, disparity = radiance[::-1, :, ::-1], disparity[::-1, :, ::-1]
    if rng.random() < 0.1:
        radiance, disparity = radiance[:, ::-1], disparity[:, ::-1]
    radiance, truth = radiance.copy(), disparity[:1].copy()
    sensors = random_sensors(rng, radiance.mean())
    spoil(radiance[None], truth, rng)
    left, right = (s.record(view, rng)[None] for s, view in zip(sensors, radiance, strict=True))
    return {'left': left, 'right': right, 'disparity': truth}
