"""The estimators and data behind the events of a trace, stored for the replay."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from truefold.checker.events import Event, EventTrace, SourceLocation
from truefold.checker.leaks import Leak
from truefold.tracing.lineage.fingerprints import TableFingerprint

TrainTestIndices = tuple[np.ndarray, np.ndarray]


@dataclass(eq=False)
class RecordedCall:
    """One outermost library call. Data fields are copies from call time, or None above the memory limit."""

    name: str  # The method or function: "fit_transform", "split", "cross_val_score", "f1_score".
    location: SourceLocation
    function: Any = None  # None for a method.
    estimator: Any = None  # An unfitted copy from before the fit; for "split", the splitter.
    X: Any = None  # For `train_test_split`, its first array.
    y: Any = None  # For a metric, the true values.
    arrays: tuple[Any, ...] = ()  # All the arrays of `train_test_split`.
    options: dict[str, Any] = field(default_factory=dict)  # The other arguments, by name.
    output: Any = None  # None for `fit` and `split`.
    row_ids: np.ndarray | None = None  # An id for each row of X, stable across calls.
    splits: list[TrainTestIndices] = field(default_factory=list)  # Of a split, search or cross-validation.
    fitted_by: "RecordedCall | None" = None  # For `transform`, `predict`, `score` and similar methods.
    predicted_by: "RecordedCall | None" = None  # For a metric: the call that made its predictions.
    predictions: Any = None  # For a metric: its input, which may be a column of the output, or thresholded.
    support: np.ndarray | None = None  # For a feature selector: its mask.
    best_score: float | None = None  # For a search.
    best_params: dict[str, Any] | None = None  # For a search.
    fill_statistic: str | None = None  # For `fillna`: "mean", "median" or "mode".
    sampled_row_ids: np.ndarray | None = None  # For `resample` and `sample`, if they duplicated rows.
    parent_tables: tuple[Any, ...] = ()  # For `resample` and `sample`: tables that X may be a subset of.
    fingerprint_ref: Callable[[], TableFingerprint | None] = lambda: None  # A weak reference, for X.
    elapsed_seconds: float = 0
    random_state: Any = None  # NumPy's global state before a fit or a cross-validation.


@dataclass
class Recording:
    """The events of a trace, and the calls that caused them."""

    trace: EventTrace = field(default_factory=EventTrace)
    calls: list[RecordedCall] = field(default_factory=list)  # In execution order.
    # A `BestScoreEvent` maps to its search. Events from arithmetic and most pandas operations have no call.
    call_by_event: dict[Event, RecordedCall] = field(default_factory=dict)
    static_leaks: list[Leak] = field(default_factory=list)  # Leaks whose source is not in `trace`.
