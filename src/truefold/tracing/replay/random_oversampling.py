"""Invert manual oversampling of classes: `resample` or `sample(replace=True)`, followed by `concat`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from truefold.tracing.lineage.fingerprints import compute_fingerprint
from truefold.tracing.lineage.heuristics import find_duplicates_by_index
from truefold.tracing.recording import RecordedCall
from truefold.tracing.replay.errors import ReplayUnsupportedError
from truefold.tracing.replay.oversampled import Oversampled
from truefold.tracing.replay.pipeline import SEED, is_seed
from truefold.tracing.replay.row_alignment import HashedTable, find_first_indices, stack_tables

_MAX_CLASSES = 100


class OversamplingInverse(NamedTuple):
    """The original rows in their original order, and the step that repeats the oversampling."""

    X: HashedTable
    y: HashedTable
    step: Oversampled
    sampling_calls: list[RecordedCall]


class _OversampledClass(NamedTuple):
    """A class whose rows are exactly the output of one sampling call, with or without its input."""

    sampling_call: RecordedCall
    rows: np.ndarray  # Indices in the oversampled table.
    sampled_table: HashedTable  # The same rows, with the columns of the sampling call.
    column_map: dict[int, int]  # The index in `sampled_table` of each unchanged column.
    keeps_originals: bool


def is_random_sampling(call: RecordedCall) -> bool:
    return call.name in ("resample", "sample")


def invert_oversampling(
    X: HashedTable, y: HashedTable, last_call: RecordedCall, calls: Sequence[RecordedCall]
) -> OversamplingInverse:
    """Return the original rows of the oversampled `X` and `y`, and the step that repeats the sampling.

    `X` and `y` must contain all rows of every class. The result is verified against the data in `calls`.
    """
    earlier, later = calls[calls.index(last_call) :: -1], calls[calls.index(last_call) + 1 :]
    sampling_calls = [
        call
        for call in (*earlier, *later)
        if call is last_call or (is_random_sampling(call) and _has_recorded_data(call))
    ]
    labels, matches = y.get_column(0), _match_classes(X, y, sampling_calls)
    classes = {label: oversampled for label, oversampled in matches.items() if oversampled}
    if len(matches) < 2 or len({oversampled.keeps_originals for oversampled in classes.values()}) != 1:
        raise ReplayUnsupportedError(
            f"the rows that were split are not whole classes as returned by {last_call.name}"
        )
    other_rows = np.flatnonzero(~labels.isin([*classes]))
    order = _restore_row_order(X.take_rows(other_rows) if len(other_rows) else None, [*classes.values()])
    originals, label_rows = X.take_rows(other_rows), [other_rows]
    for oversampled in classes.values():
        class_originals = _restore_original_rows(X.take_rows(oversampled.rows), oversampled)
        originals = stack_tables(originals, class_originals) if len(originals) else class_originals
        label_rows.append(np.full(len(class_originals), oversampled.rows[0]))
    y = y.take_rows(np.concatenate(label_rows)[order])
    majority_count, first_class = y.get_column(0).value_counts().max(), next(iter(classes.values()))
    ratios = {
        label: round(len(oversampled.rows) / majority_count, 4) for label, oversampled in classes.items()
    }
    seed: Any = first_class.sampling_call.options.get("random_state")
    step = Oversampled(None, ratios, first_class.keeps_originals, seed if is_seed(seed) else SEED)
    return OversamplingInverse(
        originals.take_rows(order), y, step, [oversampled.sampling_call for oversampled in classes.values()]
    )


def require_no_oversampling(X: HashedTable, y: HashedTable, calls: Sequence[RecordedCall]) -> None:
    """Raise ReplayUnsupportedError if `X` and `y` contain the output of a random sampling in `calls`."""
    sampling_calls = [call for call in calls if call.sampled_row_ids is not None and _has_recorded_data(call)]
    for oversampled in filter(None, _match_classes(X, y, sampling_calls).values() if sampling_calls else ()):
        raise ReplayUnsupportedError(
            f"the duplicates made by {oversampled.sampling_call.name} may also affect this score"
        )


def _has_recorded_data(sampling_call: RecordedCall) -> bool:
    return sampling_call.X is not None and sampling_call.output is not None


def _match_classes(
    X: HashedTable, y: HashedTable, sampling_calls: list[RecordedCall]
) -> dict[Any, _OversampledClass | None]:
    """Map each class label to the sampling that produced its rows, or to None."""
    labels = y.get_column(0)
    rows_by_label = (
        labels.groupby(labels).indices if y.width == 1 and labels.nunique() <= _MAX_CLASSES else {}
    )
    return {
        label: next(_iter_class_matches(X, rows, sampling_calls), None)
        for label, rows in rows_by_label.items()
    }


def _iter_class_matches(
    X: HashedTable, rows: np.ndarray, sampling_calls: list[RecordedCall]
) -> Iterator[_OversampledClass]:
    """Yield a match for each sampling call whose output equals these `rows` of `X`, in any order."""
    for sampling_call in sampling_calls:
        source, output = HashedTable(sampling_call.X), HashedTable(sampling_call.output)
        keeps_originals = len(rows) == len(source) + len(output)
        is_weighted = any(
            sampling_call.options.get(name) is not None for name in ("weights", "sample_weight")
        )
        if is_weighted or not (keeps_originals or len(rows) == len(output)):
            continue
        class_table = X.take_rows(rows)
        for sampled in (
            (stack_tables(source, output), stack_tables(output, source)) if keeps_originals else (output,)
        ):
            if not (column_map := _match_unchanged_columns(class_table, sampled)):
                continue
            keys = (
                class_table.take_columns([*column_map]).hash_rows(),
                sampled.take_columns([*column_map.values()]).hash_rows(),
            )
            indices = _match_unique_indices(*keys)
            if indices.min() < 0 or not np.ptp(keys[0]):
                continue
            # Duplicates of one row must still be equal in the manually modified columns.
            aligned = sampled.take_rows(indices)
            if _is_function_of_keys(class_table.hash_rows(), aligned.hash_rows()):
                yield _OversampledClass(sampling_call, rows, aligned, column_map, keeps_originals)


def _match_unchanged_columns(class_table: HashedTable, sampled: HashedTable) -> dict[int, int]:
    """Map each column index of `class_table` to the column of `sampled` with the same unordered values.

    If both tables have column names, the names must also be equal.
    """
    unmatched: dict[int, list[int]] = {}
    for column_index, key in enumerate(sampled.hash_columns_unordered()):
        unmatched.setdefault(key, []).append(column_index)
    column_map = {}
    for column_index, key in enumerate(class_table.hash_columns_unordered()):
        same_values = unmatched.get(key, [])
        same_name = [
            index for index in same_values if sampled.labels[index] == class_table.labels[column_index]
        ]
        has_names = class_table.has_column_names and sampled.has_column_names
        if candidates := same_name if has_names else same_values:
            column_map[column_index] = candidates[0]
            same_values.remove(candidates[0])
    return column_map


def _restore_original_rows(class_table: HashedTable, oversampled: _OversampledClass) -> HashedTable:
    """Return every input row of the sampling, including unsampled ones, with the model's columns."""
    source = HashedTable(oversampled.sampling_call.X)
    indices = find_first_indices(source.hash_rows(), oversampled.sampled_table.hash_rows())
    unsampled_rows = np.flatnonzero(indices < 0)
    if not len(unsampled_rows):
        return class_table.take_rows(indices)
    unsampled = source.take_rows(unsampled_rows)
    if len(oversampled.column_map) == class_table.width:
        cells = unsampled.take_columns([*oversampled.column_map.values()]).data
    else:
        cells = pd.DataFrame(
            {
                column_index: _rebuild_column(column_index, class_table, unsampled, oversampled)
                for column_index in range(class_table.width)
            }
        )
    indices[unsampled_rows] = len(class_table) + np.arange(len(unsampled_rows))
    return stack_tables(
        class_table, HashedTable(_cast_to_template_dtypes(class_table.data, cells))
    ).take_rows(indices)


