"""Score the model and tuned SGBM on KITTI, Middlebury or ETH3D."""

import argparse
import json
from pathlib import Path

from st_stereo_ros.cli.common import add_estimator_options, print_table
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
    parser.add_argument('--json', action='store_true', help='Print JSON, with every scene.')
    add_estimator_options(parser)


def run(options: argparse.Namespace) -> None:
    """Print one row for each benchmark and method."""
    from st_stereo_ros import StereoEstimator
    from st_stereo_ros.data.benchmarks import find_benchmarks
    from st_stereo_ros.evaluation.accuracy import mean_scores, score_benchmark

    benchmarks = [b for folder in options.folders for b in find_benchmarks(folder, options.split)]
    estimator = StereoEstimator(**EstimatorSettings.pick(options))
    rows, report = [], []
    for benchmark in benchmarks:
        scores = score_benchmark(benchmark, estimator)
        means = {method: mean_scores(scenes) for method, scenes in scores.items()}
        metric, peer = benchmark.metric, means['SGBM'][benchmark.metric]
        report.append({'name': benchmark.name, 'metric': metric, 'mean': means, 'scenes': scores})
        rows += [
            {
                'Set': benchmark.name,
                'Method': method,
                'Measure': metric,
                'Error %': f'{mean[metric]:.2f}',
                'Of SGBM': f'{mean[metric] / peer:.2f}' if peer else '',
                'EPE px': f'{mean["EPE"]:.2f}',
                'Kept %': f'{mean["kept"]:.1f}',
                'Error of kept %': f'{mean["kept error"]:.2f}',
            }
            for method, mean in means.items()
        ]
    if options.json:
        plain = json.loads(json.dumps(report), parse_constant=lambda _: None)  # JSON has no NaN.
        print(json.dumps({'model': str(estimator), 'benchmarks': plain}, indent=1))
    else:
        print(f'{estimator}\n')
        print_table(rows)
