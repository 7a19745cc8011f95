"""No fit, at any depth, is trained on its test rows, their duplicates or groups, or on later rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from synthetic_data import get_finding_codes, make_classification_data, make_grouped_data

import truefold

RECORDED_CALLS = []


class Spy(ClassifierMixin, BaseEstimator):
    """Classifier that records the training and test row indices of each `predict_proba` call.

    The row index is the integer part of the first feature.
    """

    def __init__(self, setting=0):
        self.setting = setting

    def fit(self, X, y):
        self.rows_, self.classes_ = np.asarray(X)[:, 0].astype(int), np.unique(y)
        self.coef_ = np.ones(X.shape[1])
        return self

    def predict_proba(self, X):
        RECORDED_CALLS.append((self.rows_, np.asarray(X)[:, 0].astype(int)))
        positive_proba = np.asarray(X)[:, 0] % 1
        return np.column_stack([1 - positive_proba, positive_proba])

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def record_evaluation(model, structure, seed, **options):
    """Evaluate `model` on synthetic data with the given `structure` and record its prediction calls.

    Return the result, the (train, test) indices of each call, and the group and time of each distinct row.
    """
    rng, size = np.random.default_rng(seed), 240
    X = np.arange(size)[:, None] + rng.uniform(0.01, 0.99, (size, 2))
    y, group, time = rng.permutation(size) % 2, rng.integers(40, size=size), rng.integers(60, size=size)
    rows = np.arange(size)
    if "copies" in structure:
        rows = rng.permutation(np.r_[rows, rng.integers(size, size=100)])
    roles = {name: values[rows] for name, values in (("groups", group), ("time", time)) if name in structure}
    RECORDED_CALLS.clear()
    result = truefold.evaluate(model, X[rows], y[rows], seed=seed, n_jobs=1, checks=False, **roles, **options)
    # The last call is the training score of the final model.
    return result, [pair for pair in RECORDED_CALLS if len(np.unique(pair[1])) < size], group, time


def assert_disjoint(pairs, structure, group, time):
    assert pairs
    for trained, scored in pairs:
        assert not set(trained) & set(scored)
        if "groups" in structure:
            assert not set(group[trained]) & set(group[scored])
        if "time" in structure:
            assert time[trained].max() < time[scored].min()


STRUCTURES = [
    "rows",
    "groups",
    "time",
    "copies",
    "groups time",
    "groups copies",
    "time copies",
    "groups time copies",
]


@pytest.mark.parametrize("structure", STRUCTURES)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 999),
    cv=st.sampled_from([None, 2, 3, "holdout"]),
    inner_cv=st.sampled_from([None, 2, "holdout"]),
)
def test_train_and_test_are_disjoint_in_inner_and_outer_cv(structure, seed, cv, inner_cv):
    options = {"search": {"setting": [0, 1]}, "cv": cv, "inner_cv": inner_cv, "metric": "accuracy"}
    _, pairs, group, time = record_evaluation(Spy(), structure, seed, **options)
    assert_disjoint(pairs, structure, group, time)


INTERNAL_CV_MODELS = {
    "calibration": CalibratedClassifierCV(Spy(), cv=2),
    "single calibration": CalibratedClassifierCV(Spy(), cv=2, ensemble=False),
    "stacking": StackingClassifier([("spy", Spy())], GaussianNB(), cv=2),
    "elimination": make_pipeline(RFECV(Spy(), cv=2), Spy()),
    "threshold": TunedThresholdClassifierCV(Spy(), cv=2, thresholds=3),
    "search in a pipeline": make_pipeline(GridSearchCV(Spy(), {"setting": [0, 1]}, cv=2)),
}


@pytest.mark.parametrize("name", INTERNAL_CV_MODELS)
@pytest.mark.parametrize("structure", ["groups", "time", "copies", "groups copies"])
@settings(max_examples=2)
@given(seed=st.integers(0, 999))
def test_train_and_test_are_disjoint_in_estimator_internal_cv(name, structure, seed):
    result, pairs, group, time = record_evaluation(
        INTERNAL_CV_MODELS[name], structure, seed, cv=2, metric="accuracy"
    )
    if structure == "time" and name in ("single calibration", "stacking"):
        assert "time-order" in get_finding_codes(result)
        structure = "rows"
    assert_disjoint(pairs, structure, group, time)


@pytest.mark.parametrize("wrapped", [False, True])
def test_target_encoding_is_cross_fitted_by_group(wrapped):
    encoded = []

    class RecordingClassifier(LogisticRegression):
        def fit(self, X, y):
            encoded.append(X[y == 1, 0].mean() - X[y == 0, 0].mean())
            return super().fit(X, y)

    _, y, groups = make_grouped_data()
    encoder = ColumnTransformer([("id", TargetEncoder(), [0])]) if wrapped else TargetEncoder()
    X = np.column_stack([groups, np.linspace(0, 1, len(y))])
    truefold.evaluate(
        make_pipeline(encoder, RecordingClassifier()), X, y, groups=groups, cv=3, n_jobs=1, checks=False
    )
    assert max(encoded) < 0.2


def test_internal_cv_that_ignores_groups_is_reported():
    X, y, groups = make_grouped_data()
    model = BaggingClassifier(CalibratedClassifierCV(GaussianNB(), cv=2), n_estimators=2)
    assert "shared-groups" in get_finding_codes(truefold.evaluate(model, X, y, groups=groups, cv=2))


@settings(max_examples=8)
@given(seed=st.integers(0, 999), fold=st.integers(0, 3), inner_cv=st.sampled_from([None, 3]))
def test_test_labels_do_not_change_the_selected_candidate(seed, fold, inner_cv):
    X, y = make_classification_data(seed=seed)
    folds = list(truefold.KFold(4, seed=seed).split(X, y))
    flipped = y.copy()
    flipped[folds[fold][1]] ^= 1
    options = {"search": {"n_neighbors": [1, 3, 5, 9, 15]}, "cv": folds, "inner_cv": inner_cv}
    original, changed = (
        truefold.evaluate(KNeighborsClassifier(), X, labels, **options) for labels in (y, flipped)
    )
    assert original.fold_params[fold] == changed.fold_params[fold]
    assert original.fold_scores[fold] == pytest.approx(1 - changed.fold_scores[fold])


def test_duplicate_clusters_are_scored_once():
    X, y = make_classification_data()
    rows = np.r_[np.arange(100), np.flatnonzero(y)]
    result = truefold.evaluate(LogisticRegression(), X.to_numpy()[rows], y[rows], cv=4)
    assert "duplicates" in get_finding_codes(result)
    assert list(result.predictions["row"]) == list(range(100))
