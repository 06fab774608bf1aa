"""How far the first step of SGD would move the hidden layers."""

from denge.analysis.facts import Facts
from denge.analysis.paths import SignalPath
from denge.probe.measurements import Op

PLAIN_DEPTH = 8  # shallower networks, and residual ones, survived first steps of any size that was tried


def first_step(facts: Facts, path: SignalPath) -> dict[Op, float]:
    """Each hidden layer's step as a share of its weights, with momentum at full speed. Empty unless SGD."""
    if not facts.plain_sgd or facts.trained or path.unavoidable_depth < PLAIN_DEPTH:
        return {}
    steps: dict[str, tuple[Op, float]] = {}
    for layer in path.layers:
        name = layer.weights.parameter if layer.weights else ""
        parameter, group = facts.forward.parameters[name], facts.groups.get(name)
        if layer is not path.head and group and parameter.gradient and parameter.norm:
            steps.setdefault(name, (layer, group.full_rate * parameter.gradient / parameter.norm))
    return dict(steps.values())
