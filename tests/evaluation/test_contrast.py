"""Each leaky score equals that of the leaky scikit-learn code on the same folds."""

import json
import pickle

import leaky_tables
import numpy as np
import pandas as pd
import pytest
import synthetic_data
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, SequentialFeatureSelector
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, PolynomialFeatures, StandardScaler

import truefold
from truefold.cli import main

FAST_OPTIONS = {"checks": False, "n_jobs": 1}
CV, INNER = KFold(4, shuffle=True, random_state=0), KFold(3)
KNN = KNeighborsRegressor(3)


def run_contrast(model, X, y, **options):
    result = truefold.contrast(model, X, y, **FAST_OPTIONS | options)
    assert not [note for note in result.notes if note.startswith("Could not")]
    return result


def get_leaky_score(result, protocol):
    (row,) = [
        row for row in result.rows if protocol in (row.mistake, row.description.partition(" before")[0])
    ]
    return row.wrong


def list_mistake_codes(result):
    return [row.mistake for row in result.rows]


def compute_expected_mae(model, X, y, cv=CV):
    return pytest.approx(-cross_val_score(model, X, y, cv=cv, scoring="neg_mean_absolute_error").mean())


def make_grid_search(model, grid):
    return GridSearchCV(model, grid, cv=INNER, scoring="neg_mean_absolute_error")


def make_skewed_data(missing_fraction=0.0, columns=8):
    """Return heavy-tailed data, so that a step's fit depends strongly on its training rows."""
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(80, columns))
    y = X[:, 0] + rng.normal(scale=3, size=80)
    return np.where(rng.random(X.shape) < missing_fraction, np.nan, X), y


def test_imputer_scaler_and_selector_have_separate_leaky_scores():
    X, y = make_skewed_data(missing_fraction=0.2)
    model = make_pipeline(SimpleImputer(), MinMaxScaler(), SelectKBest(compute_covariances, k=3), KNN)
    result = run_contrast(model, X, y, cv=CV, metric="mae")
    assert result.score == compute_expected_mae(model, X, y)
    imputed = SimpleImputer().fit_transform(X)
    assert get_leaky_score(result, "fitting SimpleImputer") == compute_expected_mae(model[1:], imputed, y)
    # Mean imputation commutes with scaling, and scaling with feature selection.
    scaled = MinMaxScaler().fit_transform(X)
    assert get_leaky_score(result, "fitting MinMaxScaler") == compute_expected_mae(
        make_pipeline(SimpleImputer(), *model[2:]), scaled, y
    )
    selected = model[:3].fit(X, y)[-1].get_support()
    assert get_leaky_score(result, "fitting SelectKBest") == compute_expected_mae(
        make_pipeline(*model[:2], KNN), X[:, selected], y
    )
    assert len({row.wrong for row in result.rows} | {result.score}) == 6


def compute_covariances(X, y):
    return np.abs((X - X.mean(axis=0)).T @ (y - y.mean()))


def test_leaky_fit_of_step_includes_preceding_pca():
    X, y = make_skewed_data()
    model = make_pipeline(PCA(3), StandardScaler(), KNN)
    result = run_contrast(model, X, y, cv=CV, metric="mae")
    assert get_leaky_score(result, "fitting PCA") == compute_expected_mae(
        model[1:], PCA(3).fit_transform(X), y
    )
    assert get_leaky_score(result, "fitting PCA and StandardScaler") == compute_expected_mae(
        KNN, model[:2].fit_transform(X), y
    )


@pytest.mark.parametrize(
    "grid",
    [
        {"prepare__n_components": [2, 5]},
        {"prepare": [PCA(2), MinMaxScaler()]},
        {"prepare": [make_pipeline(PCA(2)), make_pipeline(MinMaxScaler())]},
    ],
    ids=["parameter", "swapped", "swapped-pipeline"],
)
def test_search_freezes_the_leaky_step_and_tunes_the_other_steps(grid):
    X, y = make_skewed_data()
    model, other_grid = Pipeline([("prepare", PCA()), ("knn", KNN)]), {"knn__n_neighbors": [2, 9]}
    result = run_contrast(model, X, y, search=grid | other_grid, cv=CV, inner_cv=INNER, metric="mae")
    prepared = make_grid_search(model, grid | other_grid).fit(X, y).best_estimator_[0].transform(X)
    assert get_leaky_score(result, "fit-before-split") == compute_expected_mae(
        make_grid_search(model[1:], other_grid), prepared, y
    )


def test_leaky_score_when_search_changes_input_columns_of_step():
    X, y = make_skewed_data(columns=2)
    model = make_pipeline(PolynomialFeatures(), StandardScaler(), Ridge(30))
    grid = {"polynomialfeatures__degree": [1, 2]}
    result = run_contrast(model, X, y, search=grid, cv=CV, inner_cv=INNER, metric="mae")
    prepared = make_grid_search(model, grid).fit(X, y).best_estimator_[:2].transform(X)
    assert get_leaky_score(result, "fit-before-split") == compute_expected_mae(Ridge(30), prepared, y)


