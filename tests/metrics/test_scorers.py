"""A user's own scorer works as in scikit-learn, and is averaged over the folds."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, cohen_kappa_score, f1_score, make_scorer, roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.svm import LinearSVC

import truefold

OPTIONS = {"checks": False, "n_jobs": 1}
CV = KFold(4, shuffle=True, random_state=0)
X, Y = make_classification(300, 5, flip_y=0.2, random_state=1)


def compute_somers_d(y_true, y_score):
    return 2 * roc_auc_score(y_true, y_score) - 1


def compute_total_cost(y_true, y_pred):
    return 5 * np.sum(y_true > y_pred) + np.sum(y_true < y_pred)


@pytest.mark.parametrize(
    ("model", "scorer"),
    [
        (LogisticRegression(), make_scorer(compute_somers_d, response_method="predict_proba")),
        (LinearSVC(), make_scorer(compute_somers_d, response_method=("predict_proba", "decision_function"))),
        (LogisticRegression(), make_scorer(compute_total_cost, greater_is_better=False)),
    ],
)
def test_score_is_the_mean_of_the_fold_scores(model, scorer):
    result = truefold.evaluate(model, X, Y, cv=CV, metric=scorer, **OPTIONS)
    expected = cross_val_score(model, X, Y, cv=CV, scoring=scorer)
    assert result.fold_scores == pytest.approx(expected)
    assert result.score == pytest.approx(expected.mean())
    assert result.interval[0] < result.score < result.interval[1]


def test_ranking_scorer_is_not_biased_by_site_prevalence():
    rng = np.random.default_rng(4)
    site, feature = np.arange(1500) % 5, rng.normal(size=1500)
    y = feature + 3 * rng.logistic(size=1500) + 3 * (site - 2) > 0
    scorer = make_scorer(compute_somers_d, response_method="predict_proba")
    result = truefold.evaluate(
        LogisticRegression(), feature[:, None], y, groups=site, metric=scorer, **OPTIONS
    )
    assert result.score == pytest.approx(np.mean(result.fold_scores))


@pytest.mark.parametrize("groups", [None, np.arange(300) // 3])
def test_scorer_interval_width_matches_builtin_metric(groups):
    widths = [
        np.ptp(
            truefold.evaluate(LogisticRegression(), X, Y, groups=groups, metric=metric, **OPTIONS).interval
        )
        for metric in (make_scorer(accuracy_score), "accuracy")
    ]
    assert widths[0] == pytest.approx(widths[1], rel=0.15)


def test_small_folds_are_pooled():
    cv = KFold(20)
    result = truefold.evaluate(
        LogisticRegression(), X[:40], Y[:40], cv=cv, metric=make_scorer(f1_score, zero_division=0), **OPTIONS
    )
    expected = f1_score(Y[:40], cross_val_predict(LogisticRegression(), X[:40], Y[:40], cv=cv))
    assert result.score == pytest.approx(expected)
    assert "pooled" in " ".join(result.notes)


def test_cohen_kappa_lower_bound_can_be_negative():
    noise = np.random.default_rng(0).permutation(Y)
    result = truefold.evaluate(
        LogisticRegression(), X, noise, metric=make_scorer(cohen_kappa_score), **OPTIONS
    )
    assert -1 < result.interval[0] < 0 < result.interval[1]


@pytest.mark.parametrize("as_frame", [True, False])
def test_scorer_receives_target_with_pandas_index(as_frame):
    index = pd.Index([f"order {number}" for number in range(len(X))])
    y, price = pd.Series(X[:, 0] + Y, index), pd.Series(np.arange(len(X)) % 7 + 1.0, index)
    features = pd.DataFrame(X, index) if as_frame else X
    scorer = make_scorer(
        lambda y_true, y_pred: ((y_true - y_pred).abs() * price.loc[y_true.index]).mean(),
        greater_is_better=False,
    )
    result = truefold.evaluate(Ridge(), features, y, cv=CV, metric=scorer, **OPTIONS)
    assert result.fold_scores == pytest.approx(cross_val_score(Ridge(), features, y, cv=CV, scoring=scorer))
    assert result.baseline < result.score
