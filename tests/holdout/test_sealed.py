"""Scoring on the sealed test set, and counting test-set evaluations."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import norm
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from synthetic_data import get_finding_codes, make_classification_data, make_regression_data

import truefold
from truefold.cli import main

FEATURES = ["a", "b", "c"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepare_split(X, y, **options):
    """Split `X` and `y` into the `parts` directory; return (train table, test table, test labels)."""
    X.assign(y=y).to_csv("data.csv", index=False)
    truefold.split("data.csv", "parts", target="y", **options)
    train, test, data = map(pd.read_csv, ("parts/train.csv", "parts/test.csv", "data.csv"))
    return train, test, test[["a"]].merge(data.drop_duplicates("a"), how="left")["y"]


@pytest.fixture
def binary_split():
    train, test, y_true = prepare_split(*make_classification_data(400, labels=("no", "yes")))
    return LogisticRegression().fit(train[FEATURES], train["y"]), test, y_true


def flip_labels(y_true, count):
    return [{"yes": "no", "no": "yes"}[label] if row < count else label for row, label in enumerate(y_true)]


def make_predictions(model, test):
    proba = pd.DataFrame(model.predict_proba(test), columns=model.classes_).add_prefix("proba_")
    return proba.assign(prediction=model.predict(test))


def read_ledger_entries():
    return [json.loads(line) for line in Path("parts/ledger.jsonl").read_text().splitlines()[2:]]


def run_command(capsys, command):
    capsys.readouterr()
    status, printed = main([*command.split(), "--json"]), capsys.readouterr().out
    return status, printed and json.loads(printed)


@pytest.mark.parametrize(
    "labels, names",
    [
        ((0, 1), ["roc_auc", "accuracy", "f1", "average_precision", "neg_log_loss", "matthews_corrcoef"]),
        (("low", "mid", "top"), ["accuracy", "f1_macro", "roc_auc_ovr", "neg_log_loss", "jaccard_macro"]),
        (None, ["r2", "neg_mean_absolute_error", "neg_root_mean_squared_error"]),
    ],
)
def test_scores_equal_scikit_learn(labels, names):
    train, test, y_true = prepare_split(
        *(make_classification_data(400, labels=labels) if labels else make_regression_data(400))
    )
    model = (LogisticRegression() if labels else LinearRegression()).fit(train[FEATURES], train["y"])
    for name in names:
        holdout_result = truefold.test("parts", model, metric=name)
        assert holdout_result.score == pytest.approx(metrics.get_scorer(name)(model, test, y_true), abs=1e-12)
        assert holdout_result.interval[0] < holdout_result.score < holdout_result.interval[1]
        assert (
            holdout_result.score > holdout_result.baseline
            and holdout_result.looks == 1
            and not holdout_result.findings
        )
    assert [entry["metric"] for entry in read_ledger_entries()] == names
    assert [entry["event"] for entry in read_ledger_entries()] == ["look"] + ["rescore"] * (len(names) - 1)


def test_wilson_interval_widens_with_evaluation_count():
    _, _, y_true = prepare_split(*make_classification_data(5000, labels=("no", "yes")))
    for evaluation_count in (1, 2, 3):
        holdout_result = truefold.test("parts", predictions=flip_labels(y_true, 200 + evaluation_count))
        z, n, p = (
            norm.ppf(1 - 0.025 / evaluation_count),
            len(y_true),
            1 - (200 + evaluation_count) / len(y_true),
        )
        half_width = z * np.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
        wilson = (p + z**2 / (2 * n) + np.array([-half_width, half_width])) / (1 + z**2 / n)
        assert holdout_result.interval == pytest.approx(wilson, abs=3e-4)


def test_repeated_evaluations_warn_and_the_fourth_is_an_error(binary_split, capsys):
    for evaluation_count, severity in enumerate([None, "warning", "warning", "error"], 1):
        pd.DataFrame({"prediction": flip_labels(binary_split[2], 10 * evaluation_count)}).to_csv(
            "predicted.csv", index=False
        )
        status, holdout_result = run_command(capsys, "test parts --predictions predicted.csv")
        assert (status, holdout_result["looks"], holdout_result["first_look"]["score"]) == (
            int(evaluation_count == 4),
            evaluation_count,
            0.875,
        )
        assert [(finding["code"], finding["severity"]) for finding in holdout_result["findings"]] == [
            ("test-reuse", severity)
        ] * (evaluation_count > 1)
        assert all("0.875" in finding["message"] for finding in holdout_result["findings"])
        recorded = read_ledger_entries()[-1]
        assert [recorded[name] for name in ("what", "score", "interval")] == [
            "predicted.csv",
            holdout_result["score"],
            holdout_result["interval"],
        ]
        assert abs(pd.Timestamp(recorded["when"]) - pd.Timestamp.now("UTC")) < pd.Timedelta(hours=1)
    assert "fresh data" in holdout_result["findings"][0]["fix"]


def test_repeated_predictions_are_counted_once(binary_split):
    model, test, y_true = binary_split
    predictions = make_predictions(model, test)
    Path("model.pkl").write_bytes(pickle.dumps(model))
    predictions.to_csv("predicted.csv", index=False)
    first = truefold.test("parts", model)
    assert first.score == pytest.approx(metrics.roc_auc_score(y_true, predictions["proba_yes"]))
    again = [truefold.test("parts", source) for source in ("model.pkl", [model, model])]
    for source in (
        "predicted.csv",
        predictions,
        predictions.drop(columns="proba_no"),
        pl.from_pandas(predictions),
    ):
        again.append(truefold.test("parts", predictions=source))
    assert {
        (holdout_result.looks, holdout_result.score, holdout_result.findings) for holdout_result in again
    } == {(1, first.score, ())}
    assert len(read_ledger_entries()) == 1 and "not counted again" in " ".join(str(again[0]).split())
    assert truefold.test("parts", predictions=predictions["prediction"]).looks == 1


def test_added_probabilities_count_as_new_evaluation(binary_split):
    model, test, _ = binary_split
    assert truefold.test("parts", predictions=model.predict(test)).metric == "accuracy"
    assert truefold.test("parts", model).looks == 2


def test_multiple_submissions_are_counted_and_compared(binary_split):
    several = {
        name: flip_labels(binary_split[2], errors)
        for name, errors in {"poor": 36, "best": 8, "next": 9}.items()
    }
    holdout_result = truefold.test("parts", predictions=several)
    assert (holdout_result.looks, holdout_result.score, list(holdout_result.results)) == (
        3,
        0.9,
        ["best", "next", "poor"],
    )
    assert get_finding_codes(holdout_result) == {"test-reuse"} and len(read_ledger_entries()) == 3
    pairs = {(pair.a, pair.b): pair for pair in holdout_result.pairs}
    assert [pair.difference for pair in pairs.values()] == pytest.approx([1 / 80, 28 / 80, 27 / 80])
    assert pairs["best", "next"].p_value > 0.05 > pairs["best", "poor"].p_value
    assert "best is better" in " ".join(str(holdout_result).split())


def test_validation_scores_are_not_counted(binary_split, capsys):
    model, valid = binary_split[0], pd.read_csv("parts/validation.csv")
    for errors in range(5):
        pd.DataFrame({"prediction": flip_labels(valid["y"], errors)}).to_csv("predicted.csv", index=False)
        status, holdout_result = run_command(capsys, "test parts --validation --predictions predicted.csv")
        assert (status, holdout_result["score"], holdout_result["looks"], holdout_result["findings"]) == (
            0,
            1 - errors / 80,
            0,
            [],
        )
    assert not read_ledger_entries() and truefold.test("parts", model).looks == 1


def test_missing_validation_set_raises():
    prepare_split(*make_regression_data(100), sizes="80,0,20")
    with pytest.raises(truefold.InputError, match="no validation set"):
        truefold.test("parts", predictions=[0], validation=True)


@pytest.mark.parametrize("preset", ["linear", "svm"])
def test_model_saved_by_evaluate_is_scored_on_test_set(capsys, preset):
    X, y = make_classification_data(300, labels=("no", "yes"))
    X = X.assign(zip=np.where(X["a"] > 0, "007", "010"), who=np.arange(300) // 2)
    _, _, y_true = prepare_split(X, y, groups="who")
    evaluate = f"evaluate parts/train.csv --target y --groups who --cv 3 --jobs 1 --model {preset}"
    run_command(capsys, f"{evaluate} --save-model m.pkl")
    model, test = pickle.loads(Path("m.pkl").read_bytes()), pd.read_csv("parts/test.csv", dtype={"zip": str})
    status, holdout_result = run_command(capsys, "test parts --model m.pkl")
    assert (status, holdout_result["metric"]) == (0, "roc_auc")
    assert holdout_result["score"] == pytest.approx(
        metrics.get_scorer("roc_auc")(model, test.drop(columns="who"), y_true)
    )
    run_command(capsys, "predict m.pkl parts/test.csv --out predicted.csv")
    assert run_command(capsys, "test parts --predictions predicted.csv")[1]["looks"] == 1


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_model_with_only_decision_function(positive):
    train, test, y_true = prepare_split(
        *make_classification_data(400, labels=("no", "yes")), positive=positive
    )
    model = LinearSVC().fit(train[FEATURES], train["y"])
    expected = metrics.roc_auc_score(y_true, model.decision_function(test))
    assert truefold.test("parts", model).score == pytest.approx(expected)
    with pytest.raises(truefold.InputError, match="needs a proba"):
        truefold.test("parts", model, metric="log_loss")


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_model_fitted_on_array_receives_features_without_group_column():
    X, y = make_regression_data(300)
    train, test, y_true = prepare_split(X.assign(who=np.arange(300) // 2), y, groups="who")
    model = LinearRegression().fit(train[FEATURES].to_numpy(), train["y"])
    expected = metrics.root_mean_squared_error(y_true, model.predict(test[FEATURES].to_numpy()))
    assert truefold.test("parts", model).score == pytest.approx(expected)


def test_parquet_dtypes_are_preserved_in_model_input():
    X, y = make_regression_data(300)
    table = X.assign(level=np.where(X["a"] > 0, "1", "2"), y=y)
    train, test = (
        pd.read_parquet(path)
        for path in truefold.split(table, "parts", target="y", sizes=(2, 1)).files.values()
    )
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["level"]))
    model = make_pipeline(encoder, LinearRegression()).fit(train.drop(columns="y"), train["y"])
    expected = metrics.root_mean_squared_error(test.merge(table)["y"], model.predict(test))
    assert truefold.test("parts", model).score == pytest.approx(expected)


def test_ambiguous_column_types_are_reported_in_notes():
    X, y = make_regression_data(100)
    train, _, _ = prepare_split(X.assign(zip=["007", "010"] * 50), y)
    model = LinearRegression().fit(train.drop(columns="y"), train["y"])
    assert "'zip'" in truefold.test("parts", model, validation=True).notes[0]


def test_only_rows_with_missing_target_are_excluded_from_score():
    X, y = make_regression_data(300)
    y[::10] = np.nan
    rows = np.r_[:300, :150]
    _, test, y_true = prepare_split(X.iloc[rows], y[rows])
    scored = y_true.notna()
    holdout_result = truefold.test("parts", predictions=test["a"])
    assert holdout_result.rows == scored.sum() < len(test)
    assert holdout_result.score == pytest.approx(
        metrics.root_mean_squared_error(y_true[scored], test["a"][scored])
    )
    assert f"{len(test) - holdout_result.rows} rows" in holdout_result.notes[0]


def test_groups_widen_the_interval():
    X, _ = make_regression_data(2000)
    group_ids = np.arange(2000) // 20
    _, test, y_true = prepare_split(
        X.assign(who=group_ids), np.random.default_rng(0).normal(size=100)[group_ids], groups="who"
    )
    low, high = truefold.test("parts", predictions=np.zeros((len(test), 1)), metric="mae").interval
    assert high - low > 3 * (2 * 1.96 * y_true.abs().sem())


WRITERS = {
    "with_index.csv": lambda predictions, path: predictions.to_csv(path),
    "from_r.csv": lambda predictions, path: predictions.set_axis(predictions.index + 1).to_csv(
        path, quoting=2, index_label=False
    ),
    "european.csv": lambda predictions, path: predictions.to_csv(
        path, sep=";", decimal=",", index=False, encoding="utf-8-sig"
    ),
    "titled.tsv": lambda predictions, path: predictions.rename(columns=str.title).to_csv(
        path, sep="\t", index=False
    ),
    "floats.csv": lambda predictions, path: predictions.astype(float).to_csv(
        path, float_format="%.18e", index=False
    ),
    "truths.csv": lambda predictions, path: predictions.astype({"prediction": bool}).to_csv(
        path, index=False
    ),
    "one_side.csv.gz": lambda predictions, path: predictions.drop(columns="proba_0").to_csv(
        path, index=False
    ),
    "single.parquet": lambda predictions, path: predictions.astype("float32").to_parquet(path),
    "sheet.xlsx": lambda predictions, path: predictions.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_prediction_file_format_does_not_affect_score(name):
    train, test, y_true = prepare_split(*make_classification_data(400))
    predictions = make_predictions(LogisticRegression().fit(train[FEATURES], train["y"]), test)
    WRITERS[name](predictions, name)
    assert truefold.test("parts", predictions=name).score == pytest.approx(
        metrics.roc_auc_score(y_true, predictions["proba_1"])
    )
    assert truefold.test("parts", predictions=name, metric="f1").score == pytest.approx(
        metrics.f1_score(y_true, predictions["prediction"])
    )
    assert truefold.test("parts", predictions=predictions).looks == 1


@pytest.mark.parametrize(
    "labels", [("007", "010"), ("None", "Mild", "Bad"), (True, False), (-1, 1), ("a b", "é")]
)
def test_labels_round_trip_through_csv(labels):
    X, y = make_classification_data(300, labels=labels)
    _, test, _ = prepare_split(X, y)
    y_true = y[np.abs(test[["a"]].to_numpy() - X["a"].to_numpy()).argmin(axis=1)]
    for predictions in (y_true, np.full(len(y_true), labels[0])):
        pd.DataFrame({"prediction": predictions}).to_csv("predicted.csv", index=False)
        assert truefold.test("parts", predictions="predicted.csv").score == pytest.approx(
            np.mean(predictions == y_true)
        )


FAULTS = {
    "79 predictions for the 80 rows": lambda predictions: predictions[1:],
    "160 predictions": lambda predictions: pd.concat([predictions, predictions]),
    "'maybe' is unknown": lambda predictions: predictions.replace("no", "maybe"),
    "Probabilities go in": lambda predictions: predictions.assign(prediction=predictions["proba_yes"]),
    "missing in row 3": lambda predictions: predictions.assign(
        prediction=predictions["prediction"].mask(predictions.index == 3)
    ),
    "no column 'prediction'": lambda predictions: predictions.drop(columns="prediction"),
    "no finite number": lambda predictions: predictions.assign(
        proba_yes=predictions["proba_yes"].mask(predictions.index == 3)
    ),
    "not from 0 to 1": lambda predictions: predictions.assign(proba_yes=100 * predictions["proba_yes"]),
    "'cat' is unknown": lambda predictions: predictions.rename(columns={"proba_no": "proba_cat"}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_invalid_predictions_are_not_counted(binary_split, capsys, message):
    predictions = make_predictions(*binary_split[:2])
    predictions.to_csv("good.csv", index=False)
    FAULTS[message](predictions).to_csv("bad.csv", index=False)
    assert main(["test", "parts", "--predictions", "good.csv", "--predictions", "bad.csv"]) == 2
    printed = capsys.readouterr()
    assert (
        message in printed.err
        and "bad.csv" in printed.err
        and "Not counted as a test-set evaluation" in printed.err
    )
    assert not printed.out and not read_ledger_entries()


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "nothing to score"),
        ({"model": LogisticRegression()}, "cannot predict"),
        ({"model": "data.csv"}, "not a model"),
        ({"model": 3}, "fitted estimator"),
        ({"predictions": 3}, "one value per row"),
        ({"predictions": [["yes"] * 80, "absent.csv"]}, "no such file"),
        ({"predictions": ["yes"] * 80, "metric": "roc_auc"}, "needs a proba"),
        ({"predictions": ["yes"] * 80, "metric": "rmse"}, "not a metric for"),
        ({"predictions": ["yes"] * 80, "metric": ["f1", "accuracy"]}, "one metric"),
        ({"folder": "."}, "no split.json"),
    ],
)
def test_invalid_input_is_not_counted(binary_split, options, message):
    with pytest.raises(truefold.InputError, match=message):
        truefold.test(**{"folder": "parts"} | options)
    assert not read_ledger_entries()


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: lines[:-1],
        lambda lines: [lines[0], *lines[:0:-1]],
        lambda lines: [*lines[:-1], "1,2,3\n"],
    ],
    ids=["shorter", "reordered", "edited"],
)
def test_modified_test_file_raises_input_error(binary_split, change):
    path = Path("parts/test.csv")
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))
    with pytest.raises(truefold.InputError, match="has changed"):
        truefold.test("parts", predictions=binary_split[2])
    assert not read_ledger_entries()


def test_unsealing_is_recorded_and_reported_as_error(binary_split, capsys):
    model, _, y_true = binary_split
    assert run_command(capsys, "unseal parts --out data.csv") == (2, "")
    assert run_command(capsys, "unseal parts --out absent/labels.csv") == (2, "")
    assert run_command(capsys, "unseal parts --out labels.parquet") == (2, "")
    assert not read_ledger_entries()
    assert run_command(capsys, "unseal parts")[0] == 0
    assert pd.read_csv("parts/test-labels.csv")["y"].equals(y_true)
    assert [entry["event"] for entry in read_ledger_entries()] == ["unseal"]
    (finding,) = truefold.test("parts", model).findings
    assert (finding.code, finding.severity) == ("test-reuse", "error")


@pytest.mark.parametrize("command, expected", [("test", "runs its code"), ("split", "not encryption")])
def test_help_text_contains_security_warning(capsys, command, expected):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert expected in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("last", [LogisticRegression(), LinearSVC()])
def test_text_pipeline_receives_text_column(last):
    X, y = make_classification_data(200)
    texts = [f"this one is {'good' if a > 0 else 'bad'} number{n}" for n, a in enumerate(X["a"])]
    train, test, y_true = prepare_split(X.assign(text=texts), y)
    model = make_pipeline(TfidfVectorizer(), last).fit(train["text"], train["y"])
    expected = metrics.roc_auc_score(y_true, model.decision_function(test["text"]))
    assert truefold.test("parts", model).score == pytest.approx(expected)


def test_model_and_metric_are_taken_from_evaluation_result():
    train, test, y_true = prepare_split(*make_regression_data(200))
    result = truefold.evaluate(LinearRegression(), train, "y", metric="mae", cv=3, checks=False)
    holdout_result = truefold.test("parts", result)
    assert holdout_result.score == pytest.approx(
        metrics.mean_absolute_error(y_true, result.model.predict(test))
    )


def test_time_series_baseline_is_naive_forecast():
    shop, day = np.tile(np.arange(5), 50), np.arange(250) // 5
    X = pd.DataFrame({"a": np.arange(250) + 0.5, "shop": shop, "day": day})
    _, _, y_true = prepare_split(X, 100.5 * shop + day, time="day", groups="shop")
    expected = 1.0  # Each shop's target rises by 1 a day.
    assert truefold.test("parts", predictions=y_true).baseline == pytest.approx(expected)
