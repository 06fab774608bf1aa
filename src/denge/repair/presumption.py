"""Which parameters look trained, and so are not fix's to replace."""

import math

from denge.probe.measurements import Weights
from denge.probe.weights import UNITS_ALIGNED
from denge.rules.evidence import TRAINED_STRUCTURE, Evidence, feeding_layer, norm_scale

SIGMAS = 6.0  # a network has many layers, and one wrongly presumed trained can block its repair


def presumed_trained(evidence: Evidence) -> set[str]:
    """Module paths. In a trained model that is all of them but a head that does not yet do the task."""
    run = evidence.run
    shaped = {op.path for op in run.layers if op.weights and _is_shaped(op.weights)}
    if evidence.trained:
        head = evidence.whole_trunk.head if evidence.whole_trunk else None
        new = set()
        if head and head.weights and not evidence.working and head.path not in shaped:
            calls = [op for op in run.layers if op.weights and op.weights.parameter == head.weights.parameter]
            new = {head.path} if len(calls) == 1 else set()
        return {parameter.path for parameter in run.parameters.values()} - new
    norms = {
        run.parameters[scale].path
        for op in run.ops
        if (scale := norm_scale(op)) and (layer := feeding_layer(op)) and layer.path in shaped
    }
    return shaped | norms


def _is_shaped(weights: Weights) -> bool:
    units = min(weights.units, UNITS_ALIGNED)
    if units < 2 or weights.copies:
        return False
    noise = math.sqrt(4 / (units * (units - 1)))
    return weights.structure > max(TRAINED_STRUCTURE, 1 + SIGMAS * noise)
