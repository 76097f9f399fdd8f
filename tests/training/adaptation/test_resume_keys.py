"""The digests and keys with which work directories of earlier releases resume."""

import msgspec
import pytest

from dehaze.data.build.selection import ExtractSettings
from dehaze.data.recordings import ImageSequence
from dehaze.training.adaptation.frame_search import FrameSearchResult, _get_cache_directory
from dehaze.training.adaptation.job import AdaptationManifest, compute_input_digest
from dehaze.training.adaptation.scene_type import SceneType


@pytest.mark.parametrize(
    ("scene_type", "expected"),
    [
        (SceneType.PIPE, "f9fe33e6ee3e6b561b11ebefb9503b99614da292c69391a0be92694b7de4e718"),
        (SceneType.OUTDOORS, "58c024ffe6334067263189b0dae0136ff34cccc0af72b3dc99abd882607164fc"),
    ],
)
def test_input_digest_is_stable(scene_type, expected):
    results = [FrameSearchResult(directory=name) for name in ("0123abcd", "4567cdef")]
    assert compute_input_digest(results, scene_type) == expected


def test_cache_directory_name_is_stable(tmp_path):
    (tmp_path / "a.png").write_bytes(b"image")
    recording = ImageSequence([tmp_path / "a.png"])
    key = "drive", ExtractSettings(), "model hash", 1
    assert _get_cache_directory(tmp_path, recording, *key).name == "939aca1b21aec26f"


def test_stored_keys_are_stable():
    assert set(msgspec.to_builtins(AdaptationManifest())) == {"format", "made_by", "plan"}
    keys = {"format", "folder", "frames", "looked_at", "left_out", "depth_fault", "damage"}
    assert set(msgspec.to_builtins(FrameSearchResult(directory="a"))) == keys
