"""The rule `saturated-units`."""

from collections.abc import Iterator

from denge.analysis.facts import Facts, feeding_layer
from denge.probe.measurements import Kind
from denge.report.finding import Finding
from denge.rule_support.advice import describe_scale, init_call, off_scale, rescale_advice
from denge.rule_support.rule import SIGNAL_CONSEQUENCES, Rule

# Plain networks with this share on the flat tails lost accuracy or failed. A skip connection carries the
# gradient round a saturated branch, so those train until nearly nothing is left.
SATURATED_SHARE = 0.5
SATURATED_BRANCH = 0.85


def find(facts: Facts) -> Iterator[Finding]:
    if facts.trained:
        return
    run = facts.forward
    plain = 2 * facts.unavoidable_depth >= len(run.layers) - 1
    limit = SATURATED_SHARE if plain else SATURATED_BRANCH
    found = [
        (op, op.units.saturated, layer)
        for op in run.ops
        if op.units and op.function and op.units.saturated >= limit and op in run.reaches_loss
        if op.kind is Kind.ACTIVATION and op.inside_model and (layer := feeding_layer(op))
    ]
    if not found:
        return
    op, share, first = found[0]
    layers = [layer for _, _, layer in found]
    before = op.signals[0].signal
    size = f" Their inputs have size {before.rms:.2g}." if before else ""
    # Where the weights are not too large, it is a bias or an earlier layer that pushes the units out.
    too_large = off_scale(facts, first) > 1.5
    if not too_large and facts.trunk and _grew_before(facts, first.index):
        return
    yield RULE.finding(
        "warning",
        first,
        f"{share:.0%} of the values lie on the flat tails of the {op.function}, where under 2% of the "
        f"gradient gets through.{size} {describe_scale(facts, first)}",
        rescale_advice(facts, layers)
        if too_large
        else f"Centre and scale the layer on the data:\n{init_call('data', [first.path])}",
        [layer.path for layer in layers],
    )


def _grew_before(facts: Facts, index: int) -> bool:
    assert facts.trunk is not None
    earlier = [stage for stage in facts.trunk.stages if stage.op.index < index]
    return bool(earlier) and earlier[-1].signal.rms > 50 * max(facts.trunk.start.signal.rms, 1.0)


_MODEL = (
    "hidden = [part for _ in range(5) for part in (nn.Linear(64, 64), nn.Tanh())]\n"
    "model = nn.Sequential(*hidden, nn.Linear(64, 10))\n"
    "for layer in hidden[::2]:\n"
)
RULE = Rule(
    name="saturated-units",
    lesson="initialisation",
    summary="Most values sit on the flat tails of a tanh or a sigmoid.",
    explanation="Weights that are too large push a bounded activation to its limits. The size of the signal "
    "then looks healthy, but each unit is a switch that passes almost no gradient. Trained models are "
    "exempt: they saturate on purpose.",
    wrong=_MODEL + "    nn.init.normal_(layer.weight, std=1.0)",
    right=_MODEL + "    nn.init.xavier_normal_(layer.weight)",
    find=find,
    explains=SIGNAL_CONSEQUENCES,
    reference="xavier_std",
)
