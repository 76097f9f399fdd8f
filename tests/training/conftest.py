import pytest

from dehaze.io.images.files import write_image
from dehaze.synthesis.drive import SyntheticDrive

TINY = """
network:
  {name: lite, size: [32, 32], screen: true, settings: {widths: [8, 16], context: 16, mspa: true}}
data:
  validation_samples: 4
  reuse: 2
  overlay_share: 0.5
  twin_share: 0.25
  sources:
    rendered: {kind: rendered, haze: {lamp: 1, cdpd: 1}, credit: Rendered}
loss: {rmse: 1, log_mse: 0.01, optical_depth: 0.1, airlight: 0.1, clipping: 1,
  twin: 0.3, fog: 0.1, screen: 0.2}
batch: 4
steps: 12
optimiser: muon
rate: 1e-3
validate_every: 4
"""


@pytest.fixture
def tiny_recipe(tmp_path):
    path = tmp_path / "tiny.yaml"
    path.write_text(TINY)
    return str(path)


@pytest.fixture(scope="session")
def pairs_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pairs")
    for seed in range(3):
        frame = SyntheticDrive((96, 64), "cdpd", seed).render_frame(0, 1)
        write_image(directory / "hazy" / f"{seed:02}_hazy.png", frame.hazy)
        write_image(directory / "GT" / f"{seed:02}_GT.png", frame.clear)
    return directory
