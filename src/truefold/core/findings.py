"""Findings about the validity of a score, and the measurements that accompany them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Severity(StrEnum):
    ERROR = "error"  # the score is inflated
    WARNING = "warning"  # it may be inflated, which only the user can decide
    NOTE = "note"


@dataclass(frozen=True)
class Impact:
    """The score with a leak (`before`) and without it (`after`), and the `interval` of the difference."""

    metric: str
    before: float
    after: float
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Finding:
    """A detected problem that may affect a score, with a suggested fix.

    `severity` is "error" (the score is inflated), "warning" (it may be, which only you can decide) or "note".
    `rows` are indices from 0, or file names. `path`, `cell` and `line` locate a leak in code.
    `fix_error` is the reason why the fix could not be evaluated, so that there is no corrected score.
    """

    code: str
    severity: Severity
    message: str
    fix: str
    columns: tuple[str, ...] = ()
    rows: tuple[int | str, ...] = ()
    path: str | None = None
    cell: int | None = None
    line: int | None = None
    impact: Impact | None = None
    evidence: tuple[dict[str, Any], ...] = field(default=(), compare=False)  # the cells of a few `rows`
    fix_error: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Advice:
    """The fixes behind the corrected score: `actions` as text, and `options` of `truefold evaluate`."""

    actions: tuple[str, ...]
    options: tuple[str, ...]


def sort_by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    order = list(Severity)
    return tuple(sorted(findings, key=lambda finding: order.index(finding.severity)))


@dataclass(frozen=True)
class ImportantFeatures:
    """Drop-column importance, measured with a small tree ensemble after suspected leaks are removed."""

    metric: str
    score: float  # with every feature
    score_without: dict[str, float]  # by the feature that is dropped, the most important first
    score_without_all: float | None  # with all of those dropped together, where that is lower still
