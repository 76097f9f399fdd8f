"""Loading of trained weights from shipped models, exports and checkpoints."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import onnx
import torch
from torch import Tensor

from dehaze.errors import DehazeError
from dehaze.inference.model_card import list_shipped_models, load_model
from dehaze.inference.training_record import TrainingSummary
from dehaze.networks import Network, build, find_unused_settings
from dehaze.training.checkpoint import Checkpoint
from dehaze.training.recipe import NetworkRecipe

WEIGHT_PREFIX = "weights/"


def build_network(recipe: NetworkRecipe) -> Network:
    """Create the untrained network that `recipe` describes."""
    return build(recipe.name, recipe.head, recipe.size, recipe.overlay_mask, **recipe.settings)


@dataclass(frozen=True)
class PretrainedModel:
    """Trained weights, with their network recipe and provenance. Methods return new objects."""

    recipe: NetworkRecipe
    weights: dict[str, Tensor]
    training: TrainingSummary
    credit: tuple[str, ...]
    description: str

    def create_network(self) -> Network:
        """Create the network and load the weights.

        Raises:
            DehazeError: If the weights' names or shapes do not match the network.
        """
        network = build_network(self.recipe)
        # Exports omit the batch norm counters, which inference does not use.
        counters = {k: v for k, v in network.state_dict().items() if not v.is_floating_point()}
        try:
            network.load_state_dict(counters | self.weights)
        except RuntimeError as error:
            raise DehazeError(f"the weights do not match the network {self.recipe.name}") from error
        return network

    def add_overlay_mask(self) -> "PretrainedModel":
        """Add an untrained overlay mask and residual opacity output. The result is unchanged."""
        recipe = msgspec.structs.replace(self.recipe, overlay_mask=True)
        weights = build_network(recipe).state_dict()
        for key, tensor in self.weights.items():
            has_new_channel = weights[key].shape != tensor.shape
            weights[key] = (
                torch.cat([tensor, torch.zeros_like(tensor[:1])]) if has_new_channel else tensor
            )
        return replace(self, recipe=recipe, weights=weights)

    def add_partner(self, partner: "PretrainedModel", ensemble_weight: float) -> "PretrainedModel":
        """Return an ensemble with `partner`, which replaces any previous partner.

        Args:
            partner: A `lite` model. The ensemble uses its overlay mask.
            ensemble_weight: The weight of this model's backbone, from 0 to 1.

        Raises:
            DehazeError: If `partner` is not a single `lite` network of the same head, size and
                `screen`.
        """
        own_recipe = self.recipe
        partner_recipe = partner.recipe
        if partner_recipe.name != "lite" or "partner" in partner_recipe.settings:
            raise DehazeError("a partner must be a `lite` network without a partner, such as pipe")
        if (own_recipe.head, own_recipe.size, own_recipe.overlay_mask) != (
            partner_recipe.head,
            partner_recipe.size,
            partner_recipe.overlay_mask,
        ):
            raise DehazeError("a model and its partner need the same head, size and screen")
        weights = {
            key.replace("backbone.", "backbone.partner.", 1): tensor
            for key, tensor in partner.weights.items()
        } | {
            key.replace("backbone.", "backbone.own.", 1): tensor
            for key, tensor in self.remove_partner().weights.items()
            if key.startswith("backbone.")
        }
        weights["backbone.own_share"] = torch.tensor([ensemble_weight])
        recipe = msgspec.structs.replace(
            own_recipe, settings=own_recipe.settings | {"partner": partner_recipe.settings}
        )
        credit = tuple(sorted({*self.credit, *partner.credit}))
        return replace(self, recipe=recipe, weights=weights, credit=credit)

    def remove_partner(self) -> "PretrainedModel":
        """Return the model without its partner's backbone. The overlay mask is kept."""
        weights = {
            key.replace("backbone.own.", "backbone.", 1): tensor
            for key, tensor in self.weights.items()
            if not key.startswith(("backbone.partner.", "backbone.own_share"))
        }
        settings = {key: value for key, value in self.recipe.settings.items() if key != "partner"}
        return replace(
            self, recipe=msgspec.structs.replace(self.recipe, settings=settings), weights=weights
        )


def load_pretrained(name: str) -> PretrainedModel:
    """Load the weights of a shipped model, an export, a checkpoint or a run's best checkpoint.

    Raises:
        DehazeError: If `name` cannot be read, or has no trained weights.
    """
    pretrained = _read_pretrained(name)
    # Format 1 allowed settings without effect, which `build` rejects.
    for key in find_unused_settings(pretrained.recipe.name, pretrained.recipe.settings):
        del pretrained.recipe.settings[key]
    return pretrained


def _read_pretrained(name: str) -> PretrainedModel:
    path = Path(name).expanduser()
    if name not in list_shipped_models() and (path.is_dir() or path.suffix == ".safetensors"):
        checkpoint = Checkpoint.load(path)
        state = checkpoint.state
        recipe = checkpoint.state.recipe
        assert recipe.network is not None
        training = state.prior_training.add_run(
            recipe.name, state.step, state.seconds / 60, state.device, state.validation_psnr
        )
        credit = {*state.prior_credit, *(s.credit for s in recipe.data.sources.values())} - {""}
        weights = checkpoint.tensors["average"]
        return PretrainedModel(
            recipe.network, weights, training, (*sorted(credit),), recipe.description
        )
    model = load_model(name)
    if not model.card.training:
        raise DehazeError(f"{name} has no trained weights")
    weights = {
        tensor.name.removeprefix(WEIGHT_PREFIX): torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in onnx.load_from_string(model.graph).graph.initializer
        if tensor.name.startswith(WEIGHT_PREFIX)
    }
    card = model.card
    network_recipe = NetworkRecipe(
        name=card.network, head=card.head, overlay_mask=card.screen, settings=card.settings
    )
    network_recipe.size = card.size or card.sample_size or network_recipe.size
    return PretrainedModel(
        network_recipe, weights, model.card.training, (*card.credit,), card.description
    )
