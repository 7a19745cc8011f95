"""The boosting fast paths match the reference path at every iteration count, or fall back to it."""

import numpy as np
import pandas as pd
import pytest
from fast_path_harness import DATASET_KINDS, assert_matches_reference, make_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import is_classifier
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.ensemble import HistGradientBoostingClassifier as HistClassifier
from sklearn.ensemble import HistGradientBoostingRegressor as HistRegressor
from xgboost import XGBClassifier, XGBRegressor

from truefold.fast_paths.reimplemented import compilation, histogram

STAGED_PATH, BOOSTER_PATH = "staged predictions", "first rounds of one booster"
LIGHTGBM_PARAMS = {"verbose": -1, "min_child_samples": 3, "n_jobs": 1}


@pytest.fixture
def grower_fits(monkeypatch):
    """Use the compiled grower at any size, and record the `max_iter` of each of its fits."""
    iteration_counts, grow = [], histogram.iter_raw_predictions
    monkeypatch.setattr(compilation, "should_load_compiled_module", lambda *_: True)
    monkeypatch.setattr(
        histogram,
        "iter_raw_predictions",
        lambda params, *rest: iteration_counts.append(params["max_iter"]) or grow(params, *rest),
    )
    return iteration_counts


def compare_iteration_counts(model, data="ordinary", sizes=(1, 3, 12), **shape):
    iteration_param = "max_iter" if isinstance(model, HistClassifier | HistRegressor) else "n_estimators"
    return assert_matches_reference(
        model, {iteration_param: list(sizes)}, *make_dataset(data, is_classifier(model), **shape)
    )


def compute_squared_error_derivatives(y_true, predicted):
    return predicted - y_true, np.ones(len(y_true))


@pytest.mark.parametrize("data", DATASET_KINDS)
def test_compiled_grower_matches_reference_on_edge_case_datasets(data, grower_fits):
    compare_iteration_counts(HistClassifier(min_samples_leaf=4, max_leaf_nodes=5), data, (1, 5))
    assert (5 in grower_fits) == (data != "sparse")


@pytest.mark.parametrize(
    ("model", "uses_grower"),
    [
        (HistClassifier(class_weight="balanced", max_bins=8), True),
        (HistRegressor(max_leaf_nodes=None, min_samples_leaf=9), True),
        (HistClassifier(early_stopping=True, n_iter_no_change=1, learning_rate=1), False),
        (HistRegressor(loss="absolute_error", max_features=0.5, warm_start=True), False),
    ],
    ids=["class_weight", "any leaves", "early stopping", "other loss"],
)
def test_hist_gradient_boosting_options_match_reference(model, uses_grower, grower_fits):
    assert STAGED_PATH in compare_iteration_counts(model, "weights")
    assert (12 in grower_fits) == uses_grower


@pytest.mark.parametrize("options", [{"learning_rate": 0}, {"max_bins": 300}, {"max_leaf_nodes": 1}], ids=str)
def test_invalid_options_raise_the_reference_error(options, grower_fits):
    assert not compare_iteration_counts(HistRegressor(**options))


def test_automatic_early_stopping_bypasses_compiled_grower(grower_fits):
    assert STAGED_PATH in compare_iteration_counts(
        HistRegressor(max_leaf_nodes=3, max_bins=9), sizes=(1, 3), rows=15_300
    )
    assert grower_fits.count(3) == 3  # Only the inner fits are too small for early stopping.


@pytest.mark.parametrize(
    "model",
    [
        HistClassifier(min_samples_leaf=5),
        XGBClassifier(enable_categorical=True),
        LGBMClassifier(**LIGHTGBM_PARAMS),
    ],
)
def test_categorical_features_and_string_labels_match_reference(model, grower_fits):
    X, y, _ = make_dataset("frame", True, n_classes=3)
    X["x0"] = pd.cut(X["x0"], 4, labels=list("dbca")).cat.as_unordered()
    iteration_param = "max_iter" if isinstance(model, HistClassifier) else "n_estimators"
    assert assert_matches_reference(model, {iteration_param: [1, 4]}, X, y) & {STAGED_PATH, BOOSTER_PATH}


