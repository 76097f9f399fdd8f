"""Layers and tensor operations that several networks share."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

Shape = tuple[int, ...]


def create_conv(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 3,
    stride: int = 1,
    *,
    bias: bool = True,
    reflect: bool = False,
    groups: int = 1,
) -> nn.Conv2d:
    """Create a convolution whose padding keeps the input size, divided by `stride`."""
    return nn.Conv2d(
        in_channels,
        out_channels,
        kernel_size,
        stride,
        (kernel_size - 1) // 2,
        groups=groups,
        bias=bias,
        padding_mode="reflect" if reflect else "zeros",
    )


def global_avg_pool(x: Tensor) -> Tensor:
    return x.mean((2, 3), keepdim=True)


def _apply_separable(
    operation: Callable[[Tensor, Shape], Tensor], x: Tensor, shape: Shape
) -> Tensor:
    """Apply a separable linear `operation`, whose output has the spatial shape `shape`.

    On a CPU, torch.compile inlines such an operation into every read of its result, which takes
    half of a training step. As two matrix products it runs once, vectorised.
    """
    if not (x.is_cpu and torch.compiler.is_compiling()):
        return operation(x, shape)
    row_matrix, column_matrix = (
        operation(torch.eye(in_length).view(in_length, 1, 1, in_length), (1, out_length)).view(
            in_length, out_length
        )
        for in_length, out_length in zip(x.shape[2:], shape, strict=True)
    )
    with torch.autocast("cpu", enabled=False):
        return row_matrix.T @ (x.float() @ column_matrix)


def resize_like(x: Tensor, reference: Tensor, mode: str = "bilinear") -> Tensor:
    """Resize `x` to the height and width of `reference`."""
    return _apply_separable(partial(functional.interpolate, mode=mode), x, reference.shape[2:])


def box_blur(x: Tensor) -> Tensor:
    """Apply a 3x3 mean filter that excludes the padding."""
    return _apply_separable(
        lambda tensor, _: functional.avg_pool2d(tensor, 3, 1, 1, count_include_pad=False),
        x,
        x.shape[2:],
    )


class _RecoverableClamp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, max_value: float) -> Tensor:
        clamped = x.clamp(0, max_value)
        context.save_for_backward(x - clamped)
        return clamped

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (excess,) = context.saved_tensors
        restoring_gradient = torch.where(gradient * excess > 0, gradient * 0.1, 0.0)
        return torch.where(excess == 0, gradient, restoring_gradient), None


def recoverable_clamp(x: Tensor, max_value: float) -> Tensor:
    """Clamp from 0 to `max_value`, passing a tenth of any gradient that points back into range.

    A leaky clamp would also keep that gradient, but a network learns to rely on the leaked values.
    """
    return cast(Tensor, _RecoverableClamp.apply(x, max_value))  # type: ignore[no-untyped-call]


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Backbone(nn.Module):
    """Maps input channels to output channels, which a head interprets."""

    size_multiple = 1
    """The input's height and width must be multiples of this."""
    last: nn.Conv2d
    """The output layer."""

    def apply_output_layer(self, x: Tensor) -> Tensor:
        """Run `last` in FP32: an airlight error of 1/256 is visible in dense fog."""
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            return self.last(x.float())
