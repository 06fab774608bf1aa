"""Takes a few steps on weights that start as zeros or copies, to see whether they come to life."""

from contextlib import suppress

import torch
from torch.utils.checkpoint import CheckpointError

from denge._errors import DengeError
from denge.probe.bench import Bench
from denge.probe.measurements import Pass
from denge.probe.recorder import Recorder

MOST_STEPS = 8  # each step can wake one more zero in a chain of them
STEP_SIZE = 0.05  # of a typical weight: far above rounding, even in bfloat16
MANY_COPIES = 0.5


def dormant_parameters(first: Pass) -> set[str]:
    """The parameters to step. Empty when nothing is waiting on them."""
    zeros = {name for name, p in first.parameters.items() if p.trainable and p.norm == 0}
    copies = _hidden_copies(first)
    biases = {name for op in first.layers if op.weights for name in op.weights.biases}
    repeated = {
        op.weights.parameter for op in first.layers if op.weights and op.weights.copies >= MANY_COPIES
    }
    # A constant output layer hides the gradient as a zero one does: a softmax's errors sum to zero.
    constant = any(first.parameters[name].trainable for name in repeated - zeros)
    waiting = copies or constant or (zeros - biases and _unreached(first))
    return zeros | repeated if waiting else set()


def nudge(bench: Bench, first: Pass) -> Pass | None:
    """The last of a few passes, between which the dormant parameters move along their gradients."""
    dormant = dormant_parameters(first)
    if not dormant:
        return None
    # Dropout would part copies by chance, so it is off, unless a checkpoint would then recompute otherwise.
    with suppress(CheckpointError):
        return _steps(bench, first, dormant, quiet=True)
    return _steps(bench, first, dormant, quiet=False)


def _steps(bench: Bench, first: Pass, dormant: set[str], quiet: bool) -> Pass:
    bench.reset()
    fans = {op.weights.parameter: op.weights.fan_in for op in first.layers if op.weights}
    history: list[tuple[int, int]] = []
    while True:
        recorder = Recorder(bench.task.model, quiet=quiet)
        loss = bench.loss(recorder)
        try:
            gradients = bench.gradients(recorder, loss)
        except DengeError as error:
            raise error.__cause__ if isinstance(error.__cause__, CheckpointError) else error from None
        latest = recorder.finish_with(loss, gradients)
        history.append((len(_unreached(latest)), len(_hidden_copies(latest))))
        stuck = len(history) > 2 and history[-1] == history[-3]
        if (len(history) > 1 and history[-1] == (0, 0)) or stuck or len(history) > MOST_STEPS:
            return latest
        for name in dormant:
            measured, gradient = latest.parameters[name], gradients.get(name)
            if gradient is not None and measured.gradient:
                typical = max(fans.get(name, 1) ** -0.5, first.parameters[name].rms)
                length = STEP_SIZE * typical * measured.size**0.5
                recorder.parameters[name].data.sub_(
                    (gradient.to_dense().double() * (length / measured.gradient)).to(gradient.dtype)
                )
        torch.clear_autocast_cache()


def _unreached(run: Pass) -> set[str]:
    matrices = {op.weights.parameter for op in run.layers if op.weights}
    return {name for name in matrices if run.parameters[name].gradient == 0}


def _hidden_copies(run: Pass) -> set[str]:
    return {
        op.weights.parameter
        for op in run.layers
        if op.weights
        and op.weights.copies >= MANY_COPIES
        and (op in run.hidden or op.weights.layout == "recurrent")
        and run.parameters[op.weights.parameter].trainable
    }