def _rebuild_column(
    column_index: int, class_table: HashedTable, unsampled: HashedTable, oversampled: _OversampledClass
) -> pd.Series:
    """Return the values of column `column_index` of `class_table` for the `unsampled` rows.

    If the column was encoded after sampling, its mapping from a source column is inferred from the sampled
    rows and applied to `unsampled`.
    """
    if column_index in oversampled.column_map:
        return unsampled.get_column(oversampled.column_map[column_index])
    encoded_keys, candidates = class_table.take_columns([column_index]).hash_rows(), []
    for source_column in range(unsampled.width):
        sampled_keys = oversampled.sampled_table.take_columns([source_column]).hash_rows()
        rows = find_first_indices(unsampled.take_columns([source_column]).hash_rows(), sampled_keys)
        if rows.min() >= 0 and _is_function_of_keys(encoded_keys, sampled_keys):
            candidates.append(rows)
    if len({encoded_keys[rows].tobytes() for rows in candidates}) != 1:
        raise ReplayUnsupportedError(
            f"the data was modified manually after {oversampled.sampling_call.name}, which omitted some rows"
        )
    return class_table.get_column(column_index).iloc[candidates[0]].reset_index(drop=True)


def _cast_to_template_dtypes(template: Any, cells: Any) -> Any:
    if isinstance(template, pd.DataFrame):
        return pd.DataFrame(cells).set_axis(template.columns, axis=1).astype(template.dtypes)
    return cells.astype(template.dtype) if template.dtype.kind in "biuf" else cells


