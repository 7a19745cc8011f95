"""`test` scores with the metric, positive class and weights of the model's evaluation."""

import json
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from synthetic_data import make_classification_data, make_regression_data

import truefold
from truefold.cli import main

FAST = {"cv": 3, "n_jobs": 1, "checks": False}
FEATURES = ["a", "b", "c"]
SEARCH_SOURCE = """
import threading
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

state = {state}

def compute_f2(y_true, y_pred):
    assert state
    return fbeta_score(y_true, y_pred, beta=2, pos_label="common")

search = GridSearchCV(GaussianNB(), {{"var_smoothing": [1e-9, 1]}}, scoring=make_scorer(compute_f2))
"""


@pytest.fixture(scope="module")
def source_table():
    X, y = make_classification_data(400, labels=("common", "rare"), shares=[0.75, 0.25])
    return X.assign(y=y, exposure=np.exp(X["b"]).round(3))


@pytest.fixture
def validation(source_table, tmp_path, monkeypatch):
    """Split into `parts` in a new working directory, and return the validation rows."""
    monkeypatch.chdir(tmp_path)
    source_table.to_csv("data.csv", index=False)
    truefold.split("data.csv", "parts", target="y")
    return pd.read_csv("parts/validation.csv")


def evaluate_training_part(model=None, **options):
    return truefold.evaluate(
        model or GaussianNB(), "parts/train.csv", "y", drop=["exposure"], **FAST | options
    )


def save_model(options, source="from sklearn.naive_bayes import GaussianNB\nsearch = GaussianNB()"):
    Path("own.py").write_text(source)
    command = "evaluate parts/train.csv --target y --model own.py:search --cv 3 --jobs 1 --no-checks"
    assert main(f"{command} --save-model saved.model {options}".split()) == 0


def predict_with_saved_model(validation):
    return pd.read_pickle("saved.model").predict(validation[FEATURES])


def test_saved_model_stores_metric_positive_class_and_weight_column(validation, capsys):
    save_model("--metric f1 --positive common --weight exposure")
    capsys.readouterr()
    y, predicted, weights = validation["y"], predict_with_saved_model(validation), validation["exposure"]
    for options, function, label in [
        ("", metrics.f1_score, "common"),
        ("--metric recall", metrics.recall_score, "common"),
        ("--positive rare", metrics.f1_score, "rare"),
    ]:
        assert main(f"test parts --model saved.model --validation --json {options}".split()) == 0
        output = json.loads(capsys.readouterr().out)
        assert output["score"] == pytest.approx(
            function(y, predicted, pos_label=label, sample_weight=weights)
        )
        assert (output["positive"], output["weighted"], output["weight_column"]) == (label, True, "exposure")


def test_saved_model_stores_custom_scorer(validation):
    save_model("--drop exposure", SEARCH_SOURCE.format(state="True"))
    holdout_result = truefold.test("parts", "saved.model", validation=True)
    expected = metrics.fbeta_score(
        validation["y"], predict_with_saved_model(validation), beta=2, pos_label="common"
    )
    assert (holdout_result.metric, holdout_result.score) == ("compute_f2", pytest.approx(expected))


def test_unpicklable_scorer_requires_explicit_metric(validation):
    save_model("--drop exposure", SEARCH_SOURCE.format(state="threading.Lock()"))
    with pytest.raises(truefold.InputError, match=r"evaluated with compute_f2.*--metric"):
        truefold.test("parts", "saved.model")
    assert truefold.test("parts", "saved.model", metric="accuracy").looks == 1


def test_metric_defaults_to_first_metric_of_result(validation):
    lock = threading.Lock()  # A result's scorer is never pickled.
    scorer = metrics.make_scorer(lambda y, predicted: np.mean(y == predicted) * (not lock.locked()))
    result = evaluate_training_part(metric={"hit_rate": scorer, "area": "roc_auc"})
    holdout_result = truefold.test("parts", result, validation=True)
    expected = result.model.score(validation[FEATURES], validation["y"])
    assert (holdout_result.metric, holdout_result.score) == ("hit_rate", pytest.approx(expected))


