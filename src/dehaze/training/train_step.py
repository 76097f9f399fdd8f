"""The optimisation step, with the optimisers and the EMA model that it updates."""

import copy

import torch
from accelerate import Accelerator
from torch import Tensor

from dehaze.errors import DehazeError
from dehaze.networks import Network
from dehaze.training.batches import TrainingBatch
from dehaze.training.distillation import DistillationLoss
from dehaze.training.losses import TrainingObjective
from dehaze.training.muon import Muon, is_muon_parameter
from dehaze.training.pretrained import load_pretrained
from dehaze.training.recipe import Recipe

_STEPS_BEFORE_CAPTURE = 3


def _use_mixed_precision(recipe: Recipe, on_gpu: bool) -> bool:
    if recipe.precision == "auto":
        return on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    return recipe.precision == "bf16"


def freeze_modules(network: Network, names: list[str]) -> None:
    """Exclude the submodules or parameters in `names` from training.

    Raises:
        DehazeError: If `network` has no submodule or parameter of such a name.
    """
    modules = dict(network.named_modules())
    parameters = dict(network.named_parameters())
    for name in names:
        if name in modules:
            # Evaluation mode also stops batch norms from updating their statistics.
            modules[name].eval().requires_grad_(False)
        elif name in parameters:
            parameters[name].requires_grad_(False)
        else:
            available = ", ".join(
                module_name for module_name in modules if module_name and module_name.count(".") < 2
            )
            raise DehazeError(
                f"`frozen`: no module or parameter {name!r}; choose from: {available}"
            )


class TrainStep:
    """Holds a network, its optimisers and the exponential moving average (EMA) of its weights."""

    def __init__(self, network: Network, recipe: Recipe, accelerator: Accelerator) -> None:
        self._recipe = recipe
        self._accelerator = accelerator
        device = accelerator.device
        on_gpu = device.type == "cuda"
        torch.backends.cudnn.benchmark = True
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.ema_model = copy.deepcopy(self.network).eval().requires_grad_(False)
        # Tensors, so that a captured CUDA graph reads their current values.
        self._learning_rate = torch.zeros((), device=device)
        self._ema_decay = torch.zeros((), device=device)
        trainable = {key: p for key, p in self.network.named_parameters() if p.requires_grad}
        muon_keys = [
            k
            for k, p in trainable.items()
            if recipe.optimizer == "muon" and is_muon_parameter(k, p)
        ]
        adamw_parameters = [
            parameter for key, parameter in trainable.items() if key not in muon_keys
        ]
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(
                adamw_parameters,
                self._learning_rate,
                weight_decay=recipe.weight_decay,
                fused=on_gpu,
                capturable=on_gpu,
            )
        ]
        self.mixed_precision = _use_mixed_precision(recipe, on_gpu)
        if muon_keys:
            self._optimizers.append(
                Muon(
                    [trainable[k] for k in muon_keys],
                    self._learning_rate,
                    recipe.weight_decay,
                    self.mixed_precision,
                )
            )
        self._distillation = None
        if recipe.teacher:
            teacher = load_pretrained(recipe.teacher).create_network()
            self._distillation = DistillationLoss(teacher.to(memory_format=torch.channels_last))  # type: ignore[call-overload]
        objective = TrainingObjective(
            self.network, recipe.loss, self.mixed_precision, recipe.batch_size, self._distillation
        ).to(device)
        if recipe.compile:
            objective.compile(dynamic=False)
        self._objective = accelerator.prepare(objective)
        # Collected after `prepare`, which can reallocate the weights for distributed training.
        self._ema_tensors, self._network_tensors = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.ema_model, self.network)
        )
        # Kernel launches would dominate a small step. A CUDA graph needs constant shapes, which
        # rotated batches do not have.
        self._use_cuda_graph = (
            on_gpu and accelerator.num_processes == 1 and not recipe.data.rotate_crops
        )
        self._captured: tuple[torch.cuda.CUDAGraph, TrainingBatch, Tensor] | None = None
        self._local_step_count = 0

    def step(self, batch: TrainingBatch, learning_rate: float, step_index: int) -> Tensor:
        """Update the weights and their EMA on one batch.

        Args:
            batch: The batch, on the network's device.
            learning_rate: The learning rate of this step.
            step_index: The run's step, from 0. The EMA decay warms up with it.

        Returns:
            The detached loss.
        """
        self._learning_rate.fill_(learning_rate)
        self._ema_decay.fill_(min(self._recipe.ema_decay, step_index / (step_index + 20)))
        if self._distillation is not None:
            self._distillation.set_scale(learning_rate / self._recipe.learning_rate)
        self._local_step_count += 1
        if not self._use_cuda_graph:
            return self._update_weights(batch)
        if self._local_step_count <= _STEPS_BEFORE_CAPTURE:
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
                loss = self._update_weights(batch)
            torch.cuda.synchronize()
            return loss
        if self._captured is None:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._captured = graph, batch, self._update_weights(batch)
        graph, static_batch, loss = self._captured
        for static_input, new_input in zip(static_batch, batch, strict=True):
            static_input.copy_(new_input)
        graph.replay()
        return loss

    def _update_weights(self, batch: TrainingBatch) -> Tensor:
        self.network.zero_grad()
        loss = self._objective(*batch)
        self._accelerator.backward(loss)
        if self._recipe.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self._recipe.clip_norm)
        for optimizer in self._optimizers:
            optimizer.step()
        torch._foreach_mul_(self._ema_tensors, self._ema_decay)
        torch._foreach_add_(
            self._ema_tensors, torch._foreach_mul(self._network_tensors, 1 - self._ema_decay)
        )
        return loss.detach()

    def sum_weights(self) -> float:
        """Return the sum of all weights, which is NaN or Inf if any weight is."""
        return torch.stack([tensor.sum() for tensor in self._network_tensors]).sum().item()

    def get_state_tensors(self) -> dict[str, dict[str, Tensor]]:
        """Return the network, EMA and optimiser tensors, grouped as in `Checkpoint.tensors`."""
        optimizer_state = {
            f"{optimizer_index}/{parameter_index}/{name}": tensor
            for optimizer_index, optimizer in enumerate(self._optimizers)
            for parameter_index, state in optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }
        return {
            "network": self.network.state_dict(),
            "average": self.ema_model.state_dict(),
            "optimiser": optimizer_state,
        }

    def load_state_tensors(self, tensors: dict[str, dict[str, Tensor]]) -> None:
        """Restore the state that `get_state_tensors` returned."""
        self.network.load_state_dict(tensors["network"])
        self.ema_model.load_state_dict(tensors["average"])
        for key, tensor in tensors["optimiser"].items():
            optimizer_index, parameter_index, name = key.split("/")
            optimizer = self._optimizers[int(optimizer_index)]
            parameter = [p for group in optimizer.param_groups for p in group["params"]][
                int(parameter_index)
            ]
            # Fused AdamW requires moments to have the memory format of their parameter.
            restored = (
                torch.empty_like(parameter).copy_(tensor)
                if tensor.shape == parameter.shape
                else tensor
            )
            optimizer.state[parameter][name] = restored.to(parameter.device)
