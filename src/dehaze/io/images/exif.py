"""Editing an EXIF block without moving its data, since maker notes contain offsets into it."""

import struct
from contextlib import suppress

from PIL import Image
from PIL.ExifTags import Base as Tag

_PREFIX = b"Exif\0\0"
_HEADER_BYTES = 8
_ENTRY_BYTES = 12
_TYPE_ASCII = 2
_TYPE_SHORT = 3
# The offset and length tags of a JPEG thumbnail, and of an uncompressed one.
_THUMBNAIL_TAGS = (Tag.JpegIFOffset, Tag.JpegIFByteCount), (Tag.StripOffsets, Tag.StripByteCounts)


class _ExifBlock:
    """A mutable TIFF structure: a header, and a chain of image file directories (IFDs)."""

    def __init__(self, exif: bytes) -> None:
        self.body = bytearray(exif.removeprefix(_PREFIX))
        self.byte_order = "<" if self.body.startswith(b"II") else ">"

    def read_integer(self, offset: int, format_code: str = "I") -> int:
        return int(struct.unpack_from(self.byte_order + format_code, self.body, offset)[0])

    def get_entry_offsets(self, ifd_offset: int) -> range:
        """Return the offsets of an IFD's entries. The link to the next IFD is at `stop`."""
        start = ifd_offset + 2
        return range(start, start + _ENTRY_BYTES * self.read_integer(ifd_offset, "H"), _ENTRY_BYTES)

    def read_values(self, entry: int) -> list[int]:
        """Return the SHORT or LONG values of the IFD entry at offset `entry`."""
        format_code = "H" if self.read_integer(entry + 2, "H") == _TYPE_SHORT else "I"
        count = min(self.read_integer(entry + 4), len(self.body))
        layout = f"{self.byte_order}{count}{format_code}"
        is_inline = struct.calcsize(layout) <= 4
        offset = entry + 8 if is_inline else self.read_integer(entry + 8)
        return list(struct.unpack_from(layout, self.body, offset))

    def erase_thumbnail(self, ifd_offset: int) -> None:
        """Zero the thumbnail's bytes, or remove them if they end the block."""
        entries = {
            self.read_integer(entry, "H"): entry for entry in self.get_entry_offsets(ifd_offset)
        }
        for offset_tag, length_tag in _THUMBNAIL_TAGS:
            if offset_tag in entries and length_tag in entries:
                offsets = self.read_values(entries[offset_tag])
                lengths = self.read_values(entries[length_tag])
                for offset, length in sorted(zip(offsets, lengths, strict=False), reverse=True):
                    is_at_end = offset + length >= len(self.body)
                    if offset > (ifd_offset if is_at_end else _HEADER_BYTES):
                        self.body[offset : offset + length] = b"" if is_at_end else bytes(length)


def normalize_exif(exif: bytes) -> bytes:
    """Reset the orientation, and erase the thumbnail, which shows the unprocessed image."""
    block = _ExifBlock(exif)
    with suppress(struct.error):  # Entries past the end of a truncated block need no change.
        entries = block.get_entry_offsets(block.read_integer(4))
        for entry in entries:
            if block.read_integer(entry, "H") == Tag.Orientation:
                layout = block.byte_order + "HIHH"
                struct.pack_into(layout, block.body, entry + 2, _TYPE_SHORT, 1, 1, 0)
        if thumbnail_ifd := block.read_integer(entries.stop):
            struct.pack_into("I", block.body, entries.stop, 0)
            block.erase_thumbnail(thumbnail_ifd)
    return _PREFIX + block.body if block.body else b""


def append_software_tag(exif: bytes, software: str) -> bytes:
    """Append `software` to the Software tag.

    Args:
        exif: An EXIF block, which may be empty or truncated.
        software: The text to add after the tag's existing value.

    Returns:
        The block, with a modified copy of its first IFD at the end.
    """
    block = _ExifBlock(exif or Image.Exif().tobytes())
    body = block.body
    entries = {}
    existing = b""
    with suppress(struct.error):
        for entry in block.get_entry_offsets(block.read_integer(4)):
            length = block.read_integer(entry + 4)
            offset = block.read_integer(entry + 8)
            tag = block.read_integer(entry, "H")
            entries[tag] = body[entry : entry + _ENTRY_BYTES]
            if tag == Tag.Software:
                offset = offset if length > 4 else entry + 8
                existing = bytes(body[offset : offset + length]).partition(b"\0")[0].strip()
    if len(body) < _HEADER_BYTES:
        return append_software_tag(b"", software)
    # Padded, since a value of under five bytes would have to be stored inline in the entry.
    text = b"; ".join(filter(None, (existing, software.encode()))).ljust(4) + b"\0"
    body += bytes(len(body) % 2)
    entries[Tag.Software] = bytearray(
        struct.pack(block.byte_order + "HHII", Tag.Software, _TYPE_ASCII, len(text), len(body))
    )
    body += text + bytes(len(text) % 2)
    struct.pack_into(block.byte_order + "I", body, 4, len(body))
    body += struct.pack(block.byte_order + "H", len(entries))
    return _PREFIX + body + b"".join(entries[tag] for tag in sorted(entries)) + bytes(4)
