import numpy as np
import pytest
import torch

from dehaze import DehazeError
from dehaze.inference.onnx_backend import open_session
from dehaze.networks import NETWORK_NAMES, build
from dehaze.networks.heads import MapsNetwork
from dehaze.training.export import to_onnx

SMALL_MSBDN_SETTINGS = {"width": 4, "blocks": 1, "middle_blocks": 1}
SMALL_SETTINGS = {
    name: SMALL_MSBDN_SETTINGS
    if name.startswith("ms")
    else {"width": 4}
    if name not in ("lite", "dcp", "aod-net")
    else {}
    for name in NETWORK_NAMES
}
CASES = [(name, None) for name in NETWORK_NAMES] + [
    (name, "maps") for name in ("mspanet", "damphn", "gunet-t")
]


@pytest.mark.parametrize(
    ("name", "settings", "parameter_count"),
    [
        ("mspanet", {}, 52_824_599),
        ("mspanet", {"scales": 1}, 29_216_663),
        ("mspanet", {"scales": 5}, 76_432_535),
        ("mspanet", {"mspa": False}, 28_712_861),
        ("msbdn-rdff", {}, 28_712_861),
        ("mspanet-equations", {}, 28_474_031),
        ("damphn", {}, 3_407_355),
        ("fdmphn", {}, 5_424_393),
        ("fdmphn-da", {}, 5_732_475),
        ("gunet-t", {}, 844_899),
        ("aod-net", {}, 1_761),
        ("dcp", {}, 0),
    ],
)
def test_parameter_count(name, settings, parameter_count):
    with torch.device("meta"):
        assert sum(p.numel() for p in build(name, **settings).parameters()) == parameter_count


@pytest.mark.parametrize(("name", "head"), CASES)
def test_network_trains_exports_and_accepts_any_size(name, head):
    torch.manual_seed(0)
    network = build(name, head, (32, 32), **SMALL_SETTINGS[name])
    clear = torch.nn.functional.interpolate(torch.rand(2, 3, 4, 4), (32, 32), mode="bilinear")
    if name != "dcp":
        optimizer = torch.optim.Adam(network.parameters(), 1e-3)
        losses = []
        for _ in range(50):
            losses.append((network(clear * 0.4 + 0.6) - clear).square().mean())
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        assert losses[-1] < 0.7 * losses[0]
        assert all(p.grad is not None for p in network.parameters())

    session = open_session(to_onnx(network.eval()), 1)
    with torch.no_grad():
        for height, width in ((1, 1), (37, 51), (1080, 33)):
            x = torch.rand(1, 3, height, width)
            y = network(x)
            assert y.shape == x.shape
            if not isinstance(network, MapsNetwork):
                np.testing.assert_allclose(session.run(None, {"rgb": x.numpy()})[0], y, atol=1e-3)
        if isinstance(network, MapsNetwork):
            rgb = clear[:1] * 0.5 + 0.4
            depth = torch.rand(1, 1, 32, 32) - 0.2
            inputs = {"rgb": rgb.numpy(), "depth": depth.numpy()}
            feed = {
                i.name: inputs.get(i.name, np.zeros(i.shape, np.float32))
                for i in session.get_inputs()
            }
            np.testing.assert_allclose(
                session.run(["state"], feed)[0][:, 1:],
                torch.cat(network.estimate_maps(rgb, depth)[:2], 1),
                atol=2e-3,
            )


@pytest.mark.parametrize("form", ["mspanet", "mspanet-equations"])
def test_each_table_1_switch_changes_output(form):
    outputs = []
    for switches in ({}, {"spr": False}, {"hpc": False}, {"softmax": False}):
        torch.manual_seed(0)
        outputs.append(
            build(form, **SMALL_MSBDN_SETTINGS, **switches)(torch.ones(2, 3, 32, 32).cumsum(3) / 32)
            .sum()
            .item()
        )
    assert len(set(outputs)) == 4


@pytest.mark.parametrize(
    ("name", "options", "pattern"),
    [
        ("mspnet", {}, "mspanet"),
        ("damphn", {"widht": 8}, "widht"),
        ("damphn", {"width": "wide"}, "width"),
        ("damphn", {"width": 0}, "width"),
        ("aod-net", {"head": "maps"}, "rgb"),
        ("mspanet", {"omega": 28}, "omega.*no effect"),
        ("mspanet", {"hpc": False, "scales": 4}, "scales.*no effect"),
        ("mspanet", {"spr": False, "softmax": False}, "softmax.*no effect"),
        ("msbdn-rdff", {"spr": False}, "spr.*no effect"),
        ("damphn", {"screen": True}, "screen.*no effect"),
        ("lite", {"size": (100, 96)}, "divide"),
    ],
)
def test_invalid_option_is_named_in_error(name, options, pattern):
    with pytest.raises(DehazeError, match=pattern):
        build(name, **options)
