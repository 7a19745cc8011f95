"""Ordinary inputs on which plain cross-validation fails, or is silently wrong."""

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn import metrics
from sklearn import model_selection as sk
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor
from synthetic_data import (
    get_finding_codes,
    make_classification_data,
    make_grouped_data,
    make_regression_data,
)
from xgboost import XGBClassifier

from truefold import InputError, KFold, evaluate

LOGISTIC, NEAREST = LogisticRegression(), KNeighborsClassifier(1)
CS, KS = {"C": [0.1, 1]}, {"n_neighbors": [1, 3]}


def test_missing_value_error_includes_column_and_fold():
    X, y = make_classification_data()
    X.loc[7, "b"] = np.nan
    with pytest.raises(InputError, match=r"fold \d.*column 'b'.*row 7"):
        evaluate(LOGISTIC, X, y)


@pytest.mark.parametrize("scorer", [lambda model, X, y: 1 / 0, lambda model, X, y: np.nan])
def test_search_raises_if_the_scorer_fails(scorer):
    with pytest.raises(InputError, match=r"metric.*fold"):
        evaluate(LOGISTIC, *make_classification_data(), search=CS, metric=scorer)


@pytest.mark.parametrize("rare", [1, 2])
def test_probabilities_are_aligned_to_all_classes(rare):
    X, y = make_classification_data(labels=(0, 2))
    y[:rare] = 1
    result = evaluate(LOGISTIC, X, y, search=CS, metric="log_loss", cv=5)
    table = result.predictions
    assert result.score == pytest.approx(metrics.log_loss(y, table[["proba_0", "proba_1", "proba_2"]]))
    assert "small-sample" in get_finding_codes(result)


@pytest.mark.parametrize("labels", [("cat", "dog", "eel"), (0, 1, 2), (1, 2, 3)])
def test_xgboost_supports_arbitrary_labels_and_class_missing_from_fold(labels):
    X, y = make_classification_data(labels=labels[::2])
    y[0] = labels[1]
    result = evaluate(XGBClassifier(n_estimators=3, n_jobs=1), X, y, cv=3)
    assert result.score > 0.65
    assert (result.model.predict(X) == y).mean() > 0.8


def test_singleton_category_raises_for_one_hot_encoder_but_not_preset():
    X, y = make_classification_data()
    X = pd.DataFrame({"town": ["Oslo", *np.where(X["a"][1:] > 0, "Rome", "Bern")], "b": X["b"].round()})
    with pytest.raises(InputError, match=r"'town'.*'Oslo'"):
        evaluate(make_pipeline(OneHotEncoder(), LOGISTIC), X[["town"]], y)
    assert evaluate("linear", X, y, cv=3).score > 0.65


@pytest.mark.parametrize(
    ("cv", "inner_cv"), [(sk.GroupKFold(5), sk.GroupKFold(3)), (sk.GroupKFold(5), 3), (5, 3), (None, None)]
)
def test_groups_are_used_for_inner_and_outer_cv(cv, inner_cv):
    X, y, groups = make_grouped_data()
    result = evaluate(NEAREST, X, y, search=KS, groups=groups, cv=cv, inner_cv=inner_cv, metric="accuracy")
    assert max(result.score, result.tuning_score) < 0.75


def test_early_stopping_split_that_ignores_groups_is_reported():
    X, y, groups = make_grouped_data()
    model = GradientBoostingClassifier(n_iter_no_change=2, n_estimators=3)
    assert "shared-groups" in get_finding_codes(evaluate(model, X, y, groups=groups, cv=2))
    preset = evaluate("boosting", X, y, groups=groups, cv=2, search={})
    assert not any(value for name, value in preset.model.get_params().items() if "early_stopping" in name)


def test_each_fold_has_one_group_when_group_count_equals_fold_count():
    groups = np.repeat([0, 1, 2, 3], [1, 2, 2, 4])
    X, y = make_regression_data(9)[0], list("BAABBABBB")
    with pytest.raises(InputError, match="fold"):
        evaluate(NEAREST, X, y, groups=groups, cv=[(np.arange(9), [])], metric="accuracy")
    result = evaluate(NEAREST, X, y, groups=groups, cv=4, metric="accuracy")
    assert sorted(len(test) for _, test in result.folds) == [1, 2, 2, 4]


