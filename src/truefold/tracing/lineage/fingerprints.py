"""Fingerprints of tables, equal for an array, DataFrame, sparse matrix or list, and sets of row ids."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

_NUMERIC_TYPES = int, float, np.integer, np.floating, np.bool_
_BLOCK_SIZE = 1 << 16  # Number of cells that fit in the CPU cache.


@dataclass(eq=False)
class TableFingerprint:
    """A table with each cell encoded in 32 bits: a number as float32, so that casts match, or else a hash."""

    cells: Any  # A dense or sparse uint32 array.
    column_names: list[Any] | None = None
    index: pd.Index | None = None

    def __len__(self) -> int:
        return int(self.cells.shape[0])

    @property
    def width(self) -> int:
        return int(self.cells.shape[1])

    @property
    def is_dense(self) -> bool:
        return isinstance(self.cells, np.ndarray)

    @cached_property
    def column_hashes(self) -> np.ndarray:
        """A hash of each column, which depends on the row order."""
        return _compute_weighted_sums(self.cells.T, _get_hash_weights(len(self)))

    @cached_property
    def varying_column_hashes(self) -> frozenset[int]:
        """The hashes of the non-constant columns."""
        return frozenset(self.column_hashes[self.is_varying].tolist())

    @cached_property
    def row_hashes(self) -> np.ndarray:
        return _compute_weighted_sums(self.cells, _get_hash_weights(self.width))

    @cached_property
    def key(self) -> tuple[int, bytes]:
        return len(self), self.column_hashes.tobytes()

    @cached_property
    def is_varying(self) -> np.ndarray:
        """A mask of the non-constant columns."""
        first_row = self.take_dense_rows(slice(1))[0]
        return self.column_hashes != first_row * _compute_weight_sum(len(self))

    def take_dense_rows(self, rows: Any) -> np.ndarray:
        return self.cells[rows] if self.is_dense else self.cells[rows].toarray()

    def has_same_index(self, other: "TableFingerprint") -> bool:
        """Return whether this table and `other` share one index object, like columns of one DataFrame."""
        return self.index is not None and self.index.is_(other.index)

    def slice_rows(self, first: int, last: int, data: Any) -> "TableFingerprint":
        """Return the fingerprint of `data`, which is known to be rows `first` to `last`, inclusive."""
        return TableFingerprint(self.cells[first : last + 1], self.column_names, _get_pandas_index(data))

    def select_columns(self, columns: np.ndarray) -> "TableFingerprint":
        if len(columns) == self.width and (columns == np.arange(self.width)).all():
            return self
        return TableFingerprint(
            self.cells[:, columns], self.column_names and [self.column_names[j] for j in columns], self.index
        )


def is_table(data: Any) -> bool:
    """Return whether `data` is non-empty and safe to read, unlike a generator or a lazy frame."""
    if isinstance(data, list | tuple):
        return len(data) > 0
    is_supported = isinstance(data, np.ndarray | pd.DataFrame | pd.Series | pd.Index) or sparse.issparse(data)
    is_supported = is_supported or isinstance(data, pd.api.extensions.ExtensionArray) or is_polars(data)
    return is_supported and len(data.shape) > 0 and 0 not in data.shape


def count_rows(data: Any) -> int:
    return int(data.shape[0]) if hasattr(data, "shape") else len(data)


def make_spaced_indices(row_count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices, including the first and the last row."""
    return (
        np.arange(row_count)
        if row_count <= max_count
        else np.arange(max_count) * (row_count - 1) // (max_count - 1)
    )


def take_rows(data: Any, indices: np.ndarray) -> Any:
    if isinstance(data, list | tuple):
        return [data[position] for position in indices]
    if sparse.issparse(data):
        return data.tocsr()[indices]
    return getattr(data, "iloc", data)[indices]


def compute_fingerprint(data: Any) -> TableFingerprint:
    if sparse.issparse(data):
        matrix = sparse.csr_array(data)
        return TableFingerprint(
            sparse.csr_array(
                (_encode_numbers(matrix.data), matrix.indices.copy(), matrix.indptr.copy()), matrix.shape
            )
        )
    if isinstance(data, list | tuple):
        data = _convert_list_to_array(data)
    if isinstance(data, np.ndarray):
        array = np.asarray(data).reshape(len(data), -1)
        return TableFingerprint(
            _encode_numbers(array) if array.dtype.kind in "biuf" else _encode_columns(list(array.T))
        )
    index = _get_pandas_index(data)
    if len(data.shape) == 1:
        name = getattr(data, "name", None)
        return TableFingerprint(_encode_columns([data]), None if name is None else [name], index)
    if is_polars(data):
        return TableFingerprint(_encode_columns(data.get_columns()), list(data.columns))
    dtypes = set(data.dtypes)
    # Encoding a long DataFrame by column avoids a full-precision copy.
    is_single_block = data.size < _BLOCK_SIZE or (len(dtypes) == 1 and len(data) < _BLOCK_SIZE)
    if is_single_block and all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
        return TableFingerprint(_encode_numbers(data.to_numpy()), list(data.columns), index)
    return TableFingerprint(
        _encode_columns([column for _, column in data.items()]), list(data.columns), index
    )


def decode_cells(cells: np.ndarray) -> np.ndarray:
    """Return the numbers that `cells` encodes. The result is meaningless for a text column."""
    return (cells ^ (cells >> 21)).view(np.float32).astype(float)


