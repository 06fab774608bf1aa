"""The rule `exploding-signal`."""

import math
from collections.abc import Iterator
from dataclasses import replace

from denge.analysis.facts import Facts
from denge.analysis.paths import SignalPath
from denge.report.finding import Finding
from denge.rule_support.advice import rescale_advice
from denge.rule_support.drift import locate_drift
from denge.rule_support.rule import SIGNAL_CONSEQUENCES, Rule
from denge.rules.signal.non_finite import overflows_by_growth

# Growth from the input to the last hidden layer at which training began to fail. See docs/accuracy.md.
GROWTH = 50.0
GROWTH_UNDER_ADAM = 100.0
# In a stack of several layers with no norm and no skip connection, every step of SGD compounds the growth.
GROWTH_UNDER_SGD_WHEN_PLAIN, SEVERAL_LAYERS = 12.0, 4
# A norm at the end hides the growth from the head, but not from the layers before it.
GROWTH_BEFORE_A_NORM = 1e4
HOPELESS = 1e4
# In pretrained GPT-2, BERT and ResNet, no layer's weights are more than 7 times the median of their kind.
OUT_OF_LINE = 100.0


def find(facts: Facts) -> Iterator[Finding]:
    if facts.trained and (findings := list(_out_of_line(facts))):
        yield from findings
    elif (trunk := facts.trunk) and len(trunk.stages) > 1:
        yield from _along_trunk(facts, trunk)


def _along_trunk(facts: Facts, trunk: SignalPath) -> Iterator[Finding]:
    start = max(trunk.start.signal.rms, 1.0)
    finite = [stage for stage in trunk.stages if stage.signal.finite and not math.isnan(stage.signal.rms)]
    overflowed = overflows_by_growth(facts)
    peak = max(finite, key=lambda stage: stage.signal.rms)
    measurable = [stage for stage in finite if math.isfinite(stage.signal.rms)]
    if math.isinf(peak.signal.rms) and measurable[-1].signal.rms > HOPELESS * start:
        peak, finite = measurable[-1], measurable  # growth layer by layer has shown its pace by then
    if overflowed or (
        peak.signal.rms > GROWTH_BEFORE_A_NORM * start and peak.depth > 2 and not facts.trained
    ):
        end = peak
    elif finite[-1].signal.rms > _limit(facts) * start:
        end = finite[-1]
    else:
        return
    # An overflow in a single step leaves no growth to be seen before it, so that step has to count.
    sudden = overflowed and end.signal.rms < GROWTH * start
    last = next((stage for stage in trunk.stages if stage not in finite), end) if sudden else end
    grown = replace(trunk, stages=trunk.stages[: max(trunk.stages.index(last), 1) + 1])
    fault = locate_drift(facts, grown, lambda stage: stage.signal.rms, growing=True)
    # Past about 1e17 the values are still finite, but the sum of their squares is not.
    reached = f"{end.signal.rms:.2g}" if math.isfinite(end.signal.rms) else "more than can be measured"
    span = "" if sudden else f", from {trunk.start.signal.rms:.2g} at the input to {reached}"
    pace = "in this one layer" if sudden or math.isinf(end.signal.rms) else fault.pace
    yield RULE.finding(
        "error" if overflowed or end.signal.rms > HOPELESS * start else "warning",
        fault.at,
        f"The signal grows {pace}{span}{', and then overflows' if overflowed else ''}. {fault.cause}",
        fault.advice,
        fault.paths,
    )


def _limit(facts: Facts) -> float:
    if facts.trained:
        return HOPELESS
    if facts.adaptive:
        return GROWTH_UNDER_ADAM
    compounds = facts.plain_sgd and facts.bare and facts.unavoidable_depth >= SEVERAL_LAYERS
    return GROWTH_UNDER_SGD_WHEN_PLAIN if compounds else GROWTH


def _out_of_line(facts: Facts) -> Iterator[Finding]:
    for op, name, ratio in facts.outliers(OUT_OF_LINE):
        advice = "Load this layer's trained weights again."
        if op.weights is not None and op.weights.layout != "embedding":
            advice += " If there are none: " + rescale_advice(facts, [op])
        size = f", and its output has size {op.signal.rms:.3g}" if op.signal else ""
        yield RULE.finding(
            "note" if _harmless(facts, op.index) else "warning",
            facts.forward.parameters[name].path,
            f"The model looks trained, but {name} is {ratio:,.0f} times as large as is usual for such "
            f"weights in it{size}. It drowns what is added to it, and its own steps are too small to matter.",
            advice,
        )


def _harmless(facts: Facts, index: int) -> bool:
    """A norm that keeps no statistics, straight after the layer, undoes any scale."""
    following = facts.forward.consumers[facts.forward.ops[index]]
    return all(op.norm is not None and op.norm.statistics is None for op in following)


_MODEL = (
    "hidden = [part for _ in range(8) for part in (nn.Linear(64, 64), nn.ReLU())]\n"
    "model = nn.Sequential(*hidden, nn.Linear(64, 10))\n"
    "for layer in hidden[::2]:\n"
)
RULE = Rule(
    name="exploding-signal",
    lesson="initialisation",
    summary="The signal grows from layer to layer, or one layer of a trained model is far out of scale.",
    explanation="Each layer multiplies the size of the signal by about std × √fan_in, so a scale a little "
    "too large compounds. The first steps are then so large that training diverges. Residual branches at "
    "full size do the same by addition. Large activations in a trained model are no fault, unless one "
    "layer's weights are a hundred times those of the others.",
    wrong=_MODEL + "    nn.init.normal_(layer.weight, std=0.5)",
    right=_MODEL + '    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")',
    find=find,
    explains=SIGNAL_CONSEQUENCES,
    reference="depth_stds",
)
