"""Live video: network streams, V4L2 devices, and files played at their own rate."""
