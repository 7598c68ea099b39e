"""Score stereo or interpolation on public benchmarks beside a baseline, or try its safety."""

import argparse
import json
from pathlib import Path

from st_stereo_ros.cli.common import add_estimator_options, print_table
from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import EstimatorSettings, InterpolatorSettings

EXAMPLE = '~/data/kitti2015 ~/data/MiddEval3 --quality fast'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    parser.add_argument('folders', nargs='*', type=Path, help='Benchmarks, or folders of them.')
    parser.add_argument(
        '--split',
        type=Path,
        help='A file that names the scenes to score. Default: val.txt, if any.',
    )
    parser.add_argument(
        '--frames',
        type=int,
        default=20,
        help='Pairs from the start of each clip or frame sequence. Default: %(default)s.',
    )
    parser.add_argument(
        '--no-cuts', action='store_true', help='Skip scene cuts, which cost two pairs a scene.'
    )
    parser.add_argument('--maps', type=Path, metavar='FOLDER', help='Draw error maps there.')
    parser.add_argument('--overwrite', action='store_true', help='Replace maps that exist.')
    parser.add_argument(
        '--safety', action='store_true', help='Add the safety trials, which need no folder.'
    )
    parser.add_argument(
        '--safety-scenes',
        type=int,
        default=4,
        help='Scenes of each set in those trials. Default: %(default)s.',
    )
    parser.add_argument(
        '--drift-frames',
        type=int,
        default=1000,
        help='Frames in each of their three long runs. Default: %(default)s.',
    )
    parser.add_argument(
        '--interpolation',
        action='store_true',
        help='Score interpolation, on Middlebury, UCF101, Vimeo90K, TartanAir or any folder of '
        'frames. This is the default for --model dain-live.',
    )
    parser.add_argument(
        '--ablations', action='store_true', help='Add hard projection and bilinear warping to it.'
    )
    parser.add_argument('--json', action='store_true', help='Print JSON, with every scene.')
    add_estimator_options(parser)


def run(options: argparse.Namespace) -> None:
    """Print the report."""
    from st_stereo_ros import StereoEstimator
    from st_stereo_ros.data.benchmarks import find_benchmarks
    from st_stereo_ros.evaluation.accuracy import score_benchmark
    from st_stereo_ros.evaluation.maps import check_map_paths
    from st_stereo_ros.evaluation.tables import benchmark_tables, safety_tables

    for name, least in {'frames': 2, 'safety_scenes': 1, 'drift_frames': 1}.items():
        if (value := getattr(options, name)) < least:
            raise StereoError(f'--{name.replace("_", "-")} must be at least {least}, not {value}')
    if options.interpolation or options.ablations or options.model == 'dain-live':
        _interpolation(options)
        return
    if not options.folders and (options.maps or options.split or not options.safety):
        raise StereoError('name a folder of benchmarks; only --safety works without one')
    benchmarks = [
        benchmark
        for folder in options.folders
        for benchmark in find_benchmarks(folder, options.split, options.frames)
    ]
    if options.maps:
        check_map_paths(options.maps, benchmarks, options.overwrite)
    estimator = StereoEstimator(**EstimatorSettings.pick(options))
    scores = [score_benchmark(b, estimator, not options.no_cuts, options.maps) for b in benchmarks]
    report: dict[str, object] = {'model': str(estimator), 'benchmarks': scores}
    tables = benchmark_tables(scores)
    if options.safety:
        from st_stereo_ros.evaluation.safety import safety_report

        safety = safety_report(estimator, benchmarks, options.safety_scenes, options.drift_frames)
        report['safety'] = safety
        tables |= safety_tables(safety)
    _print(report, tables, options.json)


def _interpolation(options: argparse.Namespace) -> None:
    from st_stereo_ros.data.triplets import find_triplets
    from st_stereo_ros.evaluation.interpolation import interpolation_report, interpolation_tables

    if options.model not in ('dain-live', EstimatorSettings.model):
        raise StereoError(f'interpolation is scored for dain-live only, not {options.model}')
    if not options.folders or options.maps or options.split or options.safety:
        raise StereoError('interpolation needs a folder, and has no --maps, --split or --safety')
    sets = [each for folder in options.folders for each in find_triplets(folder, options.frames)]
    settings = InterpolatorSettings(**InterpolatorSettings.pick(options))
    report = interpolation_report(sets, settings, options.ablations)
    _print(report, interpolation_tables(report), options.json)


def _print(report: dict, tables: dict[str, list[dict[str, str]]], as_json: bool) -> None:
    if as_json:
        plain = json.loads(json.dumps(report), parse_constant=lambda _: None)  # JSON has no NaN.
        print(json.dumps(plain, indent=1))
        return
    print(report['model'])
    for title, rows in tables.items():
        if rows:
            print(f'\n{title}\n')
            print_table(rows)
