"""Compare the rows and columns of tables by value, and locate the rows of one table in another."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from truefold.core import dataframes
from truefold.tracing.lineage.fingerprints import compute_fingerprint
from truefold.tracing.recording import RecordedCall
from truefold.tracing.replay.errors import ReplayUnsupportedError

_MAX_DENSE_CELLS = 20_000_000
_MAX_CLASSES = 20


class HashedTable:
    """A table with an integer code for each cell. Equal values have equal codes, and zero has the code 0."""

    def __init__(self, data: Any, labels: Sequence[Hashable] | None = None) -> None:
        if data is None:
            raise ReplayUnsupportedError("the data exceeded the memory limit for copies")
        self.data = _normalize_data(data)
        self.width = self.data.shape[1] if self.data.ndim > 1 else 1
        is_dataframe = isinstance(self.data, pd.DataFrame)
        self.labels = [*(labels or (self.data.columns if is_dataframe else range(self.width)))]
        if labels is None and isinstance(getattr(data, "name", None), str):
            self.labels = [data.name]

    def __len__(self) -> int:
        return int(self.data.shape[0])

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.data))

    @property
    def has_column_names(self) -> bool:
        return all(isinstance(label, str) for label in self.labels)

    @cached_property
    def _codes(self) -> Any:
        """The fingerprint cells in 64 bits, because 32-bit row hashes would collide among a million rows."""
        return compute_fingerprint(self.data).cells.astype(np.uint64)

    def hash_columns(self, rows: np.ndarray | None = None) -> list[int]:
        """Return an order-dependent hash of each column, over `rows` or all rows."""
        codes = self._codes if rows is None else self._codes[rows]
        return (codes.T @ _generate_hash_weights(codes.shape[0])).tolist()

    def hash_columns_unordered(self) -> list[int]:
        """Return a hash of each column that is independent of the row order."""
        codes = self._codes.copy()
        cells = codes.data if self.is_sparse else codes
        cells[...] = pd.util.hash_array(cells.ravel()).reshape(cells.shape) * (cells != 0)
        return (codes.T @ np.ones(len(self), np.uint64)).tolist()

    def hash_rows(self) -> np.ndarray:
        return self._codes @ _generate_hash_weights(self.width)

    @property
    def has_distinct_rows(self) -> bool:
        return bool(np.ptp(self.hash_rows()))

    def get_column(self, index: int) -> pd.Series:
        if isinstance(self.data, pd.DataFrame):
            return self.data.iloc[:, index].reset_index(drop=True)
        if self.is_sparse:
            if len(self) * self.width > _MAX_DENSE_CELLS:
                raise ReplayUnsupportedError("a large sparse matrix was manually joined to other columns")
            return pd.Series(self.data[:, [index]].toarray().ravel())
        values = self.data if self.data.ndim == 1 else self.data[:, index]
        return pd.Series(values).reset_index(drop=True).infer_objects()

    def take_rows(self, rows: np.ndarray) -> "HashedTable":
        return HashedTable(dataframes.take(self.data, rows), self.labels)

    def take_columns(self, indices: list[int]) -> "HashedTable":
        if indices == [*range(self.width)]:
            return self
        cells = self.data.iloc if isinstance(self.data, pd.DataFrame) else self.data
        return HashedTable(cells[:, indices], [self.labels[index] for index in indices])

    def equals(self, other: "HashedTable") -> bool:
        return len(self) == len(other) and self.hash_columns() == other.hash_columns()


def stack_tables(top: HashedTable, bottom: HashedTable) -> HashedTable:
    """Return the rows of `top` followed by those of `bottom`, with the labels of `top`."""
    if top.is_sparse or bottom.is_sparse:
        return HashedTable(
            sparse.vstack([sparse.csr_matrix(table.data) for table in (top, bottom)]), top.labels
        )
    if isinstance(top.data, pd.DataFrame):
        bottom_frame = pd.DataFrame(bottom.data).set_axis(top.data.columns, axis=1)
        return HashedTable(pd.concat([top.data, bottom_frame], ignore_index=True), top.labels)
    if isinstance(top.data, pd.Series):
        return HashedTable(
            pd.concat([top.data, bottom.get_column(0).rename(top.data.name)], ignore_index=True), top.labels
        )
    return HashedTable(
        np.concatenate([top.data, np.asarray(bottom.data).reshape(-1, *top.data.shape[1:])]), top.labels
    )


def has_same_classes(first: HashedTable, second: HashedTable) -> bool:
    """Return whether both targets group the rows identically, whatever their labels."""
    return np.array_equal(*(pd.factorize(table.hash_rows())[0] for table in (first, second)))


def is_compatible_target(first: HashedTable, second: HashedTable) -> bool:
    """Return whether two targets, possibly of different rows, share their values or their class count."""
    first_values, second_values = ({*table.hash_rows().tolist()} for table in (first, second))
    return (
        first_values <= second_values
        or second_values <= first_values
        or len(first_values) == len(second_values) <= _MAX_CLASSES
    )


def _normalize_data(data: Any) -> Any:
    if sparse.issparse(data):
        return data.tocsr()
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    if dataframes.is_table(data):
        return dataframes.to_pandas(data)
    array = np.asarray(data, object if isinstance(data, list) and isinstance(data[0], str) else None)
    if array.ndim not in (1, 2):
        raise ReplayUnsupportedError(f"the data has {array.ndim} dimensions, and only 1 or 2 are supported")
    return array


@lru_cache(maxsize=4)
def _generate_hash_weights(size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**64, size=size, dtype=np.uint64)


class RecordedSplit(NamedTuple):
    """One (train, test) pair of a recorded split call."""

    call: RecordedCall
    fold_index: int

    @property
    def indices(self) -> tuple[np.ndarray, np.ndarray]:
        return self.call.splits[self.fold_index]


@dataclass(frozen=True)
class RowHints:
    """Information other than cell values that can locate the rows of a table."""

    splits: Sequence[RecordedSplit]
    index: pd.Index | None
    row_ids: np.ndarray | None

    @classmethod
    def from_call(cls, call: RecordedCall, recorded_splits: Sequence[RecordedSplit]) -> "RowHints":
        return cls(recorded_splits, _find_pandas_index(call.X, call.y), call.row_ids)


def iter_row_alignments(
    table: HashedTable, hints: RowHints, call: RecordedCall, inputs: HashedTable, outputs: HashedTable
) -> Iterator[np.ndarray]:
    """Yield candidate indices of the rows of `table` in `inputs` and `outputs`, to be verified by value."""
    row_count, output_row_count = len(table), len(outputs)
    if (
        row_count > output_row_count
        and hints.index is None
        and len(np.unique(table.hash_rows())) > output_row_count
    ):
        return
    for rows in _iter_positional_alignments(row_count, output_row_count, hints.splits):
        if len(rows) == row_count and rows.max() < output_row_count:
            yield rows
    index = _find_pandas_index(call.X)
    if index is not None and hints.index is not None and index.is_unique:
        rows = index.get_indexer(hints.index)
        if rows.min() >= 0 and len(rows) == row_count:
            yield rows
    keys = outputs.hash_rows()
    # Rows with equal outputs are interchangeable only if their inputs are equal too.
    is_ambiguous = pd.Series(inputs.hash_rows()).groupby(keys).transform("nunique").to_numpy() > 1
    content_keys = (table.hash_rows(), keys) if table.width == outputs.width else (None, None)
    for query_keys, reference_keys in (content_keys, (hints.row_ids, call.row_ids)):
        if (
            query_keys is not None
            and reference_keys is not None
            and (len(query_keys), len(reference_keys)) == (row_count, output_row_count)
        ):
            indices = find_first_indices(query_keys, reference_keys)
            if indices.min() >= 0 and not is_ambiguous[indices].any():
                yield indices


def find_first_indices(query_keys: np.ndarray, reference_keys: np.ndarray) -> np.ndarray:
    """Return the first index in `reference_keys` of each query key, or -1."""
    unique_keys, first_indices = np.unique(reference_keys, return_index=True)
    return np.append(first_indices, -1)[pd.Index(unique_keys).get_indexer(pd.Index(query_keys))]


def _iter_positional_alignments(
    row_count: int, output_row_count: int, recorded_splits: Sequence[RecordedSplit]
) -> Iterator[np.ndarray]:
    for recorded_split in reversed(recorded_splits):
        yield from recorded_split.indices
    for outer, inner in pairwise(recorded_splits):
        for outer_rows, inner_rows in product(outer.indices, inner.indices):
            if inner_rows.max() < len(outer_rows):
                yield outer_rows[inner_rows]
    if row_count <= output_row_count:
        yield np.arange(row_count)
        yield np.arange(output_row_count - row_count, output_row_count)


def _find_pandas_index(*arrays: Any) -> pd.Index | None:
    return next((array.index for array in arrays if isinstance(array, pd.DataFrame | pd.Series)), None)
