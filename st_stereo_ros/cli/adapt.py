"""Fine-tune quality `fast` on your own recordings, with no ground truth."""

import argparse
import math

from st_stereo_ros.cli import common
from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import CalibrationSettings, PipelineSettings

EXAMPLE = 'drive.bag --output mine.safetensors --minutes 10'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    parser.add_argument(
        'inputs', nargs='+', type=common.user_path, metavar='INPUT', help='Whatever `run` takes.'
    )
    common.add_output_options(parser, 'The weights file, written only if the weights improve.')
    parser.add_argument('--minutes', type=float, default=10, help='The time budget. Default: 10.')
    parser.add_argument(
        '--rectify',
        dest='raw',
        action=argparse.BooleanOptionalAction,
        help='Whether the images are raw. Default: decided for each recording.',
    )
    common.add_topic_options(parser)
    group = parser.add_argument_group('as the stereo node will have them')
    unused = 'quality', 'rectify', 'compile_kernels', 'min_depth', 'max_depth'
    common.add_settings(group, PipelineSettings, without=unused)
    common.add_settings(group, CalibrationSettings)


@common.interrupted_by_termination()
def run(options: argparse.Namespace) -> None:
    """Adapt to all of the inputs together."""
    from st_stereo_ros.offline import jobs
    from st_stereo_ros.offline.destination import Destination

    if not 0 < options.minutes < math.inf:
        raise StereoError(f'--minutes must be a number above zero, not {options.minutes:g}')
    settings = PipelineSettings(**PipelineSettings.pick(options))
    destination = Destination(options.output, options.overwrite, is_file=True)
    destination.check(options.inputs)
    planned = jobs.plan(options.inputs, options.output)
    sources = [common.open_input(paths, options) for paths, _ in planned]
    from st_stereo_ros.offline.adapt import Adaptation  # Mistakes are reported before torch loads.

    print(Adaptation(settings, 60 * options.minutes, _report, options.raw)(sources, destination))


def _report(before: dict[str, float], after: dict[str, float]) -> None:
    heading = 'held-back pixels, %'
    common.print_table(
        [{heading: k, 'before': f'{v:.2f}', 'after': f'{after[k]:.2f}'} for k, v in before.items()]
    )
