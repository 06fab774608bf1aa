"""The measurements, with what several rules conclude from them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

from denge.analysis.graph import fewest_layers
from denge.analysis.paths import SignalPath, find_main_path
from denge.probe.measurements import Criterion, Group, Kind, Measurements, Op, Pass

# Independent random weights measure 1 ± 0.05. The median layer of a pretrained model measures about 2.
TRAINED_STRUCTURE = 1.4
WORKING_LOSS = 0.5  # of chance


@dataclass(frozen=True)
class Facts:
    measured: Measurements

    @property
    def forward(self) -> Pass:
        return self.measured.first

    @property
    def gradient_pass(self) -> Pass:
        """The pass to read gradients from: at first, a zero output layer hides them all."""
        return self.measured.after_few_steps or self.forward

    @cached_property
    def criterion(self) -> Criterion | None:
        found = [op.criterion for op in self.forward.ops if op.criterion and op in self.forward.reaches_loss]
        return max(found, key=lambda c: c.value / c.chance, default=None)

    @cached_property
    def working(self) -> bool:
        """The model already does the task, whatever its insides look like."""
        return self.criterion is not None and self.criterion.value < WORKING_LOSS * self.criterion.chance

    @cached_property
    def trained(self) -> bool:
        matrices = {op.weights.parameter: op.weights for op in self.forward.layers if op.weights}
        sizes = [
            (self.forward.parameters[name].size, weights.structure > TRAINED_STRUCTURE)
            for name, weights in matrices.items()
            if weights.units >= 16 and weights.copies == 0 and weights.layout != "embedding"
        ]
        return self.working or 2 * sum(size for size, shaped in sizes if shaped) > sum(s for s, _ in sizes)

    @property
    def adaptive(self) -> bool:
        return self.measured.optimizer is not None and self.measured.optimizer.adaptive

    @property
    def plain_sgd(self) -> bool:
        return self.measured.optimizer is not None and not self.measured.optimizer.adaptive

    @cached_property
    def bare(self) -> bool:
        """The model has no normalisation."""
        return not any(op.kind is Kind.NORM for op in self.forward.ops)

    @cached_property
    def groups(self) -> dict[str, Group]:
        optimizer = self.measured.optimizer
        return {name: group for group in (optimizer.groups if optimizer else ()) for name in group.parameters}

    @cached_property
    def whole_trunk(self) -> SignalPath | None:
        return find_main_path(self.forward)

    @cached_property
    def trunk(self) -> SignalPath | None:
        """The trunk that the signal rules may judge: up to a deliberate zero, and only if it carries data."""
        trunk = self.whole_trunk
        if trunk is None or self.working or not 0 < trunk.start.level < math.inf:
            return None
        after_few_steps = self.measured.after_few_steps
        silent = next((i for i, stage in enumerate(trunk.stages) if stage.signal.varying == 0), None)
        if silent is None or after_few_steps is None or self.trained:
            return trunk
        later = after_few_steps.by_key.get(trunk.end.op.key)
        revived = later is not None and later.signal is not None and later.signal.varying > 0
        return replace(trunk, stages=trunk.stages[:silent]) if revived else trunk

    @cached_property
    def unavoidable_depth(self) -> int:
        """The fewest hidden layers that the signal can pass through. Skip connections make it small."""
        return fewest_layers(self.forward)[self.trunk.end.op] if self.trunk else 0

    def outliers(self, factor: float) -> list[tuple[Op, str, float]]:
        """Layers and norms whose weights are `factor` times those of their kind, or 1/`factor` of them."""
        kinds: dict[str, dict[str, tuple[Op, float]]] = {}
        for op in self.forward.ops:
            if op.weights is not None:
                kind = "embedding" if op.weights.layout == "embedding" else "matrix"
                kinds.setdefault(kind, {}).setdefault(op.weights.parameter, (op, op.weights.gain))
            elif scale := norm_scale(op):
                kinds.setdefault("norm", {}).setdefault(scale, (op, self.forward.parameters[scale].rms))
        found = []
        for members in kinds.values():
            sizes = sorted(size for _, size in members.values() if 0 < size < math.inf)
            if len(sizes) < 2:
                continue
            usual = median(sizes[:-1] if factor > 1 else sizes[1:])
            for name, (op, size) in members.items():
                if (size / usual > factor) if factor > 1 else (size / usual < factor):
                    found.append((op, name, size / usual))
        return sorted(found, key=lambda entry: entry[0].index)


def norm_scale(op: Op) -> str | None:
    """The parameter that scales a norm's result, whether the norm is built in or written by hand."""
    if op.norm is not None:
        return op.norm.scale
    if op.kind is Kind.AFFINE and op.name == "mul" and behind(op.signals[0]).kind is Kind.NORM:
        return next((name for parent in op.parents for name in sorted(parent.made_from)), None)
    return None


def behind(op: Op, through: tuple[Kind, ...] = (Kind.RESHAPE, Kind.DROPOUT)) -> Op:
    """The operation whose values `op` merely hands on."""
    while op.kind in through and op.signals:
        op = op.signals[0]
    return op


def feeding_layer(op: Op) -> Op | None:
    """The nearest layer with weights before `op`."""
    frontier, seen = op.signals, set()
    while frontier:
        if layers := [candidate for candidate in frontier if candidate.weights is not None]:
            return max(layers, key=lambda layer: layer.index)
        seen.update(frontier)
        frontier = list({parent: 0 for each in frontier for parent in each.signals if parent not in seen})
    return None
