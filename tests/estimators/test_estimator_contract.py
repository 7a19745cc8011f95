"""Every scikit-learn estimator gets scikit-learn's fold scores, or raises one of the listed errors."""

import numpy as np
import pytest
from estimator_catalog import (
    CONFIGS,
    CV,
    ESTIMATORS,
    LABEL_ENCODERS,
    SCORER_FORMS,
    WEIGHT_KINDS,
    Setting,
    run_truefold_and_reference,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KernelCenterer, StandardScaler
from xgboost import XGBClassifier

import truefold

EXPECTED_ERRORS = (
    "needs a target with several columns",
    "cannot use sample weights",
    "has not implemented metadata routing",
    "are passed but are not explicitly set as requested",
)
OPTIONS = {"cv": CV, "checks": False, "n_jobs": 1}
X, Y = make_classification(80, 5, random_state=0)


def assert_scores_or_error(name, setting):
    actual, expected = run_truefold_and_reference(name, setting)
    if isinstance(actual, Exception):
        assert isinstance(expected, Exception), actual
        assert any(message in str(actual) for message in EXPECTED_ERRORS), actual
        return
    if isinstance(expected, Exception):
        # Some meta-estimators take weights only with routing, and AdaBoost runs only without it.
        assert "routing" in str(expected), expected
        other_config = "default" if setting.config == "routing" else "routing"
        _, expected = run_truefold_and_reference(name, setting._replace(config=other_config))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_scores_match_scikit_learn_with_default_settings(name):
    assert_scores_or_error(name, Setting())


@settings(max_examples=80)
@given(
    st.sampled_from(list(ESTIMATORS)),
    st.builds(
        Setting,
        labels=st.sampled_from(list(LABEL_ENCODERS)),
        weights=st.sampled_from(WEIGHT_KINDS),
        config=st.sampled_from(list(CONFIGS)),
        scorer=st.sampled_from(SCORER_FORMS),
        is_searched=st.booleans(),
    ),
)
def test_scores_match_scikit_learn_with_generated_settings(name, setting):
    assert_scores_or_error(name, setting)


@pytest.mark.parametrize("is_pairwise", [False, True])
def test_pairwise_input_is_detected_from_estimator_tags(is_pairwise):
    if is_pairwise:
        model, features = make_pipeline(KernelCenterer(), LogisticRegression()), X @ X.T
    else:
        graph_model = make_pipeline(KNeighborsTransformer(), KNeighborsClassifier(3, metric="precomputed"))
        model, features = CalibratedClassifierCV(graph_model, cv=2), X
    result = truefold.evaluate(model, features, Y, metric="accuracy", **OPTIONS)
    np.testing.assert_allclose(result.fold_scores, cross_val_score(model, features, Y, cv=CV))


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3, gap=4, test_size=9), GroupKFold(3)])
def test_time_or_group_splitter_of_estimator_is_preserved(cv):
    groups = np.arange(len(Y)) % 11 if isinstance(cv, GroupKFold) else None
    model = RidgeCV(alphas=(0.1, 10), cv=cv)
    fitted = truefold.evaluate(model, X, Y + X[:, 0], groups=groups, **OPTIONS | {"cv": None}).model
    expected = RidgeCV(alphas=(0.1, 10), cv=list(cv.split(X, groups=groups))).fit(X, Y + X[:, 0])
    assert fitted.best_score_ == pytest.approx(expected.best_score_)


def test_predict_proba_available_only_after_fit_is_supported():
    model = StackingClassifier([("boost", XGBClassifier(n_estimators=2, n_jobs=1))], cv=2)
    labels = np.array(["no", "yes"])[Y]
    result = truefold.evaluate(model, X, labels, metric="neg_log_loss", **OPTIONS)
    expected = cross_val_score(model, X, labels, cv=CV, scoring="neg_log_loss")
    np.testing.assert_allclose(result.fold_scores, expected, rtol=1e-5)


@pytest.mark.parametrize(("is_global", "n_jobs"), [(True, 1), (False, 1), (True, 2)])
def test_transform_output_config_applies_between_pipeline_steps(is_global, n_jobs):
    drop_by_name = FunctionTransformer(lambda frame: frame.drop(columns="pca0"))
    model = make_pipeline(StandardScaler(), SelectKBest(), PCA(), drop_by_name, LogisticRegression())
    if not is_global:
        model.set_output(transform="pandas")
    grid = {"selectkbest__k": [4, 5], "pca__n_components": [2, 3], "logisticregression__C": [0.1, 1]}
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=CV)
    with config_context(transform_output="pandas" if is_global else "default"):
        result = truefold.evaluate(search, X, Y, inner_cv=CV, **OPTIONS | {"n_jobs": n_jobs})
        expected = cross_val_score(search, X, Y, cv=CV, scoring="neg_log_loss")
    np.testing.assert_allclose(result.fold_scores, expected, rtol=1e-5)
