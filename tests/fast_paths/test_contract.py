"""Every fast path matches the reference path for each estimator class that it lists."""

from importlib import import_module

import pytest
from fast_path_harness import DATASET_KINDS, assert_matches_reference, make_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import is_classifier
from sklearn.feature_selection import f_regression
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from truefold.fast_paths import list_fast_paths

# A varying parameter without an entry here raises KeyError, so every such parameter is tested.
PARAM_VALUES = {
    "C": [0.1, 1.0, 10.0],
    "alpha": [0.02, 0.3, 0.9],
    "epsilon": [0.1, 0.5],
    "estimator": [SVC()],
    "estimator__C": [0.3, 3.0],
    "estimator__gamma": ["scale"],
    "gamma": ["scale", 0.5],
    "k": [1, 3, "all"],
    "l1_ratio": [0.3, 1.0],
    "max_iter": [4, 1_000],
    "n_components": [1, 2, 4],
    "n_estimators": [2, 5],
    "n_neighbors": [1, 4, 9],
    "nu": [0.3, 0.5],
    "percentile": [20, 60],
    "regressor": [SVR()],
    "regressor__C": [0.3, 3.0],
    "regressor__epsilon": [0.2],
    "regressor__gamma": ["scale", 0.5],
    "tol": [1e-6, 1e-3],
    "transformer": [StandardScaler()],
    "weights": ["uniform", "distance"],
}
# Overrides by class name prefix, which keep the fits fast but not trivial.
VALUES_BY_PREFIX = {"HistGradientBoosting": {"max_iter": [2, 5]}, "SelectF": {"alpha": [0.6, 0.9]}}
FIXED_PARAMS_BY_PREFIX = {
    "ColumnTransformer": {"transformers": [("some", StandardScaler(), [0, 1, 2])]},
    "Calibrated": {"estimator": SVC(), "cv": 2},
    "TransformedTarget": {"regressor": SVR()},
    "Select": {"score_func": f_regression},
    "LGBM": {"verbose": -1, "min_child_samples": 3, "n_jobs": 1},
}

# These datasets have no text. test_text_vectorizers.py covers the fast path that needs it.
CASES = [
    (fast_path, kind)
    for fast_path in list_fast_paths()
    if fast_path.name != "words counted once"
    for kind in fast_path.estimator_classes
]
parametrize_cases = pytest.mark.parametrize(
    ("fast_path", "kind"), CASES, ids=[kind.rpartition(".")[2] for _, kind in CASES]
)


def get_class_params(params_by_prefix, name):
    matches = (params for prefix, params in params_by_prefix.items() if name.startswith(prefix))
    return {key: value for params in matches for key, value in params.items()}


def make_search(fast_path, kind, *, scaled=False, subclass=False):
    module, _, name = kind.rpartition(".")
    estimator_class = getattr(import_module(module), name)
    estimator = (type(name, (estimator_class,), {}) if subclass else estimator_class)(
        **get_class_params(FIXED_PARAMS_BY_PREFIX, name)
    )
    values = PARAM_VALUES | get_class_params(VALUES_BY_PREFIX, name)
    grid = {
        f"tested__{param}": values[param]
        for param in fast_path.varying_params
        if param in estimator.get_params()
    }
    before = [("scale", StandardScaler())] if scaled else []
    after = [] if hasattr(estimator, "predict") else [("model", BayesianRidge())]
    # A step without varying parameters still needs a search.
    return Pipeline([*before, ("tested", estimator), *after]), grid or {"model__max_iter": [1, 300]}


@parametrize_cases
@pytest.mark.parametrize("data", DATASET_KINDS)
def test_edge_case_datasets_match_the_reference(fast_path, kind, data):
    model, grid = make_search(fast_path, kind, scaled=data in ("offsets and outliers", "weights"))
    used_paths = assert_matches_reference(model, grid, *make_dataset(data, is_classifier(model)))
    assert fast_path.name in used_paths or data not in ("ordinary", "frame")


@parametrize_cases
@settings(max_examples=4)
@given(
    data=st.sampled_from(DATASET_KINDS),
    seed=st.integers(1, 1_000),
    rows=st.integers(40, 120),
    columns=st.sampled_from([6, 17]),
    n_classes=st.integers(2, 4),
    scaled=st.booleans(),
)
def test_generated_tables_match_the_reference(fast_path, kind, data, seed, rows, columns, n_classes, scaled):
    model, grid = make_search(fast_path, kind, scaled=scaled)
    assert_matches_reference(
        model, grid, *make_dataset(data, is_classifier(model), seed, rows, columns, n_classes)
    )


@parametrize_cases
def test_subclass_falls_back_to_reference_path(fast_path, kind):
    model, grid = make_search(fast_path, kind, subclass=True)
    assert fast_path.name not in assert_matches_reference(
        model, grid, *make_dataset("ordinary", is_classifier(model))
    )
