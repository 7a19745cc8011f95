"""The input of a check: the table, its numerically encoded sample, and the fixes found so far."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from truefold import steps
from truefold.audits.candidates import LeakageFix, LeakCandidate
from truefold.audits.snapshots.history import SnapshotHistory
from truefold.core.dataset import Dataset, SampleMetadata
from truefold.core.findings import Finding, Severity
from truefold.core.serialization import to_jsonable
from truefold.io.column_inference import find_identifier_columns, is_collision_free, parse_quantities
from truefold.presets.column_types import ColumnsByType

_BIN_COUNT = 24
_MAX_MAGNITUDE = 1e30  # larger values can overflow in sums of squares
_MAX_SAMPLE_CELLS = 1_500_000
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 1_000, 10_000
_MAX_EVIDENCE_ROWS, _MAX_EVIDENCE_COLUMNS = 4, 4


class FeatureType(StrEnum):
    """How the checks interpret a column."""

    NUMERIC = "numeric"
    CATEGORICAL = "categorical"
    TEXT = "text"
    DATE = "date"
    IDENTIFIER = "identifier"  # a categorical id column; only in `TableSample.types`


@dataclass(frozen=True)
class ColumnTypeInfo:
    """The inferred type of each column of a table."""

    types: dict[Any, FeatureType]
    date_formats: dict[Any, str | None]  # of the date columns
    id_columns: list[Any]  # the columns that may identify rows
    quantity_columns: tuple[Any, ...] = ()  # numbers written as text with a unit

    @classmethod
    def from_dataset(cls, dataset: Dataset, table: pd.DataFrame) -> "ColumnTypeInfo":
        columns_by_type = ColumnsByType.from_dataset(
            replace(dataset, features=dataset.features if len(table.columns) == 1 else table)
        )
        numeric_columns = {
            *columns_by_type.numeric,
            *columns_by_type.coercible_numeric,
            *columns_by_type.quantities,
            *columns_by_type.durations,
        }
        text_columns = (
            table.columns if columns_by_type.text == [0] and len(table.columns) == 1 else columns_by_type.text
        )
        types: dict[Any, FeatureType] = dict.fromkeys(table.columns, FeatureType.CATEGORICAL)
        types |= dict.fromkeys(text_columns, FeatureType.TEXT)
        types |= dict.fromkeys(columns_by_type.dates, FeatureType.DATE)
        types |= dict.fromkeys(numeric_columns, FeatureType.NUMERIC)
        ids = {*columns_by_type.identifiers, *find_identifier_columns(table)}
        if dataset.metadata.families is not None:  # an id that was copied with its row
            ids.update(find_identifier_columns(table.take(dataset.metadata.representative_rows)))
        unique_integer_columns = [
            name for name in table.select_dtypes("integer") if is_collision_free(table[name])
        ]
        if len(ids.union(unique_integer_columns)) < len(types):
            ids.update(unique_integer_columns)
        return cls(
            types,
            columns_by_type.dates,
            [name for name in table if name in ids],
            tuple(columns_by_type.quantities),
        )

    def encode_column(self, name: Any, values: pd.Series) -> np.ndarray:
        """Encode `values` as floats: dates as days, strings as their sort rank, and missing values as NaN."""
        column_type = self.types[name]
        if column_type == FeatureType.DATE:
            return steps.date_parts(values, self.date_formats[name])[:, 0]
        if column_type != FeatureType.NUMERIC:
            return _encode_natural_order(values)
        if name in self.quantity_columns:
            values = parse_quantities(values)
        if values.dtype.kind == "m":
            values = values.dt.total_seconds() / 86_400
        numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(numbers), numbers, np.nan)


def _encode_natural_order(values: pd.Series) -> np.ndarray:
    """Return the rank of each value in natural sort order, in which "row9" precedes "row10"."""
    codes, distinct = (
        values.map(str, na_action="ignore") if values.dtype == object else values
    ).array.factorize()
    keys = [(text.rstrip("0123456789"), len(text), text) for text in map(str, distinct.tolist())]
    ranks = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
    return np.append(ranks, np.nan)[codes]


@dataclass(frozen=True, eq=False)
class TableSample:
    """A subset of the rows of a table, encoded as one float matrix."""

    rows: np.ndarray  # indices into the dataset
    table: pd.DataFrame  # the original values of those rows
    names: list[Any]
    types: np.ndarray  # the `FeatureType` of each column
    values: np.ndarray
    y_true: np.ndarray
    n_classes: int  # 0 for regression
    numeric_classes: np.ndarray | None  # the class labels if they are numbers, which may be a sum of columns

    @classmethod
    def from_rows(
        cls, dataset: Dataset, table: pd.DataFrame, column_types: ColumnTypeInfo, rows: np.ndarray
    ) -> "TableSample":
        sampled_table = table if np.array_equal(rows, np.arange(len(table))) else table.take(rows)
        names = list(sampled_table.columns)
        is_numeric = np.array(
            [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in sampled_table.dtypes], bool
        )
        values = np.empty(sampled_table.shape, order="F")
        values[:, is_numeric] = sampled_table.loc[:, is_numeric].to_numpy(float)
        values[np.isinf(values) & is_numeric] = np.nan
        for column_index in np.flatnonzero(~is_numeric):
            values[:, column_index] = column_types.encode_column(
                names[column_index], sampled_table.iloc[:, column_index]
            )
        values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=values)
        values[(values > -1 / _MAX_MAGNITUDE) & (values < 1 / _MAX_MAGNITUDE)] = 0
        classes = dataset.classes
        numeric_classes = (
            classes.astype(float) if classes is not None and classes.dtype.kind in "iuf" else None
        )
        # Each id occurs once, so only its sort order can be predictive.
        code_columns = {
            name for name in column_types.id_columns if column_types.types[name] == FeatureType.CATEGORICAL
        }
        types = np.array(
            [FeatureType.IDENTIFIER if name in code_columns else column_types.types[name] for name in names],
            str,
        )
        return cls(
            rows,
            sampled_table,
            names,
            types,
            values,
            dataset.y_true[rows],
            dataset.n_classes,
            numeric_classes,
        )

    def drop_columns(self, names: Any) -> "TableSample":
        dropped = set(names)
        kept_indices = [column_index for column_index, name in enumerate(self.names) if name not in dropped]
        if len(kept_indices) == len(self.names):
            return self
        names = [self.names[column_index] for column_index in kept_indices]
        subset = replace(
            self, names=names, types=self.types[kept_indices], values=self.values[:, kept_indices]
        )
        if "correlation_ratios" in vars(self):
            vars(subset)["correlation_ratios"] = self.correlation_ratios[kept_indices]
        return subset

    def get_column(self, name: Any) -> np.ndarray:
        return self.values[:, self.names.index(name)]

    def is_high_cardinality(self, column_index: int) -> bool:
        """Return whether the column at `column_index` has enough categories to be a possible group id."""
        max_code = np.fmax.reduce(self.values[:, column_index])
        return bool(
            self.types[column_index] == FeatureType.CATEGORICAL and max_code >= max(20, 2 * self.n_classes)
        )

    def compute_centered_ranks(self, column_indices: list[int]) -> np.ndarray:
        """Return the zero-mean ranks of the columns `column_indices`. Missing values rank lowest."""
        ranks = pd.DataFrame(self.values[:, column_indices]).rank(na_option="top").to_numpy(float)
        return ranks - (len(ranks) + 1) / 2

    @cached_property
    def centered_target(self) -> np.ndarray:
        """The target as zero-mean columns: its ranks, or indicators of the most frequent classes."""
        if self.n_classes:
            frequent_classes = np.argsort(-np.bincount(self.y_true))[: 1 if self.n_classes == 2 else 12]
            columns = (self.y_true[:, None] == frequent_classes).astype(float)
        else:
            columns = pd.Series(self.y_true).rank().to_numpy()[:, None]
        return columns - columns.mean(axis=0)

    def bin_column(self, column_index: int) -> np.ndarray:
        """Return the category or quantile bin of each row. Missing values have their own bin."""
        values = self.values[:, column_index]
        if self.types[column_index] == FeatureType.CATEGORICAL:
            return np.nan_to_num(values + 1).astype(int)
        ordered = np.sort(values)
        ordered = ordered[: np.searchsorted(ordered, np.inf)]
        if not len(ordered):
            return np.zeros(len(values), int)
        edges = ordered[np.arange(_BIN_COUNT) * len(ordered) // _BIN_COUNT]
        # A value that spans several quantiles, such as 0, gets its own bin.
        edges = np.unique([*edges, *np.nextafter(edges[1:][edges[1:] == edges[:-1]], np.inf), np.inf])
        return np.searchsorted(edges, values, "right")

    @cached_property
    def correlation_ratios(self) -> np.ndarray:
        """The fraction of the target's variance that each column explains alone."""
        return np.array(
            [
                compute_correlation_ratio(self.bin_column(index), self.centered_target)
                for index in range(len(self.names))
            ]
        )

    def select_top_columns(self, max_count: int, min_ratio: float) -> list[int]:
        """Return the indices of the `max_count` highest correlation ratios of at least `min_ratio`."""
        order = np.argsort(-self.correlation_ratios, kind="stable")[:max_count]
        return [
            int(column_index) for column_index in order if self.correlation_ratios[column_index] >= min_ratio
        ]


