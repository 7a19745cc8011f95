"""The base class of the splitters, which also work as `cv=` in scikit-learn."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator

from truefold.core import dataframes
from truefold.core.dataset import SampleMetadata, has_few_integer_values
from truefold.core.errors import InputError
from truefold.core.folds import Fold

_MAX_STRATA = 1_000  # an integer target with more distinct values is treated as continuous


class Splitter(BaseCrossValidator):
    """A scikit-learn cross-validator that keeps duplicate rows in one fold."""

    __metadata_request__split = {"groups": True}  # noqa: RUF012 - scikit-learn's metadata routing

    @abstractmethod
    def generate_folds(self, metadata: SampleMetadata) -> Iterator[Fold]:
        """Yield the folds, assuming that no row is a duplicate."""

    @abstractmethod
    def resize(self, n_splits: int) -> "Splitter":
        """Return the equivalent splitter with `n_splits` folds, for an inner loop."""

    @abstractmethod
    def describe(self, metadata: SampleMetadata) -> str:
        """Return a short description of the splitter for reports."""

    def make_folds(self, metadata: SampleMetadata) -> list[Fold]:
        """Return folds that neither train on a duplicate of a test row nor test an oversampled copy."""
        duplicate_ids = metadata.families
        if duplicate_ids is None:
            return list(self.generate_folds(metadata))
        is_scored = np.zeros(metadata.size, bool)
        is_scored[metadata.scored_rows] = True
        # Without groups or time, one row per duplicate cluster is assigned; the others inherit its fold.
        by_cluster = metadata.groups is None and metadata.time is None
        rows = metadata.representative_rows if by_cluster else np.arange(metadata.size)
        folds = []
        for fold in self.generate_folds(metadata.take(rows)):
            test = rows[fold.test]
            if by_cluster:
                test = np.flatnonzero(np.isin(duplicate_ids, duplicate_ids[test]))
            test = test[is_scored[test]]
            is_excluded = np.isin(duplicate_ids, duplicate_ids[test])
            is_excluded[rows[fold.excluded_rows]] = True
            folds.append(
                replace(fold, size=metadata.size, excluded_rows=np.flatnonzero(is_excluded), test=test)
            )
        return folds

    def build_metadata(self, X: Any, y: Any, groups: Any) -> SampleMetadata:
        """Validate the arguments of `split`, and return them as SampleMetadata."""
        group_ids = None if groups is None else encode_groups(groups)
        row_count = dataframes.count_rows(X)
        for name, values in (("y", y), ("groups", group_ids)):
            if values is not None and dataframes.count_rows(values) != row_count:
                raise InputError(
                    f"{name} has {dataframes.count_rows(values):,} values for {row_count:,} rows."
                )
        if group_ids is not None and (group_ids < 0).any():
            raise InputError(f"groups is missing in row {np.argmin(group_ids)}: every row needs its group.")
        return SampleMetadata(row_count, None if y is None else infer_strata(np.asarray(y)), group_ids)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training and test indices of each fold."""
        for fold in self.make_folds(self.build_metadata(X, y, groups)):
            yield fold.train, fold.test


def encode_groups(groups: Any) -> np.ndarray:
    """Return an integer per row, or -1 if missing. The codes follow the sort order, as in scikit-learn."""
    labels = pd.Series(groups).to_numpy() if isinstance(groups, list) else np.asarray(groups).reshape(-1)
    try:
        return pd.factorize(labels, sort=True)[0]
    except TypeError:  # labels of types that cannot be compared
        return pd.factorize(labels)[0]


def infer_strata(y: np.ndarray) -> np.ndarray | None:
    """Return the class indices to stratify by, or None for a continuous or multi-output `y`."""
    if y.ndim != 1 or (y.dtype.kind == "f" and not has_few_integer_values(y)):
        return None
    class_indices, classes = pd.factorize(y, sort=True, use_na_sentinel=False)
    return class_indices if y.dtype.kind not in "iu" or len(classes) <= min(len(y) / 4, _MAX_STRATA) else None