def _restore_row_order(other_rows: HashedTable | None, classes: list[_OversampledClass]) -> np.ndarray:
    """Return the permutation that sorts `other_rows` and the original rows of `classes` into source order.

    Raise ReplayUnsupportedError unless one table from before the sampling contains all these rows.
    """
    first_class = classes[0]
    source_keys = np.concatenate(
        [HashedTable(oversampled.sampling_call.X).hash_rows() for oversampled in classes]
    )
    for parent_table in sorted(map(HashedTable, first_class.sampling_call.parent_tables), key=len):
        indices = _match_unique_indices(source_keys, parent_table.hash_rows())
        if indices.min() < 0 or find_duplicates_by_index(compute_fingerprint(parent_table.data)) is not None:
            continue
        if other_rows is not None:
            remaining_rows = np.setdiff1d(np.arange(len(parent_table)), indices)
            other_indices = _locate_non_oversampled_rows(
                other_rows, parent_table.take_rows(remaining_rows), first_class
            )
            if other_indices.min() < 0:
                continue
            indices = np.concatenate([remaining_rows[other_indices], indices])
        return np.argsort(indices)
    raise ReplayUnsupportedError(
        f"the rows were not found in one table from before {first_class.sampling_call.name}"
    )


def _locate_non_oversampled_rows(
    other_rows: HashedTable, parent_table: HashedTable, oversampled: _OversampledClass
) -> np.ndarray:
    """Return the indices of `other_rows` in `parent_table`, or -1.

    Rows are matched by all unchanged columns, or else by those that are also unchanged in `other_rows`.
    """

    def locate_rows_by_columns(columns: dict[int, int]) -> np.ndarray:
        return _match_unique_indices(
            other_rows.take_columns([*columns]).hash_rows(),
            parent_table.take_columns([*columns.values()]).hash_rows(),
        )

    def is_unchanged(column: int, parent_column: int) -> bool:
        keys = (
            other_rows.take_columns([column]).hash_rows(),
            parent_table.take_columns([parent_column]).hash_rows(),
        )
        return oversampled.sampled_table.take_columns([parent_column]).has_distinct_rows and bool(
            np.isin(*keys).all()
        )

    if len(other_rows) > len(parent_table):
        return np.array([-1])
    if (indices := locate_rows_by_columns(oversampled.column_map)).min() >= 0:
        return indices
    unchanged = {
        column: parent_column
        for column, parent_column in oversampled.column_map.items()
        if is_unchanged(column, parent_column)
    }
    return locate_rows_by_columns(unchanged) if unchanged else indices


def _match_unique_indices(query_keys: np.ndarray, reference_keys: np.ndarray) -> np.ndarray:
    """Return a distinct reference index for each query key, or -1. Equal keys are matched in order."""
    query_index, reference_index = (
        pd.MultiIndex.from_arrays([keys, pd.Series(keys).groupby(keys).cumcount()])
        for keys in (query_keys, reference_keys)
    )
    return reference_index.get_indexer(query_index)


def _is_function_of_keys(values: np.ndarray, keys: np.ndarray) -> bool:
    return np.array_equal(values, values[find_first_indices(keys, keys)])
