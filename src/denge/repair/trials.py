"""Short training runs on copies, and what their losses say."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from torch import nn
from torch.optim import Optimizer

from denge._batches import Loss, Step, stored_values, tensors_in
from denge._errors import DengeError
from denge.training.copies import copy_model
from denge.training.loop import train
from denge.training.optimizers import OptimizerSpec, optimizer_for
from denge.training.seeding import seeded

TAIL = 0.2  # the share of a trial's steps that its final loss is the mean of
STANDARD_ERRORS = 3.0
CLEAR_GAIN = 0.05  # of the way from the loss of guessing down to zero


@dataclass(frozen=True, repr=False)
class Trial:
    recipe: str
    learning_rate: float
    losses: tuple[float, ...]  # a run that diverged ends in one that is not finite
    faults: int  # errors and warnings of `check`, before training

    @property
    def final_loss(self) -> float:
        """The mean over the last fifth of the steps; infinity if the run diverged."""
        return fmean(self._tail) if math.isfinite(self.losses[-1]) else math.inf

    @property
    def _tail(self) -> tuple[float, ...]:
        return self.losses[-math.ceil(TAIL * len(self.losses)) :]

    def __repr__(self) -> str:
        return (
            f"Trial({self.recipe!r}, learning_rate={self.learning_rate:g}, final_loss={self.final_loss:.4g})"
        )


@dataclass(frozen=True)
class TrialScorer:
    """Judges trials against the loss of guessing."""

    guessing: float

    def progress(self, trial: Trial) -> float:
        """0 for no better than guessing, and 1 for a loss of zero."""
        gain = self.guessing - trial.final_loss
        return gain / abs(self.guessing) if self.guessing and gain > STANDARD_ERRORS * _noise(trial) else 0.0

    def learns(self, trial: Trial) -> bool:
        return self.progress(trial) > CLEAR_GAIN

    def clearly_better(self, trial: Trial, other: Trial) -> bool:
        if not self.learns(trial):
            return False
        noise = STANDARD_ERRORS * math.hypot(_noise(trial), _noise(other))
        return other.final_loss - trial.final_loss > max(noise, CLEAR_GAIN * abs(self.guessing))


def _noise(trial: Trial) -> float:
    tail = trial._tail
    return stdev(tail) / math.sqrt(len(tail)) if len(tail) > 1 and math.isfinite(tail[-1]) else 0.0


@dataclass(frozen=True)
class TrialRunner:
    """Trains copies, each on the same batches and with the same random numbers."""

    original: nn.Module
    data: Iterable[Any]
    loss: Loss | None
    step: Step | None
    optimizer: OptimizerSpec
    seed: int
    on_step: Callable[[], object]
    reset_outside_state: Callable[[], object] = lambda: None

    def optimizer_of(self, model: nn.Module) -> Optimizer:
        return optimizer_for(model, self.original, self.optimizer)

    def run(
        self,
        model: nn.Module,
        steps: int,
        rate: Callable[[int], float],
        halt: Callable[[list[float]], bool] = lambda losses: False,
    ) -> list[float]:
        """The loss at each step, with the first group at `rate(step)` and the others in proportion."""
        self.reset_outside_state()
        trainee = copy_model(model)
        optimizer = self.optimizer_of(trainee)
        own_rates = [float(group["lr"]) for group in optimizer.param_groups]
        losses: list[float] = []
        batches = _Remembered(self.data)

        def after_step(value: float) -> None:
            losses.append(value)
            self.on_step()
            if halt(losses):
                raise _Halt
            # train() calls this once the step is taken, so the rate set here is the next step's.
            set_rates(len(losses))

        def set_rates(step: int) -> None:
            for group, own in zip(optimizer.param_groups, own_rates, strict=True):
                group["lr"] = rate(step) * (own / own_rates[0]) if own_rates[0] else own or rate(step)

        set_rates(0)
        try:
            with naming_the_batch(lambda: len(losses) + 1), seeded(self.seed, self.data):
                train(
                    trainee,
                    batches,
                    optimizer,
                    loss=self.loss,
                    step=self.step,
                    steps=steps,
                    on_step=after_step,
                )
        except _Halt:
            pass
        if not math.isfinite(losses[-1]) and _holds_nan(batches.latest):
            raise DengeError(
                f"Batch {len(losses)} of the data holds NaN or infinity, and no initialisation can mend "
                "that. Fill in or drop the missing values, and look for a division by zero in preprocessing."
            )
        return losses


@contextmanager
def naming_the_batch(number: Callable[[], int]) -> Iterator[None]:
    try:
        yield
    except (DengeError, _Halt):
        raise
    except Exception as error:
        raise DengeError(
            f"Training on batch {number()} of the data raised {type(error).__name__}: {error}\n"
            "Every batch has to run as the first does. If a short last one is the cause, pass drop_last=True."
        ) from error


class _Halt(Exception):
    pass


class _Remembered:
    def __init__(self, data: Iterable[Any]) -> None:
        self._data = data
        self.latest: Any = None

    def __iter__(self) -> Iterator[Any]:
        for batch in self._data:
            self.latest = batch
            yield batch


def _holds_nan(batch: Any) -> bool:
    """Whether the batch holds NaN or +∞. −∞ is left out, because masks are made of it."""
    floats = (stored_values(tensor) for tensor in tensors_in(batch) if tensor.is_floating_point())
    return any(bool((tensor.isnan() | tensor.isposinf()).any()) for tensor in floats)
