"""Runs a caught batch again on the probe's bench, which leaves the model and the generators as they were."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from denge._batches import device_of, own_loss, tensors_in
from denge._errors import DengeError
from denge.diagnosis.ignoring import Ignored
from denge.diagnosis.judge import judge
from denge.monitor.wrappers import is_sharded
from denge.probe.experiments.measured_pass import measured_pass
from denge.probe.experiments.non_finite_origin import find_origin
from denge.probe.measurements import Measurements, Pass
from denge.probe.recorder import Recorder
from denge.probe.sandbox import sandboxed
from denge.probe.task import Task
from denge.report.finding import Finding
from denge.rules.signal import non_finite


@dataclass(frozen=True)
class Invocation:
    """One call of the model, or of the part of it that the loop called."""

    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    autocast: torch.dtype | None

    @classmethod
    def here(cls, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Invocation":
        device = device_of(module).type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        return cls(module, args, kwargs, dtype)

    def task(self, model: nn.Module) -> Task:
        modes = [(module, module.training) for module in model.modules()]

        def step(model: nn.Module, batch: Any) -> Tensor:
            for module, training in modes:  # the bench would put a model in eval mode back to training
                module.training = training
            with torch.autocast(device_of(self.module).type, self.autocast, self.autocast is not None):
                output = self.module(*batch[0], **batch[1])
            if (loss := own_loss(output)) is not None:
                return loss.mean()
            return torch.stack([t.float().mean() for t in tensors_in(output) if t.is_floating_point()]).sum()

        return Task(model, (self.args, self.kwargs), step=step)


def can_run_alone(model: nn.Module) -> bool:
    """A second pass must not wait for other ranks, which may not be making one."""
    return not is_sharded(model) and not any(isinstance(m, nn.SyncBatchNorm) for m in model.modules())


def replay(model: nn.Module, invocation: Invocation) -> Pass | None:
    """The forward pass alone. `None` where the call cannot be repeated."""
    if not can_run_alone(model):
        return None
    try:
        with sandboxed(invocation.task(model)) as sandbox:
            recorder = Recorder(model)
            sandbox.loss(recorder)
            return recorder.finish_with(None, {})
    except DengeError:
        return None


def reproduce(model: nn.Module, invocation: Invocation, weights: dict[str, Tensor]) -> Finding | None:
    """Where NaN or infinity begins when the call is repeated with `weights` in place of the model's own."""
    try:
        with sandboxed(invocation.task(model)) as trial:
            for name, values in weights.items():
                model.get_parameter(name).data.copy_(values)
            # A bench rewinds to the state it was given: this one to these weights, the outer to the run's.
            with sandboxed(trial.task) as sandbox:
                _, first = measured_pass(sandbox)
                origin = find_origin(sandbox, first)
    except DengeError:
        return None
    if origin is None:
        return None
    # The rule is silent where the cause is a signal that has grown.
    findings, _ = judge(Measurements(first, origin=origin), Ignored(), [non_finite.RULE])
    message = f"The signal grows until it overflows, at {origin.op.name}."
    advice = "Lower the learning rate, and run denge.check on the model as it is initialised."
    return next(iter(findings), non_finite.RULE.finding("error", origin.op, message, advice))