def test_column_transformer_branches_have_separate_leaky_scores():
    X, y = make_skewed_data(columns=4)
    X = pd.DataFrame(X, columns=list("abcd"))

    def make_model(first):
        parts = (first, ["a", "b"]), (StandardScaler(), ["c"]), (MinMaxScaler(), [])
        return make_pipeline(make_column_transformer(*parts, remainder="passthrough"), KNN)

    result = run_contrast(make_model(StandardScaler()), X, y, cv=CV, metric="mae")
    first, _ = [row for row in result.rows if row.mistake == "fit-before-split"]
    scaled = X.assign(**StandardScaler().set_output(transform="pandas").fit_transform(X[["a", "b"]]))
    assert first.wrong == compute_expected_mae(make_model("passthrough"), scaled, y)
    assert "standardscaler-1" in first.description


def test_refit_on_test_score_matches_manual_computation():
    X, y = make_skewed_data()
    scale, errors = StandardScaler().fit_transform, []
    for train, test in CV.split(X):
        model = KNeighborsRegressor(3).fit(scale(X[train]), y[train])
        errors.extend(abs(model.predict(scale(X[test])) - y[test]))
    result = run_contrast(make_pipeline(StandardScaler(), KNN), X, y, cv=CV, metric="mae")
    assert get_leaky_score(result, "refit-on-test") == pytest.approx(np.mean(errors))


@pytest.mark.parametrize("options", [{}, {"cv": "holdout"}, {"time": np.arange(100)}])
def test_train_test_overlap_score_equals_training_score(options):
    X, y = synthetic_data.make_classification_data()
    expected = roc_auc_score(y, KNeighborsClassifier().fit(X, y).predict_proba(X)[:, 1])
    result = run_contrast(KNeighborsClassifier(), X, y, **options)
    assert get_leaky_score(result, "train-test-overlap") == pytest.approx(expected)


@pytest.mark.parametrize("sampler", [SMOTE(random_state=0), RandomUnderSampler(random_state=0)])
def test_resample_before_split_score_matches_manual_computation(sampler):
    X, y = synthetic_data.make_classification_data(shares=(0.8, 0.2))
    model, cv = KNeighborsClassifier(1), StratifiedKFold(4, shuffle=True, random_state=0)
    result = run_contrast(
        make_sampling_pipeline(StandardScaler(), sampler, model), X, y, cv=cv, metric="accuracy"
    )
    resampled = sampler.fit_resample(StandardScaler().fit_transform(X), y)
    expected = cross_val_score(model, *resampled, cv=cv).mean()
    assert get_leaky_score(result, "resample-before-split") == pytest.approx(expected)


def test_tuning_score_equals_grid_search_best_score():
    X, y = make_skewed_data()
    search = GridSearchCV(KNN, {"n_neighbors": [1, 4, 9]}, cv=CV, scoring="neg_mean_absolute_error")
    assert get_leaky_score(run_contrast(search, X, y, cv=CV), "tuning-score") == pytest.approx(
        search.fit(X, y).best_score_
    )


