"""Batches of generated scenes. Each depends only on the recipe and the step's number."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch

from st_stereo_ros.data.synthetic.layouts import random_scene
from st_stereo_ros.data.synthetic.scene import Scene
from st_stereo_ros.data.synthetic.sensor import random_sensors
from st_stereo_ros.training.recipe import Recipe

Sample = dict[str, np.ndarray]
UNKNOWABLE = 1e4  # The true disparity given to pixels that no model could match.
_GAP = 41  # Scenes between two uses of the same one.
_SCENES_PER_BANK = 1000


class SceneBatches(torch.utils.data.Dataset):
    """Renders each scene once and records it `recipe.reuse` times with different cameras."""

    def __init__(
        self,
        recipe: Recipe,
        render: Callable[[Scene], Sample],
        record: Callable[[Sample, np.random.Generator, int], Sample],
    ) -> None:
        self._recipe, self._record = recipe, record

        @functools.lru_cache(maxsize=(recipe.reuse - 1) * (_GAP + 1) * 2 + 1)
        def rendered(lane: int, number: int) -> Sample:
            rng = np.random.default_rng((recipe.seed, 0, lane, number))
            scene = random_scene(rng, (recipe.height, recipe.width), intruders=0.08)
            # With one set of textures, a deep network would learn them by heart.
            textures = (recipe.seed * 1000 + lane) * 1000 + number // _SCENES_PER_BANK + 1
            return render(dataclasses.replace(scene, textures=textures))

        self._rendered = rendered

    def __getitem__(self, step: int) -> dict[str, Any]:
        recipe = self._recipe
        # A loader deals steps to its workers in turn, so each lane stays in one worker's cache.
        turn, lane = divmod(step, max(recipe.workers, 1))
        rng = np.random.default_rng((recipe.seed, 1, step))
        samples = []
        for position in range(turn * recipe.batch, (turn + 1) * recipe.batch):
            newest, use = divmod(position, recipe.reuse)
            gap = min(
                1 + newest // recipe.reuse, _GAP
            )  # Short at first, so that a run starts soon.
            samples.append(self._record(self._rendered(lane, abs(newest - use * gap)), rng, use))
        batch = torch.utils.data.default_collate(samples)
        if 'disparity' not in batch:
            return batch
        truth = batch['disparity'].numpy()[..., ::8, ::8]
        needed = np.quantile(truth * (truth < 200), 0.97) + 8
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
    spoil(radiance, truth, rng)
    left, right = (s.record(view, rng)[None] for s, view in zip(sensors, radiance, strict=True))
    return {'left': left, 'right': right, 'disparity': truth}


def spoil(radiance: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> None:
    """Now and then smudge or cover a lens, or mismatch the 2xHxW views, in place."""
    height, width = radiance.shape[1:]
    chance = rng.random()
    if chance < 0.15:
        y, x = rng.integers(height), rng.integers(width)
        patch = radiance[1, y : y + rng.integers(10, 50), x : x + rng.integers(10, 70)]
        patch += (patch.mean() - patch) * rng.uniform(0.6, 1)
    elif chance < 0.162:
        covered = [slice(0, 1), slice(1, 2), slice(0, 2)][rng.integers(3)]
        radiance[covered] = radiance.mean() * rng.uniform(0, 1.5)
        truth[:] = UNKNOWABLE
    elif chance < 0.174:
        radiance[1] = np.roll(radiance[1, ::-1], rng.integers(width), 1)
        truth[:] = UNKNOWABLE
    elif chance < 0.195:  # A finger or a leaf, out of focus, over a part of one lens.
        side, cover = rng.integers(2), np.zeros((height, width), np.float32)
        centre = int(rng.integers(width)), int(rng.integers(height))
        cv2.circle(cover, centre, int(rng.uniform(0.15, 0.7) * height), (1,), -1)
        cover = cv2.blur(cover, (int(rng.integers(5, 60)),) * 2)
        radiance[side] += cover * (radiance.mean() * rng.uniform(0, 1) - radiance[side])
        if not side:
            truth[:, cover > 0.97] = UNKNOWABLE
