"""`compare`, tested against `evaluate`, a brute-force jackknife and data with a known best model."""

import json
import shlex
from dataclasses import asdict
from itertools import combinations

import leaky_tables
import numpy as np
import pytest
import synthetic_data
from scipy import sparse, stats
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import truefold
from truefold.cli import main
from truefold.evaluation.plan import EvaluationArguments

FAST_OPTIONS = {"checks": False, "n_jobs": 1}
REGRESSORS = {"knn": KNeighborsRegressor(1), "ridge": Ridge(), "stiff": Ridge(alpha=40)}


def run_comparison(models, X, y, **options):
    return truefold.compare(models, X, y, **FAST_OPTIONS | options)


def run_paired_jackknife_test(a, b, score, unit_sets, inflation):
    """Return the `score` difference of `a` and `b`, and its jackknife margin of error and p-value."""

    def compute_difference(mask):
        return score(a[mask]) - score(b[mask])

    variances = []
    for units in unit_sets:
        dropped = np.array([compute_difference(units != unit) for unit in np.unique(units)])
        variances.append((len(dropped) - 1) * dropped.var())
    error, df = np.sqrt(inflation * max(variances)), min(len(np.unique(units)) for units in unit_sets) - 1
    difference = compute_difference(np.ones(len(a), bool))
    return difference, stats.t.ppf(0.975, df) * error, 2 * stats.t.sf(abs(difference) / error, df)


def compute_rmse(rows):
    return np.sqrt(np.mean((rows["truth"] - rows["prediction"]) ** 2))


def compute_auc(rows):
    fold, y_true, y_score = (rows[name].to_numpy() for name in ("fold", "truth", "proba_1"))
    pairs = (fold[:, None] == fold) & (y_true[:, None] > y_true)
    return (np.sign(y_score[:, None] - y_score)[pairs].mean() + 1) / 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cv": "holdout"},
        {"cv": truefold.KFold(3, repeats=2)},
        {"cv": ShuffleSplit(4, test_size=0.2, random_state=0)},
        {"groups": np.arange(100) % 25},
        {"time": np.arange(100), "metric": "r2"},
        {"metric": "median_absolute_error", "cv": 4},
        {"metric": lambda model, X, y: model.score(X, y), "cv": 4},
    ],
    ids=["plain", "holdout", "repeats", "shuffle-split", "groups", "time", "median", "scorer"],
)
def test_results_equal_those_of_evaluate(options):
    X, y = synthetic_data.make_regression_data()
    searches = {"ridge": {"alpha": [0.1, 10, 100]}, "knn": {"n_neighbors": [1, 2]}}
    comparison = run_comparison(REGRESSORS, X, y, search=searches, **options)
    for name, search in searches.items():
        expected = truefold.evaluate(REGRESSORS[name], X, y, search=search, **FAST_OPTIONS, **options)
        result = comparison.results[name]
        assert (result.fold_scores, result.fold_params) == (expected.fold_scores, expected.fold_params)
        assert (result.score, result.interval) == (expected.score, expected.interval)
    folds = [[test.tolist() for _, test in result.folds] for result in comparison.results.values()]
    assert folds[0] == folds[1] == folds[2]
    assert comparison.best == "ridge"
    for pair in comparison.pairs:
        assert pair.difference == pytest.approx(
            comparison.results[pair.a].score - comparison.results[pair.b].score
        )
        assert pair.interval[0] < pair.difference < pair.interval[1]
    assert comparison.interval[0] < comparison.score < comparison.interval[1]
    json.dumps(comparison.to_dict(), allow_nan=False)


def test_all_models_use_same_folds_with_unseeded_splitter():
    first, second, _ = run_comparison(
        REGRESSORS, *synthetic_data.make_regression_data(), cv=KFold(3, shuffle=True)
    ).results.values()
    assert first.predictions["fold"].tolist() == second.predictions["fold"].tolist()


