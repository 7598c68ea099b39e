"""Depth from a stereo camera."""

from launch import LaunchDescription
from launch.actions import OpaqueFunction

from st_stereo_ros.nodes.launching import camera_arguments, camera_nodes


def generate_launch_description() -> LaunchDescription:
    """Start stereo_node on the camera's topics."""
    return LaunchDescription([*camera_arguments(), OpaqueFunction(function=camera_nodes)])
