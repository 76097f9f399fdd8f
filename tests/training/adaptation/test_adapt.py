import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.progress import Progress
from support.bag_recordings import make_drive_frames, write_camera_bag
from support.commands import DEHAZE_COMMAND, run_dehaze
from support.crawler_videos import make_wall_texture, write_video

from dehaze import DehazeError
from dehaze.data.build.rgbd_recording import RgbdBagRecording
from dehaze.data.build.selection import ExtractSettings
from dehaze.data.recordings import find_recordings
from dehaze.evaluation.ranking import rank_results
from dehaze.evaluation.report import EvaluationReport
from dehaze.evaluation.scoring import INPUT, SampleResult, summarize_results
from dehaze.inference.model_card import load_model
from dehaze.io.images.files import read_depth_m, read_rgb, write_image
from dehaze.storage import SIDECAR_JOURNAL_NAME
from dehaze.training.adaptation import frame_search
from dehaze.training.adaptation.comparison import recommend_model
from dehaze.training.adaptation.frame_search import (
    FrameSearchResult,
    SelectedFrame,
    search_recordings,
)
from dehaze.training.adaptation.job import AdaptationJob, AdaptationRequest
from dehaze.training.adaptation.scene_type import SceneType, classify_scene
from dehaze.training.adaptation.split import AdaptationSample, TooFewFramesError, split_frames
from dehaze.training.adaptation.training_set import build_recipe, group_by_source

NO_PROGRESS = Progress(disable=True)


def make_images(seed, haze="none", count=6):
    return [frame.hazy for frame in make_drive_frames(count, haze, seed)]


def run_search(paths, directory, **options):
    settings = ExtractSettings(**options)
    inputs = find_recordings(paths, lambda bags: RgbdBagRecording(bags, settings))
    return search_recordings(inputs, directory, settings, NO_PROGRESS)


def test_killed_job_resumes_and_tests_on_held_out_videos(tmp_path):
    for seed in range(1000, 1004):
        write_video(tmp_path / "archive" / f"dry{seed}.mp4", make_images(seed))
    write_video(tmp_path / "archive" / "steam.mp4", make_images(1004, "cdpd"))
    command = ["adapt", tmp_path / "archive", "-o", tmp_path / "mine.onnx", "--minutes", "0.001"]
    work_directory = tmp_path / "mine-adapt"
    with subprocess.Popen([*DEHAZE_COMMAND, *command], stdout=subprocess.DEVNULL) as process:
        while not (work_directory / "run").exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert not (tmp_path / "mine.onnx").exists()
    frames = {path: path.stat().st_ino for path in work_directory.glob("found/*/*/*")}
    for directory in (
        work_directory,
        work_directory / "found",
        work_directory / "run",
        tmp_path / "archive",
    ):
        (directory / ".DS_Store").write_bytes(b"Bud1")
    stdout = run_dehaze(*command).stdout
    assert frames and frames == {
        path: path.stat().st_ino for path in work_directory.glob("found/*/*/*")
    }

    report = json.loads((work_directory / "report.json").read_text())
    trained, held_out = (
        {Path(n).parent.name for n in report[key]} for key in ("trained_on", "held_out")
    )
    assert len(trained) == 3 and "steam" in held_out and not trained & held_out
    assert list(report["real_fog"]["summary"]) == [INPUT, str(command[3]), "pipe", "clahe"]
    assert stdout.rstrip().endswith(report["verdict"][0])
    assert report["verdict"][0].startswith("Use" if report["use"] else "Keep pipe")
    assert report["verdict"][0] in (work_directory / "report.html").read_text()
    assert load_model(command[3]).card.training.steps > load_model("pipe").card.training.steps

    with pytest.raises(DehazeError, match="other inputs, options or model"):
        make_job(tmp_path, scene_type=SceneType.OUTDOORS).run()

    (tmp_path / SIDECAR_JOURNAL_NAME).unlink()
    make_job(tmp_path)
    assert (tmp_path / SIDECAR_JOURNAL_NAME).exists()
    command[3].write_text("another model")
    with pytest.raises(DehazeError, match=r"mine\.onnx exists"):
        make_job(tmp_path)
    assert command[3].read_text() == "another model"


def make_job(directory, output="mine.onnx", model="pipe", minutes=1, **options):
    selection = ExtractSettings(model=model)
    request = AdaptationRequest(
        inputs=[directory / "archive"],
        output=directory / output,
        selection=selection,
        minutes=minutes,
        **options,
    )
    return AdaptationJob(request, lambda: NO_PROGRESS)


