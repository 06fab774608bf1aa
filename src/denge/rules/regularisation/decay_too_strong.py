"""The rule `decay-too-strong`."""

import math
from collections.abc import Iterator

from denge._skipped import Skipped
from denge.analysis.facts import Facts
from denge.report.finding import Finding
from denge.rule_support.rule import Rule

# Decoupled decay: weights that fade within a hundred steps hold no more than those steps taught them.
SHRINK_PER_STEP = 0.01
# Decay inside the gradient: against a loss near 1, a penalty this large holds weights near zero.
PENALTY = 0.1


def find(facts: Facts) -> Iterator[Finding | Skipped]:
    optimizer = facts.measured.optimizer
    if optimizer is None:
        yield Skipped("weight decay and the size of steps", "no optimizer was given")
        return
    for group in optimizer.groups:
        held = [
            p
            for name, p in facts.forward.parameters.items()
            if name in group.parameters and p.gradient is not None
        ]
        if not held or not group.weight_decay:
            continue
        decay, shrink = group.weight_decay, group.learning_rate * group.weight_decay
        if group.decoupled and shrink >= SHRINK_PER_STEP * (1 - 1e-9):
            message = (
                f"weight_decay={decay:g} at a learning rate of {group.learning_rate:g} takes {shrink:.1%} "
                f"off every weight at every step, so what was learnt fades in about {max(1 / shrink, 1):.0f} "
                "steps."
            )
            advice = f"Use weight_decay={min(0.1, 1e-4 / group.learning_rate):.1g} or less"
        elif not group.decoupled and decay >= PENALTY:
            pull = decay * math.hypot(*(p.norm for p in held))
            gradient = math.hypot(*(p.gradient or 0.0 for p in held))
            if not pull > gradient:
                continue
            message = (
                f"weight_decay={decay:g} pulls the weights to zero with a force of {pull:.3g}, against "
                f"{gradient:.3g} from the data. They will settle near zero, and the model will underfit."
            )
            advice = "Usual values lie between 1e-5 and 1e-3. Use weight_decay=1e-4"
        else:
            continue
        yield RULE.finding("warning", held[0].path, message, f"{advice}, or let denge.tune choose it.")


_MODEL = (
    "model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))\n"
    "optimizer = torch.optim.SGD(model.parameters(), lr=0.05, weight_decay={})"
)
RULE = Rule(
    name="decay-too-strong",
    lesson="regularisation",
    summary="Weight decay outweighs the data.",
    explanation="Decay multiplies the weights by 1 − lr × λ at every step. If that pull is stronger than the "
    "gradient, the weights go to zero and the loss stays at chance. SGD and Adam add it to the gradient; "
    "AdamW applies it apart, which is why its usual values are a hundred times larger.",
    wrong=_MODEL.format("5.0"),
    right=_MODEL.format("5e-4"),
    find=find,
    explains=("adam-l2", "decay-on-norm"),
    reference="l2_penalty",
)
