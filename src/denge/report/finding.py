"""One cause, where it starts, the evidence, and what to do."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    """`error`: training cannot work as meant. `warning`: it will very likely cost accuracy or time.
    `note`: worth knowing.
    """

    rule: str
    severity: Severity
    where: str  # a path as in named_modules(); "" is the model itself
    message: str
    advice: str  # lines that start with spaces are code
    also: tuple[str, ...] = ()  # further places with the same fault
    consequences: tuple[str, ...] = ()  # the rules that this cause also trips
    step: int | None = None  # where it starts, in a watched run

    @property
    def place(self) -> str:
        """Where it is, in words."""
        here = self.where or "the model"
        if len(self.also) > 2:
            return f"{here} and {len(self.also)} more, through {self.also[-1] or 'the model'}"
        return ", ".join([here, *(path or "the model" for path in self.also)])

    @property
    def origin(self) -> str:
        """Where and, in a watched run, when it starts."""
        return f"at {self.place}" + ("" if self.step is None else f", from step {self.step:,}")

    def __str__(self) -> str:
        from denge.report.terminal import finding_view, plain_text

        return plain_text(finding_view(self))