def test_feature_selection_leaky_scores_match_scikit_learn():
    X, y = make_skewed_data(columns=4)
    model, options = make_pipeline(MinMaxScaler(), KNN), {"cv": CV, "metric": "mae"}
    options["search"] = truefold.ForwardSelection(n_features=2)
    result = run_contrast(model, X, y, **options)
    selector = SequentialFeatureSelector(
        model, n_features_to_select=2, cv=CV, scoring="neg_mean_absolute_error"
    )
    assert get_leaky_score(result, "tuning-score") == compute_expected_mae(
        model, selector.fit_transform(X, y), y
    )
    fold_params, scaled = (
        truefold.evaluate(model, X, y, **FAST_OPTIONS, **options).fold_params,
        MinMaxScaler().fit_transform(X),
    )
    errors = [
        compute_expected_mae(KNN, scaled[:, params["columns"]], y, [fold]).expected
        for params, fold in zip(fold_params, CV.split(X), strict=True)
    ]
    assert get_leaky_score(result, "fit-before-split") == pytest.approx(np.mean(errors))


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"time": np.arange(120), "cv": 4}, "shuffled-time"),
        ({"time": np.arange(120), "cv": 4, "gap": 3}, "shuffled-time"),
        ({"cv": TimeSeriesSplit(4)}, "shuffled-time"),
        ({"groups": np.arange(120) // 10, "cv": 4}, "shared-groups"),
        ({"groups": np.arange(120) // 10, "cv": GroupKFold(4)}, "shared-groups"),
    ],
)
def test_leaky_score_for_time_or_groups_equals_shuffled_kfold_score(options, code):
    rng = np.random.default_rng(0)
    X = np.arange(120.0)[:, None] + rng.random((120, 1))
    y = np.repeat(rng.normal(size=12), 10) + rng.normal(scale=0.1, size=120)
    result = run_contrast(KNN, X, y, metric="mae", **options)
    assert list_mistake_codes(result) == ["train-test-overlap", code]
    assert get_leaky_score(result, code) == compute_expected_mae(KNN, X, y, truefold.KFold(4))
    assert result.rows[1].interval[1] < 0


def test_leaky_score_for_duplicates_equals_kfold_score():
    X, y = (np.repeat(array, 2, axis=0) for array in make_skewed_data())
    result = run_contrast(KNeighborsRegressor(1), X, y, cv=4, metric="mae")
    assert get_leaky_score(result, "duplicates") == compute_expected_mae(
        KNeighborsRegressor(1), X, y, truefold.KFold(4)
    )


def test_leaky_score_includes_threshold_tuning():
    X, y = synthetic_data.make_classification_data(80, shares=(0.7, 0.3))
    X, grid = np.exp(X), {"threshold": [0.2, 0.35, 0.5]}
    model = make_pipeline(MinMaxScaler(), LogisticRegression())
    result = run_contrast(model, X, y, search=grid, cv=CV, inner_cv=INNER, metric="accuracy")
    search = GridSearchCV(FixedThresholdClassifier(LogisticRegression()), grid, cv=INNER)
    expected = cross_val_score(search, MinMaxScaler().fit_transform(X), y, cv=CV).mean()
    assert get_leaky_score(result, "fit-before-split") == pytest.approx(expected)


def test_on_noise_only_the_leaky_score_is_above_chance():
    X, y = np.random.default_rng(0).normal(size=(100, 2000)), np.arange(100) % 2
    result = run_contrast(make_pipeline(SelectKBest(k=20), LogisticRegression()), X, y, metric="accuracy")
    assert result.interval[0] < 0.5 < result.interval[1]
    leak = result.rows[1]
    assert leak.wrong > 0.78
    assert leak.gap == pytest.approx(leak.wrong - leak.right)
    assert 0.1 < leak.interval[0] < leak.gap < leak.interval[1]


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        make_pipeline(PolynomialFeatures(), Normalizer(), "passthrough", LinearDiscriminantAnalysis()),
        make_pipeline(Normalizer(), make_pipeline(Normalizer(), LinearDiscriminantAnalysis())),
    ],
)
def test_stateless_steps_have_no_leaky_score(model):
    assert list_mistake_codes(run_contrast(model, *synthetic_data.make_classification_data())) == [
        "train-test-overlap"
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"cv": "loo"},
        {"cv": truefold.KFold(3, repeats=2), "groups": np.arange(40) % 10},
        {"metric": lambda model, X, y: model.score(X, y), "time": np.arange(40)},
        {"metric": "median_absolute_error", "sample_weight": np.arange(40) % 3},
        {"inner_cv": "bic", "search": {"ridge__alpha": [0.1, 10]}},
    ],
    ids=["loo", "repeats", "scorer", "weighted-median", "criterion"],
)
def test_score_difference_is_within_its_confidence_interval(options):
    result = run_contrast(
        make_pipeline(StandardScaler(), Ridge()), *synthetic_data.make_regression_data(40), **options
    )
    assert ("refit-on-test" in list_mistake_codes(result)) == (options.get("cv") != "loo")
    for row in result.rows:
        assert row.gap == pytest.approx(row.wrong - row.right)
        assert row.interval[0] <= row.gap <= row.interval[1]


@pytest.mark.parametrize("search", [None, truefold.ForwardSelection(n_features=1)])
def test_preset_reports_only_preprocessing_steps_applied_to_the_data(search):
    table = leaky_tables.make_clean_table(60)[["age", "spend", "plan", "churned"]]

    def list_leaky_steps(table):
        rows = run_contrast("knn", table, "churned", cv=3, search=search).rows
        return [row.description.split()[1] for row in rows if row.mistake == "fit-before-split"]

    encoder = [] if search else ["OneHotEncoder"]
    assert list_leaky_steps(table) == ["StandardScaler", *encoder]
    table.loc[::7, ["age", "spend"]] = np.nan
    assert list_leaky_steps(table) == ["SimpleImputer", "StandardScaler", *encoder]


def test_leaky_score_is_labeled_and_has_no_model():
    result = run_contrast(make_pipeline(StandardScaler(), KNN), *make_skewed_data())
    assert b"sklearn" not in pickle.dumps(result)
    lines = repr(result).splitlines()
    title = next(line for line in lines if "leaky score" in line)
    end = title.index("leaky score") + len("leaky score")
    for row in result.rows:
        (line,) = [line for line in lines if row.mistake in line]
        assert line[:end].endswith(f"{row.wrong:.3f}")


def test_command_reports_the_leaky_and_corrected_scores(tmp_path, capsys):
    leaky_tables.add_target_leak(leaky_tables.make_clean_table(200)).to_csv(
        path := tmp_path / "data.csv", index=False
    )
    command = ["contrast", str(path), "--target", "churned", "--cv", "3", "--jobs", "1"]
    assert main([*command, "--json"]) == 1
    data = json.loads(capsys.readouterr().out)
    assert {"mistake", "wrong", "right", "interval"} <= set(data["rows"][0])
    assert main(command) == 1
    output = capsys.readouterr().out
    assert f"{data['remedied']['score']:.3f}" in output
    assert "--drop refund" in output.splitlines()[-1]