@pytest.mark.parametrize("kind", ["rows", "groups", "time", "holdout", "auc"])
def test_difference_uses_a_paired_jackknife(kind):
    X, y = (
        synthetic_data.make_classification_data() if kind == "auc" else synthetic_data.make_regression_data()
    )
    models = [LogisticRegression(), KNeighborsClassifier()] if kind == "auc" else [Ridge(), Ridge(alpha=40)]
    groups = np.arange(100) % 25
    options = {"groups": {"groups": groups}, "time": {"time": np.arange(100)}, "holdout": {"cv": "holdout"}}
    comparison = run_comparison(models, X, y, **options.get(kind, {}))
    a, b = (result.predictions for result in comparison.results.values())
    rows = np.arange(len(a))
    clusters = {"groups": [groups], "time": [rows * 10 // len(a)]}.get(kind, [])
    difference, margin, p_value = run_paired_jackknife_test(
        a, b, compute_auc if kind == "auc" else compute_rmse, [rows, *clusters], 1 if kind == "holdout" else 2
    )
    (pair,) = comparison.pairs
    assert (pair.difference, pair.p_value) == pytest.approx((difference, p_value))
    assert pair.interval == pytest.approx((difference - margin, difference + margin))


def test_variance_is_averaged_over_overlapping_splits():
    X, y = synthetic_data.make_regression_data()
    splits = list(ShuffleSplit(4, test_size=0.3, random_state=0).split(X))
    comparison = run_comparison([Ridge(), KNeighborsRegressor(1)], X, y, cv=splits, metric="mae")
    a, b = (result.predictions for result in comparison.results.values())
    differences = (a["truth"] - a["prediction"]).abs() - (b["truth"] - b["prediction"]).abs()
    variance = differences.groupby(a["repeat"]).sem().pow(2).mean()
    margin = stats.t.ppf(0.975, a["row"].nunique() - 1) * np.sqrt(2 * variance)
    assert np.ptp(comparison.pairs[0].interval) == pytest.approx(2 * margin)


def test_callable_scorer_uses_corrected_t_test_with_repeated_cv():
    X, y = synthetic_data.make_regression_data()
    cv, models = truefold.KFold(5, repeats=4), [Ridge(), Ridge(alpha=40)]
    (pair,) = run_comparison(models, X, y, cv=cv, metric=lambda model, X, y: model.score(X, y)).pairs
    differences = np.subtract(*(cross_val_score(model, X, y, cv=cv) for model in models))
    t = differences.mean() / np.sqrt(differences.var(ddof=1) * (1 / 20 + 1 / 4))
    assert pair.p_value == pytest.approx(2 * stats.t.sf(abs(t), 19))


def test_p_values_are_holm_adjusted_over_all_pairs():
    X, y = synthetic_data.make_regression_data()
    models = REGRESSORS | {"five": KNeighborsRegressor(5)}
    comparison = run_comparison(models, X, y)
    assert [(pair.a, pair.b) for pair in comparison.pairs] == list(combinations(comparison.results, 2))
    unadjusted = [
        run_comparison([models[pair.a], models[pair.b]], X, y).pairs[0].p_value for pair in comparison.pairs
    ]
    expected = [
        min(1, max(q * (6 - rank) for rank, q in enumerate(sorted(unadjusted)) if q <= p)) for p in unadjusted
    ]
    assert [pair.p_value for pair in comparison.pairs] == pytest.approx(expected)


@pytest.mark.parametrize(
    "equivalent", [LinearRegression(), make_pipeline(StandardScaler(), LinearRegression())]
)
def test_identical_predictions_are_tied(equivalent):
    comparison = run_comparison(
        {"first": LinearRegression(), "equivalent": equivalent}, *synthetic_data.make_regression_data()
    )
    (pair,) = comparison.pairs
    assert (pair.difference, pair.p_value, pair.verdict) == (0, 1, "cannot tell apart")
    assert (comparison.best, comparison.tied_with_best) == ("first", ["equivalent"])
    assert comparison.score == pytest.approx(comparison.results["first"].score)
    assert "not significant" in repr(comparison)


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc", "log_loss", "neg_log_loss"])
def test_significantly_better_model_is_selected_with_unadjusted_score(metric):
    models = {"dummy": DummyClassifier(), "learner": LogisticRegression()}
    comparison = run_comparison(models, *synthetic_data.make_classification_data(300), metric=metric)
    assert (comparison.best, comparison.tied_with_best) == ("learner", [])
    assert comparison.pairs[0].verdict == "learner is better"
    assert comparison.score == comparison.results["learner"].score
    assert comparison.beats_baseline is True


@pytest.mark.parametrize("metric", ["accuracy", "brier"])
def test_best_of_many_random_classifiers_is_corrected_for_selection_bias(metric):
    uncorrected, corrected = [], []
    for seed in range(8):
        X, y = np.random.default_rng(seed).normal(size=(60, 10)), np.arange(60) % 2
        models = [DummyClassifier(strategy="stratified", random_state=state) for state in range(10)]
        comparison = run_comparison(
            models, X, np.random.default_rng(seed).permutation(y), cv=3, metric=metric
        )
        uncorrected.append(comparison.results[comparison.best].score)
        corrected.append(comparison.score)
        assert comparison.beats_baseline is not True
    assert abs(np.mean(uncorrected) - 0.5) > 0.06
    assert abs(np.mean(corrected) - 0.5) < 0.035


def test_grid_search_is_nested_when_compared_with_an_untuned_model():
    X, y = synthetic_data.make_classification_data()
    cv, inner = KFold(4, shuffle=True, random_state=0), KFold(3)
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 15]}, cv=inner, scoring="accuracy")
    comparison = run_comparison(
        {"knn": search, "nb": GaussianNB()}, X, y, cv=cv, inner_cv=inner, metric="accuracy"
    )
    assert comparison.results["knn"].fold_scores == pytest.approx(cross_val_score(search, X, y, cv=cv))


