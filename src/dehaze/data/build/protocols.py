"""The haze model, image size and split ratios of each `dehaze dataset synth --recipe`."""

from collections.abc import Callable
from dataclasses import dataclass

from dehaze.imaging.arrays import Array, Size
from dehaze.synthesis import haze
from dehaze.synthesis.noise import Rng


@dataclass(frozen=True)
class SynthesisProtocol:
    sample_haze: Callable[[Rng, Array, int], haze.HazeField]
    """Takes a random generator, depth in metres and the version's index."""
    version_count: int
    size: Size | None
    """None preserves each image's size."""
    split_weights: dict[str, float]
    """With fewer groups than splits, the first splits get them."""
    depth_range_m: tuple[float, float]
    """Outside this range of median depths, the haze would be invisible or opaque."""
    model: str = "pipe"
    """The model, trained on such scenes, that estimates the input images' haze level."""


_BAND_COUNT = len(haze.VISIBILITY_BANDS_M)

PROTOCOLS = {
    # The paper tests on 250 of 5,750 frames. Another 250 of its training frames validate.
    "cdpd": SynthesisProtocol(
        sample_haze=lambda rng, depth_m, _: haze.generate_cdpd_haze(rng, depth_m),
        version_count=10,
        size=(448, 448),
        split_weights={"train": 5250, "test": 250, "val": 250},
        depth_range_m=(0.02, 10),
    ),
    "uav-haze": SynthesisProtocol(
        sample_haze=lambda rng, depth_m, version: haze.generate_uav_haze(
            rng, depth_m, band=version % _BAND_COUNT
        ),
        version_count=_BAND_COUNT,
        size=None,
        split_weights={"train": 7, "test": 1, "val": 2},
        depth_range_m=(10, 5000),
        model="aerial",
    ),
    "lamp": SynthesisProtocol(
        sample_haze=lambda rng, depth_m, _: haze.generate_lamp_haze(rng, depth_m),
        version_count=4,
        size=None,
        split_weights={"train": 8, "test": 1, "val": 1},
        depth_range_m=(0, float("inf")),
    ),
}
