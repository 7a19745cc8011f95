"""Sample weights and class weights are forwarded to the correct sub-estimators."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_regression
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostRegressor, VotingClassifier, VotingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, r2_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MinMaxScaler, StandardScaler, TargetEncoder
from xgboost import XGBClassifier

import truefold

X, Y = make_regression(90, 4, noise=20, random_state=0)
WEIGHTS = np.where(X[:, 0] > 0.5, 9.0, 1.0)
CV = KFold(3, shuffle=True, random_state=0)
OPTIONS = {"cv": CV, "checks": False, "n_jobs": 1}
SCALE_COLUMNS = make_column_transformer((make_pipeline(StandardScaler()), [0, 1]), (StandardScaler(), [2, 3]))
SCALED_RIDGE = make_pipeline(StandardScaler(), Ridge(200))
WEIGHTED_MODELS = {
    "pipeline": SCALED_RIDGE,
    "nested pipeline": make_pipeline(make_pipeline(StandardScaler()), SCALED_RIDGE),
    "column transformer": make_pipeline(SCALE_COLUMNS, Ridge(200)),
    "feature union": make_pipeline(make_union(StandardScaler(), SCALE_COLUMNS), Ridge(200)),
    "ensemble of pipelines": VotingRegressor([("scaled", SCALED_RIDGE), ("unscaled", Ridge())]),
}


def evaluate(model, features=X, target=Y, **options):
    return truefold.evaluate(model, features, target, **{"metric": "r2"} | OPTIONS | options)


@pytest.mark.parametrize("name", WEIGHTED_MODELS)
@settings(max_examples=3)
@given(seed=st.integers(0, 1_000), shortcuts=st.booleans())
def test_integer_weights_equal_repeated_rows(name, seed, shortcuts):
    model, weights = WEIGHTED_MODELS[name], np.random.default_rng(seed).integers(0, 5, len(Y))
    expected = []
    for train, test in CV.split(X):
        rows = train.repeat(weights[train])
        predictions = clone(model).fit(X[rows], Y[rows]).predict(X[test])
        expected.append(r2_score(Y[test], predictions, sample_weight=weights[test]))
    assert evaluate(model, sample_weight=weights, shortcuts=shortcuts).fold_scores == pytest.approx(expected)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(MinMaxScaler(), Ridge()),
        make_pipeline(make_union(StandardScaler(), PCA(2)), Ridge(50)),
        make_pipeline(make_pipeline(PCA(2), AdaBoostRegressor(n_estimators=3))),
    ],
)
def test_zero_weight_rows_are_excluded_from_unweighted_steps(model):
    weights = np.arange(len(Y)) % 3
    altered = np.where(weights[:, None] == 0, X * 50, X)
    expected = evaluate(model, sample_weight=weights).fold_scores
    assert evaluate(model, altered, sample_weight=weights).fold_scores == pytest.approx(expected)


def test_sample_weight_is_forwarded_in_pipeline_with_target_encoder():
    frame = pd.DataFrame({"amount": X[:, 0], "shop": np.arange(len(Y)) % 7})
    encoder = make_pipeline(TargetEncoder(target_type="continuous"))
    columns = make_column_transformer((StandardScaler(), ["amount"]), (encoder, ["shop"]))
    fitted = evaluate(make_pipeline(columns, Ridge()), frame, sample_weight=WEIGHTS).model[0]
    assert fitted["standardscaler"].mean_ == pytest.approx(np.average(X[:, 0], weights=WEIGHTS))
    assert type(fitted["pipeline"][0]) is type(fitted.transformers[1][1][0]) is TargetEncoder


@pytest.mark.parametrize(
    ("scaler_request", "ridge_request", "n_jobs"),
    [(True, True, 1), (False, True, 2), (True, False, 1), (False, False, 1), (True, "other_weight", 1)],
)
def test_metadata_routing_requests_are_respected(scaler_request, ridge_request, n_jobs):
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(
            make_column_transformer((StandardScaler().set_fit_request(sample_weight=scaler_request), [0, 1])),
            Ridge(200).set_fit_request(sample_weight=ridge_request),
        )
        scorer = get_scorer("r2").set_score_request(sample_weight=True)
        expected = cross_val_score(model, X, Y, cv=CV, scoring=scorer, params={"sample_weight": WEIGHTS})
        assert evaluate(model, sample_weight=WEIGHTS, n_jobs=n_jobs).fold_scores == pytest.approx(expected)


@pytest.mark.parametrize("model", [Ridge(), make_pipeline(SCALE_COLUMNS, KNeighborsRegressor())])
def test_unset_metadata_request_raises_input_error(model):
    with config_context(enable_metadata_routing=True), pytest.raises(truefold.InputError, match="explicitly"):
        evaluate(model, sample_weight=WEIGHTS)


@pytest.mark.parametrize(
    "model", [KNeighborsRegressor(), VotingRegressor([("a", SCALED_RIDGE), ("b", KNeighborsRegressor())])]
)
def test_model_without_sample_weight_support_raises_input_error(model):
    with pytest.raises(truefold.InputError, match="score_weight"):
        evaluate(model, sample_weight=WEIGHTS)


def make_lightgbm_classifier(label):
    return LGBMClassifier(
        n_estimators=5, early_stopping_round=9, class_weight={label: 9}, min_child_samples=3
    )


def make_voting_classifier(label):
    members = [
        ("boost", XGBClassifier(n_estimators=2)),
        ("linear", LogisticRegression(class_weight={label: 9})),
    ]
    return VotingClassifier(members, voting="soft")


def make_undersampling_pipeline(label):
    sampler = RandomUnderSampler(sampling_strategy={label: 8})
    return make_sampling_pipeline(make_sampling_pipeline(sampler, XGBClassifier(n_estimators=2)))


@pytest.mark.parametrize(
    "make_model", [make_lightgbm_classifier, make_voting_classifier, make_undersampling_pipeline]
)
@pytest.mark.parametrize("labels", [(1, 2), ("no", "yes")])
def test_parameters_keyed_by_class_accept_original_labels(make_model, labels):
    features, indices = make_classification(90, 4, flip_y=0.2, random_state=0)
    expected = evaluate(make_model(0), features, indices, metric="neg_log_loss")
    actual = evaluate(make_model(labels[0]), features, np.array(labels)[indices], metric="neg_log_loss")
    assert actual.fold_scores == pytest.approx(expected.fold_scores)
