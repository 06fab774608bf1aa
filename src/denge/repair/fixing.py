"""fix(): a copy of the model that learns, with the evidence."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from torch import nn

from denge._batches import Loss, Step, split_batch
from denge._errors import DengeError
from denge._text import as_list
from denge.diagnosis import report_on
from denge.probe.bench import Task
from denge.probe.examine import examine
from denge.repair.candidates import Candidate, Workshop
from denge.repair.changes import Changes
from denge.repair.contest import Contest
from denge.repair.guessing import pooled
from denge.repair.result import Repair
from denge.repair.trials import Gym, naming_the_batch
from denge.report.report import Report
from denge.rules.evidence import Evidence
from denge.rules.ignoring import Ignored
from denge.training.copies import copy_model, require_independent_loss
from denge.training.loop import first_batch, replayable
from denge.training.optimizers import OptimizerSpec
from denge.training.seeding import seeded

FEWEST_STEPS = 20
BATCHES_FOR_TARGETS = 32


def fix(
    model: nn.Module,
    data: Iterable[Any],
    *,
    loss: Loss | None = None,
    step: Step | None = None,
    optimizer: OptimizerSpec = None,
    keep: Iterable[str] = (),
    restructure: bool = False,
    steps: int = 1000,
    seed: int = 0,
    progress: bool = True,
) -> Repair:
    """Repair a copy of `model`, and show by short trials on `data` that it learns.

    `data` is any iterable of batches. `optimizer` is the one that you will train with, as an instance or a
    function from parameters to one; without it the trials use Adam. `keep` lists module paths to leave
    alone. Only values change, unless `restructure` is set. The trials take at most `steps` steps in all, on
    copies of their own, so the model that comes back has not been trained.
    """
    if not isinstance(steps, int) or steps < FEWEST_STEPS:
        raise DengeError(
            f"steps={steps!r} leaves no room for trials. Give a whole number from {FEWEST_STEPS} up."
        )
    keep = as_list(keep)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    with (
        seeded(seed, data),
        Progress(*columns, console=console, disable=not progress) as bar,
    ):
        bar_id = bar.add_task("Checking", total=steps)
        data = replayable(data, limit=steps)
        batch = first_batch(data)
        sample = [split_batch(each)[1] for each in islice(data, BATCHES_FOR_TARGETS)]
        inputs, targets = (batch, None) if step else split_batch(batch)
        task = Task(copy_model(model), inputs, targets, loss, step, seed)
        gym = Gym(model, data, loss, step, optimizer, seed, lambda: bar.advance(bar_id))

        def look_at(candidate: nn.Module) -> tuple[Report, Evidence]:
            measured = examine(replace(task, model=candidate), gym.optimizer_of(candidate))
            return report_on(candidate, measured, Ignored()), Evidence(measured)

        as_is = Candidate("as it is", task.model, *look_at(task.model))
        with naming_the_batch(lambda: 1):
            require_independent_loss(model, batch, loss, step)
        workshop = Workshop(as_is, task, gym, look_at, keep)
        contest = Contest(
            gym, steps, pooled(sample), lambda recipe: bar.update(bar_id, description=f"Trying: {recipe}")
        )
        base = workshop.with_settings(restructure)
        best, trial = contest.hold(as_is, base, workshop.new_starts(base, restructure, contest.any_learnt))
        bar.update(bar_id, description="Trials done", total=bar.tasks[0].completed)
    replaced = {change.where for change in best.changes if "running statistics" not in change.what}
    return Repair(
        model=best.model,
        changes=Changes(best.changes),
        trials=tuple(contest.trials),
        learning_rate=contest.learning_rate,
        before=as_is.report,
        after=best.report,
        chosen=trial,
        learns=contest.yardstick.learns(trial),
        presumed_trained=tuple(p for p, _ in model.named_modules() if p in workshop.trained - replaced),
        _edits=Changes(best.edits),
        _code=tuple(best.code),
        _one_batch=len(sample) == 1,
        _guessing=contest.yardstick.guessing if math.isfinite(contest.yardstick.guessing) else None,
    )
