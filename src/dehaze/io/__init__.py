"""Input and output: images, videos, bags and ROS messages, their discovery and safe replacement."""
