"""The training loop, with validation, checkpoints and distributed training."""

import fcntl
import math
import os
import time
from pathlib import Path

import msgspec
import torch
from accelerate import Accelerator
from msgspec.structs import replace
from rich.progress import Progress, TextColumn
from torch.utils.tensorboard import SummaryWriter

from dehaze.errors import DehazeError
from dehaze.networks import Network
from dehaze.training.batches import stream_batches, to_batch, to_tensors
from dehaze.training.checkpoint import Checkpoint, RunState
from dehaze.training.dataset import SyntheticHazeDataset
from dehaze.training.pretrained import build_network, load_pretrained
from dehaze.training.recipe import Recipe
from dehaze.training.train_step import TrainStep, freeze_modules

_WARMUP_FRACTION = 0.03
_LOG_INTERVAL_STEPS = 20
_VALIDATION_BATCH_SIZE = 16
_VALIDATION_SEED = 1 << 30
_CHECKPOINT_INTERVAL_S = 120
# Time before a deadline that is reserved for the last checkpoint and for the process to exit.
_FINALIZE_S = 10
# A factor on the measured durations of the last step and validation, which are also reserved.
_RESERVE_FACTOR = 1.5


def get_learning_rate(recipe: Recipe, completed_fraction: float, epoch: float) -> float:
    """Return the learning rate under `recipe.schedule`.

    Args:
        recipe: The peak learning rate and its schedule.
        completed_fraction: Progress from 0 to 1, for the `decay` schedule.
        epoch: The fractional epoch, for the `step` schedule.
    """
    if recipe.schedule == "step":
        return recipe.learning_rate * 0.1 ** (epoch // recipe.drop_every_epochs)
    if recipe.schedule == "constant":
        return recipe.learning_rate
    warmup = completed_fraction / _WARMUP_FRACTION
    decay = (1 - completed_fraction) / (1 - _WARMUP_FRACTION)
    return recipe.learning_rate * max(0.01, min(warmup, decay))


def _initialize_run(recipe: Recipe) -> tuple[RunState, Network]:
    """Return the state and the network of a new run, with the weights of `recipe.init` if set."""
    torch.manual_seed(recipe.seed)
    if recipe.init is None:
        assert recipe.network is not None
        return RunState(recipe=recipe), build_network(recipe.network)
    pretrained = load_pretrained(recipe.init)
    if recipe.network and "partner" not in recipe.network.settings:
        pretrained = pretrained.remove_partner()
    if recipe.network and recipe.network.overlay_mask and not pretrained.recipe.overlay_mask:
        pretrained = pretrained.add_overlay_mask()
    if (
        recipe.network
        and replace(recipe.network, overlay_mask=pretrained.recipe.overlay_mask)
        != pretrained.recipe
    ):
        raise DehazeError(
            f"the network of `init` {recipe.init} differs from the recipe's: remove `network`"
        )
    recipe = replace(recipe, network=pretrained.recipe)
    state = RunState(
        recipe=recipe, prior_training=pretrained.training, prior_credit=pretrained.credit
    )
    return state, pretrained.create_network()


def _validate_resume(saved: Recipe, requested: Recipe, run_directory: Path) -> None:
    """Reject changes other than to duration, data root, validation interval or description."""
    old, new = msgspec.to_builtins(saved), msgspec.to_builtins(requested)
    old["data"]["root"] = new["data"]["root"]
    new["network"] = new["network"] or old["network"]
    for key in sorted(old.keys() - {"steps", "epochs", "minutes", "validate_every", "description"}):
        if old[key] != new[key]:
            raise DehazeError(
                f"{run_directory} holds a run with a different `{key}`: use a new directory"
            )


class Trainer:
    """One process of a training run. Only the main process validates and writes files."""

    def __init__(self, recipe: Recipe, run_directory: Path, deadline: float = math.inf) -> None:
        self._deadline = deadline - _FINALIZE_S
        # The value of `state.seconds` at the deadline, which is known once compilation has ended.
        self._max_seconds = math.inf
        self._run_directory = run_directory
        self._last_checkpoint_path = run_directory / "last.safetensors"
        self._accelerator = Accelerator(mixed_precision="no", cpu=not torch.cuda.is_available())
        self._device = device = self._accelerator.device
        checkpoint = (
            Checkpoint.load(self._last_checkpoint_path)
            if self._last_checkpoint_path.exists()
            else None
        )
        if checkpoint:
            _validate_resume(checkpoint.state.recipe, recipe, run_directory)
            assert checkpoint.state.recipe.network is not None
            self.state = checkpoint.state
            network = build_network(checkpoint.state.recipe.network)
            self.state.recipe = replace(recipe, network=checkpoint.state.recipe.network)
        else:
            self.state, network = _initialize_run(recipe)
        freeze_modules(network, recipe.frozen)
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise DehazeError("this network has no weights to train")
        self._recipe = recipe = self.state.recipe
        assert recipe.network is not None
        self._dataset = SyntheticHazeDataset(recipe.data, recipe.network, validation=False)
        validation_set = SyntheticHazeDataset(recipe.data, recipe.network, validation=True)
        self._validation_batches = [
            to_tensors(
                validation_set.generate_batch(
                    (_VALIDATION_SEED, start),
                    min(_VALIDATION_BATCH_SIZE, recipe.data.validation_samples - start),
                )
            )
            for start in range(0, recipe.data.validation_samples, _VALIDATION_BATCH_SIZE)
        ]
        self._train_step = TrainStep(network, recipe, self._accelerator)
        if checkpoint:
            self._train_step.load_state_tensors(checkpoint.tensors)
        device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
        self.state.device = (
            f"{device_name}, {'bf16' if self._train_step.mixed_precision else 'fp32'}"
        )

    def _get_epoch(self) -> float:
        sample_count = self.state.step * self._recipe.batch_size * self._accelerator.num_processes
        return float(sample_count / self._dataset.samples_per_epoch)

    def _get_completed_fraction(self) -> float:
        recipe = self._recipe
        state = self.state
        limits = (
            (state.step, recipe.steps),
            (self._get_epoch(), recipe.epochs),
            (state.seconds / 60, recipe.minutes),
            (state.seconds, self._max_seconds),
        )
        return max(value / limit for value, limit in limits if limit)

    @torch.no_grad()
    def _estimate_validation_seconds(self) -> float:
        batch = to_batch([tensor.to(self._device) for tensor in self._validation_batches[0]])
        # The first pass includes autotuning, so only the second is timed.
        for _ in range(2):
            start_time = time.monotonic()
            self._train_step.ema_model.dehaze_sample(batch.hazy, batch.depth).sum().item()
        return (time.monotonic() - start_time) * len(self._validation_batches)

    def _get_max_seconds(self, start_time: float, step_seconds: float) -> float:
        """Return the training time at which to stop, averaged so that all processes agree.

        Args:
            start_time: The `time.monotonic()` at which `state.seconds` was 0.
            step_seconds: The duration of one step.
        """
        if math.isinf(self._deadline):
            return math.inf
        if self._accelerator.num_processes > 1:
            step_seconds *= _LOG_INTERVAL_STEPS
        reserved_s = _RESERVE_FACTOR * (step_seconds + self._estimate_validation_seconds())
        local_seconds = torch.tensor(self._deadline - reserved_s - start_time, device=self._device)
        max_seconds = float(self._accelerator.reduce(local_seconds, "mean"))
        if max_seconds <= self.state.seconds:
            raise DehazeError(
                "loading and compiling used up --time-limit: raise it, or add --set compile=false"
            )
        return max_seconds

    @torch.no_grad()
    def _run_validation(self, writer: SummaryWriter) -> None:
        psnr_values = []
        for tensors in self._validation_batches:
            batch = to_batch([tensor.to(self._device) for tensor in tensors])
            output = self._train_step.ema_model.dehaze_sample(batch.hazy, batch.depth).clamp(0, 1)
            mse = ((output - batch.clear) * batch.valid_mask).square().mean((1, 2, 3))
            # Capped at 40 dB, so that haze-free samples do not dominate the mean.
            psnr_values.append(-10 * mse.clamp(min=1e-4).log10())
        self.state.validation_psnr = psnr = round(torch.cat(psnr_values).mean().item(), 3)
        self._check_finite(psnr)
        writer.add_scalar("validation/psnr", psnr, self.state.step)
        rows = torch.cat([batch.hazy, output, batch.clear], 3)[:8]
        writer.add_image("hazy, dehazed, clear", torch.cat(list(rows), 1), self.state.step)
        if self.state.best_psnr is None or psnr > self.state.best_psnr:
            self.state.best_psnr = psnr
            Checkpoint(self.state, {"average": self._train_step.ema_model.state_dict()}).save(
                self._run_directory / "best.safetensors"
            )

    def _check_finite(self, value: float) -> None:
        if not math.isfinite(value):
            checkpoint_status = (
                f"{self._last_checkpoint_path} is the last good checkpoint"
                if self._last_checkpoint_path.exists()
                else "nothing was saved"
            )
            raise DehazeError(
                f"the loss became NaN by step {self.state.step}; {checkpoint_status}. Lower `rate`"
            )

    def train(self, worker_count: int, progress: Progress, writer: SummaryWriter | None) -> None:
        """Train until the first limit of the recipe, or the deadline, is reached.

        Args:
            worker_count: The number of processes that generate samples.
            progress: The progress display.
            writer: The TensorBoard writer of the main process; None in the other processes.

        Raises:
            DehazeError: If the loss is not finite, or the deadline passes during compilation.
        """
        recipe = self._recipe
        state = self.state
        seed = recipe.seed, self._accelerator.process_index
        batches = stream_batches(
            self._dataset,
            seed,
            recipe.batch_size,
            recipe.data.reuse,
            state.step,
            worker_count,
            self._device,
        )
        task = progress.add_task(f"{recipe.name} ({state.device})", total=1, scores="")
        first_step = state.step
        start_time: float | None = None
        loss_sum = torch.zeros((), device=self._device)
        loss_count = 0
        last_save_seconds = state.seconds
        while self._get_completed_fraction() < 1:
            learning_rate = get_learning_rate(
                recipe, self._get_completed_fraction(), self._get_epoch()
            )
            step_start_time = time.monotonic()
            loss_sum += self._train_step.step(next(batches), learning_rate, state.step)
            state.step += 1
            if start_time is None and state.step > first_step + 4:
                # Compilation and autotuning do not count towards `minutes`.
                start_time = time.monotonic() - state.seconds
                self._max_seconds = self._get_max_seconds(
                    start_time, time.monotonic() - step_start_time
                )
            elif start_time is not None and self._accelerator.num_processes == 1:
                # A step can take many seconds on a CPU. Several processes synchronise below.
                state.seconds = time.monotonic() - start_time
            loss_count += 1
            should_validate = state.step % recipe.validate_every == 0
            if not (
                should_validate
                or state.step % _LOG_INTERVAL_STEPS == 0
                or self._get_completed_fraction() >= 1
            ):
                continue
            seconds = state.seconds if start_time is None else time.monotonic() - start_time
            # All processes use the same loss and time, so that they stop at the same step.
            local_values = torch.stack([loss_sum / loss_count, loss_sum.new_tensor(seconds)])
            loss, state.seconds = self._accelerator.reduce(local_values, "mean").tolist()
            loss_sum = torch.zeros_like(loss_sum)
            loss_count = 0
            self._check_finite(loss)
            if writer is None:
                continue
            writer.add_scalar("train/loss", loss, state.step)
            writer.add_scalar("train/rate", learning_rate, state.step)
            should_validate = should_validate or self._get_completed_fraction() >= 1
            if should_validate:
                self._run_validation(writer)
            if should_validate or state.seconds - last_save_seconds > _CHECKPOINT_INTERVAL_S:
                self._check_finite(self._train_step.sum_weights())
                Checkpoint(state, self._train_step.get_state_tensors()).save(
                    self._last_checkpoint_path
                )
                last_save_seconds = state.seconds
            best_text = "" if state.best_psnr is None else f", best {state.best_psnr:.2f} dB"
            progress.update(
                task,
                completed=self._get_completed_fraction(),
                scores=f"step {state.step}, loss {loss:.4f}{best_text}",
            )
        self._accelerator.end_training()


def train(
    recipe: Recipe, run_directory: Path, worker_count: int = 0, deadline: float = math.inf
) -> RunState:
    """Train in `run_directory`, resuming from its last checkpoint if there is one.

    Args:
        recipe: The network, data, loss and schedule.
        run_directory: The directory for checkpoints and TensorBoard logs.
        worker_count: The number of processes that generate samples.
        deadline: The `time.monotonic()` by which the last checkpoint is written. If the recipe
            would take longer, its learning rate schedule is compressed to end then.

    Returns:
        The state after the last step.

    Raises:
        DehazeError: If the directory is locked or holds a different run, the data is invalid, or
            the loss is not finite.
    """
    columns = *Progress.get_default_columns(), TextColumn("{task.fields[scores]}")
    if int(os.environ.get("RANK", "0")) > 0:
        trainer = Trainer(recipe, run_directory, deadline)
        trainer.train(worker_count, Progress(disable=True), None)
        return trainer.state
    run_directory.mkdir(parents=True, exist_ok=True)
    with (run_directory / ".lock").open("w") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise DehazeError(f"another process is training into {run_directory}") from error
        trainer = Trainer(recipe, run_directory, deadline)
        with (
            SummaryWriter(run_directory, purge_step=trainer.state.step + 1) as writer,
            Progress(*columns) as progress,
        ):
            trainer.train(worker_count, progress, writer)
    return trainer.state
