"""Serialising and decoding ROS image messages, without a ROS installation."""
