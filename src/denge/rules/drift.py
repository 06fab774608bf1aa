"""Which layers are to blame when the signal shrinks or grows along the trunk."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from denge.probe.measurements import Kind, Op
from denge.rules.advice import NEAR, describe_scale, init_call, off_scale, quoted, rescale_advice
from denge.rules.evidence import Evidence, norm_scale
from denge.rules.trunk import Stage, Trunk

NOTICEABLE = math.log(1.05)
# One step is the cause by itself if it makes most of the change and is unlike the other steps.
DOMINANT_SHARE, DOMINANT_RATIO = 0.5, 4.0
ROUNDING = 1e-6  # a smaller share of a float32 signal is noise, and no longer shrinks
_TINY, _HUGE = 1e-30, 1e30


@dataclass(frozen=True)
class Blame:
    at: Op
    paths: list[str]
    pace: str  # how the change comes about
    cause: str
    advice: str


def blame(evidence: Evidence, trunk: Trunk, size: Callable[[Stage], float], *, growing: bool) -> Blame:
    sign = 1 if growing else -1

    def logarithm(stage: Stage) -> float:
        value = size(stage)
        return sign * math.log(_HUGE if math.isnan(value) else min(max(value, _TINY), _HUGE))

    lost = (i for i, stage in enumerate(trunk.stages) if i and not growing and stage.share < ROUNDING)
    measured = trunk.stages[: next(lost, len(trunk.stages)) + 1]
    steps = [(after, logarithm(after) - logarithm(before)) for before, after in pairwise(measured)]
    changes: dict[Op, float] = {}
    for stage, change in steps:
        if stage.layer is not None:
            changes[stage.layer] = changes.get(stage.layer, 0.0) + change
    total = sum(changes.values())
    worst, worst_change = max(steps, key=lambda step: step[1])
    if worst.op.kind in (Kind.AFFINE, Kind.NORM) and worst_change > DOMINANT_SHARE * total:
        return _blame_factor(worst.op, math.exp(sign * worst_change), growing)
    ranked = sorted(changes, key=changes.__getitem__, reverse=True)
    runner_up = changes[ranked[1]] if len(ranked) > 1 else 0.0
    if changes[ranked[0]] > max(DOMINANT_SHARE * total, DOMINANT_RATIO * runner_up):
        layers = ranked[:1]
    else:
        layers = [layer for layer, change in changes.items() if change > NOTICEABLE] or ranked[:1]
        mis_scaled = [layer for layer in layers if max(off_scale(evidence, layer), _TINY) ** sign > NEAR]
        layers = mis_scaled if 2 * len(mis_scaled) >= len(layers) else layers
    moving = [changes[layer] for layer in layers]
    factor = math.exp(sign * sum(moving) / len(moving))
    pace = f"×{factor:.2g} " + (
        "in this one layer" if len(layers) == 1 else f"per layer, over {len(layers)} layers"
    )
    if growing and evidence.unavoidable_depth < len(evidence.run.layers) / 4:
        return _blame_branches(evidence, trunk, layers[0], math.exp(total))
    if len(layers) > 1:
        layers += _alike_beyond(evidence, measured[-1], sign)
    paths = [layer.path for layer in layers]
    return Blame(
        layers[0], paths, pace, describe_scale(evidence, layers[0]), rescale_advice(evidence, layers)
    )


def _alike_beyond(evidence: Evidence, last: Stage, sign: int) -> list[Op]:
    """Where the signal has overflowed or is lost, only their weights can tell on the later layers."""
    whole = evidence.trunk
    later = [op for op in whole.layers if op.index > last.op.index and op is not whole.head] if whole else []
    return [layer for layer in later if max(off_scale(evidence, layer), _TINY) ** sign > NEAR]


def _blame_factor(op: Op, factor: float, growing: bool) -> Blame:
    scale = norm_scale(op)
    if op.kind is Kind.NORM and op.norm and op.norm.epsilon and not growing and not scale:
        cause, advice = "This norm's epsilon outweighs the variance.", "Give the norm a smaller eps."
    elif scale:
        cause = "The change comes from this norm, not from a weight matrix."
        advice = f"Start its scale at one:\n    nn.init.ones_(model.get_parameter({quoted(scale)}))"
    else:
        cause = f"The change comes from a plain {op.name} here, not from a weight matrix."
        advice = "Remove that factor or offset, or bring it near the size of the signal."
    return Blame(op, [op.path], f"×{factor:.2g} in one step", cause, advice)


def _blame_branches(evidence: Evidence, trunk: Trunk, fallback: Op, growth: float) -> Blame:
    layers = [op for op in evidence.run.layers if op in evidence.run.hidden and op is not trunk.layers[0]]
    layers = layers or [fallback]
    oversized = [layer for layer in layers if off_scale(evidence, layer) > 2]
    sums = sum(op.kind is Kind.SUM for op in (stage.op for stage in trunk.stages))
    pace = f"×{growth ** (1 / max(sums, 1)):.2g} per skip connection"
    if oversized:
        cause, advice = describe_scale(evidence, oversized[0]), rescale_advice(evidence, oversized)
        return Blame(oversized[0], [layer.path for layer in oversized], pace, cause, advice)
    paths = list(dict.fromkeys(layer.path for layer in layers))
    cause = f"Each of {sums} residual branches adds about as much as the stream already holds."
    advice = f"Start each branch small, by 1/{sums}, or normalise its input:\n{init_call('auto', paths)}"
    return Blame(layers[0], paths, pace, cause, advice)
