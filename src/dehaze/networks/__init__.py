"""The network registry. Only training and export import this package, since it needs torch."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, cast

import msgspec
import numpy as np

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Size
from dehaze.networks.aodnet import AodNet, AodSettings
from dehaze.networks.damphn import Damphn, DamphnSettings
from dehaze.networks.dark_channel import DarkChannelPrior
from dehaze.networks.ensemble import EnsembleBackbone
from dehaze.networks.gunet import GUNet, GUNetSettings
from dehaze.networks.heads import (
    COEFFICIENT_CHANNELS,
    FEATURE_CHANNELS,
    LearnedMapsNetwork,
    MapsNetwork,
    RgbNetwork,
)
from dehaze.networks.layers import Backbone
from dehaze.networks.lite import Lite, LiteSettings
from dehaze.networks.mspanet import MspaNet, MspaNetSettings

Network = RgbNetwork | MapsNetwork

_BACKBONES: dict[str, tuple[Callable[[int, int, Any], Backbone], Any]] = {
    "lite": (Lite, LiteSettings()),
    "mspanet": (MspaNet, MspaNetSettings()),
    "mspanet-equations": (MspaNet, MspaNetSettings(form="equations")),
    "msbdn-rdff": (MspaNet, MspaNetSettings(mspa=False)),
    "damphn": (Damphn, DamphnSettings()),
    "fdmphn": (Damphn, DamphnSettings(attention=False, blocks=2, pass_fused=True)),
    "fdmphn-da": (Damphn, DamphnSettings(blocks=2, pass_fused=True)),
    "gunet-t": (GUNet, GUNetSettings()),
    "aod-net": (AodNet, AodSettings()),
}
_MAX_SETTING_VALUE = 1024
NETWORK_NAMES = (*_BACKBONES, "dcp")


def find_unused_settings(name: str, settings: dict[str, Any]) -> dict[str, str]:
    """Return the reason for each key of `settings` that has no effect on the network `name`."""
    defaults = _BACKBONES.get(name, (None, None))[1]
    if not isinstance(defaults, MspaNetSettings):
        return {}
    resolved = msgspec.convert(vars(defaults) | settings, MspaNetSettings, strict=False)
    return {key: reason for key, reason in resolved.find_unused().items() if key in settings}


def build(
    name: str,
    head: Literal["rgb", "maps"] | None = None,
    size: Size = (128, 96),
    screen: bool = False,
    partner: dict[str, Any] | None = None,
    **settings: Any,
) -> Network:
    """Create an untrained network that dehazes NCHW RGB from 0 to 1, of any size.

    Args:
        name: One of `NETWORK_NAMES`.
        head: `rgb` regresses the clear image, and `maps` estimates haze maps. If None, `lite` and
            `dcp` use `maps`, and the published networks use `rgb` as in their papers.
        size: Width and height of the downsampled input of the `maps` head.
        screen: Give the `maps` head a mask of captions, borders and glare, and an output for the
            fog that it does not remove.
        partner: Settings of a `lite` backbone whose output is averaged with this backbone's.
        **settings: Overrides of the backbone's settings, which default to the paper's.

    Returns:
        The network, in training mode.

    Raises:
        DehazeError: If `name` or a setting is unknown, or an option is invalid or has no effect.
    """
    if name not in NETWORK_NAMES:
        raise DehazeError(f"there is no network {name!r}: choose from {', '.join(NETWORK_NAMES)}")
    if name in ("dcp", "lite") and head == "rgb":
        raise DehazeError(f"{name} only estimates maps: use `head: maps`")
    if name == "dcp" or (head != "maps" and name != "lite"):
        maps_options = {
            "screen": screen,
            "partner": partner is not None,
            "half_size": settings.get("half_size"),
        }
        for key, is_set in maps_options.items():
            if is_set:
                raise DehazeError(f"`{key}` has no effect without a learned `maps` head")
    backbone_class, defaults = _BACKBONES.get(name, (None, None))
    default_values = dataclasses.asdict(defaults) if defaults else {}
    if unknown := settings.keys() - default_values.keys():
        raise DehazeError(
            f"{name} has no setting {min(unknown)!r}; it has: {', '.join(default_values)}"
        )
    if backbone_class is None:
        return DarkChannelPrior(size)
    try:
        resolved = msgspec.convert(default_values | settings, type(defaults), strict=False)
        for key, reason in find_unused_settings(name, settings).items():
            raise ValueError(f"`{key}` would have no effect, since {reason}")
        sizes = (
            np.ravel(value) for value in vars(resolved).values() if type(value) in (int, tuple)
        )
        if not all(1 <= number <= _MAX_SETTING_VALUE for numbers in sizes for number in numbers):
            raise ValueError(f"widths and counts must be from 1 to {_MAX_SETTING_VALUE}")
        if head == "maps" or name == "lite":
            network = LearnedMapsNetwork(
                backbone_class(FEATURE_CHANNELS, COEFFICIENT_CHANNELS + screen, resolved),
                size,
                screen,
            )
            if partner is not None:
                partner_network = cast(
                    LearnedMapsNetwork, build("lite", "maps", size, screen, **partner)
                )
                network.backbone = EnsembleBackbone(network.backbone, partner_network.backbone)
            return network
        return RgbNetwork(backbone_class(3, 3, resolved))
    except (ValueError, TypeError, RuntimeError, msgspec.ValidationError) as error:
        raise DehazeError(f"settings of {name}: {error}") from error
