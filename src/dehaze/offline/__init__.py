"""`dehaze run`: offline dehazing of images, videos, bags and directories, without ROS."""
