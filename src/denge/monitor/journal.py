"""Everything recorded of a run, and what the rules make of it."""

import math
from typing import Any

from torch import nn

from denge._skipped import Skipped
from denge._text import printable
from denge.analysis.run import NonFiniteSteps, RunSoFar
from denge.diagnosis.ignoring import Ignored
from denge.diagnosis.run_judge import judge_run
from denge.monitor.announcer import Announcer, logger
from denge.monitor.breakdowns import Breakdowns
from denge.monitor.metrics import Metric, is_number
from denge.monitor.modes import Modes
from denge.monitor.ranks import own_rank
from denge.monitor.samples import Samples
from denge.monitor.wrappers import Models
from denge.report.history import Best, Curve, History
from denge.report.report import Report

MOST_METRICS = 32
SETBACK, SETTLED_STEPS = 0.15, 50  # a share of an untrained model's loss, once that is a mean of several
_UNSEEN = (
    "no layer with weights was seen to run. That is so in TorchScript, after model.compile(), and in a "
    "compiled step; torch.compile(model) can be seen into, unless it is sharded"
)


class Journal:
    def __init__(self, model: nn.Module, ignored: Ignored) -> None:
        self.rank = own_rank()
        self.step = 0
        self.learning_rate = 0.0
        self.ignored = ignored
        self.train, self.val = Metric(), Metric()
        self.samples = Samples(model, ignored)
        self.modes = Modes(model)
        self.breakdowns = Breakdowns(model)
        self.skipped: dict[str, Skipped] = {}
        self._least_left = math.inf
        self._metrics = {"train_loss": self.train, "val_loss": self.val}
        self._announcer = Announcer(aloud=self.rank == 0)
        members = model if isinstance(model, Models) else [model]
        self._name = " and ".join(type(member).__name__ for member in members)

    def log(self, name: str, value: Any) -> Metric | None:
        """The metric that took the value, if one did."""
        if name not in self._metrics and len(self._metrics) >= MOST_METRICS:
            self.skip("some metrics", f"only the first {MOST_METRICS} names are kept")
        elif not is_number(value):
            shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
            self.skip(name, f"log() takes one number, and was given a {type(value).__name__}{shape}")
        else:
            metric = self._metrics.get(name) or self._metrics.setdefault(name, Metric())
            metric.add(value, self.step)
            return metric
        return None

    def skip(self, what: str, reason: str) -> None:
        if what not in self.skipped and len(self.skipped) < MOST_METRICS:
            self.skipped[what] = Skipped(what, reason)
            logger.warning("denge passes over %s", printable(str(self.skipped[what])))

    def fetch(self) -> None:
        for metric in self._metrics.values():
            metric.fetch()

    def breakdown(self) -> NonFiniteSteps:
        return self.breakdowns.summary(self.train, self.val, self.step)

    def announce(self, *, finished: bool) -> bool:
        """Says whether there is news: a finding, or a loss that has gone back up."""
        so_far = self._course(finished)
        found = self._announcer.announce(judge_run(so_far, self.ignored)[0], self.step)
        if so_far.left is None or self.step < SETTLED_STEPS:
            return found
        set_back = so_far.left > self._least_left + SETBACK
        self._least_left = so_far.left if set_back else min(self._least_left, so_far.left)
        return found or set_back

    def report(self, *, finished: bool) -> Report:
        findings, skipped = judge_run(self._course(finished), self.ignored)
        named = {rule for finding in findings for rule in (finding.rule, *finding.consequences)}
        skipped = [entry for entry in skipped if entry.what not in named]
        if not self.samples.samples:
            skipped.insert(0, Skipped("the layers", "no step of the optimiser was sampled"))
        elif not self.samples.traced:
            skipped.insert(0, Skipped("the signal rules", _UNSEEN))
        findings = self._announcer.with_cleared(findings)
        return Report(
            self._name, findings, self.samples.layers(), [*self.skipped.values(), *skipped], self.history()
        )

    def bare_report(self) -> Report:
        """What is left when the rules themselves have failed."""
        return Report(self._name, [], [], list(self.skipped.values()), self.history())

    def history(self) -> History:
        curves = {name: curve for name, metric in self._metrics.items() if (curve := metric.curve())}
        val = self.val
        best = Best(val.lowest_index, val.lowest_step, val.lowest) if "val_loss" in curves else None
        return History(self.step, curves, best, list(self.samples.snapshots), self.rank)

    def _course(self, finished: bool) -> RunSoFar:
        train, val = self.train.curve(), self.val.curve()
        if not self.step:  # the optimiser was not seen to step, so only the order of the values is known
            train, val = (Curve(tuple(range(1, len(c) + 1)), c.values) for c in (train, val))
        samples = tuple(self.samples.samples)
        return RunSoFar(
            self.step, train, val, samples, self.breakdown(), self.modes.spell, finished, self.learning_rate
        )
