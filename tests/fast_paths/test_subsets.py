"""Work shared between column subsets gives the same scores as the reference path."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from fast_path_harness import DATASET_KINDS, list_metrics, make_dataset
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler, TargetEncoder

import truefold
from truefold.core.candidates import Candidate
from truefold.search.feature_selection import FeatureSelection


@dataclass(frozen=True, eq=False)
class FixedSubsetSelection(FeatureSelection):
    """Evaluates a fixed list of subsets, and records their scores."""

    subsets: list
    recorded_scores: list = field(default_factory=list)

    def run_search(self, space):
        cv_scores = yield [
            Candidate(candidate.params, (), columns)
            for columns in self.subsets
            for candidate in space.candidates
        ]
        self.recorded_scores.append(cv_scores.scores)
        return cv_scores.candidates[space.selection_rule(cv_scores)]


SUBSETS = [(0,), (3,), (4,), (5,), (0, 1), (2, 4), (3, 5), (0, 1, 5), (0, 1, 2, 3, 4, 5)]


def assert_matches_reference(model, X, y, weights=None, *, grid=None, subsets=SUBSETS, **options):
    """Assert that both paths give the same results or both raise InputError. Return the fast paths used."""

    def run_evaluation(shortcuts):
        search = FixedSubsetSelection(subsets, grid=grid)
        with warnings.catch_warnings(action="ignore"):
            result = truefold.evaluate(
                model, X, y, search=search, sample_weight=weights, cv=KFold(3, shuffle=True, random_state=0),
                checks=False, n_jobs=1, shortcuts=shortcuts, **options,
            )  # fmt: skip
        return result, np.concatenate(search.recorded_scores, axis=1)

    try:
        reference, reference_scores = run_evaluation(False)
    except truefold.InputError:
        with pytest.raises(truefold.InputError):
            run_evaluation(True)
        return set()
    fast, fast_scores = run_evaluation(True)
    np.testing.assert_allclose(fast_scores, reference_scores, rtol=1e-6)
    assert (fast.fold_params, fast.best_params) == (reference.fold_params, reference.best_params)
    pd.testing.assert_frame_equal(fast.predictions, reference.predictions, rtol=1e-6, check_dtype=False)
    assert not any(path["shortcuts"] for path in reference.paths)
    return {name for path in fast.paths for name in path["shortcuts"]}


def uses_subset_fast_path(names):
    return any(name.endswith("across columns") for name in names)


MODELS = {
    "knn": KNeighborsClassifier(),
    "scaled knn": make_pipeline(SimpleImputer(), StandardScaler(), KNeighborsClassifier(4)),
    "knn regressor": make_pipeline(MinMaxScaler(), KNeighborsRegressor(3)),
    "least squares": LinearRegression(),
    "ridge": make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), Ridge()),
    "ridge classifier": RidgeClassifier(),
    "lasso": Lasso(0.05),
    "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
}


@pytest.mark.parametrize("kind", DATASET_KINDS)
@pytest.mark.parametrize("name", MODELS)
def test_subsets_match_reference_on_edge_case_datasets(name, kind):
    model = MODELS[name]
    X, y, weights = make_dataset(kind, is_classifier(model))
    used_paths = assert_matches_reference(model, X, y, weights, metric=list_metrics(model, y)[0])
    assert uses_subset_fast_path(used_paths) or kind not in ("ordinary", "ties", "frame")


@pytest.mark.parametrize(
    "container", [np.asarray, np.asfortranarray, pd.DataFrame, lambda X: pd.DataFrame(X, copy=False)]
)
@pytest.mark.parametrize(("metric", "n_classes"), [("accuracy", 3), ("roc_auc", 2), ("f1_macro", 3)])
def test_ties_are_broken_as_in_the_estimator(metric, n_classes, container):
    X, y, _ = make_dataset("ordinary", True, rows=150, n_classes=n_classes)
    model, grid = (
        make_pipeline(StandardScaler(), KNeighborsClassifier()),
        {"kneighborsclassifier__n_neighbors": [1, 6]},
    )
    assert uses_subset_fast_path(
        assert_matches_reference(model, container(X.round(1)), y, grid=grid, metric=metric)
    )


@pytest.mark.parametrize(("metric", "n_classes"), [("roc_auc", 2), ("roc_auc_ovr", 3), ("log_loss", 3)])
def test_logistic_regression_matches_reference_with_tied_rows(metric, n_classes):
    X, y, _ = make_dataset("ordinary", True, n_classes=n_classes)
    grid = {"C": [0.1, 10.0], "fit_intercept": [True, False]}
    assert uses_subset_fast_path(
        assert_matches_reference(LogisticRegression(), X.round(1), y, grid=grid, metric=metric)
    )


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_tied_distances_with_missing_indicators_match_reference(container):
    X, y, _ = make_dataset("ordinary", True)
    X[::9, [0, 2]] = np.nan
    model = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), KNeighborsClassifier())
    assert uses_subset_fast_path(assert_matches_reference(model, container(X.round(1)), y))


def test_tied_distances_in_high_dimensions_match_reference():
    X, y, _ = make_dataset("ties", True, columns=20)
    subsets = [tuple(range(size)) for size in (14, 15, 16, 20)]
    assert uses_subset_fast_path(
        assert_matches_reference(KNeighborsClassifier(), X, y, subsets=subsets, metric="accuracy")
    )


@pytest.mark.parametrize(
    ("model", "grid", "metric"),
    [
        (KNeighborsClassifier(), {"threshold": [0.3, 0.5], "weights": ["uniform", "distance"]}, "f1"),
        (KNeighborsClassifier(), {"p": [1, 2], "algorithm": ["brute", "kd_tree"]}, "neg_brier_score"),
        (RidgeClassifier(), {"alpha": [0.1, 100.0], "fit_intercept": [True, False]}, "roc_auc"),
        (
            make_pipeline(StandardScaler(), LogisticRegression()),
            {"logisticregression__C": [0.1, 1]},
            "log_loss",
        ),
        (make_pipeline(PCA(), StandardScaler(), KNeighborsClassifier()), None, "accuracy"),
    ],
)
def test_subsets_with_parameter_grid_match_reference(model, grid, metric):
    X, y, _ = make_dataset("ordinary", True)
    assert_matches_reference(model, X.round(1), y, grid=grid, metric=metric)


def make_mixed_dataset():
    X, y, _ = make_dataset("missing values", True)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(X[:, :3].round(1), columns=["a", "b", "c"]).assign(
        colour=rng.choice(["red", "green", "blue", "grey"], len(y), p=[0.5, 0.3, 0.17, 0.03]),
        shop=rng.choice([f"shop {number}" for number in range(12)], len(y)),
        day=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(40, size=len(y)), "D"),
    )
    return frame, y


@pytest.mark.parametrize(
    ("encoder", "estimator"),
    [
        (OneHotEncoder(handle_unknown="ignore"), RidgeClassifier()),
        (
            OneHotEncoder(handle_unknown="ignore", drop="first", min_frequency=4, sparse_output=False),
            RidgeClassifier(),
        ),
        (TargetEncoder(), KNeighborsClassifier()),
    ],
)
def test_subsets_of_encoded_columns_match_reference(encoder, estimator):
    X, y = make_mixed_dataset()
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    model = make_pipeline(
        make_column_transformer((numbers, ["a", "b", "c"]), (encoder, ["colour", "shop"])), estimator
    )
    used_paths = assert_matches_reference(
        model, X, y, subsets=[(0,), (3,), (4,), (0, 3), (1, 2), (1, 4), (3, 4), (2, 5)]
    )
    assert uses_subset_fast_path(used_paths) or getattr(encoder, "sparse_output", False)


@pytest.mark.parametrize("preset", ["knn", "linear"])
def test_presets_match_reference_on_column_subsets(preset):
    used_paths = assert_matches_reference(
        preset, *make_mixed_dataset(), subsets=[(0,), (5,), (0, 3), (1, 2), (2, 5)]
    )
    assert uses_subset_fast_path(used_paths) or "shared preprocessing" in used_paths
