"""Write a KITTI or EuRoC recording as a ROS 2 bag, with CameraInfo and static TF."""

import argparse

from st_stereo_ros.cli import common
from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import CalibrationSettings

EXAMPLE = '~/kitti/2011_09_26/2011_09_26_drive_0009_sync --output drive_0009'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    common.add_inputs(
        parser,
        'A KITTI or EuRoC folder, or any other one recording that `run` reads.',
    )
    common.add_output_options(parser, 'The folder that becomes the bag.')
    parser.add_argument(
        '--raw',
        action=argparse.BooleanOptionalAction,
        help='Name the topics image_raw, not image_rect. Default: decided from the recording.',
    )
    common.add_topic_options(parser)
    common.add_settings(parser, CalibrationSettings)


@common.interrupted_by_termination()
def run(options: argparse.Namespace) -> None:
    """Write the bag."""
    from st_stereo_ros.offline.convert import convert
    from st_stereo_ros.offline.destination import Destination
    from st_stereo_ros.offline.jobs import plan

    (paths, output), *others = plan(options.inputs, options.output)
    if others:
        raise StereoError('convert takes one recording at a time')
    source = common.open_input(paths, options)
    destination = Destination(output, options.overwrite)
    destination.check([*paths, *source.paths])
    print(convert(source, destination, options.raw))
