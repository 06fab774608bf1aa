"""A short training loop in plain PyTorch that repeats a trial."""

import inspect
import math
from itertools import chain

from torch.optim import Adam, AdamW, Optimizer

from denge.rule_support.advice import path_list
from denge.training.copies import copy_model
from denge.training.optimizers import optimizer_for
from denge.training.stepper import Stepper
from denge.tuning.catalogue import METHODS
from denge.tuning.settings import apply, dropout_layers
from denge.tuning.trial import Problem, Trial


def loop_for(problem: Problem, trial: Trial) -> str:
    """The loop uses the names `model`, `train` and `loss` or `step`, and `schedule` if one was given."""
    parts = [
        METHODS[name].lines(level, problem.example)
        for name, level in trial.methods.items()
        if problem.example
    ]
    optimizer, decays_itself = _optimizer(problem, trial)
    scheduled = problem.schedule is not None or "schedule" in trial.methods
    setup = [*_dropout_rates(problem, trial), *optimizer, *chain(*(part.setup for part in parts))]
    if problem.schedule is not None:
        setup.append(f"scheduler = schedule(optimizer, {problem.epochs} * len(train))")
    if problem.loss is not None:
        batch, forward = "inputs, targets", ["output = model(inputs)", "value = loss(output, targets)"]
    else:
        batch, forward = (
            "batch",
            ["value = step(model, batch)" if problem.step else "value = model(**batch).loss"],
        )
    body = [
        *chain(*(part.before_model for part in parts)),
        *forward,
        *chain(*(part.after_loss for part in parts)),
        "optimizer.zero_grad()",
        "value.backward()",
        *([f"torch.nn.utils.clip_grad_norm_(model.parameters(), {problem.clip:g})"] if problem.clip else []),
    ]
    scaling, scaling_back = _rescaling(problem, trial)
    body += scaling
    if trial.weight_decay and not decays_itself:
        setup.append('weights = denge.decay_groups(model, 0)[0]["params"]')
        body += [
            "for weight in weights:",
            f'    weight.data *= 1 - optimizer.param_groups[0]["lr"] * {trial.weight_decay:g}',
        ]
    body += [
        "optimizer.step()",
        *scaling_back,
        *["scheduler.step()"] * scheduled,
        *chain(*(part.after_step for part in parts)),
    ]
    first_seed = problem.seed * problem.epochs
    return "\n".join(
        [
            *setup,
            "model.train()",
            f"for epoch in range({trial.epochs}):",
            f"    torch.manual_seed({f'{first_seed} + ' if first_seed else ''}epoch)",
            f"    for {batch} in train:",
            *(f"        {line}" for line in body),
            *chain(*(part.ending for part in parts)),
        ]
    )


def _rescaling(problem: Problem, trial: Trial) -> tuple[list[str], list[str]]:
    """The lines before and after a step that give it the trial's rate, where a schedule sets its own peak."""
    if problem.schedule is None:
        return [], []
    optimizer = optimizer_for(model := copy_model(problem.model), problem.model, problem.optimizer)
    apply(trial, model, optimizer)
    peak = max(Stepper(optimizer, problem.schedule, problem.epochs * problem.batches).peak_rates)
    if math.isclose(peak, trial.learning_rate):
        return [], []
    each, factor = "for group in optimizer.param_groups:", f"{trial.learning_rate:g} / {peak:g}"
    hint = f"  # or give the schedule a peak of {trial.learning_rate:g}"
    return [each + hint, f'    group["lr"] *= {factor}'], [each, f'    group["lr"] /= {factor}']


def _dropout_rates(problem: Problem, trial: Trial) -> list[str]:
    paths: dict[tuple[str, float], list[str]] = {}
    for path, _, attribute in dropout_layers(problem.model):
        paths.setdefault((attribute, trial.dropout[path]), []).append(path)
    return [
        f"for path in {path_list(group)}:\n    model.get_submodule(path).{attribute} = {rate:g}"
        for (attribute, rate), group in paths.items()
    ]


def _optimizer(problem: Problem, trial: Trial) -> tuple[list[str], bool]:
    """Return the lines that make the optimiser, and whether it applies the decay."""
    made: Optimizer = optimizer_for(copy_model(problem.model), problem.model, problem.optimizer)
    adam = type(made) in (Adam, AdamW)
    kind = AdamW if adam else type(made)
    accepted = inspect.signature(kind).parameters
    settings = {
        name: value
        for name, value in made.param_groups[0].items()
        if name in accepted
        and name not in ("params", "lr", "weight_decay")
        and value != accepted[name].default
    }
    if not adam and "weight_decay" in accepted and accepted["weight_decay"].default:
        settings["weight_decay"] = 0
    first = f"denge.decay_groups(model, {trial.weight_decay:g})" if adam else "model.parameters()"
    arguments = [
        first,
        f"lr={trial.learning_rate:g}",
        *(f"{name}={value!r}" for name, value in settings.items()),
    ]
    prefix = "torch.optim." if kind.__module__.startswith("torch.optim") else ""
    lines = [f"optimizer = {prefix}{kind.__name__}({', '.join(arguments)})"]
    if len({float(group["lr"]) for group in made.param_groups}) > 1:
        lines.append("# That is the highest group's rate. Give the other groups theirs in proportion.")
    return lines, adam
