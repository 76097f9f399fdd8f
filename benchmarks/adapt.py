"""Measure the gain of `dehaze adapt` on real sewer frames, and report its recommendation.

    python benchmarks/adapt.py SEWER_IMAGES [--minutes 10] [--model aerial --model pipe]

SEWER_IMAGES contains frames named `<video>_f<frame>`. `aerial` was not trained for pipes, so it
should improve. `pipe` was trained on these videos, so it should not.
"""

import json
import subprocess
import sys
from pathlib import Path

import typer

from dehaze.evaluation.report import print_table

# Keys of the summary in report.json.
_REAL_FOG_METRICS = "pictures", "contrast gain", "grain", "mottle", "improved %", "spoilt %"


def main(
    images: Path,
    minutes: float = 10,
    model: list[str] = ["aerial", "pipe"],  # noqa: B006
    runs: Path = Path("runs/adapt"),
) -> None:
    rows = {}
    recommendations = []
    for base_model in model:
        output = runs / f"from-{Path(base_model).stem}.onnx"
        options = "-o", output, "--model", base_model, "--minutes", minutes
        command = [sys.executable, "-m", "dehaze", "adapt", images, *options]
        subprocess.run([*map(str, command)], check=True)
        report = json.loads((runs / f"{output.stem}-adapt" / "report.json").read_text())
        training_videos, held_out_videos = (
            {Path(name).stem.rpartition("_f")[0] for name in report[key]}
            for key in ("trained_on", "held_out")
        )
        assert not training_videos & held_out_videos
        for name in (base_model, str(output)):
            real_fog = report["real_fog"]["summary"][name] if report["real_fog"] else {}
            rows[name] = {"psnr": report["twins"]["summary"][name]["psnr"]} | {
                metric: real_fog.get(metric) for metric in _REAL_FOG_METRICS
            }
        recommendations.append(f"{len(held_out_videos)} videos held out. {report['verdict'][0]}")
    print_table(rows)
    print(*recommendations, sep="\n")


if __name__ == "__main__":
    typer.run(main)
