"""Time the model, history included, beside tuned SGBM."""

import argparse
import itertools
from collections.abc import Iterable

from st_stereo_ros.cli.common import add_estimator_options, parse_size, print_table
from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import EstimatorSettings

EXAMPLE = '--sizes 1242x375 --quality fast'
_FRAMES = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    inputs = parser.add_mutually_exclusive_group()
    inputs.add_argument(
        '--sizes',
        nargs='+',
        default=['1242x375', '640x480', '1280x720'],
        metavar='WxH',
        help='Sizes of generated frames. Default: 1242x375 640x480 1280x720.',
    )
    inputs.add_argument('--source', help='Time the start of this bag or drive folder instead.')
    parser.add_argument('--repeats', type=int, default=30, help='Timed frames. Default: 30.')
    add_estimator_options(parser)


def run(options: argparse.Namespace) -> None:
    """Print one row for each size."""
    from st_stereo_ros import StereoEstimator
    from st_stereo_ros.data.recording import StereoFrame
    from st_stereo_ros.data.synthetic.drive import GeneratedDrive
    from st_stereo_ros.evaluation.sgbm import TunedSgbm
    from st_stereo_ros.evaluation.speed import median_milliseconds

    if options.repeats < 1:
        raise StereoError('--repeats must be at least 1')
    sizes = [parse_size(text) for text in options.sizes]
    estimator = StereoEstimator(**EstimatorSettings.pick(options))
    methods = estimator, TunedSgbm(estimator.settings.disparity_range)
    recordings: Iterable[Iterable[StereoFrame]] = map(GeneratedDrive, sizes)
    if options.source:  # GPU hosts may lack the bag reader.
        from st_stereo_ros.data.sources import open_recording

        recordings = [open_recording(options.source)]
    rows = []
    for recording in recordings:
        frames = list(itertools.islice(recording, _FRAMES))
        if not frames:
            raise StereoError(f'{options.source} has no left and right frames that pair')
        ours, peer = median_milliseconds(methods, frames, options.repeats)
        rows.append(
            {
                'Size': f'{frames[0].left.shape[1]}x{frames[0].left.shape[0]}',
                f'{options.model} ms': f'{ours:.1f}',
                'SGBM ms': f'{peer:.1f}',
                'Of SGBM': f'{ours / peer:.2f}',
            }
        )
    print(f'{estimator}\n')
    print_table(rows)
