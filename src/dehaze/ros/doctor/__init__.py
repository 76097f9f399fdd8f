"""Checks of a robot's setup. Each failed check includes a hint."""

from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    """One line of the output of `dehaze doctor`."""

    level: Literal["ok", "note", "FAULT"]
    subject: str
    text: str
