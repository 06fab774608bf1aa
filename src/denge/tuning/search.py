"""The search."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from torch import nn

from denge._batches import Loss, Step, tensors_in
from denge._errors import DengeError
from denge.report.progress import progress_bar
from denge.training.copies import copy_model, require_independent_loss
from denge.training.loop import first_batch, replayable
from denge.training.optimizers import OptimizerSpec, optimizer_for
from denge.training.seeding import seeded
from denge.tuning.result import Tuned
from denge.tuning.settings import Settings, Space, space_of
from denge.tuning.study import finished_trials, next_trial, open_study, record
from denge.tuning.trial import Problem, Trial, run_trial

if TYPE_CHECKING:
    import optuna


def tune(
    model: nn.Module,
    train: Iterable[Any],
    validation: Iterable[Any],
    *,
    loss: Loss | None = None,
    step: Step | None = None,
    optimizer: OptimizerSpec = None,
    trials: int = 20,
    epochs: int = 100,
    patience: int = 10,
    storage: str | os.PathLike[str] | None = None,
    study: str = "denge",
    seed: int = 0,
    progress: bool = True,
) -> Tuned:
    """Search the learning rate, weight decay and dropout rates for the lowest validation loss.

    Each trial trains a copy of `model` for at most `epochs`, and stops after `patience` epochs without a new
    best. The first is the baseline: the optimiser's own rate (Adam's by default), no decay and no dropout.

    `storage` is an SQLite file's path or a database URL. The search named `study` in it is resumed, and
    shared with any other process that runs it, until it holds `trials` trials in all.
    """
    for name, count in (("trials", trials), ("epochs", epochs), ("patience", patience)):
        if not isinstance(count, int) or count < 1:
            raise DengeError(f"{name} is {count!r}. Give a whole number, 1 or more.")
    train, validation = replayable(train, name="train"), replayable(validation, name="validation")
    if train is validation:
        raise DengeError("train and validation are the same data, which hides overfitting. Hold some out.")
    problem = Problem(model, train, validation, loss, step, optimizer, epochs, patience, seed)
    with seeded(seed, train, validation):
        space, identity = _examine(problem)
        with (
            open_study(storage, study, identity) as stored,
            progress_bar("baseline", trials, shown=progress) as bar,
        ):
            return _search(problem, space, stored, trials, bar.show)


def _examine(problem: Problem) -> tuple[Space, dict[str, Any]]:
    """Refuse what no trial could train on, and describe the search."""
    with seeded(0, problem.train, problem.validation):
        sample = first_batch(problem.validation, name="validation")
        batch = first_batch(problem.train, name="train")
    require_independent_loss(problem.model, batch, problem.loss, problem.step)
    model = copy_model(problem.model)
    optimizer = optimizer_for(model, problem.model, problem.optimizer)
    space = space_of(model, optimizer)
    shapes = [(n, () if nn.parameter.is_lazy(p) else tuple(p.shape)) for n, p in model.named_parameters()]
    magnitudes = (tensor.detach().abs().cpu().double().nan_to_num(0, 0) for tensor in tensors_in(sample))
    return space, {
        "model": hashlib.sha256(repr((shapes, space.dropout_groups)).encode()).hexdigest(),
        "optimiser": type(optimizer).__name__,
        "learning rate": space.learning_rate,
        "epochs": problem.epochs,
        "patience": problem.patience,
        "validation data": math.fsum(magnitude.sum().item() for magnitude in magnitudes),
    }


def _search(
    problem: Problem, space: Space, study: "optuna.Study", trials: int, show: Callable[..., None]
) -> Tuned:
    held: tuple[Trial, nn.Module] | None = None  # the best that this process has trained
    while True:
        done = finished_trials(study)
        baselines = [trial for trial in done if not trial.weight_decay]
        searched = [trial for trial in done if trial.weight_decay]
        lowest = min((trial.val_loss for trial in done), default=math.inf)
        show(completed=min(len(done), trials))
        if done:
            show(description=f"lowest validation loss {lowest:.4g}")
        is_full = len(searched) >= trials - 1
        if is_full and baselines:
            return _result(problem, [baselines[0], *searched], held)
        asked = next_trial(study, problem.seed)
        # If the first trial was killed, or is still with another worker, the baseline is made up for last.
        is_baseline = asked.number == 0 or is_full
        if is_baseline:
            settings = space.baseline()
        else:
            settings = space.as_written if asked.number == 1 else space.suggest(asked)
        trial, model = _run(problem, settings, asked, may_prune=not is_baseline)
        record(study, asked, trial)
        if trial.state == "complete" and (held is None or trial.val_loss < held[0].val_loss):
            held = trial, model
        del model  # or it would stay in memory through the next trial


def _run(
    problem: Problem, settings: Settings, asked: "optuna.Trial", *, may_prune: bool
) -> tuple[Trial, nn.Module]:
    losses: list[float] = []

    def should_prune(epoch: int, val_loss: float) -> bool:
        losses.append(val_loss)
        asked.report(min(losses), epoch)
        # Regularised trials start slowly, so one that is behind goes on while it keeps improving.
        return may_prune and min(losses[-3:]) > min(losses) and asked.should_prune()

    return run_trial(problem, settings, asked.number, should_prune)


def _result(problem: Problem, trials: list[Trial], held: tuple[Trial, nn.Module] | None) -> Tuned:
    """A study stores no weights, so a best trial from another process is trained again here."""
    for best in sorted((t for t in trials if t.state == "complete"), key=lambda trial: trial.val_loss):
        if held is not None and held[0].val_loss <= best.val_loss:
            return Tuned(held[1], held[0], tuple(trials))
        again, model = run_trial(problem, best, best.number, lambda *_: False)
        if again.state == "complete":
            return Tuned(model, again, tuple(trials))
    raise DengeError(
        f"Every trial failed; in the baseline, {trials[0].failure}. Look for NaN or infinite values in the "
        "data, lower the optimiser's learning rate, or run denge.check on one batch."
    )
