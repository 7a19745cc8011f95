"""Describe features as a subset of those that the workers already hold, so that they are sent only once."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.engine.checkpoint.hashing import ContentHasher, ContentHashError


class DatasetView(NamedTuple):
    """The rows to keep (None for all) and the columns to drop, as after a leakage fix."""

    rows: np.ndarray | None = None
    dropped_columns: tuple[Any, ...] = ()

    def apply(self, features: dataframes.Features) -> dataframes.Features:
        kept_rows = features if self.rows is None else dataframes.take(features, self.rows)
        return dataframes.remove_columns(kept_rows, list(self.dropped_columns))


def find_dataset_view(dataset: Dataset, base: Dataset) -> DatasetView | None:
    """Return the view of `base.features` that equals `dataset.features`, or None if there is none."""
    if dataset.features is base.features:
        return DatasetView()
    if type(dataset.features) is not type(base.features):
        return None
    if not np.isin(dataset.source_rows, base.source_rows).all():
        return None
    rows = None if len(dataset) == len(base) else np.searchsorted(base.source_rows, dataset.source_rows)
    kept_columns = set(dataframes.get_column_names(dataset.features))
    base_columns = dataframes.get_column_names(base.features)
    view = DatasetView(rows, tuple(name for name in base_columns if name not in kept_columns))
    with suppress(ContentHashError, IndexError):
        hasher = ContentHasher()
        if hasher.compute_hash(view.apply(base.features)) == hasher.compute_hash(dataset.features):
            return view
    return None
