"""Baselines, tested against scikit-learn's dummy estimators, pandas shifts and exhaustive search."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline

import truefold

PINBALL = make_scorer(metrics.mean_pinball_loss, alpha=0.9, greater_is_better=False)


def compute_cost(y_true, y_pred, sample_weight=None):
    costs = np.where(y_pred == "yes", 3, np.where(y_true == "yes", 40, 0))
    return np.average(costs, weights=sample_weight)


def score_cost(estimator, X, y, sample_weight=None):
    return -compute_cost(y, estimator.predict(X), sample_weight)


def score_absolute_error(estimator, X, y, sample_weight=None):
    return -metrics.mean_absolute_error(y, estimator.predict(X), sample_weight=sample_weight)


COST = make_scorer(compute_cost, greater_is_better=False)


def run_evaluation(model, X, y, **options):
    """Return the result and the estimate of its first metric."""
    result = truefold.evaluate(model, X, y, checks=False, n_jobs=1, **options)
    return result, result.metrics[result.metric]


def make_skewed_data(row_count=120, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    return X, np.exp(0.5 * X[:, 0] + rng.normal(size=row_count))


def make_labels(row_count=200):
    X, y = make_skewed_data(row_count)
    return X, np.where(y > np.quantile(y, 0.8), "yes", "no")


def get_test_rows(result):
    return np.concatenate([test for _, test in result.folds])


def minimize_over_targets(loss, y, weights):
    return y[np.argmin([loss(y, np.full(len(y), value), sample_weight=weights) for value in y])]


@pytest.mark.parametrize(
    ("metric", "loss", "strategy", "fit_constant"),
    [
        ("mse", metrics.mean_squared_error, "mean", lambda y, w: np.average(y, weights=w)),
        ("mae", metrics.mean_absolute_error, "median", None),
        ("mape", metrics.mean_absolute_percentage_error, "weighted median", None),
        (
            "msle",
            metrics.mean_squared_log_error,
            "log mean",
            lambda y, w: np.expm1(np.average(np.log1p(y), weights=w)),
        ),
    ],
)
def test_named_losses_use_their_weighted_minimizer(metric, loss, strategy, fit_constant):
    X, y = make_skewed_data(45)
    weights = np.random.default_rng(1).exponential(size=45) * (np.arange(45) % 7 > 0)
    result, estimate = run_evaluation(DummyRegressor(), X, y, metric=metric, cv=3, sample_weight=weights)
    expected = np.zeros(45)
    for train, test in result.folds:
        arguments = y[train], weights[train]
        expected[test] = fit_constant(*arguments) if fit_constant else minimize_over_targets(loss, *arguments)
    assert estimate.baseline == pytest.approx(loss(y, expected, sample_weight=weights))
    assert estimate.baseline_strategy == strategy


@pytest.mark.parametrize(("cv", "row_count"), [("loo", 30), ("loo", 31), (4, 80)])
def test_median_baseline_equals_the_median_dummy(cv, row_count):
    X, y = make_skewed_data(row_count)
    _, estimate = run_evaluation(DummyRegressor(strategy="median"), X, y.round(1), metric="mae", cv=cv)
    assert estimate.baseline == pytest.approx(estimate.score)
    assert estimate.beats_guessing is None


@pytest.mark.parametrize(
    ("metric", "dummy", "strategy"),
    [
        (PINBALL, DummyRegressor(strategy="quantile", quantile=0.9), "best constant"),
        (score_absolute_error, DummyRegressor(strategy="median"), "median"),
        ("explained_variance", DummyRegressor(), "mean"),
        ("neg_mean_poisson_deviance", DummyRegressor(), "mean"),
    ],
)
def test_search_finds_the_minimizer_of_a_scorer(metric, dummy, strategy):
    _, estimate = run_evaluation(dummy, *make_skewed_data(600), metric=metric, cv=3)
    assert estimate.baseline == pytest.approx(estimate.score, rel=0.005)
    assert (estimate.baseline_strategy, estimate.beats_guessing) == (strategy, None)


@pytest.mark.parametrize("metric", [COST, score_cost])
def test_cost_baseline_always_predicts_positive_class(metric):
    _, estimate = run_evaluation(LogisticRegression(), *make_labels(), metric=metric, cv=3)
    assert (estimate.baseline, estimate.baseline_strategy) == (pytest.approx(-3), "always 'yes'")
    assert estimate.beats_guessing is not True


@pytest.mark.parametrize("metric", ["mae", "r2", PINBALL, score_absolute_error])
def test_informative_model_beats_the_baseline(metric):
    X, noise = make_skewed_data()
    assert (
        run_evaluation(LinearRegression(), X, 20 * X[:, 0] + noise, metric=metric)[1].beats_guessing is True
    )


def test_scorer_of_probabilities_can_beat_the_baseline_with_constant_labels():
    def score_ranking(estimator, X, y):
        return metrics.roc_auc_score(y, estimator.predict_proba(X)[:, 1])

    X, _ = make_skewed_data()
    _, estimate = run_evaluation(LogisticRegression(C=1e-4), X, X[:, 0] > 0.7, metric=score_ranking, cv=4)
    assert (estimate.baseline, estimate.beats_guessing) == (0.5, True)


SPLITS = st.sampled_from(
    [
        {"cv": 3},
        {"cv": TimeSeriesSplit(3, max_train_size=40)},
        {"cv": ShuffleSplit(2, test_size=0.3, random_state=0)},
        {"cv": 3, "time": np.arange(150), "gap": 20},
        {"cv": 3, "groups": np.arange(150) // 10},
    ]
)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 99),
    metric=st.sampled_from(["rmse", "mae", "mape", "rmsle", "medae", "r2", score_absolute_error]),
    split=SPLITS,
    quantile=st.floats(0, 1),
    drift=st.sampled_from([0, 3, 30]),
    uses_test_targets=st.booleans(),
    is_weighted=st.booleans(),
)
def test_constant_regressor_does_not_beat_the_baseline(
    seed, metric, split, quantile, drift, uses_test_targets, is_weighted
):
    X, y = make_skewed_data(150, seed)
    y += drift * (np.arange(150) > 50)
    model = DummyRegressor(strategy="quantile", quantile=quantile)
    if uses_test_targets:
        model = DummyRegressor(strategy="constant", constant=np.quantile(y[75:], quantile))
    weights = np.exp(X[:, 1]) if is_weighted else None
    _, estimate = run_evaluation(make_pipeline(model), X, y, metric=metric, sample_weight=weights, **split)
    assert estimate.beats_guessing is not True


@settings(max_examples=30)
@given(
    seed=st.integers(0, 99),
    metric=st.sampled_from(["accuracy", "f1", "f1_macro", "mcc", "log_loss", "ap", "roc_auc", score_cost]),
    split=SPLITS,
    constant=st.sampled_from(["yes", "no", None]),
    final_prior=st.sampled_from([0.3, 0.8]),
    is_weighted=st.booleans(),
)
def test_constant_classifier_does_not_beat_the_baseline(
    seed, metric, split, constant, final_prior, is_weighted
):
    X, _ = make_skewed_data(150, seed)
    y = np.where(np.random.default_rng(seed).random(150) < np.linspace(0.3, final_prior, 150), "yes", "no")
    model = DummyClassifier(strategy="constant", constant=constant) if constant else DummyClassifier()
    weights = np.exp(X[:, 1]) if is_weighted else None
    _, estimate = run_evaluation(make_pipeline(model), X, y, metric=metric, sample_weight=weights, **split)
    assert estimate.beats_guessing is not True


def test_moving_quantile_on_folds_of_one_row_does_not_beat_the_baseline():
    rng = np.random.default_rng(0)
    y = 0.1 * np.arange(300) + rng.normal(size=300)
    model, cv = (
        DummyRegressor(strategy="quantile", quantile=0.8),
        TimeSeriesSplit(200, max_train_size=30, test_size=1),
    )
    _, estimate = run_evaluation(model, rng.normal(size=(300, 1)), y, cv=cv)
    assert estimate.score < estimate.baseline
    assert estimate.beats_guessing is None


def test_random_labels_do_not_beat_the_baseline_of_a_macro_average():
    X, y = make_skewed_data(900)
    model = DummyClassifier(strategy="stratified", random_state=0)
    _, estimate = run_evaluation(make_pipeline(model), X, np.digitize(y, [0.6, 1.6]), metric="f1_macro", cv=3)
    assert estimate.interval[0] > estimate.baseline
    assert estimate.beats_guessing is None


def make_random_walk(row_count=200):
    rng = np.random.default_rng(0)
    return rng.normal(size=(row_count, 1)), pd.Series(rng.normal(size=row_count).cumsum())


DAYS = pd.date_range("2021-03-01", periods=200)


@pytest.mark.parametrize(
    ("options", "lag"),
    [
        ({"time": np.arange(200)}, 1),
        ({"time": np.random.default_rng(0).exponential(size=200).cumsum()}, 1),
        ({"time": DAYS, "gap": 2}, 3),
        ({"time": DAYS, "gap": "2D"}, 3),
        ({"cv": truefold.WalkForward(time=DAYS, outcome_end=DAYS + pd.Timedelta("1D"))}, 2),
        ({"cv": TimeSeriesSplit(4)}, 1),
        ({"cv": TimeSeriesSplit(4, gap=1)}, 2),
    ],
)
def test_naive_forecast_uses_the_last_known_value(options, lag):
    X, y = make_random_walk()
    result, estimate = run_evaluation(LinearRegression(), X, y, metric="mae", **options)
    assert estimate.baseline == pytest.approx(y.diff(lag).abs()[get_test_rows(result)].mean())
    assert (estimate.baseline_strategy, estimate.beats_guessing) == ("naive forecast", False)


@pytest.mark.parametrize(
    ("time", "period", "gap", "lag"),
    [
        (DAYS, 7, 0, 7),
        (DAYS, 7, 8, 14),
        (np.arange(200), 11, 0, 11),
        (pd.date_range("2001-01-01", periods=200, freq="MS"), 12, 0, 12),
    ],
)
def test_seasonal_forecast_uses_the_last_known_season(time, period, gap, lag):
    X, y = make_random_walk()
    y += 30 * np.random.default_rng(1).normal(size=period)[np.arange(200) % period]
    result, estimate = run_evaluation(LinearRegression(), X, y, metric="mae", time=time, gap=gap)
    assert estimate.baseline == pytest.approx(y.diff(lag).abs()[get_test_rows(result)].mean())
    assert estimate.baseline_strategy == f"seasonal naive forecast, period {period}"


@pytest.mark.parametrize("options", [{}, {"groups": "shop"}])
def test_naive_forecast_is_computed_per_series_in_shuffled_panel(options):
    table = pd.MultiIndex.from_product([range(50), range(6)]).to_frame(False, ["week", "shop"])
    table["noise"], steps = np.random.default_rng(0).normal(size=(2, 300))
    table["sales"] = 50 * table["shop"] + pd.Series(steps).groupby(table["shop"]).cumsum()
    table = table.sample(frac=0.9, random_state=0).reset_index(drop=True)
    result, _ = run_evaluation(LinearRegression(), table, "sales", metric="mae", time="week", **options)
    errors = table.sort_values("week").groupby("shop")["sales"].diff().abs()
    assert result.baseline == pytest.approx(errors[get_test_rows(result)].mean())


def test_time_series_classification_baseline_predicts_previous_label():
    X, y = make_random_walk()[0], pd.Series(np.random.default_rng(3).random(200) < 0.12).cumsum() % 2
    result, estimate = run_evaluation(LogisticRegression(), X, y, metric=["accuracy", "brier"], time=DAYS)
    assert estimate.baseline == pytest.approx((y == y.shift())[get_test_rows(result)].mean())
    assert result.metrics["brier"].baseline_strategy == "naive forecast"
    assert result.metrics["brier"].baseline < 0.2


def split_table(directory, table, **options):
    """Split `table` under `directory`; return the split result and the training and test targets."""
    table.to_csv(directory / "table.csv", index=False, sep=";", decimal=",")
    split_result = truefold.split(directory / "table.csv", directory / "parts", target="y", **options)
    files = (pd.read_csv(split_result.files[name], sep=";", decimal=",") for name in ("train", "test"))
    return split_result, *(table.set_index("x").loc[partition["x"], "y"].to_numpy() for partition in files)


def test_sealed_baseline_depends_on_metric(tmp_path):
    table = pd.DataFrame({"x": np.arange(300) + 0.5, "y": make_skewed_data(300)[1].round(3)})
    split_result, train, test = split_table(tmp_path, table)
    predictions = np.full(len(test), np.median(test))
    mae, rmse, pinball = (
        truefold.test(split_result, predictions=predictions, metric=metric).baseline
        for metric in ("mae", "rmse", PINBALL)
    )
    assert mae == pytest.approx(np.abs(test - np.median(train)).mean())
    assert rmse == pytest.approx(np.sqrt(np.mean((test - train.mean()) ** 2)))
    quantile = np.full(len(test), np.quantile(train, 0.9))
    assert pinball == pytest.approx(-metrics.mean_pinball_loss(test, quantile, alpha=0.9), rel=0.02)
    (tmp_path / "parts" / "train.csv").unlink()
    test_result = truefold.test(split_result, predictions=predictions, metric="mae")
    assert test_result.baseline == pytest.approx(test_result.score)


def test_sealed_cost_baseline_always_predicts_positive_class(tmp_path):
    split_result, _, test = split_table(
        tmp_path, pd.DataFrame({"x": np.arange(200) + 0.5, "y": make_labels()[1]})
    )
    assert truefold.test(split_result, predictions=test, metric=COST).baseline == pytest.approx(-3)


def test_sealed_time_series_baseline_is_the_naive_forecast(tmp_path):
    table = pd.DataFrame({"x": np.arange(200) + 0.5, "day": DAYS, "y": make_random_walk()[1].round(3)})
    split_result, _, test = split_table(tmp_path, table, time="day")
    test_result = truefold.test(split_result, predictions=test, metric="mae")
    assert test_result.baseline == pytest.approx(table["y"].diff().abs()[-len(test) :].mean())


@pytest.mark.parametrize(
    ("slope", "reference_error", "expected"), [(20, 50, True), (20, 0, False), (0, 50, None)]
)
def test_model_must_beat_both_the_reference_and_the_trivial_predictor(slope, reference_error, expected):
    X, _ = make_skewed_data()
    y = slope * X[:, 0] + np.random.default_rng(1).normal(size=len(X))
    _, estimate = run_evaluation(LinearRegression(), X, y, baseline=y + reference_error)
    assert (estimate.baseline, estimate.beats_guessing) == (pytest.approx(reference_error), expected)
