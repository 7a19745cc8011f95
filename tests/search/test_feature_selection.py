"""Nested feature selection, checked against SequentialFeatureSelector and known informative columns."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import truefold
from truefold import BackwardSelection, EvolutionarySelection, ForwardSelection, InputError
from truefold.cli import main

FOLDS = KFold(3, shuffle=True, random_state=0)


def make_numeric_data(rows=96, columns=5, seed=0):
    """Return regression data in which only x1 and x3 are informative."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, columns)).round(2)).add_prefix("x")
    return X, (2 * X["x1"] - 1.5 * X["x3"] + rng.normal(scale=0.5, size=rows)).to_numpy()


def make_categorical_data(rows=150):
    """Return regression data in which only colour and x1 are informative."""
    X, _ = make_numeric_data(rows, 4)
    rng = np.random.default_rng(1)
    X.insert(0, "colour", rng.choice(["red", "green", "blue"], rows))
    X["shape"] = rng.choice(["round", "square"], rows)
    effect = X["colour"].map({"red": -3, "green": 0, "blue": 3})
    return X, (effect + 2 * X["x1"] + rng.normal(scale=0.3, size=rows)).to_numpy(float)


def evaluate_selection(model, X, y, search, **options):
    return truefold.evaluate(
        model, X, y, search=search, **{"cv": FOLDS, "checks": False, "n_jobs": 1, **options}
    )


def iter_search_folds(size):
    """Yield (train, test, inner splitter) for each outer fold, and then for the final search."""
    fold_ids = np.empty(size, int)
    for fold_id, (_, test) in enumerate(FOLDS.split(fold_ids)):
        fold_ids[test] = fold_id
    for train, test in [*FOLDS.split(fold_ids), (np.arange(size), None)]:
        yield train, test, PredefinedSplit(fold_ids[train])


@pytest.mark.parametrize(("direction", "as_frame"), [("forward", False), ("backward", True)])
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(),
        make_pipeline(StandardScaler(), KNeighborsClassifier()),
        Ridge(),
        LinearRegression(),
        LogisticRegression(),
        DecisionTreeClassifier(max_depth=3, random_state=0),
        SVC(),
    ],
    ids=repr,
)
def test_selected_columns_match_sequential_feature_selector(model, direction, as_frame):
    frame, y = make_numeric_data()
    y, metric = (y > 0, "accuracy") if is_classifier(model) else (y, "neg_mean_squared_error")
    X, names = frame.to_numpy(), frame.columns if as_frame else np.arange(5)
    search = (ForwardSelection if direction == "forward" else BackwardSelection)(3)
    result = evaluate_selection(model, frame if as_frame else X, y, search, metric=metric)
    choices, scores = [], []
    for train, test, inner in iter_search_folds(len(y)):
        selector = SequentialFeatureSelector(
            model, n_features_to_select=3, direction=direction, scoring=metric, cv=inner
        )
        fitted = make_pipeline(selector, clone(model)).fit(X[train], y[train])
        choices.append(names[selector.get_support()].tolist())
        scores += [] if test is None else [get_scorer(metric)(fitted, X[test], y[test])]
    assert [*(params["columns"] for params in result.fold_params), result.columns] == choices
    np.testing.assert_allclose(result.fold_scores, scores)
    np.testing.assert_allclose(result.model.predict(frame if as_frame else X) * 1, fitted.predict(X) * 1)
    assert result.column_frequency == {
        name: sum(name in columns for columns in choices[:-1]) / 3 for chosen in choices for name in chosen
    }


@pytest.mark.parametrize(
    ("labels", "numbers"),
    [
        (["colour", "shape"], ["x0", "x1", "x2", "x3"]),
        ([0, 5], slice(1, 5)),
        (make_column_selector(dtype_exclude="number"), make_column_selector(dtype_include="number")),
        (["colour", "shape"], None),
    ],
    ids=["names", "positions", "types", "remainder"],
)
def test_categorical_columns_are_selected_before_encoding_for_any_column_spec(labels, numbers):
    X, y = make_categorical_data()
    parts = [
        (OneHotEncoder(sparse_output=False), labels),
        *([(StandardScaler(), numbers)] if numbers else []),
    ]
    model = make_pipeline(make_column_transformer(*parts, remainder="passthrough"), LinearRegression())
    result = evaluate_selection(model, X, y, ForwardSelection(2), metric="r2")
    assert result.column_frequency == {"colour": 1, "x1": 1}
    encoded = pd.get_dummies(X[["colour", "x1"]], dtype=float)
    np.testing.assert_allclose(result.fold_scores, cross_val_score(LinearRegression(), encoded, y, cv=FOLDS))
    expected = LinearRegression().fit(encoded, y).predict(encoded)
    np.testing.assert_allclose(result.model.predict(X.assign(x0=1e3, shape="oval")), expected)


