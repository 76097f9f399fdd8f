"""Options and option parsers that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dehaze.errors import DehazeError

ModelOption = Annotated[str, Option(help="A shipped model, or the path of an export.")]
ModelsOption = Annotated[
    list[str] | None,
    Option(help="A shipped model, the path of an export, or clahe; may be repeated."),
]
BackendOption = Annotated[str, Option(help="auto, tensorrt or onnx.")]
CameraSizeOption = Annotated[str, Option(help="The camera's WIDTHxHEIGHT.")]
OnnxOutputOption = Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")]
ImageTopicOption = Annotated[
    str | None, Option(metavar="TOPIC", help="A bag's colour topic, if there are several.")
]
DepthTopicOption = Annotated[
    str | None, Option(metavar="TOPIC", help="A bag's depth image or organised point cloud.")
]
MaxHazeOption = Annotated[
    float | None, Option(min=0, max=1, help="The highest haze level that counts as clear.")
]

ROS_CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}
"""The Typer context settings of a command that forwards `--ros-args ...` to ROS."""


def drop_unset(**options: Any) -> dict[str, Any]:
    """Omit options that are None, so that a settings class applies its own defaults.

    The settings classes are too slow to import for `--help`, so Typer cannot hold their defaults.
    """
    return {name: value for name, value in options.items() if value is not None}


def split_names(values: list[str] | None) -> list[str]:
    """Return the unique names of a repeated option, split at commas unless a value is a file."""
    names = (
        name
        for value in values or []
        for name in ([value] if Path(value).is_file() else value.split(","))
    )
    return list(dict.fromkeys(name.strip() for name in names))


def parse_time_s(text: str, option: str) -> float:
    """Parse seconds, `M:S` or `H:M:S`, where the seconds may have a fraction.

    Raises:
        DehazeError: `text`, the value of `option`, is malformed.
    """
    fields = text.strip().split(":")
    is_valid = re.fullmatch(r"(\d{1,9}:){0,2}(\d{1,9}(\.\d*)?|\.\d+)", text.strip())
    if not is_valid or any(float(field) >= 60 for field in fields[1:]):
        raise DehazeError(
            f"write {option} as seconds or [H:]M:S, such as 90.5 or 1:30.5, not {text!r}"
        )
    return float(sum(float(field) * 60**power for power, field in enumerate(reversed(fields))))


def parse_size(text: str) -> tuple[int, int]:
    """Parse `WIDTHxHEIGHT` into (width, height).

    Raises:
        DehazeError: `text` is malformed, or the size is outside the supported range.
    """
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX*\u00d7]\s*(\d{1,9})\s*", text)
    if not match:
        raise DehazeError(f"write the size as WIDTHxHEIGHT, such as 1280x720, not {text!r}")
    from dehaze.imaging.arrays import validate_image_size

    size = int(match[1]), int(match[2])
    validate_image_size(*size)
    return size
