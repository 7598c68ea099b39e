"""Options and output that subcommands share."""

import argparse
import contextlib
import os
import re
import signal
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import CalibrationSettings, EstimatorSettings, Settings

if TYPE_CHECKING:
    from st_stereo_ros.data.recording import Source


def add_settings(
    parser: argparse._ActionsContainer, settings: type[Settings], without: Collection[str] = ()
) -> None:
    """Add an option for each setting. Those in `without` keep their defaults."""
    for setting in settings.describe():
        if setting.name in without:
            parser.set_defaults(**{setting.name: setting.default})
            continue
        kind: dict[str, Any] = {'type': type(setting.default), 'choices': setting.choices or None}
        default = '' if setting.default == '' else f' Default: {setting.default}.'
        parser.add_argument(
            f'--{setting.name.replace("_", "-")}',
            **{'action': argparse.BooleanOptionalAction} if kind['type'] is bool else kind,
            default=setting.default,
            help=setting.description + default,
        )


def add_estimator_options(parser: argparse.ArgumentParser) -> None:
    """Add an option for each argument of `StereoEstimator`."""
    add_settings(parser, EstimatorSettings)


def user_path(text: str) -> Path:
    """Read a path, with the `~` that a shell leaves alone after `=`."""
    return Path(os.path.expanduser(text))


def parse_size(text: str) -> tuple[int, int]:
    """Read a width and a height."""
    from st_stereo_ros.geometry.images import check_size

    if not re.fullmatch(r'\d+[xX]\d+', text):
        raise StereoError(f'a size looks like 640x480, not {text!r}')
    width, height = map(int, text.lower().split('x'))
    check_size(height, width)
    return width, height


def add_inputs(parser: argparse.ArgumentParser, description: str) -> None:
    """Add the paths to read."""
    parser.add_argument('inputs', nargs='+', type=user_path, metavar='INPUT', help=description)


def add_output_options(parser: argparse.ArgumentParser, description: str) -> None:
    """Add --output and --overwrite."""
    parser.add_argument('--output', '-o', type=user_path, required=True, help=description)
    parser.add_argument('--overwrite', action='store_true', help='Replace an earlier result.')


def add_topic_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose among a bag's cameras."""
    parser.add_argument('--left-topic', default='', help="A bag's left images, if it has several.")
    parser.add_argument('--right-topic', default='', help='The right ones, if names do not tell.')


def open_input(
    paths: tuple[Path, ...], options: argparse.Namespace, tolerance: int | None = None
) -> 'Source':
    """Open a recording as the topic and calibration options say."""
    from st_stereo_ros.data.calibration_files import GivenCalibration
    from st_stereo_ros.data.sources import open_source

    given = GivenCalibration(CalibrationSettings(**CalibrationSettings.pick(options)))
    return open_source(paths, given, options.left_topic, options.right_topic, tolerance)


@contextlib.contextmanager
def interrupted_by_termination() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that files get finished when a scheduler says stop."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def print_error(error: object) -> None:
    """Print an error on one line."""
    print('st-stereo: error:', *str(error).splitlines(), file=sys.stderr)


def print_table(rows: list[dict[str, str]]) -> None:
    """Print rows as a Markdown table, with their keys as headings."""
    widths = {key: max(len(key), *(len(row[key]) for row in rows)) for key in rows[0]}
    for row in ({key: key for key in widths}, {k: '-' * n for k, n in widths.items()}, *rows):
        print('|', ' | '.join(row[key].ljust(width) for key, width in widths.items()), '|')
