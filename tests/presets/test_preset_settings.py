"""Presets with weights, time, many classes and scikit-learn's global configuration."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.neighbors import NearestNeighbors

import truefold
from truefold import steps


def evaluate_preset(preset, X, y, **options):
    return truefold.evaluate(preset, X, y, **{"cv": 3, "search": {}, "checks": False, "n_jobs": 1} | options)


def make_panel(shop_count, day_count):
    rng = np.random.default_rng(0)
    shop, day = np.divmod(np.arange(shop_count * day_count), day_count)
    X = pd.DataFrame({"shop": [f"shop{n}" for n in shop], "x": rng.normal(size=len(shop))})
    return X, rng.normal(size=shop_count)[shop] + rng.normal(0, 0.1, len(shop)), shop, day


def test_high_cardinality_column_is_encoded_without_time_order_warning():
    X, y, _, day = make_panel(250, 12)
    result = evaluate_preset("linear", X, y, time=day, metric="r2")
    assert result.score > 0.9
    assert "time-order" not in [finding.code for finding in result.findings]


def test_encoding_supports_training_set_with_single_timestamp():
    X, y, _, day = make_panel(40, 8)
    assert evaluate_preset("linear", X, y, time=day // 4, cv="holdout", metric="r2").score > 0.9


def test_time_ordered_target_encoding_has_zero_r2_on_shuffled_target():
    X, y, _, day = make_panel(250, 12)
    shuffled = np.random.default_rng(1).permutation(y)
    assert evaluate_preset("linear", X, shuffled, time=day, metric="r2").score == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("class_count", [12, 80])
def test_high_cardinality_encoding_supports_many_classes(class_count):
    X, _, shop, _ = make_panel(160, 8)
    result = evaluate_preset("linear", X, shop % class_count, task="classification", cv="holdout")
    assert result.score > 0.9
    assert result.model[:-1].transform(X).shape[1] <= 65


@pytest.mark.parametrize("preset", ["linear", "knn", "svm"])
def test_rows_of_negligible_weight_do_not_affect_predictions(preset):
    X, y, _, _ = make_panel(40, 10)
    is_outlier = np.arange(len(y)) % 17 == 0
    weights = np.where(is_outlier, 1e-9, 1)
    expected, actual = (
        evaluate_preset(preset, X, target, sample_weight=weights, cv="holdout").model.predict(X)
        for target in (y, np.where(is_outlier, 1e3, y))
    )
    np.testing.assert_allclose(actual, expected, atol=0.02)
    assert np.corrcoef(actual, y)[0, 1] > 0.9


def test_target_encoding_equals_smoothed_weighted_mean():
    encoder = steps.WeightedTargetEncoder(smooth=1).fit([["a"], ["a"], ["b"]], [0, 4, 9], [1, 3, 2])
    mean = (0 * 1 + 4 * 3 + 9 * 2) / 6
    expected = [(3 - mean) * 2 / (2 + 1), (9 - mean) * 1 / (1 + 1), 0]
    np.testing.assert_allclose(encoder.transform([["a"], ["b"], ["unseen"]]).ravel(), expected)


def test_knn_votes_are_weighted_by_sample_weight():
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(60, 2)), rng.integers(2, size=60), rng.uniform(0.1, 3, 60)
    model = evaluate_preset("knn", X, y, sample_weight=weights).model
    scaled = model[:-1].transform(X)
    indices = NearestNeighbors().fit(scaled).kneighbors(scaled, return_distance=False)
    expected = np.average(y[indices], axis=1, weights=weights[indices])
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expected)


def make_mixed_table():
    X, y, shop, day = make_panel(32, 3)
    X["x"] = X["x"].mask(shop == 3)
    X["kind"] = np.array(["a", "NA", None])[day]
    X["date"] = pd.Timestamp("2021-03-01") + pd.to_timedelta(shop, "D")
    X["note"] = [f"visit {n} to shop {k}" for n, k in enumerate(shop)]
    return X, y, 1.0 + day


@pytest.mark.parametrize(
    ("preset", "output", "is_weighted"),
    [
        ("linear", "pandas", False),
        ("knn", "polars", True),
        ("svm", "polars", False),
        ("svm", "pandas", True),
        ("forest", "pandas", True),
        ("boosting", "polars", True),
    ],
)
def test_global_configuration_does_not_affect_predictions(preset, output, is_weighted):
    X, y, weights = make_mixed_table()
    options = {"cv": "holdout", "sample_weight": weights if is_weighted else None}
    expected = evaluate_preset(preset, X, y, **options)
    expected_predictions = expected.model.predict(X)
    with sklearn.config_context(transform_output=output, enable_metadata_routing=True):
        actual = evaluate_preset(preset, X, y, **options)
        model = actual.model
        np.testing.assert_allclose(expected.model.predict(X), expected_predictions)
    assert actual.score == pytest.approx(expected.score)
    np.testing.assert_allclose(model.predict(X), expected_predictions)


def test_fast_paths_use_the_weights():
    X, y, weights = make_mixed_table()
    fast, reference = (
        evaluate_preset("linear", X, y, sample_weight=weights, shortcuts=enabled) for enabled in (True, False)
    )
    pd.testing.assert_frame_equal(fast.predictions, reference.predictions, rtol=1e-9)
    assert all("direct encoding" in path["shortcuts"] for path in fast.paths)
