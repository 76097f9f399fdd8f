"""Cache files that start with the SHA-256 of their content.

Loading corrupt machine code or a corrupt TensorRT engine can crash the process, so the checksum is
verified before anything parses the payload.
"""

import hashlib
from pathlib import Path

from dehaze.storage import write_bytes

_DIGEST_BYTES = 32


def read_cache_file(path: Path, version: bytes = b"") -> bytes | None:
    """Read a file that `write_cache_file` wrote.

    Args:
        path: The cache file.
        version: Must equal the value that the file was written with.

    Returns:
        The payload, or None if the file is missing, unreadable, corrupt or of another `version`.
    """
    try:
        content = path.read_bytes() if path.is_file() else b""
    except OSError:
        return None
    digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return payload if hashlib.sha256(version + payload).digest() == digest else None


def write_cache_file(path: Path, payload: bytes, version: bytes = b"") -> None:
    """Replace `path` atomically.

    Args:
        path: The cache file. Missing parent directories are created.
        payload: The content to store.
        version: Identifies what `payload` was derived from. It is hashed, not stored.

    Raises:
        OSError: The file cannot be written.
    """
    write_bytes(path, hashlib.sha256(version + payload).digest() + payload)
