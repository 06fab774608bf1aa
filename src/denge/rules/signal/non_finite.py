"""The rule `non-finite`."""

import math
from collections.abc import Iterator

from denge.analysis.facts import Facts, feeding_layer
from denge.probe.measurements import Kind, Op
from denge.report.finding import Finding
from denge.rule_support.rule import SIGNAL_CONSEQUENCES, Rule

# A signal that has grown this far overflows because it exploded, and that is the cause to name.
EXPLODED = 1e3
_REMEDIES = {
    "log": "Keep its argument above zero, with clamp(min=1e-6), or use log_softmax or a loss on logits.",
    "sqrt": "Its slope is infinite at zero and it is undefined below: add an epsilon inside the root.",
    "pow": "A fractional power is undefined below zero and has no slope at zero: clamp its base.",
    "div": "Add an epsilon to the divisor.",
    "exp": "Subtract the maximum first, or use softmax or logsumexp.",
    "softmax": "A row is masked entirely. Leave each row one position, or mask with finfo(dtype).min.",
    "cross_entropy": "Check that not every target is the ignored index, and that no target class is masked.",
}


def find(facts: Facts) -> Iterator[Finding]:
    origin = facts.measured.origin
    for name, parameter in facts.forward.parameters.items():
        blamed = origin is not None and origin.op.kind is Kind.LEAF and name in origin.op.made_from
        if math.isnan(parameter.norm) or blamed:
            yield RULE.finding(
                "error",
                parameter.path,
                f"The parameter {name} holds {'NaN' if math.isnan(parameter.norm) else 'infinity'} "
                f"before anything has run. The loss is {facts.forward.loss_value:.3g}.",
                "Initialise it (torch.empty does not), or load a checkpoint from before the run diverged.",
            )
            return
    if origin is None or overflows_by_growth(facts):
        return
    op = origin.op
    if op.kind is Kind.INPUT or (op.kind is Kind.LEAF and not op.inside_model):
        what = "The batch holds" if op.kind is Kind.INPUT else "The targets hold"
        advice = (
            "Fill in or drop the missing values, and look for a division by a std of zero in preprocessing."
        )
        yield RULE.finding("error", "", f"{what} NaN or infinity before any layer has touched it.", advice)
    elif op.kind is Kind.LEAF:
        message = "A buffer or constant used here holds NaN or infinity."
        yield RULE.finding("error", op, message, "Fill it with finite values before the forward pass.")
    else:
        yield _from_operation(op, origin.backward, facts.forward.loss_value)


def overflows_by_growth(facts: Facts) -> bool:
    trunk, origin = facts.trunk, facts.measured.origin
    if trunk is None or origin is None or origin.op.kind in (Kind.INPUT, Kind.LEAF):
        return False
    before = [s.signal.rms for s in trunk.stages if origin.backward or s.op.index < origin.op.index]
    return any(rms > EXPLODED * max(trunk.start.signal.rms, 1.0) for rms in before)


def _from_operation(op: Op, backward: bool, loss: float) -> Finding:
    layer = feeding_layer(op)
    place = "the loss" if not op.inside_model else f"after layer {layer.path}" if layer else "the model"
    place = place if place.startswith("after") else f"in {place}"
    if backward:
        message = f"The loss is {loss:.3g}, but the gradient turns to NaN or infinity at {op.name}, {place}."
    else:
        message = (
            f"Finite values go into {op.name}, {place}, and NaN or infinity comes out. The loss is {loss}."
        )
    general = "Keep its arguments inside its domain and the range of the dtype; float16 ends at 65,504."
    remedy = _REMEDIES.get("sqrt" if op.name in ("rsqrt", "std", "norm") else op.name, general)
    return RULE.finding("error", op, message, remedy)


RULE = Rule(
    name="non-finite",
    lesson="initialisation",
    summary="NaN or infinity in a parameter, the batch, a value or a gradient.",
    explanation="One NaN reaches every weight within a step. The finding names the operation where it first "
    "appears, forward or backward. The −∞ of an attention mask is no fault unless it makes a NaN. A value "
    "that overflows because the signal grew layer by layer is reported as exploding-signal.",
    wrong="model = nn.Sequential(nn.Linear(64, 10))\n"
    "loss = lambda output, targets: F.nll_loss(output.log(), targets)  # the log of a negative number",
    right="model = nn.Sequential(nn.Linear(64, 10))\n"
    "loss = lambda output, targets: F.nll_loss(output.log_softmax(1), targets)",
    find=find,
    explains=(*SIGNAL_CONSEQUENCES, "input-scale", "symmetric-units", "decay-too-strong"),
)
