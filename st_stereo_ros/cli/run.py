"""Turn bags, folders, images or videos into disparity, depth and clouds, without ROS."""

import argparse
import dataclasses
from pathlib import Path

from st_stereo_ros.cli import common
from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import StereoNodeSettings

EXAMPLE = 'drive.bag --output depth --format bag video'
_FILE_FORMATS = {'.png': 'png', '.pfm': 'pfm', '.ply': 'ply'} | dict.fromkeys(
    ('.mp4', '.mkv', '.avi'), 'video'
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    common.add_inputs(
        parser,
        'Bags, KITTI or EuRoC folders, or side-by-side videos; or a left and a right image, '
        'or folders of them.',
    )
    common.add_output_options(
        parser, f'A folder; or one file that ends in {", ".join(_FILE_FORMATS)}.'
    )
    parser.add_argument(
        '--format',
        nargs='+',
        action='extend',
        choices=('bag', 'png', 'pfm', 'depth', 'ply', 'video'),
        metavar='FORMAT',
        help="Any of: bag (the node's topics), png (KITTI disparity), pfm (disparity), depth (PFM "
        "in metres), ply, video. Default: as a file's suffix says, otherwise bag.",
    )
    parser.add_argument('--topics', nargs='+', default=[], help="The bag's topics. Default: all.")
    parser.add_argument('--dense', action='store_true', help='Keep invalid pixels in png and pfm.')
    common.add_topic_options(parser)
    group = parser.add_argument_group("the stereo node's parameters")
    common.add_settings(group, StereoNodeSettings, without=('rectify', 'queue_size'))
    group.add_argument(
        '--rectify',
        dest='raw',
        action=argparse.BooleanOptionalAction,
        help='Rectify the images, which are raw. Default: decided for each recording.',
    )


@common.interrupted_by_termination()
def run(options: argparse.Namespace) -> None:
    """Work through this process's share of the inputs. A bad one does not stop the others."""
    from st_stereo_ros.offline import jobs
    from st_stereo_ros.offline.destination import Destination

    settings = StereoNodeSettings(**StereoNodeSettings.pick(options))
    planned = jobs.plan(options.inputs, options.output)
    formats, is_file = _formats(options.output, options.format, len(planned))
    if options.topics and 'bag' not in formats:
        raise StereoError('--topics is for --format bag')
    tolerance = round(settings.approximate_sync_tolerance_seconds * 1e9) or None
    share, failed, depth = jobs.own_share(len(planned)), [], None
    for paths, output in (planned[number] for number in share):
        try:
            destination = Destination(output, options.overwrite, is_file)
            destination.check(options.inputs)
            source = common.open_input(
                paths, options, tolerance if settings.approximate_sync else 0
            )
            destination.check(source.paths)
            if depth is None:  # Only now, so that a mistake is reported before torch loads.
                from st_stereo_ros.offline.depth import DepthRun

                own = dataclasses.replace(settings, device=jobs.own_device(settings.device))
                depth = DepthRun(own, formats, options.topics, options.dense, options.raw)
            print(depth(source, destination), flush=True)
        except (StereoError, OSError) as error:
            if len(planned) == 1:
                raise
            common.print_error(f'{paths[0]}: {error}')
            failed.append(str(paths[0]))
    if failed:
        raise StereoError(f'{len(failed)} of {len(share)} inputs failed: {", ".join(failed)}')


def _formats(output: Path, asked: list[str] | None, recordings: int) -> tuple[list[str], bool]:
    """Return the formats, and whether the output is one file."""
    suffix = output.suffix.lower()
    if output.is_dir() or suffix not in (*_FILE_FORMATS, '.bag', '.db3', '.mcap'):
        return asked or ['bag'], False
    if suffix not in _FILE_FORMATS:
        raise StereoError(f'a bag is written as a folder; leave {suffix} out of --output')
    fitting = [[_FILE_FORMATS[suffix]], *[['depth']] * (suffix == '.pfm')]
    if recordings > 1 or (asked and asked not in fitting):
        raise StereoError(f'{output} can hold one input as {fitting[0][0]}; name a folder instead')
    return asked or fitting[0], True
