"""The checks inside `evaluate`: the corrected score is that of the user's own model without the leaks."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from imblearn.over_sampling import SMOTE
from leaky_tables import (
    add_duplicates,
    add_sorted_id,
    add_target_leak,
    get_severities,
    make_clean_table,
    make_drifting_table,
    make_grouped_table,
)
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import truefold

NUMERIC_COLUMNS = ["age", "spend", "calls", "tenure"]
CLEAN = make_clean_table(300)
LEAKY = add_target_leak(CLEAN)
X, Y = LEAKY.drop(columns=["plan", "churned"]), LEAKY["churned"]


def make_model(columns, model=None):
    return make_pipeline(make_column_transformer((StandardScaler(), columns)), model or LogisticRegression())


def evaluate(model, X, y="churned", **options):
    result = truefold.evaluate(model, X, y, **{"cv": 3, "n_jobs": 1} | options)
    assert not [note for note in result.notes if "not checked" in note]
    return result


@pytest.mark.parametrize(
    ("model", "features"),
    [
        (LogisticRegression(), X),
        (LogisticRegression(), X.to_numpy()),
        (LogisticRegression(), X.to_numpy().tolist()),
        (LogisticRegression(), X.set_axis(range(5), axis=1)),
        (LogisticRegression(), pl.from_pandas(X)),
        (LogisticRegression(), pa.Table.from_pandas(X)),
    ],
    ids=["pandas", "array", "lists", "numbered", "polars", "arrow"],
)
def test_non_pipeline_estimator_is_corrected_for_every_input_type(model, features):
    result = evaluate(model, features, Y.to_numpy())
    expected = cross_val_score(model, CLEAN[NUMERIC_COLUMNS], Y, cv=result.remedied.folds, scoring="roc_auc")
    assert (get_severities(result), result.score) == ({"target-leak": "error"}, 1)
    assert result.remedied.fold_scores == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("columns", [["age", "refund", "spend"], [0, 1, 2]], ids=["names", "positions"])
def test_corrected_pipeline_preserves_column_selection(columns):
    result = evaluate(make_model(columns), LEAKY)
    expected = cross_val_score(
        make_model(["age", "spend"]), CLEAN, Y, cv=result.remedied.folds, scoring="roc_auc"
    )
    assert result.remedied.fold_scores == pytest.approx(expected, abs=1e-3)
    model = result.without_errors.model
    with_leak = LEAKY.drop(columns="churned")
    assert (model.predict_proba(with_leak) == model.predict_proba(with_leak.drop(columns="refund"))).all()


def test_search_is_repeated_for_corrected_score():
    def make_search(columns):
        return GridSearchCV(
            make_model(columns, KNeighborsClassifier()), {"kneighborsclassifier__n_neighbors": [1, 25]}
        )

    result = evaluate(make_search(["refund", *NUMERIC_COLUMNS]), LEAKY)
    expected = evaluate(make_search(NUMERIC_COLUMNS), CLEAN, checks=False)
    assert result.remedied.score == pytest.approx(expected.score)
    assert result.remedied.best_params == expected.best_params != result.best_params


@pytest.mark.parametrize(
    "options",
    [
        {"metric": ["log_loss", "accuracy"]},
        {"metric": "neg_brier_score"},
        {"metric": make_scorer(f1_score, pos_label="yes")},
        {"metric": lambda model, X, y: np.mean(model.predict(X) == y)},
        {"sample_weight": np.arange(300) % 3},
        {"cv": "holdout"},
        {"cv": RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)},
        {"cv": ShuffleSplit(3, test_size=0.3, random_state=0)},
    ],
    ids=["list", "negated", "scorer", "function", "weights", "holdout", "repeats", "overlapping"],
)
def test_corrected_score_uses_same_metric_weights_and_cv(options):
    result = evaluate(make_model(["refund", "age"]), LEAKY, **options)
    expected = evaluate(make_model(["age"]), CLEAN, checks=False, **options)
    impact = result.findings[0].impact
    assert result.remedied.score == pytest.approx(expected.score, abs=1e-3)
    assert (impact.before, impact.after) == (result.score, result.remedied.score)
    assert impact.interval[0] < impact.before - impact.after < impact.interval[1]
    assert f"{result.remedied.score:.3f}"[:-1] in repr(result)


def test_leak_in_unused_column_has_note_severity():
    result = evaluate(make_model(NUMERIC_COLUMNS), LEAKY)
    assert (get_severities(result), result.remedied) == ({}, None)
    assert any(finding.columns == ("refund",) for finding in result.findings)


def test_allowed_column_is_not_reported():
    result = evaluate(LogisticRegression(), X, Y, allow=["refund"])
    assert result.remedied is None
    assert not any("refund" in finding.columns for finding in result.findings)


def test_mutually_masking_leaks_are_ablated_separately():
    result = evaluate(make_model(["ticket", "refund", *NUMERIC_COLUMNS]), add_sorted_id(LEAKY))
    assert get_severities(result) == {"id-leak": "warning", "target-leak": "error"}
    assert all(finding.impact.before > 0.95 for finding in result.findings[:2])
    assert result.remedied.score == pytest.approx(
        evaluate(make_model(NUMERIC_COLUMNS), CLEAN, checks=False).score, abs=0.03
    )


def test_duplicates_are_a_note_with_default_folds_and_an_error_with_explicit_cv():
    model, table = make_model(NUMERIC_COLUMNS, KNeighborsClassifier(1)), add_duplicates(CLEAN)
    prevented = evaluate(model, table)
    result = evaluate(model, table, cv=KFold(3, shuffle=True, random_state=0))
    assert (get_severities(prevented), get_severities(result)) == ({}, {"duplicates": "error"})
    assert result.remedied.score == pytest.approx(prevented.score, abs=0.05)


def test_synthetic_rows_are_excluded():
    original_rows = pd.concat([CLEAN[Y == "no"], CLEAN[Y == "yes"][:45]])
    features, y = SMOTE(random_state=0).fit_resample(original_rows[NUMERIC_COLUMNS], original_rows["churned"])
    result = evaluate(KNeighborsClassifier(3), features, y)
    assert get_severities(result) == {"near-duplicates": "error"}
    assert abs(result.remedied.to_dict()["rows"] - len(original_rows)) < 15


def make_grouped_folds(table):
    return list(GroupKFold(3).split(table, groups=table["visit"].str[3:7]))


def test_shared_groups_warn_unless_folds_are_group_disjoint():
    model, table = make_model(NUMERIC_COLUMNS, KNeighborsClassifier(3)), make_grouped_table()
    result = evaluate(model, table)
    groups = table["visit"].str[3:7].to_numpy()
    assert get_severities(result)["shared-groups"] == "warning"
    assert not any(set(groups[train]) & set(groups[test]) for train, test in result.remedied.folds)
    assert get_severities(evaluate(model, table, cv=make_grouped_folds(table))) == {}


def test_time_ordered_folds_give_no_warning():
    model = make_model(["price", "stock"], KNeighborsRegressor())
    assert "time-order" not in get_severities(
        evaluate(model, make_drifting_table(), "sales", cv=TimeSeriesSplit(3))
    )


def test_corrected_folds_preserve_time_order_of_cv():
    model = make_model(NUMERIC_COLUMNS, KNeighborsClassifier(1))
    result = evaluate(model, add_duplicates(CLEAN).sample(frac=1, random_state=0), cv=TimeSeriesSplit(3))
    assert get_severities(result)["duplicates"] == "error"
    assert all(train.max() < test.min() for train, test in result.remedied.folds)


def test_shuffled_folds_on_time_series_report_time_order_warning():
    result = evaluate(make_model(["price", "stock"], KNeighborsRegressor()), make_drifting_table(), "sales")
    assert get_severities(result)["time-order"] == "warning"
    assert all(train.max() < test.min() for train, test in result.remedied.folds)


@pytest.mark.parametrize(
    ("model", "features"),
    [
        (LogisticRegression(), X[["refund"]]),
        (QuadraticDiscriminantAnalysis(), X.assign(refund=X["refund"] + np.linspace(0, 1, 300))),
        (
            make_pipeline(CountVectorizer(), LogisticRegression()),
            [
                f"call {n} was about the bill and {'cancelled' if y == 'yes' else 'renewed'} it"
                for n, y in enumerate(Y)
            ],
        ),
    ],
    ids=["only column", "model rejects a constant", "texts"],
)
def test_fix_that_cannot_be_evaluated_is_reported(model, features):
    result = evaluate(model, features, Y)
    assert (result.remedied, result.without_errors) == (None, None)
    assert "target-leak" in get_severities(result)
    assert "no corrected score" in result.findings[0].message
    assert result.findings[0].fix_error in result.findings[0].message
    assert "Do not rely on this score" in repr(result)


def test_fix_for_array_input_uses_column_indices():
    leaky = evaluate(LogisticRegression(), X.to_numpy(), Y)
    assert "drop=[1]" in leaky.findings[0].fix
    fixed = evaluate(LogisticRegression(), X.to_numpy(), Y, drop=[1])
    assert fixed.remedied is None
    assert fixed.score == pytest.approx(leaky.remedied.score, abs=0.01)


def test_fixes_emit_no_warnings():
    with warnings.catch_warnings(action="error"):
        model = make_pipeline(SelectKBest(k=2), LogisticRegression())
        assert evaluate(model, X.assign(refund=X["refund"] + np.linspace(0, 1, 300)), Y).remedied


def test_checks_can_be_skipped():
    result = evaluate(LogisticRegression(), X, Y, checks=False)
    assert (result.findings, result.remedied) == ((), None)
