"""The converted and validated data of one evaluation."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from truefold.core import dataframes

Task = Literal["classification", "regression"]


@dataclass(frozen=True, eq=False)
class SampleMetadata:
    """The per-row data that a splitter may use. Classes, groups and clusters are numbered from 0."""

    size: int
    strata: np.ndarray | None = None
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    outcome_end: np.ndarray | None = None
    families: np.ndarray | None = None  # duplicate clusters: equal rows share an id, and stay in one fold
    copy_ids: np.ndarray | None = None  # oversampled copies within a cluster share an id, and are scored once

    def take(self, rows: np.ndarray) -> "SampleMetadata":
        arrays = (getattr(self, field.name) for field in fields(self)[1:])
        return SampleMetadata(len(rows), *(None if array is None else array[rows] for array in arrays))

    @property
    def clusters(self) -> np.ndarray | None:
        """The id of each row's resampling unit for confidence intervals, or None for independent rows."""
        if self.groups is None and len(self.representative_rows) < len(self.scored_rows):
            return self.families
        return self.groups

    @cached_property
    def scored_rows(self) -> np.ndarray:
        """The rows that are scored: all but the oversampled copies."""
        return self._find_earliest_rows(None if self.families is None else self.copy_ids)

    @cached_property
    def representative_rows(self) -> np.ndarray:
        """One row of each duplicate cluster, whether or not the others are scored."""
        return self._find_earliest_rows(self.families)

    def _find_earliest_rows(self, ids: np.ndarray | None) -> np.ndarray:
        """Return the ascending indices of the earliest row of each id."""
        if ids is None:
            return np.arange(self.size)
        order = np.arange(self.size) if self.time is None else np.argsort(self.time, kind="stable")
        return np.sort(order[np.unique(ids[order], return_index=True)[1]])


@dataclass(frozen=True, eq=False)
class Dataset:
    """The features, the target and the per-row metadata."""

    features: dataframes.Features
    target: np.ndarray | pd.Series  # for estimators: the original labels
    y_true: np.ndarray  # for metrics: indices into `classes`, or floats
    classes: np.ndarray | None
    positive: int | None  # the index of the positive class in binary classification
    metadata: SampleMetadata
    weights: np.ndarray | None  # for fitting
    source_rows: np.ndarray  # each row's index in the user's input
    role_columns: dict[str, Any]  # the columns that gave "target", "groups", "time", "weights" and the like
    score_weights: np.ndarray | None = None  # for scoring, in both loops
    baseline_predictions: np.ndarray | None = None  # the user's baseline prediction for each row
    series: np.ndarray | None = None  # each row's time series, which dropped columns may identify

    def __len__(self) -> int:
        return len(self.y_true)

    @property
    def task(self) -> Task:
        return "regression" if self.classes is None else "classification"

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    def take(self, rows: np.ndarray) -> "Dataset":
        per_row_fields = (
            "features",
            "target",
            "y_true",
            "weights",
            "source_rows",
            "score_weights",
            "baseline_predictions",
            "series",
        )
        arrays = {name: getattr(self, name) for name in per_row_fields}
        subsets = {name: dataframes.take(array, rows) for name, array in arrays.items() if array is not None}
        return replace(self, metadata=self.metadata.take(rows), **subsets)

    def encode(self, labels: Any) -> np.ndarray:
        """Return `labels` encoded like `y_true`, with -1 for a label that is not a class."""
        labels = np.asarray(labels).reshape(-1)
        if self.classes is None:
            return labels.astype(float, copy=False)
        if labels.dtype.kind in "biuf" and self.classes.dtype.kind in "biuf":
            class_indices = np.searchsorted(self.classes[:-1], labels)
            return np.where(self.classes[class_indices] == labels, class_indices, -1)
        return pd.Index(self.classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))


def has_few_integer_values(numbers: np.ndarray) -> bool:
    """Return whether `numbers` are low-cardinality integers with many repeats, as class labels are."""
    if (numbers[:100] % 1).any():
        return False
    values = pd.unique(numbers)
    return len(values) <= min(10, len(numbers) / 4) and not (values % 1).any()
