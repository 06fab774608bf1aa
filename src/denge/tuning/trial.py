"""One trial: train a copy with one choice of settings, and keep its best epoch."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from torch import nn

from denge._batches import Loss, Step
from denge._errors import DengeError
from denge.training import loop
from denge.training.copies import copy_model
from denge.training.early_stopping import EarlyStopping
from denge.training.optimizers import OptimizerSpec, optimizer_for
from denge.training.seeding import seeded
from denge.tuning.settings import Settings, apply

State = Literal["complete", "pruned", "failed"]


@dataclass(frozen=True)
class Trial(Settings):
    """The settings tried, and the loss after each epoch. Training losses are measured with dropout on."""

    number: int
    state: State
    train_losses: tuple[float, ...] = field(repr=False)
    val_losses: tuple[float, ...] = field(repr=False)
    failure: str | None = None

    @property
    def val_loss(self) -> float:
        """The lowest validation loss; infinite if the trial failed."""
        return math.inf if self.state == "failed" else min(self.val_losses)

    @property
    def epochs(self) -> int:
        """How many epochs of training gave the lowest validation loss."""
        return 0 if self.state == "failed" else self.val_losses.index(self.val_loss) + 1


@dataclass(frozen=True)
class Problem:
    """Everything that is the same in every trial."""

    model: nn.Module
    train: Iterable[Any]
    validation: Iterable[Any]
    loss: Loss | None
    step: Step | None
    optimizer: OptimizerSpec
    epochs: int
    patience: int
    seed: int
    reset_outside_state: Callable[[], object] = lambda: None


def run_trial(
    problem: Problem, settings: Settings, number: int, should_prune: Callable[[int, float], bool]
) -> tuple[Trial, nn.Module]:
    """Train a copy. All trials share their starting weights and order of batches, so only settings differ."""
    problem.reset_outside_state()
    model = copy_model(problem.model)
    optimizer = optimizer_for(model, problem.model, problem.optimizer)
    apply(settings, model, optimizer)
    stopping = EarlyStopping(model, patience=problem.patience)
    train_losses: list[float] = []
    val_losses: list[float] = []

    def finished(state: State, failure: str | None = None) -> tuple[Trial, nn.Module]:
        if state == "complete":
            stopping.restore_best()
        chosen = settings.learning_rate, settings.weight_decay, settings.dropout
        return Trial(*chosen, number, state, tuple(train_losses), tuple(val_losses), failure), model.eval()

    for epoch in range(problem.epochs):
        try:
            # Seeded by epoch, or a trial's dropout masks would shift its later shuffles.
            with seeded(problem.seed * problem.epochs + epoch, problem.train, problem.validation):
                losses = loop.train(model, problem.train, optimizer, loss=problem.loss, step=problem.step)
                val_loss = loop.mean_loss(model, problem.validation, loss=problem.loss, step=problem.step)
        except (RuntimeError, ValueError) as error:
            # Some losses raise on NaN. Without a sign of divergence, the fault is the user's to see.
            if isinstance(error, DengeError) or not _has_blown_up(model):
                raise
            return finished("failed", f"diverged in epoch {epoch + 1}: {error}")
        if not math.isfinite(losses[-1] + val_loss):
            kind = "validation" if math.isfinite(losses[-1]) else "training"
            return finished("failed", f"the {kind} loss was not finite in epoch {epoch + 1}")
        train_losses.append(fmean(losses))
        val_losses.append(val_loss)
        if stopping.update(val_loss) or epoch + 1 == problem.epochs:
            break
        if should_prune(epoch, val_loss):
            return finished("pruned")
    return finished("complete")


def _has_blown_up(model: nn.Module) -> bool:
    # No sound weight comes near 10,000, but a few layers of those overflow.
    filled = (parameter for parameter in model.parameters() if not nn.parameter.is_lazy(parameter))
    return not all(bool((parameter.abs() < 1e4).all()) for parameter in filled)
