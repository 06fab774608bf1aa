"""How large the optimiser's steps will be, foreseen from one gradient."""

import math
from dataclasses import dataclass
from statistics import median

from denge.analysis.facts import Facts
from denge.probe.measurements import Kind, Op

# Adam's first step is the gradient's sign, whose product with it is about this share of √n times its norm.
SIGN_SHARE = 0.5
# Adam soon grows smaller weights to this gain, PyTorch's default, so its steps are set beside that.
LEAST_GAIN = 0.58
# Above both of these, about half of the networks that were tried broke down.
DOUBTFUL_UPDATE, DOUBTFUL_FALL = 0.07, 0.4


@dataclass(frozen=True)
class StepSize:
    """At the rate that a warm-up is heading for, and with momentum at full speed."""

    updates: dict[Op, float]  # each layer's step as a share of its weights
    fall: float  # the share of the loss that a step would remove, if the slope held
    learning_rate: float
    warms_up: bool
    # The median of the layers with no norm after them. Before a norm, large steps only enlarge the weights.
    unnormalised_update: float

    @property
    def update(self) -> float:
        return median(self.updates.values())

    @property
    def pace(self) -> float:
        """The geometric mean of a step's share of the weights and of the loss. It grows as the rate does."""
        return math.sqrt(self.update * self.fall)


def step_size(facts: Facts) -> StepSize | None:
    run, groups = facts.forward, facts.groups
    learning = {name: p for name, p in run.parameters.items() if p.gradient and name in groups}
    foreseeable = facts.measured.optimizer is not None and facts.measured.optimizer.foreseeable
    if not (learning and foreseeable and run.loss_value > 0) or facts.measured.origin:
        return None
    updates: dict[str, tuple[Op, float]] = {}
    for op in run.layers:
        weights = op.weights
        if weights and weights.layout != "embedding" and (p := learning.get(weights.parameter)) and p.norm:
            group = groups[weights.parameter]
            if facts.adaptive:
                least = 0.0 if facts.trained else LEAST_GAIN / math.sqrt(weights.fan_in)
                update = group.learning_rate / max(p.rms, least)
            else:
                update = group.full_rate * (p.gradient or 0.0) / p.norm
            updates.setdefault(weights.parameter, (op, update))
    fall = sum(
        (p.gradient or 0.0) * groups[name].learning_rate * SIGN_SHARE * math.sqrt(p.size)
        if facts.adaptive
        else (p.gradient or 0.0) * (p.gradient or 0.0) * groups[name].full_rate
        for name, p in learning.items()
    )
    held = [groups[name] for name in learning]
    rate = max(group.learning_rate for group in held)
    if not updates or not rate:
        return None
    bare = [u for op, u in updates.values() if all(c.kind is not Kind.NORM for c in run.consumers[op])]
    warms_up = any(group.warms_up for group in held)
    return StepSize(
        dict(updates.values()), fall / run.loss_value, rate, warms_up, median(bare) if len(bare) > 1 else 0.0
    )


def is_in_doubt(facts: Facts) -> bool:
    """Whether the steps are so large that only taking a few can tell if the network survives them."""
    size = step_size(facts) if facts.criterion and not facts.trained else None
    return size is not None and size.update > DOUBTFUL_UPDATE and size.fall > DOUBTFUL_FALL
