"""The summary of a model's training that its card and its checkpoints store."""

from typing import Any

from dehaze.storage import Document


class TrainingSummary(Document, kw_only=True):
    """The totals of all runs of `dehaze train` that produced a set of weights."""

    runs: int = 0
    steps: int = 0
    minutes: float = 0
    devices: tuple[str, ...] = ()
    recipe: str = ""
    """The name of the last run's recipe."""
    validation_psnr: float | None = None

    def add_run(
        self, recipe: str, steps: int, minutes: float, device: str, validation_psnr: float | None
    ) -> "TrainingSummary":
        """Return a new summary that includes one more run."""
        return TrainingSummary(
            runs=self.runs + 1,
            steps=self.steps + steps,
            minutes=round(self.minutes + minutes, 1),
            devices=tuple(dict.fromkeys((*self.devices, device))),
            recipe=recipe,
            validation_psnr=validation_psnr,
        )


class TrainingRunV1(Document, kw_only=True):
    """One run, as format 1 of cards and checkpoints lists them."""

    recipe: dict[str, Any]
    steps: int
    minutes: float
    device: str
    validation_psnr: float | None


def summarize_runs(runs: list[TrainingRunV1]) -> TrainingSummary:
    summary = TrainingSummary()
    for run in runs:
        name = str(run.recipe.get("name", ""))
        summary = summary.add_run(name, run.steps, run.minutes, run.device, run.validation_psnr)
    return summary
