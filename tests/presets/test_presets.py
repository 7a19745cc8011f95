"""Presets accept raw tables, and their final models predict on raw new rows."""

import io
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import truefold

ROW_COUNT = 160
Y = np.arange(ROW_COUNT) % 2
RNG = np.random.default_rng(0)
SIGNAL = Y * 6 + RNG.normal(size=ROW_COUNT)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta((SIGNAL * 50).round(), "D")
TEXTS = [f"{['poor', 'great'][y]} service at table {n}" for n, y in enumerate(Y)]


def add_missing_values(values, dtype=None, missing_value=None):
    return pd.Series([missing_value if n % 23 == 5 else value for n, value in enumerate(values)], dtype=dtype)


def evaluate_preset(X, y=Y, model="linear", **options):
    return truefold.evaluate(model, X, y, **{"cv": "holdout", "search": {}, "n_jobs": 1} | options)


def get_dropped_ids(result):
    return {column for finding in result.findings if finding.code == "id-leak" for column in finding.columns}


COLUMNS = {
    "float": add_missing_values(SIGNAL),
    "infinite": add_missing_values(SIGNAL, missing_value=np.inf),
    "nullable integer": add_missing_values((SIGNAL * 3).astype(int), "Int64"),
    "nullable boolean": add_missing_values(Y == 1, "boolean"),
    "object boolean": add_missing_values(Y == 1, object, pd.NA),
    "arrow float": add_missing_values(SIGNAL, "float64[pyarrow]"),
    "numbers as text": add_missing_values(SIGNAL.astype(str), missing_value="?"),
    "labels": add_missing_values(np.array(["a", "b"])[Y]),
    "numbered category": add_missing_values(Y, "Int64").astype("category"),
    "padded codes": add_missing_values(np.array(["01", "02"])[Y]),
    "many labels": add_missing_values([f"town{n % 32}" for n in range(ROW_COUNT)]),
    "prose": add_missing_values(TEXTS),
    "dates": add_missing_values(DAYS),
    "dates with a zone": add_missing_values(DAYS.tz_localize("Asia/Tokyo")),
    "date objects": add_missing_values(DAYS.date),
    "dates as text": add_missing_values(DAYS.strftime("%d/%m/%Y")),
    "months": add_missing_values(DAYS).dt.to_period("M"),
    "durations": add_missing_values(DAYS) - DAYS[0],
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_each_column_type_is_supported_and_round_trips_through_csv(kind):
    X = pd.DataFrame({"x": COLUMNS[kind], "blank": np.nan, "none": None, "same": 1})
    result = evaluate_preset(X)
    assert result.score > 0.9
    raw = pd.read_csv(io.StringIO(X.head(12).to_csv(index=False)))
    np.testing.assert_allclose(
        result.model.predict_proba(raw), result.model.predict_proba(X.head(12)), atol=0.01
    )


MIXED = pd.DataFrame({name: COLUMNS[name] for name in ("float", "labels", "many labels", "prose", "dates")})


@pytest.mark.parametrize("preset", ["linear", "knn", "svm", "forest", "boosting"])
@pytest.mark.parametrize("target", [np.array(["no", "yes"])[Y], SIGNAL], ids=["classes", "numbers"])
def test_each_preset_supports_mixed_dtypes_and_unseen_values(preset, target):
    result = evaluate_preset(MIXED, target, preset, metric="r2" if target is SIGNAL else "accuracy")
    assert result.score > 0.7
    new = MIXED.head(2).assign(labels="new", prose=np.nan, dates=np.nan, **{"many labels": "new"})
    assert pd.notna(result.model.predict(new)).all()


@pytest.mark.parametrize("container", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_scores_match_pandas(container):
    result = evaluate_preset(container(MIXED), metric="log_loss")
    assert result.score == pytest.approx(evaluate_preset(MIXED, metric="log_loss").score)
    assert (result.model.predict(container(MIXED)) == Y).mean() > 0.95


@pytest.mark.parametrize(
    "X",
    [
        np.c_[COLUMNS["float"], np.ones(ROW_COUNT)],
        np.c_[Y == 1],
        sparse.coo_array(np.c_[Y, 1 - Y]),
        MIXED[["float", "labels"]].to_numpy(),
        pd.DataFrame({0: SIGNAL, 7: COLUMNS["labels"]}),
        SIGNAL,
        pd.Series(SIGNAL),
        [*TEXTS[:-1], None],
        np.array(TEXTS),
        COLUMNS["prose"],
        [{"x": value, "kind": "a"} for value in SIGNAL],
    ],
    ids=lambda X: type(X).__name__,
)
def test_array_sparse_series_and_list_inputs_are_supported(X):
    result = evaluate_preset(X)
    assert result.score > 0.9
    assert (result.model.predict(X) == Y).mean() > 0.9


def test_string_ids_are_dropped_and_numeric_columns_are_retained():
    ids = {
        "code": [f"A{n:04}" for n in RNG.permutation(ROW_COUNT)],
        "padded": [f"{n:05}" for n in RNG.permutation(ROW_COUNT)],
        "uuid": [str(uuid.UUID(bytes=RNG.bytes(16))) for _ in range(ROW_COUNT)],
        "digest": [RNG.bytes(16) for _ in range(ROW_COUNT)],
        "url": [f"https://example.org/商品目录/最新上架的商品/{n}" for n in RNG.permutation(ROW_COUNT)],
    }
    features = {
        "row": np.arange(ROW_COUNT),
        "customer_id": RNG.choice(10**8, ROW_COUNT),
        "x": SIGNAL,
        "review": TEXTS,
    }
    X = pd.DataFrame(ids | features | {"day": pd.date_range("2020", periods=ROW_COUNT).astype(str)})
    result = evaluate_preset(X)
    assert get_dropped_ids(result) == set(ids)
    assert np.array_equal(result.model.predict(X.drop(columns=list(ids))), result.model.predict(X))
    assert get_dropped_ids(evaluate_preset(X, allow=["code", "digest"])) == set(ids) - {"code", "digest"}


def test_id_column_is_dropped_despite_duplicate_rows():
    rows = np.random.default_rng(1).integers(ROW_COUNT, size=ROW_COUNT)
    X = pd.DataFrame({"id": [f"A{n}" for n in range(ROW_COUNT)], "x": SIGNAL})
    assert get_dropped_ids(evaluate_preset(X.iloc[rows], Y[rows])) == {"id"}


@pytest.mark.parametrize("preset", ["linear", "knn", "svm", "boosting"])
def test_small_table_is_scored_with_small_sample_finding(preset):
    result = truefold.evaluate(preset, np.c_[SIGNAL[:12]], Y[:12], cv=3, n_jobs=1)
    assert result.score > 0.9
    assert "small-sample" in [finding.code for finding in result.findings]


def test_rare_class_is_supported_with_high_cardinality_column():
    y = np.where(np.arange(ROW_COUNT) < 3, 2, Y)
    result = truefold.evaluate("linear", MIXED[["float", "many labels"]], y, cv=3, n_jobs=1)
    assert result.score > 0.9
    assert list(result.model.classes_) == [0, 1, 2]


def test_threshold_is_tuned_for_f1_and_applied_by_final_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000, 1))
    y = np.where(X[:, 0] + 1.5 * rng.normal(size=1_000) > 2.3, "yes", "no")
    tuned = truefold.evaluate("linear", X, y, metric="f1", cv=3)
    assert tuned.score > truefold.evaluate("linear", X, y, metric="f1", cv=3, search={}).score + 0.1
    is_positive = tuned.model.predict_proba(X)[:, 1] >= tuned.best_params["threshold"]
    assert np.array_equal(tuned.model.predict(X) == "yes", is_positive)


def test_svm_preset_rejects_large_dataset_and_suggests_alternatives():
    with pytest.raises(truefold.InputError, match="boosting and linear"):
        evaluate_preset(RNG.normal(size=(100_000, 1)), np.arange(100_000) % 2, "svm")
