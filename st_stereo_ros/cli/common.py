"""Options and output that subcommands share."""

import argparse

from st_stereo_ros.settings import EstimatorSettings


def add_estimator_options(parser: argparse.ArgumentParser) -> None:
    """Add an option for each argument of `StereoEstimator`."""
    for setting in EstimatorSettings.describe():
        parser.add_argument(
            f'--{setting.name.replace("_", "-")}',
            type=type(setting.default),
            default=setting.default,
            choices=setting.choices or None,
            help=f'{setting.description} Default: {setting.default}.',
        )


def print_table(rows: list[dict[str, str]]) -> None:
    """Print rows as a Markdown table, with their keys as headings."""
    widths = {key: max(len(key), *(len(row[key]) for row in rows)) for key in rows[0]}
    for row in ({key: key for key in widths}, {k: '-' * n for k, n in widths.items()}, *rows):
        print('|', ' | '.join(row[key].ljust(width) for key, width in widths.items()), '|')
