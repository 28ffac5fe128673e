"""fix.json: every problem, every cure that was tried, and its counts and results."""

from __future__ import annotations

import json
from typing import Any

from xlalog.model.finding import Finding
from xlalog.model.fix import Attempt, Fix, Problem

_VERSION = 1


def render(fix: Fix) -> str:
    return json.dumps(to_dict(fix), indent=2) + "\n"


def to_dict(fix: Fix) -> dict[str, Any]:
    return {
        "format": "xlalog-fix",
        "version": _VERSION,
        "headline": fix.headline,
        "patch": fix.patch,
        "device": fix.device,
        "steps": fix.steps,
        "steps_before": fix.steps_before,
        "runs": fix.runs,
        "stopped": fix.stopped and {"why": fix.stopped.value, "detail": fix.stop_detail},
        "before": fix.before._asdict(),
        "after": fix.after._asdict(),
        "problems": [_problem(problem) for problem in fix.problems],
    }


def _problem(problem: Problem) -> dict[str, Any]:
    return {
        "status": problem.status.value,
        "file": problem.file,
        "line": problem.line,
        "source": problem.finding.source,
        **_finding(problem.finding),
        "remains": problem.remains and _finding(problem.remains),
        "cures": [_attempt(attempt) for attempt in problem.attempts],
        "withheld": list(problem.withheld),
    }


def _finding(finding: Finding) -> dict[str, Any]:
    reason = finding.reason and str(finding.reason)
    return {"kind": str(finding.kind), "reason": reason, "message": finding.message}


def _attempt(attempt: Attempt) -> dict[str, Any]:
    return {
        "id": attempt.cure,
        "change": attempt.change,
        "lines": list(attempt.lines),
        "keeps_results": attempt.keeps_results,
        "outcome": attempt.ending.value,
        "detail": attempt.detail,
        "before": attempt.before._asdict(),
        "after": attempt.after and attempt.after._asdict(),
        "results": attempt.results and attempt.results.as_json(),
    }
