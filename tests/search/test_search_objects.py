"""A search object's splitter, scoring and positive label have the same effect as in scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import model_selection as ms
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import check_scoring, f1_score, make_scorer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import truefold

OPTIONS = {"checks": False, "n_jobs": 1}
ROW_COUNT = 240
WALKS = np.random.default_rng(3).normal(size=(ROW_COUNT, 4)).cumsum(axis=0)
X, Y = WALKS[:, :3], WALKS[:, 3]  # The target is independent of the features.
GROUPS = np.arange(ROW_COUNT) // 20
GRID = {"n_neighbors": [1, 4, 15]}
INNER = ms.KFold(2)
SHUFFLED = ms.KFold(3, shuffle=True, random_state=1)
X_BINARY, Y_BINARY = make_classification(200, 5, weights=[0.75], flip_y=0.15, random_state=2)
CLASS_WEIGHTS = {"class_weight": [None, "balanced"], "C": [0.01, 1]}


class InterleavedBlocks:
    """A custom splitter that tests on every third block of ten rows."""

    def split(self, X, y=None, groups=None):
        fold_indices = np.arange(len(X)) // 10 % 3
        return ((np.flatnonzero(fold_indices != k), np.flatnonzero(fold_indices == k)) for k in range(3))

    def get_n_splits(self, X=None, y=None, groups=None):
        return 3


def make_search(cv):
    return ms.GridSearchCV(KNeighborsRegressor(), GRID, cv=cv, scoring="r2")


def list_test_rows(folds):
    return [test.tolist() for _, test in folds]


@pytest.mark.parametrize(
    "cv", [ms.TimeSeriesSplit(3), ms.TimeSeriesSplit(2, gap=5, max_train_size=70), InterleavedBlocks()]
)
def test_splitter_is_used_for_inner_and_outer_cv(cv):
    result = truefold.evaluate(make_search(cv), X, Y, **OPTIONS)
    expected = ms.cross_validate(make_search(cv), X, Y, cv=cv, return_estimator=True)
    assert result.fold_scores == pytest.approx(expected["test_score"])
    assert list(result.fold_params) == [search.best_params_ for search in expected["estimator"]]
    assert result.best_params == make_search(cv).fit(X, Y).best_params_


@pytest.mark.parametrize(
    "cv", [ms.GroupKFold(3), ms.LeaveOneGroupOut(), ms.GroupShuffleSplit(3, random_state=0)]
)
def test_group_splitter_is_used_for_inner_and_outer_cv_and_requires_groups(cv):
    result = truefold.evaluate(make_search(cv), X, Y, groups=GROUPS, **OPTIONS)
    with sklearn.config_context(enable_metadata_routing=True):
        expected = ms.cross_val_score(make_search(cv), X, Y, cv=cv, params={"groups": GROUPS})
    assert result.fold_scores == pytest.approx(expected)
    for cv_argument in (None, 3, SHUFFLED):
        with pytest.raises(truefold.InputError, match=f"{type(cv).__name__} needs each row's group"):
            truefold.evaluate(make_search(cv), X, Y, cv=cv_argument, **OPTIONS)


def test_group_kfold_with_one_group_per_fold_matches_leave_one_group_out():
    groups = np.arange(ROW_COUNT) // 60
    result = truefold.evaluate(make_search(ms.GroupKFold(4)), X, Y, groups=groups, **OPTIONS)
    expected = truefold.evaluate(make_search(ms.LeaveOneGroupOut()), X, Y, groups=groups, **OPTIONS)
    assert sorted(result.fold_scores) == pytest.approx(sorted(expected.fold_scores))


@pytest.mark.parametrize("convert", [lambda cv: cv, lambda cv: list(cv.split()), lambda cv: cv.split()])
def test_predefined_indices_are_used_for_inner_and_outer_cv(convert):
    fold_indices = np.arange(ROW_COUNT) // 60
    result = truefold.evaluate(make_search(convert(ms.PredefinedSplit(fold_indices))), X, Y, **OPTIONS)
    expected = [
        make_search(ms.PredefinedSplit(fold_indices[train])).fit(X[train], Y[train]).score(X[test], Y[test])
        for train, test in ms.PredefinedSplit(fold_indices).split()
    ]
    assert result.fold_scores == pytest.approx(expected)


def test_single_predefined_fold_is_used_for_testing_and_final_search():
    search = make_search(ms.PredefinedSplit(np.where(np.arange(ROW_COUNT) < 180, -1, 0)))
    result = truefold.evaluate(search, X, Y, **OPTIONS)
    assert list_test_rows(result.folds) == [list(range(180, ROW_COUNT))]
    assert result.best_params == search.fit(X, Y).best_params_


def test_predefined_split_length_must_match_row_count():
    with pytest.raises(truefold.InputError, match=r"90 entries.*240 rows"):
        truefold.evaluate(Ridge(), X, Y, cv=ms.PredefinedSplit(np.arange(90) % 3), **OPTIONS)


def test_notes_report_count_of_rows_outside_all_folds():
    pairs = list(ms.KFold(3).split(X[:90]))
    assert "150 rows" in " ".join(truefold.evaluate(Ridge(), X, Y, cv=pairs, **OPTIONS).notes)


@pytest.mark.parametrize(
    "arguments", [{"cv": 4}, {"cv": "holdout"}, {"inner_cv": 2}, {"time": np.arange(ROW_COUNT) // 7}]
)
def test_time_order_and_gap_are_preserved_with_cv_or_time_arguments(arguments):
    search = ms.GridSearchCV(Ridge(), {"alpha": [1, 100]}, cv=ms.TimeSeriesSplit(3, gap=9))
    result = truefold.evaluate(search, X, Y, **arguments, **OPTIONS)
    assert len(result.folds) == {4: 4, "holdout": 1}.get(arguments.get("cv"), 3)
    assert all(train.max() + 9 < test.min() for train, test in result.folds)


def test_time_argument_overrides_row_order():
    time = np.arange(ROW_COUNT)[::-1]
    result = truefold.evaluate(make_search(ms.TimeSeriesSplit(3)), X, Y, time=time, **OPTIONS)
    assert all(time[train].max() < time[test].min() for train, test in result.folds)


@pytest.mark.parametrize("inner", [ms.TimeSeriesSplit(3), InterleavedBlocks()])
def test_explicit_cv_is_outer_and_search_splitter_is_inner_cv(inner):
    result = truefold.evaluate(make_search(inner), X, Y, cv=SHUFFLED, **OPTIONS)
    assert result.fold_scores == pytest.approx(ms.cross_val_score(make_search(inner), X, Y, cv=SHUFFLED))


@pytest.mark.parametrize(
    "model",
    [
        RidgeCV(cv=ms.TimeSeriesSplit(3)),
        make_pipeline(StandardScaler(), make_search(ms.TimeSeriesSplit(3))),
    ],
)
def test_splitter_of_nested_search_is_used_for_outer_cv(model):
    result = truefold.evaluate(model, X, Y, **OPTIONS)
    assert list_test_rows(result.folds) == list_test_rows(ms.TimeSeriesSplit(3).split(X))


def test_fixed_indices_inside_the_model_are_rejected():
    model = make_pipeline(StandardScaler(), make_search(ms.PredefinedSplit(np.arange(ROW_COUNT) % 3)))
    with pytest.raises(truefold.InputError, match="PredefinedSplit as its cv"):
        truefold.evaluate(model, X, Y, **OPTIONS)


def test_compare_shares_the_splitter_or_rejects_conflicting_ones():
    models = {"search": make_search(ms.TimeSeriesSplit(3)), "ridge": Ridge()}
    for result in truefold.compare(models, X, Y, **OPTIONS).results.values():
        assert list_test_rows(result.folds) == list_test_rows(ms.TimeSeriesSplit(3).split(X))
    with pytest.raises(truefold.InputError, match="pass one as cv"):
        truefold.compare(models | {"other": make_search(InterleavedBlocks())}, X, Y, **OPTIONS)


@pytest.mark.parametrize("scoring", ["recall", "precision", None])
@pytest.mark.parametrize("metric", ["accuracy", "roc_auc"])
def test_search_scoring_is_used_for_tuning_regardless_of_metric(scoring, metric):
    search = ms.GridSearchCV(LogisticRegression(), CLASS_WEIGHTS, scoring=scoring, cv=INNER)
    result = truefold.evaluate(
        search, X_BINARY, Y_BINARY, cv=SHUFFLED, metric=metric, inner_cv=INNER, **OPTIONS
    )
    expected = ms.cross_val_score(search, X_BINARY, Y_BINARY, cv=SHUFFLED, scoring=metric)
    assert result.fold_scores == pytest.approx(expected)
    assert result.best_params == search.fit(X_BINARY, Y_BINARY).best_params_


@pytest.mark.parametrize("scoring", ["f1", "recall", "average_precision", "jaccard"])
def test_scoring_uses_scikit_learn_default_pos_label(scoring):
    y = Y_BINARY + 1  # The rarer class is 2.
    search = ms.GridSearchCV(LogisticRegression(), CLASS_WEIGHTS, scoring=scoring, cv=INNER)
    result = truefold.evaluate(search, X_BINARY, y, cv=SHUFFLED, inner_cv=INNER, **OPTIONS)
    assert result.positive == 1
    assert result.fold_scores == pytest.approx(ms.cross_val_score(search, X_BINARY, y, cv=SHUFFLED))


def test_positive_argument_affects_reported_score_but_not_tuning():
    y = Y_BINARY + 1
    search = ms.GridSearchCV(LogisticRegression(), CLASS_WEIGHTS, scoring="f1", cv=INNER)
    result = truefold.evaluate(search, X_BINARY, y, cv=SHUFFLED, positive=2, inner_cv=INNER, **OPTIONS)
    scorer = make_scorer(f1_score, pos_label=2)
    assert result.fold_scores == pytest.approx(
        ms.cross_val_score(search, X_BINARY, y, cv=SHUFFLED, scoring=scorer)
    )


def compute_two_scores(model, X, y):
    return {"bias": -abs(np.mean(y - model.predict(X))), "r2": model.score(X, y)}


def compute_two_scores_of_coefficients(model, X, y):
    return {"size": -np.abs(model.coef_).sum(), "r2": model.score(X, y)}


@pytest.mark.parametrize(
    "scoring",
    [compute_two_scores, compute_two_scores_of_coefficients, check_scoring(scoring=["neg_max_error", "r2"])],
)
def test_scoring_may_return_a_dict(scoring):
    search = ms.GridSearchCV(Ridge(), {"alpha": [1, 1e4]}, scoring=scoring, refit="r2", cv=INNER)
    result = truefold.evaluate(search, pd.DataFrame(X), Y, cv=SHUFFLED, inner_cv=INNER, **OPTIONS)
    assert result.metric == "r2"
    assert result.fold_scores == pytest.approx(ms.cross_val_score(search, X, Y, cv=SHUFFLED, scoring="r2"))


def test_metric_may_return_a_dict():
    result = truefold.evaluate(Ridge(), X, Y, cv=SHUFFLED, metric=compute_two_scores, **OPTIONS)
    expected = ms.cross_validate(Ridge(), X, Y, cv=SHUFFLED, scoring=compute_two_scores)
    for name in ("bias", "r2"):
        assert result.metrics[name].fold_scores == pytest.approx(expected[f"test_{name}"])
