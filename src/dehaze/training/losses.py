"""The loss terms that a recipe weights."""

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from dehaze.errors import DehazeError
from dehaze.networks import Network
from dehaze.networks.heads import MapsNetwork, PredictedMaps, compute_opacity, invert_scattering
from dehaze.networks.layers import create_conv
from dehaze.synthesis.overlays import MAX_UNAFFECTED_ALPHA, MIN_OCCLUDED_ALPHA
from dehaze.training.batches import TrainingBatch
from dehaze.training.distillation import DistillationLoss
from dehaze.training.recipe import LossRecipe

VGG16_REPOSITORY = "timm/vgg16.tv_in1k"
_BLACK_LEVEL = 4 / 255
_IMPERCEPTIBLE_MSE = 2e-4


class PerceptualLoss(nn.Module):
    """The sum of the MSEs after VGG16's conv1_2, conv2_2 and conv3_2 (DAMPHN, equation 10)."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        self.feature_indices = []
        for in_channels, width in ((3, 64), (64, 128), (128, 256)):
            layers += [
                create_conv(in_channels, width),
                nn.ReLU(),
                create_conv(width, width),
                nn.ReLU(),
                nn.MaxPool2d(2),
            ]
            self.feature_indices.append(len(layers) - 2)
        self.features = nn.Sequential(*layers[:-1])
        self.requires_grad_(False)

    def load_pretrained(self) -> "PerceptualLoss":
        """Load the ImageNet weights from the Hugging Face Hub or its cache, and return `self`.

        Raises:
            DehazeError: If the download fails.
        """
        from huggingface_hub import hf_hub_download

        try:
            weights = load_file(hf_hub_download(VGG16_REPOSITORY, "model.safetensors"))
        except OSError as error:
            raise DehazeError(
                f"the perceptual loss needs {VGG16_REPOSITORY} from huggingface.co, "
                f"but the download failed ({str(error).splitlines()[0]}): "
                "check the connection, or train with --set loss.perceptual=0"
            ) from error
        self.load_state_dict({key: weights[key] for key in self.state_dict()})
        return self

    def forward(self, output: Tensor, clear: Tensor) -> Tensor:
        total = output.new_zeros(())
        for index, layer in enumerate(self.features):
            output = layer(output)
            clear = layer(clear)
            if index in self.feature_indices:
                total = total + (output - clear).float().square().mean()
        return total


def compute_total_variation(image: Tensor) -> Tensor:
    """Return the squared total variation of an NCHW `image` (DAMPHN, equation 11)."""
    return 2 * (image.diff(dim=2).square().mean() + image.diff(dim=3).square().mean())


class TrainingObjective(nn.Module):
    """A network and its loss in one module, so that they are compiled together.

    Args:
        network: The network to train.
        weights: The weight of each loss term.
        mixed_precision: Run the networks under bfloat16 autocast.
        batch_size: Samples per batch. Any further samples are augmented copies of the first ones.
        distillation: The distillation loss, if the recipe has a teacher.
    """

    def __init__(
        self,
        network: Network,
        weights: LossRecipe,
        mixed_precision: bool,
        batch_size: int,
        distillation: DistillationLoss | None = None,
    ) -> None:
        super().__init__()
        self.distillation = distillation
        self._batch_size = batch_size
        self.network = network
        self._weights = weights
        self._mixed_precision = mixed_precision
        self.perceptual = PerceptualLoss().load_pretrained() if weights.perceptual else None

    def forward(self, *tensors: Tensor) -> Tensor:
        batch = TrainingBatch(*tensors)
        weights = self._weights
        loss = batch.hazy.new_zeros(())
        with torch.autocast(
            loss.device.type, torch.bfloat16, self._mixed_precision, cache_enabled=False
        ):
            if isinstance(self.network, MapsNetwork):
                maps = self.network.estimate_maps(batch.hazy, batch.depth)
                output = invert_scattering(batch.hazy, maps)
                loss += self._compute_maps_loss(maps, batch)
            else:
                output = self.network(batch.hazy)
            if self.perceptual is not None:
                loss += weights.perceptual * self.perceptual(output, batch.clear)
            if self.distillation is not None:
                loss += weights.distillation * self.distillation(output, batch)
        error = (output - batch.clear) * batch.valid_mask
        mse = error.square().mean((1, 2, 3))
        loss += weights.mae * error.abs().mean() + weights.mse * mse.mean()
        if weights.rmse:
            # The root is per image, so that a few samples with dense haze do not dominate.
            loss += weights.rmse * (mse + 1e-5).sqrt().mean()
        if weights.log_mse:
            # Follows the mean PSNR, and flattens where errors become imperceptible.
            loss += weights.log_mse * torch.log1p(mse / _IMPERCEPTIBLE_MSE).mean()
        if weights.total_variation:
            loss += weights.total_variation * compute_total_variation(output)
        if weights.clipping:
            clipped = (batch.clear.clamp(max=_BLACK_LEVEL) - output).relu() + (output - 1).relu()
            loss += weights.clipping * (clipped * batch.valid_mask).mean()
        if weights.consistency:
            loss += weights.consistency * self._compute_consistency_loss(output, batch)
        return loss

    def _compute_maps_loss(self, maps: PredictedMaps, batch: TrainingBatch) -> Tensor:
        weights = self._weights
        known = batch.optical_depth >= 0
        error = (maps.optical_depth - batch.optical_depth).abs()
        loss = weights.optical_depth * (error * known).mean()
        # The airlight is observable, and affects the output, only in proportion to the opacity.
        haze_weight = (1 - torch.exp(-batch.optical_depth)) * known
        loss += weights.airlight * ((maps.airlight - batch.airlight).abs() * haze_weight).mean()
        if maps.valid_mask_logit is not None:
            opacity = compute_opacity(maps.optical_depth.detach(), maps.residual_opacity)
            loss += weights.opacity * ((opacity - batch.opacity).abs() * known).mean()
            loss += weights.opacity * self._compute_consistency_loss(opacity, batch)
            target_mask = (
                functional.max_pool2d(batch.overlay_alpha, 2) < MIN_OCCLUDED_ALPHA
            ).float()
            # Paired samples have no overlay labels, so they get a weight of 0.
            loss += weights.overlay_mask * functional.binary_cross_entropy_with_logits(
                maps.valid_mask_logit, target_mask, known[:, :, :1, :1].float()
            )
        return loss

    def _compute_consistency_loss(self, prediction: Tensor, batch: TrainingBatch) -> Tensor:
        """Return the MAE between samples and their augmented copies, outside the overlays."""
        copies = prediction[self._batch_size :]
        if not len(copies):
            return prediction.new_zeros(())
        unaffected = batch.overlay_alpha[self._batch_size :] < MAX_UNAFFECTED_ALPHA
        return ((copies - prediction[: len(copies)]).abs() * unaffected).mean()
