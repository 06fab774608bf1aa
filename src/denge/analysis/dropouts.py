"""Which masks are dropout, for the rules that judge it."""

import math

from denge.analysis.facts import Facts
from denge.analysis.graph import feeding_layer
from denge.probe.measurements import Mask, Op, Pass


def twin(run: Pass | None, op: Op) -> Mask | None:
    """The same mask in another pass."""
    other = run.by_key.get(op.key) if run else None
    return other.mask if other else None


def dropouts(facts: Facts) -> list[tuple[Op, Mask]]:
    """Active dropout. A mask that is not drawn afresh and stays in eval mode is part of the design."""
    found = []
    for op in facts.forward.masks:
        mask = op.mask
        if mask is None or not mask.active or op not in facts.forward.reaches_loss or not op.inside_model:
            continue
        if mask.hand_written and not mask.random:
            again, in_eval = twin(facts.measured.repeat, op), twin(facts.measured.evaluation, op)
            redrawn = again is not None and again.pattern != mask.pattern
            training_only = facts.measured.evaluation is not None and in_eval is None
            if mask.rate == 1 or not (redrawn or training_only):  # all zeros are a state at its start
                continue
        found.append((op, mask))
    return found


def corrupts_input(op: Op, mask: Mask) -> bool:
    """Blanking raw input by hand is augmentation or a denoising task, with rates and scaling of its own."""
    return mask.hand_written and feeding_layer(op) is None


def sampling_error(mask: Mask) -> float:
    """The standard error of the measured rate."""
    return math.sqrt(mask.rate * (1 - mask.rate) / max(mask.draws, 1)) if mask.hand_written else 0.0
