"""The rule `adam-l2`."""

from collections.abc import Iterator

from denge.report.finding import Finding
from denge.rules.evidence import Evidence
from denge.rules.rule import Rule


def find(evidence: Evidence) -> Iterator[Finding]:
    optimiser = evidence.measured.optimiser
    if optimiser is None or not optimiser.adaptive:
        return
    decay = max((group.weight_decay for group in optimiser.groups if not group.decoupled), default=0.0)
    if decay:
        yield RULE.finding(
            "note",
            "",
            f"{optimiser.name} adds weight_decay={decay:g} to the gradient and then rescales the sum, so "
            "weights with large gradients hardly decay, and those with small ones decay fast.",
            "For true weight decay use torch.optim.AdamW, and tune the value again: 0.01 to 0.1 is usual.",
        )


_MODEL = (
    "model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))\n"
    "optimizer = torch.optim.{}(model.parameters(), weight_decay=0.01)"
)
RULE = Rule(
    name="adam-l2",
    lesson="regularisation",
    summary="Adam's weight_decay is an L2 penalty, which is not weight decay.",
    explanation="Under SGD, a penalty of ½λΣw² and multiplying the weights by 1 − lr × λ are the same step. "
    "Under Adam they are not, because the penalty's gradient is rescaled with the rest. It still "
    "regularises, so this is a note.",
    wrong=_MODEL.format("Adam"),
    right=_MODEL.format("AdamW"),
    find=find,
    reference="l2_penalty",
)
