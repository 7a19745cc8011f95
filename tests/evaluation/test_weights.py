"""Which weights apply to the score, and how a preset treats their scale and weights of 0."""

import json

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, make_scorer
from sklearn.model_selection import KFold
from sklearn.utils.class_weight import compute_sample_weight

import truefold
from truefold.cli import main

CV = KFold(3, shuffle=True, random_state=0)
OPTIONS = {"checks": False, "n_jobs": 1}
X, Y = make_classification(300, 5, weights=[0.85], flip_y=0.1, random_state=0)
BALANCED = compute_sample_weight("balanced", Y)
RANDOM = np.random.default_rng(0).uniform(0.2, 3, len(Y))
NONZERO = np.arange(len(Y)) % 9 > 0


def compute_expected_scores(fit_weights, score_weights):
    scores = []
    for train, test in CV.split(X):
        model = LogisticRegression().fit(
            X[train], Y[train], None if fit_weights is None else fit_weights[train]
        )
        weights = None if score_weights is None else score_weights[test]
        scores.append(
            average_precision_score(Y[test], model.decision_function(X[test]), sample_weight=weights)
        )
    return scores


@pytest.mark.parametrize(
    ("sample_weight", "score_weight", "expected_score_weights"),
    [
        (BALANCED, None, None),
        (1.0 + Y, None, None),
        (BALANCED * NONZERO, None, 1.0 * NONZERO),
        (9.0 - 8 * Y, None, 9.0 - 8 * Y),  # Downsampling correction; increases the class imbalance.
        (RANDOM, None, RANDOM),
        (BALANCED * RANDOM, None, BALANCED * RANDOM),
        (BALANCED, BALANCED, BALANCED),
        (RANDOM, False, None),
        (None, RANDOM, RANDOM),
    ],
)
def test_fold_scores_use_expected_score_weights(sample_weight, score_weight, expected_score_weights):
    result = truefold.evaluate(
        LogisticRegression(), X, Y, cv=CV, metric="average_precision", sample_weight=sample_weight,
        score_weight=score_weight, **OPTIONS,
    )  # fmt: skip
    assert result.fold_scores == pytest.approx(compute_expected_scores(sample_weight, expected_score_weights))


def score_without_weights(model, X, y):
    return average_precision_score(y, model.decision_function(X))


def test_scorer_without_sample_weight_is_unweighted_and_rejects_score_weight():
    options = {"cv": CV, "metric": score_without_weights, "sample_weight": RANDOM, **OPTIONS}
    result = truefold.evaluate(LogisticRegression(), X, Y, **options)
    assert result.fold_scores == pytest.approx(compute_expected_scores(RANDOM, None))
    with pytest.raises(truefold.InputError, match="takes no sample_weight"):
        truefold.evaluate(LogisticRegression(), X, Y, score_weight=RANDOM, **options)


def test_score_is_unweighted_if_scorer_does_not_request_sample_weight():
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(average_precision_score, response_method="decision_function")
        result = truefold.evaluate(
            LogisticRegression().set_fit_request(sample_weight=True), X, Y, cv=CV, sample_weight=RANDOM,
            metric=scorer.set_score_request(sample_weight=False), **OPTIONS,
        )  # fmt: skip
    assert result.fold_scores == pytest.approx(compute_expected_scores(RANDOM, None))


def test_cli_score_weight_option_matches_python_api(tmp_path, capsys):
    table = pd.DataFrame(X).add_prefix("x").assign(y=Y, w=RANDOM)
    table.to_csv(tmp_path / "data.csv", index=False)
    arguments = (
        f"evaluate {tmp_path / 'data.csv'} --target y --model linear --cv 3 --jobs 1 --no-checks --json"
    )
    for option, score_weight in (("false", False), ("w", "w")):
        assert main([*arguments.split(), "--weight", "w", "--score-weight", option]) == 0
        expected = truefold.evaluate(
            "linear", table, "y", cv=3, sample_weight="w", score_weight=score_weight, **OPTIONS
        )
        assert json.loads(capsys.readouterr().out)["score"] == pytest.approx(expected.score)


@settings(max_examples=8)
@given(
    preset=st.sampled_from(["linear", "svm", "boosting"]),
    scale=st.sampled_from([1e-6, 1 / 120, 4096.0]),
    is_regression=st.booleans(),
    seed=st.integers(0, 99),
)
def test_preset_ignores_the_weight_scale_and_zero_weight_rows(preset, scale, is_regression, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=150), "shop": rng.integers(35, size=150).astype(str)})
    table["shop"] = "shop " + table["shop"]
    table["y"] = table["x"] + rng.normal(size=150) if is_regression else table["x"] > rng.normal(size=150)
    table["w"] = rng.uniform(0.5, 2, 150)
    is_included = rng.random(150) < 0.8
    padded = table.assign(w=table["w"] * scale * is_included, x=table["x"].where(is_included, 1e6))
    actual, expected = (
        truefold.evaluate(preset, data, "y", sample_weight="w", cv=3, **OPTIONS)
        for data in (padded, table[is_included])
    )
    assert actual.fold_scores == pytest.approx(expected.fold_scores, rel=1e-2)
    assert actual.predictions["row"].tolist() == np.flatnonzero(is_included).tolist()
