"""The nodes' executables. They import ROS and torch late, so that both can fail politely."""

import gc
import importlib.util
import os
import signal
import sys

from st_stereo_ros.errors import StereoError


def require_ros() -> None:
    """Refuse to go on without ROS 2."""
    for package in ('rclpy', 'stereo_msgs', 'diagnostic_msgs', 'std_srvs'):
        if importlib.util.find_spec(package) is None:
            raise StereoError(
                f'ROS 2 is needed, but {package} is missing; source a ROS installation, or run '
                '`pip install ".[ros]"` in the checkout'
            )


def _start(module: str, node: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # Until the node runs, nothing needs closing.
        signal.signal(number, lambda *_: os._exit(0))
    gc.disable()  # Imports make no garbage, yet so many objects that each search takes long.
    try:
        require_ros()
        create = getattr(importlib.import_module(f'st_stereo_ros.nodes.{module}'), node)
    except StereoError as error:
        sys.exit(f'error: {error}')
    except ModuleNotFoundError as error:
        sys.exit(
            f'error: {sys.executable} has no module {error.name}; install it there, or build with '
            '`python -m colcon build` from the virtual environment that has it'
        )
    from st_stereo_ros.nodes.process import run_node

    gc.freeze()
    gc.enable()
    run_node(create)


def stereo_node() -> None:
    """Run the stereo node."""
    _start('stereo', 'StereoNode')


def interpolation_node() -> None:
    """Run the interpolation node."""
    _start('interpolation', 'InterpolationNode')


def player_node() -> None:
    """Run the player."""
    _start('player', 'PlayerNode')
