"""Train one stage from a recipe. The same command carries on where it stopped."""

import argparse
import math
from pathlib import Path

from st_stereo_ros.errors import StereoError

EXAMPLE = 'general-3-stereo --start general --output runs/more --minutes 60 --set seed=7'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    parser.add_argument('recipe', help='The name of a shipped recipe, or a YAML file.')
    parser.add_argument('--output', type=Path, required=True, help='The folder of this run.')
    parser.add_argument('--start', help='Weights to begin with: a shipped name or a file.')
    parser.add_argument('--data', type=Path, help='KITTI 2015, for the kitti recipe.')
    parser.add_argument('--minutes', type=float, default=math.inf, help='Stop after this long.')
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


def run(options: argparse.Namespace) -> None:
    """Train, and say where the weights are."""
    from st_stereo_ros.training.recipe import load_recipe

    if not options.minutes > 0 or (options.threads is not None and options.threads < 1):
        raise StereoError('--minutes and --threads must be above zero')
    recipe = load_recipe(options.recipe, dict(item.partition('=')[::2] for item in options.set))

    import cv2
    import torch

    from st_stereo_ros.runtime import choose_device
    from st_stereo_ros.training.trainer import Trainer

    cv2.setNumThreads(
        0
    )  # Crops are too small to share out, and its threads do not survive a fork.
    if options.threads:
        torch.set_num_threads(options.threads)
    trainer = Trainer(
        recipe, options.output, choose_device(options.device), options.start, options.data
    )
    done = trainer.run(options.minutes)
    print(f'step {trainer.step} of {recipe.steps}; weights in {trainer.weights_path}')
    if not done:
        print('run the same command again to carry on')
