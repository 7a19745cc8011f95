"""The provenance of a run: library versions, a fingerprint of the data, and the source of the weights."""

import hashlib
import platform
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from truefold.core import dataframes
from truefold.core.dataset import Dataset


def has_shared_weights(dataset: Dataset) -> bool:
    """Return whether the score weights are the fit weights.

    A preset rescales its fit weights, and drops them if they are constant, so scale is ignored.
    """
    score_weights = dataset.score_weights
    if score_weights is None:
        return False
    fit_weights = np.ones(len(dataset)) if dataset.weights is None else dataset.weights
    return np.allclose(
        score_weights / score_weights.max(), fit_weights / fit_weights.max(), rtol=1e-9, atol=0
    )


def get_weight_column(dataset: Dataset) -> Any:
    """Return the column of the score weights; None if there are none, or they were given as values."""
    fit_column = dataset.role_columns.get("weights") if has_shared_weights(dataset) else None
    return dataset.role_columns.get("score_weights", fit_column)


def build_provenance(target: Any, seed: int, fingerprint: str) -> dict[str, Any]:
    """Return the given values together with the versions of Python and the main libraries."""
    versions = {name: version(name) for name in ("truefold", "scikit-learn", "numpy", "pandas")}
    versions["Python"] = platform.python_version()
    return {"target": target, "seed": seed, "versions": versions, "fingerprint": fingerprint}


def compute_dataset_provenance(dataset: Dataset, seed: int) -> dict[str, Any]:
    """Return the provenance of `dataset`. The fingerprint hashes its values, whatever the file format."""
    digest, metadata, X = hashlib.sha256(), dataset.metadata, dataset.features
    if sparse.issparse(X):
        columns = [getattr(X.tocsr(), name) for name in ("data", "indices", "indptr")]
    else:
        columns = [values for _, values in dataframes.to_pandas(X).items()]
    for values in (*columns, dataset.target, metadata.groups, metadata.time, dataset.weights):
        if values is not None:
            digest.update(_serialize_column(pd.Series(values, copy=False)))
    score_weights, fit_weights = dataset.score_weights, dataset.weights
    if score_weights is None:
        digest.update(b"" if fit_weights is None else b"unweighted score")
    elif not has_shared_weights(dataset):
        digest.update(b"score weights" + bytes(_serialize_column(pd.Series(score_weights))))
    if dataset.baseline_predictions is not None:
        digest.update(
            b"baseline" + bytes(_serialize_column(pd.Series(np.ravel(dataset.baseline_predictions))))
        )
    return build_provenance(dataset.role_columns.get("target"), seed, digest.hexdigest()[:16])


def _serialize_column(values: pd.Series) -> Any:
    if values.dtype.kind in "biuf":
        return np.ascontiguousarray(values.to_numpy("<f8", na_value=np.nan))
    if values.dtype.kind == "M":
        return values.to_numpy("datetime64[us]").tobytes()
    codes, distinct = pd.factorize(values.map(str) if values.dtype == object else values)
    return codes.astype("<i4").tobytes() + "\0".join(distinct.astype(str).tolist()).encode(errors="replace")
