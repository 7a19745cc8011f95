"""The forest fast path matches the reference path, with and without the compiled grower."""

import numpy as np
import pytest
from fast_path_harness import DATASET_KINDS, assert_matches_reference, make_dataset, run_grid_search
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble
from sklearn.base import is_classifier

from truefold.fast_paths.reimplemented import compilation, forest

FAST_PATH_NAME = "first trees of one forest"
SIZES = {"n_estimators": [1, 10]}
FOREST_CLASSES = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)


@pytest.fixture
def reference_fits(monkeypatch):
    """Use the compiled grower at any size, and record the `n_estimators` of each reference fit."""
    from truefold.fast_paths.estimators import forests

    sizes, fit = [], forests.fit_reference_estimator
    monkeypatch.setattr(compilation, "should_load_compiled_module", lambda *_: True)
    monkeypatch.setattr(
        forests,
        "fit_reference_estimator",
        lambda step, fold_data: sizes.append(step.estimator.n_estimators) or fit(step, fold_data),
    )
    return sizes


@pytest.mark.parametrize("data", DATASET_KINDS)
def test_forests_match_reference_on_edge_case_datasets(data, reference_fits):
    model = FOREST_CLASSES[DATASET_KINDS.index(data) % 2]()
    assert FAST_PATH_NAME in assert_matches_reference(model, SIZES, *make_dataset(data, is_classifier(model)))
    assert set(reference_fits) == {1} or data == "missing values"


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced", "max_samples": 0.8},
        {"class_weight": {0: 1, 1: 2.5}, "bootstrap": False},
        {"criterion": "entropy", "max_leaf_nodes": 5, "ccp_alpha": 0.01, "oob_score": True},
    ],
    ids=str,
)
def test_supported_options_fit_only_one_reference_tree(options, reference_fits):
    assert FAST_PATH_NAME in assert_matches_reference(
        FOREST_CLASSES[0](**options), SIZES, *make_dataset("weights", True)
    )
    assert set(reference_fits) == {1}


@pytest.mark.parametrize(
    "options",
    [{"class_weight": "balanced_subsample"}, {"random_state": np.random.RandomState(1)}, {"max_depth": 0}],
    ids=["balanced_subsample", "generator", "invalid"],
)
def test_unsupported_options_match_reference(options, reference_fits):
    assert_matches_reference(FOREST_CLASSES[0](**options), SIZES, *make_dataset("ordinary", True))


def test_failed_verification_falls_back_to_scikit_learn(reference_fits, monkeypatch):
    seeds = forest._generate_tree_seeds
    monkeypatch.setattr(forest, "_generate_tree_seeds", lambda seed, size: seeds(seed + 1, size))
    assert not forest.verify_grower.__wrapped__(FOREST_CLASSES[0])
    monkeypatch.setattr(forest, "verify_grower", lambda kind: False)
    assert FAST_PATH_NAME in assert_matches_reference(
        FOREST_CLASSES[0](), SIZES, *make_dataset("ordinary", True)
    )
    assert 10 in reference_fits


def test_scores_do_not_depend_on_n_jobs(reference_fits):
    data = make_dataset("ordinary", True, rows=400, columns=17)
    serial, parallel = (
        run_grid_search(FOREST_CLASSES[0](), SIZES, *data, shortcuts=True, n_jobs=n)[1] for n in (1, 2)
    )
    np.testing.assert_array_equal(serial, parallel)


@settings(max_examples=60)
@given(
    kind=st.sampled_from(FOREST_CLASSES),
    data=st.sampled_from(["ordinary", "ties", "constant and collinear", "offsets and outliers", "weights"]),
    rows=st.sampled_from([20, 150, 5_000]),
    n_classes=st.integers(2, 5),
    bootstrap=st.booleans(),
    options=st.fixed_dictionaries(
        {"random_state": st.integers(0, 1_000)},
        optional={
            "max_features": st.sampled_from([1, 0.5, None]),
            "max_depth": st.integers(1, 6),
            "min_samples_leaf": st.sampled_from([3, 0.05]),
            "min_samples_split": st.sampled_from([7, 0.2]),
            "min_impurity_decrease": st.just(0.01),
        },
    ),
)
def test_the_grower_is_bitwise_identical_to_scikit_learn(kind, data, rows, n_classes, bootstrap, options):
    model = kind(2, bootstrap=bootstrap or data == "weights", **options)
    X, y, weights = make_dataset(data, is_classifier(model), options["random_state"], rows, 6, n_classes)
    X, y = X.astype(np.float32), y.round()
    sample = forest.ForestData(X, y, weights, X[::-1] * np.float32(0.9))
    assert forest.can_use_grower(model.fit(X, y, weights), sample)
    *_, sums = forest.iter_compiled_sums(model, sample, 2)
    np.testing.assert_array_equal(sums / 2, getattr(model, "predict_proba", model.predict)(sample.X_test))
