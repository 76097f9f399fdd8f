"""Validating and writing TIFF, of whose layouts Pillow and OpenCV support only a subset."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import Array, validate_image_size
from dehaze.imaging.compressed import open_image_header
from dehaze.io.images.raw import RAW_ERROR

TiffDirectory = TiffImagePlugin.ImageFileDirectory_v2
_TYPE_SHORT = 3
_EXTRA_SAMPLE_UNSPECIFIED = 0
_EXTRA_SAMPLE_ALPHA = 2
_PHOTOMETRIC_GRAY = 1
_PHOTOMETRIC_RGB = 2
_PHOTOMETRIC_CFA = 32803
_PHOTOMETRIC_LINEAR_RAW = 34892
_SUBFILE_OVERVIEW = 1
_SUBFILE_MASK = 4
_COMPRESSION_NONE = 1
_COMPRESSION_DEFLATE = 8
_COMPRESSION_WEBP = 50001
_PREDICTOR_HORIZONTAL = 2
_PLANAR_SEPARATE = 2
# None, fax, LZW, JPEG, Deflate and PackBits. The rest depend on how the libraries were built.
_COMMON_COMPRESSIONS = 1, 2, 3, 4, 5, 7, 8, 32773, 32946
_COMMON_BITS_PER_SAMPLE = {(8,), (8, 8, 8), (8, 8, 8, 8), (16,), (16, 16, 16)}
_MAX_DIRECTORIES = 1000
_HINT = "save it as 8 or 16-bit grey or RGB, interleaved, with Deflate or LZW compression"


class TiffParser:
    """Parses the directories of a TIFF with one page, and optionally a mask and overviews.

    Args:
        encoded: The content of a TIFF or BigTIFF file.

    Raises:
        BadFrameError: The layout is not supported. The message names the cause.
        EOFError: A directory is missing.
    """

    def __init__(self, encoded: bytes) -> None:
        self._encoded = encoded
        self._byte_order = "<" if encoded.startswith(b"II") else ">"
        self._is_bigtiff = b"+" in encoded[2:4]
        directories = list(self._read_directories())
        subfile_types = [tags.get(Tag.NewSubfileType, 0) for _, tags in directories]
        if subfile_types[0] & _SUBFILE_OVERVIEW:
            raise BadFrameError("it starts with a preview, as raw files do: export it")
        page_count = sum(not flags & (_SUBFILE_OVERVIEW | _SUBFILE_MASK) for flags in subfile_types)
        if page_count > 1:
            raise BadFrameError(
                f"it has {page_count} pages or frames: save each as a separate file"
            )
        self._page_offset, self._tags = directories[0]
        self._mask_offset: int | None = None
        if _SUBFILE_MASK in subfile_types:
            self._mask_offset = directories[subfile_types.index(_SUBFILE_MASK)][0]
        self.is_high_bit_depth = max(self._tags.get(Tag.BitsPerSample, [1])) > 8
        is_webp = self._tags.get(Tag.Compression) == _COMPRESSION_WEBP
        self.needs_opencv = self.is_high_bit_depth or is_webp
        self.has_extra_band = self._tags.get(Tag.ExtraSamples) == (_EXTRA_SAMPLE_UNSPECIFIED,)
        """A band such as near infrared, which is passed through in the alpha channel."""
        validate_image_size(self._tags[Tag.ImageWidth], self._tags[Tag.ImageLength])
        self._validate_samples()

    def _read_directories(self) -> Iterator[tuple[int, TiffDirectory]]:
        """Yield the offset and the tags of each directory."""
        header = self._encoded[: 16 if self._is_bigtiff else 8]
        file = io.BytesIO(self._encoded)
        offset = TiffDirectory(header).next
        visited: set[int] = set()
        while offset and offset not in visited and len(visited) < _MAX_DIRECTORIES:
            visited.add(offset)
            file.seek(offset)
            tags = TiffDirectory(header)
            tags.load(file)
            photometric = tags.get(Tag.PhotometricInterpretation)
            if Tag.DNGVersion in tags or photometric in (_PHOTOMETRIC_CFA, _PHOTOMETRIC_LINEAR_RAW):
                raise BadFrameError(RAW_ERROR)
            if Tag.ImageWidth not in tags:
                raise EOFError("a TIFF directory is missing")
            yield offset, tags
            offset = tags.next

    def _validate_samples(self) -> None:
        tags = self._tags
        bits = max(tags.get(Tag.BitsPerSample, [1]))
        band_count = tags.get(Tag.SamplesPerPixel, 1)
        photometric = tags.get(Tag.PhotometricInterpretation)
        if bits > 16 or set(tags.get(Tag.SampleFormat, [1])) != {1}:
            raise BadFrameError(f"its samples are floating-point, signed or over 16 bits: {_HINT}")
        if band_count > 4 or (photometric == _PHOTOMETRIC_GRAY and band_count > 2):
            raise BadFrameError(
                f"its {band_count} bands are not tagged as colour and alpha: {_HINT}"
            )
        # OpenCV decodes these layouts incorrectly, without an error.
        is_planar = band_count > 1 and tags.get(Tag.PlanarConfiguration) == _PLANAR_SEPARATE
        is_gray_or_rgb = photometric in (_PHOTOMETRIC_GRAY, _PHOTOMETRIC_RGB)
        if self.is_high_bit_depth and (is_planar or not is_gray_or_rgb):
            raise BadFrameError(f"its layout of {bits}-bit samples is not supported: {_HINT}")
        if self.has_extra_band and self._mask_offset:
            raise BadFrameError(f"it has both a mask and a fourth band: {_HINT}")

    @contextmanager
    def report_unsupported_variant(self) -> Iterator[None]:
        """Report a decoding error in a complete but uncommon TIFF as unsupported, not corrupt."""
        try:
            yield
        except (BadFrameError, OSError) as error:
            tags = self._tags
            offsets = tags.get(Tag.StripOffsets) or tags[Tag.TileOffsets]
            lengths = tags.get(Tag.StripByteCounts) or tags[Tag.TileByteCounts]
            is_truncated = max(map(sum, zip(offsets, lengths, strict=True))) > len(self._encoded)
            compression = tags.get(Tag.Compression, _COMPRESSION_NONE)
            bits = tags.get(Tag.BitsPerSample, (1,))
            is_common = compression in _COMMON_COMPRESSIONS and bits in _COMMON_BITS_PER_SAMPLE
            if is_common or is_truncated:
                raise
            name = TiffImagePlugin.COMPRESSION_INFO.get(compression, f"number {compression}")
            raise BadFrameError(
                f"this TIFF variant is not supported ({len(bits)} bands of {bits[0]} bits, "
                f"compression {name}): {_HINT}"
            ) from error

    def _patch_tag(self, directory_offset: int, tag: int, value: int) -> bytes:
        """Return a copy of the file that starts at a directory, with one SHORT tag replaced."""
        patched = bytearray(self._encoded)
        order = self._byte_order
        count_code, offset_code = ("Q", "Q") if self._is_bigtiff else ("H", "I")
        struct.pack_into(
            order + offset_code, patched, struct.calcsize(offset_code), directory_offset
        )
        entry = struct.Struct(f"{order}HH{offset_code}{offset_code}")
        short_entry = struct.Struct(f"{order}HH{offset_code}H")
        (entry_count,) = struct.unpack_from(order + count_code, patched, directory_offset)
        for index in range(entry_count):
            entry_offset = directory_offset + struct.calcsize(count_code) + index * entry.size
            if entry.unpack_from(patched, entry_offset)[0] == tag:
                short_entry.pack_into(patched, entry_offset, tag, _TYPE_SHORT, 1, value)
        return bytes(patched)

    def get_page_bytes(self) -> bytes:
        """Return the file with any extra band tagged as alpha, which Pillow does not drop."""
        if self.has_extra_band and not self.is_high_bit_depth:
            return self._patch_tag(self._page_offset, Tag.ExtraSamples, _EXTRA_SAMPLE_ALPHA)
        return self._encoded

    def read_mask(self) -> Array | None:
        """Return a boolean mask of the valid pixels, or None if the file has no mask."""
        if not self._mask_offset:
            return None
        # Pillow decodes a mask only if it is tagged as greyscale.
        patched = self._patch_tag(
            self._mask_offset, Tag.PhotometricInterpretation, _PHOTOMETRIC_GRAY
        )
        return np.asarray(open_image_header(patched).convert("L")) > 0


def write_tiff(
    file: BinaryIO, pixels: Array, directory: TiffDirectory, encoder_options: dict[str, Any]
) -> None:
    """Write a single-strip TIFF. Pillow writes no 16-bit colour, nor GPS tags with compression.

    Args:
        file: The output.
        pixels: HxWxC in uint8 or uint16. The last of 2 or 4 channels is alpha or an extra band.
        directory: The descriptive tags. The storage tags are added in place.
        encoder_options: A "compression" other than "raw" selects Deflate. If "extra_band" is true,
            the last channel is not tagged as alpha.
    """
    height, width, channel_count = pixels.shape
    chunks: list[Any] = [np.ascontiguousarray(pixels, f"<u{pixels.itemsize}").data.cast("B")]
    directory.update({Tag.ImageWidth: width, Tag.ImageLength: height, Tag.RowsPerStrip: height})
    directory.update({Tag.SamplesPerPixel: channel_count, Tag.Compression: _COMPRESSION_NONE})
    directory[Tag.BitsPerSample] = (8 * pixels.itemsize,) * channel_count
    photometric = _PHOTOMETRIC_GRAY if channel_count < 3 else _PHOTOMETRIC_RGB
    directory[Tag.PhotometricInterpretation] = photometric
    if channel_count % 2 == 0:
        is_alpha = not encoder_options.get("extra_band")
        directory[Tag.ExtraSamples] = _EXTRA_SAMPLE_ALPHA if is_alpha else _EXTRA_SAMPLE_UNSPECIFIED
    if encoder_options.get("compression") != "raw":
        directory[Tag.Compression] = _COMPRESSION_DEFLATE
        directory[Tag.Predictor] = _PREDICTOR_HORIZONTAL
        deflate = zlib.compressobj(1)
        chunks = [
            deflate.compress(np.diff(row, axis=0, prepend=row[:1] * 0).data) for row in pixels
        ]
        chunks.append(deflate.flush())
    # Pillow treats the strip offset as relative to the end of the directory.
    directory.update({Tag.StripOffsets: 0, Tag.StripByteCounts: sum(map(len, chunks))})
    directory.save(file)
    file.writelines(chunks)
