"""The rule `double-softmax`."""

import math
from collections.abc import Iterator

from denge.analysis.facts import Facts, behind
from denge.report.finding import Finding
from denge.rule_support.advice import line_to_change
from denge.rule_support.rule import Rule

# For each operation that expects raw scores, the functions that must not come just before it.
_NOT_AFTER = {
    "cross_entropy": ("softmax", "sigmoid"),
    "log_softmax": ("softmax",),
    "softmax": ("softmax",),
    "binary_cross_entropy_with_logits": ("sigmoid", "softmax"),
    "sigmoid": ("sigmoid",),
    "nll_loss": ("softmax",),
}
_AVERAGING = ("mean", "stack")  # an average of probabilities is still probabilities


def find(facts: Facts) -> Iterator[Finding]:
    for op in facts.forward.ops:
        if op.name not in _NOT_AFTER or not op.signals or op not in facts.forward.reaches_loss:
            continue
        before = behind(op.signals[0])
        while before.name in _AVERAGING and len({behind(each).name for each in before.signals}) == 1:
            before = behind(before.signals[0])
        if op.name == "nll_loss" and before.weights is not None:
            message = (
                "nll_loss expects log-probabilities, but gets raw scores, so the loss falls without limit."
            )
            yield RULE.finding("error", before, message, "Use cross_entropy, which takes raw scores.")
        if before.name not in _NOT_AFTER[op.name] or op in facts.forward.hidden:
            continue
        if op.name == "nll_loss":
            message = (
                "nll_loss expects log-probabilities, but gets a softmax's, so its gradient fades "
                "where it errs."
            )
            yield RULE.finding(
                "error", before, message, "Use log_softmax in place of the softmax." + line_to_change(before)
            )
            continue
        classes = (
            2 if "sigmoid" in (before.name, op.name) and op.name != "cross_entropy" else before.shape[-1]
        )
        floor = math.log(1 + (classes - 1) / math.e)
        yield RULE.finding(
            "error",
            before,
            f"The output goes through {before.name} and then into {op.name}, which squashes it again. With "
            f"scores confined to between 0 and 1, the loss cannot fall below about {floor:.2f}.",
            f"Remove the {before.name} and pass the raw scores. Apply it only where probabilities are "
            "needed." + line_to_change(before),
        )


RULE = Rule(
    name="double-softmax",
    lesson="initialisation",
    summary="Probabilities go into a loss that expects raw scores, or the other way round.",
    explanation="cross_entropy applies its own softmax, and binary_cross_entropy_with_logits its own "
    "sigmoid. A second one flattens the gradient, so the loss creeps down to a floor, as if the weights "
    "were too small. log_softmax before cross_entropy is harmless. nll_loss applies none, so it needs one.",
    wrong="model = nn.Sequential(nn.Linear(64, 10), nn.Softmax(dim=1))",
    right="model = nn.Sequential(nn.Linear(64, 10))",
    find=find,
    explains=("first-loss",),
)
