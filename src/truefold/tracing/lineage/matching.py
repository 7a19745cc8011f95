"""Match the rows of a new table to a tracked table, without being misled by natural duplicates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from truefold.tracing.lineage.fingerprints import (
    TableFingerprint,
    compute_chance_threshold,
    decode_cells,
    make_spaced_indices,
)
from truefold.tracing.lineage.tables import EMPTY_PROVENANCE, PartitionIndices, Provenance, TrackedTable

ABSENT, AMBIGUOUS = -1, -2
_MIN_ROWS = 5  # With fewer rows, the same order could occur by chance.
_SAMPLE_SIZE = 64
_MAX_SEARCH_CELLS = 1 << 21


@dataclass(eq=False)
class TableMatch:
    """The rows and columns that a new table shares with `source`."""

    source: TrackedTable
    source_rows: np.ndarray  # For each new row: its index in `source`, ABSENT or AMBIGUOUS.
    new_columns: np.ndarray  # Indices of the matched columns in the new table.
    source_columns: np.ndarray  # Indices of the same columns in `source`.
    splits: Provenance = EMPTY_PROVENANCE
    false_match_rate: float = 0
    has_same_row_order: bool = False

    @cached_property
    def is_matched(self) -> np.ndarray:
        return self.source_rows != ABSENT

    @property
    def sort_key(self) -> tuple[int, ...]:
        """The key that orders matches, primarily by the number of matched cells.

        Ties are broken in favor of the source with fewer column events, which avoids false positives.
        """
        cell_count = int(np.count_nonzero(self.is_matched)) * len(self.new_columns)
        has_all_columns = len(self.new_columns) == self.source.fingerprint.width
        return cell_count, len(self.splits), has_all_columns, -len(self.source.column_events)


def match_same_rows(new: TableFingerprint, source: TrackedTable) -> TableMatch | None:
    """Match `new` if it has the rows of `source` in the same order."""
    old = source.fingerprint
    if len(new) == len(old) >= _MIN_ROWS and (column_pair := _find_shared_columns(new, old)):
        return TableMatch(source, _get_cached_range(len(new)), *column_pair, has_same_row_order=True)
    return None


def match_by_position(
    new: TableFingerprint, source: TrackedTable, partitions: list[PartitionIndices]
) -> TableMatch | None:
    """Match the rows of `new` to `source` at candidate row indices, or return None.

    The candidates are each of `partitions`, all rows in order, equal index labels, the first rows and the
    last rows.
    """
    old = source.fingerprint
    for partition in partitions:
        if partition.source_length == len(old) and (
            column_pair := _match_columns_at_rows(new, old, partition.indices)
        ):
            return TableMatch(source, partition.indices, *column_pair, frozenset({partition.split}))
    if not _MIN_ROWS <= len(new) <= len(old):
        return None
    if match := match_same_rows(new, source):
        return match
    for indices in _iter_candidate_indices(new, old):
        if column_pair := _match_columns_at_rows(new, old, indices):
            return TableMatch(source, indices, *column_pair)
    return None


def _iter_candidate_indices(new: TableFingerprint, old: TableFingerprint) -> Iterator[np.ndarray]:
    if not new.has_same_index(old) and (label_indices := align_by_index(new.index, old.index)) is not None:
        yield label_indices
    if len(new) < len(old):
        yield _get_cached_range(len(old))[: len(new)]
        yield _get_cached_range(len(old))[-len(new) :]


def _match_columns_at_rows(
    new: TableFingerprint, old: TableFingerprint, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    sample_rows = make_spaced_indices(len(new), _SAMPLE_SIZE)
    new_sample = TableFingerprint(new.cells[sample_rows])
    old_sample = TableFingerprint(old.cells[indices[sample_rows]])
    if new_sample.key != old_sample.key and new_sample.varying_column_hashes.isdisjoint(
        old_sample.varying_column_hashes
    ):
        return None
    return _find_shared_columns(new, TableFingerprint(old.cells[indices]))


@lru_cache(maxsize=8)
def _get_cached_range(length: int) -> np.ndarray:
    return np.arange(length)


def align_by_index(new: pd.Index | None, old: pd.Index | None) -> np.ndarray | None:
    """Return the position in `old` of each label of `new`, or None unless all are found unambiguously."""
    if new is None or old is None or new.dtype != old.dtype or new.nlevels + old.nlevels > 2:
        return None
    if not old.is_unique or old.get_indexer(new[:_SAMPLE_SIZE]).min() < 0:
        return None
    indices = old.get_indexer(new)
    return indices if indices.min() >= 0 else None


def _find_shared_columns(
    new: TableFingerprint, old: TableFingerprint
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the (new, old) indices of the shared columns, if those suffice to identify the rows."""
    if new.key == old.key:
        return (np.arange(new.width),) * 2 if len(new) < _MIN_ROWS or new.is_varying.any() else None
    if new.varying_column_hashes.isdisjoint(old.varying_column_hashes):
        return None
    order = np.argsort(old.column_hashes, kind="stable")
    source_columns = order[
        np.searchsorted(old.column_hashes, new.column_hashes, sorter=order).clip(max=old.width - 1)
    ]
    new_columns = np.flatnonzero(old.column_hashes[source_columns] == new.column_hashes)
    varying_columns = new_columns[new.is_varying[new_columns]]
    if not _has_informative_column(new, varying_columns):
        return None
    if 2 * len(varying_columns) < min(new.is_varying.sum(), old.is_varying.sum()):
        # A periodic column, such as a weekday or counter, can be equal in two disjoint partitions.
        sample = TableFingerprint(new.cells[: 4 * _SAMPLE_SIZE]).select_columns(varying_columns).row_hashes
        if not _is_aperiodic(sample):
            return None
    return new_columns, source_columns[new_columns]


