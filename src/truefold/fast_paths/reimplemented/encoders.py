"""Encode categories from integer codes, which are faster to sort and look up than strings."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, TargetEncoder

from truefold.engine.fast_path import is_positive_integer
from truefold.fast_paths.arrays import make_csr_matrix

ENCODERS = OneHotEncoder, TargetEncoder


def encode_ordinal(encoder: Any, matrices: list[Any]) -> list[np.ndarray] | None:
    """Return sorted integer codes that `encoder` treats like the categories, or None if unsupported."""
    has_explicit_categories = not isinstance(encoder.categories, str) or np.ndim(getattr(encoder, "drop", 0))
    if has_explicit_categories or not all(
        isinstance(X, np.ndarray | pd.DataFrame) and X.ndim == 2 for X in matrices
    ):
        return None
    columns = []
    for _, values in pd.concat(map(pd.DataFrame, matrices), ignore_index=True).items():
        codes, levels = pd.factorize(values, sort=True)
        if codes.min() < 0 or levels.inferred_type not in ("string", "integer"):
            return None
        columns.append(codes)
    return np.split(np.array(columns).T, np.cumsum([len(X) for X in matrices[:-1]]))


def encode_one_hot(encoder: Any, codes: list[np.ndarray]) -> list[Any] | None:
    """One-hot encode `codes`, or return None if the parameters of `encoder` are unsupported for them."""
    if not _is_supported_one_hot(encoder):
        return None
    all_codes, width, column_indices = np.concatenate(codes), 0, []
    for column in all_codes.T:
        is_seen = np.bincount(column[: len(codes[0])], minlength=column.max() + 1) > 0
        if is_seen.sum() >= (encoder.max_categories or np.inf) or (
            encoder.handle_unknown == "error" and not is_seen.all()
        ):
            return None
        column_indices.append(np.where(is_seen, width + np.cumsum(is_seen) - 1, -1)[column])
        width += is_seen.sum()
    blocks = np.split(np.column_stack(column_indices), np.cumsum([len(block) for block in codes[:-1]]))
    encoded = [make_csr_from_rows(1.0 * (block >= 0), block.clip(0), width) for block in blocks]
    return encoded if encoder.sparse_output else [block.toarray() for block in encoded]


def _is_supported_one_hot(encoder: Any) -> bool:
    return (
        type(encoder) is OneHotEncoder
        and encoder.handle_unknown in ("error", "ignore", "infrequent_if_exist")
        and (encoder.max_categories is None or is_positive_integer(encoder.max_categories))
        and (encoder.categories, encoder.drop, encoder.min_frequency) == ("auto", None, None)
        and encoder.dtype is np.float64
        and isinstance(encoder.sparse_output, bool)
    )


def make_csr_from_rows(values: np.ndarray, column_indices: np.ndarray, width: int) -> sparse.csr_array:
    """Return a CSR matrix in which row i holds `values[i]` at `column_indices[i]`."""
    indptr = np.arange(len(values) + 1) * values.shape[1]
    matrix = make_csr_matrix(values.flatten(), column_indices.ravel(), indptr, width)
    matrix.eliminate_zeros()
    return matrix
