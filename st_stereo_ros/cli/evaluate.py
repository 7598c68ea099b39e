"""Score the model and tuned SGBM on KITTI, Middlebury, ETH3D or TartanAir."""

import argparse
import json
from pathlib import Path

from st_stereo_ros.cli.common import add_estimator_options, print_table
from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import EstimatorSettings

EXAMPLE = '~/data/kitti2015 ~/data/MiddEval3 --quality fast'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    parser.add_argument('folders', nargs='+', type=Path, help='Benchmarks, or folders of them.')
    parser.add_argument(
        '--split',
        type=Path,
        help='A file that names the scenes to score. Default: val.txt, if any.',
    )
    parser.add_argument(
        '--frames',
        type=int,
        default=20,
        help='Pairs from the start of each odometry or TartanAir clip. Default: %(default)s.',
    )
    parser.add_argument(
        '--no-cuts', action='store_true', help='Skip scene cuts, which cost two pairs a scene.'
    )
    parser.add_argument('--maps', type=Path, metavar='FOLDER', help='Draw error maps there.')
    parser.add_argument('--overwrite', action='store_true', help='Replace maps that exist.')
    parser.add_argument('--json', action='store_true', help='Print JSON, with every scene.')
    add_estimator_options(parser)


def run(options: argparse.Namespace) -> None:
    """Print the report."""
    from st_stereo_ros import StereoEstimator
    from st_stereo_ros.data.benchmarks import find_benchmarks
    from st_stereo_ros.evaluation.accuracy import score_benchmark
    from st_stereo_ros.evaluation.maps import check_map_paths
    from st_stereo_ros.evaluation.tables import benchmark_tables

    if options.frames < 2:
        raise StereoError(f'--frames must be at least 2, not {options.frames}')
    benchmarks = [
        benchmark
        for folder in options.folders
        for benchmark in find_benchmarks(folder, options.split, options.frames)
    ]
    if options.maps:
        check_map_paths(options.maps, benchmarks, options.overwrite)
    estimator = StereoEstimator(**EstimatorSettings.pick(options))
    scores = [score_benchmark(b, estimator, not options.no_cuts, options.maps) for b in benchmarks]
    report, tables = {'model': str(estimator), 'benchmarks': scores}, benchmark_tables(scores)
    if options.json:
        plain = json.loads(json.dumps(report), parse_constant=lambda _: None)  # JSON has no NaN.
        print(json.dumps(plain, indent=1))
        return
    print(estimator)
    for title, rows in tables.items():
        if rows:
            print(f'\n{title}\n')
            print_table(rows)
