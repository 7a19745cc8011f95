"""The ColumnTransformer fast path matches the reference path."""

import numpy as np
import pandas as pd
import pytest
from fast_path_harness import assert_matches_reference, make_dataset
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

import truefold

FAST_PATH_NAME = "direct encoding"
GRID = {"logisticregression__C": [0.1, 1.0]}


def make_mixed_dataset(kind="str"):
    X, y, _ = make_dataset("missing values", True)
    rng = np.random.default_rng(0)
    words = pd.Series(rng.choice(list("bZéa "), len(y)), dtype=kind)
    return pd.DataFrame(X).add_prefix("x").assign(word=words, rare=rng.integers(-9, 40, len(y))), y


def make_model(encoder, **options):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    parts = (encoder, ["word", "rare"]), (numbers, ["x3", "x0", "rare"])
    return make_pipeline(make_column_transformer(*parts, **options), LogisticRegression())


@pytest.mark.parametrize("kind", ["str", "object", "string"])
@pytest.mark.parametrize(("sparse_output", "threshold"), [(True, 0.3), (True, 0), (False, 0.3)])
def test_unseen_categories_match_reference(kind, sparse_output, threshold):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=sparse_output)
    assert FAST_PATH_NAME in assert_matches_reference(
        make_model(encoder, sparse_threshold=threshold), GRID, *make_mixed_dataset(kind)
    )


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=6),
        OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=3),
        OneHotEncoder(handle_unknown="ignore", drop="first"),
        OneHotEncoder(handle_unknown="ignore", categories=[["Z", "b"], [3, 7]]),
        TargetEncoder(),
    ],
    ids=str,
)
def test_one_hot_options_and_target_encoder_match_reference(encoder):
    X, y = make_mixed_dataset()
    assert FAST_PATH_NAME in assert_matches_reference(
        make_model(encoder), GRID, X, y, cv=3, groups=np.arange(len(y)) // 2
    )


def test_unknown_category_raises_the_reference_error():
    assert not assert_matches_reference(make_model(OneHotEncoder()), GRID, *make_mixed_dataset())


def test_fast_path_supports_missing_values_but_not_pandas_output():
    X, y = make_mixed_dataset()
    pipeline = make_model(OneHotEncoder(handle_unknown="ignore", sparse_output=False))
    assert FAST_PATH_NAME in assert_matches_reference(
        pipeline, GRID, X.assign(word=X.word.mask(X.rare < 0)), y
    )
    assert FAST_PATH_NAME not in assert_matches_reference(pipeline.set_output(transform="pandas"), GRID, X, y)


def test_presets_match_reference_on_mixed_column_types():
    X, y = make_mixed_dataset()
    rng = np.random.default_rng(0)
    X = X.assign(
        shop=[f"s{index % 40}" for index in range(len(y))],
        day=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(400, size=len(y)), "D"),
        review=[" ".join(f"w{index}" for index in row) for row in rng.integers(60, size=(len(y), 12))],
    )
    # A tie between two neighbours makes k-NN sensitive to a change in the last bit.
    for preset in ("linear", "knn"):
        fast, reference = (
            truefold.evaluate(preset, X, y, cv=3, checks=False, n_jobs=1, shortcuts=enabled)
            for enabled in (True, False)
        )
        pd.testing.assert_frame_equal(fast.predictions, reference.predictions, rtol=1e-7)
        assert all(FAST_PATH_NAME in path["shortcuts"] for path in fast.paths)
