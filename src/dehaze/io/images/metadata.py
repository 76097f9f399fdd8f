"""Copying an image file's metadata to an output whose orientation has been applied."""

import re
import struct
from dataclasses import dataclass, field
from typing import Any

from PIL import Image, PngImagePlugin, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from dehaze.io.images.exif import append_software_tag, normalize_exif

_SUB_IFD_TAGS = {Tag.ExifOffset, Tag.GPSInfo}
_RESOLUTION_UNIT_INCH = 2
_MAX_JPEG_EXIF_BYTES = 65533
_PHOTOSHOP_THUMBNAIL_IDS = 0x409, 0x40C
_PNG_XMP_KEY = "XML:com.adobe.xmp"
_JPEG_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
# XMP with its extensions, and IPTC. Other segments, such as MPF, contain offsets into the input.
_JPEG_SEGMENT_PREFIXES = b"http://ns.adobe.com/", b"Photoshop 3.0\0"
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:=["']|>))\d""")
# TIFF tags that describe how the input stores its pixels.
_STORAGE_TAGS = frozenset(
    {*range(254, 267), 273, *range(277, 282), 284, 292, 293, 297, 301, 317, 320, *range(322, 326)}
    | {330, *range(332, 343), 347, *range(512, 533), 37724, Tag.XMLPacket, Tag.InterColorProfile}
)


@dataclass
class ImageMetadata:
    exif: bytes = b""
    icc_profile: bytes = b""
    xmp: bytes = b""
    dpi: tuple[float, float] | None = None
    comment: bytes = b""
    tiff_tags: dict[int, Any] = field(default_factory=dict)
    tiff_types: dict[int, int] = field(default_factory=dict)
    jpeg_segments: list[tuple[int, bytes]] = field(default_factory=list)
    png_text: dict[str, str] = field(default_factory=dict)
    png_gamma: float | None = None
    software: str = ""
    """The provenance of the output, which is appended to any existing Software tag."""

    def get_save_options(self, file_format: str) -> dict[str, Any]:
        """Return the arguments for Pillow's `save` that write this metadata in `file_format`."""
        options: dict[str, Any] = {"icc_profile": self.icc_profile, "dpi": self.dpi}
        options["exif"] = self.exif
        if self.tiff_tags:
            (exif := Image.Exif()).update(self.tiff_tags)
            options["exif"] = exif.tobytes()
        comment = self.comment
        if self.software:
            tagged_exif = append_software_tag(options["exif"], self.software)
            if file_format == "JPEG" and len(tagged_exif) > _MAX_JPEG_EXIF_BYTES:
                comment = b"; ".join(filter(None, (comment, self.software.encode())))
            else:
                options["exif"] = tagged_exif
        if file_format == "JPEG":
            segments = self.jpeg_segments or (
                [(1, _JPEG_XMP_PREFIX + self.xmp)] if self.xmp else []
            )
            options["comment"] = comment
            options["extra"] = b"".join(
                struct.pack(">BBH", 0xFF, 0xE0 + app_index, len(payload) + 2) + payload
                for app_index, payload in segments
            )
        elif file_format == "PNG":
            options["pnginfo"] = self._build_png_chunks()
        else:
            options["xmp"] = self.xmp
        return {name: value for name, value in options.items() if value}

    def _append_software(self, software: str | None) -> str:
        return f"{software}; {self.software}" if software else self.software

    def _build_png_chunks(self) -> PngImagePlugin.PngInfo:
        chunks = PngImagePlugin.PngInfo()
        software_text = (
            {"Software": self._append_software(self.png_text.get("Software"))}
            if self.software
            else {}
        )
        for key, text in (self.png_text | software_text).items():
            chunks.add_text(key, text)
        if self.xmp:
            chunks.add_itxt(_PNG_XMP_KEY, self.xmp.decode(errors="replace"))
        if self.png_gamma:
            chunks.add(b"gAMA", struct.pack(">I", round(self.png_gamma * 100_000)))
        return chunks

    def build_tiff_directory(self) -> TiffImagePlugin.ImageFileDirectory_v2:
        """Return the directory of a little-endian TIFF, without the storage tags."""
        exif = Image.Exif()
        exif.load(self.exif)
        tags = self.tiff_tags or _get_descriptive_tags(exif)
        if self.software:
            tags = tags | {Tag.Software: _Latin1Text(self._append_software(tags.get(Tag.Software)))}
        if self.dpi:
            x_dpi, y_dpi = self.dpi
            tags = {
                Tag.XResolution: x_dpi,
                Tag.YResolution: y_dpi,
                Tag.ResolutionUnit: _RESOLUTION_UNIT_INCH,
            } | tags
        directory = TiffImagePlugin.ImageFileDirectory_v2()
        directory.tagtype.update(self.tiff_types)
        directory.update(tags)
        for tag, payload in ((Tag.XMLPacket, self.xmp), (Tag.InterColorProfile, self.icc_profile)):
            if payload:
                directory[tag] = payload
        return directory