def test_error_suggests_two_folds_when_two_groups_contain_positives():
    groups = np.arange(100) // 10
    y = (groups < 2) & (np.arange(100) % 2 == 0)
    with pytest.raises(InputError, match="2 folds would work"):
        evaluate(LOGISTIC, make_regression_data()[0], y, groups=groups, cv=5)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_sample_weight_is_used_for_fitting_selection_and_scoring(in_pipeline):
    y = np.arange(100) % 2
    model = (
        make_pipeline(StandardScaler(), DummyClassifier(constant=0))
        if in_pipeline
        else DummyClassifier(constant=0)
    )
    grid = {"dummyclassifier__strategy" if in_pipeline else "strategy": ["constant", "most_frequent"]}
    result = evaluate(
        model, make_regression_data()[0], y, search=grid, sample_weight=1 + 8 * y, metric="accuracy"
    )
    assert (result.score, result.tuning_score, result.baseline) == pytest.approx((0.9, 0.9, 0.9))


def test_sorted_rows_are_shuffled():
    X = make_regression_data()[0].sort_values("a")
    assert evaluate(DecisionTreeRegressor(), X, X["a"] * 2, metric="r2").score > 0.9


def test_differing_indexes_are_rejected():
    X, y = make_regression_data()
    with pytest.raises(InputError, match="index"):
        evaluate(Ridge(), X, pd.Series(y).sample(frac=1, random_state=0))


@pytest.mark.parametrize("metric", ["f1", "average_precision", "neg_brier_score"])
def test_string_labels_match_integer_label_scores(metric):
    X, y = make_classification_data(shares=[0.3, 0.7])
    result = evaluate(LOGISTIC, X, np.where(y, "yes", "no"), metric=metric, cv=3)
    assert result.positive == "yes"
    assert result.fold_scores == pytest.approx(
        sk.cross_val_score(LOGISTIC, X, y, scoring=metric, cv=result.folds)
    )


@pytest.mark.parametrize(
    ("common", "rare", "requested", "positive"),
    [
        (1, 2, None, 2),
        (2, 1, None, 1),
        (1, 2, 1, 1),
        (1, 0, None, 1),
        (True, False, None, True),
        (1, 2, "1", 1),
    ],
)
def test_positive_class_is_inferred_or_set_explicitly(common, rare, requested, positive):
    X, y = make_classification_data(labels=(common, rare), shares=[0.8, 0.2])
    result = evaluate(LOGISTIC, X, y, metric="f1", positive=requested, cv=3)
    assert result.positive == positive
    assert result.score == pytest.approx(
        metrics.f1_score(y, result.predictions["prediction"], pos_label=positive)
    )


@pytest.mark.parametrize("order", [1, -1])
def test_time_splits_do_not_separate_rows_with_equal_dates(order):
    dates = pd.date_range("2024-01-01", periods=15).repeat(7)[::order]
    result = evaluate(Ridge(), *make_regression_data(105), time=dates)
    assert all(dates[train].max() < dates[test].min() for train, test in result.folds)
    with pytest.raises(InputError, match="earlier"):
        evaluate(Ridge(), *make_regression_data(105), time=dates, cv=sk.TimeSeriesSplit())


@pytest.mark.parametrize("options", [{"time": np.arange(100)}, {"cv": KFold(3, repeats=2)}])
def test_predictions_match_manual_fits_for_time_and_repeated_splits(options):
    X, y = make_regression_data()
    result = evaluate(Ridge(), X, y, **options)
    assert result.predictions["repeat"].nunique() == (2 if "cv" in options else 1)
    for fold_index, (train, test) in enumerate(result.folds):
        fold_predictions = result.predictions.query(f"fold == {fold_index}")
        assert list(fold_predictions["row"]) == list(test)
        assert list(fold_predictions["prediction"]) == pytest.approx(
            Ridge().fit(X.iloc[train], y[train]).predict(X.iloc[test])
        )


def test_a_precomputed_kernel_is_sliced_on_both_axes():
    X, y = make_classification_data()
    kernel = X.to_numpy() @ X.to_numpy().T
    result = evaluate(SVC(kernel="precomputed"), kernel, y, search=CS, cv=3)
    assert result.fold_scores == pytest.approx(
        evaluate(SVC(kernel="linear"), X, y, search=CS, cv=3).fold_scores
    )
    with pytest.raises(InputError, match="one value for each row"):
        evaluate(MultiOutputClassifier(SVC(kernel="precomputed")), kernel, np.column_stack([y, y]))


def test_sparse_features_stay_sparse():
    class SparseOnly(LogisticRegression):
        def fit(self, X, y):
            assert sparse.issparse(X)
            return super().fit(X, y)

    X, y = make_classification_data()
    assert evaluate(SparseOnly(), sparse.coo_matrix(X), y, cv=3).score > 0.8


