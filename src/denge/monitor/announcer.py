"""Says each finding once, and remembers those that the run has since grown out of."""

import logging
from dataclasses import replace

from denge.report.finding import Finding

logger = logging.getLogger("denge")
_LEVELS = {"error": logging.ERROR, "warning": logging.WARNING, "note": logging.INFO}


class Announcer:
    def __init__(self, *, aloud: bool) -> None:
        self._aloud = aloud
        self._announced: dict[str, Finding] = {}

    def announce(self, findings: list[Finding], step: int) -> bool:
        """Says whether any was new."""
        before = len(self._announced)
        for finding in findings:
            if finding.rule not in self._announced:
                self._announced[finding.rule] = finding
                if self._aloud:
                    level = _LEVELS[finding.severity]
                    logger.log(level, "denge, step %s: %s", f"{step:,}", finding, extra={"finding": finding})
        return len(self._announced) > before

    def with_cleared(self, findings: list[Finding]) -> list[Finding]:
        """The findings, then a note for each that was announced but no longer holds."""
        standing = {rule for finding in findings for rule in (finding.rule, *finding.consequences)}
        if any(finding.severity == "error" for finding in findings):
            return findings  # a broken run hides its earlier faults, and has not outgrown them
        return findings + [
            replace(
                finding,
                severity="note",
                message=f"This no longer holds. When it was announced: {finding.message}",
                consequences=(),
            )
            for rule, finding in self._announced.items()
            if rule not in standing
        ]
