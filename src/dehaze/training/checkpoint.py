"""Checkpoints as single safetensors files, so that loading one never executes code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from dehaze.errors import DehazeError
from dehaze.inference.training_record import TrainingRunV1, TrainingSummary, summarize_runs
from dehaze.storage import Document, convert_document, write_atomically
from dehaze.training.recipe import Recipe

CHECKPOINT_FORMAT = 2


class RunState(Document, kw_only=True):
    """A run's recipe and progress, stored as JSON in the checkpoint's metadata."""

    format: int = CHECKPOINT_FORMAT
    recipe: Recipe
    step: int = 0
    seconds: float = 0
    device: str = ""
    validation_psnr: float | None = None
    best_psnr: float | None = None
    prior_training: TrainingSummary = msgspec.field(name="earlier", default_factory=TrainingSummary)
    """The training record of the initial weights."""
    prior_credit: tuple[str, ...] = msgspec.field(name="earlier_credit", default=())


def _migrate_format_1(metadata: dict[str, Any]) -> dict[str, Any]:
    """Summarise `earlier`, in which format 1 listed every prior run with its full recipe."""
    runs = msgspec.convert(metadata.get("earlier", []), list[TrainingRunV1])
    sources = [source for run in runs for source in run.recipe["data"]["sources"].values()]
    return metadata | {
        "format": CHECKPOINT_FORMAT,
        "earlier": msgspec.to_builtins(summarize_runs(runs)),
        "earlier_credit": sorted({source["credit"] for source in sources}),
    }


@dataclass
class Checkpoint:
    state: RunState
    tensors: dict[str, dict[str, Tensor]]
    """By group: `average` (the EMA weights) and, if resumable, `network` and `optimiser`."""

    def save(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        flat_tensors = {
            f"{group}/{name}": tensor.detach().cpu().contiguous()
            for group, tensors in self.tensors.items()
            for name, tensor in tensors.items()
        }
        with write_atomically(path) as temporary_path:
            save_file(
                flat_tensors, temporary_path, {"dehaze": msgspec.json.encode(self.state).decode()}
            )

    @staticmethod
    def load(path: Path) -> "Checkpoint":
        """Read a checkpoint file, or the best checkpoint of a run directory.

        Raises:
            DehazeError: If the file is missing, corrupt or of a newer format.
        """
        path = path / "best.safetensors" if path.is_dir() else path
        tensors: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, "pt") as file:
                metadata = msgspec.json.decode((file.metadata() or {})["dehaze"])
                metadata = _migrate_format_1(metadata) if metadata["format"] == 1 else metadata
                for key in file.keys():  # noqa: SIM118
                    group, _, name = key.partition("/")
                    tensors.setdefault(group, {})[name] = file.get_tensor(key)
        except (OSError, SafetensorError, KeyError, msgspec.DecodeError) as error:
            raise DehazeError(
                f"{path} is not a valid checkpoint of `dehaze train`: {error}"
            ) from error
        return Checkpoint(convert_document(metadata, RunState, path, CHECKPOINT_FORMAT), tensors)
