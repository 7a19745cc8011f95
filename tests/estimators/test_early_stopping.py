"""Early stopping uses a validation set that no step is fitted on, and only where the library would."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.datasets import make_classification, make_regression
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor
from xgboost.callback import EarlyStopping

import truefold

X, Y = make_regression(150, 4, noise=40, random_state=0)
CV = KFold(3, shuffle=True, random_state=0)
XGBOOST = XGBRegressor(n_estimators=30, learning_rate=0.8, max_depth=2, early_stopping_rounds=2, n_jobs=1)
LIGHTGBM_PARAMS = {
    "n_estimators": 30,
    "learning_rate": 0.8,
    "min_child_samples": 3,
    "verbose": -1,
    "n_jobs": 1,
}
LIGHTGBM = LGBMRegressor(n_iter_no_change=2, **LIGHTGBM_PARAMS)
HISTOGRAM = HistGradientBoostingRegressor(
    early_stopping=True, validation_fraction=0.2, max_iter=8, random_state=0
)


def evaluate(model, features=X, target=Y, **options):
    defaults = {"cv": CV, "metric": "r2", "checks": False, "n_jobs": 1}
    return truefold.evaluate(model, features, target, **defaults | options)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "booster",
    [
        XGBOOST,
        LIGHTGBM,
        clone(XGBOOST).set_params(early_stopping_rounds=None, callbacks=[EarlyStopping(rounds=2)]),
    ],
)
def test_time_ordered_early_stopping_matches_manual_fit(booster, is_nested):
    model, weights = make_pipeline(StandardScaler(), booster), 1.0 + np.arange(len(Y)) % 4
    time = np.arange(len(Y))
    result = evaluate(make_pipeline(model) if is_nested else model, time=time, cv=2, sample_weight=weights)
    record = result.early_stopping
    assert (record.split, record.training_rows + record.validation_rows) == ("latest rows", len(Y))
    train, validation = np.split(time, [record.training_rows])
    scaled = StandardScaler().fit(X[train], sample_weight=weights[train]).transform(X)
    if booster is LIGHTGBM:
        params = {
            "eval_set": [(scaled[validation], Y[validation])],
            "eval_sample_weight": [weights[validation]],
        }
    else:
        params = {"eval_set": [(scaled[validation], Y[validation])], "verbose": False}
        params["sample_weight_eval_set"] = [weights[validation]]
    expected = clone(booster).fit(scaled[train], Y[train], sample_weight=weights[train], **params)
    np.testing.assert_allclose(result.model.predict(X), expected.predict(scaled))
    best_iteration = expected.best_iteration_ if booster is LIGHTGBM else expected.best_iteration + 1
    assert record.best_iteration == best_iteration < 30


def test_zero_weight_rows_do_not_affect_early_stopping():
    weights = np.arange(len(Y)) % 2
    expected = evaluate(XGBOOST, sample_weight=weights).fold_scores
    assert evaluate(XGBOOST, X, np.where(weights, Y, -9 * Y), sample_weight=weights).fold_scores == expected


def test_sampler_is_fitted_on_training_rows_only():
    features, labels = make_classification(150, 4, weights=[0.7], flip_y=0, random_state=0)
    model = make_sampling_pipeline(SMOTE(), XGBClassifier(n_estimators=5, early_stopping_rounds=2, n_jobs=1))
    result = evaluate(model, features, labels, metric="roc_auc")
    assert (result.early_stopping.split, result.early_stopping.validation_rows) == ("stratified", 30)
    assert result.model[0].sampling_strategy_[1] == pytest.approx((105 - 45) * 0.8, abs=2)


@pytest.mark.parametrize(
    ("params", "reference_params"),
    [
        ({"early_stopping_round": -1}, {}),
        ({"early_stopping_round": 0, "early_stopping_rounds": 5}, {}),
        ({"early_stopping_round": 5, "boosting_type": "dart"}, {"boosting_type": "dart"}),
    ],
)
def test_disabled_early_stopping_holds_out_no_rows(params, reference_params):
    result = evaluate(LGBMRegressor(**LIGHTGBM_PARAMS, **params))
    expected = cross_val_score(LGBMRegressor(**LIGHTGBM_PARAMS, **reference_params), X, Y, cv=CV)
    assert result.fold_scores == pytest.approx(expected)
    assert result.early_stopping is None


@pytest.mark.parametrize("rounds", [None, 2])
def test_search_supports_candidates_with_and_without_early_stopping(rounds):
    model = make_pipeline(StandardScaler(), XGBOOST)
    candidate = {"xgbregressor__early_stopping_rounds": rounds}
    untrained = {"xgbregressor__early_stopping_rounds": [None, 2], "xgbregressor__learning_rate": [1e-4]}
    result = evaluate(model, search=[untrained, {key: [value] for key, value in candidate.items()}])
    assert result.fold_scores == evaluate(clone(model).set_params(**candidate)).fold_scores


def test_histogram_boosting_equals_scikit_learn_without_groups():
    result = evaluate(HISTOGRAM)
    assert result.fold_scores == pytest.approx(cross_val_score(HISTOGRAM, X, Y, cv=CV))
    assert (result.early_stopping.split, result.early_stopping.validation_rows) == ("random", 30)


def test_histogram_boosting_validation_split_is_group_disjoint():
    groups = np.arange(len(Y)) // 10
    result = evaluate(make_pipeline(StandardScaler(), HISTOGRAM), np.c_[X, 2.0**groups], groups=groups, cv=3)
    scaler = result.model[0]
    # Each group adds one bit to the column's sum only if all of its 10 rows are included.
    training_groups = round(scaler.mean_[-1] * scaler.n_samples_seen_ / 10)
    assert (
        training_groups.bit_count() * 10
        == scaler.n_samples_seen_
        == result.early_stopping.training_rows
        == 120
    )
    assert result.early_stopping.split == "by group"
    assert "shared-groups" not in [finding.code for finding in result.findings]
