"""Match output rows between runs, even if the function sorts, drops, adds or reindexes rows."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, Protocol

import numpy as np
import pandas as pd

from truefold.audits.features.comparison import (
    IndexLevel,
    ReferenceColumn,
    ValueEncoder,
    get_levels_and_columns,
)
from truefold.audits.features.perturbation import TablePerturber
from truefold.core.errors import InputError
from truefold.io import to_times

SeriesByKey = dict[Any, pd.Series]
_UNMATCHED_ROWS_MESSAGE = (
    "The function drops or reorders rows and returns no column that identifies them, so a lead cannot be "
    "distinguished from a lag: keep the index, or return the time column and any id column."
)


class RowMatcher(Protocol):
    """Locates the rows of the reference output (the output for the original table) in another output."""

    keys: list[Any]
    source_rows: np.ndarray  # the input row of each reference row, or -1 if there is none
    time_indices: np.ndarray

    def locate_rows(self, output: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        """Return the position of each reference row in `output`, the result for the input `rows`, or -1."""


class KeyRowMatcher:
    """Matches rows by their index, time or id columns."""

    def __init__(
        self,
        perturber: TablePerturber,
        reference: pd.DataFrame,
        keys: list[Any],
        row_mapping: tuple[np.ndarray, ...],
    ):
        self.keys, (self.source_rows, self.time_indices) = keys, row_mapping
        self._has_default_index = perturber.has_default_index and keys == [IndexLevel(0)]
        self._input_row_count, outputs = len(perturber.frame), get_levels_and_columns(reference)
        self._encoders = {key: ValueEncoder(outputs[key]) for key in keys}
        self._row_ids = pd.Index(
            _compute_row_ids([encoder.codes for encoder in self._encoders.values()], len(reference))
        )

    def locate_rows(self, output: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        if self._has_default_index and self._row_ids.size == len(self._encoders[IndexLevel(0)].values):
            positions = np.full(self._input_row_count, -1)
            positions[rows[output.index]] = np.arange(len(output))
            return positions[self.source_rows]
        outputs = (
            {IndexLevel(0): pd.Series(rows[output.index])}
            if self._has_default_index
            else get_levels_and_columns(output)
        )
        codes = [encoder.encode_column(outputs[key]) for key, encoder in self._encoders.items()]
        positions = np.full(len(self._row_ids) + 1, -1)
        positions[self._row_ids.get_indexer(_compute_row_ids(codes, len(output)))] = np.arange(len(output))
        return positions[:-1]


class PositionalRowMatcher:
    """Matches rows by position, given one output row per input row in the order of `sort_keys`."""

    def __init__(self, perturber: TablePerturber, sort_keys: list[np.ndarray], keys: list[Any]) -> None:
        self.keys, self._sort_keys = keys, sort_keys
        self.source_rows = self._sort_rows(perturber.all_rows)
        self.time_indices = perturber.timeline.time_indices[self.source_rows]

    def locate_rows(self, output: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        if len(output) != len(rows):
            raise InputError(_UNMATCHED_ROWS_MESSAGE)
        positions = np.full(len(self.source_rows), -1)
        positions[self._sort_rows(rows)] = np.arange(len(rows))
        return positions[self.source_rows]

    def _sort_rows(self, rows: np.ndarray) -> np.ndarray:
        return (
            rows[np.lexsort([sort_key[rows] for sort_key in reversed(self._sort_keys)])]
            if self._sort_keys
            else rows
        )


def infer_row_matcher(
    perturber: TablePerturber,
    reference: pd.DataFrame,
    time: Any,
    delayed_columns: Collection[str],
    run: Callable[[Any], pd.DataFrame | None],
) -> RowMatcher:
    """Return a matcher for the function's output. `delayed_columns` are perturbed, so they cannot be keys."""
    inputs, outputs = get_levels_and_columns(perturber.frame), get_levels_and_columns(reference)
    if not _is_index_preserved(perturber, reference, run):
        outputs.pop(IndexLevel(0), None)
        if isinstance(time, IndexLevel) and time not in outputs:  # `reset_index` has made it a column
            time = "index"
    shared_keys = [
        name for name in outputs if name in inputs and name not in delayed_columns and name != time
    ]
    shared_keys.sort(key=lambda name: (not isinstance(name, IndexLevel), inputs[name].dtype.kind == "f"))
    levels = [name for name in shared_keys if isinstance(name, IndexLevel)]
    matcher = _match_by_keys(perturber, reference, inputs, outputs, levels, None) if levels else None
    matcher = matcher or _match_by_keys(perturber, reference, inputs, outputs, shared_keys, time)
    if matcher is None and len(reference) != len(perturber.frame):  # the time may have a new name
        dates = [name for name in outputs if outputs[name].dtype.kind == "M"]
        matcher = (
            _match_by_keys(perturber, reference, inputs, outputs, shared_keys, dates[0])
            if len(dates) == 1
            else None
        )
    return matcher or _match_by_position(perturber, reference, delayed_columns, run)