def test_selection_preserves_column_indices_for_function_transformer():
    X, y = make_numeric_data()
    model = make_pipeline(FunctionTransformer(lambda X: X[:, [3, 4]]), Ridge())
    assert evaluate_selection(model, X.to_numpy(), y, ForwardSelection(1)).columns == [3]


@pytest.mark.parametrize("preset", ["linear", "knn", "svm"])
def test_presets_select_the_same_columns_in_pandas_and_polars(preset):
    X, y = make_categorical_data(90)
    X = X[["colour", "x0", "x1"]]
    polars = pl.from_pandas(X)
    from_pandas, from_polars = (
        evaluate_selection(preset, frame, y, ForwardSelection(2)) for frame in (X, polars)
    )
    assert from_pandas.columns == from_polars.columns == ["colour", "x1"]
    np.testing.assert_allclose(from_pandas.fold_scores, from_polars.fold_scores)
    np.testing.assert_allclose(from_pandas.model.predict(X), from_polars.model.predict(polars))


def test_preset_supports_selection_with_parameter_grid():
    X, y = make_numeric_data()
    result = evaluate_selection("linear", X, y, ForwardSelection(2, grid={"model__alpha": [1e4, 0.1]}))
    assert result.best_params == {"columns": ["x1", "x3"], "model__alpha": 0.1}


@pytest.mark.parametrize("model", [Ridge(), "linear", make_pipeline(TruncatedSVD(3), Ridge())])
def test_selection_supports_sparse_input(model):
    X, y = make_numeric_data()
    result = evaluate_selection(model, sparse.csr_matrix(X), y, ForwardSelection(2))
    assert result.columns == [1, 3]
    assert np.corrcoef(result.model.predict(sparse.csr_matrix(X)), y)[0, 1] > 0.95


def test_grid_is_searched_for_each_feature_subset():
    X, y = make_numeric_data()
    y, grid = y > 0, {"n_neighbors": [1, 7, 25]}
    result = evaluate_selection(
        KNeighborsClassifier(), X, y, ForwardSelection(1, grid=grid), metric="neg_brier_score"
    )
    tuner = GridSearchCV(KNeighborsClassifier(), grid, scoring="neg_brier_score", cv=FOLDS)
    tuned = {name: clone(tuner).fit(X[[name]], y) for name in X}
    best_column = max(tuned, key=lambda name: tuned[name].best_score_)
    assert result.best_params == {**tuned[best_column].best_params_, "columns": [best_column]}
    assert result.tuning_score == pytest.approx(tuned[best_column].best_score_)
    unwrapped = evaluate_selection(tuner, X, y, ForwardSelection(1))
    assert (unwrapped.fold_params, unwrapped.fold_scores) == (result.fold_params, result.fold_scores)


@pytest.mark.parametrize(
    ("kind", "direction", "tol"), [(ForwardSelection, "forward", 1e-12), (BackwardSelection, "backward", 0)]
)
def test_automatic_n_features_matches_sequential_feature_selector(kind, direction, tol):
    X, y = make_numeric_data(columns=8)
    selector = SequentialFeatureSelector(Ridge(), tol=tol, direction=direction, cv=FOLDS).fit(X, y)
    assert evaluate_selection(Ridge(), X, y, kind(), metric="r2").columns == list(
        selector.get_feature_names_out()
    )


def test_n_features_accepts_fraction_and_total_column_count():
    X, y = make_numeric_data()
    assert evaluate_selection(Ridge(), X, y, BackwardSelection(0.4)).columns == ["x1", "x3"]
    assert evaluate_selection(Ridge(), X, y, ForwardSelection(5)).columns == list(X)


@pytest.mark.parametrize(
    "search", [ForwardSelection(), BackwardSelection(), EvolutionarySelection(max_features=4)]
)
def test_pick_simplest_excludes_uninformative_columns(search):
    X, y = make_numeric_data(columns=12)
    assert len(evaluate_selection(Ridge(), X, y, search).columns) > 2
    assert evaluate_selection(Ridge(), X, y, search, pick="simplest").columns == ["x1", "x3"]


def test_pick_simplest_equals_pick_best_for_fixed_n_features():
    X, y = make_numeric_data(columns=12)
    best, simplest = (
        evaluate_selection(Ridge(), X, y, ForwardSelection(3), pick=pick) for pick in ("best", "simplest")
    )
    assert simplest.fold_params == best.fold_params


def test_evolutionary_selection_finds_informative_columns_reproducibly():
    X, y = make_numeric_data(columns=25)
    first, repeated, other = (
        evaluate_selection(Ridge(), X, y, EvolutionarySelection(12, 12, max_features=6, seed=seed))
        for seed in (1, 1, 2)
    )
    assert first.column_frequency["x1"] == first.column_frequency["x3"] == 1
    assert max(len(params["columns"]) for params in first.fold_params) <= 6
    assert first.fold_params == repeated.fold_params != other.fold_params


