"""Train one stage from a recipe. The same command carries on where it stopped."""

import argparse
import contextlib
import math
import os
from typing import TYPE_CHECKING

from st_stereo_ros.cli.common import user_path
from st_stereo_ros.errors import StereoError

if TYPE_CHECKING:
    import torch

    from st_stereo_ros.training.recipe import Recipe

EXAMPLE = 'general-3-stereo --start general --output runs/more --minutes 60 --set seed=7'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    add_recipe_options(parser)
    parser.add_argument('--start', help='Weights to begin with: a shipped name or a file.')
    parser.add_argument(
        '--data', type=user_path, help='KITTI 2015; for the thesis recipe, FlyingThings3D too.'
    )
    parser.add_argument('--minutes', type=float, default=math.inf, help='Stop after this long.')


def add_recipe_options(parser: argparse.ArgumentParser) -> None:
    """Add what `prepare` reads, and --output."""
    parser.add_argument('recipe', help='The name of a shipped recipe, or a YAML file.')
    parser.add_argument('--output', type=user_path, required=True, help='The folder of this run.')
    parser.add_argument('--device', default='auto', help='One of auto, cpu, cuda and cuda:N.')
    parser.add_argument('--threads', type=int, help='CPU threads. Use 1 on a busy machine.')
    parser.add_argument(
        '--set',
        nargs='+',
        action='extend',
        default=[],
        metavar='FIELD=VALUE',
        help='Change the recipe.',
    )


def prepare(options: argparse.Namespace) -> tuple['Recipe', 'torch.device']:
    """Set the threads, and return the recipe and this process's device."""
    from st_stereo_ros.training.recipe import load_recipe

    if options.threads is not None and options.threads < 1:
        raise StereoError('--threads must be above zero')
    recipe = load_recipe(options.recipe, dict(item.partition('=')[::2] for item in options.set))

    import cv2
    import torch

    from st_stereo_ros.offline.jobs import own_device
    from st_stereo_ros.runtime import choose_device

    # Crops are too small to share out, and OpenCV's threads do not survive a fork.
    cv2.setNumThreads(0)
    if options.threads:
        torch.set_num_threads(options.threads)
    device = choose_device(own_device(options.device))
    if device.type == 'cuda':
        torch.cuda.set_device(device.index or 0)
    return recipe, device


def run(options: argparse.Namespace) -> None:
    """Train, and say where the weights are."""
    if not options.minutes > 0:
        raise StereoError('--minutes must be above zero')
    recipe, device = prepare(options)

    from st_stereo_ros.training import processes

    launched = {'RANK', 'WORLD_SIZE', 'MASTER_ADDR', 'MASTER_PORT'} <= os.environ.keys()
    with processes.joined(device) if launched else contextlib.nullcontext():
        _train(recipe, device, options)


def _train(recipe: 'Recipe', device: 'torch.device', options: argparse.Namespace) -> None:
    from st_stereo_ros.training import processes
    from st_stereo_ros.training.trainer import Trainer

    trainer = Trainer(recipe, options.output, device, options.start, options.data)
    done = trainer.run(options.minutes)
    if processes.rank() == 0:
        print(f'step {trainer.step} of {recipe.steps}; weights in {trainer.weights_path}')
        if not done:
            print('run the same command again to carry on')