class _Latin1Text(str):
    """Preserves a tag's bytes, which Pillow decodes as Latin-1 but would encode as ASCII."""

    def encode(self, *_: Any, **__: Any) -> bytes:
        return super().encode("latin-1", "replace")


def _wrap_latin1_text(tags: dict[int, Any]) -> dict[int, Any]:
    return {tag: _Latin1Text(value) if type(value) is str else value for tag, value in tags.items()}


def _get_descriptive_tags(exif: Image.Exif) -> dict[int, Any]:
    tags = _wrap_latin1_text(
        {tag: exif[tag] for tag in set(exif) - _STORAGE_TAGS - {Tag.Orientation}}
    )
    for pointer in tags.keys() & _SUB_IFD_TAGS:
        tags[pointer] = _wrap_latin1_text(exif.get_ifd(pointer))
        tags[pointer].pop(Tag.ExifInteroperabilityOffset, None)
    return tags


def _erase_photoshop_thumbnails(segment: bytes, resources: dict[int, Any]) -> bytes:
    """Zero the thumbnails among the Photoshop `resources` of a JPEG segment."""
    for thumbnail in filter(None, map(resources.get, _PHOTOSHOP_THUMBNAIL_IDS)):
        segment = segment.replace(thumbnail, bytes(len(thumbnail)))
    return segment


def _reset_xmp_orientation(xmp: bytes) -> bytes:
    return _XMP_ORIENTATION.sub(rb"\g<1>1", xmp)


def read_metadata(image: Image.Image) -> ImageMetadata:
    """Return the metadata of `image`, with the orientation reset and the thumbnails erased."""
    info = image.info
    text = dict(getattr(image, "text", {}))
    metadata = ImageMetadata(
        exif=normalize_exif(info.get("exif", b"")),
        icc_profile=info.get("icc_profile") or b"",
        xmp=text.pop(_PNG_XMP_KEY, "").encode() or info.get("xmp", b""),
        dpi=info.get("dpi"),
        png_text=text,
        png_gamma=info.get("gamma"),
    )
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        metadata.tiff_tags = _get_descriptive_tags(image.getexif())
        top_level_tags = metadata.tiff_tags.keys() - _SUB_IFD_TAGS
        metadata.tiff_types = {tag: image.tag_v2.tagtype[tag] for tag in top_level_tags}
        xmp = image.tag_v2.get(Tag.XMLPacket, b"")
        xmp = xmp[0] if isinstance(xmp, tuple) else xmp
        metadata.xmp = xmp.encode("latin-1") if isinstance(xmp, str) else xmp
        metadata.dpi = metadata.dpi if Tag.XResolution in top_level_tags else None
    for marker, payload in getattr(image, "applist", []):
        if marker == "COM":
            metadata.comment = payload
        elif payload.startswith(_JPEG_SEGMENT_PREFIXES):
            payload = _erase_photoshop_thumbnails(payload, info.get("photoshop", {}))
            metadata.jpeg_segments.append(
                (int(marker.removeprefix("APP")), _reset_xmp_orientation(payload))
            )
    metadata.xmp = _reset_xmp_orientation(metadata.xmp)
    return metadata