@pytest.mark.parametrize("search", [ForwardSelection(4), BackwardSelection(12), EvolutionarySelection(8, 12)])
def test_nested_score_is_unbiased_on_noise_and_tuning_score_is_inflated(search):
    rng = np.random.default_rng(0)
    results = [
        evaluate_selection(KNeighborsClassifier(), rng.normal(size=(80, 20)), np.arange(80) % 2, search, cv=4)
        for _ in range(8)
    ]
    assert np.mean([result.score for result in results]) == pytest.approx(0.5, abs=0.06)
    assert np.mean([result.tuning_score for result in results]) > 0.62


@pytest.mark.parametrize(
    ("model", "size"), [(LogisticRegression(), 2), (LogisticRegression(), 6), ("linear", 2)]
)
def test_corrected_evaluation_excludes_leaky_column_from_selection(model, size):
    X, y = make_numeric_data(300)
    y = y + np.random.default_rng(1).normal(scale=1.5, size=300) > 0
    X.insert(0, "refund", 5.0 * y)
    result = evaluate_selection(model, X, y, ForwardSelection(size), checks=True)
    assert "refund" in result.columns
    assert result.remedied.columns == (["x1", "x3"] if size == 2 else list(X)[1:])
    clean = evaluate_selection(model, X.drop(columns="refund"), y, ForwardSelection(min(size, 5)))
    assert result.remedied.score == pytest.approx(clean.score)
    assert np.array_equal(result.remedied.model.predict(X), clean.model.predict(X.drop(columns="refund")))


@pytest.mark.parametrize("choice", ["--select forward:2", "--select backward --inner-cv bic"])
def test_cli_saves_model_with_selected_columns_for_predict(choice, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = make_categorical_data()
    X[["colour", "x0", "x1"]].assign(price=y).to_csv("data.csv", index=False)
    command = (
        f"evaluate data.csv --target price --model linear --cv 3 --jobs 1 --json --save-model m {choice}"
    )
    assert main(command.split()) == 0
    assert json.loads(capsys.readouterr().out)["columns"] == ["colour", "x1"]
    assert main(["predict", "m", "data.csv", "--out", "out.csv"]) == 0
    assert np.abs(pd.read_csv("out.csv")["prediction"] - y).mean() < 0.4


@pytest.mark.parametrize(
    ("search", "message"),
    [
        *(
            (lambda size=size: ForwardSelection(size), "n_features must be")
            for size in (0, -1, 1.0, 2.5, True, "3")
        ),
        (lambda: BackwardSelection(6), "only 5 columns"),
        (lambda: ForwardSelection(2, grid="alpha"), "must be a grid"),
        (lambda: ForwardSelection(2, grid={"alpah": [1]}), "alpah"),
        (lambda: ForwardSelection(2, grid=ForwardSelection()), "another selection"),
        (lambda: ForwardSelection, "ForwardSelection()"),
        (lambda: EvolutionarySelection(population=1), "population"),
        (lambda: EvolutionarySelection(generations=0), "generations"),
        (lambda: EvolutionarySelection(max_features=9), "max_features"),
        (lambda: EvolutionarySelection(seed=-1), "seed"),
    ],
)
def test_invalid_arguments_raise_input_error(search, message):
    with pytest.raises(InputError) as error:
        evaluate_selection(Ridge(), *make_numeric_data(), search())
    assert message in str(error.value) and "\n" not in str(error.value)


def test_selection_rejects_text_and_precomputed_kernel_input():
    X, y = make_numeric_data()
    with pytest.raises(InputError, match="not a table"):
        evaluate_selection("linear", ["some words", "other words"] * 48, y, ForwardSelection(1))
    with pytest.raises(InputError, match="precomputed"):
        evaluate_selection(SVC(kernel="precomputed"), (X @ X.T).to_numpy(), y > 0, ForwardSelection(2))


def test_batching_reduces_peak_memory_and_does_not_affect_results(monkeypatch):
    X, y = make_numeric_data(columns=60)
    # Disable the preprocessing cache, which has a separate memory limit.
    monkeypatch.setattr("truefold.engine.feature_subsets._MAX_CACHED_CELLS", 0)

    def measure_peak_memory():
        tracemalloc.start()
        result = evaluate_selection(Ridge(), X.to_numpy(), y, ForwardSelection(2), cv=10)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, (result.fold_params, result.paths)

    unbatched_peak, unbatched = measure_peak_memory()
    monkeypatch.setattr("truefold.evaluation.nested_cv._MAX_BATCH_REQUESTS", 500)
    peak, in_batches = measure_peak_memory()
    assert in_batches == unbatched
    assert peak < unbatched_peak / 2
