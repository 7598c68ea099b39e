"""Play a drive through the stereo node, report on it and save a picture."""

import argparse
import itertools
from pathlib import Path

from st_stereo_ros.cli.common import add_estimator_options
from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import EstimatorSettings

EXAMPLE = '--output demo.png'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    parser.add_argument('--source', default='', help='A bag or KITTI folder. Default: built in.')
    parser.add_argument(
        '--output', type=Path, help='The PNG file to write. Default: a new st-stereo-demo*.png.'
    )
    add_estimator_options(parser)


def run(options: argparse.Namespace) -> None:
    """Run the demo through ROS, or through the same pipeline in this process without it."""
    from st_stereo_ros.data.images import write_image
    from st_stereo_ros.evaluation import demo
    from st_stereo_ros.nodes.main import require_ros

    settings = EstimatorSettings(**EstimatorSettings.pick(options))
    if options.output and options.output.suffix.lower() != '.png':
        raise StereoError(f'--output must end in .png, not {options.output.name!r}')
    log = demo.DemoLog(options.source)
    print('The first frame of a new size compiles the model, which can take half a minute.')
    try:
        require_ros()
    except StereoError as reason:
        print(f'Running without the nodes. {reason}')
        demo.play_in_process(log, settings)
    else:
        from st_stereo_ros.nodes.demo import play_through_nodes

        play_through_nodes(log, settings)
    print(log.summary())
    names = (Path(f'st-stereo-demo{f"-{n}" if n > 1 else ""}.png') for n in itertools.count(1))
    path = options.output or next(name for name in names if not name.exists())
    write_image(path, log.picture())
    print(f'picture   {path}')
