"""From a stream of frames to depth, with no ROS."""
