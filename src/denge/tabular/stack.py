"""Training many candidates at once, each with its own rate, decay, dropout and stopping epoch."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from denge.tabular import network
from denge.tabular.candidates import Candidate

# The weights that are judged and kept are a running average, which removes the noise of a constant rate.
AVERAGING = 0.02
PATIENCE = 15
STEPS_PER_EPOCH = 16
BATCH_SIZES = (32, 256)
# An epoch of a long table is a fresh sample of it, and is judged on a fixed one. This bounds the time.
MAX_EPOCH_ROWS = 32_768
MAX_VALIDATION_ROWS = 8_192


class Stack:
    """Networks that start alike and see the same batches, so that only their settings differ."""

    def __init__(self, start: Sequence[Tensor], candidates: Sequence[Candidate], plain_inputs: int) -> None:
        def setting(name: str) -> Tensor:
            return start[0].new_tensor([getattr(candidate, name) for candidate in candidates]).view(-1, 1, 1)

        self.parameters = [tensor.repeat(len(candidates), 1, 1) for tensor in start]
        self.averages = [tensor.clone() for tensor in self.parameters]
        self._dropout = setting("dropout")
        self._kept_by_decay = 1 - setting("learning_rate") * setting("weight_decay")
        self._rates = [setting("learning_rate")] * len(start)
        # A candidate without bins never moves their weights from zero.
        is_plain = torch.arange(start[0].shape[1], device=start[0].device) < plain_inputs
        self._rates[0] = self._rates[0] * torch.maximum(is_plain, setting("bins"))
        self._directions, self._means, self._squares = (
            [torch.zeros_like(tensor) for tensor in self.parameters] for _ in range(3)
        )
        self._adam_steps = [tensor.new_zeros(()) for tensor in start]
        self._steps = 0

    def step(self, features: Tensor, targets: Tensor, noise: Tensor) -> Tensor:
        """One AdamW step, returning the losses. A hidden unit is dropped where `noise` is below the rate."""
        # Arithmetic on floats is several times faster here than a comparison that goes through booleans.
        masks = [(layer - self._dropout).ge_(0).div_(1 - self._dropout) for layer in noise]
        with torch.enable_grad():
            leaves = [tensor.detach().requires_grad_() for tensor in self.parameters]
            losses = network.losses(network.forward(leaves, features, masks), targets)
            gradients = torch.autograd.grad(losses.sum(), leaves)
        self._update([gradient.contiguous() for gradient in gradients])
        return losses.detach()

    def keep(self, which: Tensor) -> None:
        """Go on with only these networks."""
        for tensors in (
            self.parameters,
            self.averages,
            self._rates,
            self._directions,
            self._means,
            self._squares,
        ):
            tensors[:] = [tensor[which] for tensor in tensors]
        self._dropout, self._kept_by_decay = self._dropout[which], self._kept_by_decay[which]

    def _update(self, gradients: list[Tensor]) -> None:
        # PyTorch's fused kernel takes one rate for a whole tensor. At a rate and a decay of 1 it overwrites
        # its "parameters" with Adam's bare direction, which each network then scales by its own rate.
        adamw(
            *(self._directions, gradients, self._means, self._squares, [], self._adam_steps),
            lr=1.0,
            weight_decay=1.0,
            beta1=0.9,
            beta2=0.99,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            fused=True,
        )
        self._steps += 1
        for weight in self.parameters[::2]:
            weight.mul_(self._kept_by_decay)
        share = max(AVERAGING, 8 / (self._steps + 8))  # a young average forgets the start quickly
        for parameter, direction, rate, average in zip(
            self.parameters, self._directions, self._rates, self.averages, strict=True
        ):
            average.lerp_(parameter.addcmul_(direction, rate), share)


@dataclass(frozen=True)
class Trained:
    """Each candidate at its best epoch."""

    parameters: list[Tensor]
    val_losses: Tensor
    epochs: Tensor


def train_stack(
    stack: Stack,
    features: Tensor,
    targets: Tensor,
    split: tuple[Tensor, Tensor],
    epochs: int,
    generator: torch.Generator,
) -> Trained:
    """Train on the first rows of `split`, judge on the second, and drop networks that stop improving."""
    train_rows, val_rows = split[0], _shuffled(split[1], generator)[:MAX_VALIDATION_ROWS]
    val_features, val_targets = features[val_rows], targets[val_rows]
    batch_size = min(max(len(train_rows) // STEPS_PER_EPOCH, BATCH_SIZES[0]), BATCH_SIZES[1])
    running = torch.arange(len(stack.parameters[0]), device=features.device)
    start = [average.clone() for average in stack.averages]
    best = Trained(start, _val_losses(start, val_features, val_targets), torch.zeros_like(running))
    for epoch in range(1, epochs + 1):
        rows = _shuffled(train_rows, generator)[:MAX_EPOCH_ROWS].to(features.device)
        for batch in rows.tensor_split(max(1, len(rows) // batch_size)):
            noise = torch.rand(len(network.HIDDEN), network.HIDDEN[0], len(batch), generator=generator)
            stack.step(features[batch], targets[batch], noise.to(features))
        val_losses = _val_losses(stack.averages, val_features, val_targets)
        improved = val_losses < best.val_losses[running]
        best.val_losses[running[improved]] = val_losses[improved]
        best.epochs[running[improved]] = epoch
        for kept, average in zip(best.parameters, stack.averages, strict=True):
            kept[running[improved]] = average[improved]
        patient = epoch - best.epochs[running] < PATIENCE
        if not patient.any():
            break
        if not patient.all():
            stack.keep(patient)
            running = running[patient]
    return best


def _shuffled(rows: Tensor, generator: torch.Generator) -> Tensor:
    return rows[torch.randperm(len(rows), generator=generator)]


def _val_losses(parameters: list[Tensor], features: Tensor, targets: Tensor) -> Tensor:
    pieces = zip(features.split(BATCH_SIZES[1]), targets.split(BATCH_SIZES[1]), strict=True)
    totals = [len(y) * network.losses(network.forward(parameters, x), y) for x, y in pieces]
    return torch.stack(totals).sum(0) / len(targets)
