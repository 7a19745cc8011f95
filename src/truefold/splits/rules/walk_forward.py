"""Walk-forward cross-validation for rows that are ordered in time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from truefold.core import dataframes
from truefold.core.dataset import SampleMetadata
from truefold.core.errors import InputError
from truefold.core.folds import Fold
from truefold.core.formatting import format_count
from truefold.core.validation import validate_fraction, validate_integer
from truefold.io import find_column, to_times
from truefold.splits.base import Splitter

RowsOrDuration = int | str | timedelta | np.timedelta64  # a number of rows, or a duration such as "7D"


@dataclass(frozen=True, eq=False)
class WalkForward(Splitter):
    """Test on consecutive periods, each time training on earlier rows only.

    Boundaries fall between distinct times. Given groups, each fold tests on groups absent from its training.

    Args:
        time: Values or a column's name. By default, the `time` of `evaluate`, or else the row order.
        gap: Rows, or a duration such as "7D", left out before each test period.
        window: Rows, or a duration, to train on. By default the window grows.
        outcome_end: Values or a column's name, saying when each row's outcome was known.
            Rows whose outcome ends once the test period has started are not trained on.
        test_share: The fraction of the rows that all test periods cover together.
            By default the first training set is as large as one test period.
    """

    n_splits: int = 5
    time: Any = field(default=None, repr=False)
    gap: RowsOrDuration = 0
    window: RowsOrDuration | None = None
    outcome_end: Any = field(default=None, repr=False)
    test_share: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        validate_integer("The number of folds", self.n_splits, 1)
        parse_span("gap", self.gap)
        parse_span("window", self.window or 0)
        validate_integer("seed", self.seed, 0)
        if self.test_share is not None:
            validate_fraction("test_share", self.test_share)

    def generate_folds(self, metadata: SampleMetadata) -> Iterator[Fold]:
        time = np.arange(metadata.size) if metadata.time is None else metadata.time
        outcome_end = metadata.outcome_end
        if outcome_end is not None and (outcome_end.dtype.kind == "M") != (time.dtype.kind == "M"):
            raise InputError("outcome_end and time must both be dates, or both be numbers.")
        order = np.argsort(time, kind="stable")
        sorted_times = time[order]
        for fold_index, (start, stop) in enumerate(pairwise(self._find_boundaries(sorted_times))):
            train_stop = _find_earlier_index(sorted_times, start, parse_span("gap", self.gap))
            train_start = (
                _find_earlier_index(sorted_times, train_stop, parse_span("window", self.window))
                if self.window
                else 0
            )
            train, test = np.sort(order[train_start:train_stop]), np.sort(order[start:stop])
            if outcome_end is not None:
                train = train[outcome_end[train] < sorted_times[start]]
            if metadata.groups is not None:
                train, test = self._make_groups_disjoint(metadata.groups, train, test, fold_index)
            yield Fold.from_indices(metadata.size, train, test)

    def _find_boundaries(self, sorted_times: np.ndarray) -> list[int]:
        """Return the index into `sorted_times` of each test period's start, and of the last one's end."""
        change_indices = np.flatnonzero(sorted_times[1:] != sorted_times[:-1]) + 1
        if len(change_indices) < self.n_splits:
            times = format_count(len(change_indices) + 1, "distinct time")
            raise InputError(f"{times} cannot make {format_count(self.n_splits, 'walk-forward fold')}.")
        # The gap is subtracted from all rows, so that it does not consume the first training set.
        gap_row_count = _count_gap_rows(sorted_times, parse_span("gap", self.gap))
        test_row_count = (self.test_share or self.n_splits / (self.n_splits + 1)) * (
            len(sorted_times) - gap_row_count
        )
        boundaries, next_index = [], 0
        for remaining in range(self.n_splits, 0, -1):
            candidates = change_indices[next_index : len(change_indices) - remaining + 1]
            ideal_start = len(sorted_times) - test_row_count * remaining / self.n_splits
            next_index += int(np.abs(candidates - ideal_start).argmin()) + 1
            boundaries.append(int(change_indices[next_index - 1]))
        return [*boundaries, len(sorted_times)]

    def _make_groups_disjoint(
        self, groups: np.ndarray, train: np.ndarray, test: np.ndarray, fold_index: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `train` and `test` with no shared group. If few are new, hold out others in rotation."""
        shared_groups = np.intersect1d(groups[train], groups[test])
        if np.isin(groups[test], shared_groups).mean() > 0.5 and len(np.unique(groups[train])) > 1:
            cycle_length = min(len(shared_groups), max(self.n_splits, 3))
            held_out = np.random.default_rng(self.seed).permutation(shared_groups)[
                fold_index % cycle_length :: cycle_length
            ]
            train = train[~np.isin(groups[train], held_out)]
        return train, test[~np.isin(groups[test], groups[train])]

    def adjust_for_inner_cv(self, metadata: SampleMetadata) -> "WalkForward":
        """Return a splitter that starts later if the first training set has one time and cannot be split."""
        if (
            metadata.time is None
            or len(np.unique(metadata.time[next(self.generate_folds(metadata)).train])) != 1
        ):
            return self
        later_fraction = float(np.mean(metadata.time > np.unique(metadata.time)[1]))
        return replace(self, test_share=later_fraction) if later_fraction else self

    def resize(self, n_splits: int) -> "WalkForward":
        return replace(self, n_splits=n_splits, test_share=None)

    def describe(self, metadata: SampleMetadata) -> str:
        phrases = [format_count(self.n_splits, "walk-forward fold")]
        phrases += ["on unseen groups"] if metadata.groups is not None else []
        for name, span in (("gap", self.gap), ("window", self.window)):
            phrases += (
                [f"{name} {format_count(span, 'row') if isinstance(span, int) else span}"] if span else []
            )
        return ", ".join(phrases + (["purged"] if metadata.outcome_end is not None else []))

    def build_metadata(self, X: Any, y: Any, groups: Any) -> SampleMetadata:
        time, outcome_end = (_resolve_times(X, name, getattr(self, name)) for name in ("time", "outcome_end"))
        return replace(super().build_metadata(X, y, groups), time=time, outcome_end=outcome_end)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits


