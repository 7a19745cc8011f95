"""Contract tests for every built-in metric, and support for scikit-learn scorers."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from synthetic_data import make_classification_data, make_regression_data

from truefold import InputError, evaluate
from truefold.core.predictions import Predictions
from truefold.metrics.registry import load_builtin_metrics

BUILTIN_METRICS = {metric.name: metric for metric in load_builtin_metrics().values()}
SCORERS = sk.get_scorer_names()
REGRESSION_KEYWORDS = ("error", "deviance", "r2", "variance")
BINARY_SUFFIXES = ("f1", "precision", "recall", "jaccard", "roc_auc", "average_precision", "likelihood_ratio")


def make_problem(kind):
    if kind == "regression":
        X, y = make_regression_data(90)
        return Ridge(), X.to_numpy(), y + 10
    X, y = (
        make_classification_data(90, shares=[0.6, 0.4])
        if kind == "binary"
        else make_classification_data(90, labels=(0, 1, 2))
    )
    return GaussianNB(), X.to_numpy(), y


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("metric", BUILTIN_METRICS.values(), ids=BUILTIN_METRICS)
class TestEveryMetric:
    def test_equals_scikit_learn(self, metric, weighted):
        names = [sign + name for name in (metric.name, *metric.aliases) for sign in ("", "neg_")]
        (sklearn_name,) = set(names) & set(SCORERS)
        weights = np.random.default_rng(0).integers(4, size=90) / 2 if weighted else None
        for kind in {metric.task, "binary"} if metric.task == "classification" else {metric.task}:
            model, X, y = make_problem(kind)
            result = evaluate(model, X, y, metric=[metric.name, sklearn_name], sample_weight=weights, cv=2)
            for fold_index, (train, test) in enumerate(result.folds):
                fit, score = ({"sample_weight": weights[rows]} if weighted else {} for rows in (train, test))
                expected = sk.get_scorer(sklearn_name)(
                    model.fit(X[train], y[train], **fit), X[test], y[test], **score
                )
                unsigned, signed = (estimate.fold_scores[fold_index] for estimate in result.metrics.values())
                assert (unsigned, signed) == pytest.approx(
                    (-expected if "neg_" in sklearn_name else expected, expected)
                )

    @pytest.mark.parametrize("n_units", [7, 60])
    def test_jackknife_equals_rescoring_without_the_unit(self, metric, weighted, n_units):
        rng, rows = np.random.default_rng(1), np.arange(60)
        n_classes = {"regression": 0, "binary": 2}.get(metric.task, 3)
        if n_classes:
            proba = rng.dirichlet(np.ones(n_classes), 9)[rng.integers(9, size=60)]
            predictions = Predictions(
                rows, rng.permutation(60) % n_classes, None, proba.argmax(axis=1), proba
            )
        else:
            predictions = Predictions(rows, rng.uniform(1, 5, 60), None, rng.uniform(1, 5, 60))
        predictions = predictions._replace(
            weights=rng.uniform(0.1, 3, 60) if weighted else None, fold=rows % 2
        )
        metric, units = replace(metric, n_classes=n_classes), rng.permutation(60) % n_units
        expected = [
            metric.compute_raw_score(predictions.take(np.flatnonzero(units != unit)))
            for unit in range(n_units)
        ]
        assert metric.compute_jackknife_scores(predictions, units, n_units) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name", [name for name in SCORERS if name.removeprefix("neg_") not in load_builtin_metrics()]
)
def test_non_builtin_scorer_names_match_cross_val_score(name):
    if name.endswith("_samples"):
        with pytest.raises(InputError, match=name):
            evaluate(*make_problem("binary"), metric=name)
        return
    kind = "binary" if name.endswith(BINARY_SUFFIXES) else "classification"
    model, X, y = make_problem("regression" if any(word in name for word in REGRESSION_KEYWORDS) else kind)
    result = evaluate(model, X, y, metric=name, cv=2)
    assert result.fold_scores == pytest.approx(cross_val_score(model, X, y, scoring=name, cv=result.folds))
    assert result.interval[0] <= result.score <= result.interval[1]


@pytest.mark.parametrize(
    "scorer",
    [
        sk.make_scorer(sk.fbeta_score, beta=2, pos_label="ill"),
        sk.make_scorer(sk.cohen_kappa_score),
        sk.make_scorer(sk.roc_auc_score, response_method=("decision_function", "predict_proba")),
        sk.make_scorer(sk.log_loss, response_method="predict_proba", greater_is_better=False),
        sk.make_scorer(lambda y_true, y_pred: -5.0 * np.sum((y_true == "ill") & (y_pred != "ill"))),
        lambda model, X, y: model.score(X, y),
    ],
)
def test_scorers_receive_original_class_labels(scorer):
    X, y = make_classification_data(labels=("well", "ill"), shares=[0.7, 0.3])
    result = evaluate(GaussianNB(), X, y, metric=scorer, cv=2)
    assert result.fold_scores == pytest.approx(
        cross_val_score(GaussianNB(), X, y, scoring=scorer, cv=result.folds)
    )


@pytest.mark.parametrize("name", ["positive_likelihood_ratio", "d2_brier_score"])
@pytest.mark.parametrize("labels", [("well", "ill"), ("fit", "ill")])
def test_named_scorers_use_the_inferred_positive_class(name, labels):
    X, y = make_classification_data(labels=labels, shares=[0.6, 0.4])
    result = evaluate(GaussianNB(), X, y, metric=name, cv=2)
    assert result.fold_scores == pytest.approx(
        cross_val_score(GaussianNB(), X, y == "ill", scoring=name, cv=result.folds)
    )


def test_positive_class_is_taken_from_scorer_pos_label():
    X, y = make_classification_data(labels=(1, 2), shares=[0.8, 0.2])
    scorer = sk.make_scorer(sk.f1_score)
    result = evaluate(GaussianNB(), X, y, metric=[scorer, "f1"], cv=2)
    assert result.positive == 1
    assert result.fold_scores == pytest.approx(result.metrics["f1"].fold_scores)
    with pytest.raises(InputError, match="pos_label"):
        evaluate(GaussianNB(), X, y, metric=scorer, positive=2)


@pytest.mark.parametrize(
    ("kind", "metric", "expected"),
    [
        ("binary", {"renamed": "precision"}, (True, False, False)),
        ("binary", {"precision": "f1"}, (False, False, True)),
        ("binary", "f1_micro", (False, False, False)),
        ("binary", sk.make_scorer(sk.precision_score), (True, False, False)),
        ("regression", {"renamed": "rmse"}, (False, True, True)),
        ("regression", sk.make_scorer(sk.r2_score), (False, True, True)),
    ],
)
def test_properties_do_not_depend_on_the_display_name(kind, metric, expected):
    (resolved,) = evaluate(*make_problem(kind), metric=metric, cv=2, checks=False)._plan.metrics
    assert (resolved.is_precision, resolved.is_squared_error, resolved.supports_threshold_tuning) == expected


def test_callable_scorer_accepts_arbitrary_parameter_names():
    def score_gain(y_model, X, y):
        return y_model.score(X, y)

    assert evaluate(*make_problem("binary"), metric=score_gain, cv=2).metric == "score_gain"


@pytest.mark.parametrize(
    "metric",
    [sk.f1_score, sk.cohen_kappa_score, lambda y_true, y_pred: 0.0, "rmse", "max_error", "acuracy", [], 3],
)
def test_invalid_metrics_are_rejected_before_fitting(metric):
    with pytest.raises(InputError) as error_info:
        evaluate(*make_problem("binary"), metric=metric)
    assert "fold" not in str(error_info.value)
