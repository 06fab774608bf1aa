"""Applies the rules, and folds their findings so that one cause gives one."""

from collections.abc import Iterable
from dataclasses import replace

from denge._skipped import Skipped
from denge.analysis.facts import Facts
from denge.diagnosis.catalogue import BATCH_RULES, RULES
from denge.diagnosis.ignoring import Ignored
from denge.probe.measurements import Measurements
from denge.report.finding import SEVERITIES, Finding
from denge.rule_support.rule import Rule


def judge(
    measured: Measurements, ignored: Ignored, rules: Iterable[Rule] = BATCH_RULES
) -> tuple[list[Finding], list[Skipped]]:
    facts = Facts(measured)
    results: list[Finding | Skipped] = []
    for rule in rules:
        if rule.find_symptoms and not any(map(_breaks_signal, results)):
            results += rule.find_symptoms(facts)
        results += rule.find(facts)
    findings = _fold([result for result in results if isinstance(result, Finding)])
    kept = _merge([finding for finding in findings if finding not in ignored])
    skipped = [*measured.skipped, *(result for result in results if isinstance(result, Skipped))]
    return sorted(kept, key=lambda finding: SEVERITIES.index(finding.severity)), skipped


def _breaks_signal(result: Finding | Skipped) -> bool:
    if isinstance(result, Skipped) or result.severity == "note":
        return False
    return "vanishing-gradient" in RULES[result.rule].explains


def _fold(findings: list[Finding]) -> list[Finding]:
    """A finding absorbs the later ones that it explains, and is as severe as the worst of them."""
    kept: list[Finding] = []
    causes: dict[str, int] = {}
    for finding in findings:
        position = causes.get(finding.rule)
        if position is None or kept[position].rule == finding.rule:
            if finding.severity != "note":
                causes = dict.fromkeys(RULES[finding.rule].explains, len(kept)) | causes
            kept.append(finding)
        elif finding.severity != "note":
            cause = kept[position]
            consequences = tuple(dict.fromkeys((*cause.consequences, finding.rule)))
            severity = min(cause.severity, finding.severity, key=SEVERITIES.index)
            kept[position] = replace(cause, severity=severity, consequences=consequences)
    return kept


def _merge(findings: list[Finding]) -> list[Finding]:
    """The same mistake in twenty blocks is one finding, at the first of its worst places."""
    by_rule: dict[str, list[Finding]] = {}
    for finding in findings:
        by_rule.setdefault(finding.rule, []).append(finding)
    merged = []
    for same in by_rule.values():
        lead = min(same, key=lambda finding: SEVERITIES.index(finding.severity))
        alike = [finding for finding in same if (finding.severity == "note") == (lead.severity == "note")]
        paths = dict.fromkeys(path for finding in alike for path in (finding.where, *finding.also))
        merged.append(replace(lead, also=tuple(path for path in paths if path != lead.where)))
    return merged
