"""Write the model as ONNX, with its history as inputs and outputs, checked against torch."""

import argparse

from st_stereo_ros.cli import common
from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import EstimatorSettings

EXAMPLE = '--size 1280x720 --quality fast --output stereo.onnx'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    common.add_output_options(parser, 'NAME.onnx. The graph for a first pair is NAME.first.onnx.')
    parser.add_argument(
        '--size', default='1242x375', metavar='WxH', help='Of the images. Default: 1242x375.'
    )
    unused = ('quality', 'device', 'compile_kernels', 'confidence_threshold')
    common.add_settings(parser, EstimatorSettings, without=unused)
    parser.add_argument(
        '--quality', choices=('fast', 'accurate'), default='fast', help='Default: fast.'
    )


@common.interrupted_by_termination()
def run(options: argparse.Namespace) -> None:
    """Write the two graphs."""
    from st_stereo_ros.offline.destination import Destination
    from st_stereo_ros.offline.export import export, first_pair_path

    if options.output.suffix != '.onnx':
        raise StereoError(f'--output must end in .onnx, not {options.output.name!r}')
    for path in (options.output, first_pair_path(options.output)):
        Destination(path, options.overwrite, is_file=True).check()
    settings = EstimatorSettings(**EstimatorSettings.pick(options))
    print(export(settings, common.parse_size(options.size), options.output))
