"""Reports what is ahead, reading depth and cloud with the standard ROS libraries.

Run it beside the stereo node: python3 examples/nearest_obstacle.py
"""

import contextlib

import message_filters
import numpy as np
import rclpy
from cv_bridge import CvBridge
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import Image, PointCloud2
from sensor_msgs_py import point_cloud2


class NearestObstacle(Node):
    """Logs the nearest point in a corridor one metre wide and high, around the optical axis."""

    def __init__(self) -> None:
        super().__init__('nearest_obstacle')
        self._bridge = CvBridge()
        inputs = [
            message_filters.Subscriber(self, Image, 'depth/image'),
            message_filters.Subscriber(self, PointCloud2, 'points2/sparse'),
        ]
        self._synchroniser = message_filters.TimeSynchronizer(inputs, 5)
        self._synchroniser.registerCallback(self._on_frame)

    def _on_frame(self, depth_message: Image, cloud: PointCloud2) -> None:
        depth = self._bridge.imgmsg_to_cv2(depth_message)
        if np.isneginf(depth).mean() > 0.01 or np.isfinite(depth).mean() < 0.05:
            # Missing depth is not free space.
            self.get_logger().warning('stop: something is too close, or the view is blind')
            return
        points = point_cloud2.read_points(cloud, ('x', 'y', 'z'))
        ahead = points['z'][(abs(points['x']) < 0.5) & (abs(points['y']) < 0.5)]
        report = f'nearest obstacle at {ahead.min():.1f} m' if ahead.size else 'no obstacle seen'
        self.get_logger().info(report)


if __name__ == '__main__':
    rclpy.init()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(NearestObstacle())
