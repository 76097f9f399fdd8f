"""Model cards. A card and its ONNX file are the only artefacts that training passes to a robot."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, to_builtins

from dehaze.errors import DehazeError
from dehaze.inference import tensor_names
from dehaze.inference.training_record import TrainingRunV1, TrainingSummary, summarize_runs
from dehaze.storage import MODELS_DIRECTORY, Document, convert_document, read_yaml_mapping

OPSET = 17
IR_VERSION = 8
CARD_FORMAT = 2
Side = Annotated[int, Meta(ge=1)]


class ModelCard(Document, kw_only=True):
    """The YAML file beside an exported model. The field names are its stored keys."""

    format: int = CARD_FORMAT
    name: str
    description: str = ""
    sha256: str
    """The hash of the ONNX file."""
    head: Literal["rgb", "maps"]
    size: tuple[Side, Side] | None
    """The input width and height of a `maps` model."""
    sample_size: tuple[Side, Side] | None = None
    """The width and height of the crops that an `rgb` model was trained on."""
    inputs: dict[str, str]
    outputs: dict[str, str]
    network: str
    screen: bool = False
    """Whether the model includes the overlay mask network."""
    settings: dict[str, Any] = field(default_factory=dict)
    parameters: int
    gmac_720p: float
    credit: list[str] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    training: TrainingSummary | None = None
    """None for a model that has no weights."""


@dataclass(frozen=True)
class OnnxModel:
    card: ModelCard
    graph: bytes
    path: Path

    @functools.cached_property
    def _subgraphs(self) -> tuple[bytes, tuple[bytes, ...]]:
        if tensor_names.BACKBONE_OUTPUT not in self.card.outputs:
            return self.graph, ()
        from dehaze.inference.graph.splitting import split_graph

        return split_graph(self.graph)

    @property
    def network(self) -> bytes:
        """The subgraph that a back end runs: up to the backbone's output, or else all of it."""
        return self._subgraphs[0]

    @property
    def heads(self) -> tuple[bytes, ...]:
        """The remaining subgraph, if any, in two variants: without depth and with depth."""
        return self._subgraphs[1]


class _TrainingHistoryV1(Struct):
    training: list[TrainingRunV1] = field(default_factory=list)


def is_model_card(path: Path) -> bool:
    """Return whether `path` is a model card of any format, rather than another YAML file."""
    return path.is_file() and b"sha256" in path.read_bytes()


def read_model_card(path: Path) -> ModelCard:
    """Read a card, migrating it from an earlier format if necessary.

    Raises:
        DehazeError: The file is not a valid card, or has a newer format than `CARD_FORMAT`.
    """
    mapping = read_yaml_mapping(path)
    if str(mapping.get("format", 1)) == "1":
        # Format 1 listed every run with its complete recipe.
        runs = convert_document(mapping, _TrainingHistoryV1, path).training
        if runs and mapping.get("head") == "rgb":
            mapping["sample_size"] = runs[-1].recipe.get("network", {}).get("size")
        mapping["format"] = CARD_FORMAT
        mapping["training"] = to_builtins(summarize_runs(runs)) if runs else None
    return convert_document(mapping, ModelCard, path, CARD_FORMAT)


def list_shipped_models() -> list[str]:
    return sorted(path.stem for path in MODELS_DIRECTORY.glob("*.yaml"))


def load_model(name: str | Path) -> OnnxModel:
    """Read a model and verify its hash.

    Args:
        name: The name of a shipped model, or the path of an exported model's ONNX file or card.

    Raises:
        DehazeError: The name is unknown, a file is missing, or the card does not match the graph.
    """
    shipped_names = list_shipped_models()
    path = MODELS_DIRECTORY / f"{name}.onnx" if name in shipped_names else Path(name).expanduser()
    if path.suffix not in (".onnx", ".yaml"):
        raise DehazeError(
            f"there is no model {str(name)!r}: choose from {', '.join(shipped_names)}, "
            "or give the path of an .onnx file from `dehaze export`"
        )
    onnx_path = path.with_suffix(".onnx")
    card_path = path.with_suffix(".yaml")
    for required_path in (onnx_path, card_path):
        if not required_path.is_file():
            raise DehazeError(
                f"{required_path} is missing: a model is an .onnx file and the .yaml card that "
                "`dehaze export` writes beside it"
            )
    card = read_model_card(card_path)
    graph = onnx_path.read_bytes()
    if hashlib.sha256(graph).hexdigest() != card.sha256.lower():
        raise DehazeError(
            f"{onnx_path} is corrupt, or not the file that {card_path.name} describes (the SHA-256 "
            "differs): copy both again, or export again"
        )
    if (card.head == "maps") != (card.size is not None):
        raise DehazeError(f"{card_path}: a model has a `size` if, and only if, its head is `maps`")
    return OnnxModel(card, graph, onnx_path)
