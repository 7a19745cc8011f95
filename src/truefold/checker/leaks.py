"""Apply the leakage rules to an event trace, and convert their results to findings."""

from collections.abc import Iterator
from dataclasses import dataclass

from truefold.checker import events
from truefold.checker.events import BestScoreEvent, Event, EventTrace, ScoreEvent, SourceLocation, SplitEvent
from truefold.core.discovery import import_submodules
from truefold.core.findings import Finding, Severity

_EVENT_ROLES: dict[type[Event], str] = {
    events.PreprocessingEvent: "preprocesses",
    events.ResampleEvent: "adds rows",
    events.WindowEvent: "reads other rows",
    events.TargetLeakEvent: "includes the target",
    events.SplitEvent: "splits",
    events.FitEvent: "fits",
    events.SelectionEvent: "selects",
    events.ScoreEvent: "scores",
    events.BestScoreEvent: "reports",
}


@dataclass(frozen=True)
class Leak:
    """The result of a rule: the event `start` biases the score of the event `end`."""

    severity: Severity
    message: str
    fix: str
    start: Event
    end: ScoreEvent | BestScoreEvent
    intermediate_events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class TrailStep:
    """One source line on the data-flow path from a leak to the score that it affects."""

    path: str
    cell: int | None
    line: int
    code: str
    role: str


@dataclass(frozen=True)
class CodeFinding(Finding):
    """A finding in source code. `path`, `cell` and `line` locate the start of the leak.

    Attributes:
        trail: The source lines on the data-flow path from the leak to the score.
        pipeline: The source code of a leakage-free pipeline if the tracer replayed the score, else None.
    """

    trail: tuple[TrailStep, ...] = ()
    pipeline: str | None = None


def list_rule_codes() -> list[str]:
    return [name.replace("_", "-") for name in import_submodules("truefold.checker.rules")]


def apply_leak_rules(trace: EventTrace) -> Iterator[tuple[CodeFinding, Leak]]:
    """Yield one finding for each rule and start location, with the most severe leak that starts there."""

    def get_sort_key(leak: Leak) -> tuple[int, int, int]:
        return list(Severity).index(leak.severity), trace.get_index(leak.start), trace.get_index(leak.end)

    rules = import_submodules("truefold.checker.rules").values()
    for code, rule in zip(list_rule_codes(), rules, strict=True):
        leaks_by_location: dict[SourceLocation, Leak] = {}
        for leak in sorted(rule.find_leaks(trace), key=get_sort_key):
            leaks_by_location.setdefault(leak.start.location, leak)
        for leak in leaks_by_location.values():
            yield _make_finding(code, leak, trace), leak


def _make_finding(code: str, leak: Leak, trace: EventTrace) -> CodeFinding:
    trail_events = {leak.start, *leak.intermediate_events, leak.end}
    if isinstance(leak.end, ScoreEvent):
        splits = sorted(leak.end.data.get_events(SplitEvent), key=trace.get_index)
        trail_events |= {leak.end.fit, *splits[-1:]}
    roles: dict[SourceLocation, dict[str, None]] = {}
    for event in sorted(trail_events, key=trace.get_index):
        roles.setdefault(event.location, {})[_EVENT_ROLES[type(event)]] = None
    start = leak.start.location
    return CodeFinding(
        code,
        leak.severity,
        leak.message,
        leak.fix,
        path=start.path,
        cell=start.cell,
        line=start.line,
        trail=tuple(TrailStep(*location, ", ".join(role_names)) for location, role_names in roles.items()),
    )
