"""The search over methods: two good recipes, then one change at a time, and at last the best at full length.

Every change is made to the best recipe so far, so each pair of trials also shows what one setting buys.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from denge.tuning.catalogue import METHODS
from denge.tuning.settings import Settings, Space
from denge.tuning.trial import Trial

SHORT = 0.3  # of `epochs`, for the scheduled trials of the search
FULL_LENGTH_TRIALS, FULL_LENGTH_FROM = 2, 6
RATE_FACTORS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)  # of the optimiser's own
DECAYS = (1e-5, 1e-4, 1e-3, 3e-3)  # times the optimiser's own rate: 0.01 to 3 under Adam's default
STRONG = {"rate": 3.0, "decay": 1e-4, "dropout": 0.3, "input_noise": 0.3, "mixup": 0.2}
LIGHT = {"rate": 10.0, "decay": 1e-4, "dropout": 0.1}
UP, DOWN, SWITCH = 1, -1, 0
# The changes that bought most on the benchmark's tasks come first.
CHANGES = (
    ("rate", UP),
    ("input_noise", SWITCH),
    ("input_noise", UP),
    ("decay", UP),
    ("mixup", SWITCH),
    ("dropout", SWITCH),
    ("rate", UP),
    ("dropout", UP),
    ("label_smoothing", SWITCH),
    ("averaging", SWITCH),
    ("input_noise", UP),
    ("schedule", SWITCH),
    ("mixup", UP),
    ("rate", DOWN),
    ("decay", UP),
    ("dropout", DOWN),
    ("input_noise", DOWN),
    ("decay", DOWN),
)


@dataclass(frozen=True)
class Recipes:
    space: Space
    methods: Sequence[str]  # those that apply
    epochs: int
    trials: int

    def propose(self, searched: Sequence[Trial], number: int) -> Settings | None:
        """The settings for this trial, or `None` once no change is left to try."""
        short = max(round(SHORT * self.epochs), 1)
        tried = [trial.settings for trial in searched]
        ours = [t for t in searched if t.state != "failed" and t.settings != self.space.as_written]
        starts = [self._recipe(levels, short) for levels in (STRONG, LIGHT)]
        best = min(ours, key=lambda trial: trial.val_loss).settings if ours else starts[0]
        ending = self.trials >= FULL_LENGTH_FROM and len(searched) >= self.trials - 1 - FULL_LENGTH_TRIALS
        finals = [self._at_full_length(each) for each in (best, starts[0])] if ending else []
        turn = max(number - 2 - len(starts), 0) % len(CHANGES)
        changed = (self._changed(best, *change, short) for change in CHANGES[turn:] + CHANGES[:turn])
        return next((each for each in chain(finals, starts, changed) if each not in tried), None)

    def _recipe(self, levels: dict[str, float], epochs: int) -> Settings:
        settings = self.space.baseline()
        for name, level in (levels | {"schedule": epochs}).items():
            settings = self._with(settings, name, level)
        return settings

    def _at_full_length(self, settings: Settings) -> Settings:
        return self._with(settings, "schedule", self.epochs)

    def _changed(self, settings: Settings, name: str, direction: int, epochs: int) -> Settings:
        levels = {"rate": RATE_FACTORS, "decay": DECAYS, "schedule": (epochs,)}.get(name) or METHODS[
            name
        ].levels
        now = self._level(settings, name)
        if direction == SWITCH:
            return self._with(settings, name, 0.0 if now else STRONG.get(name, levels[0]))
        beyond = [level for level in levels[::direction] if (level - now) * direction > 0.05 * now]
        return self._with(settings, name, beyond[0]) if beyond and now else settings

    def _level(self, settings: Settings, name: str) -> float:
        own = {
            "rate": settings.learning_rate / self.space.learning_rate,
            "decay": settings.weight_decay * self.space.learning_rate,
        }
        if name == "dropout" and settings.dropout:
            return max(settings.dropout.values())
        return own.get(name, settings.methods.get(name, 0.0))

    def _with(self, settings: Settings, name: str, level: float) -> Settings:
        if name == "rate":
            return replace(settings, learning_rate=float(f"{level * self.space.learning_rate:.3g}"))
        if name == "decay":
            return replace(settings, weight_decay=float(f"{level / self.space.learning_rate:.3g}"))
        if name == "dropout" and settings.dropout:
            return replace(settings, dropout=dict.fromkeys(settings.dropout, level))
        levels = {**settings.methods, name: level}
        return replace(settings, methods={each: levels[each] for each in self.methods if levels.get(each)})


def gain_of(name: str, trials: Sequence[Trial]) -> float | None:
    """The change in validation loss from the method, in the best pair of trials that differ in it alone."""

    def without(trial: Trial) -> Settings:
        return replace(trial.settings, methods={k: v for k, v in trial.methods.items() if k != name})

    finished = [trial for trial in trials if trial.state != "failed"]
    pairs = [
        (on.val_loss, off.val_loss)
        for on in finished
        for off in finished
        if name in on.methods and without(on) == off.settings
    ]
    on, off = min(pairs, key=lambda pair: (min(pair), pair), default=(0.0, 0.0))
    return (on - off) / abs(off) if off else None
