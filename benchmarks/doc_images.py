"""Generate the three images in the docs.

python benchmarks/doc_images.py HAZY_SEWER_IMAGE CLEAR_POWER_LINE_IMAGE
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from dehaze import Dehazer
from dehaze.evaluation.methods import create_method
from dehaze.imaging.arrays import Array, to_uint8, to_unit_range
from dehaze.imaging.frame import Frame
from dehaze.io.images.files import read_rgb
from dehaze.pipeline.preprocessing import preprocess_frame
from dehaze.synthesis.drive import SyntheticDrive
from dehaze.synthesis.haze import HAZE_GENERATORS, apply_haze

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def write_panel_row(name: str, panels: dict[str, Array], size: tuple[int, int]) -> None:
    titled_panels = []
    for title, rgb in panels.items():
        panel = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        panel = cv2.copyMakeBorder(panel, 34, 0, 2, 2, cv2.BORDER_CONSTANT, value=(255,) * 3)
        font = cv2.FONT_HERSHEY_SIMPLEX
        titled_panels.append(
            cv2.putText(panel, title, (6, 24), font, 0.7, (0, 0, 0), 1, cv2.LINE_AA)
        )
    cv2.imwrite(
        str(DOCS_DIRECTORY / name),
        np.hstack(titled_panels)[..., ::-1],
        [cv2.IMWRITE_JPEG_QUALITY, 88],
    )


def write_comparison(name: str, hazy: Array, dehazer: Dehazer, size: tuple[int, int]) -> None:
    clahe = create_method("clahe").run(hazy, None)
    title = f"dehaze ({dehazer.card.name})"
    write_panel_row(name, {"Camera": hazy, "OpenCV's CLAHE": clahe, title: dehazer(hazy)}, size)


def main() -> None:
    dehazer = Dehazer()
    write_comparison("before-after.jpg", read_rgb(Path(sys.argv[1])), dehazer, (480, 360))

    rng = np.random.default_rng(1)
    clear = to_unit_range(read_rgb(Path(sys.argv[2])))
    haze = HAZE_GENERATORS["uav-patchy"](rng, np.full(clear.shape[:2], 450, np.float32), 1)
    hazy = to_uint8(apply_haze(rng, clear, haze))
    write_comparison("power-line.jpg", hazy, Dehazer("damphn"), (480, 300))

    hazy = SyntheticDrive((640, 480)).render_frame(0, 1).hazy
    preprocessed = preprocess_frame(Frame(hazy), dehazer.card.size)
    maps = dehazer.estimator(
        preprocessed, depth_m=None, strength=1, previous=None, ema_decay=0, backbone_output=None
    )
    panels = {
        "Rendered fog": hazy,
        "Transmission": cv2.merge([to_uint8(1 - maps.opacity)] * 3),
        "Airlight": to_uint8(cv2.merge(list(maps.state[0, 2:]))),
        "natural": Dehazer(look="natural")(hazy),
        "inspect": dehazer(hazy),
    }
    write_panel_row("maps.jpg", panels, (288, 216))


if __name__ == "__main__":
    main()
