"""The ROS nodes: wiring only. Nothing else imports rclpy."""
