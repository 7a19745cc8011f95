"""The public entry point of run-time leakage analysis: `trace` and `Tracing`."""

import os
from pathlib import Path
from typing import Any, Self

from truefold.checker.check import is_finding_silenced, map_ignore_comments_by_line
from truefold.checker.config import CheckerConfigCache
from truefold.checker.events import FitEvent, ScoreEvent, SourceLocation
from truefold.checker.leaks import CodeFinding, Leak, TrailStep, apply_leak_rules
from truefold.checker.loading import SkippedSource
from truefold.core.serialization import to_jsonable
from truefold.reports.mixins import BaseReportMixin
from truefold.tracing.interceptor import TraceInterceptor
from truefold.tracing.patch_targets import LibraryPatcher
from truefold.tracing.patching import PatchStack
from truefold.tracing.source_analysis.manual_operations import build_trace
from truefold.tracing.source_analysis.static_findings import find_static_leaks
from truefold.tracing.state import TraceState

_active_tracings: list["Tracing"] = []  # Only the last one has its patches installed.


class Tracing(BaseReportMixin):
    """A trace of running code, as returned by :func:`trace`.

    Use it as a context manager, or call :meth:`start` and :meth:`stop`. The attributes are set when
    the trace stops. A stopped trace can be started again, and its results then cover all traced code.
    Printing it shows the report.

    Attributes:
        findings (tuple): The leaks that affect a score. Each has a ``code``, ``severity``,
            ``message`` and ``fix``; the ``path``, ``cell`` and ``line`` where the leak starts; and a
            ``trail`` of the lines from there to the score. After a successful replay, ``impact``
            holds the score before and after the correction. ``pipeline`` holds the corrected code,
            or None if it could not be generated.
        unfollowed (tuple): The code that could not be traced, and that ``findings`` therefore does
            not cover. Each item has a ``path``, ``cell``, ``line`` and ``reason``.
        fits (int): The number of traced calls that fitted a model. A search or a cross-validation
            counts as one.
        scores (int): The number of traced scores.
        silenced (int): The number of findings suppressed by a ``# truefold: ignore`` comment or by
            the ``[tool.truefold]`` configuration.
    """

    view = "trace"

    def __init__(self, *, replay: bool = True) -> None:
        self.findings: tuple[CodeFinding, ...] = ()
        self.unfollowed: tuple[SkippedSource, ...] = ()
        self.fits = self.scores = self.silenced = 0
        self._replay = replay
        self._state = TraceState(keeps_copies=replay)
        self._interceptor = TraceInterceptor(self._state)
        self._patches = PatchStack(self._interceptor)

    def start(self) -> Self:
        """Start or resume tracing, and return this object.

        An enclosing trace is suspended until this one stops.
        """
        if self not in _active_tracings:
            for outer in _active_tracings[-1:]:
                outer._state.record_untraced_code(
                    None, "Code inside a nested trace is reported by that trace."
                )
                outer._remove_patches()
            _active_tracings.append(self)
            self._install_patches()
        return self

    def stop(self) -> Self:
        """Stop tracing, restore the patched libraries, set the attributes, and return this object."""
        return self._stop_tracing(self._replay)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._stop_tracing(self._replay and exception_type is not KeyboardInterrupt)

    def name(self, file: str, path: str, cell: int | None = None) -> None:
        """Set the location that findings show for compiled code.

        Args:
            file: The file name with which the code was compiled.
            path: The path to show.
            cell: The notebook cell number to show, or None for a script.
        """
        self._state.locations.display_names[file] = path, cell

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON-compatible data."""
        names = "findings", "unfollowed", "fits", "scores", "silenced"
        return to_jsonable({name: getattr(self, name) for name in names})

    def __repr__(self) -> str:
        return "<Tracing (running)>" if self in _active_tracings else super().__repr__()

    def _install_patches(self) -> None:
        with self._interceptor.capture_errors():
            LibraryPatcher(self._interceptor, self._patches).install_patches()
        self._interceptor.enable()

    def _remove_patches(self) -> None:
        self._interceptor.is_enabled = False
        self._patches.close()

    def _stop_tracing(self, replay: bool) -> Self:
        if self not in _active_tracings:
            return self
        was_innermost = self is _active_tracings[-1]
        _active_tracings.remove(self)
        self._remove_patches()
        try:
            with self._interceptor.capture_errors():
                self._collect_findings(replay)
            self.unfollowed = self._list_untraced_code()
        finally:
            if was_innermost and _active_tracings:
                _active_tracings[-1]._install_patches()
        return self

    def _collect_findings(self, replay: bool) -> None:
        """Apply the leak rules and set the attributes. With `replay`, also compute the corrected scores."""
        recording = self._state.recording
        recording.trace = trace = build_trace(self._state)
        static_leaks: list[tuple[CodeFinding, Leak]] = []
        with self._interceptor.capture_errors():  # An error in static analysis must not discard traced leaks.
            static_leaks = find_static_leaks(self._state, trace)
        recording.static_leaks = [leak for _, leak in static_leaks]
        traced_leaks = sorted(apply_leak_rules(trace), key=lambda entry: trace.get_index(entry[1].start))
        static_leaks.sort(key=lambda entry: (entry[0].cell or 0, entry[0].line or 0))
        leaks = [*static_leaks, *traced_leaks]
        configs = CheckerConfigCache()
        reported = [(finding, leak) for finding, leak in leaks if not self._is_ignored(finding, configs)]
        self.fits = len({recording.call_by_event[fit] for fit in trace.get_events(FitEvent)})
        self.scores, self.silenced = len(trace.get_events(ScoreEvent)), len(leaks) - len(reported)
        self.findings = tuple(finding for finding, _ in reported)
        if replay and reported:
            # Imported here because it loads the engine, which a program without leaks never needs.
            from truefold.tracing.replay.runner import replay_finding

            self.findings = tuple(replay_finding(finding, leak, recording) for finding, leak in reported)

    def _is_ignored(self, finding: CodeFinding, configs: CheckerConfigCache) -> bool:
        file = Path(os.path.abspath(finding.path or ""))
        ignored_codes = configs.get_config(file.parent).get_ignored_codes(file)
        return finding.code in ignored_codes or is_finding_silenced(finding, self._get_line_comment)

    def _get_line_comment(self, step: TrailStep) -> str:
        lines = self._state.locations.get_source_lines(
            SourceLocation(step.path, step.cell, step.line, step.code)
        )
        return map_ignore_comments_by_line("".join(lines)).get(step.line, "")

    def _list_untraced_code(self) -> tuple[SkippedSource, ...]:
        untraced = list(self._state.untraced)
        if self._state.tracker.has_overflowed:
            untraced.append(
                (None, "The tables exceeded the tracer's memory limit, so some were not tracked.")
            )
        if not self.scores:
            untraced.append((None, "No score was traced, and only leaks that affect a score are reported."))
        return tuple(
            SkippedSource(location.path, reason, location.cell, location.line)
            if location
            else SkippedSource("", reason)
            for location, reason in untraced
        )


def trace(*, replay: bool = True) -> Tracing:
    """Trace the code in a ``with`` block, and find the data leaks that affect its scores.

    The trace intercepts calls to scikit-learn, pandas, imbalanced-learn, XGBoost and LightGBM, and
    records which rows reach each fit and each score. The traced code gives the same results as
    without the trace. Calls in other threads or processes are not traced.

    Args:
        replay: Whether to recompute each affected score without its leaks when the block ends.
            This sets the ``impact`` and ``pipeline`` of the findings. It keeps copies of the data
            (up to 256 MB) and fits the models again; a score that is estimated to take more than
            60 seconds is skipped.

    Returns:
        A :class:`Tracing` context manager, whose attributes are set when the block ends.

    Example:
        .. code-block:: python

            with truefold.trace() as tracing:
                X_scaled = StandardScaler().fit_transform(X)
                cross_val_score(LogisticRegression(), X_scaled, y)

            print(tracing)
    """
    return Tracing(replay=replay)
