"""Which layers are to blame when the signal shrinks or grows along the path."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from denge.analysis.facts import Facts
from denge.analysis.graph import norm_scale
from denge.analysis.paths import SignalPath, Stage
from denge.probe.measurements import Kind, Op
from denge.rule_support.advice import NEAR, describe_scale, init_call, off_scale, quoted, rescale_advice

NOTICEABLE = math.log(1.05)
# One step is the cause by itself if it makes most of the change and is unlike the other steps.
DOMINANT_SHARE, DOMINANT_RATIO = 0.5, 4.0
ROUNDING = 1e-6  # a smaller share of a float32 signal is noise, and no longer shrinks
_TINY, _HUGE = 1e-30, 1e30


@dataclass(frozen=True)
class Drift:
    at: Op
    layers: list[Op]
    factor: float  # of one layer, or of one step
    pace: str  # how the change comes about
    cause: str
    advice: str


def locate_drift(
    facts: Facts,
    path: SignalPath,
    size: Callable[[Stage], float],
    *,
    growing: bool,
    until: Stage | None = None,
) -> Drift:
    sign = 1 if growing else -1

    def logarithm(stage: Stage) -> float:
        value = size(stage)
        return sign * math.log(_HUGE if math.isnan(value) else min(max(value, _TINY), _HUGE))

    ends = (i for i, s in enumerate(path.stages) if s is until or (i and not growing and s.share < ROUNDING))
    measured = path.stages[: max(next(ends, len(path.stages)), 1) + 1]
    steps = [(after, logarithm(after) - logarithm(before)) for before, after in pairwise(measured)]
    changes: dict[Op, float] = {}
    for stage, change in steps:
        if stage.layer is not None:
            changes[stage.layer] = changes.get(stage.layer, 0.0) + change
    total = sum(changes.values())
    worst, worst_change = max(steps, key=lambda step: step[1])
    if worst.op.kind in (Kind.AFFINE, Kind.NORM) and worst_change > DOMINANT_SHARE * total:
        return _from_one_factor(worst.op, math.exp(sign * worst_change), growing)
    ranked = sorted(changes, key=changes.__getitem__, reverse=True)
    runner_up = changes[ranked[1]] if len(ranked) > 1 else 0.0
    if changes[ranked[0]] > max(DOMINANT_SHARE * total, DOMINANT_RATIO * runner_up):
        layers = ranked[:1]
    else:
        layers = [layer for layer, change in changes.items() if change > NOTICEABLE] or ranked[:1]
        mis_scaled = [layer for layer in layers if max(off_scale(facts, layer), _TINY) ** sign > NEAR]
        layers = mis_scaled if 2 * len(mis_scaled) >= len(layers) else layers
    moving = [changes[layer] for layer in layers]
    factor = math.exp(sign * sum(moving) / len(moving))
    pace = f"×{factor:.2g} " + (
        "in this one layer" if len(layers) == 1 else f"per layer, over {len(layers)} layers"
    )
    if growing and path.unavoidable_depth < len(path.layers_nearby) / 4:
        return _from_residual_branches(facts, path, layers[0], math.exp(total))
    if len(layers) > 1:
        layers += _alike_beyond(facts, path, measured[-1], sign)
    return Drift(
        layers[0], layers, factor, pace, describe_scale(facts, layers[0]), rescale_advice(facts, layers)
    )


def _alike_beyond(facts: Facts, path: SignalPath, last: Stage, sign: int) -> list[Op]:
    """Return the later layers that are mis-scaled too. No signal is left there to measure them by."""
    later = [op for op in path.layers if op.index > last.op.index and op is not path.head]
    return [layer for layer in later if max(off_scale(facts, layer), _TINY) ** sign > NEAR]


def _from_one_factor(op: Op, factor: float, growing: bool) -> Drift:
    scale = norm_scale(op)
    if op.kind is Kind.NORM and op.norm and op.norm.epsilon and not growing and not scale:
        cause, advice = "This norm's epsilon outweighs the variance.", "Give the norm a smaller eps."
    elif scale:
        cause = "The change comes from this norm, not from a weight matrix."
        advice = f"Start its scale at one:\n    nn.init.ones_(model.get_parameter({quoted(scale)}))"
    else:
        cause = f"The change comes from a plain {op.name} here, not from a weight matrix."
        advice = "Remove that factor or offset, or bring it near the size of the signal."
    return Drift(op, [op], factor, f"×{factor:.2g} in one step", cause, advice)


def _from_residual_branches(facts: Facts, path: SignalPath, fallback: Op, growth: float) -> Drift:
    layers = [op for op in path.layers_nearby if op in facts.forward.hidden and op is not path.layers[0]]
    layers = layers or [fallback]
    oversized = [layer for layer in layers if off_scale(facts, layer) > 2]
    sums = sum(op.kind is Kind.SUM for op in (stage.op for stage in path.stages))
    factor = growth ** (1 / max(sums, 1))
    pace = f"×{factor:.2g} per skip connection"
    if oversized:
        cause, advice = describe_scale(facts, oversized[0]), rescale_advice(facts, oversized)
        return Drift(oversized[0], oversized, factor, pace, cause, advice)
    paths = list(dict.fromkeys(layer.path for layer in layers))
    cause = f"Each of {sums} residual branches adds about as much as the stream already holds."
    advice = f"Start each branch small, by 1/{sums}, or normalise its input:\n{init_call('auto', paths)}"
    return Drift(layers[0], layers, factor, pace, cause, advice)
