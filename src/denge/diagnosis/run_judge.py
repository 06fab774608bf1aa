"""Applies the rules to a run so far, and folds their findings so that one cause gives one."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from denge._skipped import Skipped
from denge.analysis.run import AT_THE_START, RECENT_SAMPLES, RunSoFar
from denge.diagnosis import breakdown
from denge.diagnosis.catalogue import RULES, RUN_RULES
from denge.diagnosis.ignoring import Ignored
from denge.report.finding import SEVERITIES, Finding
from denge.rules.curves import diverging
from denge.rules.loop import update_size

# The signal rules' thresholds were set on fresh networks, and trained ones stray past them unharmed. So in
# a run a finding must last, and the loss must bear it out: this share of an untrained model's is left.
STUCK = 0.9
STUCK_WITH_DEAD_UNITS = 0.5
FEWEST_STEPS, FEWEST_STEPS_WHILE_RUNNING = 5, 100
_CAUSES_OF_DIVERGENCE = ("input-scale", "exploding-signal", "exploding-gradient")
_SLOW_LEARNING = ("update-size", "underfitting")


def judge_run(so_far: RunSoFar, ignored: Ignored) -> tuple[list[Finding], list[Skipped]]:
    results = [result for rule in RUN_RULES for result in rule.find_in_run(so_far)]
    found = [result for result in results if isinstance(result, Finding)]
    diverged = [finding for finding in found if finding.rule == diverging.RULE.name]
    signal = list(_lasting_signal_findings(so_far))
    innate = [finding for finding in signal if (finding.step or 0) <= AT_THE_START]
    ordered = [
        *(_causes_at_the_start(so_far) if diverged or so_far.breakdown.fatal else innate),
        *diverged,
        *breakdown.find(so_far),
        *(finding for finding in found if finding.rule == update_size.RULE.name),
        *signal,
        *found,
    ]
    findings = _fold([finding for finding in ordered if finding not in ignored], so_far.breakdown.fatal)
    skipped = [result for result in results if isinstance(result, Skipped)]
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)), skipped


def _lasting_signal_findings(so_far: RunSoFar) -> Iterator[Finding]:
    if not so_far.samples:
        return
    for latest in so_far.samples[-1].findings:
        sightings = [next((f for f in s.findings if f.rule == latest.rule), None) for s in so_far.samples]
        streak = [finding for finding in takewhile(bool, reversed(sightings)) if finding]
        patient = not so_far.finished and latest.severity != "error"
        early = so_far.steps < (FEWEST_STEPS_WHILE_RUNNING if patient else FEWEST_STEPS)
        if len(streak) < RECENT_SAMPLES or early or not _borne_out(so_far, latest):
            continue
        first = streak[-1]
        if (first.step or 0) <= AT_THE_START:
            yield first
        else:
            advice = (
                "Training did this, most often through too high a learning rate. Go back to weights from "
                f"before that step, and lower it. To mend these weights instead: {latest.advice}"
            )
            yield replace(latest, step=first.step, advice=advice)


def _borne_out(so_far: RunSoFar, finding: Finding) -> bool:
    if finding.rule == "dead-units":
        return so_far.left is None or so_far.left > STUCK_WITH_DEAD_UNITS
    if so_far.warming_up and finding.severity != "error":  # the loss has had no chance to fall
        return False
    return so_far.left is not None and so_far.left > STUCK


def _causes_at_the_start(so_far: RunSoFar) -> list[Finding]:
    first = [sample for sample in so_far.samples[:1] if sample.step <= AT_THE_START and not sample.trained]
    return [
        finding for sample in first for finding in sample.findings if finding.rule in _CAUSES_OF_DIVERGENCE
    ]


def _fold(findings: list[Finding], broke_down: bool) -> list[Finding]:
    """A finding absorbs the later ones that it, or one of those it absorbed, explains."""
    kept: list[Finding] = []
    causes: dict[str, int] = {}
    for finding in findings:
        position = causes.get(finding.rule)
        if position is None:
            position = len(kept)
            kept.append(finding)
        elif finding.rule not in (kept[position].rule, *kept[position].consequences):
            kept[position] = _absorb(kept[position], finding)
        causes = dict.fromkeys((finding.rule, *_explained(finding, broke_down)), position) | causes
    return kept


def _explained(finding: Finding, broke_down: bool) -> tuple[str, ...]:
    rule = RULES[finding.rule]
    if rule in RUN_RULES:
        return rule.explains
    if rule.name == "non-finite":
        return (*rule.explains, *_SLOW_LEARNING, "overfitting") if broke_down else ()
    fatal = ("diverging", "non-finite") if rule.name in _CAUSES_OF_DIVERGENCE else ()
    return (*rule.explains, *_SLOW_LEARNING, *fatal)


def _absorb(cause: Finding, effect: Finding) -> Finding:
    # When the run broke down is worth knowing, whatever the cause.
    fatal = effect.rule in ("diverging", "non-finite") and not {"diverging", "non-finite"} & {
        cause.rule,
        *cause.consequences,
    }
    return replace(
        cause,
        severity=min(cause.severity, effect.severity, key=SEVERITIES.index),
        message=f"{cause.message} {effect.message}" if fatal else cause.message,
        consequences=(*cause.consequences, effect.rule),
    )
