"""The fast path for linear models matches the reference path."""

import numpy as np
import pytest
from fast_path_harness import DATASET_KINDS, assert_matches_reference, make_dataset
from sklearn.linear_model import Lasso, LinearRegression, Ridge, RidgeClassifier
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import truefold

FAST_PATH_NAME = "shared cross-products"
ALPHAS = {"ridge__alpha": np.logspace(-2, 3, 9)}


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "scaler", [StandardScaler(with_mean=False), StandardScaler(with_std=False), StandardScaler()]
)
@pytest.mark.parametrize("data", ["weights", "constant and collinear", "offsets and outliers"])
def test_scaler_and_intercept_options_match_reference(scaler, fit_intercept, data):
    model = make_pipeline(scaler, Ridge(fit_intercept=fit_intercept))
    assert_matches_reference(model, ALPHAS, *make_dataset(data, False))


@pytest.mark.parametrize("cv", [KFold(4), TimeSeriesSplit(3), ShuffleSplit(3, random_state=0)], ids=repr)
def test_ridge_matches_reference_for_each_splitter(cv):
    model = make_pipeline(StandardScaler(), Ridge())
    assert FAST_PATH_NAME in assert_matches_reference(
        model, ALPHAS, *make_dataset("ordinary", False, rows=200), cv=cv, inner_cv=3
    )


def test_search_over_preprocessing_step_matches_reference():
    model = make_pipeline(PolynomialFeatures(), StandardScaler(), Lasso())
    grid = {
        "polynomialfeatures__degree": [1, 2],
        "lasso__alpha": [0.01, 0.1],
        "lasso__positive": [True, False],
    }
    assert FAST_PATH_NAME in assert_matches_reference(model, grid, *make_dataset("ordinary", False))


@pytest.mark.parametrize("data", DATASET_KINDS[:4] + DATASET_KINDS[-3:-1])
@pytest.mark.parametrize("estimator", [Ridge(), LinearRegression(), RidgeClassifier()], ids=repr)
def test_leave_one_out_predictions_match_reference(estimator, data):
    X, y, weights = make_dataset(data, isinstance(estimator, RidgeClassifier), rows=50)
    options = {"cv": "loo", "checks": False, "sample_weight": None if weights is None else weights + 0.1}
    model = make_pipeline(StandardScaler(), estimator)
    fast, reference = (
        truefold.evaluate(model, X, y, shortcuts=enabled, **options) for enabled in (True, False)
    )
    np.testing.assert_allclose(fast.predictions.prediction, reference.predictions.prediction, rtol=1e-6)
    assert any(path["shortcuts"] for path in fast.paths) or data == "constant and collinear"


@pytest.mark.parametrize("cv", [5, "loo"])
def test_held_out_target_outlier_does_not_affect_its_prediction(cv):
    X, y, _ = make_dataset("ordinary", False)
    corrupted = np.where(np.arange(len(y)) == 3, 1e15, y)
    model = make_pipeline(StandardScaler(), Ridge())
    before, after = (truefold.evaluate(model, X, target, cv=cv, checks=False) for target in (y, corrupted))
    assert after.predictions.prediction[3] == pytest.approx(before.predictions.prediction[3], rel=1e-9)


def test_an_invalid_penalty_raises_input_error():
    with pytest.raises(truefold.InputError, match="alpha"):
        truefold.evaluate(Ridge(), *make_dataset("ordinary", False)[:2], search={"alpha": [1, -1]})


def test_the_result_reports_the_fallback_reason():
    result = truefold.evaluate(
        Ridge(solver="lsqr"), *make_dataset("ordinary", False)[:2], search={"alpha": [1, 2]}, cv=5
    )
    assert result.paths == ({"shortcuts": (), "why_plain": "Ridge: its solver is iterative", "fits": 30},)
