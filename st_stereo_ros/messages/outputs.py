"""The stereo node's topics, with rclpy's classes."""

from st_stereo_ros.messages.depth import MESSAGES, Outputs
from st_stereo_ros.messages.types import ros_type

__all__ = ['TOPICS', 'Outputs']

TOPICS = {topic: (ros_type(kind), make) for topic, (kind, make) in MESSAGES.items()}
