"""ROS messages to and from arrays."""
