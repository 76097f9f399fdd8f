"""Training batches as tensors, prefetched by worker processes."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dehaze.errors import DehazeError
from dehaze.training.dataset import HazeSample, SyntheticHazeDataset

# The number of new batches between two uses of the same batch.
_REUSE_GAP = 24


class TrainingBatch(NamedTuple):
    """The fields of `HazeSample` as float32 NCHW tensors."""

    hazy: Tensor
    clear: Tensor
    airlight: Tensor
    depth: Tensor
    optical_depth: Tensor
    valid_mask: Tensor
    opacity: Tensor
    overlay_alpha: Tensor


def to_tensors(sample: HazeSample) -> list[Tensor]:
    return [torch.from_numpy(array) for array in sample]


def _to_nchw_float(images: Tensor) -> Tensor:
    """Convert to planar float32: a CPU cannot vectorise the head over interleaved channels."""
    planes = images.permute(0, 3, 1, 2).contiguous()
    return planes if planes.is_floating_point() else planes.float().div_(255)


def to_batch(tensors: list[Tensor], mirrored: bool = False) -> TrainingBatch:
    """Convert the output of `to_tensors` to a batch, flipped horizontally if `mirrored`."""
    if mirrored:
        tensors = [tensor.flip(2) for tensor in tensors]
    return TrainingBatch(
        *(
            _to_nchw_float(tensor) if tensor.ndim == 4 else tensor[:, None].float()
            for tensor in tensors
        )
    )


class _IndexedBatchDataset(Dataset[list[Tensor] | DehazeError]):
    def __init__(
        self, dataset: SyntheticHazeDataset, seed: tuple[int, ...], batch_size: int
    ) -> None:
        self._dataset = dataset
        self._seed = seed
        self._batch_size = batch_size

    def __getitem__(self, index: int) -> list[Tensor] | DehazeError:
        try:
            return to_tensors(self._dataset.generate_batch((*self._seed, index), self._batch_size))
        except DehazeError as error:
            # Return the error: DataLoader would wrap a raised one in the worker's traceback.
            return error


def _start_workers(loader: DataLoader[Any]) -> Iterator[Any]:
    """Fork the workers with OpenCV's thread pool disabled, since it does not survive a fork."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        return iter(loader)
    finally:
        cv2.setNumThreads(thread_count)


def stream_batches(
    dataset: SyntheticHazeDataset,
    seed: tuple[int, ...],
    batch_size: int,
    reuse_count: int,
    first_step: int,
    worker_count: int,
    device: torch.device,
) -> Iterator[TrainingBatch]:
    """Yield batches endlessly. A step's batch is the same after resuming and with any workers.

    Args:
        dataset: The sample generator.
        seed: Prefix of each batch's seed.
        batch_size: Samples per batch, without augmented copies.
        reuse_count: Steps that use each generated batch. Every second use is flipped.
        first_step: The step of the first batch to yield.
        worker_count: Worker processes. With 0, batches are generated in this process.
        device: The device of the yielded tensors.

    Raises:
        DehazeError: If a source file is invalid.
    """
    history_length = (reuse_count - 1) * _REUSE_GAP
    first_index = max(0, first_step // reuse_count - history_length)
    loader = DataLoader(
        _IndexedBatchDataset(dataset, seed, batch_size),
        batch_size=None,
        sampler=itertools.count(first_index),
        num_workers=worker_count,
        # Forked workers share the cached images. Python 3.14 no longer forks by default.
        multiprocessing_context="fork" if worker_count else None,
        pin_memory=device.type == "cuda",
    )
    history: deque[list[Tensor]] = deque(maxlen=history_length + 1)
    for batch_index, tensors in enumerate(_start_workers(loader), first_index):
        if isinstance(tensors, DehazeError):
            raise tensors
        history.appendleft([tensor.to(device, non_blocking=True) for tensor in tensors])
        for use_index in range(reuse_count):
            if batch_index * reuse_count + use_index >= first_step:
                yield to_batch(
                    history[use_index * _REUSE_GAP % len(history)], mirrored=use_index % 2 == 1
                )
