"""A higher frame rate for an image topic, or for a stereo camera and its disparity."""

from launch import LaunchDescription
from launch.actions import OpaqueFunction

from st_stereo_ros.nodes.launching import interpolation_arguments, interpolation_nodes


def generate_launch_description() -> LaunchDescription:
    """Start interpolation_node."""
    start = OpaqueFunction(function=interpolation_nodes)
    return LaunchDescription([*interpolation_arguments(), start])
