"""Tests of the blocks against the papers' equations, with values calculated by hand."""

import math

import pytest
import torch
from torch import nn

from dehaze.networks import build
from dehaze.networks.damphn import DualAttention
from dehaze.networks.heads import PredictedMaps, invert_scattering, normalize_depth
from dehaze.networks.mspa import Mspa, MspaSettings, PyramidGate, pool_quadrants
from dehaze.networks.mspanet import BackProjection
from dehaze.training.losses import compute_total_variation
from dehaze.training.muon import orthogonalize_matrices

IMAGE = torch.tensor([[[[1.0, 2.0], [3.0, 6.0]]]])


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def set_parameters(layer, weight, bias=0.0):
    with torch.no_grad():
        layer.weight.copy_(torch.as_tensor(weight).expand_as(layer.weight))
        if layer.bias is not None:
            layer.bias.fill_(bias)


def set_branch_gain(branch, factor):
    """Make a 3x3 convolution with batch norm equal to a multiplication by `factor`."""
    set_parameters(branch[0], [[0, 0, 0], [0, factor, 0], [0, 0, 0]])
    branch[1] = nn.Identity()


def test_quadrant_means_are_the_adaptive_average():
    x = torch.rand(2, 3, 6, 10)
    torch.testing.assert_close(pool_quadrants(x), nn.AdaptiveAvgPool2d(2)(x).flatten(2))


def test_spr_blends_the_global_and_quadrant_means_as_in_equation_9():
    gate = PyramidGate(1, blended=True)
    gate.alpha.data[:] = 0.5
    gate.beta.data[:] = 2.0
    set_parameters(gate.squeeze, [0.1, 0, 0, -0.02])
    set_parameters(gate.expand, 3.0, -1)
    # The descriptor is 0.5 * 3 + 2 * (1, 2, 3, 6).
    assert gate(IMAGE).item() == pytest.approx(sigmoid(3 * (0.1 * 3.5 - 0.02 * 13.5) - 1))


@pytest.mark.parametrize("softmax", [True, False])
def test_coded_mspa_weights_parallel_branches(softmax):
    block = Mspa(1, MspaSettings(scales=2, softmax=softmax))
    set_branch_gain(block.branches[0], 1.0)
    set_branch_gain(block.branches[1], -2.0)
    set_parameters(block.gate.squeeze, [1.0, 0, 0, 0, 0])
    set_parameters(block.gate.expand, 1.0)
    # The global means are 3 and -6, and the ReLU makes the second 0.
    weights = [sigmoid(3), 0.5]
    if softmax:
        weights = [math.exp(w) / sum(map(math.exp, weights)) for w in weights]
    torch.testing.assert_close(block(IMAGE), IMAGE * (weights[0] - 2 * weights[1]))


def test_hpc_cascades_its_slices_and_concatenates_them():
    block = Mspa(3, MspaSettings(form="equations", spr=False))
    block.enter = block.leave = nn.Identity()
    for branch, factor in zip(block.branches, (2.0, 3.0, 0.5), strict=True):
        set_branch_gain(branch, factor)
    x = torch.tensor([1.0, 10.0, 100.0]).view(1, 3, 1, 1)
    assert block(x).flatten().tolist() == [2, 3 * (10 + 2), 0.5 * (100 + 36)]


def test_dual_attention_follows_equations_5_to_7():
    block = DualAttention(1)
    for gate, weight in ((block.channel_gate, 0.1), (block.pixel_gate, -0.2)):
        set_parameters(gate[0], 0.25)
        set_parameters(gate[2], weight)
    set_parameters(block.mix, [[0, 0, 0], [0, 2.0, 0], [0, 0, 0]], 1)
    x = 6 + 1
    f_ca = x * sigmoid(0.1 * (3 + 1))
    f_pa = f_ca * sigmoid(-0.2 * f_ca)
    assert block(IMAGE, torch.ones(1))[0, 0, 1, 1].item() == pytest.approx(
        2 * f_pa + 1 + f_pa + f_ca + x
    )


def test_back_projection_takes_the_most_distant_level_first():
    fusion = BackProjection(4, 2, towards_finer=True)
    fusion.outward, fusion.homeward = (
        nn.ModuleList(nn.Linear(1, 1, False) for _ in range(2)) for _ in range(2)
    )
    for layer, factor in zip(
        (*fusion.outward, *fusion.homeward), (2.0, 3.0, 0.5, 0.1), strict=True
    ):
        set_parameters(layer, factor)
    after_far = 1 + (1 * 2 * 3 - 4) * 0.1 * 0.5
    result = fusion(torch.ones(1), [torch.tensor([4.0]), torch.tensor([7.0])])
    assert result.item() == pytest.approx(after_far + (after_far * 2 - 7) * 0.5)


def test_damphn_encodes_quadrants_halves_and_full_image():
    network = build("damphn", width=4)
    encoder_inputs = []
    for encoder in network.backbone.encoders:
        encoder.register_forward_pre_hook(lambda _, inputs: encoder_inputs.append(inputs[0]))
    x = torch.rand(1, 3, 16, 24)
    network(x)
    assert [tuple(s.shape) for s in encoder_inputs] == [
        (4, 3, 8, 12),
        (2, 3, 8, 24),
        (1, 3, 16, 24),
    ]
    torch.testing.assert_close(encoder_inputs[0][3], x[0, :, 8:, 12:] - 0.5)


def test_inversion_undoes_the_scattering_model():
    hazy = torch.tensor(0.2 * 0.25 + 0.9 * 0.75)
    assert invert_scattering(
        hazy, PredictedMaps(torch.tensor(math.log(4)), torch.tensor(0.9))
    ).item() == pytest.approx(0.2, 1e-5)


def test_normalize_depth_fills_holes():
    depth = torch.full((1, 1, 32, 32), 700.0)
    depth[..., 4:28, 4:28] = torch.nan
    relative, known = normalize_depth(depth)
    assert known.sum() == 32 * 32 - 24 * 24 and (relative - 1).abs().max() < 1e-3


def test_total_variation_and_orthogonalisation():
    assert compute_total_variation(IMAGE).item() == 2 * ((4 + 16) / 2 + (1 + 9) / 2)
    torch.manual_seed(0)
    values = torch.linalg.svdvals(
        orthogonalize_matrices(torch.randn(2, 40, 8) * torch.logspace(0, 1, 8))
    )
    assert values.min() > 0.6 and values.max() < 1.3
