"""The path that carries most of the signal from the input to the loss.

A weak residual branch is no fault, so the signal rules judge this path and not every layer.
"""

import math
from dataclasses import dataclass

from denge.probe import operations
from denge.probe.measurements import Kind, Op, Pass, Signal

# What these do to the signal's size follows from the weights. Pooling and selecting also shrink it, by
# averaging away detail, and that is not held against the network.
_ACCOUNTABLE = (Kind.WEIGHTED, Kind.ACTIVATION, Kind.NORM, Kind.SUM, Kind.AFFINE)
# A sound recurrent layer's gates start half shut, and pass on about this share of its input.
RECURRENT_GAIN = 0.1


@dataclass(frozen=True, slots=True)
class Stage:
    op: Op
    layer: Op | None  # the latest layer with weights, up to and including `op`
    depth: int  # layers with weights so far
    signal: Signal
    level: float  # the part that depends on the input, with losses to pooling put back
    share: float  # that part as a share of the whole


@dataclass(frozen=True)
class SignalPath:
    stages: list[Stage]  # from the first layer's input to the head's input
    layers: list[Op]  # including the head
    head: Op | None  # the last layer, if it makes the output
    path: list[Op]

    @property
    def start(self) -> Stage:
        return self.stages[0]

    @property
    def end(self) -> Stage:
        return self.stages[-1]


def find_main_path(run: Pass) -> SignalPath | None:
    """`None` where no measured signal passes through a layer."""
    path = _strongest_path(run)
    layers = [op for op in path if op.weights is not None]
    if not layers:
        return None
    after_last = path[path.index(layers[-1]) + 1 :]
    continues = any(op.kind in (Kind.SUM, Kind.NORM) and op.inside_model for op in after_last)
    head = None if continues or layers[-1] in run.hidden else layers[-1]
    first = path.index(layers[0])
    if first and layers[0].weights and layers[0].weights.layout != "embedding" and path[first - 1].signal:
        first -= 1
    last = path.index(head) if head else len(path)
    stages = _stages([op for op in path[first:last] if op.inside_model or op.index < layers[-1].index])
    return SignalPath(stages, layers, head, path) if stages else None


def _strongest_path(run: Pass) -> list[Op]:
    strength: dict[Op, float] = {}
    learnt: set[Op] = set()
    best: dict[Op, Op] = {}
    for op in run.ops:
        candidates = op.signals
        if op.weights is not None or any(parent in learnt for parent in candidates):
            learnt.add(op)
        if op.name == operations.ATTENTION:
            candidates = candidates[2:3] or candidates  # the values, not the queries or keys
        elif op.kind is Kind.CRITERION:
            candidates = candidates[:1]
        elif op.kind is not Kind.SUM or not op.inside_model:  # not a mask, nor the target of a loss
            candidates = [parent for parent in candidates if parent in learnt] or candidates
        if candidates:
            best[op] = max(candidates, key=lambda parent: strength.get(parent, 0.0))
        own = op.signal.varying if op.signal else strength.get(best.get(op, op), 0.0)
        strength[op] = math.inf if math.isnan(own) else own
    ends = [run.loss] if run.loss in learnt else [op for op in run.outputs if op in learnt]
    path = [op for op in ends[:1] if op is not None]
    while path and path[-1] in best:
        path.append(best[path[-1]])
    return path[::-1]


def _stages(path: list[Op]) -> list[Stage]:
    stages: list[Stage] = []
    layer, depth = None, 0
    level_lost = share_lost = 1.0
    for op in path:
        if op.weights is not None:
            layer, depth = op, depth + 1
        if op.signal is None or op.signal.samples < 2:
            continue
        signal = op.signal
        previous = stages[-1].signal if stages else None
        if op.kind is Kind.NORM:
            level_lost = 1.0
        elif previous and previous.varying > 0 and signal.varying > 0:
            gain = signal.varying / previous.varying
            gated = op.weights.stacked if op.weights and op.weights.layout == "recurrent" else 0
            if gated or op.kind not in _ACCOUNTABLE:
                level_lost *= min(max(gain, RECURRENT_GAIN**gated if gated else 0.0), 1.0)
                share_lost *= min(_share(signal) / _share(previous), 1.0) if _share(previous) else 1.0
        level = signal.varying / level_lost if level_lost else 0.0
        share = min(_share(signal) / share_lost, 1.0) if share_lost else 0.0
        stages.append(Stage(op, layer, depth, signal, level, share))
    return stages


def _share(signal: Signal) -> float:
    return signal.varying / signal.rms if signal.rms > 0 else 0.0
