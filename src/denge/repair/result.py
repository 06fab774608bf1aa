"""What fix() found, as an object and as text."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from torch import nn

from denge.repair.changes import Changes
from denge.repair.trials import Trial
from denge.report.report import Report
from denge.report.text import name_layers, paragraphs, plain_text, text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_NAMED = 6


@dataclass(frozen=True, repr=False)
class Repair:
    model: nn.Module  # a copy, repaired but not trained
    changes: Changes  # empty if the model came back as it was
    trials: tuple[Trial, ...]  # the first is the model as it was
    learning_rate: float  # for the optimiser's first group; scale other groups alike
    before: Report
    after: Report
    chosen: Trial  # the trial of `model`
    learns: bool  # whether that trial clearly beat guessing
    presumed_trained: tuple[str, ...]
    _edits: Changes
    _code: tuple[str, ...]
    _one_batch: bool
    _guessing: float | None

    def plot(self) -> "Figure":
        """Each trial's loss against the step."""
        from denge.repair.plot import plot_trials

        return plot_trials(self.trials, self.chosen, self._guessing)

    def __rich__(self) -> RenderableType:
        return self._view("model.load_state_dict(repair.model.state_dict())")

    def _view(self, loading: str | None) -> RenderableType:
        """The printed result. `loading` is the line of code that loads the repaired values."""
        parts: list[RenderableType] = [text(f"{self.before.model}: {self._headline()}", "bold")]
        parts += [*paragraphs(f"Before: {_faults(self.before)}\nAfter: {_faults(self.after)}"), ""]
        parts += [self._trial_table(), *paragraphs(" ".join(self._remarks()))]
        if self.changes:
            parts += ["", text("Changes", "bold"), _indented(self.changes)]
        if self.presumed_trained and self.changes:
            parts += [
                "",
                text("Presumed trained, and left", "bold"),
                *paragraphs(name_layers(self.presumed_trained, MOST_NAMED)),
            ]
        if self.changes:
            parts += [
                "",
                text("To get the same in your code", "bold"),
                *paragraphs(self._instructions(loading)),
            ]
        remaining = [finding for finding in self.after.findings if finding.severity != "note"]
        if remaining:
            parts += ["", text("Left for you to mend", "bold"), *remaining]
        return Group(*parts)

    def __repr__(self) -> str:
        return plain_text(self.__rich__())

    def _headline(self) -> str:
        if not self.learns:
            outcome = "faults mended, but nothing helped it learn" if self.changes else "nothing helped"
            return f"{outcome}: no trial clearly beat guessing"
        if self.chosen.learning_rate != self.trials[0].learning_rate:
            return (
                f"{'repaired, and it' if self.changes else 'it'} learns at a rate of {self.learning_rate:g}"
            )
        if self.changes:
            return "repaired, and it learns" if self.after.ok else "partly repaired, and it learns"
        return (
            "it learns as it is, and comes back unchanged" if self.after.ok else "no repair of values helped"
        )

    def _trial_table(self) -> Table:
        table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
        for heading in ("trial", "rate", "steps", "faults", "final loss", ""):
            table.add_column(heading, justify="left" if heading in ("trial", "") else "right")
        for trial in self.trials:
            loss = f"{trial.final_loss:.3g}" if math.isfinite(trial.final_loss) else "diverged"
            cells = trial.recipe, f"{trial.learning_rate:g}", str(len(trial.losses)), str(trial.faults), loss
            table.add_row(*cells, "chosen" if trial is self.chosen else "")
        return table

    def _remarks(self) -> list[str]:
        remarks = (
            [] if self._guessing is None else [f"Without learning, the loss is about {self._guessing:.3g}."]
        )
        if self.learning_rate != self.trials[0].learning_rate:
            remarks.append(f"A learning rate of {self.learning_rate:g} did clearly better than yours.")
        elif self.learns:
            remarks.append(
                f"Keep the learning rate of {self.learning_rate:g}: the range test found no better."
            )
        else:
            remarks.append("Check that the targets belong to the inputs, or raise steps= for a slow task.")
        if self._one_batch:
            remarks.append("There was only one batch, so the trials show no more than memorising.")
        return remarks

    def _instructions(self, loading: str | None) -> str:
        lines = []
        if self._edits:
            lines += ["No state_dict holds these, so edit the source:"]
            lines += [f"    {place}: {what}" for place, what in self._edits._rows()]
        if self._code:
            lines += ["Call this after building the model, with a batch of inputs:"]
            lines += [f"    {line}" for line in self._code]
        if loading and len(self.changes) > len(self._edits):
            lines += [f"{'Or load' if self._code else 'Load'} the repaired values:"]
            lines += [f"    {loading}"]
        return "\n".join(lines)


def _indented(view: RenderableType) -> Padding:
    return Padding(view, (0, 0, 0, 2), expand=False)


def _faults(report: Report) -> str:
    faults = [f"{f.rule} at {f.place}" for f in report.findings if f.severity != "note"]
    return "; ".join(faults) or "no fault found"
