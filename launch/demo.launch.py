"""Depth from the built-in drive."""

from launch import LaunchDescription
from launch.actions import OpaqueFunction

from st_stereo_ros.nodes.launching import replay_arguments, replay_nodes


def generate_launch_description() -> LaunchDescription:
    """Start player_node and stereo_node."""
    return LaunchDescription([*replay_arguments(), OpaqueFunction(function=replay_nodes)])
