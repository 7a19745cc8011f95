"""Find rows that were copied, and distinguish them from rows that are equal by chance.

Chance repeats rows whose values are common, and leaves many near matches that differ in one column.
Copying repeats rare rows as often as common ones. So the rarest rows are the evidence: they must repeat
far more often than their near matches predict, and they estimate the copying rate of the other rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from truefold.core import dataframes
from truefold.core.dataset import Dataset, SampleMetadata
from truefold.io.column_inference import can_be_identifier
from truefold.splits.oversampling import find_copy_ids

_MAX_CHANCE_FRACTION = 0.1  # above this rate of chance repeats, copies cannot be detected
_MIN_DISTINCT_ROWS = 16  # fewer are the cells of a contingency table
_MAX_COLUMN_BLOCKS = 24
_IGNORED_MANTISSA_BITS = 8  # these low bits of a float may change in a file round trip
_RARITY_BIN_COUNT = 4


class RowMatches(NamedTuple):
    """Two ids for each row, numbered from 0."""

    duplicate_ids: np.ndarray  # shared by equal rows of the classes whose repeats exceed chance
    equal_ids: np.ndarray  # shared by equal rows of any class


def find_duplicate_clusters(
    X: dataframes.Features, y_true: np.ndarray, strata: np.ndarray | None
) -> np.ndarray | None:
    """Return the duplicate cluster of each row by its features and target alone, or None if there is none."""
    matches = match_rows(X, y_true, strata)
    return None if matches is None else matches.duplicate_ids


def match_rows(
    X: dataframes.Features, y_true: np.ndarray, strata: np.ndarray | None, keys: Sequence[np.ndarray] = ()
) -> RowMatches | None:
    """Match rows that are equal in `X`, `y_true` and the integer `keys`; None if chance explains them."""
    target = pd.util.hash_array(y_true)
    key_hashes = (_hash_with_salt(key.astype(np.uint64), -salt) for salt, key in enumerate(keys, 2))
    columns, row_hashes = [], target.copy()
    for column_count, column in enumerate(chain(key_hashes, _iter_column_hashes(X)), 1):
        columns.append(column)
        row_hashes += column
        # In most tables, the first few columns already make all rows unique.
        if column_count.bit_count() == 1 and len(pd.unique(row_hashes)) == len(row_hashes):
            return None
    _, first_indices, duplicate_ids, sizes = np.unique(
        row_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    classes = np.zeros(len(first_indices), int) if strata is None else strata[first_indices]
    sizes[_mask_default_rows(sizes, classes)] = 1
    if sizes.max() == 1 or len(sizes) < _MIN_DISTINCT_ROWS:
        return None
    is_copied = (sizes > 1) & _mask_copied_rows(
        [hashes[first_indices] for hashes in (target, *columns)], sizes, classes
    )
    if not is_copied.any():
        return None

    def assign_row_ids(is_merged: np.ndarray) -> np.ndarray:
        first_rows = np.where(is_merged[duplicate_ids], first_indices[duplicate_ids], np.arange(len(y_true)))
        return np.unique(first_rows, return_inverse=True)[1]

    return RowMatches(assign_row_ids(is_copied), assign_row_ids(sizes > 1))


def _mask_default_rows(sizes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a mask of the distinct rows whose counts, `sizes`, are too high to result from duplication.

    Such rows typically consist of zeros or default values.
    """
    repeated_sizes = np.sort(sizes[sizes > 1])
    median_size = np.median(repeated_sizes[:-1]) if len(repeated_sizes) > 1 else 2
    # Oversampling repeats every row of the rarest class far more often than those of other classes.
    class_medians = pd.Series(sizes).groupby(classes).transform("median").to_numpy()
    return sizes > 10 * np.maximum(median_size, np.where(np.bincount(classes)[classes] > 2, class_medians, 0))


