"""Exceptions for errors that the user can correct."""


class DehazeError(Exception):
    """Invalid input or configuration. The message names the value and how to correct it."""


class BadFrameError(DehazeError, ValueError):
    """One frame or depth map is invalid. Later frames of the same stream may be valid."""
