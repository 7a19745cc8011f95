"""Infer the type of each column from its values, without its name or the target."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.io import try_parse_dates
from truefold.io.column_inference import (
    contains_quantities,
    find_row_codes,
    is_free_text,
    is_nearly_unique,
    is_numeric_text,
)

MAX_ONE_HOT_CATEGORIES = 30


@dataclass
class ColumnsByType:
    """Column names by type."""

    numeric: list[Any] = field(default_factory=list)
    coercible_numeric: list[Any] = field(default_factory=list)  # Numbers mixed with text or infinities.
    quantities: list[Any] = field(default_factory=list)  # Text such as "$1,250" or "12.5 kg".
    durations: list[Any] = field(default_factory=list)
    low_cardinality: list[Any] = field(default_factory=list)
    high_cardinality: list[Any] = field(default_factory=list)
    text: list[Any] = field(default_factory=list)
    strings: list[Any] = field(default_factory=list)  # Nearly unique, so only substrings generalize.
    dates: dict[Any, str | None] = field(default_factory=dict)  # Maps to the format, for text columns.
    identifiers: list[Any] = field(default_factory=list)  # Row identifiers, which a preset drops.

    @classmethod
    def from_dataset(cls, dataset: Dataset, keep: tuple[Any, ...] = ()) -> "ColumnsByType":
        """Classify the feature columns. An identifier column listed in `keep` is treated as strings."""
        X = dataset.features
        if sparse.issparse(X) or is_numeric_array(X):
            return cls(numeric=list(range(dataframes.count_columns(X))))
        if is_text_sequence(X):
            return cls(text=[0])
        table, columns = dataframes.to_pandas(X), cls()
        row_codes = set(find_row_codes(table))
        if dataset.metadata.families is not None:  # A duplicate row repeats its identifier.
            row_codes.update(find_row_codes(table.take(dataset.metadata.representative_rows)))
        for name, values in table.items():
            if name in row_codes:
                (columns.strings if name in keep else columns.identifiers).append(name)
            else:
                columns._add_column(name, values)
        return columns

    def _add_column(self, name: Any, values: pd.Series) -> None:
        kind = pd.api.types.infer_dtype(values) if values.dtype == object else values.dtype.kind
        if kind == "bytes":
            values = values.map(repr, na_action="ignore")
        if kind in ("M", "date", "datetime") or isinstance(values.dtype, pd.PeriodDtype):
            self.dates[name] = None
        elif kind == "m":
            self.durations.append(name)
        elif kind in ("b", "i", "u", "f"):
            is_finite = not np.isinf(values.to_numpy(float, na_value=np.nan)).any()
            (self.numeric if is_finite else self.coercible_numeric).append(name)
        elif kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean"):
            self.coercible_numeric.append(name)
        elif parsed := try_parse_dates(values):
            self.dates[name] = parsed[1]
        elif not isinstance(values.dtype, pd.CategoricalDtype) and is_numeric_text(values):
            self.coercible_numeric.append(name)
        elif is_free_text(values):
            self.text.append(name)
        elif not is_nearly_unique(values):
            is_low_cardinality = values.astype(str).nunique() <= MAX_ONE_HOT_CATEGORIES
            (self.low_cardinality if is_low_cardinality else self.high_cardinality).append(name)
        elif contains_quantities(values) or is_numeric_text(values):
            self.quantities.append(name)
        else:
            self.strings.append(name)


def is_numeric_array(X: dataframes.Features) -> bool:
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"


def is_text_sequence(X: dataframes.Features) -> bool:
    is_flat = isinstance(X, list) or len(X.shape) == 1
    return is_flat and pd.api.types.infer_dtype(pd.Series(X).dropna()) == "string"
