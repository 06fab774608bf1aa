"""What a rule is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from denge._skipped import Skipped
from denge.analysis.facts import Facts
from denge.analysis.run import RunSoFar
from denge.probe.measurements import Op
from denge.report.finding import Finding, Severity

# Every example runs after these lines, and then `denge.check` is called on the names they leave.
# The examples of a rule over a run go on to train under `denge.watch`, and leave `run`.
EXAMPLE_SETUP = """\
import torch
import torch.nn.functional as F
from torch import nn

inputs, targets = torch.randn(128, 64), torch.randint(10, (128,))
loss, optimizer = F.cross_entropy, None
"""

# The loop that those examples end with. It trains `model` on `inputs` and validates it on `held_out`.
_EXAMPLE_LOOP = """\
with denge.watch(model, optimizer) as run:
    for epoch in range({epochs}):
{begin}        optimizer.zero_grad()
        train_loss = loss(model(inputs), targets)
        train_loss.backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            run.log(train_loss=train_loss, val_loss=loss(model(held_out), held_out_targets))"""


def run_example(setup: str, *, epochs: int = 150, trains: bool = True) -> str:
    """An example for a rule over a run. The task is to say which of the first two inputs is larger."""
    task = (
        "import denge\n\ninputs, held_out = torch.randn(2, 1024, 8)\n"
        "targets, held_out_targets = inputs[:, :2].argmax(1), held_out[:, :2].argmax(1)\n"
    )
    return f"{task}{setup}\n" + _EXAMPLE_LOOP.format(epochs=epochs, begin="        model.train()\n" * trains)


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
    find: Callable[["Facts"], Iterable[Finding | Skipped]] = lambda facts: ()
    explains: tuple[str, ...] = ()  # later rules whose findings are this one's consequences
    # Findings that any broken signal brings about, so they are dropped when one was found.
    find_symptoms: Callable[["Facts"], Iterable[Finding]] | None = None
    reference: str = ""  # the function in denge.reference that shows the method
    find_in_run: Callable[["RunSoFar"], Iterable[Finding | Skipped]] = lambda so_far: ()

    def finding(
        self,
        severity: Severity,
        at: Op | str,
        message: str,
        advice: str,
        also: Iterable[str] = (),
        step: int | None = None,
    ) -> Finding:
        where = at if isinstance(at, str) else at.path
        others = tuple(path for path in dict.fromkeys(also) if path != where)
        return Finding(self.name, severity, where, message, advice, others, step=step)
