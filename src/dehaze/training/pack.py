"""Downscaled copies of training directories, for transfer to a machine with a GPU."""

from pathlib import Path
from tempfile import TemporaryDirectory

from rich.progress import track

from dehaze.data.cropping import limit_image_size
from dehaze.errors import DehazeError
from dehaze.io.images.files import encode_image, list_files, read_rgb
from dehaze.storage import PARTIAL_PREFIX, write_bytes

_JPEG_QUALITY = 90


def pack_images(input_directory: Path, output_directory: Path, longest_side: int) -> int:
    """Write every image as a downscaled JPEG, with the same directory layout.

    Args:
        input_directory: The directory to search recursively.
        output_directory: The directory to create.
        longest_side: The maximum width and height, in pixels.

    Returns:
        The total size of the JPEG files in bytes.

    Raises:
        DehazeError: If `output_directory` exists, there are no images, there is a depth directory,
            or two images would get the same name.
    """
    if output_directory.exists():
        raise DehazeError(f"{output_directory} exists already: name a new directory")
    paths = list_files(input_directory, recursive=True)
    if not paths:
        raise DehazeError(f"{input_directory} holds no images")
    if depth_path := next((path for path in paths if path.parent.name.lower() == "depth"), None):
        raise DehazeError(
            f"{depth_path.parent} holds depth, which JPEG would corrupt: add --recipe to keep it"
        )
    sources_by_name: dict[Path, Path] = {}
    for path in paths:
        name = path.relative_to(input_directory).with_suffix(".jpg")
        if sources_by_name.setdefault(name, path) != path:
            raise DehazeError(
                f"{sources_by_name[name]} and {path} would both become {name}: rename one"
            )
    total_bytes = 0
    # The directory is renamed only when complete, so that a partial one is never used.
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(
        prefix=PARTIAL_PREFIX, dir=output_directory.parent
    ) as temporary_directory:
        packed = Path(temporary_directory, "packed")
        for name, path in track(sources_by_name.items(), "packing", transient=True):
            jpeg = encode_image(
                limit_image_size(read_rgb(path), longest_side), ".jpg", _JPEG_QUALITY
            )
            write_bytes(packed / name, jpeg)
            total_bytes += len(jpeg)
        packed.rename(output_directory)
    return total_bytes
