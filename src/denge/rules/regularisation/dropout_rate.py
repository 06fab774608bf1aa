"""The rule `dropout-rate`."""

from collections.abc import Iterator

from denge.analysis.dropouts import corrupts_input, dropouts, sampling_error
from denge.analysis.facts import Facts
from denge.rule_support.advice import line_to_change
from denge.rule_support.consequences import BLOW_UP, BROKEN_SIGNAL, SLOW_LEARNING, WRONG_GRADIENT
from denge.rule_support.rule import Claim, Rule

HIGH = 0.75  # published networks go up to 0.7 in ordinary layers
# A rate of 0.8 is used on purpose before the head of some very wide networks.
WIDE_RATE, WIDE_KEPT = 0.85, 256


def find(facts: Facts) -> Iterator[Claim]:
    for op, mask in dropouts(facts):
        if mask.rate - 3 * sampling_error(mask) < HIGH or corrupts_input(op, mask) or not mask.per_unit:
            continue
        kept = (1 - mask.rate) * (op.shape[op.unit_axis or -1] if op.shape else 1)
        wide = mask.rate < WIDE_RATE and kept >= WIDE_KEPT
        yield RULE.claim(
            "error" if mask.rate == 1 else "note" if wide else "warning",
            op,
            f"This dropout removes {mask.rate:.0%} of the values, which leaves about {kept:.0f} units.",
            f"p is the probability of dropping, not of keeping. Use p={intended_rate(mask.rate):g}."
            + line_to_change(op),
            {"rate": mask.rate, "units_kept": kept},
        )


def intended_rate(rate: float) -> float:
    return round(1 - rate, 2)


_MODEL = "model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Dropout({}), nn.Linear(64, 10))"
RULE = Rule(
    name="dropout-rate",
    lesson="regularisation",
    summary="Dropout removes nearly everything.",
    explanation="In PyTorch p is the probability of dropping. The original paper and early TensorFlow give "
    "the probability of keeping, so a rate copied from them is the wrong way round.",
    wrong=_MODEL.format(0.9),
    right=_MODEL.format(0.1),
    find=find,
    causes=(*WRONG_GRADIENT, *SLOW_LEARNING),
    leads_to=(*BROKEN_SIGNAL, *BLOW_UP),
    reference="dropout",
)