def _resolve_times(X: Any, parameter_name: str, source: Any) -> np.ndarray | None:
    """Return the validated times in `source`, which is values or the name of a column of `X`."""
    if source is None:
        return None
    if isinstance(source, str):
        source = dataframes.get_column(X, find_column(dataframes.get_column_names(X), source))
    times = to_times(source, parameter_name)
    if len(times) != (row_count := dataframes.count_rows(X)):
        raise InputError(f"{parameter_name} has {len(times):,} values for {row_count:,} rows: name a column.")
    if pd.isna(times).any():
        raise InputError(
            f"{parameter_name} is missing in row {pd.isna(times).argmax()}: every row needs one."
        )
    return times


def parse_span(name: str, value: Any) -> int | np.timedelta64:
    """Return the gap or window `value` as a row count or a duration. `name` is the parameter's name."""
    if isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    if not isinstance(value, str | timedelta | np.timedelta64):
        validate_integer(name, value, 0)
        return int(value)
    if isinstance(value, str) and re.search(r"\d\s*m\b", value):
        raise InputError(f"{name} {value!r} could be minutes or months: write it as in 30min or 90D.")
    try:
        duration = pd.Timedelta(_normalize_duration_units(value) if isinstance(value, str) else value)
    except ValueError:
        duration = pd.NaT
    if not duration >= pd.Timedelta(0):
        raise InputError(f"{name} must be a number of rows or a duration such as 7D or 12h, not {value!r}.")
    return duration.to_timedelta64()


def _normalize_duration_units(duration: str) -> str:
    """Return `duration` with days and weeks in the notation of pandas."""
    duration = re.sub(r"(?i)(?<![a-z])d(ays?)?\b", "D", duration)
    return re.sub(r"(?i)(?<![a-z])w(eeks?)?\b", "W", duration)


def _shift_time(time: Any, duration: np.timedelta64) -> Any:
    if not isinstance(time, np.datetime64):
        raise InputError("A gap or window given as a duration needs dates as the time; give it in rows.")
    return time + duration


def _count_gap_rows(sorted_times: np.ndarray, gap: int | np.timedelta64) -> int:
    """Return the number of rows that `gap` covers at the start of `sorted_times`."""
    row_count = (
        int(np.searchsorted(sorted_times, _shift_time(sorted_times[0], gap)))
        if isinstance(gap, np.timedelta64)
        else gap
    )
    if row_count >= len(sorted_times) - 1:
        raise InputError("The gap is as long as the data, which leaves nothing to train on.")
    return row_count


def _find_earlier_index(sorted_times: np.ndarray, index: int, span: int | np.timedelta64) -> int:
    """Return the last boundary between distinct times that is at least `span` before `index`."""
    if isinstance(span, np.timedelta64):
        return int(np.searchsorted(sorted_times, _shift_time(sorted_times[index], -span)))
    return int(np.searchsorted(sorted_times, sorted_times[max(index - span, 0)]))
