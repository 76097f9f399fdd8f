"""The Muon optimiser for convolutions. PyTorch's supports only 2-D weights, and no CUDA graph.

Reference: Jordan et al., "Muon: An optimizer for hidden layers in neural networks", 2024.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_MIN_CHANNELS = 8
_NEWTON_SCHULZ_STEPS = 5
# Coefficients of the quintic Newton-Schulz iteration.
_COEFFICIENT_A = 3.4445
_COEFFICIENT_B = -4.775
_COEFFICIENT_C = 2.0315


def is_muon_parameter(name: str, parameter: Tensor) -> bool:
    """Return whether Muon, rather than AdamW, updates the parameter called `name`.

    AdamW gets biases and other 1-D parameters, every parameter with `stem` in its name, and weights
    with fewer than 8 output channels or fewer than 8 input channels per group. Muon gets all other
    convolution and linear weights. Output layers follow the same rule: the RGB head's and the
    overlay mask's (3 and 4 channels) go to AdamW, and the maps head's (9 or 10) to Muon.
    """
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= _MIN_CHANNELS and "stem" not in name


def orthogonalize_matrices(matrices: Tensor, mixed_precision: bool = False) -> Tensor:
    """Move all singular values of a [N, rows, columns] stack to about 1, by Newton-Schulz."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if mixed_precision else x
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(
            x,
            torch.baddbmm(gram, gram, gram, beta=_COEFFICIENT_B, alpha=_COEFFICIENT_C),
            x,
            beta=_COEFFICIENT_A,
        )
    return (x.mT if is_tall else x).float()


class Muon(torch.optim.Optimizer):
    """Muon with updates scaled to the magnitude of AdamW's, so that both use one learning rate."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: Tensor,
        weight_decay: float,
        mixed_precision: bool,
    ) -> None:
        self._mixed_precision = mixed_precision
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for parameter in parameters:
            by_shape.setdefault(parameter.shape, []).append(parameter)
        groups = [{"params": same_shape} for same_shape in by_shape.values()]
        super().__init__(groups, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = group["params"]
            gradients = torch.stack([parameter.grad for parameter in parameters])
            state = self.state[parameters[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            momentum = state["momentum"].lerp_(gradients, 1 - _MOMENTUM)
            matrices = gradients.lerp(momentum, _MOMENTUM).flatten(2)
            update = orthogonalize_matrices(matrices, self._mixed_precision) * (
                group["lr"] * 0.2 * max(matrices.shape[1:]) ** 0.5
            )
            for parameter, delta in zip(parameters, update.reshape(gradients.shape), strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(delta)
