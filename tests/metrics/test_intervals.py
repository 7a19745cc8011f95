"""Intervals, baselines and their findings, tested against brute-force reference implementations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import truefold

ROW_COUNT = 120


def make_data(rows=ROW_COUNT, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, X[:, 0] + rng.normal(size=rows)


def evaluate_regressor(X, y, **options):
    return truefold.evaluate(LinearRegression(), X, y, checks=False, n_jobs=1, **options)


def evaluate_classifier(X, y, model=None, **options):
    model = model or LogisticRegression()
    return truefold.evaluate(model, X, (y > 0).astype(int), positive=1, checks=False, n_jobs=1, **options)


def make_row_scorer(function, **options):
    return lambda rows: function(rows.truth, rows.prediction, **options)


def compute_rmse(rows):
    return np.sqrt(np.mean((rows.truth - rows.prediction) ** 2))


def compute_jackknife_variance(score, rows, units):
    """Return the jackknife variance of `score` over `units`, and its degrees of freedom."""
    scores = np.array([score(rows[units != unit]) for unit in np.unique(units)])
    deviations, unit_count = scores - scores.mean(), len(scores)
    df = 2 * np.sum(deviations**2) ** 2 / (np.sum(deviations**4) - np.sum(deviations**2) ** 2 / unit_count)
    return (unit_count - 1) / unit_count * np.sum(deviations**2), min(unit_count - 1, df)


def compute_wilson_interval(fraction, rows, units):
    """Return the 95% Wilson interval of `fraction` for sample size `rows`, using t with `units` - 1 df."""
    k = stats.t.ppf(0.975, units - 1) ** 2 / rows
    return sorted(np.roots([1 + k, -2 * fraction - k, fraction**2]))


def compute_log_scale_interval(loss, variance, df):
    return loss * np.exp(np.array([-1, 1]) * stats.t.ppf(0.975, df) * np.sqrt(variance) / loss)


def get_messages(result, code):
    return " ".join(finding.message for finding in result.findings if finding.code == code)


def compute_auc_within_folds(rows):
    fold, y_true, proba = (rows[name].to_numpy() for name in ("fold", "truth", "proba_1"))
    pairs = (fold[:, None] == fold) & (y_true[:, None] > y_true)
    return (proba[:, None] > proba)[pairs].mean()


@pytest.mark.parametrize(
    ("name", "score"),
    [
        ("accuracy", make_row_scorer(metrics.accuracy_score)),
        ("f1", make_row_scorer(metrics.f1_score)),
        ("roc_auc", compute_auc_within_folds),
    ],
)
def test_proportion_metrics_use_wilson_interval(name, score):
    result = evaluate_classifier(*make_data(), metric=name)
    rows = result.predictions
    fraction, (variance, _) = score(rows), compute_jackknife_variance(score, rows, rows.row)
    max_size = ROW_COUNT if name == "accuracy" else 4 * rows.truth.sum() * (1 - rows.truth.mean())
    assert result.score == pytest.approx(fraction)
    assert result.interval == pytest.approx(
        compute_wilson_interval(fraction, min(fraction * (1 - fraction) / variance, max_size) / 2, ROW_COUNT)
    )


@pytest.mark.parametrize(
    ("name", "score"), [("rmse", compute_rmse), ("mae", make_row_scorer(metrics.mean_absolute_error))]
)
@pytest.mark.parametrize("cv", [None, "loo"])
def test_loss_metrics_use_log_scale_interval(name, score, cv):
    result = evaluate_regressor(*make_data(), metric=name, cv=cv)
    variance, df = compute_jackknife_variance(score, result.predictions, result.predictions.row)
    assert result.interval == pytest.approx(
        compute_log_scale_interval(score(result.predictions), 2 * variance, df)
    )


def test_r2_interval_uses_log_scale_of_unexplained_variance():
    result = evaluate_regressor(*make_data(), metric="r2")
    unexplained = 1 - make_row_scorer(metrics.r2_score)(result.predictions)
    variance, df = compute_jackknife_variance(
        make_row_scorer(metrics.r2_score), result.predictions, result.predictions.row
    )
    assert result.interval == pytest.approx(
        1
        - compute_log_scale_interval(unexplained, 2 * (variance + (3 * unexplained / ROW_COUNT) ** 2), df)[
            ::-1
        ]
    )


@pytest.mark.parametrize(("n_groups", "factor"), [(30, 2), (10, 2 * np.sqrt(2))])
def test_grouped_interval_uses_leave_one_group_out_jackknife(n_groups, factor):
    (X, y), groups = make_data(), np.arange(ROW_COUNT) % n_groups
    result = evaluate_regressor(
        X, y + 5 * np.random.default_rng(1).normal(size=n_groups)[groups], groups=groups
    )
    variance, df = compute_jackknife_variance(compute_rmse, result.predictions, groups)
    assert result.interval == pytest.approx(compute_log_scale_interval(result.score, factor * variance, df))
    assert ("groups" in get_messages(result, "small-sample")) == (n_groups < 20)


def test_time_series_interval_uses_jackknife_with_ten_blocks():
    X, y = make_data()
    result = evaluate_regressor(X, y * np.linspace(1, 3, ROW_COUNT) ** 3, time=np.arange(ROW_COUNT))
    variance, df = compute_jackknife_variance(compute_rmse, result.predictions, np.arange(100) // 10)
    assert result.interval == pytest.approx(compute_log_scale_interval(result.score, 2.5 * variance, df))


def test_variance_is_averaged_over_repeats():
    result = evaluate_regressor(*make_data(), cv=truefold.KFold(5, repeats=3))
    repeats = [rows for _, rows in result.predictions.groupby("repeat")]
    variance, df = np.mean(
        [compute_jackknife_variance(compute_rmse, rows, rows.row) for rows in repeats], axis=0
    )
    assert result.interval == pytest.approx(
        compute_log_scale_interval(np.mean([*map(compute_rmse, repeats)]), 2 * variance, df)
    )


def test_holdout_interval_has_no_variance_inflation():
    result = evaluate_classifier(*make_data(500), metric="accuracy", cv="holdout")
    assert result.interval == pytest.approx(compute_wilson_interval(result.score, 99, 100))


def test_callable_scorer_uses_nadeau_bengio_interval():
    result = evaluate_regressor(*make_data(), metric=lambda model, X, y: model.score(X, y), cv=5)
    error = np.std(result.fold_scores, ddof=1) * np.sqrt(1 / 5 + 1 / 4)
    assert result.interval == pytest.approx(stats.t.interval(0.95, 4, np.mean(result.fold_scores), error))


def test_interval_uses_sample_weight():
    weights = np.random.default_rng(1).lognormal(size=ROW_COUNT)
    result = evaluate_regressor(*make_data(), metric="mae", sample_weight=weights)

    def score(rows):
        return np.average(abs(rows.truth - rows.prediction), weights=weights[rows.row])

    variance, df = compute_jackknife_variance(score, result.predictions, result.predictions.row)
    assert result.interval == pytest.approx(
        compute_log_scale_interval(score(result.predictions), 2 * variance, df)
    )


def test_perfect_scores_have_intervals_of_nonzero_width():
    X, y = make_data()
    X[:, 0] += 100 * (y > 0)
    estimates = evaluate_classifier(
        X, y, DecisionTreeClassifier(), metric=["accuracy", "roc_auc", "brier"]
    ).metrics
    assert estimates["accuracy"].interval == pytest.approx(
        compute_wilson_interval(1, ROW_COUNT / 2, ROW_COUNT)
    )
    assert estimates["roc_auc"].interval == pytest.approx(
        compute_wilson_interval(1, min(sum(y > 0), sum(y <= 0)) / 2, ROW_COUNT)
    )
    assert estimates["brier"].interval == pytest.approx((0, 1 / ROW_COUNT))
    weights = np.where(np.arange(ROW_COUNT) < 10, 100.0, 1)
    weighted = evaluate_classifier(X, y, DecisionTreeClassifier(), metric="accuracy", sample_weight=weights)
    assert weighted.interval == pytest.approx(
        compute_wilson_interval(1, weights.sum() ** 2 / np.sum(weights**2) / 2, ROW_COUNT)
    )
    assert "uneven" in get_messages(weighted, "small-sample")


def test_negated_metric_negates_score_interval_and_baseline():
    loss, negated = evaluate_regressor(
        *make_data(), metric=["rmse", "neg_root_mean_squared_error"]
    ).metrics.values()
    assert negated.interval == pytest.approx((-loss.interval[1], -loss.interval[0]))
    assert (negated.score, negated.baseline) == pytest.approx((-loss.score, -loss.baseline))


def test_median_interval_matches_asymptotic_standard_error():
    result = evaluate_regressor(*make_data(60_000), metric="medae")
    error = 0.5 / np.sqrt(60_000) / stats.halfnorm.pdf(stats.halfnorm.median())
    assert np.ptp(result.interval) / 2 == pytest.approx(1.96 * np.sqrt(2) * error, rel=0.4)


@pytest.mark.parametrize("trend", [0, 1])
def test_time_series_baseline_is_the_better_of_mean_and_naive_forecast(trend):
    X, y = make_data()
    y += trend * np.arange(ROW_COUNT)
    result = evaluate_regressor(X, y, time=np.arange(ROW_COUNT))
    errors = [y[test] - (y[test - 1] if trend else y[train].mean()) for train, test in result.folds]
    assert result.baseline == pytest.approx(np.sqrt(np.mean(np.concatenate(errors) ** 2)))


@pytest.mark.parametrize("trend", [0, 1])
def test_panel_baseline_is_computed_per_series(trend):
    rng = np.random.default_rng(0)
    X = pd.MultiIndex.from_product([range(40), range(3), range(4)]).to_frame(False, ["week", "shop", "aisle"])
    y = 100 * X["shop"] - 30 * X["aisle"] + trend * X["week"] + rng.normal(size=len(X))
    X.insert(0, "offer", rng.integers(2, size=len(X)))
    result = truefold.evaluate(LinearRegression(), X, y, time="week", checks=False)
    series = 4 * X["shop"] + X["aisle"]
    errors = [
        y.groupby(series).diff()[test]
        if trend
        else y[test] - series[test].map(y[train].groupby(series).mean())
        for train, test in result.folds
    ]
    assert result.baseline == pytest.approx(np.sqrt(np.mean(np.concatenate(errors) ** 2)))


def test_model_beats_baseline_despite_high_variance_period():
    X, y = make_data(600)
    y = 3 * X[:, 0] + y
    X[400:450] *= 2
    y[400:450] = 4 * X[400:450, 0] + 7 * np.random.default_rng(1).normal(size=50)
    result = evaluate_regressor(X, y, time=np.arange(600))
    assert result.interval[0] < result.baseline < result.interval[1]
    assert result.metrics["rmse"].beats_guessing is True


def test_noise_rarely_beats_the_baseline():
    verdicts = [
        evaluate_classifier(make_data(seed=seed)[0], make_data(seed=seed + 99)[1], cv=3)
        .metrics["roc_auc"]
        .beats_guessing
        for seed in range(20)
    ]
    assert verdicts.count(None) >= 18


def test_classification_baseline_is_the_majority_class():
    X, y = make_data()
    estimates = evaluate_classifier(X, y - 1, metric=["accuracy", "roc_auc"]).metrics
    assert (estimates["accuracy"].baseline, estimates["roc_auc"].baseline) == pytest.approx(
        (np.mean(y <= 1), 0.5)
    )


def test_small_samples_are_reported():
    X, y = make_data(300)
    assert not evaluate_regressor(X, y).findings
    assert "30 rows" in get_messages(evaluate_regressor(*make_data(30)), "small-sample")
    assert "50 columns" in get_messages(evaluate_regressor(*make_data(100, 50)), "small-sample")
    assert "12 rows" in get_messages(evaluate_classifier(X, y - np.sort(y)[-13]), "small-sample")
    assert "largest errors" in get_messages(evaluate_regressor(X, np.exp(y)), "small-sample")
    assert not evaluate_regressor(X, np.exp(y), metric="mae").findings


def test_score_decay_is_detected_with_few_false_positives():
    time, flagged = np.arange(600), []
    for seed in range(40):
        X, y = make_data(600, seed=seed)
        series = (y, y + 4 * X[:, 1] * time / 600, y - 3 * X[:, 0] * (time > 520))
        flagged.append(
            [bool(get_messages(evaluate_regressor(X, target, time=time), "shift")) for target in series]
        )
    steady, drifting, broken = np.mean(flagged, axis=0)
    assert steady <= 0.1
    assert min(drifting, broken) >= 0.95


@pytest.mark.parametrize(
    ("groups", "has_note"), [(np.arange(ROW_COUNT) % 12, True), (np.arange(ROW_COUNT) // 4, False)]
)
def test_forecast_for_unseen_groups_has_a_note(groups, has_note):
    notes = evaluate_regressor(*make_data(), time=np.arange(ROW_COUNT), groups=groups).notes
    assert any("leave out groups" in note for note in notes) == has_note
