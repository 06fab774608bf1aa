"""A standard loss function's value, beside what guessing would score."""

import math
from typing import Any

import torch
from torch import Tensor

from denge.probe import operations
from denge.probe.deferred import DeferredValues
from denge.probe.measurements import Criterion, Op
from denge.probe.operations import Call
from denge.probe.statistics import measurable, widened


def measure_criterion(deferred: DeferredValues, call: Call, op: Op, result: Any) -> None:
    prediction, target = call.argument(0, "input"), call.argument(1, "target")
    if not (measurable(prediction) and measurable(result) and isinstance(target, Tensor)):
        return
    if op.name in operations.REGRESSIONS:
        # Targets that are computed, as in distillation, or shaped otherwise, have no plain chance level.
        if target.shape == prediction.shape and not target.requires_grad:
            wanted = widened(target.detach())
            error = (widened(prediction.detach()) - wanted).square().mean().sqrt()
            _record(deferred, op, "root mean squared error", error, wanted.std(correction=0))
        return
    if (
        op.name == "kl_div"
        or call.kwargs.get("weight") is not None
        or call.kwargs.get("pos_weight") is not None
    ):
        return
    binary = op.name.startswith("binary")
    classes = 2 if binary else prediction.shape[min(1, prediction.dim() - 1)]
    value = widened(result.detach()).sum()
    if call.kwargs.get("reduction", "mean") != "mean":
        if target.is_floating_point():
            value = value / (prediction.numel() / (1 if binary else classes))
        else:
            value = value / (target != call.kwargs.get("ignore_index", -100)).sum()
    _record(deferred, op, "cross-entropy", value, torch.tensor(math.log(classes)))


def _record(deferred: DeferredValues, op: Op, measure: str, value: Tensor, chance: Tensor) -> None:
    def read(value: float, chance: float) -> None:
        if chance > 0:
            op.criterion = Criterion(measure, value, chance)

    deferred.later(read, value, chance)
