"""The contract tests of all splitters, and the behavior of WalkForward."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import config_context
from sklearn import model_selection as sk
from sklearn.linear_model import LassoCV, Ridge
from sklearn.metrics import r2_score
from sklearn.naive_bayes import GaussianNB
from synthetic_data import make_classification_data, make_regression_data

import truefold
from truefold import Holdout, InputError, KFold, WalkForward, evaluate
from truefold.core.discovery import import_submodules
from truefold.splits.base import Splitter

SPLITTER_CLASSES = [
    member
    for module in import_submodules("truefold.splits.rules").values()
    for member in vars(module).values()
    if isinstance(member, type) and issubclass(member, Splitter) and member.__module__ == module.__name__
]
DAYS = pd.date_range("2024-01-01", periods=100)


def to_lists(folds):
    return [(list(train), list(test)) for train, test in folds]


@pytest.mark.parametrize("splitter_class", SPLITTER_CLASSES)
class TestEverySplitter:
    def test_class_is_exported_from_package(self, splitter_class):
        assert getattr(truefold, splitter_class.__name__) is splitter_class

    @given(size=st.integers(40, 90), seed=st.integers(0, 99), grouped=st.booleans())
    def test_folds_are_disjoint_and_deterministic(self, splitter_class, size, seed, grouped):
        X, y = make_classification_data(size, seed)
        groups = np.random.default_rng(seed).integers(15, size=size) if grouped else None
        folds = list(splitter_class().split(X, y, groups))
        assert len(folds) == splitter_class().get_n_splits(X, y, groups)
        assert to_lists(folds) == to_lists(pickle.loads(pickle.dumps(splitter_class())).split(X, y, groups))
        units = groups if grouped else np.arange(size)
        for train, test in folds:
            assert len(train) and len(test)
            assert not set(units[train]) & set(units[test])

    def test_mean_score_matches_grid_search_cv(self, splitter_class):
        X, y = make_regression_data(30)
        scoring = "neg_mean_absolute_error"
        search = sk.GridSearchCV(Ridge(), {"alpha": [1.0]}, cv=splitter_class(), scoring=scoring).fit(X, y)
        assert np.mean(
            evaluate(Ridge(), X, y, cv=splitter_class(), metric=scoring).fold_scores
        ) == pytest.approx(search.best_score_)

    def test_groups_are_passed_by_metadata_routing(self, splitter_class):
        (X, y), groups = make_regression_data(40), np.arange(40) // 4
        with config_context(enable_metadata_routing=True):
            run = sk.cross_validate(
                Ridge(), X, y, cv=splitter_class(), params={"groups": groups}, return_indices=True
            )
        assert to_lists(zip(*run["indices"].values(), strict=True)) == to_lists(
            splitter_class().split(X, y, groups)
        )

    def test_groups_length_mismatch_raises_input_error(self, splitter_class):
        with pytest.raises(InputError, match="groups"):
            list(splitter_class().split(*make_regression_data(40), groups=np.arange(30)))


@given(size=st.integers(30, 200), n_splits=st.integers(2, 10), seed=st.integers(0, 99))
def test_folds_partition_the_rows_and_balance_classes(size, n_splits, seed):
    X, y = make_classification_data(size, labels=("a", "b", "c"), shares=[0.6, 0.3, 0.1])
    tests = [test for _, test in KFold(n_splits, seed=seed).split(X, y)]
    assert sorted(np.concatenate(tests)) == list(range(size))
    assert np.ptp([len(test) for test in tests]) <= 1
    assert all(np.ptp([(y[test] == label).sum() for test in tests]) <= 1 for label in "abc")


@pytest.mark.parametrize(
    "cv", [sk.GroupKFold(3), sk.StratifiedGroupKFold(3), sk.LeaveOneGroupOut(), KFold(3)]
)
@pytest.mark.parametrize("dtype", [object, pd.CategoricalDtype(list("fedcba"))])
def test_evaluate_folds_match_group_splitter_output(cv, dtype):
    X, y = make_classification_data(60)
    groups = pd.Series(list("dbface") * 10, dtype=dtype)
    assert to_lists(evaluate(GaussianNB(), X, y, groups=groups, cv=cv).folds) == to_lists(
        cv.split(X, y, groups)
    )


@pytest.mark.parametrize("years", [4, 6])
def test_search_supports_few_distinct_time_values(years):
    time = np.arange(120) * years // 120
    result = evaluate(Ridge(), *make_regression_data(120), time=time, search={"alpha": [1, 9]})
    assert [set(time[test]) for _, test in result.folds] == [{year} for year in range(2, years)]


@pytest.mark.parametrize("options", [{"cv": WalkForward(5, gap=15)}, {"time": np.arange(120) // 10, "cv": 3}])
def test_internal_cv_uses_fewer_folds_when_rows_are_few(options):
    result = evaluate(LassoCV(alphas=5), *make_regression_data(120), **options)
    assert result.score < result.baseline


def test_r2_of_one_step_forecasts_is_pooled():
    result = evaluate(Ridge(), *make_regression_data(), cv=WalkForward(20, test_share=0.2), metric="r2")
    table = result.predictions
    assert result.score == pytest.approx(r2_score(table["truth"], table["prediction"]))


def test_time_accepts_index_name():
    X, y = make_regression_data()
    result = evaluate(Ridge(), X.set_axis(DAYS[::-1].rename("day")), y, time="day")
    assert all(train.min() > test.max() for train, test in result.folds)


def test_repeated_kfold_yields_distinct_test_sets():
    assert len({tuple(test) for _, test in KFold(3, repeats=2).split(DAYS)}) == 6


def test_holdout_is_stratified():
    X, y = make_classification_data(shares=[0.8, 0.2])
    ((_, test),) = Holdout(0.25).split(X, y)
    assert list(np.bincount(y[test])) == [20, 5]


@pytest.mark.parametrize("gap", [7, "7D", "7 days", "1w", pd.Timedelta(days=7), np.timedelta64(7, "D")])
def test_gap_separates_training_and_test_periods(gap):
    result = evaluate(Ridge(), *make_regression_data(), time=DAYS, gap=gap)
    assert to_lists(result.folds) == to_lists(WalkForward(time=DAYS, gap=gap).split(DAYS))
    assert all(train[0] == 0 and test[0] - train[-1] == 8 for train, test in result.folds)


@pytest.mark.parametrize("window", [10, "10D"])
def test_window_limits_training_set_to_most_recent_rows(window):
    for train, test in WalkForward(4, time=DAYS, window=window).split(DAYS):
        assert list(train) == list(range(test[0] - 10, test[0]))


def test_training_rows_with_outcome_end_in_test_period_are_purged():
    X, y = make_regression_data()
    X = X.assign(start=DAYS, end=DAYS + pd.to_timedelta(np.arange(100) % 9, "D"))
    result = evaluate(Ridge(), X, y, cv=WalkForward(3, time="start", outcome_end="end"))
    for train, test in result.folds:
        assert list(train) == list(np.flatnonzero(X["end"] < DAYS[test[0]]))
    assert list(result.model.feature_names_in_) == ["a", "b", "c"]


@pytest.mark.parametrize("groups", [np.arange(200) % 20, np.arange(200) // 7], ids=["panel", "arriving"])
def test_folds_with_groups_and_time_are_chronological_and_group_disjoint(groups):
    time = np.arange(200) // 20
    result = evaluate(Ridge(), *make_regression_data(200), groups=groups, time=time, search={"alpha": [1, 9]})
    assert len(result.folds) == 5
    for train, test in result.folds:
        assert time[train].max() < time[test].min()
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("inner_cv", [None, 2, "holdout"])
def test_gap_is_applied_to_inner_cv(inner_cv):
    distances = []

    class GapRecorder(Ridge):
        def fit(self, X, y):
            self.last_ = X.index.max()
            return super().fit(X, y)

        def predict(self, X):
            distances.append(X.index.min() - self.last_)
            return super().predict(X)

    options = {"time": DAYS, "gap": "4D", "cv": 2, "inner_cv": inner_cv, "n_jobs": 1, "checks": False}
    evaluate(GapRecorder(), *make_regression_data(), search={"alpha": [1, 2]}, **options)
    assert set(distances[:-1]) == {5}


@pytest.mark.parametrize(
    "make_splitter",
    [
        lambda: KFold(1),
        lambda: KFold(2.5),
        lambda: KFold(seed=-1),
        lambda: KFold(seed=None),
        lambda: Holdout(20),
        lambda: Holdout("0.2"),
        lambda: WalkForward(gap=-1),
        lambda: WalkForward(gap="soon"),
        lambda: WalkForward(gap="1M"),
        lambda: WalkForward(gap="3m"),
        lambda: list(WalkForward(gap="7D").split(DAYS)),
        lambda: list(WalkForward(outcome_end=DAYS).split(DAYS)),
        lambda: list(WalkForward(time=np.zeros(100)).split(DAYS)),
        lambda: list(KFold(101).split(DAYS)),
    ],
)
def test_invalid_splitter_arguments_raise_input_error(make_splitter):
    with pytest.raises(InputError):
        make_splitter()
