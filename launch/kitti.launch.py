"""Depth from a recording: a bag, or a KITTI or EuRoC folder."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction

from st_stereo_ros.nodes.launching import replay_arguments, replay_nodes


def generate_launch_description() -> LaunchDescription:
    """Start player_node on the source, and stereo_node."""
    source = DeclareLaunchArgument('source', description='A bag, or a KITTI or EuRoC folder.')
    return LaunchDescription([source, *replay_arguments(), OpaqueFunction(function=replay_nodes)])
