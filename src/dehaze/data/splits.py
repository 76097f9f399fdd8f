"""Assignment of image groups to the training, validation and test splits."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
SECTION_GAP_FRACTION = 0.15
"""The fraction skipped at the start of a section, which the camera saw in the previous one."""


def split_groups(
    group_ids: Iterable[str], weights: dict[str, float], seed: int = 0
) -> dict[str, str]:
    """Assign each group to one split.

    Args:
        group_ids: One group ID per image.
        weights: The target number of images by split name, in any unit. The first split gets the
            largest group. With too few groups, the last splits stay empty.
        seed: Determines the order in which groups are assigned.

    Returns:
        The split name by group ID.
    """
    sizes = Counter(group_ids)

    def hash_group(group_id: str) -> bytes:
        return hashlib.sha256(f"{seed}/{group_id}".encode(errors="replace")).digest()

    unassigned = sorted(sizes, key=hash_group)
    first_split, *other_splits = weights
    assignments = dict.fromkeys(unassigned, first_split)
    if unassigned:
        unassigned.remove(max(reversed(unassigned), key=sizes.__getitem__))
    for index, split in enumerate(other_splits, 1):
        later_split_count = len(other_splits) - index
        deficit = weights[split] / sum(weights.values()) * sizes.total()
        selected: list[str] = []
        for group_id in unassigned:
            if (
                sizes[group_id] < 2 * deficit
                and len(selected) < len(unassigned) - later_split_count
            ):
                selected.append(group_id)
                deficit -= sizes[group_id]
        selected = selected or sorted(unassigned, key=sizes.__getitem__)[:1]
        assignments |= dict.fromkeys(selected, split)
        unassigned = [group_id for group_id in unassigned if assignments[group_id] == first_split]
    return assignments


def sample_evenly(items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` evenly spaced `items`."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def get_section_index(position: int, end_position: int, section_count: int) -> int | None:
    """Return which of a recording's equal sections contains `position`, or None in a gap."""
    section, offset = divmod(min(position, end_position - 1) * section_count, end_position)
    return None if section and offset < SECTION_GAP_FRACTION * end_position else section


def split_train_val(group_ids: Sequence[str], val_fraction: float) -> list[str | None]:
    """Split images into training and validation by group, or a single group by position.

    Args:
        group_ids: One group ID per image.
        val_fraction: The target fraction of validation images.

    Returns:
        "train" or "val" per image. The end of a single group is "val", after a gap of None.
    """
    if len(set(group_ids)) > 1:
        assignments = split_groups(group_ids, {"train": 1 - val_fraction, "val": val_fraction})
        return [assignments[group_id] for group_id in group_ids]
    count = len(group_ids)
    val_count = min(count - 1, max(1, round(count * val_fraction)))
    gap_count = min(val_count, (count - val_count) // 10)
    train_count = count - val_count - gap_count
    return [*["train"] * train_count, *[None] * gap_count, *["val"] * val_count]


def find_split_directories(directory: Path) -> list[Path]:
    """Return the training directory of a dataset, followed by its val/ directory if it has one."""
    if (directory / "train").is_dir():
        directory /= "train"
    if directory.name == "train" and directory.with_name("val").is_dir():
        return [directory, directory.with_name("val")]
    return [directory]
