"""Batched L-BFGS matches scikit-learn's logistic regression, or falls back to it."""

import numpy as np
import pytest
from fast_path_harness import assert_matches_reference, make_dataset, run_grid_search
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import truefold

FAST_PATH_NAME = "descents in lockstep"
GRID = {"C": [0.001, 0.1, 10.0, np.inf]}
OPTIONS = [{"fit_intercept": False}, {"class_weight": "balanced"}, {"class_weight": {0: 5}}, {"tol": 1e-10}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("data", ["weights", "sparse"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_logistic_regression_options_match_reference(n_classes, data, options):
    used_paths = assert_matches_reference(
        LogisticRegression(**options), GRID, *make_dataset(data, True, n_classes=n_classes)
    )
    assert FAST_PATH_NAME in used_paths or "tol" in options


@pytest.mark.parametrize("scale", [1e-3, 0.1, 30, 1e4])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_line_search_matches_reference_across_feature_scales(n_classes, scale):
    X, y, _ = make_dataset("ordinary", True, n_classes=n_classes)
    used_paths = assert_matches_reference(LogisticRegression(fit_intercept=False), GRID, X * scale, y)
    assert (
        FAST_PATH_NAME in used_paths or scale > 1e3
    )  # At that scale, `tol` is within the loss's rounding error.


@pytest.mark.parametrize("n_classes", [2, 3])
def test_sparse_features_absent_from_training_fold_match_reference(n_classes):
    X = sparse.random_array((200, 3_000), density=0.004, format="csr", rng=0)
    assert FAST_PATH_NAME in assert_matches_reference(
        LogisticRegression(), GRID, X, np.arange(200) % n_classes
    )


def test_mostly_zero_dense_input_matches_reference():
    rng = np.random.default_rng(0)
    X = (rng.random((600, 150)) < 0.03) * rng.normal(size=(600, 150))
    assert FAST_PATH_NAME in assert_matches_reference(
        LogisticRegression(), {"C": [0.01, 1.0]}, X, np.arange(600) % 2
    )


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_tied_decision_scores_match_reference(container):
    rng = np.random.default_rng(0)
    X = container(np.eye(25)[rng.integers(25, size=103)])
    assert FAST_PATH_NAME in assert_matches_reference(LogisticRegression(), GRID, X, rng.random(103) < 0.3)


@pytest.mark.parametrize("load", [load_breast_cancer, load_iris])
def test_slow_convergence_on_unscaled_features_falls_back_to_reference(load):
    model, grid, (X, y) = LogisticRegression(), {"C": [0.01, 1.0]}, load(return_X_y=True)
    assert_matches_reference(model, grid, X, y)
    result, _ = run_grid_search(model, grid, X, y, shortcuts=True)
    assert any("rounding" in (path["why_plain"] or "") for path in result.paths)


def test_convergence_warning_count_matches_reference():
    X, y, _ = make_dataset("ordinary", True)
    counts = []
    for shortcuts in (True, False):
        with pytest.warns(ConvergenceWarning, match="lbfgs failed to converge") as caught:
            truefold.evaluate(
                LogisticRegression(max_iter=2), X, y, checks=False, shortcuts=shortcuts, n_jobs=1
            )
        counts.append(len(caught))
    assert counts[0] == counts[1]


def test_the_preset_uses_the_fast_path():
    X, y, _ = make_dataset("frame", True)
    assert all(
        FAST_PATH_NAME in path["shortcuts"] for path in truefold.evaluate("linear", X, y, checks=False).paths
    )
