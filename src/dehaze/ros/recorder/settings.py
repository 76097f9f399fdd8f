"""The recorder's parameters. Launch files import this module: standard library only."""

from dataclasses import dataclass

from dehaze.ros.common.settings import ValidatedSettings, define_setting

EXTRA_TOPICS_DESCRIPTION = (
    "More topics to record, of any installed type: a list, or comma-separated names."
)


@dataclass(frozen=True)
class RecorderSettings(ValidatedSettings):
    split_mb: float = define_setting(
        1000.0, "Start a new file at this size; 0 for never.", (0.0, 1e9), read_only=True
    )
    split_s: float = define_setting(
        0.0, "Start a new file after this many seconds; 0 for never.", (0.0, 1e9), read_only=True
    )
    # Greater than `split_mb`, so that there is enough space to recover the last file.
    min_free_mb: float = define_setting(
        1100.0, "Stop when the free disk space falls to this size.", (1.0, 1e9), read_only=True
    )
    queue_mb: float = define_setting(
        100.0,
        "The size of the write queue. Messages that overflow it are dropped.",
        (0.1, 1e5),
        read_only=True,
    )
    keyframes: bool = define_setting(
        False, "Keep only sharp frames that differ from the last, and their depth.", read_only=True
    )
