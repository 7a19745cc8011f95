"""The mutable state of a trace, which the hooks read and update."""

import copy
import pickle
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, Generic, NamedTuple, TypeVar

import joblib
import numpy as np
import pandas as pd
from scipy import sparse

from truefold.checker.events import (
    Event,
    EventT,
    FitEvent,
    PredictEvent,
    PreprocessingEvent,
    ResampleEvent,
    ScoreEvent,
    SelectionEvent,
    SourceLocation,
    SplitEvent,
    TrackedData,
)
from truefold.tracing.lineage.fingerprints import RowSet, TableFingerprint, is_polars, is_table
from truefold.tracing.lineage.heuristics import (
    detect_manual_preprocessing,
    find_duplicates_by_index,
    find_target_leaks,
)
from truefold.tracing.lineage.tables import Provenance, TrackedTable
from truefold.tracing.lineage.time_series import WindowTracker
from truefold.tracing.lineage.tracker import LineageTracker
from truefold.tracing.locations import FrameLocation, LocationResolver, is_user_class
from truefold.tracing.recording import RecordedCall, Recording, TrainTestIndices

T = TypeVar("T")
CallStack = tuple[FrameLocation, ...]
MAX_CALLS_PER_SITE = 100  # Traced calls for each call stack, which limits the cost of long loops.
_UNTRACED_POLARS_PATTERN = r"\bcol\(.*\.(shift|diff|rolling_\w+|median|backward_fill|interpolate)\("
_MAX_COPIED_BYTES = 256 << 20
_SMALL_COPY_BYTES = 1 << 18


class WeakIdentityMap(Generic[T]):
    """A mapping keyed by object identity, which neither modifies its keys nor keeps them alive."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref, T]] = {}

    def get(self, subject: Any) -> T | None:
        return self._entries[id(subject)][1] if id(subject) in self._entries else None

    def set(self, subject: Any, value: T) -> None:
        key, entries = id(subject), self._entries
        entries[key] = weakref.ref(subject, lambda _: entries.pop(key, None)), value

    def find_by_content(self, subject: Any) -> T | None:
        """Return the value of a recent key that `subject` is a copy of, such as a reloaded model."""
        candidates = [
            (ref(), value) for ref, value in list(self._entries.values()) if type(ref()) is type(subject)
        ]
        with suppress(Exception):  # Some objects cannot be pickled.
            for original, value in candidates[:-4:-1]:
                if joblib.hash(pickle.loads(pickle.dumps(original))) == joblib.hash(subject):
                    self.set(subject, value)
                    return value
        return None

    def discard(self, subject: Any) -> None:
        self._entries.pop(id(subject), None)


@dataclass
class InterceptedCall:
    """The arguments and call site of a patched call."""

    name: str
    subject: Any  # The function, or the method's `self`.
    arguments: dict[str, Any]  # By name, in signature order.
    location: SourceLocation
    call_stack: CallStack
    frame: FrameType
    splits: list[TrainTestIndices] = field(default_factory=list)  # From the first splitter inside the call.
    splitter: Any = None
    recorded_call: RecordedCall | None = None

    def get_leading_args(self, count: int) -> list[Any]:
        """Return the first `count` arguments, padded with None."""
        return [*self.arguments.values(), *[None] * count][:count]


@dataclass
class FitRecord:
    """The call that fitted an estimator, and the events that it caused."""

    call: RecordedCall
    fit_event: FitEvent | None = None
    preprocessing_event: PreprocessingEvent | None = None
    selection_event: SelectionEvent | None = None


@dataclass
class PredictionRecord:
    """A model's output, retained so that a later metric call can be matched to it."""

    event: PredictEvent
    fingerprint: TableFingerprint
    call: RecordedCall
    call_stack: CallStack
    is_cv: bool = False
    is_scored: bool = False


@dataclass
class ScoreRecord:
    event: ScoreEvent
    value: float | None
    call_stack: CallStack


class StatisticRecord(NamedTuple):
    """A pandas statistic of `source`, retained so that a later fill can be matched to it."""

    method: str
    value: Any
    source: Any
    location: SourceLocation
    is_grouped: bool

    @property
    def display_name(self) -> str:
        return f"{self.method} by group" if self.is_grouped else self.method


