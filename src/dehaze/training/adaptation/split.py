"""The train/test split of the selected frames."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from dehaze.data.build.selection import RejectionReason
from dehaze.data.grouping import find_near_duplicates, group_images, make_thumbnail
from dehaze.data.splits import split_groups, split_train_val
from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array
from dehaze.io.images.files import read_rgb
from dehaze.training.adaptation.frame_search import FrameSearchResult

MIN_TRAIN_FRAMES = 15
MIN_TEST_FRAMES = 5
_TEST_FRACTION = 0.25
_SEED_COUNT = 20
_TARGET_FOGGY_FRAMES = 30


class TooFewFramesError(DehazeError):
    """The inputs have too few clear, sharp and distinct frames for training and testing."""


@dataclass(frozen=True)
class AdaptationSample:
    image: Path
    depth: Path | None
    origin: str
    group_id: int


@dataclass(frozen=True)
class DatasetSplit:
    train: list[AdaptationSample]
    test: list[AdaptationSample]
    foggy: list[AdaptationSample]
    is_by_group: bool
    """False if there were too few groups, so that the test set is the last frames."""


def format_selection_summary(results: list[FrameSearchResult]) -> str:
    """Return one sentence with the numbers of examined, selected and rejected frames."""
    rejections = sum((Counter(result.rejection_counts) for result in results), Counter[str]())
    examined_count = sum(result.examined_count for result in results)
    reasons = ", ".join(f"{count} {reason}" for reason, count in rejections.most_common())
    return (
        f"Of {examined_count} examined frames, {examined_count - rejections.total()} are clear, "
        f"sharp and distinct{f' (left out: {reasons})' if reasons else ''}"
    )


def _make_too_few_error(results: list[FrameSearchResult], cause: str) -> TooFewFramesError:
    has_fog = any(RejectionReason.FOGGY.value in result.rejection_counts for result in results)
    return TooFewFramesError(
        f"{cause}, so nothing was trained. {format_selection_summary(results)}. Add recordings "
        "from clear air in which the camera moves"
        + (", or raise --max-haze to accept thin fog" if has_fog else "")
    )


def _split_by_group(clear: list[AdaptationSample], foggy: list[AdaptationSample]) -> DatasetSplit:
    """Return the first seed's split that holds out enough foggy frames. No score affects it."""

    def split_with_seed(seed: int) -> DatasetSplit:
        weights = {"train": 1 - _TEST_FRACTION, "test": _TEST_FRACTION}
        assignments = split_groups((str(sample.group_id) for sample in clear), weights, seed)
        train_ids = {int(group_id) for group_id, name in assignments.items() if name == "train"}
        return DatasetSplit(
            train=[sample for sample in clear if sample.group_id in train_ids],
            test=[sample for sample in clear if sample.group_id not in train_ids],
            foggy=[sample for sample in foggy if sample.group_id not in train_ids],
            is_by_group=True,
        )

    return max(
        map(split_with_seed, range(_SEED_COUNT)),
        key=lambda split: (_has_enough_frames(split), min(len(split.foggy), _TARGET_FOGGY_FRAMES)),
    )


def _split_by_position(
    clear: list[AdaptationSample], thumbnails: list[Array], foggy: list[AdaptationSample]
) -> DatasetSplit:
    """Hold out the last frames, and drop the training frames that duplicate them."""
    names = split_train_val([""] * len(clear), _TEST_FRACTION)
    # A crawler records the same wall again when it reverses.
    for pair in find_near_duplicates(thumbnails):
        if {names[index] for index in pair} == {"train", "val"}:
            names[min(pair)] = None
    train = [sample for sample, name in zip(clear, names, strict=True) if name == "train"]
    test = [sample for sample, name in zip(clear, names, strict=True) if name == "val"]
    return DatasetSplit(train, test, foggy, is_by_group=False)


def _has_enough_frames(split: DatasetSplit) -> bool:
    return len(split.train) >= MIN_TRAIN_FRAMES and len(split.test) >= MIN_TEST_FRAMES


def split_frames(results: list[FrameSearchResult], cache_directory: Path) -> DatasetSplit:
    """Hold out complete recordings for the test or, if there are too few, the last frames.

    Args:
        results: The result of `search_recordings`.
        cache_directory: The directory that `search_recordings` wrote to.

    Raises:
        TooFewFramesError: The training set or the test set would be too small.
    """
    frames = [
        (cache_directory / result.directory, frame) for result in results for frame in result.frames
    ]
    min_count = MIN_TRAIN_FRAMES + MIN_TEST_FRAMES
    if sum(not frame.foggy for _, frame in frames) < min_count:
        raise _make_too_few_error(
            results, f"there are too few clear frames: the minimum is {min_count}"
        )
    thumbnails = [make_thumbnail(read_rgb(directory / frame.file)) for directory, frame in frames]
    group_names = group_images([Path(frame.origin) for _, frame in frames], thumbnails)
    group_ids = {name: index for index, name in enumerate(dict.fromkeys(group_names))}
    clear: list[AdaptationSample] = []
    foggy: list[AdaptationSample] = []
    clear_thumbnails = []
    for (directory, frame), name, thumbnail in zip(frames, group_names, thumbnails, strict=True):
        sample = AdaptationSample(*frame.get_paths(directory), frame.origin, group_ids[name])
        if frame.foggy:
            foggy.append(sample)
        else:
            clear.append(sample)
            clear_thumbnails.append(thumbnail)
    split = _split_by_group(clear, foggy)
    if not _has_enough_frames(split):
        split = _split_by_position(clear, clear_thumbnails, foggy)
    if not _has_enough_frames(split):
        raise _make_too_few_error(
            results, "too few clear frames remain after removing near-duplicates"
        )
    return split
