"""Every scikit-learn classifier and regressor, and the settings in which each is compared."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import all_estimators
from sklearn.utils.validation import has_fit_parameter

import truefold

ROW_COUNT = 60
CV, INNER_CV = KFold(2, shuffle=True, random_state=0), KFold(2, shuffle=True, random_state=1)
LABEL_ENCODERS = {
    "ints": lambda y: y,
    "one and two": lambda y: y + 1,
    "strings": lambda y: np.array(["no", "yes"])[y],
    "bools": lambda y: y.astype(bool),
    "floats": lambda y: y * 3.0 - 1,
    "categorical": lambda y: pd.Series(pd.Categorical.from_codes(y, ["z", "a"])),
}
CONFIGS = {
    "default": {},
    "routing": {"enable_metadata_routing": True},
    "pandas output": {"transform_output": "pandas"},
}
WEIGHT_KINDS = "none", "positive", "with zeros"
SCORER_FORMS = "name", "make_scorer", "callable"
_SMALL_PARAMS = {"n_estimators": 3, "cv": 2, "random_state": 0, "max_subpopulation": 20, "Cs": 2}


class Setting(NamedTuple):
    labels: str = "ints"
    weights: str = "none"
    config: str = "default"
    scorer: str = "name"
    is_searched: bool = False


def make_estimator(name, estimator_class, is_classification):
    linear = LogisticRegression() if is_classification else Ridge()
    tree = (DecisionTreeClassifier if is_classification else DecisionTreeRegressor)(
        max_depth=2, random_state=0
    )
    if name.startswith(("Stacking", "Voting")):
        estimator = estimator_class([("linear", linear), ("tree", tree)])
    elif name.startswith(("OneVs", "OutputCode", "MultiOutput", "SelfTraining")) or name.endswith(
        ("Chain", "ThresholdClassifier", "ThresholdClassifierCV")
    ):
        estimator = estimator_class(linear)
    else:
        estimator = estimator_class()
    params = estimator.get_params(deep=False)
    estimator.set_params(**{key: value for key, value in _SMALL_PARAMS.items() if key in params})
    if name.startswith(("HistGradient", "MLP")):
        estimator.set_params(max_iter=5)
    if name in ("CCA", "PLSCanonical"):
        estimator.set_params(n_components=1)
    if name.startswith("RadiusNeighbors"):
        estimator.set_params(radius=3)
    if name == "IsotonicRegression":
        estimator.set_params(out_of_bounds="clip")
    return estimator


with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Some classes are deprecated.
    ESTIMATORS = {
        name: make_estimator(name, estimator_class, kind == "classifier")
        for kind in ("classifier", "regressor")
        for name, estimator_class in all_estimators(kind)
    }


def make_data(name, setting):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 3, (ROW_COUNT, 3))
    y = X[:, 0] + X[:, 1] / 2 + rng.uniform(0.1, 1.5, ROW_COUNT)
    weights = {"positive": rng.uniform(0.5, 3, ROW_COUNT), "with zeros": rng.integers(0, 4, ROW_COUNT) * 1.0}
    if is_classifier(ESTIMATORS[name]):
        y = LABEL_ENCODERS[setting.labels]((y > np.median(y)).astype(int))
    return X[:, :1] if name == "IsotonicRegression" else X, y, weights.get(setting.weights)


def compute_accuracy(y_true, y_pred, sample_weight=None):
    return np.average(np.asarray(y_true) == np.ravel(y_pred), weights=sample_weight)


def compute_negated_error(y_true, y_pred, sample_weight=None):
    return -np.average(np.abs(y_true - np.ravel(y_pred)), weights=sample_weight)


def make_scoring(estimator, form):
    name, function = (
        ("accuracy", compute_accuracy) if is_classifier(estimator) else ("r2", compute_negated_error)
    )

    def score_model(model, X, y, sample_weight=None):
        return function(y, model.predict(X), sample_weight=sample_weight)

    return {"name": name, "make_scorer": make_scorer(function), "callable": score_model}[form]


def make_model(name, setting, scoring):
    model = clone(ESTIMATORS[name])
    if setting.config == "routing" and setting.weights != "none":
        members = [value for value in model.get_params().values() if hasattr(value, "fit")]
        for part in (model, *members):
            # The multi-task models raise ValueError in set_fit_request, and truefold rejects them.
            if has_fit_parameter(part, "sample_weight") and not name.startswith("MultiTask"):
                part.set_fit_request(sample_weight=True)
        if name == "TunedThresholdClassifierCV":
            model.set_params(scoring=get_scorer(model.scoring).set_score_request(sample_weight=True))
    if not setting.is_searched:
        return model
    params = model.get_params()
    key = next((key for key in ("alpha", "C", "tol", "min_samples_leaf") if params.get(key)), None)
    grid = (
        {key: [params[key], params[key] + 1 if key == "min_samples_leaf" else params[key] / 2]} if key else {}
    )
    return GridSearchCV(model, grid, scoring=scoring, cv=INNER_CV, error_score="raise")


def compute_reference_scores(model, X, y, weights, scoring):
    """Return scikit-learn's fold scores, with the weights passed to the scorer too."""
    params = {} if weights is None else {"sample_weight": weights}
    result = cross_validate(
        model, X, y, cv=CV, scoring=scoring, params=params, error_score="raise", return_estimator=True
    )
    if weights is None:
        return result["test_score"]
    scorer = get_scorer(scoring)
    return [
        scorer(fitted, X[test], y[test], sample_weight=weights[test])
        for fitted, (_, test) in zip(result["estimator"], CV.split(X), strict=True)
    ]


def run_truefold_and_reference(name, setting):
    """Evaluate estimator `name` with truefold and scikit-learn, and return each one's scores or exception."""
    X, y, weights = make_data(name, setting)
    with config_context(**CONFIGS[setting.config]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scoring = make_scoring(ESTIMATORS[name], setting.scorer)
        if setting.config == "routing" and weights is not None:  # Only a scorer object can request weights.
            scoring = make_scoring(ESTIMATORS[name], "make_scorer").set_score_request(sample_weight=True)
        model = make_model(name, setting, scoring)
        try:
            expected = compute_reference_scores(model, X, y, weights, scoring)
        except Exception as error:
            expected = error
        try:
            actual = truefold.evaluate(
                model, X, y, cv=CV, inner_cv=INNER_CV, metric=scoring, sample_weight=weights,
                checks=False, n_jobs=1,
            ).fold_scores  # fmt: skip
        except truefold.InputError as error:
            actual = error
    return actual, expected
