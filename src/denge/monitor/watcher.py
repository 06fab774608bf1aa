"""Follows the optimisers' steps, samples some of them, and never lets an error reach the loop."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from denge._skipped import Skipped
from denge.analysis.run import RECENT_SAMPLES
from denge.diagnosis.ignoring import Ignored
from denge.monitor.announcer import logger
from denge.monitor.hooks import no_warning_of_hooks, uncompiled
from denge.monitor.journal import Journal
from denge.monitor.sampler import Sampler
from denge.monitor.schedule import Schedule
from denge.monitor.updates import copy_matrices, held_by, largest_rate, measure_movements
from denge.monitor.wrappers import scaler_is_stepping
from denge.report.report import Report

REVIEWS_PER_DOUBLING = 50  # where validation is logged very often, not every one is judged


class Watcher:
    def __init__(
        self,
        model: nn.Module,
        ignored: Ignored,
        *,
        compiled: bool,
        on_report: Callable[[Report], object] | None = None,
    ) -> None:
        self.model = model
        self.journal = Journal(model, ignored)
        self.busy = False  # the model may be running for denge, and not for the loop
        self._on_report = on_report
        self._sampler = Sampler(model, self.fail)
        # A model that is compiled while the hooks are on is compiled again once they are off.
        self._schedule = Schedule(first=2 if compiled else 1)
        self._steps: dict[Optimizer, int] = {}
        self._latest: Optimizer | None = None
        self._unmeasured: set[Optimizer] = set()
        self._before: dict[Tensor, Tensor] = {}
        self._hooks = ExitStack()
        self._armed = self._failed = self._waited = False
        self._validations = 0

    def start(self, optimizers: list[Optimizer], steps_taken: int = 0) -> None:
        self.journal.step += steps_taken
        self._guarded(self._start, optimizers)

    def stop(self) -> None:
        try:
            self._hooks.close()
            self._guarded(self._review, True)
        finally:
            self._sampler.disarm()
            self._armed, self._before, self._unmeasured = False, {}, set()

    @uncompiled
    def log(self, metrics: Mapping[str, Any]) -> None:
        self._guarded(self._log, metrics)

    def report(self) -> Report:
        self._guarded(self._catch_up)
        try:
            return self.journal.report(finished=True)
        except Exception as error:
            self.fail(error)
            return self.journal.bare_report()

    def fail(self, error: Exception) -> None:
        if not self._failed:
            self._failed = True
            self._sampler.halt()
            what = f"everything after step {self.journal.step:,}"
            self.journal.skipped[what] = Skipped(what, f"denge stopped watching on {error!r}")
            logger.error("denge has stopped watching after an error; training goes on.", exc_info=error)

    def _guarded(self, action: Callable[..., None], *arguments: Any) -> None:
        if self._failed:
            self._sampler.disarm()
            return
        self.busy = True
        try:
            action(*arguments)
        except Exception as error:
            self.fail(error)
        finally:
            self.busy = False

    def _start(self, optimizers: list[Optimizer]) -> None:
        self._hooks.enter_context(no_warning_of_hooks())
        for optimizer in optimizers:
            self._steps[optimizer] = self.journal.step
            self._hooks.enter_context(optimizer.register_step_pre_hook(self._before_step))
            self._hooks.enter_context(optimizer.register_step_post_hook(self._after_step))
        held = {parameter for optimizer in optimizers for parameter in held_by(optimizer)}
        named = [p for p in self.model.parameters() if not nn.parameter.is_lazy(p)]
        if held and named and held.isdisjoint(named):
            self.journal.skip("the updates", "the optimiser holds none of this model's parameters")
        self.journal.breakdowns.look_at_weights(self.journal.step)
        self._arm_if_due()

    @uncompiled
    def _before_step(self, optimizer: Optimizer, *_: object) -> None:
        if optimizer in self._unmeasured:
            self._guarded(self._copy_weights, optimizer)

    @uncompiled
    def _after_step(self, optimizer: Optimizer, *_: object) -> None:
        self._guarded(self._count_step, optimizer)

    def _copy_weights(self, optimizer: Optimizer) -> None:
        self._sampler.end_pass()
        self._before = copy_matrices(optimizer)

    def _count_step(self, optimizer: Optimizer) -> None:
        journal = self.journal
        self._steps[optimizer] += 1
        # With several optimisers, a step of the run is a step of whichever is ahead. One that takes over
        # from another, as in a second phase of training, steps twice while the other stands still.
        leads = self._steps[optimizer] > journal.step or self._latest is optimizer
        self._latest = optimizer
        if leads:
            journal.step = self._steps[optimizer] = journal.step + 1
        eval_began = journal.modes.note_step(optimizer, journal.step)
        if optimizer in self._unmeasured:
            self._measure(optimizer, leads)
        if journal.step >= self._schedule.losses_due:
            self._schedule.sampled_losses(journal.step)
            self._review(False)
        if eval_began:
            self._schedule.hurry(journal.step)
        self._arm_if_due()

    def _measure(self, optimizer: Optimizer, leads: bool) -> None:
        journal = self.journal
        self._sampler.end_pass()
        before, self._before = self._before, {}
        journal.breakdowns.scaled |= scaler_is_stepping()
        if getattr(optimizer, "found_inf", 0):  # a fused optimiser is called for a step that is then skipped
            self._armed = False
            return
        journal.samples.note_movements(measure_movements(self.model, before))
        if not (leads and self._armed):
            if not self._armed:
                self._unmeasured.discard(optimizer)
            return
        self._unmeasured.discard(optimizer)
        run = self._sampler.take()
        journal.modes.note_sample(run, self._sampler.in_eval_too and journal.modes.in_eval_at(journal.step))
        journal.samples.add(journal.step, run, list(self._steps), journal.breakdowns.scaled)
        journal.breakdowns.look_at_weights(journal.step)
        self._schedule.sampled(journal.step)
        self._review(False)
        self._sampler.disarm()
        self._armed = False
        recent = [{finding.rule for finding in s.findings} for s in journal.samples.samples[-RECENT_SAMPLES:]]
        if recent[-1] - set.intersection(*recent):
            self._schedule.hurry(journal.step)

    def _arm_if_due(self) -> None:
        step = self.journal.step
        if not self._armed and step + 1 >= self._schedule.due:
            self._armed, self._unmeasured = True, set(self._steps)
            self._sampler.arm(in_eval_too=step == 0 or self.journal.modes.in_eval_at(step))

    def _log(self, metrics: Mapping[str, Any]) -> None:
        journal, review = self.journal, False
        for name, value in metrics.items():
            metric = None if value is None else journal.log(name, value)
            if metric is journal.val:
                self._validations += 1
                review |= self._validations % (self._validations // REVIEWS_PER_DOUBLING + 1) == 0
            elif metric is journal.train and isinstance(value, float) and not math.isfinite(value):
                self._schedule.hurry(journal.step)
            review |= metric is not None and metric.full
        if review:
            self._review(False)

    def _catch_up(self) -> None:
        journal = self.journal
        journal.fetch()
        journal.learning_rate = largest_rate(self._steps)
        if journal.train.broken_in_a_row or journal.val.broken_in_a_row:
            journal.breakdowns.look_at_weights(journal.step)

    def _wait_for_a_batch(self) -> bool:
        """A breakdown is announced with its layer, and finding that takes a sampled batch."""
        if self._sampler.invocation is not None:
            self._sampler.end_pass()
            self.journal.breakdowns.trace(self._sampler.invocation)
            return False
        waited, self._waited = self._waited, True
        if not waited:
            self._schedule.hurry(self.journal.step)
        return not waited

    def _review(self, finished: bool) -> None:
        journal = self.journal
        self._catch_up()
        if finished:
            journal.breakdowns.look_at_weights(journal.step)
        if journal.breakdown().fatal and not finished and self._wait_for_a_batch():
            return
        # Before the first step, a loss that is not finite may yet turn out to be skipped by a GradScaler.
        early = not (journal.step or finished or journal.breakdown().fatal)
        if not (early and journal.train.first_broken_step is not None) and journal.announce(
            finished=finished
        ):
            self._schedule.hurry(journal.step)  # to see the layers as they are now
        if self._on_report is not None and journal.rank == 0:
            self._on_report(journal.report(finished=finished))
