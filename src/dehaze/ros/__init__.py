"""ROS 2 nodes. They convert messages, and delegate the processing to the other packages."""
