"""The rule `vanishing-signal`."""

import re
from collections.abc import Iterator

from denge._skipped import Skipped
from denge.analysis.facts import Facts, norm_scale
from denge.analysis.paths import SignalPath
from denge.probe.measurements import Kind, Op
from denge.report.finding import Finding, Severity
from denge.rule_support.advice import rescale_advice
from denge.rule_support.drift import locate_drift
from denge.rule_support.rule import SIGNAL_CONSEQUENCES, Rule
from denge.rules.signal import collapsed_signal

# The share of the input's signal left at the last hidden layer, below which training began to fail.
# See docs/accuracy.md. Adam rescales each step, so it recovers from far less.
LEFT = 0.01  # also with no optimiser given: four ReLU layers at PyTorch's default keep 0.02, and pass
LEFT_UNDER_ADAM = 5e-5
# Under a large constant, such as a sigmoid's ½, SGD needs more of it, unless its rate is higher too.
LEFT_WHEN_BURIED, BURIED_SHARE, CALIBRATED_RATE = 0.04, 0.07, 0.1
LEFT_WHEN_SHALLOW, SHALLOW = 0.003, 2  # at that rate, SGD soon grows the weights of two layers
HOPELESS = 1e-6
HELD = 0.3  # a signal that keeps this size has not vanished, though it may have collapsed
WIPED = 0.005  # of the usual size of such weights in a trained model


def find(facts: Facts) -> Iterator[Finding | Skipped]:
    if facts.trained and (findings := list(_wiped(facts))):
        yield from findings
    elif (trunk := facts.trunk) and len(trunk.stages) > 1 and trunk.end.signal.finite:
        yield from _along_trunk(facts, trunk)
    elif facts.whole_trunk is None:
        yield Skipped("the signal through depth", "no signal of two or more samples was seen to pass a layer")


def _along_trunk(facts: Facts, trunk: SignalPath) -> Iterator[Finding]:
    left = trunk.end.level / min(trunk.start.level, 1.0)
    noticeable = _limit(facts, trunk)
    if not left < noticeable or (facts.trained and left > LEFT_UNDER_ADAM):
        return
    if _size_is_held_by_norms(trunk) and any(collapsed_signal.find(facts)):
        return
    limit = LEFT_UNDER_ADAM if facts.adaptive else noticeable
    severity: Severity = "error" if left < HOPELESS else "warning" if left < limit else "note"
    fault = locate_drift(facts, trunk, lambda stage: stage.level, growing=False)
    message = (
        f"The part of the signal that depends on the input shrinks {fault.pace}, to {left:.2g} of the "
        "input's."
    )
    if trunk.end.signal.rms > 10 * trunk.end.level:
        message += f" Constant offsets hide this: the overall size there is {trunk.end.signal.rms:.2g}."
    if severity == "note":
        message += " Adam can recover from this after a slow start; SGD hardly can."
    yield RULE.finding(severity, fault.at, f"{message} {fault.cause}", fault.advice, fault.paths)


def _limit(facts: Facts, trunk: SignalPath) -> float:
    if not facts.plain_sgd:
        return LEFT
    rate = max((group.full_rate for group in facts.groups.values()), default=0.0) / CALIBRATED_RATE
    plain = facts.bare and facts.unavoidable_depth >= len(facts.forward.layers) - 1
    if plain and trunk.end.share < BURIED_SHARE:
        return max(LEFT_WHEN_BURIED / max(rate, 1.0), LEFT)
    return LEFT_WHEN_SHALLOW if facts.unavoidable_depth <= SHALLOW and rate >= 1 else LEFT


def _size_is_held_by_norms(trunk: SignalPath) -> bool:
    norms = [stage for stage in trunk.stages if stage.op.kind is Kind.NORM]
    return len(norms) > 1 and trunk.end.signal.rms > HELD


def _wiped(facts: Facts) -> Iterator[Finding]:
    """A zero among its like in other blocks is a loss. Adapters and gates are zero in every block."""
    parameters = facts.forward.parameters
    wiped = facts.outliers(WIPED)
    if not wiped:
        return
    names = {name for _, name, _ in wiped}
    for op, name, ratio in wiped:
        family = [other for other in parameters if other != name and _role(other) == _role(name)]
        lone = bool(family) and 2 * sum(other not in names for other in family) > len(family)
        contradicted = _was_trained(facts, op)
        if not (lone or (contradicted and not family and parameters[name].norm == 0)):
            continue
        state = "all zero" if ratio == 0 else f"{ratio:.1g} of the usual size"
        advice = "Load this layer's trained weights again."
        if op.weights is not None and op.weights.layout != "embedding":
            advice += " If there are none: " + rescale_advice(facts, [op])
        yield RULE.finding(
            "warning" if contradicted else "note",
            parameters[name].path,
            f"The model looks trained, but {name} is {state}, so next to nothing of the input passes here."
            + (" What surrounds it was trained for other weights." if contradicted else ""),
            advice,
        )


def _role(name: str) -> str:
    """The same for the same parameter of each repeated block."""
    return re.sub(r"(?<![^.])\d+(?![^.])", "", name)


def _was_trained(facts: Facts, op: Op) -> bool:
    """A trained bias, or running statistics just after, show that the zero is not a new layer's start."""
    if any(after.norm and not after.norm.never_updated for after in facts.forward.consumers[op]):
        return True
    if op.weights is None:
        return norm_scale(op) is not None and op.norm is not None and op.norm.variety != "batch"
    if op.weights.layout == "embedding":
        return True
    hidden = op in facts.forward.hidden
    return hidden and any(facts.forward.parameters[bias].norm > 0 for bias in op.weights.biases)


_MODEL = (
    "hidden = [part for _ in range(16) for part in (nn.Linear(64, 64), nn.ReLU())]\n"
    "model = nn.Sequential(*hidden, nn.Linear(64, 10))\n"
    "for layer in hidden[::2]:\n"
)
RULE = Rule(
    name="vanishing-signal",
    lesson="initialisation",
    summary="The part of the signal that depends on the input fades before it reaches the output.",
    explanation="Weights that are too small shrink the signal in every layer, and the gradient with it. A "
    "ReLU halves the variance, so even Xavier's scale fades; PyTorch's default is smaller still. The biases "
    "can hold the overall size steady while every input maps to the same output, so the rule measures how "
    "much each unit varies between samples. In a trained model it also reports one layer that has been "
    "wiped.",
    wrong=_MODEL + "    nn.init.xavier_normal_(layer.weight)",
    right=_MODEL + '    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")',
    find=find,
    explains=SIGNAL_CONSEQUENCES,
    reference="depth_stds",
)
