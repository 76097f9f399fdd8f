import json

import cv2
import numpy as np
import pytest
from support.commands import run_dehaze, run_dehaze_expecting_error

from dehaze import Dehazer
from dehaze.evaluation import metrics
from dehaze.imaging.depth import to_millimetres
from dehaze.inference.model_card import list_shipped_models
from dehaze.io.images.files import write_image


def test_metrics_match_closed_form_values(foggy):
    grey = np.full((32, 32, 3), 100, np.uint8)
    scores = metrics.compute_full_reference_metrics(grey + 5, grey)
    assert scores["psnr"] == pytest.approx(20 * np.log10(255 / 5))
    assert scores["ssim"] == pytest.approx(
        (2 * 100 * 105 + 6.5025) / (100**2 + 105**2 + 6.5025), 1e-3
    )
    grey[:, 16:] = 254
    no_reference = metrics.compute_no_reference_metrics(grey)
    assert (no_reference["entropy"], no_reference["deviation"], no_reference["clipped"]) == (
        1,
        77,
        0.5,
    )
    assert no_reference["clarity"] == pytest.approx(154**2 / 16 * 15 / 16)


def test_piqe_matches_reference_implementation():
    y, x = np.mgrid[:70, :90]
    rings = (x * x * 7 + y * y * 3 + x * y * 5) % 97 * (x > 30)
    squares = (x // 8 + y // 8) % 2
    grey = (rings + squares * 60 + y).astype(np.uint8)
    # The expected value is from pypiqe 1.2, a port of MATLAB's piqe.
    assert metrics.compute_piqe(grey) == pytest.approx(68.475582)
    assert metrics.compute_piqe(grey * 0) == 100


def test_eval_compares_models_and_reports_the_worst_first(tmp_path, foggy):
    directory = tmp_path / "[bold]set"
    for name, clear in (("good.png", foggy.clear), ("<script>bad.png", 255 - foggy.clear)):
        for subdirectory, image in (
            ("hazy", foggy.hazy),
            ("clear", clear),
            ("depth", to_millimetres(foggy.depth_m)),
        ):
            write_image(directory / subdirectory / name, image)
    result = run_dehaze(
        "eval", directory, "--model", "pipe,dcp", "--model", "clahe", "-o", tmp_path
    )
    report = json.loads((tmp_path / "report.json").read_text())
    page = (tmp_path / "report.html").read_text()
    assert list(report["summary"]) == ["hazy input", "pipe", "pipe with depth", "dcp", "clahe"]
    assert [image["name"] for image in report["pictures"]] == ["<script>bad.png", "good.png"]
    assert report["pictures"][1]["scores"]["pipe"]["psnr"] == pytest.approx(
        cv2.PSNR(Dehazer(look="natural")(foggy.hazy), foggy.clear), 0.01
    )
    assert report["look"] == "natural" and "natural look" in result.stdout
    assert f"{report['summary']['pipe']['psnr']:.2f}" in result.stdout
    assert "<script>bad" not in page and "&lt;script&gt;bad" in page
    assert "http" not in page.split("base64")[0]

    write_image(tmp_path / "unpaired" / "a.jpg", foggy.hazy)
    assert "other input" in run_dehaze_expecting_error(
        "eval", tmp_path / "unpaired", "-o", tmp_path
    )
    assert json.loads((tmp_path / "report.json").read_text()) == report
    assert "piqe" in run_dehaze("eval", tmp_path / "unpaired", "-o", tmp_path, "--overwrite").stdout
    assert "no file or directory" in run_dehaze_expecting_error("eval", tmp_path / "absent")


def test_bench_and_models_commands(tmp_path):
    run_dehaze(
        "bench",
        "--model",
        "pipe",
        "--size",
        "161x97",
        "--backend",
        "onnx",
        "-o",
        tmp_path / "bench.json",
    )
    table = json.loads((tmp_path / "bench.json").read_text())["sizes"]["161x97"]
    assert list(table) == [
        "copy",
        "clahe",
        "pipe",
        "pipe with depth",
        "pipe, stream",
        "pipe, stream with depth",
        "pipe, detect stream",
        "pipe, detect stream in clear air",
    ]
    assert table["pipe"]["of CLAHE"] == pytest.approx(
        table["pipe"]["wall ms"] / table["clahe"]["wall ms"]
    )
    listing = run_dehaze("models").stdout
    assert all(name in listing for name in list_shipped_models())
    assert f"{Dehazer().card.parameters:,}" in listing
