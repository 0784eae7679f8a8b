"""What a check reports."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Finding:
    severity: Literal["fault", "warning"]
    code: str  # stable, for scripts; docs/runbook.md lists them
    problem: str
    remedy: str


def fault(code: str, problem: str, remedy: str) -> Finding:
    """Upwell is not doing its job, or its data is at risk."""
    return Finding("fault", code, problem, remedy)


def warning(code: str, problem: str, remedy: str) -> Finding:
    """Upwell works, but probably not as its owner means it to."""
    return Finding("warning", code, problem, remedy)


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # what they need is down, or denied

    @property
    def healthy(self) -> bool:
        return all(finding.severity != "fault" for finding in self.findings)
