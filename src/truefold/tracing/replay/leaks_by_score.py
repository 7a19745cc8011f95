"""Find all the leaks that affect one score, since a replay is valid only if it corrects every one."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path

from truefold.checker.events import (
    BestScoreEvent,
    Event,
    EventTrace,
    FitEvent,
    PreprocessingEvent,
    ResampleEvent,
    ScoreEvent,
    SelectionEvent,
    SelectionMethod,
)
from truefold.checker.interpreter.interpreter import analyze_program
from truefold.checker.leaks import Leak
from truefold.checker.loading import SOURCE_SUFFIXES, load_programs
from truefold.core.discovery import import_submodules
from truefold.core.findings import Severity
from truefold.estimators.user_code import is_user_file
from truefold.tracing.recording import RecordedCall, Recording
from truefold.tracing.replay.column_usage import iter_step_applications
from truefold.tracing.replay.errors import ReplayUnsupportedError
from truefold.tracing.replay.random_oversampling import is_random_sampling


def can_replay(leak: Leak) -> bool:
    """Return whether the replay can correct this type of leak."""
    source = leak.start
    if isinstance(source, FitEvent):
        return isinstance(leak.end, ScoreEvent) and not leak.end.is_held_out
    if isinstance(source, SelectionEvent):
        return source.method is SelectionMethod.SEARCH
    return isinstance(source, PreprocessingEvent | ResampleEvent | BestScoreEvent)


def format_event_location(event: Event) -> str:
    cell, line = event.location.cell, event.location.line
    return f"line {line}" if cell is None else f"cell {cell}, line {line}"


class LeaksByScore:
    """A cache of leaks, which applies the rules once to the trace and once to each source file."""

    def __init__(self) -> None:
        self._traced_leaks: list[Leak] | None = None
        self._static_leaks_by_path: dict[str, list[Leak]] = {}

    def find_leaks(self, call: RecordedCall, recording: Recording) -> list[Leak]:
        """Return the leaks that affect the score of `call`. Raise if an error cannot be replayed."""
        if self._traced_leaks is None:
            self._traced_leaks = [*_iter_leaks(recording.trace), *recording.static_leaks]
        leaks = [leak for leak in self._traced_leaks if recording.call_by_event.get(leak.end) is call]
        for leak in leaks:
            if leak.severity is Severity.ERROR and not can_replay(leak):
                raise ReplayUnsupportedError(
                    f"the leak on {format_event_location(leak.start)} also affects this score"
                )
        return leaks

    def require_no_untraced_leaks(
        self, sink: Event, corrected: Mapping[Event, RecordedCall], calls: list[RecordedCall]
    ) -> None:
        """Raise ReplayUnsupportedError if the source has a leak into `sink` that is not in `corrected`."""
        path = sink.location.path
        if path not in self._static_leaks_by_path:
            programs = (
                load_programs(path)[0]
                if Path(path).suffix in SOURCE_SUFFIXES and Path(path).is_file()
                else []
            )
            self._static_leaks_by_path[path] = [
                leak for cells in programs for leak in _iter_leaks(analyze_program(path, cells))
            ]
        class_names = {type(call.estimator).__name__ for call in corrected.values()}
        locations = {event.location[1:3] for event in corrected}
        estimator_lines = {
            line for call in corrected.values() for line in _iter_method_lines(type(call.estimator))
        }
        sampling_locations = [
            call.location[1:3]
            for call in corrected.values()
            if is_random_sampling(call) and call.location.path == path
        ]
        for leak in self._static_leaks_by_path[path]:
            source = leak.start
            is_same_score = leak.end.location[1:3] == sink.location[1:3]
            if not (is_same_score and isinstance(source, PreprocessingEvent | ResampleEvent)):
                continue
            # An unrecorded fill without groups usually had no missing values, and never uses `y`.
            is_fill = "fillna" in source.location.code and "groupby" not in source.location.code
            is_corrected = (
                source.name in class_names
                or source.location[1:3] in locations
                or source.location.line in estimator_lines
            )
            # Inverting the sampling proves that no duplicates remain, which also corrects a later `concat`.
            is_corrected |= isinstance(source, ResampleEvent) and any(
                location <= source.location[1:3] for location in sampling_locations
            )
            if not (is_fill or is_corrected or _is_no_op(source, calls)):
                raise ReplayUnsupportedError(
                    f"{source.name} on {format_event_location(source)} may also affect this score"
                )


def _is_no_op(step: Event, calls: list[RecordedCall]) -> bool:
    """Return whether `step` left its input unchanged, as an imputer does without missing values."""
    applications = [
        application
        for application in iter_step_applications(calls)
        if application.fit_call.location[1:3] == step.location[1:3]
    ]
    applications = [
        application for application in applications if type(application.step).__name__ == step.name
    ]
    return bool(applications) and all(
        application.output_table.equals(application.input_table) for application in applications
    )


def _iter_method_lines(cls: type) -> Iterator[int | None]:
    """Yield the line numbers of the methods of `cls` that are defined in user code."""
    for method in vars(cls).values():
        code = getattr(inspect.unwrap(method), "__code__", None)
        if code and is_user_file(code.co_filename):
            yield from (line for *_, line in code.co_lines())


def _iter_leaks(trace: EventTrace) -> Iterator[Leak]:
    for rule in import_submodules("truefold.checker.rules").values():
        yield from rule.find_leaks(trace)
