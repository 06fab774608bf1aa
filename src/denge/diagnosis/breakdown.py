"""The rule `non-finite`, over a run."""

from collections.abc import Iterator
from dataclasses import replace

from denge.analysis.run import NonFiniteSteps, RunSoFar
from denge.report.finding import Finding
from denge.rules.signal.non_finite import RULE

_ADVICE = (
    "Look in the batch of that step for missing values, and for a sample that is empty or masked entirely. "
    "To name the operation, run that batch through denge.check with weights from before it."
)


def find(so_far: RunSoFar) -> Iterator[Finding]:
    breakdown = so_far.breakdown
    if breakdown.step is None:
        return
    message, cause = _what_happened(breakdown), breakdown.reproduced
    severity = "error" if breakdown.fatal else "warning"
    finding = RULE.finding(severity, "", message, _ADVICE, step=breakdown.step)  # type: ignore[arg-type]
    if cause is not None:
        message += f" It happens again on a later batch, with the last finite weights. {cause.message}"
        finding = replace(finding, where=cause.where, message=message, advice=cause.advice)
    elif breakdown.tried:
        finding = replace(finding, message=f"{message} Another batch did not make the model do it again.")
    yield finding


def _what_happened(breakdown: NonFiniteSteps) -> str:
    if breakdown.loss_step is not None and breakdown.loss_step == breakdown.step:
        if breakdown.weights_step is not None:
            outcome = "and it has reached the weights"
        else:
            outcome = "and has been ever since" if breakdown.lasting else "but the weights were spared"
        return f"The training loss was NaN or infinite at step {breakdown.loss_step:,}, {outcome}."
    if breakdown.weights_step is not None:
        since = f" They were finite at step {breakdown.sound_step:,}." if breakdown.sound_step else ""
        return f"The weights hold NaN after step {breakdown.weights_step:,}.{since}"
    return (
        f"The validation loss has been NaN or infinite since step {breakdown.val_step:,}, though the weights "
        "are finite. The cause may also lie in a batch norm's running statistics."
    )