def test_callable_scorer_requires_explicit_metric(validation):
    result = evaluate_training_part(metric=lambda model, X, y: model.score(X, y))
    with pytest.raises(truefold.InputError, match="--metric"):
        truefold.test("parts", result)


def test_comparison_results_are_scored_with_their_metric(validation):
    models = {"bayes": GaussianNB(), "logistic": LogisticRegression()}
    options = {"metric": "precision", "positive": "common", "drop": ["exposure"]}
    results = truefold.compare(models, "parts/train.csv", "y", **options, **FAST).results
    holdout_result = truefold.test("parts", results, validation=True)
    for name, result in results.items():
        predicted = result.model.predict(validation[FEATURES])
        expected = metrics.precision_score(validation["y"], predicted, pos_label="common")
        assert holdout_result.results[name].score == pytest.approx(expected)


def test_conflicting_metrics_or_positive_classes_raise_input_error(validation):
    common, rare = (evaluate_training_part(metric="f1", positive=label) for label in ("common", "rare"))
    with pytest.raises(truefold.InputError, match="'first': f1, 'second': roc_auc"):
        truefold.test("parts", {"first": common, "second": evaluate_training_part()})
    with pytest.raises(truefold.InputError, match="'first': 'common', 'second': 'rare'"):
        truefold.test("parts", {"first": common, "second": rare})
    scorers = [metrics.make_scorer(metrics.fbeta_score, beta=beta, pos_label="rare") for beta in (1, 3)]
    with pytest.raises(truefold.InputError, match="different scorers"):
        truefold.test("parts", [evaluate_training_part(metric=scorer) for scorer in scorers])
    assert truefold.test("parts", [common, rare], metric="accuracy").looks == 1


def test_ledger_counts_one_evaluation_for_any_metric_and_positive_class(validation):
    result = evaluate_training_part(metric="f1", positive="common")

    @settings(max_examples=6, deadline=None, derandomize=True)
    @given(
        st.sampled_from([None, "recall", "roc_auc"]), st.sampled_from([None, "common", "rare"]), st.booleans()
    )
    def check_evaluation_count(metric, positive, is_bare):
        model = result.model if is_bare else result
        assert truefold.test("parts", model, metric=metric, positive=positive).looks == 1

    check_evaluation_count()


def test_preset_result_is_scored_with_its_weight_column(validation):
    result = truefold.evaluate(
        "linear", "parts/train.csv", "y", sample_weight="exposure", metric="accuracy", **FAST
    )
    expected = metrics.accuracy_score(
        validation["y"], result.model.predict(validation[FEATURES]), sample_weight=validation["exposure"]
    )
    holdout_result = truefold.test("parts", result, validation=True)
    assert (holdout_result.weight_column, holdout_result.score) == ("exposure", pytest.approx(expected))


def test_score_is_reported_as_unweighted_without_a_weight_column(validation):
    result = evaluate_training_part(metric="accuracy", sample_weight=np.linspace(1, 9, 240))
    holdout_result = truefold.test("parts", result, validation=True)
    assert holdout_result.score == pytest.approx(result.model.score(validation[FEATURES], validation["y"]))
    assert not holdout_result.weighted and "This score is unweighted" in repr(holdout_result)


def test_weighted_constant_does_not_beat_the_baseline(tmp_path):
    X, y = make_regression_data(1000)
    files = truefold.split(X.assign(y=y, exposure=np.exp(y)), tmp_path / "parts", target="y").files
    result = truefold.evaluate(DummyRegressor(), files["train"], "y", sample_weight="exposure", **FAST)
    holdout_result = truefold.test(tmp_path / "parts", result)
    assert holdout_result.weighted and holdout_result.beats_baseline is not True
