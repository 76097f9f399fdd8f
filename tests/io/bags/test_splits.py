"""Split file names, before and since ROS 2 Lyrical."""

from pathlib import Path

import pytest
from support.bags import make_numbered_record, read_bag, write_bag

from dehaze.io.bags.reader import BagReader, group_recordings
from dehaze.io.bags.recovery import recover_bag
from dehaze.io.bags.splits import is_one_recording, parse_split_name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("drive_10.mcap", ("drive", 10)),
        ("rosbag2_2024_05_23-10_15_00_3.db3", ("rosbag2_2024_05_23-10_15_00", 3)),
        ("0_drive_2026_05_23-10_15_07.mcap", ("drive", 0)),
        ("12_pipe_0_2026_05_23-10_15_00.db3", ("pipe_0", 12)),
        ("drive.mcap", None),
    ],
)
def test_parse_split_name(name, expected):
    assert parse_split_name(Path(name)) == expected


def test_splits_of_two_recordings_are_not_one_recording():
    assert is_one_recording([Path("a_0.db3"), Path("a_1.db3")])
    assert not is_one_recording([Path("a_0.db3"), Path("b_1.db3")])
    assert not is_one_recording([])


def test_lyrical_splits_are_recovered_and_grouped_in_index_order(tmp_path):
    source = tmp_path / "drive"
    expected = write_bag(source, 72, split_s=0.19)
    (source / "metadata.yaml").unlink()
    splits = []
    for index in range(len(list(source.glob("*.mcap")))):
        # The timestamp is local time, which can go backwards.
        name = f"{index}_drive_2026_10_25-02_{59 - index}_00.mcap"
        splits.append((source / f"drive_{index}.mcap").rename(source / name))
    assert len(splits) > 10
    assert group_recordings(sorted(splits)) == [splits]
    recover_bag(source)
    assert read_bag(source) == {make_numbered_record(0).channel.topic: expected}
    with BagReader(source) as bag:
        assert [record.payload for record in bag.read_records()] == expected
