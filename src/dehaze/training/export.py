"""Export of a network as one ONNX file with its model card."""

import hashlib
import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from dehaze.errors import DehazeError
from dehaze.imaging.sampling import NOISE_STRIPS_SHAPE
from dehaze.inference import tensor_names
from dehaze.inference.backend import STATE_CHANNELS
from dehaze.inference.model_card import IR_VERSION, OPSET, ModelCard, is_model_card
from dehaze.inference.training_record import TrainingSummary
from dehaze.networks import Network
from dehaze.networks.heads import LearnedMapsNetwork, MapsNetwork
from dehaze.networks.video_step import VideoStep
from dehaze.storage import write_bytes, write_document
from dehaze.training import DEFAULT_ENSEMBLE_WEIGHT
from dehaze.training.pretrained import WEIGHT_PREFIX, build_network, load_pretrained
from dehaze.training.recipe import NetworkRecipe

# These descriptions are stored in the card. `adapt` recognises an export by its exact bytes.
_RGB_DESCRIPTION = "float32 [1, 3, height, width], from 0 to 1"
_CONTRACTS = {
    "rgb": ({tensor_names.RGB: _RGB_DESCRIPTION}, {tensor_names.CLEAR: _RGB_DESCRIPTION}),
    "maps": (
        {
            tensor_names.RGB: (
                f"{_RGB_DESCRIPTION}; the frame resized bilinearly to twice `size`, "
                "then averaged 2x2"
            ),
            tensor_names.NOISE_STRIPS: (
                "float32 [1, 1, 128, 17]: green from 0 to 255, in 64 unshrunk 2x17 strips"
            ),
            tensor_names.DEPTH: (
                "float32 [1, 1, height, width], in any unit; 0 or NaN where unknown"
            ),
            tensor_names.PREVIOUS: "the `state` of the frame before, or zeros",
            tensor_names.CONTROLS: (
                "float32 [2]: the share of `previous` to keep, and of the fog to leave"
            ),
        },
        {
            tensor_names.GAIN: (
                "float32 [1, 1, height, width]; enlarged bilinearly, it multiplies the frame"
            ),
            tensor_names.OFFSET: (
                "float32 [1, 3, height, width]; enlarged bilinearly, it is then added"
            ),
            tensor_names.STATE: (
                "float32 [1, 5, height, width]: green, optical depth and RGB airlight"
            ),
        },
    ),
}


_BACKBONE_OUTPUTS = {
    tensor_names.BACKBONE_OUTPUT: "float32 [1, n, height, width]: all that the costly layers found"
}
_OVERLAY_MASK_OUTPUTS = {
    tensor_names.OPACITY: "float32 [1, 1, height, width]: the share of the light that is fog",
    tensor_names.VALID_MASK: (
        "float32 [1, 1, height, width]: 0 on captions, borders and glare, else 1"
    ),
}


def _get_io_contract(network: Network) -> tuple[dict[str, str], dict[str, str]]:
    """Return the descriptions of the graph's inputs and outputs by tensor name, in graph order."""
    inputs, outputs = _CONTRACTS["maps" if isinstance(network, MapsNetwork) else "rgb"]
    if isinstance(network, LearnedMapsNetwork):
        outputs = outputs | _BACKBONE_OUTPUTS | (_OVERLAY_MASK_OUTPUTS if network.screen else {})
    return inputs, outputs


