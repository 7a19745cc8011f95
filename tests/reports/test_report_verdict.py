"""The verdict claims only what was verified, and every output names its baseline and weights."""

from dataclasses import replace

import numpy as np
import pytest
from leaky_tables import add_target_leak, make_clean_table
from scipy import sparse
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from synthetic_data import make_regression_data
from test_report_figures import extract_text

import truefold
from truefold.core.early_stopping import EarlyStopping

FAST = {"cv": 3, "n_jobs": 1}
X, Y = make_regression_data(200)
TABLE = X.assign(y=Y)
WEIGHTS = np.linspace(1, 2, len(TABLE))
MODELS = {"linear": LinearRegression(), "constant": DummyRegressor()}
RUNNERS = {
    "evaluate": lambda table, **options: truefold.evaluate(MODELS["linear"], table, "y", **FAST, **options),
    "compare": lambda table, **options: truefold.compare(MODELS, table, "y", **FAST, **options),
    "contrast": lambda table, **options: truefold.contrast(MODELS["linear"], table, "y", **FAST, **options),
}
evaluate = RUNNERS["evaluate"]


def render_outputs(result):
    """Return the terminal output and the HTML report text of `result`, with whitespace normalized."""
    return " ".join(repr(result).split()), extract_text(result.to_html())


@pytest.mark.parametrize("command", RUNNERS)
def test_passing_verdict_lists_baseline_weights_and_skipped_checks(command):
    result = RUNNERS[command](TABLE.assign(size=WEIGHTS), metric="mae", sample_weight="size")
    data = result.to_dict()
    assert "target-leak" not in {finding["code"] for finding in data["findings"]}
    assert next(iter(data["important_features"]["score_without"])) == "a"
    assert {"preprocessing", "groups", "time", "snapshot"} <= set(data["unchecked"])
    assert (data["weighted"], data["weight_column"]) == (True, "size")
    assert "median" in data["baseline_strategy"]
    expected = [
        "Yes, as far as the data shows.",
        "no leakage detected",
        f"Baseline ({data['baseline_strategy']})",
        "Most important features (surrogate model)",
        "weighted by 'size'",
        *data["unchecked"].values(),
    ]
    for output in render_outputs(result):
        assert [phrase for phrase in expected if phrase not in output] == []


def test_verdict_does_not_pass_without_baseline():
    result = evaluate(TABLE, metric=lambda model, X, y: model.score(X, y) + 0 * model.coef_[0])
    assert result.baseline is None
    for output in render_outputs(result):
        assert "There is no baseline" in output and "Yes" not in output


def test_audit_verdict_does_not_pass_on_random_target():
    audit = truefold.audit(X.assign(y=np.random.default_rng(1).integers(2, size=len(X))), "y")
    assert audit.beats_baseline is None and audit.baseline == pytest.approx(0.5)
    for output in render_outputs(audit):
        assert "cannot be distinguished from the baseline (" in output and "Yes" not in output


@pytest.mark.parametrize(
    ("features", "options", "reason"),
    [(X, {"checks": False}, "checks=False"), (sparse.csr_array(X.to_numpy()), {}, "dense table")],
)
def test_skipped_checks_produce_partial_verdict(features, options, reason):
    result = truefold.evaluate(Ridge(), features, Y, **FAST, **options)
    assert reason in result.unchecked["leakage"] and not result.weighted
    assert "In part." in repr(result) and "leakage detected" not in " ".join(repr(result).split())


def test_corrected_result_is_marked_as_checked_for_leakage():
    table = add_target_leak(make_clean_table(200).drop(columns="plan"))
    result = truefold.evaluate(GaussianNB(), table, "churned", **FAST)
    assert result.without_errors is result.remedied and "leakage" not in result.remedied.unchecked
    assert "refund" not in result.important_features.score_without


def test_confidence_interval_is_omitted_with_too_few_groups():
    result = evaluate(TABLE, groups=np.arange(len(TABLE)) % 3, checks=False)
    assert "groups" not in result.unchecked
    for output in render_outputs(result):
        assert "Too few groups (3) for a useful interval" in output
        assert f"95% CI {result.interval[0]:.3f}" not in output


def test_early_stopping_is_reported():
    result = replace(evaluate(TABLE, checks=False), early_stopping=EarlyStopping("by group", 160, 40, 37))
    assert result.to_dict()["early_stopping"]["best_iteration"] == 37
    for output in render_outputs(result):
        assert "best iteration 37, with 160 training rows and 40 validation rows (split: by group)" in output


def test_report_includes_model_selection_metric():
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 100]}, scoring="neg_mean_absolute_error")
    result = truefold.evaluate(search, X, Y, metric="r2", checks=False, **FAST)
    for output in render_outputs(result):
        assert "by MAE (negated)" in output


def test_score_weights_and_baseline_change_the_fingerprint():
    variants = [
        {},
        {"sample_weight": WEIGHTS},
        {"sample_weight": WEIGHTS, "score_weight": False},
        {"sample_weight": WEIGHTS, "score_weight": WEIGHTS[::-1]},
        {"score_weight": WEIGHTS},
        {"baseline": WEIGHTS},
    ]
    results = [evaluate(TABLE, checks=False, **options) for options in variants]
    records = [result.details()["repeat"] for result in results]
    assert len({record["fingerprint"] for record in records}) == len(variants)
    assert "baseline" in records[-1]["arguments"] and records[2]["arguments"]["score_weights"] == "False"
    assert "the score is unweighted" in repr(results[2]) and "the fit is not" in repr(results[4])