def _mask_copied_rows(column_hashes: list[np.ndarray], sizes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a mask of the distinct rows whose repeats are classified as duplicates, not chance matches.

    `sizes` holds the number of occurrences of each distinct row.
    """
    bins = _assign_rarity_bins(column_hashes, classes)
    n_classes = classes.max() + 1

    def compute_cumulative_totals(values: np.ndarray | None) -> np.ndarray:
        """Return cumulative sums over the rarity bins: a row per class, and a last row for all."""
        table = np.bincount(
            classes * _RARITY_BIN_COUNT + bins, values, n_classes * _RARITY_BIN_COUNT
        ).reshape(-1, _RARITY_BIN_COUNT)
        return np.vstack([table, table.sum(axis=0)]).cumsum(axis=1)

    distinct_counts, row_counts, repeated_counts = (
        compute_cumulative_totals(None),
        compute_cumulative_totals(sizes),
        compute_cumulative_totals(sizes > 1),
    )
    chance_counts = np.max(
        [compute_cumulative_totals(repeats) for repeats in _estimate_chance_repeats(column_hashes, classes)],
        axis=0,
    )
    chance_bound = chance_counts + chance_counts[:, -1:] / 10  # a small bin may have no near match by chance
    exceeds_chance = (
        (repeated_counts > 3 * chance_bound + 4 * np.sqrt(chance_bound))
        & (chance_counts < _MAX_CHANCE_FRACTION * distinct_counts)
    ).any(axis=1)
    # Merging is wrong by the growth factor due to chance, and not merging by that due to copying. The rarer
    # half of the rows estimates the latter, with a tolerance of two rows for noise where copies are few.
    factor = row_counts[:, -1] / np.maximum(distinct_counts[:, -1], 1)
    mostly_copies = ((row_counts[:, 1] + 2) / np.maximum(distinct_counts[:, 1], 1)) ** 2 > factor
    # Random copying gives Poisson cluster sizes. Frequent values give a much larger variance.
    variance = compute_cumulative_totals(sizes**2)[:, -1] / np.maximum(distinct_counts[:, -1], 1) - factor**2
    is_poisson_like = (factor < 2) | (variance - factor < factor**2 / 2)
    # Oversampling copies one class, and a bootstrap all. A small class may be significant only when pooled.
    is_detected = exceeds_chance & mostly_copies & is_poisson_like
    matches_overall = (factor**2 > factor[-1]) | (chance_counts[:, -1] < 1)
    # Deduplicating one class, and not another that repeats as often, would change the class balance.
    max_factor = factor[is_detected].max(initial=1)
    has_similar_factor = (max_factor > 1.4) & (factor**2 > max_factor)
    return (is_detected | (is_detected[-1] & matches_overall) | has_similar_factor)[classes]


def _assign_rarity_bins(column_hashes: list[np.ndarray], classes: np.ndarray) -> np.ndarray:
    """Return each row's quantile bin within its class, from the rarest values to the most frequent."""
    log_frequency = np.zeros(len(classes))
    for hashes in column_hashes:
        log_frequency += np.log(_count_occurrences(hashes + classes.astype(np.uint64)))
    ranks = pd.Series(log_frequency).groupby(classes).rank(method="first").to_numpy(int) - 1
    return ranks * _RARITY_BIN_COUNT // np.bincount(classes)[classes]


def _estimate_chance_repeats(column_hashes: list[np.ndarray], classes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield, for each column, an estimate of each row's expected number of chance repeats.

    The estimate assumes that the rows which differ from it only in that column draw the column's value
    independently. Blocks of columns are also tested, because dependent columns, such as one-hot columns,
    always differ together.
    """
    row_hashes, class_sizes = sum(column_hashes), np.bincount(classes)[classes]
    features = column_hashes[1:]
    quarters = (
        features[len(features) * quarter_index // 4 : len(features) * (quarter_index + 1) // 4]
        for quarter_index in range(4)
    )
    blocks = (np.sum(quarter, axis=0) for quarter in quarters if len(quarter) > 1)
    for index, hashes in enumerate(chain(column_hashes, blocks)):
        neighbor_counts = _count_occurrences(row_hashes - hashes) - 1
        if not neighbor_counts.any():
            yield neighbor_counts
        elif index:
            class_counts = _count_occurrences(hashes + classes.astype(np.uint64))
            yield np.minimum(1, neighbor_counts * class_counts / class_sizes) / 2
        else:  # within a class, the target never differs
            yield np.minimum(1, neighbor_counts * _count_occurrences(hashes) / len(hashes)) / 2


def _count_occurrences(hashes: np.ndarray) -> np.ndarray:
    codes = pd.factorize(hashes)[0]
    return np.bincount(codes)[codes]


def _iter_column_hashes(X: dataframes.Features) -> Iterator[np.ndarray]:
    """Yield 64-bit hashes of each column, or block of columns in a wide table. They sum to a row hash."""
    X = X if sparse.issparse(X) else dataframes.to_pandas(X)
    width = -(-X.shape[1] // _MAX_COLUMN_BLOCKS)
    if sparse.issparse(X):
        yield from (
            _hash_sparse_rows(X[:, start : start + width].tocoo(), start)
            for start in range(0, X.shape[1], width)
        )
        return
    hashes = (
        _hash_with_salt(_hash_cells(values), index)
        for index, (_, values) in enumerate(X.items())
        if X.shape[1] == 1 or not _is_unique_identifier(values)
    )
    for first_hashes in hashes:
        yield sum(islice(hashes, width - 1), first_hashes)


def _is_unique_identifier(values: pd.Series) -> bool:
    """Return whether `values` are unique row ids, which may differ between duplicate rows.

    Return False if any id repeats, because that is evidence of duplication.
    """
    return can_be_identifier(values) and values.is_unique


def _hash_cells(values: pd.Series) -> np.ndarray:
    if values.dtype.kind == "f":
        bits = (values.to_numpy(float, na_value=np.nan) + 0.0).view(np.uint64)  # -0.0 is 0.0
        return pd.util.hash_array((bits + (1 << _IGNORED_MANTISSA_BITS - 1)) >> _IGNORED_MANTISSA_BITS)
    try:
        return pd.factorize(values)[0].astype(np.uint64)
    except TypeError:  # cells that hold lists or arrays
        return pd.factorize(values.map(lambda cell: repr(np.asarray(cell).tolist())))[0].astype(np.uint64)


def _hash_sparse_rows(block: sparse.coo_array, salt: int) -> np.ndarray:
    cells = _hash_with_salt(pd.util.hash_array(block.data.astype(float)) + block.col.astype(np.uint64), salt)
    rows = np.zeros(block.shape[0], np.uint64)
    np.add.at(rows, block.row[block.data != 0], cells[block.data != 0])
    return rows


def _hash_with_salt(hashes: np.ndarray, salt: int) -> np.ndarray:
    return pd.util.hash_array(hashes + np.uint64((int(salt) + 1) * 0x9E3779B97F4A7C15 % 2**64))


def find_duplicates(dataset: Dataset) -> Dataset:
    """Return `dataset` with `metadata.families` and `metadata.copy_ids` set, if it has duplicates."""
    classes = dataset.y_true if dataset.n_classes else None
    matches = match_rows(dataset.features, dataset.y_true, classes, get_row_keys(dataset.metadata))
    return dataset if matches is None else record_matches(dataset, matches)


def get_row_keys(metadata: SampleMetadata) -> list[np.ndarray]:
    """Return the groups and times as integer codes. Rows that differ in any of them are not duplicates."""
    keys = metadata.groups, metadata.time, metadata.outcome_end
    return [pd.factorize(key)[0] for key in keys if key is not None]


def record_matches(dataset: Dataset, matches: RowMatches) -> Dataset:
    """Return `dataset` with `matches` in its metadata. Oversampling is detected only for classes."""
    copy_ids = None
    if dataset.n_classes:
        copy_ids = find_copy_ids(
            matches.duplicate_ids, dataset.y_true, dataset.score_weights, matches.equal_ids
        )
    return replace(
        dataset, metadata=replace(dataset.metadata, families=matches.duplicate_ids, copy_ids=copy_ids)
    )