def test_split_generator_is_consumed_once():
    X, y = make_classification_data()
    splits = sk.KFold(3).split(X)
    assert len(evaluate(LOGISTIC, X, y, search=CS, cv=splits).fold_scores) == 3
    with pytest.raises(InputError, match="only once"):
        evaluate(LOGISTIC, X, y, cv=splits)


@pytest.mark.parametrize("container", [list, iter])
def test_inner_cv_rejects_explicit_indices(container):
    X, y = make_classification_data()
    with pytest.raises(InputError, match="inner_cv must be"):
        evaluate(LOGISTIC, X, y, search=CS, inner_cv=container(sk.KFold(3).split(X)))


def test_train_test_overlap_is_rejected():
    with pytest.raises(InputError, match="overlap"):
        evaluate(NEAREST, *make_classification_data(), cv=[(np.arange(100), np.arange(20))])


@pytest.mark.filterwarnings("ignore:The argument .eval_set. is deprecated")
def test_early_stopping_validates_on_training_rows_only():
    fits = []

    class RecordingClassifier(LGBMClassifier):
        def fit(self, X, y, eval_set=None):
            fits.append({*X.index, *eval_set[0][0].index})
            assert not set(X.index) & set(eval_set[0][0].index)
            return super().fit(X, y, eval_set=eval_set)

    X, y = make_classification_data(150)
    options = {"n_estimators": 10, "early_stopping_rounds": 2, "verbose": -1, "n_jobs": 1}
    result = evaluate(RecordingClassifier(**options), X, y, cv=3, n_jobs=1, checks=False)
    assert fits[:3] == [set(train) for train, _ in result.folds]
    with pytest.raises(InputError, match="eval_set"):
        evaluate(LGBMClassifier(eval_set=[(X, y)], **options), X, y)


def test_leave_one_out_pools_or_rejects_the_metric():
    X, y = make_classification_data(40)
    result = evaluate(GaussianNB(), X, y, cv="loo", metric="f1")
    pooled = sk.cross_val_predict(GaussianNB(), X, y, cv=sk.LeaveOneOut())
    assert result.score == pytest.approx(metrics.f1_score(y, pooled))
    assert "pooled" in str(result)
    with pytest.raises(InputError, match="one row"):
        evaluate(GaussianNB(), X, y, cv="loo", metric="roc_auc")
    X, y = make_regression_data(40)
    pooled = sk.cross_val_predict(Ridge(), X, y, cv=sk.LeaveOneOut())
    assert evaluate(Ridge(), X, y, cv="loo", metric="r2").score == pytest.approx(metrics.r2_score(y, pooled))


def test_smote_error_includes_minority_class_row_count():
    model, grid = make_sampling_pipeline(SMOTE(), LOGISTIC), {"logisticregression__C": [0.1, 1]}
    with pytest.raises(InputError, match=r"inner fold.*smallest class, 1, has [45] training rows"):
        evaluate(model, *make_classification_data(shares=[0.92, 0.08]), search=grid, cv=5, inner_cv=3)


def test_smote_with_weights_is_rejected():
    with pytest.raises(InputError, match="weights or resampling"):
        evaluate(
            make_sampling_pipeline(SMOTE(), LOGISTIC), *make_classification_data(), sample_weight=np.ones(100)
        )


def test_resampling_is_applied_within_each_fold():
    X, y = np.random.default_rng(0).normal(size=(200, 10)), np.arange(200) < 20
    leaky = sk.cross_val_score(
        KNeighborsClassifier(), *SMOTE(random_state=0).fit_resample(X, y), scoring="roc_auc"
    )
    assert (
        evaluate(make_sampling_pipeline(SMOTE(), KNeighborsClassifier()), X, y, cv=5).score
        < 0.7
        < leaky.mean()
    )


def test_feature_selection_is_fitted_within_each_fold():
    X, y = np.random.default_rng(0).normal(size=(100, 2000)), np.arange(100) % 2
    leaky = sk.cross_val_score(LOGISTIC, SelectKBest(k=20).fit_transform(X, y), y).mean()
    assert (
        evaluate(make_pipeline(SelectKBest(k=20), LOGISTIC), X, y, cv=5, metric="accuracy").score
        < 0.68
        < leaky
    )


def test_losses_are_minimized():
    X, y = make_regression_data()
    grid = {"alpha": [1e4, 1]}
    assert evaluate(Ridge(), X, y, search=grid, metric="mse").best_params == {"alpha": 1}
    with pytest.raises(InputError, match="so it is a loss"):
        evaluate(Ridge(), X, y, search=grid, metric=metrics.make_scorer(metrics.mean_squared_error))