def test_foggy_input_and_invalid_options_are_rejected_before_training(tmp_path):
    write_video(tmp_path / "archive" / "steam.mp4", make_images(1004, "cdpd"))
    with pytest.raises(TooFewFramesError, match=r"too few clear frames.* 6 foggy"):
        make_job(tmp_path).run()
    assert not (tmp_path / "mine.onnx").exists()
    (tmp_path / "old.onnx").write_text("user data")
    (tmp_path / "notes.yaml").write_text("user data")
    for options, message in (
        ({"output": "old.onnx"}, "old.onnx exists"),
        ({"output": "notes.onnx", "overwrite": True}, "would replace"),
        ({"output": "mine.pt"}, r"end in \.onnx"),
        ({"model": "dcp"}, "cannot be adapted"),
        ({"minutes": float("nan")}, "above 0"),
    ):
        with pytest.raises(DehazeError, match=message):
            make_job(tmp_path, **options)


def test_valid_depth_is_used_and_unaligned_depth_is_reported(tmp_path):
    bags = [
        write_camera_bag(tmp_path / "a"),
        write_camera_bag(tmp_path / "b", depth_frame="depth", start_s=2000),
    ]
    aligned, unaligned = run_search(bags, tmp_path / "found")
    has_depth = [frame.has_depth for frame in aligned.frames + unaligned.frames]
    assert has_depth == [True] * 6 + [False] * 6
    assert not aligned.depth_error and "not aligned" in unaligned.depth_error
    cache_directory = tmp_path / "found" / aligned.directory
    rgb = read_rgb(min(cache_directory.glob("clear/*")))
    depth_m = read_depth_m(min(cache_directory.glob("depth/*")))
    assert depth_m.shape == rgb.shape[:2]
    assert np.median(depth_m) == pytest.approx(np.median(make_drive_frames()[0].depth_m), 0.1)


def test_long_video_is_subsampled_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(frame_search, "MAX_CLEAR_FRAMES", 8)
    video = write_video(tmp_path / "long.mp4", map(make_wall_texture, range(50)))
    (result,) = run_search([video], tmp_path / "found", max_haze=1, min_sharpness=0)
    assert [frame.origin for frame in result.frames] == [
        f"long/long_f{index * 200}.png" for index in range(0, 50, 8)
    ]
    assert len(list(tmp_path.glob("found/*/clear/*"))) == 7


def test_revisited_wall_is_not_in_both_train_and_test(tmp_path):
    seeds = [*range(34), *range(5, -1, -1)]
    for index, seed in enumerate(seeds):
        write_image(tmp_path / "own" / f"{index}.png", make_wall_texture(seed))
    frames = [SelectedFrame(f"{n}.png", f"drive/drive_f{n}.png", False) for n in range(len(seeds))]
    split = split_frames([FrameSearchResult(directory="own", frames=frames)], tmp_path)
    trained, tested = ({seeds[int(s.image.stem)] for s in p} for p in (split.train, split.test))
    assert not split.is_by_group and len(tested) == 10 and not trained & tested


@given(
    st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=15), st.sampled_from(SceneType)
)
def test_every_source_has_frames_and_no_group_is_in_two(frames, scene_type):
    sources = group_by_source(
        [
            AdaptationSample(Path(), Path() if has_depth else None, "", group_id)
            for group_id, has_depth in frames
        ]
    )
    group_ids = [{sample.group_id for sample in samples} for samples in sources.values()]
    assert sum(map(len, group_ids)) == len(set().union(*group_ids))
    assert all(sample.depth for sample in sources.get("measured", []))
    recipe = build_recipe("pipe", 1, scene_type, sources, Path())
    assert {source.directory for source in recipe.data.sources.values()} == sources.keys()


def test_scene_type_is_classified_from_images():
    assert classify_scene(make_images(1000)) is SceneType.PIPE
    assert classify_scene([make_wall_texture(seed) for seed in range(3)]) is SceneType.OUTDOORS


def make_report(scores):
    results = [SampleResult(str(n), str(n), scores, ()) for n in range(6)]
    return EvaluationReport("", summarize_results(results), rank_results(results), results)


def make_scores(gain, brightness=1.0):
    noise = {"grain": gain, "mottle": gain / 2, "newly clipped": 0}
    return {"contrast gain": gain, "brightness kept": brightness} | noise


@pytest.mark.parametrize(
    ("new_db", "input_db", "fog_scores", "expected"),
    [
        (26, 15, make_scores(2), "Use new"),
        (26, 15, None, "Use new"),
        (24.4, 15, make_scores(3), "no significant gain"),
        (26, 29, make_scores(2), "no better than the unprocessed input"),
        (26, 15, make_scores(2, 0.5), "worse on real fog"),
        (26, 15, make_scores(1.5), "worse on real fog"),
    ],
)
def test_model_is_recommended_only_with_psnr_gain_and_no_loss_on_real_fog(
    new_db, input_db, fog_scores, expected
):
    psnr_db = {INPUT: input_db, "new": new_db, "old": 24.0}
    synthetic_haze = make_report({name: {"psnr": value} for name, value in psnr_db.items()})
    real_fog = fog_scores and make_report(
        {INPUT: make_scores(1), "new": fog_scores, "old": make_scores(2)}
    )
    result = recommend_model(synthetic_haze, real_fog, "new", "old")
    assert expected in result.sentences[0] and result.is_recommended == (expected == "Use new")
