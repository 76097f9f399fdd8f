"""A small network that segments overlays: captions, borders and glare."""

from torch import Tensor, nn
from torch.nn import functional

from dehaze.networks.layers import create_conv

_INITIAL_LOGIT = 3.0
"""The output of an untrained network, which masks no pixel."""


class OverlayMaskNet(nn.Module):
    """Predicts the logit that a pixel has no overlay, at half resolution."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            create_conv(in_channels, 16, 4, 2), nn.ReLU(), create_conv(16, 16, 3, 2), nn.ReLU()
        )
        self.surroundings = nn.Sequential(
            create_conv(16, 32, 3, 2),
            nn.ReLU(),
            create_conv(32, 32),
            nn.ReLU(),
            create_conv(32, 16),
            nn.ReLU(),
        )
        self.decoder = nn.Sequential(create_conv(16, 16), nn.ReLU())
        self.last = create_conv(16, 4, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=0.5)
        nn.init.zeros_(self.last.weight)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.stem(x)
        context = functional.interpolate(self.surroundings(fine), scale_factor=2.0).to(fine.dtype)
        return (
            functional.pixel_shuffle(self.last(self.decoder(fine + context)).float() * 4, 2)
            + _INITIAL_LOGIT
        )


def compute_valid_mask(logit: Tensor) -> Tensor:
    """Apply a hard sigmoid. It reaches 0, so that masked features ignore the overlay's colour."""
    return (logit * 0.4 + 0.5).clamp(0, 1)