def test_default_models_are_presets_and_incompatible_preset_is_skipped():
    X, y = synthetic_data.make_classification_data(40)
    comparison = run_comparison(
        None, sparse.csr_matrix(X), y, cv=3, search={"forest": {"model__n_estimators": [5]}}
    )
    assert set(comparison.results) == {"linear", "knn", "svm", "forest"}
    assert "Left out boosting" in repr(comparison)


def test_model_specific_finding_includes_model_name():
    X, y = synthetic_data.make_classification_data()
    frozen = make_pipeline(FrozenEstimator(StandardScaler().fit(X)), DummyClassifier())
    (frozen_finding,) = [
        finding
        for finding in run_comparison({"frozen": frozen, "nb": GaussianNB()}, X, y).findings
        if finding.code == "fit-before-split"
    ]
    assert frozen_finding.message.startswith("Model 'frozen'")


def test_model_names_come_from_class_names_or_dict_keys():
    X, y = synthetic_data.make_regression_data()
    names = run_comparison(
        [Ridge(), Ridge(9), make_pipeline(StandardScaler(), LinearRegression())], X, y
    ).results
    assert set(names) == {"Ridge 1", "Ridge 2", "LinearRegression"}
    comparison = run_comparison({k: KNeighborsRegressor(k) for k in (1, 9)}, X, y)
    assert comparison.best == 9
    assert repr(comparison).startswith("9 ")


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ({"one": Ridge()}, {}, "two or more"),
        (Ridge(), {}, "two or more"),
        ([Ridge(), GaussianNB()], {}, "classifiers and others are regressors"),
        (REGRESSORS, {"search": {"rigde": {"alpha": [1, 2]}}}, "'rigde', but the models are"),
        ({"ok": Ridge(), "bad": KNeighborsRegressor(500)}, {}, "Model 'bad'"),
        (None, {"cv": 500}, "^(?!Model)"),
    ],
)
def test_invalid_input_raises_input_error(models, options, message):
    with pytest.raises(truefold.InputError, match=message):
        run_comparison(models, *synthetic_data.make_regression_data(), **options)


@pytest.mark.parametrize("function", [truefold.compare, truefold.contrast])
def test_unknown_keyword_is_rejected(function):
    with pytest.raises(
        TypeError, match=rf"{function.__name__}\(\) got an unexpected keyword argument 'group'"
    ):
        function(Ridge(), [[0]], [0], group=[0])


def test_default_options_are_those_of_evaluate():
    assert asdict(EvaluationArguments()).items() <= truefold.evaluate.__kwdefaults__.items()


def test_command_reports_the_leaky_and_corrected_scores(tmp_path, capsys):
    leaky_tables.add_target_leak(leaky_tables.make_clean_table(200)).to_csv(
        path := tmp_path / "data.csv", index=False
    )
    command = ["compare", str(path), *["--target", "churned", "--cv", "3", "--jobs", "1"]]
    assert main([*command, "--model", "linear"]) == 2
    assert "two or more" in capsys.readouterr().err
    command += ["--model", "linear", "--model", "knn"]
    assert main([*command, "--json"]) == 1
    data = json.loads(capsys.readouterr().out)
    assert data["score"] > 0.99 > 0.9 > data["remedied"]["score"]
    assert {"a", "b", "difference", "interval", "p_value"} <= set(data["pairs"][0])
    assert main(command) == 1
    output = capsys.readouterr().out
    assert f"{data['remedied']['score']:.3f}" in output
    assert main([*shlex.split(output.rpartition("Run: truefold")[2]), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["score"] == pytest.approx(data["remedied"]["score"])