def _is_index_preserved(
    perturber: TablePerturber, reference: pd.DataFrame, run: Callable[[Any], pd.DataFrame | None]
) -> bool:
    """Return whether the output keeps the input's index. An integer index is tested by offsetting it."""
    if reference.index.names != [None] or reference.index.dtype.kind not in "iu":
        return True
    index = perturber.frame.index
    if not isinstance(perturber.table, pd.DataFrame) or index.names != [None] or index.dtype.kind not in "iu":
        return False
    offset = abs(int(index.min())) + len(index) + len(reference)
    output = run(perturber.table.copy().set_axis(index + offset))
    if output is None or output.index.dtype.kind not in "iu":
        return False
    return bool(len(output) and output.index.isin(index + offset).all() and output.index.max() >= offset)


def _match_by_keys(
    perturber: TablePerturber,
    reference: pd.DataFrame,
    inputs: SeriesByKey,
    outputs: SeriesByKey,
    shared_keys: list[Any],
    time: Any,
) -> KeyRowMatcher | None:
    """Return a matcher on `time` and the `shared_keys` that the function leaves unchanged, or None."""
    timeline, time_indices, keys = perturber.timeline, None, []
    input_hashes, output_hashes = (
        np.zeros(len(perturber.frame), np.uint64),
        np.zeros(len(reference), np.uint64),
    )
    if time in outputs and (times := _try_parse_times(outputs[time], timeline.has_dates)) is not None:
        time_indices, keys = np.searchsorted(timeline.times, times, "right") - 1, [time]
        input_hashes, output_hashes = (
            _combine_hashes(input_hashes, timeline.time_indices),
            _combine_hashes(output_hashes, np.where(timeline.times[time_indices] == times, time_indices, -1)),
        )
    for name in shared_keys:
        if pd.Index(input_hashes).is_unique:
            break
        encoder = ValueEncoder(inputs[name])
        codes = encoder.encode_column(outputs[name])
        refined = _combine_hashes(input_hashes, encoder.codes), _combine_hashes(output_hashes, codes)
        is_unchanged = (
            _test_membership(refined[1], refined[0]).sum()
            == _test_membership(output_hashes, input_hashes).sum()
        )
        # Rows that were added to complete a grid have existing ids in new combinations.
        is_grid = (
            keys
            and len(output_hashes) > len(input_hashes)
            and codes.min() >= 0
            and inputs[name].dtype.kind != "f"
        )
        if is_unchanged or (is_grid and _test_membership(refined[0], refined[1]).all()):
            (input_hashes, output_hashes), keys = refined, [*keys, name]
    is_unique = ~pd.Index(input_hashes).duplicated(keep=False)
    source_rows = np.append(perturber.all_rows[is_unique], -1)[
        pd.Index(input_hashes[is_unique]).get_indexer(output_hashes)
    ]
    if time_indices is None:
        is_identified = keys and source_rows.min() >= 0
        return (
            KeyRowMatcher(perturber, reference, keys, (source_rows, timeline.time_indices[source_rows]))
            if is_identified
            else None
        )
    if np.array_equal(input_hashes, output_hashes) and not timeline.is_sorted:
        source_rows = perturber.all_rows
    return KeyRowMatcher(perturber, reference, keys, (source_rows, time_indices))


