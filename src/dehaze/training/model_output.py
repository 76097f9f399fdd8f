"""Exporting a model and its card under the replacement rule, for `export` and `adapt`."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dehaze.errors import DehazeError
from dehaze.inference.model_card import is_model_card, list_shipped_models, load_model
from dehaze.io.journal import compute_digest
from dehaze.io.replacement import OutputGroup
from dehaze.training.export import export_model

_RUN_CHECKPOINTS = "best.safetensors", "last.safetensors"


def identify_source(source: str) -> str:
    """Return an identifier of an export's source that further training of a run leaves unchanged.

    Args:
        source: A run's directory, a checkpoint, a shipped model's name or an export.
    """
    path = Path(source).expanduser()
    if source in list_shipped_models() or not (path.is_dir() or path.suffix == ".safetensors"):
        return load_model(source).card.sha256
    checkpoint = path / _RUN_CHECKPOINTS[0] if path.is_dir() else path
    # TensorBoard names each event file by time, host and process, so the first is unique to a run.
    event_files = sorted(checkpoint.parent.glob("events.out.tfevents.*"))
    if event_files and checkpoint.name in _RUN_CHECKPOINTS:
        return hashlib.sha256(os.fsencode(event_files[0].name)).hexdigest()[:32]
    # `export_model` reports a missing checkpoint.
    return compute_digest(checkpoint) if checkpoint.is_file() else ""


class ModelOutput(OutputGroup):
    """The ONNX file `path` and its card.

    Raises:
        DehazeError: `path` does not end in .onnx, or the card's name is that of another document.
    """

    def __init__(self, path: Path, overwrite: bool) -> None:
        if path.suffix != ".onnx":
            raise DehazeError(f"{path} must end in .onnx")
        card = path.with_suffix(".yaml")
        if card.is_file() and not is_model_card(card):
            raise DehazeError(f"the model's card would replace {card}: choose another name")
        super().__init__([path, card], overwrite)

    def export_model(self, source: str, input_ids: Collection[str], **options: Any) -> None:
        """Export `source`, passing `options` to `dehaze.training.export.export_model`."""
        with self.stage_outputs(input_ids) as directory:
            export_model(source, directory / self.targets[0].name, **options)
