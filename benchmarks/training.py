"""Training samples a second on this machine: making them, and learning from them.

python benchmarks/training.py DATA [--recipe pipe] [--steps 20]
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import torch
import typer
from accelerate import Accelerator

from dehaze.training.batches import to_batch, to_tensors
from dehaze.training.dataset import SyntheticHazeDataset
from dehaze.training.pretrained import build_network
from dehaze.training.recipe import load_recipe
from dehaze.training.train_step import TrainStep

WARM_UP = 5


def seconds_each(work: Callable[[int], object], steps: int) -> float:
    for number in range(WARM_UP):
        work(number)
    start = time.perf_counter()
    for number in range(WARM_UP, WARM_UP + steps):
        work(number)
    return (time.perf_counter() - start) / steps


def main(
    data: Path,
    recipe: str = "pipe",
    steps: int = 20,
    changes: Annotated[list[str] | None, typer.Option("--set")] = None,
) -> None:
    chosen = load_recipe(recipe, changes, data)
    assert chosen.network
    samples, count = (
        SyntheticHazeDataset(chosen.data, chosen.network, validation=False),
        chosen.batch_size,
    )
    making_s = seconds_each(lambda number: samples.generate_batch((number,), count), steps)
    print(f"made by one worker: {count / making_s:.0f} samples a second, and their twins")
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    learner = TrainStep(build_network(chosen.network), chosen, accelerator)
    batch = to_batch(
        [p.to(accelerator.device) for p in to_tensors(samples.generate_batch((0,), count))]
    )
    learning_s = seconds_each(lambda number: learner.step(batch, 1e-4, number).item(), steps)
    print(f"learnt from: {count / learning_s:.0f} samples a second, and their twins")


if __name__ == "__main__":
    typer.run(main)
