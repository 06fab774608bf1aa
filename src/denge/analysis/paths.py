"""The paths that the signal rules judge: the main one from the input to the loss, and each parallel branch.

A weak residual branch is no fault, so the rules judge these paths and not every layer.
"""

import math
from dataclasses import dataclass, replace

from denge.analysis.branches import Branch, parallel_branches
from denge.analysis.graph import fewest_layers, heads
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
    unavoidable_depth: int  # the fewest layers on any way here. Skip connections keep it small
    signal: Signal
    level: float  # the part that depends on the input, with losses to pooling put back
    share: float  # that part as a share of the whole


@dataclass(frozen=True)
class SignalPath:
    stages: list[Stage]  # from the first layer's input to the head's input, or to a branch's last activation
    layers: list[Op]  # including the head
    head: Op | None  # the last layer, if it makes the output
    ops: list[Op]
    layers_nearby: list[Op]  # its layers, and those of the residual branches along it
    expected_level: float = 1.0  # the most that the signal needs to have at the end

    @property
    def start(self) -> Stage:
        return self.stages[0]

    @property
    def end(self) -> Stage:
        return self.stages[-1]

    @property
    def unavoidable_depth(self) -> int:
        return self.end.unavoidable_depth


def find_paths(run: Pass) -> tuple[list[SignalPath], list[Branch]]:
    """Return the paths with the main one first, and the branches. Empty if no signal passes a layer."""
    strength, strongest = _strongest_parents(run)
    end = next((op for op in (run.loss, *run.outputs) if op in run.after_a_layer), None)
    main = _walk_back(end, strongest) if end else []
    fewest = fewest_layers(run)
    routes, branches = [main], []
    for route in routes:
        for branch in parallel_branches(run, route):
            branches.append(branch)
            if branch.end not in route:
                routes.append([op for op in _walk_back(branch.end, strongest) if op in branch.ops])
    beside = [branch for branch in branches if branch.end not in main]
    elsewhere = {op for branch in beside for op in branch.ops}
    path = _main_path(run, main, [op for op in run.layers if op not in elsewhere], fewest)
    if path is None:
        return [], []
    by_end = {route[-1]: route for route in routes[1:] if route}
    others = (_branch_path(run, b, by_end[b.end], strength, fewest) for b in beside if b.end in by_end)
    return [path, *filter(None, others)], branches


def _main_path(run: Pass, ops: list[Op], nearby: list[Op], fewest: dict[Op, int]) -> SignalPath | None:
    layers = [op for op in ops if op.weights is not None]
    if not layers:
        return None
    head = layers[-1] if layers[-1] in heads(run) else None
    first = ops.index(layers[0])
    if first and layers[0].weights and layers[0].weights.layout != "embedding" and ops[first - 1].signal:
        first -= 1
    last = ops.index(head) if head else len(ops)
    stages = _stages([op for op in ops[first:last] if op.inside_model or op.index < layers[-1].index], fewest)
    return SignalPath(stages, layers, head, ops, nearby) if stages else None


def _branch_path(
    run: Pass, branch: Branch, ops: list[Op], strength: dict[Op, float], fewest: dict[Op, int]
) -> SignalPath | None:
    """End the path at its last activation, since a small last layer or gate is a way to start a branch."""
    layers = [op for op in ops if op.weights is not None]
    activations = [op for op in ops if op.kind is Kind.ACTIVATION]
    if not layers or not activations or activations[-1].index < layers[0].index:
        return None
    embeds = layers[0].weights is not None and layers[0].weights.layout == "embedding"
    before = [] if embeds else layers[0].signals[:1]
    stages = _stages([*before, *ops[ops.index(layers[0]) : ops.index(activations[-1]) + 1]], fewest)
    depth_before = fewest[layers[0]] - 1
    stages = [replace(stage, unavoidable_depth=stage.unavoidable_depth - depth_before) for stage in stages]
    # A norm after the join restores any common size, so there the branch only has to match the others.
    normalised = any(op.kind is Kind.NORM for op in run.consumers[branch.join])
    expected = min(max(strength[op] for op in branch.join.signals), 1.0) if normalised else 1.0
    nearby = [op for op in run.layers if op in branch.ops]
    return SignalPath(stages, layers, None, ops, nearby, expected or 1.0) if stages else None


def _strongest_parents(run: Pass) -> tuple[dict[Op, float], dict[Op, Op]]:
    """Return each value's strength, and the parent that brings most of it."""
    strength: dict[Op, float] = {}
    best: dict[Op, Op] = {}
    for op in run.ops:
        candidates = op.signals
        if op.name == operations.ATTENTION:
            candidates = candidates[2:3] or candidates  # the values, not the queries or keys
        elif op.kind is Kind.CRITERION:
            candidates = candidates[:1]
        elif op.kind is not Kind.SUM or not op.inside_model:  # not a mask, nor the target of a loss
            candidates = [parent for parent in candidates if parent in run.after_a_layer] or candidates
        if candidates:
            best[op] = max(candidates, key=lambda parent: strength.get(parent, 0.0))
        own = op.signal.varying if op.signal else strength.get(best.get(op, op), 0.0)
        strength[op] = math.inf if math.isnan(own) else own
    return strength, best


def _walk_back(end: Op, strongest: dict[Op, Op]) -> list[Op]:
    ops = [end]
    while ops[-1] in strongest:
        ops.append(strongest[ops[-1]])
    return ops[::-1]


def _stages(path: list[Op], fewest: dict[Op, int]) -> list[Stage]:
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
        stages.append(Stage(op, layer, depth, fewest.get(op, depth), signal, level, share))
    return stages


def _share(signal: Signal) -> float:
    return signal.varying / signal.rms if signal.rms > 0 else 0.0
