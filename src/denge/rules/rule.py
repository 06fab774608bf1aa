"""What a rule is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from denge._skipped import Skipped
from denge.probe.measurements import Op
from denge.report.finding import Finding, Severity

if TYPE_CHECKING:
    from denge.rules.evidence import Evidence

# Every example runs after these lines, and then `denge.check` is called on the names they leave.
EXAMPLE_SETUP = """\
import torch
import torch.nn.functional as F
from torch import nn

inputs, targets = torch.randn(128, 64), torch.randint(10, (128,))
loss, optimizer = F.cross_entropy, None
"""

# What a broken signal goes on to cause, further along and on the way back.
SIGNAL_CONSEQUENCES = (
    "vanishing-signal",
    "collapsed-signal",
    "exploding-signal",
    "vanishing-gradient",
    "exploding-gradient",
    "saturated-units",
    "dead-units",
    "first-loss",
    "batchnorm-stale",
)


@dataclass(frozen=True)
class Rule:
    name: str
    lesson: Literal["initialisation", "normalisation", "regularisation"]
    summary: str
    explanation: str
    wrong: str
    right: str
    find: Callable[["Evidence"], Iterable[Finding | Skipped]]
    explains: tuple[str, ...] = ()  # later rules whose findings are this one's consequences
    # Findings that any broken signal brings about, so they are dropped when one was found.
    find_symptoms: Callable[["Evidence"], Iterable[Finding]] | None = None
    reference: str = ""  # the function in denge.reference that shows the method

    def finding(
        self, severity: Severity, at: Op | str, message: str, advice: str, also: Iterable[str] = ()
    ) -> Finding:
        where = at if isinstance(at, str) else at.path
        others = tuple(path for path in dict.fromkeys(also) if path != where)
        return Finding(self.name, severity, where, message, advice, others)
