"""Spends a budget of steps on trials, and picks the repair and the learning rate."""

import math
from collections.abc import Callable, Iterable

from torch import Tensor

from denge.analysis.guessing import loss_of_guessing
from denge.repair.candidates import Candidate
from denge.repair.range_test import measure_rate
from denge.repair.trials import Trial, TrialRunner, TrialScorer

TRIAL_SHARE, RANGE_TEST_SHARE = 0.15, 0.1  # five trials, the range test, and a trial of its rate
# Progress is the share of the loss of guessing that a trial removes.
WELL = 0.5  # a model with no finding that gets this far is left alone
ENOUGH = 0.85  # a repair that gets this far ends the search
SAME_RATE = 2.0


class TrialComparison:
    def __init__(
        self, runner: TrialRunner, steps: int, targets: Tensor | None, announce: Callable[[str], object]
    ) -> None:
        self._runner, self._targets, self._announce = runner, targets, announce
        self._trial_steps, self._range_steps = int(TRIAL_SHARE * steps), int(RANGE_TEST_SHARE * steps)
        self._left = steps - self._trial_steps - self._range_steps
        self._guesses: list[float] = []
        self._own_rate = self.learning_rate = 0.0
        self.trials: list[Trial] = []

    @property
    def scorer(self) -> TrialScorer:
        """A scorer against the lowest loss of guessing, since a broken model may start far above it."""
        return TrialScorer(min(self._guesses, default=math.inf))

    def any_learnt(self) -> bool:
        return any(map(self.scorer.learns, self.trials))

    def choose(
        self, as_is: Candidate, base: Candidate, repairs: Iterable[Candidate]
    ) -> tuple[Candidate, Trial]:
        """The best candidate and its trial. `base`, with its settings mended, stands unless clearly worse."""
        self._own_rate = self.learning_rate = float(
            self._runner.optimizer_of(as_is.model).param_groups[0]["lr"]
        )
        best, best_trial = as_is, self._try(as_is)
        if base is not as_is and not self.scorer.clearly_better(best_trial, trial := self._try(base)):
            best, best_trial = base, trial
        pending = iter(repairs)
        while not self._settled(best, best_trial) and self._left >= self._trial_steps:
            candidate = next(pending, None)
            if candidate is None:
                break
            trial = self._try(candidate)
            if self._beats(candidate, trial, best_trial):
                best, best_trial = candidate, trial
        other_rate = self._try_measured_rate(best)
        if other_rate and self.scorer.clearly_better(other_rate, best_trial):
            self.learning_rate = other_rate.learning_rate
            if not self.scorer.learns(best_trial):
                return best, other_rate
        return best, best_trial

    def _settled(self, best: Candidate, trial: Trial) -> bool:
        """Whether the search can end: it has got far enough, or a fault in the source spoils the trials."""
        if best.mendable:
            return False
        hopeless = any(f.severity == "error" or f.rule == "no-gradient" for f in best.faults)
        return hopeless or self.scorer.progress(trial) >= (ENOUGH if best.code else WELL)

    def _beats(self, candidate: Candidate, trial: Trial, other: Trial) -> bool:
        """Whether this trial is clearly better or sounder than that of an earlier, smaller repair."""
        if self.scorer.clearly_better(other, trial):
            return False
        sounder = trial.faults < other.faults and not candidate.last_resort
        return sounder or self.scorer.clearly_better(trial, other)

    def _try_measured_rate(self, candidate: Candidate) -> Trial | None:
        self._announce("learning rates")
        rate = measure_rate(self._runner, candidate.model, self._range_steps)
        if rate is None or rate / SAME_RATE < self._own_rate < rate * SAME_RATE:
            return None
        return self._try(candidate, rate)

    def _try(self, candidate: Candidate, other_rate: float | None = None) -> Trial:
        rate = other_rate or self._own_rate
        self._announce(candidate.recipe)
        losses = self._runner.run(candidate.model, self._trial_steps, lambda step: rate)
        self._left -= len(losses)
        guess = loss_of_guessing(candidate.facts, self._targets, losses)
        self._guesses += [guess] if math.isfinite(guess) else []
        self.trials.append(Trial(candidate.recipe, rate, tuple(losses), len(candidate.faults)))
        return self.trials[-1]