def is_polars(data: Any) -> bool:
    return type(data).__module__.startswith("polars.") and type(data).__name__ in ("DataFrame", "Series")


def _get_pandas_index(data: Any) -> pd.Index | None:
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else None


def _convert_list_to_array(rows: list | tuple) -> np.ndarray:
    first_row = rows[0]
    if isinstance(first_row, list | tuple | np.ndarray) and len(set(map(np.size, rows))) == 1:
        return np.array(rows, dtype=None if isinstance(first_row, np.ndarray) else object)
    return np.fromiter(rows, object, len(rows))


def _encode_columns(columns: list[Any]) -> np.ndarray:
    columns = [column.to_numpy() if is_polars(column) else column for column in columns]
    if len(columns) == 1:
        return _encode_column(columns[0])[:, None]
    cells = np.empty((len(columns), len(columns[0])), np.uint32)
    for row, column in zip(cells, columns, strict=True):
        row[:] = _encode_column(column)
    return cells.T


def _encode_column(values: Any) -> np.ndarray:
    """Return the 32-bit codes of `values`, equal for a number in a numeric and in an object column."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return _encode_numbers(np.asarray(values))
    if values.dtype.kind in "mM":
        return pd.util.hash_array(pd.array(values).asi8).astype(np.uint32)
    if values.dtype == object and pd.api.types.infer_dtype(values, skipna=False) == "string":
        return _hash_values(values)
    try:
        codes, uniques = pd.factorize(values)
    except TypeError:  # Unhashable values, such as lists or dictionaries.
        return _hash_values(list(map(repr, values)))
    categories = [*uniques.tolist(), np.nan]  # A missing value has the code -1.
    is_number = np.array([isinstance(category, _NUMERIC_TYPES) for category in categories])
    cells = _hash_values(categories)
    cells[is_number] = _encode_numbers(np.array(list(compress(categories, is_number)), float))
    return cells[codes]


def _hash_values(values: Any) -> np.ndarray:
    return np.fromiter(map(hash, values), np.int64, len(values)).astype(np.uint32)


def _encode_numbers(numbers: np.ndarray) -> np.ndarray:
    """Return the float32 bit patterns of `numbers`, with the high bits XORed into the low bits.

    The low bits of round numbers would otherwise be zero, which weakens the hashes. Zero is encoded as 0, so
    that sparse and dense tables have equal codes.
    """
    singles = numbers.astype(np.float32)
    flat = singles.ravel("K")
    for start in range(0, len(flat), _BLOCK_SIZE):
        block = flat[start : start + _BLOCK_SIZE]
        block += 0  # Converts -0.0 to 0.0.
        bits = block.view(np.uint32)
        bits ^= bits >> 21
    return singles.view(np.uint32)


def _compute_weighted_sums(cells: Any, weights: np.ndarray) -> np.ndarray:
    return np.einsum("ij,j->i", cells, weights) if isinstance(cells, np.ndarray) else cells @ weights


def _get_hash_weights(count: int) -> np.ndarray:
    return _generate_odd_weights(count.bit_length())[:count]


@lru_cache(maxsize=32)
def _generate_odd_weights(bits: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1 << 32, size=1 << bits, dtype=np.uint32) | 1


@lru_cache(maxsize=256)
def _compute_weight_sum(count: int) -> np.uint32:
    return _get_hash_weights(count).sum(dtype=np.uint32)


def compute_chance_threshold(row_count: int, duplicate_rate: float) -> float:
    """Return an upper bound on the chance matches among `row_count` rows, at `duplicate_rate` per row."""
    return row_count * duplicate_rate + 4 * (row_count * duplicate_rate) ** 0.5 + 2


@dataclass(frozen=True)
class RowSet:
    """A set of row ids, stored as a bitmap that starts at id `offset`."""

    offset: int
    bits: int
    false_match_rate: float = field(default=0, compare=False)  # Fraction possibly matched to a duplicate.

    @classmethod
    def from_row_ids(cls, row_ids: np.ndarray, false_match_rate: float = 0) -> "RowSet":
        offset = int(row_ids.min())
        present = np.zeros(int(row_ids.max()) - offset + 1, bool)
        present[row_ids - offset] = True
        return cls(
            offset,
            int.from_bytes(np.packbits(present, bitorder="little").tobytes(), "little"),
            false_match_rate,
        )

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __or__(self, other: "RowSet") -> "RowSet":
        offset = min(self.offset, other.offset)
        return RowSet(offset, self.bits << (self.offset - offset) | other.bits << (other.offset - offset))

    def count_shared_rows(self, other: "RowSet") -> int:
        low, high = (self, other) if self.offset <= other.offset else (other, self)
        return (low.bits >> (high.offset - low.offset) & high.bits).bit_count()

    def has_overlap(self, other: "RowSet") -> bool:
        """Return whether this set shares more rows with `other` than the expected false matches."""
        shared_count = self.count_shared_rows(other)
        false_match_rate = max(self.false_match_rate, other.false_match_rate)
        if not (shared_count and false_match_rate):
            return shared_count > 0
        min_size = min(len(self), len(other))
        return (
            shared_count > compute_chance_threshold(min_size, false_match_rate)
            or shared_count == min_size > 2
        )

    def is_subset(self, other: "RowSet") -> bool:
        return self.count_shared_rows(other) == len(self)
