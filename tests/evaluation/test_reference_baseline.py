"""`baseline=` is scored on the same folds as the model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, log_loss, mean_absolute_error, roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict

import truefold

CV = KFold(3, shuffle=True, random_state=0)
OPTIONS = {"cv": CV, "checks": False, "n_jobs": 1}
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(300, 2)), columns=["old", "extra"])
Y = TABLE["old"] + TABLE["extra"] + RNG.normal(0, 0.3, 300)
LABELS = np.where(Y > 0, "yes", "no")
PROBABILITIES = 1 / (1 + np.exp(-TABLE["old"].to_numpy()))


def test_baseline_column_is_scored_and_remains_a_feature():
    result = truefold.evaluate(Ridge(), TABLE, Y, metric="mae", baseline="old", **OPTIONS)
    assert result.baseline == pytest.approx(mean_absolute_error(Y, TABLE["old"]))
    assert list(result.model.feature_names_in_) == ["old", "extra"]
    assert result.metrics["mae"].beats_guessing is True


def test_baseline_estimator_is_fitted_in_each_fold():
    result = truefold.evaluate(Ridge(300), TABLE, Y, metric="mae", baseline=LinearRegression(), **OPTIONS)
    expected = mean_absolute_error(Y, cross_val_predict(LinearRegression(), TABLE, Y, cv=CV))
    assert result.baseline == pytest.approx(expected)
    assert result.metrics["mae"].beats_guessing is False


def test_constant_model_does_not_pass_against_weak_baseline():
    result = truefold.evaluate(DummyRegressor(), TABLE, Y, baseline=np.full(300, 50.0), **OPTIONS)
    assert result.metrics["rmse"].beats_guessing is not True
    assert "does not beat every trivial predictor" in " ".join(str(result).split())


@pytest.mark.parametrize(
    ("values", "metric", "expected"),
    [
        (np.where(PROBABILITIES > 0.5, "yes", "no"), "accuracy", accuracy_score(Y > 0, PROBABILITIES > 0.5)),
        (PROBABILITIES, "log_loss", log_loss(LABELS, PROBABILITIES)),
        (TABLE["old"] * 10, "roc_auc", roc_auc_score(LABELS, PROBABILITIES)),
    ],
)
def test_baseline_accepts_labels_probabilities_and_decision_scores(values, metric, expected):
    result = truefold.evaluate(LogisticRegression(), TABLE, LABELS, metric=metric, baseline=values, **OPTIONS)
    assert result.baseline == pytest.approx(expected, abs=0.01 if metric == "roc_auc" else 1e-9)


def test_missing_value_is_rejected_only_in_a_test_row():
    lagged, options = Y.shift(), {"checks": False, "n_jobs": 1, "metric": "mae"}
    result = truefold.evaluate(Ridge(), TABLE, Y, time=np.arange(300), baseline=lagged, **options)
    rows = result.predictions["row"]
    assert result.baseline == pytest.approx(mean_absolute_error(Y[rows], lagged[rows]))
    with pytest.raises(truefold.InputError, match=r"baseline.*row 0"):
        truefold.evaluate(Ridge(), TABLE, Y, baseline=lagged, **options)


def make_panel():
    rng = np.random.default_rng(1)
    levels = rng.normal(0, 50, (12, 1)) + rng.normal(size=(12, 40)).cumsum(axis=1)
    shop, day = np.indices(levels.shape).reshape(2, -1)
    sales = levels.ravel()
    return pd.DataFrame(
        {"shop": shop, "day": day, "size": sales + rng.normal(0, 9, len(sales)), "sales": sales}
    ).assign(forecast=sales + rng.normal(0, 0.1, len(sales)))


def evaluate_panel(table, **options):
    return truefold.evaluate(Ridge(), table, "sales", metric="mae", checks=False, n_jobs=1, **options)


def test_dropping_series_column_does_not_affect_baseline():
    kept, dropped = (evaluate_panel(make_panel(), time="day", drop=drop) for drop in ([], ["shop"]))
    assert dropped.baseline == kept.baseline < 1


@pytest.mark.parametrize("drop_first", [False, True])
def test_series_are_detected_in_one_hot_columns(drop_first):
    encoded = pd.get_dummies(make_panel(), columns=["shop"], drop_first=drop_first)
    assert evaluate_panel(encoded, time="day").baseline == evaluate_panel(make_panel(), time="day").baseline


def test_sealed_test_uses_the_baseline_column_and_gap_of_the_evaluation(tmp_path):
    panel, directory = make_panel(), tmp_path / "parts"
    panel.to_csv(tmp_path / "panel.csv", index=False)
    truefold.split(tmp_path / "panel.csv", directory, target="sales", time="day")
    is_tested = panel["day"] >= pd.read_csv(directory / "test.csv")["day"].min()
    options = {"time": "day", "drop": ["forecast"]}

    test_result = truefold.test(
        directory, evaluate_panel(directory / "train.csv", baseline="forecast", **options)
    )
    assert test_result.baseline == pytest.approx((panel["sales"] - panel["forecast"])[is_tested].abs().mean())
    assert test_result.beats_baseline is False

    test_result = truefold.test(directory, evaluate_panel(directory / "train.csv", gap=3 * 12, **options))
    assert test_result.baseline == pytest.approx(
        panel.groupby("shop")["sales"].diff(4)[is_tested].abs().mean()
    )


@pytest.mark.parametrize(
    ("options", "code"), [({"time": "day"}, "time-order"), ({"groups": "shop"}, "shared-groups")]
)
def test_sealed_test_warns_of_a_split_that_ignores_time_or_groups(tmp_path, options, code):
    make_panel().to_csv(tmp_path / "panel.csv", index=False)
    truefold.split(tmp_path / "panel.csv", tmp_path / "parts", target="sales")
    test_result = truefold.test(
        tmp_path / "parts", evaluate_panel(tmp_path / "parts" / "train.csv", **options)
    )
    assert [finding.code for finding in test_result.findings] == [code]