def compute_correlation_ratio(bins: np.ndarray, centered: np.ndarray) -> float:
    """Return the fraction of the variance of `centered` that lies between `bins` (adjusted η²)."""
    sizes = np.bincount(bins)
    nonempty_count, total_ss = np.count_nonzero(sizes), np.square(centered).sum()
    if not total_ss or nonempty_count >= 0.9 * len(bins):
        return 0
    between_ss = sum((np.bincount(bins, column) ** 2 / np.maximum(sizes, 1)).sum() for column in centered.T)
    return float(1 - (1 - between_ss / total_ss) * (len(bins) - 1) / (len(bins) - nonempty_count))


@dataclass(frozen=True, eq=False)
class AuditContext:
    """The data and earlier results that a check may read.

    `dataset.metadata` holds the constraints that the user's folds already satisfy.
    """

    dataset: Dataset
    table: pd.DataFrame
    column_types: ColumnTypeInfo
    allowed_columns: frozenset[Any]
    seed: int
    duplicates_checked: bool  # whether `dataset.metadata` already includes any exact duplicates
    fix: LeakageFix = LeakageFix()  # noqa: RUF009 - it is frozen
    candidates: tuple[LeakCandidate, ...] = ()  # those that `fix` combines
    history: SnapshotHistory = SnapshotHistory()  # noqa: RUF009

    def apply_candidates(self, candidates: list[LeakCandidate]) -> "AuditContext":
        """Return a copy of this context whose `fix` combines the fixes of `candidates`."""
        updated = replace(self, fix=LeakageFix.from_candidates(candidates), candidates=tuple(candidates))
        if np.array_equal(updated.rows, self.rows):
            vars(updated)["full_sample"] = self.full_sample
            return updated
        # An id that was duplicated with its row is unique only among the representative rows.
        ids = dict.fromkeys(
            [*self.column_types.id_columns, *find_identifier_columns(self.table.take(updated.rows))]
        )
        return replace(updated, column_types=replace(self.column_types, id_columns=list(ids)))

    @cached_property
    def metadata(self) -> SampleMetadata:
        """The metadata of all rows, including the constraints of `fix`."""
        return replace(self.fix, is_synthetic=None).apply_to_rows(self.dataset).metadata

    @cached_property
    def rows(self) -> np.ndarray:
        """The row indices without duplicates and synthetic rows, which would overstate significance."""
        rows, synthetic = self.metadata.representative_rows, self.fix.is_synthetic
        return rows if synthetic is None else rows[~synthetic[rows]]

    @cached_property
    def full_sample(self) -> TableSample:
        """A sample of all columns, with enough rows for univariate tests."""
        size = int(np.clip(_MAX_SAMPLE_CELLS // self.table.shape[1], _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))
        return self.make_sample(sample_balanced_rows(self.dataset, self.rows, size, self.seed))

    @cached_property
    def sample(self) -> TableSample:
        """`full_sample` without the id columns and the columns that `fix` drops."""
        return self.full_sample.drop_columns([*self.fix.drop, *self.column_types.id_columns])

    def make_sample(self, rows: np.ndarray, names: list[Any] | None = None) -> TableSample:
        """Encode `rows` of the columns `names`, or of all columns."""
        cached = vars(self).get("full_sample")
        if names is None and cached is not None and np.array_equal(cached.rows, rows):
            return cached
        return TableSample.from_rows(
            self.dataset, self.table if names is None else self.table[names], self.column_types, rows
        )

    @property
    def target_name(self) -> str:
        return str(self.dataset.role_columns.get("target", "target"))

    def make_finding(
        self,
        code: str,
        severity: Severity,
        message: str,
        fix: str,
        *,
        columns: Any = (),
        rows: Any = (),
        extra_columns: Any = (),
    ) -> Finding:
        """Return a finding whose evidence shows `columns`, `extra_columns` and the target in `rows`."""
        rows = np.asarray(rows, int)[:_MAX_EVIDENCE_ROWS]
        evidence_columns = ([*columns, *extra_columns] or list(self.table.columns))[:_MAX_EVIDENCE_COLUMNS]
        cells = self.table[evidence_columns].iloc[rows].astype(object)
        source_rows, labels = self.dataset.source_rows[rows].tolist(), np.asarray(self.dataset.target)[rows]
        evidence = tuple(
            {
                "row": source_row,
                **{str(name): to_evidence_value(value) for name, value in row.items()},
                self.target_name: to_evidence_value(label),
            }
            for source_row, (_, row), label in zip(source_rows, cells.iterrows(), labels, strict=True)
        )
        return Finding(
            code, severity, message, fix, tuple(map(str, columns)), tuple(source_rows), evidence=evidence
        )


def to_evidence_value(value: Any) -> Any:
    """Convert a cell to a short JSON value."""
    if np.ndim(value) == 0 and pd.isna(value):
        return None
    return to_jsonable(value) if isinstance(value, int | float | np.number | np.bool_) else str(value)[:80]


def sample_balanced_rows(dataset: Dataset, rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Return about `size` random `rows` in sorted order, with a minimum number from each class."""
    if len(rows) <= size:
        return rows
    shuffled = np.random.default_rng(seed).permutation(rows)
    if not dataset.n_classes:
        return np.sort(shuffled[:size])
    rank_in_class = pd.Series(shuffled).groupby(dataset.y_true[shuffled]).cumcount().to_numpy()
    return np.union1d(shuffled[:size], shuffled[rank_in_class < size // (20 * dataset.n_classes) + 5])


def sample_whole_clusters(rows: np.ndarray, cluster_ids: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Return a sorted sample of `size` of `rows`, selecting entire clusters in random order."""
    random_ranks = np.random.default_rng(seed).permutation(cluster_ids.max() + 1)[cluster_ids[rows]]
    return np.sort(rows[np.argsort(random_ranks, kind="stable")[:size]])


def select_evidence_rows(sample: TableSample, names: list[Any]) -> np.ndarray:
    """Return example rows with low and high targets, preferring those with no missing value in `names`."""
    is_complete = ~np.isnan([sample.get_column(name) for name in names]).any(axis=0)
    rows = (
        np.flatnonzero(is_complete)
        if is_complete.sum() >= _MAX_EVIDENCE_ROWS
        else np.arange(len(sample.rows))
    )
    order = rows[np.argsort(sample.y_true[rows], kind="stable")]
    offset = len(order) // 50 + 1
    return sample.rows[order[[0, offset, -1 - offset, -1]] if len(order) >= _MAX_EVIDENCE_ROWS else order]
