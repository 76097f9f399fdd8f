"""Detecting camera raw files, which hold sensor data and at most a preview image."""

import os
from pathlib import Path

RAW_ERROR = "it is a camera raw photo: export it as JPEG, PNG or TIFF"
# NEF, ARW, PEF and others are valid TIFF files, which only their suffix identifies reliably.
_RAW_SUFFIXES = {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr"}
_RAW_SUFFIXES |= {".iiq", ".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf"}
_RAW_SUFFIXES |= {".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"}
# Olympus (three), Panasonic, Fujifilm, Minolta and Sigma.
_RAW_SIGNATURES = b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FUJIFILMCCD-RAW", b"\0MRM", b"FOVb"
TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_HEADER_BYTES = 16


def is_raw_photo(path: Path, header: bytes) -> bool:
    """Whether the suffix of `path`, or the first bytes of its content, identify a raw format."""
    is_cr2 = header.startswith(TIFF_SIGNATURES) and header[8:11] == b"CR\x02"
    return is_cr2 or header.startswith(_RAW_SIGNATURES) or path.suffix.lower() in _RAW_SUFFIXES


def is_raw_or_tiff(path: Path) -> bool:
    """Whether `path` is a readable file in a raw or TIFF-based format, whatever its suffix."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    return header.startswith(TIFF_SIGNATURES) or is_raw_photo(path, header)
