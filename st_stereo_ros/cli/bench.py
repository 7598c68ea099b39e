"""Time the estimator, the interpolator, the node and the other paths on this machine."""

import argparse
import dataclasses
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from st_stereo_ros.cli.common import add_estimator_options, parse_size, print_table, user_path
from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import EstimatorSettings

if TYPE_CHECKING:
    from st_stereo_ros.data.recording import StereoFrame

EXAMPLE = '--parts all --sizes 1242x375 --quality fast'
_PARTS = ('estimator', 'interpolator', 'bag', 'node', 'thesis')
_FRAMES, _SMALLEST = 4, 32
_THESIS_ON_CPU = (384, 192), 96  # The size and the range; KITTI's would take a quarter of an hour.
Tables = Iterator[tuple[str, list[dict[str, str]]]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    parser.add_argument(
        '--parts',
        nargs='+',
        choices=(*_PARTS, 'all'),
        default=_PARTS[:1],
        help='What to time. Default: estimator. Bag, node and thesis use the first size. '
        'The interpolator always has its general weights.',
    )
    parser.add_argument(
        '--stages', action='store_true', help='Time each stage too, at the first size.'
    )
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
    """Print the tables of each part."""
    if options.repeats < 1:
        raise StereoError('--repeats must be at least 1')
    settings = EstimatorSettings(**EstimatorSettings.pick(options))
    everything = 'all' in options.parts
    bench = _Bench(settings, _clips(options), options.repeats, options.stages or everything)
    for part in _PARTS if everything else dict.fromkeys(options.parts):
        try:
            for title, rows in getattr(bench, part)():
                print(f'\n{title}\n')
                print_table(rows)
        except ModuleNotFoundError as error:
            if not everything:
                raise StereoError(f'timing the {part} needs the module {error.name}') from error
            print(f'\nNot timed: the {part}, which needs the module {error.name}')


def _clips(options: argparse.Namespace) -> list[list['StereoFrame']]:
    from st_stereo_ros.data.recording import StereoFrame
    from st_stereo_ros.data.synthetic.drive import GeneratedDrive

    if not options.source:
        sizes = [parse_size(text) for text in options.sizes]
        if min(map(min, sizes)) < _SMALLEST:
            raise StereoError(f'each side must be {_SMALLEST} px or more')
        return [list(itertools.islice(GeneratedDrive(size), _FRAMES)) for size in sizes]
    from st_stereo_ros.data.sources import open_source  # GPU hosts may lack the bag reader.
    from st_stereo_ros.geometry.calibration import Rectifier, StereoCalibration
    from st_stereo_ros.offline.raw import is_raw

    source = open_source((user_path(options.source),))
    if {'bag', 'node'}.intersection(options.parts):
        source.require_calibration()
    if not (frames := list(itertools.islice(source, _FRAMES))):
        raise StereoError(f'{options.source} has no left and right frames that pair')
    if is_raw(source, None):
        size = frames[0].left.shape[1], frames[0].left.shape[0]
        rectify = Rectifier(frames[0].calibration, size)
        calibration = StereoCalibration.from_rig(frames[0].calibration.rig(size), size)
        frames = [StereoFrame(f.stamp, *rectify(f.left, f.right), calibration) for f in frames]
    return [frames]


@dataclasses.dataclass
class _Bench:
    settings: EstimatorSettings
    clips: list[list['StereoFrame']]
    repeats: int
    stages: bool

    def estimator(self) -> Tables:
        from st_stereo_ros import StereoEstimator
        from st_stereo_ros.evaluation import speed
        from st_stereo_ros.evaluation.sgbm import TunedSgbm

        ours = StereoEstimator(**dataclasses.asdict(self.settings))
        peer, clips = TunedSgbm(ours.settings.disparity_range), map(speed.stereo_pairs, self.clips)
        methods: dict = {self.settings.model: ours, 'SGBM': peer}
        rows = [
            speed.against_peer(methods, pairs, self.repeats, ours.settings.device)
            for pairs in clips
        ]
        yield str(ours), rows
        if self.stages:
            pairs = speed.stereo_pairs(self.clips[0])
            yield 'Its stages', speed.estimator_stages(ours.settings, pairs, self.repeats)

    def interpolator(self) -> Tables:
        from st_stereo_ros import FrameInterpolator
        from st_stereo_ros.evaluation import speed
        from st_stereo_ros.evaluation.interpolation import dis_middle

        chosen = self.settings
        ours = FrameInterpolator(
            chosen.quality, chosen.device, compile_kernels=chosen.compile_kernels
        )
        methods: dict = {'dain-live': ours, 'DIS': dis_middle}
        clips = [speed.consecutive_pairs(clip) for clip in self.clips]
        rows = [
            speed.against_peer(methods, pairs, self.repeats, ours.settings.device)
            for pairs in clips
        ]
        yield str(ours), rows
        if self.stages:
            yield 'Its stages', speed.interpolator_stages(ours.settings, clips[0], self.repeats)

    def bag(self) -> Tables:
        from st_stereo_ros.offline.bench import pairs_per_second

        before = self._estimator_milliseconds()
        rate = pairs_per_second(self.settings, self.clips[0], 2 * self.repeats)
        alone = 2000 / (before + self._estimator_milliseconds())
        figures = {'Pairs a second': rate, "The estimator's": alone, 'Share': rate / alone}
        yield 'From bag to bag', [{name: f'{value:.2f}' for name, value in figures.items()}]

    def node(self) -> Tables:
        from st_stereo_ros.nodes.bench import RATE, measure

        found = measure(self.settings, self.clips[0], self.repeats)
        figures = {
            'Image published to points2 received, ms': f'{1000 * found["latency"]:.1f}',
            'The estimator alone, ms': f'{1000 * found["estimator"]:.1f}',
            f'Pairs answered at {RATE} Hz': f'{found["answered"]:.0%}',
            'Start to first depth with a warm cache, s': f'{found["warm"]:.1f}',
            'The same with an empty one, s': f'{found["cold"]:.1f}',
            'Peak memory, MB': f'{found["megabytes"]:.0f}',
        }
        yield 'stereo_node', [{'Measure': key, 'Value': text} for key, text in figures.items()]

    def thesis(self) -> Tables:
        from st_stereo_ros.data.synthetic.drive import GeneratedDrive
        from st_stereo_ros.evaluation import speed, speed_thesis
        from st_stereo_ros.runtime import choose_device

        device, frames = choose_device(self.settings.device), self.clips[0]
        size, reach = frames[0].left.shape[:2], self.settings.disparity_range
        reach += -reach % 24
        rows = speed_thesis.first_convolution(size, device, reach)
        yield f'At {size[1]}x{size[0]} and a range of {reach}, on {device}', rows
        if device.type == 'cpu' and size[0] * size[1] > 384 * 192:
            small, reach = _THESIS_ON_CPU
            size, frames = small[::-1], list(GeneratedDrive(small, frames=2))
        rows = speed_thesis.models(speed.stereo_pairs(frames), device, reach)
        yield f'At {size[1]}x{size[0]} and a range of {reach}, on {device}', rows

    def _estimator_milliseconds(self) -> float:
        from st_stereo_ros import StereoEstimator
        from st_stereo_ros.evaluation import speed

        ours = StereoEstimator(**dataclasses.asdict(self.settings))
        pairs = speed.stereo_pairs(self.clips[0])
        return speed.median_milliseconds([ours], pairs, self.repeats)[0]
