"""Knowledge distillation: a loss that pulls a network's output towards a trained model's."""

import torch
from torch import Tensor, nn

from dehaze.networks import Network
from dehaze.training.batches import TrainingBatch

# Below this MSE the loss is quadratic, so the ground truth can move a student past its teacher.
_QUADRATIC_MSE = 1e-3
_MIN_SCALE = 0.25


class DistillationLoss(nn.Module):
    """The distance from a frozen teacher's output, averaged over a batch and its mirror image."""

    scale: Tensor

    def __init__(self, teacher: Network) -> None:
        super().__init__()
        self.teacher = teacher.eval().requires_grad_(False)
        # A tensor, so that a captured CUDA graph reads its current value.
        self.register_buffer("scale", torch.ones(()))

    def set_scale(self, learning_rate_fraction: float) -> None:
        """Decay the loss with the learning rate, given as a fraction of its peak."""
        self.scale.fill_(max(_MIN_SCALE, learning_rate_fraction))

    def forward(self, output: Tensor, batch: TrainingBatch) -> Tensor:
        with torch.no_grad():
            hazy, depth = (torch.cat([x, x.flip(3)]) for x in (batch.hazy, batch.depth))
            original, flipped = self.teacher.dehaze_sample(hazy, depth).chunk(2)
            target = (original + flipped.flip(3)) / 2
        mse = ((output - target) * batch.valid_mask).square().mean((1, 2, 3))
        return self.scale * ((mse + _QUADRATIC_MSE).sqrt().mean() - _QUADRATIC_MSE**0.5)
