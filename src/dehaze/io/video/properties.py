"""Finding the properties and metadata of an input video that its output does not have."""

import io
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import ColorRange

from dehaze.io.video.containers import FILE_TAGS, get_stream_tags
from dehaze.io.video.demuxing import open_container
from dehaze.io.video.reader import TimedItem, VideoReader
from dehaze.io.video.side_data import get_display_matrix

_SIDE_DATA_INTERVAL_S = 1.0
# Side data that describes the input's bitstream, is applied to the pixels, or is compared by value.
_IGNORED_SIDE_DATA = re.compile(
    "cpbproperties|panscan|goptimecode|seiunregistered|filmgrainparams|videoencparams|viewid|"
    "framecropping|palette|newextradata|qualitystats|hevcconf|displaymatrix"
)
_SIDE_DATA_LABELS = {
    "stereo3d": "stereo 3D layout",
    "spherical": "spherical projection",
    "masteringdisplaymetadata": "HDR mastering display metadata",
    "contentlightlevel": "HDR content light level",
    "iccprofile": "ICC profile",
    "a53cc": "closed captions",
    "s12mtimecode": "timecode",
    "afd": "active format description",
    **dict.fromkeys(("doviconf", "dovimetadata", "dovirpubuffer"), "Dolby Vision metadata"),
}


def _list_side_data(stream: Any, frame: Any) -> set[str]:
    """Return a label for each type of side data. Streams and frames spell the types differently."""
    # PyAV 17 does not expose a stream's side data.
    names = list(getattr(stream.codec_context, "coded_side_data", ()))
    with suppress(ValueError):  # PyAV has no name for a type that is newer than it.
        # PyAV 19 iterates over the types, and earlier versions over the entries.
        names += [getattr(entry, "type", entry).name for entry in frame.side_data]
    keys = {name.lower().replace("_", ""): name for name in names}
    return {
        _SIDE_DATA_LABELS.get(key, f"{name.lower()} side data")
        for key, name in keys.items()
        if not _IGNORED_SIDE_DATA.fullmatch(key)
    }


def _get_frame_properties(frame: Any, sample_aspect_ratio: Any) -> dict[str, object]:
    """Return the properties that have a single value throughout an output."""
    return {
        "pixel format": frame.format.name,
        "sample aspect ratio": sample_aspect_ratio or 1,
        "colour range": "full" if frame.color_range == ColorRange.JPEG else "limited",
        "colour matrix": frame.colorspace,
        "colour primaries": frame.color_primaries,
        "colour transfer": frame.color_trc,
        "rotation": frame.rotation,
    }


def _list_tags(container: Any, stream: Any) -> dict[str, str]:
    """Return the label of each tag by its case-insensitive key. Muxers move tags between levels."""
    tags: Mapping[str, str] = {**container.metadata, **get_stream_tags(stream)}
    return {
        re.sub(r"\W", "_", key.lower()): key.encode(errors="replace").decode()
        for key, text in tags.items()
        if text and key.lower() not in FILE_TAGS
    }


class PropertyMonitor:
    """Compares each input frame with the first, and the finished output with the input."""

    def __init__(self, reader: VideoReader, warnings: dict[str, None]) -> None:
        self._reader = reader
        self._warnings = warnings
        self._first_properties: dict[str, object] = {}
        self._changed_properties: set[str] = set()
        self._side_data: set[str] = set()
        self._side_data_time_s = -math.inf
        self._is_rotated = get_display_matrix(reader.first_frame) is not None
        self._has_alpha = not reader.first_frame.format.has_palette and any(
            component.is_alpha for component in reader.first_frame.format.components
        )

    def check_frame(self, item: TimedItem) -> None:
        """Warn once for each property that differs from the first frame's."""
        frame = item.payload
        properties = _get_frame_properties(frame, item.sample_aspect_ratio)
        self._first_properties = self._first_properties or properties
        if frame.key_frame and item.time_s - self._side_data_time_s >= _SIDE_DATA_INTERVAL_S:
            # Sampled, since listing it can keep the frame alive until a garbage collection.
            self._side_data_time_s = item.time_s
            self._side_data |= _list_side_data(self._reader.stream, frame)
        if properties == self._first_properties:
            return
        for name, value in properties.items():
            # H.264 and HEVC signal a rotation on some frames only, and it persists.
            is_unset = name == "rotation" and not frame.key_frame and not value
            if (
                value != self._first_properties[name]
                and name not in self._changed_properties
                and not is_unset
            ):
                self._changed_properties.add(name)
                self._warnings[
                    f"its {name} changes from {self._first_properties[name]} to {value} at "
                    f"{item.time_s:.1f} s, but the output has the same {name} throughout"
                ] = None

    def check_output(self, output: Path | bytes) -> None:
        """Warn of the metadata that is missing from `output`: a file, or the start of a stream."""
        file = io.BytesIO(output) if isinstance(output, bytes) else str(output.absolute())
        try:
            with open_container(file) as container:
                missing = self._find_missing(container)
        except (av.FFmpegError, IndexError, StopIteration):
            self._warnings["the output could not be read back to verify its metadata"] = None
            return
        if missing:
            self._warnings[f"the output lacks its {', '.join(missing)}"] = None

    def _find_missing(self, container: Any) -> list[str]:
        reader = self._reader
        stream = container.streams.video[0]
        frame = next(container.decode(stream))
        missing = sorted(self._side_data - _list_side_data(stream, frame))
        if self._is_rotated and not get_display_matrix(frame):
            missing.append("rotation")
        expected_aspect = reader.stream.sample_aspect_ratio or 1
        if not math.isclose(stream.sample_aspect_ratio or 1, expected_aspect, rel_tol=0.01):
            missing.append(f"sample aspect ratio of {expected_aspect}")
        if self._has_alpha:
            missing.append("alpha channel")
        if len(container.chapters()) < len(reader.chapters):
            missing.append("chapters")
        output_tags = _list_tags(container, stream)
        input_tags = _list_tags(reader.container, reader.stream)
        if tags := [label for key, label in input_tags.items() if key not in output_tags]:
            missing.append(f"tags ({', '.join(tags)})")
        return missing