class TraceState:
    """Everything recorded so far. With `keeps_copies`, data and estimators are copied for the replay."""

    def __init__(self, *, keeps_copies: bool) -> None:
        self.events: list[Event] = []
        self.recording = Recording()
        self.locations = LocationResolver()
        self.executed_lines: set[FrameLocation] = set()  # Lines on the stack of a traced call.
        self.namespaces: dict[str, dict[str, Any]] = {}  # Globals, by file name.
        self.tracker = LineageTracker()
        self.windows = WindowTracker()
        self.fit_records = WeakIdentityMap[FitRecord]()
        self.matrices = WeakIdentityMap[tuple[TrackedTable, Any]]()  # (X, y) of each DMatrix or Dataset.
        self.statistics: deque[StatisticRecord] = deque(maxlen=64)
        self.predictions: deque[PredictionRecord] = deque(maxlen=64)
        self.unscored_predictions: dict[PredictEvent, CallStack] = {}
        self.inferred_metric_calls: dict[PredictEvent, RecordedCall] = {}  # Equivalents of manual formulas.
        self.scores: list[ScoreRecord] = []
        self.best_params_by_estimator: dict[str, list[dict[str, Any]]] = {}  # By estimator class name.
        self.is_training_by_rows: dict[RowSet, bool] = {}  # False for a test set.
        self.untraced: dict[tuple[SourceLocation | None, str], None] = {}  # Ordered (location, reason) set.
        self.keeps_copies = keeps_copies
        self._copied_bytes = 0
        self._max_copy_bytes = _MAX_COPIED_BYTES // 3  # The replay also needs the table's partitions.
        self._sampler_outputs: dict[Event, tuple[int, Provenance]] = {}  # Row count and row provenance.
        self._manual_splits: dict[Event, SplitEvent] = {}  # One for all manual slices of a sampler's output.
        self._failed_fit_lookups: set[tuple[SourceLocation, str]] = set()

    def add_event(self, event: EventT, call: RecordedCall | None = None) -> EventT:
        self.events.append(event)
        if call:
            self.recording.call_by_event[event] = call
        return event

    def record_untraced_code(self, location: SourceLocation | None, reason: str) -> None:
        """Record that the code at `location` was not traced for `reason`, for `Tracing.unfollowed`."""
        self.untraced[location, reason] = None

    def find_fit_record(self, model: Any, location: SourceLocation) -> FitRecord | None:
        """Return the fit record of `model` or of its original. If there is none, report it as untraced."""
        class_name = type(model).__name__
        fitted = self.fit_records.get(model)
        if not (fitted or (location, class_name) in self._failed_fit_lookups or is_user_class(type(model))):
            fitted = self.fit_records.find_by_content(model)
        if not fitted:
            self._failed_fit_lookups.add((location, class_name))
            self.record_untraced_code(location, f"The fit of {class_name} was not traced.")
        return fitted

    def track_table(self, data: Any, location: SourceLocation) -> TrackedTable | None:
        """Return the tracked table for `data`, registering it if it is new, or None if it is unreadable."""
        if not is_table(data):
            self.record_untraced_code(location, f"The rows of a {type(data).__name__} cannot be read.")
            return None
        if is_polars(data) and (
            line := self.locations.get_preceding_code(location).find_last_match(_UNTRACED_POLARS_PATTERN)
        ):
            self.record_untraced_code(line, "Polars expressions that read other rows are not traced.")
        table, unmatched_columns = self.tracker.resolve_table(data)
        if unmatched_columns is None:
            return table
        self._annotate_columns(table, location, detect_windows=bool(unmatched_columns.any()))
        return self.tracker.register(self._annotate_manual_resampling(table, location), data)

    def _annotate_columns(self, table: TrackedTable, location: SourceLocation, detect_windows: bool) -> None:
        """Add provenance for window features and manual preprocessing that the values reveal."""
        event_by_column: dict[int, Event] = (
            dict(self.windows.find_windows(table.fingerprint)) if detect_windows else {}
        )
        if not all(table.column_provenance):
            for name, line, columns in detect_manual_preprocessing(
                table.fingerprint, self.locations.get_preceding_code(location)
            ):
                if raw_columns := [column for column in columns if not table.column_provenance[column]]:
                    event_by_column |= dict.fromkeys(
                        raw_columns, self.add_event(PreprocessingEvent(line, name, table.rows))
                    )
        for column, event in event_by_column.items():
            table.column_provenance[column] |= {event}

    def _annotate_manual_resampling(self, table: TrackedTable, location: SourceLocation) -> TrackedTable:
        """Add provenance for rows that were duplicated manually, or sliced from a sampler's output."""
        is_copy = find_duplicates_by_index(table.fingerprint) if table.first_synthetic_id is None else None
        if not table.false_match_rate and len(table.rows) < 0.95 * len(table):
            is_copy = pd.Index(table.row_ids).duplicated()
        if is_copy is not None:
            return self.mark_synthetic_rows(
                table, is_copy, self.add_event(ResampleEvent(location, "Resampling above this line"))
            )
        for step in table.row_provenance & self._sampler_outputs.keys():
            output_row_count, output_provenance = self._sampler_outputs[step]
            if len(table) < output_row_count and table.row_provenance <= output_provenance:
                if step not in self._manual_splits:
                    self._manual_splits[step] = self.add_event(
                        SplitEvent(location, "an index", shuffled=False)
                    )
                return replace(table, row_provenance=table.row_provenance | {self._manual_splits[step]})
        return table

    def mark_synthetic_rows(
        self, table: TrackedTable, is_copy: np.ndarray, step: ResampleEvent
    ) -> TrackedTable:
        """Give the rows in `is_copy` new ids, so that their leak is attributed to `step` and not to a fit."""
        row_ids = table.row_ids.copy()
        row_ids[is_copy] = synthetic_ids = self.tracker.allocate_row_ids(int(is_copy.sum()))
        self._sampler_outputs[step] = len(table), table.row_provenance | {step}
        return replace(
            table,
            row_ids=row_ids,
            row_provenance=table.row_provenance | {step},
            first_synthetic_id=int(synthetic_ids[0]),
        )

    def record_target_leaks(self, table: TrackedTable, y: Any, location: SourceLocation) -> set[Event]:
        return set(map(self.add_event, find_target_leaks(table.fingerprint, y, location)))

    def record_call(
        self,
        invocation: InterceptedCall,
        table: TrackedTable | None = None,
        *,
        data_arg_count: int = 2,
        **fields: Any,
    ) -> RecordedCall:
        """Record `invocation` with `fields`. Arguments after the first `data_arg_count` become `options`."""
        call = invocation.recorded_call = RecordedCall(
            invocation.name, invocation.location, splits=invocation.splits, **fields
        )
        if table:
            call.fingerprint_ref = weakref.ref(table.fingerprint)
        if self.keeps_copies:
            call.X, call.y = self.copy_data(call.X), self.copy_data(call.y)
            call.row_ids = table.row_ids if table else None
            call.options = dict(list(invocation.arguments.items())[data_arg_count:])
            self.recording.calls.append(call)
        return call

    def copy_data(self, data: Any) -> Any:
        """Return a copy of `data`, or None if copies are disabled or would exceed the memory limit."""
        if not (self.keeps_copies and is_table(data)):
            return None
        byte_count = 8 * (
            data.nnz if sparse.issparse(data) else int(np.prod(getattr(data, "shape", 0) or len(data)))
        )
        if byte_count > self._max_copy_bytes or self._copied_bytes + byte_count > _MAX_COPIED_BYTES:
            # The replay would need this table, so later copies of its columns would be useless.
            self._max_copy_bytes = _SMALL_COPY_BYTES
            return None
        self._copied_bytes += byte_count
        return (
            data.copy()
            if isinstance(data, pd.DataFrame | pd.Series) or sparse.issparse(data)
            else copy.copy(data)
        )

    def make_score_event(
        self, location: SourceLocation, name: str, predict_event: PredictEvent, *, is_cv: bool = False
    ) -> ScoreEvent:
        """Return the `ScoreEvent` for scoring `predict_event`.

        In a manual loop over cross-validation folds, the splitter's name replaces `name`.
        """
        cv_splits = [split for split in predict_event.data.get_events(SplitEvent) if split.is_cv]
        if cv_splits and not is_cv:
            name = cv_splits[0].name
        return ScoreEvent(
            location,
            name,
            predict_event.fit,
            predict_event.data,
            is_cv or bool(cv_splits),
            is_test_score=self._is_test_set(predict_event.fit, predict_event.data),
        )

    def _is_test_set(self, fit: FitEvent, data: TrackedData) -> bool:
        rows, train_rows = data.rows, fit.data.rows
        assert isinstance(rows, RowSet) and isinstance(train_rows, RowSet)
        if not rows.has_overlap(train_rows):
            return True
        if rows in self.is_training_by_rows:
            return not self.is_training_by_rows[rows]
        if train_rows.is_subset(rows):
            return False
        # A sample of the training set, or most of the fitted rows, gives a training score.
        is_training = self.is_training_by_rows.get(train_rows) or 2 * len(rows) > len(train_rows)
        return not (rows.is_subset(train_rows) and is_training)