def _has_informative_column(fingerprint: TableFingerprint, columns: np.ndarray) -> bool:
    """Return whether one of `columns` differs from its typical value in enough rows to identify a table.

    A nearly constant column, such as the count of a rare word, can be equal in unrelated tables.
    """
    if not fingerprint.is_dense:
        return bool(
            np.bincount(fingerprint.cells.indices, minlength=fingerprint.width)[columns].max() >= _MIN_ROWS
        )
    for column in (fingerprint.cells[:, j] for j in columns):
        typical_value = np.sort(column[: 2 * _MIN_ROWS])[min(_MIN_ROWS, len(column) // 2)]
        if np.count_nonzero(column != typical_value) >= min(_MIN_ROWS, len(column) - 1):
            return True
    return False


def _is_aperiodic(row_hashes: np.ndarray) -> bool:
    """Return whether `row_hashes` has no short period, from its counts of distinct values and transitions."""
    distinct_count = len(np.unique(row_hashes))
    transition_count = len(np.unique(row_hashes[1:] * np.uint32(31) + row_hashes[:-1]))
    return transition_count >= 24 and (
        transition_count > 2 * distinct_count or distinct_count > 0.9 * len(row_hashes)
    )


def match_by_monotonicity(new: TableFingerprint, source: TrackedTable) -> TableMatch | None:
    """Match `new` if each column is an increasing function, such as a logarithm, of that of `source`."""
    old = source.fingerprint
    if new.cells.shape != old.cells.shape or not new.is_dense:
        return None
    new_signs, old_signs = (
        np.sign(np.diff(decode_cells(fingerprint.take_dense_rows(slice(_SAMPLE_SIZE))), axis=0))
        for fingerprint in (new, old)
    )
    has_same_signs = ((new_signs == old_signs) | np.isnan(new_signs + old_signs)).all(axis=0)
    sign_change_count = (np.abs(np.diff(new_signs + old_signs, axis=0)) > 0).sum()
    if not (
        has_same_signs.all()
        and sign_change_count >= 12
        and _is_aperiodic(TableFingerprint(new.cells[: 4 * _SAMPLE_SIZE]).row_hashes)
    ):
        return None
    return TableMatch(source, np.arange(len(new)), np.arange(new.width), np.arange(new.width))


def match_by_content(new: TableFingerprint, source: TrackedTable) -> TableMatch | None:
    """Match the rows of `new` to `source` in any order, if more rows match than expected by chance."""
    old = source.fingerprint
    for new_columns, source_columns in _iter_column_alignments(new, old):
        source_subset = old.select_columns(source_columns)
        sample_hashes = (
            TableFingerprint(new.cells[make_spaced_indices(len(new), 4 * _SAMPLE_SIZE)])
            .select_columns(new_columns)
            .row_hashes
        )
        if not pd.Index(source_subset.row_hashes).isin(sample_hashes).any():
            continue
        indices, duplicate_fraction = locate_rows(new.select_columns(new_columns), source_subset)
        if (
            source.first_synthetic_id is not None
        ):  # A sampler's duplicates do not count toward the chance rate.
            original_hashes = pd.Index(source_subset.row_hashes[source.row_ids < source.first_synthetic_id])
            duplicate_fraction = max(
                source.source_duplicate_fraction or 0, original_hashes.duplicated(keep=False).sum() / len(old)
            )
        rate, match_count = duplicate_fraction + 1 / len(old), (indices != ABSENT).sum()
        if match_count > max(compute_chance_threshold(len(new), rate), 0.05 * min(len(new), len(old))):
            # If `source` lacks some rows, it may also lack duplicates of the rows that it has.
            return TableMatch(
                source,
                indices,
                new_columns,
                source_columns,
                false_match_rate=rate if match_count < len(new) else 0,
            )
    return None


def locate_rows(new: TableFingerprint, old: TableFingerprint) -> tuple[np.ndarray, float]:
    """Return the index in `old` of each row of `new`, and the fraction of `old` that is duplicated."""
    codes, _ = pd.factorize(np.concatenate([old.row_hashes, new.row_hashes]))
    old_codes, new_codes = codes[: len(old)], codes[len(old) :]
    counts = np.bincount(old_codes, minlength=codes.max() + 1)
    row_by_code = np.full(len(counts), ABSENT)
    row_by_code[old_codes] = np.arange(len(old))
    row_by_code[counts > 1] = AMBIGUOUS
    return row_by_code[new_codes], float((counts[old_codes] > 1).mean())


def _iter_column_alignments(
    new: TableFingerprint, old: TableFingerprint
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield candidate (new, old) column indices: by position, by name, or by the values of one row."""
    if new.width == old.width:
        yield np.arange(new.width), np.arange(new.width)
    if new.column_names and old.column_names and new.column_names != old.column_names:
        index_by_name = {name: j for j, name in enumerate(old.column_names)}
        if column_pairs := [
            (j, index_by_name[name]) for j, name in enumerate(new.column_names) if name in index_by_name
        ]:
            new_columns, source_columns = np.array(column_pairs).T
            yield new_columns, source_columns
    if new.width == old.width or (new.column_names and old.column_names):
        return
    if new.is_dense and old.is_dense and old.cells.size <= _MAX_SEARCH_CELLS:
        # `old` may contain only one class, so use the sampled row that shares the most values with it.
        sample = new.cells[make_spaced_indices(len(new), 16)]
        cells = pd.Index(old.cells.ravel())
        shared_counts = np.isin(sample, cells[cells.isin(sample.ravel())].unique()).sum(axis=1)
        best_rows = sample[shared_counts == shared_counts.max()]
        row = best_rows[len(best_rows) // 2]
        match_counts = cells.isin(row[row != 0]).reshape(old.cells.shape).sum(axis=1)
        matching_rows = old.cells[match_counts == match_counts.max()]
        _, new_columns, source_columns = np.intersect1d(
            _mask_repeated_values(row), _mask_repeated_values(matching_rows[0]), return_indices=True
        )
        is_equal = (row[new_columns] == matching_rows[0, source_columns]) & (row[new_columns] != 0)
        # A lagged value occurs in several rows, so all the matching rows must agree.
        if (
            is_equal.any()
            and (matching_rows[:, source_columns[is_equal]] == row[new_columns[is_equal]]).all()
        ):
            yield new_columns[is_equal], source_columns[is_equal]


def _mask_repeated_values(row: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(row, return_inverse=True, return_counts=True)
    return np.where(counts[inverse] == 1, row, 0)
