"""Intervals stay in the range of their metric, and undefined metrics are rejected."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import truefold

FAST = {"checks": False, "n_jobs": 1}


class UnfittableRegressor(DummyRegressor):
    def fit(self, X, y, sample_weight=None):
        raise AssertionError("the metric must be rejected before any fit")


def score_default(estimator, X, y):
    return estimator.score(X, y)


def score_percentage_error(estimator, X, y):
    return -metrics.mean_absolute_percentage_error(y, estimator.predict(X))


def make_data_with_three_groups(seed):
    rng, groups = np.random.default_rng(seed), np.arange(60) % 3
    X = rng.normal(size=(60, 2))
    return X, 50 + X[:, 0] + rng.normal(size=60) + np.array([0, 1, 20])[groups], groups


@settings(max_examples=8)
@given(seed=st.integers(0, 99))
def test_regression_intervals_stay_in_range(seed):
    X, y, groups = make_data_with_three_groups(seed)
    names = ["rmse", "neg_mean_absolute_error", "r2", score_default, score_percentage_error]
    result = truefold.evaluate(LinearRegression(), X, y, groups=groups, metric=names, **FAST)
    predicted = result.predictions["prediction"]
    max_error = max(y.max() - predicted.min(), predicted.max() - y.min()) + 1e-9
    ranges = (0, max_error), (-max_error, 0), (1 - 4 * max_error**2 / y.var(), 1), (-np.inf, 1), (-np.inf, 0)
    for estimate, (lowest, highest) in zip(result.metrics.values(), ranges, strict=True):
        assert lowest <= estimate.interval[0] <= estimate.score <= estimate.interval[1] <= highest


@settings(max_examples=8)
@given(seed=st.integers(0, 99), signal=st.sampled_from([0, 5]))
def test_classification_intervals_stay_in_range(seed, signal):
    X, _, groups = make_data_with_three_groups(seed)
    y = signal * X[:, 0] + np.random.default_rng(seed + 100).normal(size=60) > 0
    names = ["mcc", "brier", score_default]
    result = truefold.evaluate(LogisticRegression(), X, y, groups=groups, metric=names, **FAST)
    for estimate, lowest in zip(result.metrics.values(), (-1, 0, 0), strict=True):
        assert lowest <= estimate.interval[0] <= estimate.score <= estimate.interval[1] <= 1


def test_comparison_intervals_stay_in_range():
    X, _, groups = make_data_with_three_groups(0)
    y = X[:, 0] * np.array([1, 1, -0.2])[groups] > 0
    models = {"weak": LogisticRegression(C=1e-4), "strong": LogisticRegression()}
    comparison = truefold.compare(models, X, y, groups=groups, metric="accuracy", **FAST)
    assert 0 <= comparison.interval[0] <= comparison.interval[1] <= 1
    assert -1 <= comparison.pairs[0].interval[0] <= comparison.pairs[0].interval[1] <= 1


@pytest.mark.parametrize(
    ("metric", "target", "cause"),
    [
        ("mape", 0, "zero targets"),
        ("neg_mean_absolute_percentage_error", 0, "zero targets"),
        (metrics.make_scorer(metrics.mean_absolute_percentage_error, greater_is_better=False), 0, "zero"),
        (score_percentage_error, 0, "zero targets"),
        (["mae", "neg_mean_gamma_deviance"], 0, "zero targets"),
        ("neg_mean_poisson_deviance", -0.5, "negative targets"),
        ("rmsle", -2, "negative targets"),
    ],
)
def test_undefined_metric_is_rejected_before_any_fit(metric, target, cause):
    X, y, _ = make_data_with_three_groups(0)
    y[7] = target
    with pytest.raises(truefold.InputError, match=cause):
        truefold.evaluate(UnfittableRegressor(), X, y, metric=metric, **FAST)


@pytest.mark.parametrize(("metric", "target"), [("mape", 0), ("rmsle", -2)])
def test_zero_weight_rows_are_excluded_from_metric_domain_check(metric, target):
    X, y, _ = make_data_with_three_groups(0)
    y[7] = target
    result = truefold.evaluate(DummyRegressor(), X, y, metric=metric, sample_weight=1.0 * (y > 0), **FAST)
    assert 0 < result.interval[0] < result.score < result.interval[1] < 1


def test_r2_of_a_constant_test_target_is_rejected():
    X, y, _ = make_data_with_three_groups(0)
    y[40:] = 5
    with pytest.raises(truefold.InputError, match="constant target"):
        truefold.evaluate(UnfittableRegressor(), X, y, metric="r2", cv="holdout", time=np.arange(60), **FAST)


def test_sealed_test_rejects_an_undefined_metric(tmp_path):
    table = pd.DataFrame({"x": np.arange(100) + 0.5, "y": np.arange(100) % 2 * np.linspace(1, 9, 100)})
    parts = truefold.split(table, tmp_path / "parts", target="y")
    with pytest.raises(truefold.InputError, match="zero targets"):
        truefold.test(parts, predictions=np.ones(parts.rows["test"]), metric="mape")