def test_verification_detects_different_trees(monkeypatch):
    monkeypatch.setattr(histogram, "compute_bin_edges", lambda *_: np.array([0.0, 1.0]))
    assert not histogram.verify_grower.__wrapped__(HistClassifier, 2, weighted=False)


@settings(max_examples=40)
@given(
    data=st.sampled_from(["ordinary", "ties", "constant and collinear", "missing values", "weights"]),
    seed=st.integers(0, 1_000),
    rows=st.sampled_from([30, 200, 510]),
    n_classes=st.sampled_from([0, 2, 3]),
    options=st.fixed_dictionaries(
        {"max_bins": st.sampled_from([2, 17, 51]), "min_samples_leaf": st.sampled_from([1, 5, 20])},
        optional={
            "learning_rate": st.just(1.0),
            "max_depth": st.integers(1, 4),
            "max_leaf_nodes": st.integers(2, 12),
            "l2_regularization": st.just(1.0),
        },
    ),
)
def test_the_grower_is_bitwise_identical_to_scikit_learn(data, seed, rows, n_classes, options):
    X, y, weights = make_dataset(data, n_classes > 0, seed, rows, 6, n_classes)
    model = (HistClassifier if n_classes else HistRegressor)(max_iter=6, **options).fit(X, y, weights)
    test = np.where(np.random.default_rng(seed).random(X.shape) < 0.1, np.nan, X * 0.9)
    *_, raw = histogram.iter_raw_predictions(model.get_params(), np.vstack([X, test]), y, weights, n_classes)
    np.testing.assert_array_equal(raw, getattr(model, "decision_function", model.predict)(test))


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingClassifier(n_iter_no_change=1, learning_rate=1, subsample=0.7, loss="exponential"),
        GradientBoostingClassifier(learning_rate=0, init="zero"),  # Every decision is a tie.
        GradientBoostingRegressor(loss="huber", max_features=2, warm_start=True),
    ],
    ids=["early stopping", "ties", "huber"],
)
def test_gradient_boosting_options_match_reference(model):
    assert STAGED_PATH in compare_iteration_counts(model)


@pytest.mark.parametrize(
    "model",
    [
        XGBClassifier(subsample=0.6, colsample_bynode=0.5, num_parallel_tree=2),
        XGBClassifier(early_stopping_rounds=4, eval_metric=["logloss", "auc"], min_child_weight=0),
        XGBRegressor(early_stopping_rounds=4),
        LGBMClassifier(boosting_type="rf", subsample=0.7, subsample_freq=1, **LIGHTGBM_PARAMS),
        LGBMClassifier(early_stopping_rounds=4, metric="auc", **LIGHTGBM_PARAMS),
        LGBMRegressor(early_stopping_rounds=4, learning_rate=0.5, **LIGHTGBM_PARAMS),
        LGBMRegressor(colsample_bytree=0.2, min_split_gain=15, **LIGHTGBM_PARAMS),  # Some rounds add no tree.
    ],
    ids=lambda model: type(model).__name__,
)
def test_xgboost_and_lightgbm_options_match_reference(model):
    assert BOOSTER_PATH in compare_iteration_counts(model, sizes=(1, 2, 4, 15), rows=150)


@pytest.mark.parametrize(
    "model",
    [
        XGBRegressor(booster="dart", rate_drop=0.5),
        XGBRegressor(booster="gblinear", updater="coord_descent"),
        XGBRegressor(objective=compute_squared_error_derivatives),
        LGBMRegressor(boosting_type="dart", **LIGHTGBM_PARAMS),
        LGBMRegressor(objective=compute_squared_error_derivatives, **LIGHTGBM_PARAMS),
        LGBMRegressor(num_iterations=2, **LIGHTGBM_PARAMS),
    ],
    ids=lambda model: type(model).__name__,
)
def test_unsupported_library_options_fall_back(model):
    assert not compare_iteration_counts(model, sizes=(1, 4))
