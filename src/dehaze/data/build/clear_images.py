"""Collection and grouping of the clear input images of `dehaze dataset synth`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from rich.progress import Progress

from dehaze.data.build.extract import extract_recordings
from dehaze.data.build.rgbd_recording import RgbdBagRecording
from dehaze.data.build.selection import ANALYSIS_SIDE, ExtractSettings
from dehaze.data.cropping import crop_scene
from dehaze.data.grouping import find_section_duplicates, group_images, make_thumbnail
from dehaze.data.haze_level import HazeLevelEstimator
from dehaze.data.pairs import SceneFileIndex, find_clear_images, resolve_clear_directory
from dehaze.data.recordings import ImageSequence, find_recordings, format_errors
from dehaze.errors import BadFrameError, DehazeError
from dehaze.imaging.arrays import Array
from dehaze.io.images.files import DEPTH_SUFFIXES, list_files, read_rgb
from dehaze.synthesis.geometry import GEOMETRIES


class SourceImage(NamedTuple):
    image: Path
    depth: Path | None


class ClearImageCollector:
    """Reads image files in place, and extracts videos and bags to `output`/frames.

    Args:
        paths: Images, videos, bags and directories of them.
        output: The dataset's directory.
        depth_directory: Depth files named like the images. Overrides depth/ subdirectories.
        has_geometry: Whether synthetic depth is available for images without depth.
        settings: The frame selection settings.

    Raises:
        DehazeError: Two images have the same name, or an input has neither depth nor a geometry.
    """

    def __init__(
        self,
        paths: list[Path],
        output: Path,
        depth_directory: Path | None,
        has_geometry: bool,
        settings: ExtractSettings,
    ) -> None:
        self._frames_directory = output / "frames"
        self._settings = settings
        self._inputs = find_recordings(
            [*map(resolve_clear_directory, paths)],
            lambda bag_paths: RgbdBagRecording(bag_paths, settings),
            [output],
        )
        self.failures = self._inputs.failures
        self.foggy_count = 0
        sequences = [r for r in self._inputs.recordings if isinstance(r, ImageSequence)]
        recordings = [r for r in self._inputs.recordings if not isinstance(r, ImageSequence)]
        self.has_recordings = bool(recordings)
        self.sources = sorted(
            SourceImage(*files) for sequence in sequences for files in sequence.files
        )
        self._extracted: set[SourceImage] = set()
        if depth_directory:
            if not depth_directory.is_dir():
                raise DehazeError(f"--depth {depth_directory} is not a directory")
            depth_index = SceneFileIndex(list_files(depth_directory, DEPTH_SUFFIXES))
            self.sources = [
                SourceImage(image, depth_index.find_file(image)) for image, _ in self.sources
            ]
        self._check_unique_names()
        without_depth = [image for image, depth in self.sources if depth is None]
        without_depth += [recording.path for recording in recordings if not recording.depth_topic]
        if without_depth and not has_geometry:
            raise DehazeError(
                f"{without_depth[0]} has no depth ({len(without_depth)} such files): give "
                f"--geometry one of {', '.join(GEOMETRIES)}, or --depth a directory of files "
                "named like the images"
            )

    def _check_unique_names(self) -> None:
        """Raise if two images have the same name, since the output files are named after them."""
        SceneFileIndex([image for image, _ in self.sources])

    def extract_frames(self, progress: Progress) -> None:
        """Add the clear frames of the videos and bags to `sources`.

        A recording without clear frames is not a failure, since archives contain foggy ones.
        """
        directory = self._frames_directory
        for summary in extract_recordings(self._inputs, directory, self._settings, progress):
            progress.console.out(summary, highlight=False)
        if list_files(directory / "clear"):
            self._extracted = {SourceImage(*files) for files in find_clear_images(directory)}
        self.sources += sorted(self._extracted)
        self._check_unique_names()

    def group_clear_images(self, workers: int, progress: Progress) -> dict[SourceImage, str]:
        """Return the group ID of each clear image.

        Foggy images are excluded, since as ground truth they would train a model to preserve fog.

        Raises:
            DehazeError: No image is clear and readable.
        """
        estimator = HazeLevelEstimator(self._settings.model)
        max_haze = self._settings.max_haze

        def load_thumbnail(source: SourceImage) -> Array | BadFrameError | None:
            """Return the thumbnail, the decoding error, or None for a foggy image."""
            try:
                rgb = read_rgb(source.image)
            except BadFrameError as error:
                return error
            is_clear = (
                max_haze >= 1
                or source in self._extracted
                or estimator.estimate_level(crop_scene(rgb, ANALYSIS_SIDE).rgb) <= max_haze
            )
            return make_thumbnail(rgb) if is_clear else None

        thumbnails = {}
        pool = ThreadPoolExecutor(workers)
        try:
            results = zip(self.sources, pool.map(load_thumbnail, self.sources), strict=True)
            for source, result in progress.track(
                results, len(self.sources), description="checking"
            ):
                if result is None:
                    self.foggy_count += 1
                elif isinstance(result, BadFrameError):
                    self.failures.append(str(result))
                else:
                    thumbnails[source] = result
        finally:
            pool.shutdown(cancel_futures=True)
        if not thumbnails:
            cause = (
                f"all {self.foggy_count} images are foggy"
                if self.foggy_count
                else "no frame is clear"
            )
            raise DehazeError(
                format_errors(self.failures)
                or f"{cause}, and a model would learn to preserve that fog: use recordings from "
                f"clear air, or raise --max-haze above {max_haze:g} if these are clear"
            )
        sources = list(thumbnails)
        duplicates = find_section_duplicates([s.image for s in sources], list(thumbnails.values()))
        for index in duplicates:
            del thumbnails[sources[index]]
        if duplicates:
            progress.console.out(
                f"Left out {len(duplicates)} frames that duplicate an earlier section",
                highlight=False,
            )
        group_ids = group_images([image for image, _ in thumbnails], list(thumbnails.values()))
        return dict(zip(thumbnails, group_ids, strict=True))
