"""Which parameters look trained, and so are not fix's to replace."""

import math
from collections import Counter

from denge.analysis.facts import TRAINED_STRUCTURE, Facts
from denge.analysis.graph import feeding_layer, norm_scale
from denge.probe.measurements import Pass, Weights, ancestors
from denge.probe.weights import UNITS_ALIGNED

FEWEST_BATCHES_SEEN = 20
UNIFORM_PEAK = 1.85  # the largest of uniform weights is √3 times their rms
SIGMAS = 6.0  # a network has many layers, and one wrongly presumed trained can block its repair


def presumed_trained(facts: Facts) -> set[str]:
    """Module paths. In a trained model that is all of them but a head that does not yet do the task."""
    run = facts.forward
    if facts.trained:
        return {parameter.path for parameter in run.parameters.values()} - _new_head(facts)
    # A batch norm counts the batches that it has seen, and so speaks for everything before it.
    before_used_norms = ancestors(
        [op for op in run.ops if op.norm and (op.norm.updates or 0) >= FEWEST_BATCHES_SEEN]
    )
    layers = {
        op.path for op in run.layers if op.weights and (op in before_used_norms or is_shaped(op.weights))
    }
    norms = {
        run.parameters[scale].path
        for op in run.ops
        if (scale := norm_scale(op)) and (layer := feeding_layer(op)) and layer.path in layers
    }
    return layers | norms


def _new_head(facts: Facts) -> set[str]:
    """The output layer, and those just before it that measure as independent random weights do."""
    path = facts.main_path
    if path is None or path.head is None or facts.working:
        return set()
    uses = Counter(op.weights.parameter for op in facts.forward.layers if op.weights)
    new: set[str] = set()
    for layer in reversed(path.layers[1:]):
        weights = layer.weights
        if weights is None or uses[weights.parameter] > 1 or is_shaped(weights):
            break
        if new and (weights.layout != "dense" or abs(weights.structure - 1) > SIGMAS / 2 * _noise(weights)):
            break
        new.add(layer.path)
    return new


def looks_as_drawn(run: Pass, weights: Weights) -> bool:
    """Whether the layer bears a mark of its initialiser that any training would have wiped."""
    zero_biases = bool(weights.biases) and not any(run.parameters[name].norm for name in weights.biases)
    return weights.rms > 0 and not is_shaped(weights) and (zero_biases or 1 < weights.peak < UNIFORM_PEAK)


def is_shaped(weights: Weights) -> bool:
    """Whether the units are more aligned than random ones can be by chance."""
    return not weights.copies and weights.structure > max(TRAINED_STRUCTURE, 1 + SIGMAS * _noise(weights))


def _noise(weights: Weights) -> float:
    units = min(weights.units, UNITS_ALIGNED)
    return math.sqrt(4 / (units * (units - 1))) if units > 1 else math.inf
