"""The input types and invalid arguments of `evaluate`, and the serialization of its result."""

import copy
import json
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn import model_selection as sk
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from synthetic_data import make_classification_data, make_regression_data
from xgboost import XGBClassifier, XGBRegressor

from truefold import InputError, RandomSearch, WalkForward, evaluate

X, Y = make_classification_data(labels=("stay", "leave"), shares=[0.6, 0.4])
Y_BINARY = (Y == "leave").astype(int)
CONTAINERS = {
    "pandas": lambda X: X.set_axis(np.arange(len(X))[::-1] // 2),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "array": lambda X: X.to_numpy(copy=True),
    "lists": lambda X: X.to_numpy().tolist(),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "lil": sparse.lil_matrix,
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_feature_containers_score_equally_and_are_not_modified(convert):
    model = make_pipeline(StandardScaler(with_mean=False, copy=False), LogisticRegression())
    features = convert(X.copy())
    before = copy.deepcopy(features)
    result = evaluate(model, features, Y, cv=3)
    assert result.fold_scores == pytest.approx(
        sk.cross_val_score(model, X, Y, cv=result.folds, scoring="roc_auc")
    )
    assert np.array_equal(*(data.toarray() if sparse.issparse(data) else data for data in (features, before)))
    assert not hasattr(model[-1], "coef_")
    assert list(result.model.predict(convert(X[:9].copy()))) == list(
        copy.deepcopy(model).fit(X, Y).predict(X[:9])
    )


@pytest.mark.parametrize("kind", ["pandas", "polars", "lazy", "arrow", "csv", "parquet"])
def test_role_columns_are_removed_from_the_features(kind, tmp_path):
    table = X.assign(**{"Has Left": Y, "shop": np.arange(100) % 25, "w": 1.0, "junk": "x"})
    table.to_csv(tmp_path / "csv.csv", index=False)
    table.to_parquet(tmp_path / "parquet.parquet")
    convert = {**CONTAINERS, "lazy": lambda X: pl.from_pandas(X).lazy()}.get(kind)
    source = convert(table) if convert else tmp_path / f"{kind}.{kind}"
    result = evaluate(GaussianNB(), source, "has_left", groups="shop", sample_weight="w", drop="junk", cv=3)
    assert result.fold_scores == pytest.approx(
        evaluate(GaussianNB(), X, Y, groups=table["shop"], cv=3).fold_scores
    )
    assert result.model.n_features_in_ == 3


@pytest.mark.parametrize("convert", [list, tuple, np.array, pd.Series, pl.Series, pa.array])
def test_text_input_is_accepted_in_any_container(convert):
    texts = [f"{'angry' if label else 'happy'} customer number{row}" for row, label in enumerate(Y_BINARY)]
    result = evaluate(make_pipeline(CountVectorizer(), LogisticRegression()), convert(texts), Y, cv=3)
    assert result.score == 1
    assert list(result.model.predict(["angry again"])) == ["leave"]


def test_dict_records_and_3d_arrays_are_accepted():
    records = make_pipeline(DictVectorizer(sparse=False), GaussianNB())
    images = make_pipeline(FunctionTransformer(lambda X: X.reshape(len(X), -1)), GaussianNB())
    expected = pytest.approx(evaluate(GaussianNB(), X, Y, cv=3).fold_scores)
    assert evaluate(records, X.to_dict("records"), Y, cv=3).fold_scores == expected
    assert evaluate(images, X.to_numpy().reshape(100, 3, 1), Y, cv=3).fold_scores == expected


TARGETS = {
    "list": list(Y),
    "categorical": pd.Series(Y, dtype="category"),
    "unused category": pd.Categorical(Y, ["leave", "never", "stay"]),
    "string": pd.Series(Y, dtype="string"),
    "bytes": Y.astype("S"),
    "nullable": pd.Series(Y_BINARY, dtype="Int64"),
    "boolean": pd.Series(Y_BINARY, dtype="boolean"),
    "objects": Y_BINARY.astype(object),
    "floats": Y_BINARY * 1.0,
    "halves": Y_BINARY / 2,
    "signs": 2 * Y_BINARY - 1,
    "bins": pd.cut(pd.Series(Y_BINARY), 2),
    "column": Y_BINARY[:, None],
    "table": pd.DataFrame({"y": Y}),
    "polars": pl.Series(Y),
    "polars categories": pl.Series(Y).cast(pl.Categorical),
    "arrow": pa.chunked_array([Y]),
}


@pytest.mark.parametrize("y", TARGETS.values(), ids=TARGETS)
def test_scores_do_not_depend_on_target_dtype_or_container(y):
    result = evaluate(GaussianNB(), X, y, cv=sk.KFold(3))
    assert result.fold_scores == pytest.approx(
        sk.cross_val_score(GaussianNB(), X, Y_BINARY, cv=sk.KFold(3), scoring="roc_auc")
    )
    assert (result.model.predict(X) == result.predictions["truth"]).mean() > 0.7
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_rows_without_a_target_are_counted_and_indices_are_preserved(dtype):
    y = pd.Series([None, "", "  ", *Y[3:]], dtype=dtype)
    result = evaluate(GaussianNB(), X, y, cv=list(sk.KFold(3).split(X)))
    assert "3 rows without a target" in str(result)
    assert list(result.predictions["row"]) == list(range(3, 100))


@pytest.mark.parametrize("cv", [sk.KFold(4), sk.PredefinedSplit(np.arange(100) % 4)])
def test_splitter_folds_exclude_rows_with_missing_target(cv):
    y = make_regression_data()[1]
    y[:4] = np.nan
    assert sorted(np.concatenate([test for _, test in evaluate(Ridge(), X, y, cv=cv).folds])) == list(
        range(4, 100)
    )


def test_groups_accept_tuples_and_multiindex():
    table = X.assign(site=np.arange(100) % 5, bed=np.arange(100) // 20)
    pairs = list(zip(table["site"], table["bed"], strict=True))
    expected = evaluate(GaussianNB(), X, Y, groups=5 * table["site"] + table["bed"], cv=3).fold_scores
    assert evaluate(GaussianNB(), X, Y, groups=pairs, cv=3).fold_scores == expected
    assert evaluate(GaussianNB(), X, Y, groups=pd.MultiIndex.from_tuples(pairs), cv=3).fold_scores == expected


def test_pipeline_that_selects_groups_column_raises_input_error():
    model = make_pipeline(make_column_transformer((StandardScaler(), ["a", "shop"])), GaussianNB())
    with pytest.raises(InputError, match=r"'shop'.*groups"):
        evaluate(model, X.assign(shop=np.arange(100) % 25), Y, groups="shop")


def test_early_stopping_with_few_groups():
    model = XGBRegressor(n_estimators=8, early_stopping_rounds=2, n_jobs=1)
    result = evaluate(model, *make_regression_data(), groups=np.arange(100) % 4)
    assert result.score < result.baseline


@pytest.mark.parametrize("stopping_params", [{}, {"early_stopping_rounds": 2}])
@pytest.mark.parametrize("kind", [XGBClassifier, LGBMClassifier, XGBRegressor, LGBMRegressor])
def test_xgboost_and_lightgbm_support_search_and_early_stopping(kind, stopping_params):
    extra_params = {"verbose": -1, "min_child_samples": 3} if "LGBM" in kind.__name__ else {}
    model = make_pipeline(StandardScaler(), kind(n_estimators=8, n_jobs=1, **stopping_params, **extra_params))
    is_classifier = "Classifier" in kind.__name__
    grid = {f"{kind.__name__.lower()}__max_depth": [1, 2]}
    y, metric = (Y, "roc_auc") if is_classifier else (make_regression_data()[1], "r2")
    result = evaluate(model, X, y, search=grid, cv=3, metric=metric, sample_weight=np.ones(100))
    assert result.score > result.baseline + 0.15
    assert not is_classifier or set(result.model.predict(X)) == {"stay", "leave"}


def test_results_do_not_depend_on_the_number_of_workers(monkeypatch):
    for name in ("_MIN_TIMING_SECONDS", "_PROCESS_STARTUP_SECONDS"):
        monkeypatch.setattr(f"truefold.engine.parallel.backends.{name}", 0)
    options = {"search": {"max_depth": [1, 3]}, "cv": 3}
    serial, parallel = (evaluate(RandomForestClassifier(3), X, Y, n_jobs=n, **options) for n in (1, 2))
    assert (serial.fold_scores, serial.fold_params) == (parallel.fold_scores, parallel.fold_params)
    assert serial.predictions.equals(parallel.predictions)


def select_first_candidate(cv_results):
    return 0


@pytest.mark.parametrize(
    ("model", "metric"),
    [
        ("linear", None),
        (GaussianNB(), ["f1", "mcc", "log_loss", "d2_brier_score"]),
        (sk.GridSearchCV(LogisticRegression(), {"C": [1, 2]}, refit=select_first_candidate), None),
    ],
)
def test_result_pickle_and_joblib_round_trip(model, metric, tmp_path):
    result = evaluate(model, X, Y, metric=metric, cv=3)
    joblib.dump(result, tmp_path / "result")
    for loaded in (pickle.loads(pickle.dumps(result)), joblib.load(tmp_path / "result")):
        assert loaded.to_dict() == result.to_dict()
        assert list(loaded.model.predict(X)) == list(result.model.predict(X))


INVALID_ARGUMENTS = [
    ({"model": "forrest"}, "forrest"),
    ({"model": GaussianNB}, "call it"),
    ({"model": None}, "model"),
    ({"model": StandardScaler()}, "predict"),
    ({"model": KMeans(2), "y": Y_BINARY}, "KMeans"),
    ({"model": Ridge()}, "numbers"),
    ({"model": KNeighborsClassifier(), "sample_weight": np.ones(100)}, "weights"),
    ({"model": sk.GridSearchCV(Ridge(), {}), "search": {}}, "search"),
    ({"model": sk.GridSearchCV(GaussianNB(), {}, scoring=["f1", "recall"], refit="auc")}, "refit"),
    ({"X": None}, "X"),
    ({"X": np.array(3.0)}, "X"),
    ({"X": X[:0], "y": []}, "few"),
    ({"X": X[[]]}, "column"),
    ({"X": X[["a", "a"]]}, "'a'"),
    ({"X": "no such file.csv", "y": "y"}, "no such file"),
    ({"X": X.assign(town="Oslo")}, "'town'"),
    ({"X": X.assign(b=np.inf)}, "'b'"),
    ({"y": None}, "y is missing"),
    ({"y": "lable"}, "lable"),
    ({"y": Y[1:]}, "99"),
    ({"y": np.ones(100)}, "one value"),
    ({"y": make_regression_data()[1]}, "too many"),
    ({"y": [1, "a"] * 50}, "mixes"),
    ({"y": [[1], [1, 2]] * 50}, "target"),
    ({"groups": np.zeros(100)}, "group"),
    ({"groups": [None, *range(99)]}, "row 0"),
    ({"groups": np.arange(100) % 9, "cv": sk.KFold(3)}, "groups"),
    ({"time": ["soon"] * 100}, "time"),
    ({"time": np.arange(100), "cv": "loo"}, "time"),
    (
        {"time": np.arange(100), "cv": WalkForward(outcome_end=pd.date_range("2024", periods=100))},
        "outcome_end",
    ),
    ({"gap": 3}, "time"),
    ({"sample_weight": -np.ones(100)}, "weights"),
    ({"sample_weight": np.zeros(100)}, "weight"),
    ({"search": {"nonsense": [1, 2]}}, "nonsense"),
    ({"search": {"var_smoothing": 1}}, "list"),
    ({"search": {"var_smoothing": [-1, 1]}}, "var_smoothing"),
    ({"search": {"threshold": ["low", "high"]}}, "threshold"),
    ({"search": {"threshold": [30, 50]}, "metric": "f1"}, "threshold"),
    ({"search": {"threshold": [0.3, 0.5]}, "metric": "roc_auc"}, "threshold"),
    ({"search": "grid"}, "search"),
    ({"search": RandomSearch({"var_smoothing": [1]}, n="many")}, "RandomSearch"),
    ({"cv": 1}, "cv"),
    ({"cv": 0.2}, "cv"),
    ({"cv": 500}, "500"),
    ({"cv": "kfold"}, "cv"),
    ({"cv": sk.KFold}, "KFold"),
    ({"cv": sk.GroupKFold()}, "groups"),
    ({"cv": [([0, 1], [500])]}, "cv"),
    ({"inner_cv": "nonsense"}, "inner_cv"),
    ({"task": "regression"}, "task"),
    ({"positive": "maybe"}, "maybe"),
    ({"pick": "worst"}, "pick"),
    ({"seed": -1}, "seed"),
    ({"n_jobs": 0}, "n_jobs"),
    ({"allow": ["nothing"]}, "nothing"),
    ({"drop": 3}, "3"),
]


@pytest.mark.parametrize(
    ("arguments", "message"),
    INVALID_ARGUMENTS,
    ids=[f"{'+'.join(arguments)}: {message}" for arguments, message in INVALID_ARGUMENTS],
)
def test_invalid_arguments_raise_single_line_input_error(arguments, message):
    with pytest.raises(InputError, match=message) as error_info:
        evaluate(**{"model": GaussianNB(), "X": X, "y": Y, **arguments})
    assert "\n" not in str(error_info.value)


def test_drop_is_split_on_commas_unless_it_matches_a_column_name():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 5)), columns=["a", "b", "c", "a,b", "y"])
    for drop, kept in (("a, c", ["b", "a,b"]), ("a,b", ["a", "b", "c"])):
        model = evaluate(Ridge(), X, "y", drop=drop, cv=2, checks=False).model
        assert model.feature_names_in_.tolist() == kept
    with pytest.raises(InputError, match="one value only"):
        evaluate(Ridge(), X, "y", groups=np.ones(30))
