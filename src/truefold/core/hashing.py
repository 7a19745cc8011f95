"""Hashable keys of parameters, and hashes of rows. Saved models store the row hashes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

_MAX_HASHES = 1000


def make_params_key(params: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return a hashable key of `params`, which compares scalars by value and other objects by identity.

    Types are part of the key: `max_features=1` differs from `max_features=1.0`.
    """
    return tuple(
        (name, type(value), value if isinstance(value, str | int | float) else id(value))
        for name, value in sorted(params.items())
    )


@dataclass(frozen=True)
class TrainingRowSketch:
    """The smallest hashes of `size` training rows (a bottom-k sketch).

    They are a random sample of the rows, and the hash of any row shows whether it would be in the sample.
    """

    columns: list[str]
    size: int
    hashes: list[int]

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> "TrainingRowSketch":
        smallest_hashes = np.unique(compute_row_hashes(table))[:_MAX_HASHES]
        return cls(list(table.columns), len(table), smallest_hashes.tolist())

    def test_membership(self, hashes: np.ndarray) -> np.ndarray:
        """Return whether each row is a training row, omitting the `hashes` above the range of the sketch."""
        stored_hashes = np.array(self.hashes, np.uint64)
        return np.isin(
            hashes if len(stored_hashes) < _MAX_HASHES else hashes[hashes <= stored_hashes[-1]], stored_hashes
        )


def compute_row_hashes(table: pd.DataFrame) -> np.ndarray:
    """Hash each row of `table`, ignoring the dtype and rounding changes of a file round trip."""
    hashes = np.zeros(len(table), np.uint64)
    for _, values in table.items():
        if values.dtype.kind in "biuf":
            with np.errstate(over="ignore"):
                cells = np.nan_to_num(values.to_numpy("<f4", na_value=np.nan), nan=np.inf) + 0  # -0.0 is 0.0
        elif values.dtype.kind == "M":
            cells = values.to_numpy("datetime64[us]")
        else:
            cells = values.astype("string").fillna("").to_numpy(object)
        hashes = pd.util.hash_array(hashes + pd.util.hash_array(cells))
    return hashes
