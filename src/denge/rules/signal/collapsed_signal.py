"""The rule `collapsed-signal`."""

from collections.abc import Iterator

from denge.analysis.facts import Facts
from denge.analysis.first_step import first_step
from denge.probe.measurements import Kind
from denge.report.finding import Finding
from denge.rule_support.advice import init_call
from denge.rule_support.rule import SIGNAL_CONSEQUENCES, Rule

# The share of the last hidden layer's values that depends on the input. See docs/accuracy.md.
SHARE = 0.1
SHARE_UNDER_ADAM = 0.001
SHARE_WHEN_SHALLOW = 0.002  # a head can learn to subtract an offset that few layers stand between
SHALLOW = 5
# A milder collapse turns fatal under large steps, which move the common part by more than the rest.
MILD_SHARE = 0.7
SWAMPING_STEP = 7.0


def find(facts: Facts) -> Iterator[Finding]:
    trunk = facts.trunk
    if trunk is None or trunk.end.depth == 0 or not trunk.end.signal.finite:
        return
    # Taken before the last activation too, because a sigmoid's constant ½ is no collapse.
    shares = {stage.layer: 0.0 for stage in trunk.stages if stage.layer}
    for stage in trunk.stages:
        if stage.layer is not None:
            residual = stage.op.kind is Kind.SUM
            shares[stage.layer] = stage.share if residual else max(shares[stage.layer], stage.share)
    start = trunk.start.share
    share = min(list(shares.values())[-1] / start, 1.0)
    step = sum(first_step(facts, trunk).values())
    swamped = share < MILD_SHARE and step > SWAMPING_STEP * share**2
    if not (share < _limit(facts) or swamped):
        return
    layers = [layer for layer, value in shares.items() if value < 0.9 * start] or list(shares)
    paths = list(dict.fromkeys(layer.path for layer in layers))
    message = (
        f"The signal keeps its size, {trunk.end.signal.rms:.2g}, but by the last hidden layer only "
        f"{share:.1%} of it depends on the input: all samples look alike."
    )
    if swamped:
        message += (
            f" A step of SGD moves the layers by {step:.2g} times their weights in all, which erases "
            "the rest."
        )
    advice = (
        f"Centre each layer on the data, which removes what all samples share:\n{init_call('auto', paths)}"
    )
    yield RULE.finding("warning", layers[0], message, advice, paths)


def _limit(facts: Facts) -> float:
    if facts.unavoidable_depth < SHALLOW or facts.trained:
        return min(SHARE_WHEN_SHALLOW, SHARE_UNDER_ADAM) if facts.adaptive else SHARE_WHEN_SHALLOW
    return SHARE_UNDER_ADAM if facts.adaptive else SHARE


_MODEL = (
    "blocks = [(nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU()) for _ in range(12)]\n"
    "model = nn.Sequential(*(part for block in blocks for part in block), nn.Linear(64, 10))\n"
    "for layer, _, _ in blocks:\n"
)
RULE = Rule(
    name="collapsed-signal",
    lesson="initialisation",
    summary="The signal is large, but nearly the same for every input.",
    explanation="Each ReLU or sigmoid adds a part that all samples share, and each bias adds more. Layer "
    "norm keeps the overall size at one but does not remove that part, so a deep stack can look healthy "
    "while it cannot tell its inputs apart.",
    wrong=_MODEL + "    nn.init.normal_(layer.bias, std=0.5)",
    right=_MODEL
    + '    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")\n    nn.init.zeros_(layer.bias)',
    find=find,
    explains=SIGNAL_CONSEQUENCES,
    reference="layernorm_forward",
)
