"""The `st-stereo` command. Subcommands import what is slow only when they run."""

import argparse
import logging
import os
import sys
from typing import NoReturn

from st_stereo_ros import __version__
from st_stereo_ros.cli import (
    adapt,
    bench,
    convert,
    crossval,
    demo,
    evaluate,
    export,
    interpolate,
    run,
    train,
)
from st_stereo_ros.cli.common import print_error
from st_stereo_ros.errors import StereoError
from st_stereo_ros.memory import reuse_freed_memory

_SUBCOMMANDS = {
    'demo': demo,
    'run': run,
    'interpolate': interpolate,
    'convert': convert,
    'evaluate': evaluate,
    'export': export,
    'bench': bench,
    'train': train,
    'crossval': crossval,
    'adapt': adapt,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        print_error(f'{message}; see `{self.prog} --help`')
        sys.exit(2)


def main(arguments: list[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    parser = _Parser('st-stereo', description='Space-time stereo depth.')
    parser.add_argument('--version', action='version', version=__version__)
    subparsers = parser.add_subparsers(dest='command', required=True)
    for name, module in _SUBCOMMANDS.items():
        summary, epilog = module.__doc__, f'example: st-stereo {name} {module.EXAMPLE}'
        module.add_arguments(
            subparsers.add_parser(name, help=summary, description=summary, epilog=epilog)
        )
    options = parser.parse_args(arguments)
    reuse_freed_memory()
    # OpenCV reads these as it loads. Its own lines about a damaged file would bury ours.
    os.environ.setdefault('OPENCV_LOG_LEVEL', 'SILENT')
    os.environ.setdefault('OPENCV_FFMPEG_LOGLEVEL', '-8')
    logging.basicConfig(format='%(message)s')
    logging.getLogger('st_stereo_ros').setLevel(logging.INFO)
    try:
        _SUBCOMMANDS[options.command].run(options)
    except (StereoError, OSError) as error:
        print_error(error)
        return 1
    except MemoryError:
        print_error('out of memory')
        return 1
    except KeyboardInterrupt as interrupt:
        print('; '.join(['st-stereo: interrupted', *interrupt.args]), file=sys.stderr)
        return 130
    return 0