def to_onnx(network: Network, half_weights: bool = False) -> bytes:
    """Serialise `network` as ONNX. Weights keep their names and values, to allow fine-tuning.

    Args:
        network: The network, which is put in evaluation mode.
        half_weights: Store the weights as FP16. The arithmetic remains FP32.

    Raises:
        DehazeError: If a weight is not finite in the stored type.
    """
    module: nn.Module
    if isinstance(network, MapsNetwork):
        width, height = network.size
        rgb, depth, state = (torch.rand(1, n, height, width) for n in (3, 1, STATE_CHANNELS))
        module = VideoStep(network)
        example_inputs = [rgb, torch.rand(NOISE_STRIPS_SHAPE), depth, state, torch.ones(2)]
        dynamic_axes = None
    else:
        module = network
        example_inputs = [torch.rand(1, 3, 65, 97)]
        dynamic_axes = {
            name: {2: "height", 3: "width"} for name in (tensor_names.RGB, tensor_names.CLEAR)
        }
    inputs, outputs = _get_io_contract(network)
    traced = io.BytesIO()
    with warnings.catch_warnings():
        # The dynamo exporter needs opset 18, and TensorRT 10.3 is limited to 17.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(example_inputs),
            traced,  # type: ignore[arg-type]
            export_params=False,
            do_constant_folding=False,
            # Otherwise equal weights are deduplicated, and one of them loses its name.
            keep_initializers_as_inputs=True,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=dynamic_axes,
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(traced.getvalue())
    model.ir_version = IR_VERSION
    graph = model.graph
    weights = network.state_dict()
    cast_nodes = []
    for weight_input in [value for value in graph.input if value.name not in inputs]:
        key = weight_input.name.removeprefix("network.")
        values = weights[key].numpy().astype(np.float16 if half_weights else np.float32)
        if not np.isfinite(values).all():
            raise DehazeError(f"weight {key!r} contains NaN or Inf as {values.dtype}")
        graph.initializer.append(onnx.numpy_helper.from_array(values, WEIGHT_PREFIX + key))
        cast_nodes.append(
            onnx.helper.make_node(
                "Cast", [WEIGHT_PREFIX + key], [weight_input.name], to=onnx.TensorProto.FLOAT
            )
        )
        graph.input.remove(weight_input)
    nodes = [*cast_nodes, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def count_gmac(recipe: NetworkRecipe) -> float:
    """Return the convolution and matrix multiply-adds for one 720p frame, in billions."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        build_network(recipe).eval()(torch.empty(1, 3, 720, 1280))
    return round(counter.get_total_flops() / 2e9, 3)


def write_model(
    network: Network,
    recipe: NetworkRecipe,
    output: Path,
    half_weights: bool = False,
    description: str = "",
    training: TrainingSummary | None = None,
    credit: tuple[str, ...] = (),
) -> ModelCard:
    """Write `network` as an ONNX file, and its model card with the suffix .yaml.

    Args:
        network: The network to export.
        recipe: The recipe from which `network` was built.
        output: The ONNX file's path.
        half_weights: Store the weights as FP16.
        description: The card's description.
        training: The card's training record, or None for an untrained network.
        credit: Attributions of the training data.

    Returns:
        The card that was written.
    """
    graph = to_onnx(network, half_weights)
    inputs, outputs = _get_io_contract(network)
    card = ModelCard(
        name=output.stem,
        description=description,
        sha256=hashlib.sha256(graph).hexdigest(),
        head=recipe.head,
        size=recipe.size if recipe.head == "maps" else None,
        sample_size=recipe.size if recipe.head == "rgb" else None,
        inputs=inputs,
        outputs=outputs,
        network=recipe.name,
        screen=recipe.overlay_mask,
        settings=recipe.settings,
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        gmac_720p=count_gmac(recipe),
        credit=list(credit),
        training=training,
    )
    write_bytes(output, graph)
    write_document(output.with_suffix(".yaml"), card)
    return card


def export_model(
    source: str,
    output: Path,
    half_weights: bool = False,
    partner: str | None = None,
    ensemble_weight: float | None = None,
) -> ModelCard:
    """Export trained weights, or the dark channel prior, as an ONNX file with its card.

    Args:
        source: `dcp`, or a name that `load_pretrained` accepts.
        output: The ONNX file's path.
        half_weights: Store the weights as FP16.
        partner: A `lite` model to ensemble with `source`.
        ensemble_weight: The weight of `source` in that ensemble, or None for the default.

    Returns:
        The card that was written.

    Raises:
        DehazeError: If an argument is invalid, or the card would replace another type of file.
    """
    if output.suffix != ".onnx":
        raise DehazeError(f"{output} must end in .onnx")
    if ensemble_weight is not None and not partner:
        raise DehazeError("--own-share has no effect without --partner")
    card_path = output.with_suffix(".yaml")
    if card_path.exists() and not is_model_card(card_path):
        raise DehazeError(
            f"the card would replace {card_path}, which is not a model card: choose another name"
        )
    if source == "dcp" and not partner:
        recipe = NetworkRecipe(name="dcp")
        description = "The dark channel prior of He, Sun and Tang. It has no weights."
        return write_model(build_network(recipe), recipe, output, description=description)
    pretrained = load_pretrained(source)
    if partner:
        weight = DEFAULT_ENSEMBLE_WEIGHT if ensemble_weight is None else ensemble_weight
        pretrained = pretrained.add_partner(load_pretrained(partner), weight)
    return write_model(
        pretrained.create_network(),
        pretrained.recipe,
        output,
        half_weights,
        pretrained.description,
        pretrained.training,
        pretrained.credit,
    )
