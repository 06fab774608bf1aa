"""The sampled steps: what the rules need of each, and what the report shows, in bounded memory."""

import math
from dataclasses import replace

from torch import nn
from torch.optim import Optimizer

from denge.analysis.facts import Facts
from denge.analysis.run import RECENT_SAMPLES, Sample
from denge.diagnosis.catalogue import SIGNAL_RULES
from denge.diagnosis.checking import layers_of
from denge.diagnosis.ignoring import Ignored
from denge.diagnosis.judge import judge
from denge.monitor.updates import Movement, largest_rate
from denge.probe.measurements import Measurements, Pass
from denge.probe.optimizer import read_optimizer
from denge.report.finding import Finding
from denge.report.history import Snapshot
from denge.report.layer import Layer

MOST_SAMPLES = 32
COPIES_PART_WITHIN = 8  # steps: until then, equal units may be a deliberate zero on its way


class Samples:
    def __init__(self, model: nn.Module, ignored: Ignored) -> None:
        self._model, self._ignored = model, ignored
        self._traced: list[Layer] = []
        self._movements: dict[str, Movement] = {}
        self.samples: list[Sample] = []
        self.snapshots: list[Snapshot] = []

    @property
    def traced(self) -> bool:
        return bool(self._traced)

    def note_movements(self, movements: dict[str, Movement]) -> None:
        """Each optimiser brings its own layers', at its own next step."""
        self._movements |= movements

    def add(self, step: int, run: Pass | None, optimizers: list[Optimizer], scaled: bool) -> None:
        moved = self._movements.items()
        updates = {path: each.update for path, each in moved if each.update is not None}
        gradients = {path: each.gradient for path, each in moved if each.gradient is not None}
        # A layer that gets no gradient, such as an unused head, says nothing of the size of the steps.
        judged = {path: size for path, size in updates.items() if path in gradients or not gradients}
        sample = Sample(
            step,
            {path: size for path, size in judged.items() if math.isfinite(size)},
            largest_rate(optimizers),
        )
        signals = {}
        if run is not None:
            self._traced = layers_of(run)
            signals = {layer.path: layer.signal for layer in self._traced if layer.signal is not None}
            optimizer = read_optimizer(optimizers[0], dict(self._model.named_parameters()))
            after_few_steps = run if step > COPIES_PART_WITHIN else None
            sample = self._judged(
                sample, Measurements(run, optimizer=optimizer, after_few_steps=after_few_steps), scaled
            )
        self.samples.append(sample)
        self.snapshots.append(Snapshot(step, signals, gradients, updates))
        if len(self.samples) > MOST_SAMPLES:
            self._thin()

    def layers(self) -> list[Layer]:
        """As last sampled. Where no pass could be seen, the layers that the optimisers move."""
        modules = dict(self._model.named_modules(remove_duplicate=False))
        rows = self._traced or [
            Layer(path, type(modules.get(path)).__name__, 0, None, each.weight / each.size**0.5, *[None] * 5)
            for path, each in self._movements.items()
        ]
        moved = (self._movements.get(row.path, Movement()) for row in rows)
        return [
            replace(row, gradient=m.gradient, update=m.update) for row, m in zip(rows, moved, strict=True)
        ]

    def _judged(self, sample: Sample, measured: Measurements, scaled: bool) -> Sample:
        facts = Facts(measured)
        loss, chance = _loss_and_chance(facts, scaled)
        batch = max((op.signal.samples for op in measured.first.layers if op.signal), default=0)
        sample = replace(sample, loss=loss, chance=chance, batch=batch)
        if not _all_finite(measured.first):
            return sample
        found: list[Finding] = judge(measured, self._ignored, SIGNAL_RULES)[0]
        findings = tuple(replace(each, step=sample.step) for each in found if each.severity != "note")
        return replace(sample, trained=facts.trained, findings=findings)

    def _thin(self) -> None:
        """Drop the sample that is missed least, on a scale that keeps more of the eventful start."""
        places = [sample.step**0.5 for sample in self.samples]
        crowded = min(range(1, len(places) - RECENT_SAMPLES), key=lambda i: places[i + 1] - places[i - 1])
        del self.samples[crowded], self.snapshots[crowded]


def _loss_and_chance(facts: Facts, scaled: bool) -> tuple[float | None, float | None]:
    run, criterion = facts.forward, facts.criterion
    name = next((op.name for op in run.ops if criterion and op.criterion is criterion), None)
    if criterion and name == "mse_loss":
        return criterion.value * criterion.value, criterion.chance * criterion.chance
    if criterion and criterion.measure == "cross-entropy":
        return criterion.value, criterion.chance
    return (run.loss_value if run.loss and not scaled else None), None


def _all_finite(run: Pass) -> bool:
    sizes = [op.signal.rms for op in run.ops if op.signal] + [op.gradient or 0.0 for op in run.ops]
    sizes += [size for p in run.parameters.values() for size in (p.norm, p.gradient or 0.0)]
    return all(map(math.isfinite, sizes))
