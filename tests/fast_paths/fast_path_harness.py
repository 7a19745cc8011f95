"""Run one search with and without fast paths, and compare every score of both runs."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV, KFold

import truefold

DATASET_KINDS = (
    "ordinary", "ties", "constant and collinear", "offsets and outliers", "wide", "float32", "sparse",
    "frame", "class missing from a fold", "weights", "missing values",
)  # fmt: skip


def make_dataset(kind, is_classification, seed=0, rows=90, columns=6, n_classes=2):
    """Return (X, y, weights) for `kind`, which is one of `DATASET_KINDS`."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, rows + 10 if kind == "wide" else columns))
    y = X[:, 0] - X[:, 1] * X[:, 2] + 0.5 * X[:, 3] + rng.normal(size=rows)
    if is_classification:
        y = np.digitize(y, np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1]))
    if kind == "ties":
        X, y = X.round(), y.round()
    elif kind == "constant and collinear":
        X[:, 4], X[:, 5] = 0.1, X[:, 0] + 2 * X[:, 1]
    elif kind == "offsets and outliers":
        X[:, 1] += 1e6
        X[:, 2] *= 1e3
        X[7, 3] = 1e9
    elif kind == "float32":
        X = X.astype(np.float32)
    elif kind == "sparse":
        X = sparse.csr_matrix(X * (np.abs(X) > 0.5))
    elif kind == "frame":
        X = pd.DataFrame(X).add_prefix("x").assign(x5=rng.integers(5, size=rows))
        y = np.array(list("zyxwv"), object)[y] if is_classification else y
    elif kind == "class missing from a fold" and is_classification:
        y = 2 * y
        y[:2] = 1
    elif kind == "missing values":
        X[rng.random(X.shape) < 0.05] = np.nan
    return X, y, rng.integers(4, size=rows) * rng.random(rows) if kind == "weights" else None


def run_grid_search(model, grid, X, y, weights=None, *, shortcuts, metrics=None, **options):
    """Return the result, and every candidate's score on every inner fold for every metric."""
    recorded_scores = []

    def refit(scores):
        recorded_scores.append([values for name, values in scores.items() if name.startswith("split")])
        return int(np.argmax(scores[f"mean_test_{metrics[0]}"].round(9)))

    metrics = metrics or list_metrics(model, y)
    options = {"cv": KFold(3, shuffle=True, random_state=0), "n_jobs": 1, **options}
    search = GridSearchCV(model, grid, scoring=metrics, refit=refit)
    with warnings.catch_warnings(action="ignore"):
        result = truefold.evaluate(
            search, X, y, sample_weight=weights, shortcuts=shortcuts, checks=False, **options
        )
    return result, np.concatenate([np.ravel(batch_scores) for batch_scores in recorded_scores])


def list_metrics(model, y):
    if not is_classifier(model):
        return ["neg_mean_squared_error", "neg_mean_absolute_error"]
    ranking_metrics = ["roc_auc"] if len(np.unique(y)) == 2 else []
    return ["accuracy", *ranking_metrics, *(["neg_brier_score"] if hasattr(model, "predict_proba") else [])]


def assert_matches_reference(model, grid, X, y, weights=None, **options):
    """Assert that results or errors are equal with and without fast paths; return the fast paths used."""
    try:
        reference, reference_scores = run_grid_search(model, grid, X, y, weights, shortcuts=False, **options)
    except truefold.InputError as expected_error:
        with pytest.raises(truefold.InputError) as actual_error:
            run_grid_search(model, grid, X, y, weights, shortcuts=True, **options)
        assert str(actual_error.value) == str(expected_error)
        return set()
    fast, fast_scores = run_grid_search(model, grid, X, y, weights, shortcuts=True, **options)
    np.testing.assert_allclose(fast_scores, reference_scores, rtol=1e-6)
    assert (fast.fold_params, fast.best_params) == (reference.fold_params, reference.best_params)
    pd.testing.assert_frame_equal(
        fast.predictions, reference.predictions, rtol=1e-6, atol=1e-7, check_dtype=False
    )
    assert not any(path["shortcuts"] for path in reference.paths)
    assert not [path for path in fast.paths if "stopped at" in (path["why_plain"] or "")]
    return {name.partition(",")[0] for path in fast.paths for name in path["shortcuts"]}
