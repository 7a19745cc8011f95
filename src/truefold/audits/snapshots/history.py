"""Data types for the earlier state of a table."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class ColumnChange(NamedTuple):
    """Two versions of a column in a common format, with one value per compared row."""

    late: pd.Series
    early: pd.Series
    is_changed: np.ndarray


@dataclass(frozen=True, eq=False)
class ExportDiff:
    """The differences between the table and another export of the same records."""

    rows: np.ndarray  # indices of the matched rows in the dataset
    record_ids: np.ndarray  # the encoded key of each matched row
    keys: pd.DataFrame
    changes: dict[Any, ColumnChange]
    unchanged: list[Any]
    notes: list[str]
    is_later: bool = False  # whether the other export is later than the table


@dataclass(frozen=True, eq=False)
class SnapshotHistory:
    """Another export, and the times at which each feature's values were recorded, if available."""

    export: ExportDiff | None = None
    recorded_times: dict[Any, pd.Series] = field(default_factory=dict)
