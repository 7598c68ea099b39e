"""Compare models by cross-validation, as the thesis does. The same command carries on."""

import argparse
from importlib.util import find_spec

from st_stereo_ros.cli import train
from st_stereo_ros.cli.common import print_table, user_path
from st_stereo_ros.errors import StereoError

EXAMPLE = 'thesis --data ~/kitti2015 --output runs/thesis --models leastereo sts-lf2i --seeds 3'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    train.add_recipe_options(parser)
    parser.add_argument(
        '--data', type=user_path, help='KITTI 2015 or FlyingThings3D. Default: generated video.'
    )
    parser.add_argument(
        '--models',
        nargs='+',
        help="The first is the baseline. Default: the thesis's nine, and sts-live.",
    )
    parser.add_argument('--folds', type=int, default=5, help='Default: 5.')
    parser.add_argument('--seeds', type=int, default=1, help='Runs of each fold. Default: 1.')
    parser.add_argument(
        '--start',
        default='general',
        help='LEAStereo weights to begin with. Default: general. sts-live takes its own.',
    )


def run(options: argparse.Namespace) -> None:
    """Do this process's share of the runs. Whichever process ends last writes the report."""
    if not (find_spec('scipy') and find_spec('matplotlib')):
        raise StereoError('crossval needs the thesis extra: pip install scipy matplotlib')
    recipe, device = train.prepare(options)

    from st_stereo_ros.evaluation.crossval import Study
    from st_stereo_ros.files import write_bytes
    from st_stereo_ros.offline.jobs import own_share
    from st_stereo_ros.training.experiment import MODELS
    from st_stereo_ros.training.splits import recipe_data

    study = Study(
        options.output,
        recipe,
        recipe_data(recipe, options.data),
        models=options.models or list(MODELS),
        folds=options.folds,
        seeds=options.seeds,
        start=options.start,
        device=device,
    )
    if not all(study.complete(study.runs[i]) for i in own_share(len(study.runs))):
        raise KeyboardInterrupt('run the same command again to carry on')
    if left := sum(not study.is_done(each) for each in study.runs):
        print(f'{left} runs are left to the other processes; the last one writes the report')
        return

    from st_stereo_ros.evaluation.comparison import Comparison
    from st_stereo_ros.evaluation.crossval_report import report

    comparison, path = Comparison(study), options.output / 'report.html'
    for title, table in comparison.tables().items():
        print(f'\n{title}')
        print_table(table)
    write_bytes(path, report(study, comparison).encode())
    print(f'\nreport in {path}')
