"""Escaping of file names for terminals and logs."""


def escape_unprintable(text: str) -> str:
    """Backslash-escape the newlines, terminal codes and non-UTF-8 bytes in a file name."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