def _match_by_position(
    perturber: TablePerturber,
    reference: pd.DataFrame,
    delayed_columns: Collection[str],
    run: Callable[[Any], pd.DataFrame | None],
) -> PositionalRowMatcher:
    """Return the positional matcher that agrees best with the output for a truncated table."""
    if len(reference) != len(perturber.frame):
        raise InputError(_UNMATCHED_ROWS_MESSAGE)
    timeline = perturber.timeline
    rows = np.flatnonzero(timeline.time_indices <= timeline.last_index * 3 // 4)
    output = run(perturber.make_variant(rows, {}))
    matchers = _iter_positional_matchers(perturber, delayed_columns)
    if output is None or output.shape != (len(rows), reference.shape[1]) or set(output) != set(reference):
        return next(matchers)
    columns = {name: ReferenceColumn(reference[name]) for name in reference}

    def compute_agreement(matcher: PositionalRowMatcher) -> list[float]:
        positions = matcher.locate_rows(output, rows)
        matched = np.flatnonzero(positions >= 0)[:: 1 + len(rows) // 5000]
        return [
            1 - column.detect_changes(matched, output[name].iloc[positions[matched]]).mean()
            for name, column in columns.items()
        ]

    best, agreements = max(
        ((matcher, compute_agreement(matcher)) for matcher in matchers), key=lambda pair: sum(pair[1])
    )
    for name, agreement in zip(columns, agreements, strict=True):
        values = output[name].dropna()
        is_distinctive = values.dtype.kind == "f" and values.nunique() > max(20, len(rows) / 2)
        if (
            max(agreements) < 0.5 > agreement
            and is_distinctive
            and (values * 2 % 1).any()
            and values.isin(reference[name]).all()
        ):
            # The output has the same values, but in none of the orders that were tried.
            raise InputError(_UNMATCHED_ROWS_MESSAGE)
    return best


def _iter_positional_matchers(
    perturber: TablePerturber, delayed_columns: Collection[str]
) -> Iterator[PositionalRowMatcher]:
    time_indices = perturber.timeline.time_indices
    for sort_keys in ([], [time_indices], [-time_indices]):
        yield PositionalRowMatcher(perturber, sort_keys, [])
    for name, column in perturber.columns.items():
        if (
            name not in delayed_columns
            and not column.has_fractions
            and 1 < len(column.representative_rows) <= len(time_indices) / 2
        ):
            values = perturber.frame[name]
            sort_key = pd.factorize(values.astype(str) if values.dtype == object else values, sort=True)[0]
            yield PositionalRowMatcher(perturber, [sort_key, time_indices], [name])
            yield PositionalRowMatcher(perturber, [time_indices, sort_key], [name])


def _try_parse_times(column: pd.Series, expect_dates: bool) -> np.ndarray | None:
    try:
        times = to_times(column, "time")
    except InputError:
        return None
    return times if (times.dtype.kind == "M") == expect_dates and not pd.isna(times).any() else None


def _combine_hashes(hashes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(hashes + codes.astype(np.uint64) + np.uint64(3))


def _test_membership(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    return pd.Index(values).isin(others)


def _compute_row_ids(codes: list[np.ndarray], row_count: int) -> np.ndarray:
    """Return a hash for each row. Rows with equal keys are distinguished by their order."""
    ids = np.zeros(row_count, np.uint64)
    for key_codes in codes:
        ids = _combine_hashes(ids, key_codes)
    if pd.Index(ids).is_unique:
        return ids
    occurrences = pd.Series(ids).groupby(ids).cumcount().to_numpy()
    return np.where(occurrences > 0, _combine_hashes(ids, occurrences), ids)
