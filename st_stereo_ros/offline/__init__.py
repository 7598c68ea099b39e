"""Work on files, with no ROS: depth from recordings, conversion to bags, and export."""
