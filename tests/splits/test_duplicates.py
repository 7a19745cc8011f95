"""Every row is scored, with equal rows in one fold, unless the repeats are evidence of oversampling."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from synthetic_data import get_finding_codes, make_classification_data, make_regression_data

import truefold

FAST = {"cv": 3, "checks": False, "n_jobs": 1}


def make_table(row_count=300, shares=(0.8, 0.2), seed=0):
    X, y = make_classification_data(row_count, seed, labels=range(len(shares)), shares=shares)
    return X.assign(y=y)


def repeat_classes(table, factors):
    """Repeat each row of class i `factors[i]` times."""
    return table.loc[table.index.repeat(np.take(factors, table["y"]))].reset_index(drop=True)


def make_panel(machine_count=150):
    """Return monthly panel data of `machine_count` machines with constant features, up to each failure."""
    rng = np.random.default_rng(0)
    machines = make_regression_data(machine_count)[0].assign(lifetime=rng.geometric(0.02, machine_count))
    table = machines.merge(pd.DataFrame({"month": np.arange(1, 13)}), how="cross").query("month <= lifetime")
    return table.assign(y=(table["month"] == table.pop("lifetime")).astype(int)).reset_index(drop=True)


def get_scored_rows(result):
    return sorted(result.predictions["row"])


def get_interval_width(result):
    return result.interval[1] - result.interval[0]


def make_split(table, directory, **options):
    """Return the split and its test rows, with the true target found by a join on the features."""
    split = truefold.split(table, directory, target="y", **options)
    test = pd.read_parquet(split.files["test"])
    return split, test.merge(table.drop_duplicates(list(test.columns)), how="left")


@pytest.mark.parametrize(
    ("shares", "factors", "oversampled_classes"),
    [
        ((0.8, 0.2), (1, 4), [1]),
        ((0.8, 0.2), (1, 2), [1]),
        ((0.6, 0.4), (1, 2), [1]),
        ((0.6, 0.38, 0.02), (1, 2, 30), [1, 2]),
        ((0.8, 0.2), (2, 8), [1]),
        ((0.8, 0.2), (3, 3), []),
        ((0.8, 0.2), (6, 1), []),
        ((0.55, 0.45), (1, 9), []),  # far beyond any class balance
    ],
)
def test_only_oversampled_classes_are_deduplicated_for_scoring(shares, factors, oversampled_classes):
    table = repeat_classes(make_table(shares=shares), factors)
    result = truefold.evaluate(GaussianNB(), table, "y", metric="accuracy", **FAST)
    is_copy = table.duplicated() & table["y"].isin(oversampled_classes)
    assert get_scored_rows(result) == list(table.index[~is_copy])
    assert all(not set(table["a"][train]) & set(table["a"][test]) for train, test in result.folds)
    (message,) = (finding.message for finding in result.findings if finding.code == "duplicates")
    assert ("oversampling" in message) == bool(oversampled_classes)


def test_few_minority_class_duplicates_are_not_excluded_from_scoring():
    table = make_table()
    table = pd.concat([table, table[table["y"] == 1][:4]], ignore_index=True)
    assert len(truefold.evaluate(GaussianNB(), table, "y", **FAST).predictions) == 304


@pytest.mark.parametrize("role", ["time", "groups"])
def test_rows_that_differ_in_time_or_group_are_not_duplicates(role):
    table = repeat_classes(make_table(), (1, 4))
    key = np.random.default_rng(0).permutation(len(table))
    result = truefold.evaluate(GaussianNB(), table, "y", **{role: key}, **FAST)
    splitter = truefold.WalkForward(3, time=key) if role == "time" else truefold.KFold(3)
    expected = splitter.split(table, table["y"], key if role == "groups" else None)
    for actual_fold, expected_fold in zip(result.folds, expected, strict=True):
        assert all(map(np.array_equal, actual_fold, expected_fold))
    assert "duplicates" not in get_finding_codes(result)


def test_panel_data_is_scored_on_all_test_period_rows(tmp_path):
    table = make_panel()
    result = truefold.evaluate(GaussianNB(), table, "y", time="month", **FAST)
    first_month = table["month"][get_scored_rows(result)].min()
    assert get_scored_rows(result) == list(table.index[table["month"] >= first_month])
    split, test = make_split(table, tmp_path, time="month")
    evaluation = truefold.test(split, predictions=np.zeros(len(test), int), metric="accuracy")
    assert evaluation.rows == len(test)
    assert evaluation.score == pytest.approx(1 - table["y"][table["month"] >= test["month"].min()].mean())


def test_panel_data_without_time_column_is_scored_on_all_rows():
    table = make_panel().drop(columns="month")
    result = truefold.evaluate(GaussianNB(), table, "y", **FAST)
    assert len(result.predictions) == len(table) and "duplicates" in get_finding_codes(result)


def test_audit_reports_no_duplicates_in_panel_data():
    table = make_panel()
    audit = truefold.audit(table[table["month"] < 9], "y", time="month", test=table[table["month"] >= 9])
    assert not {"duplicates", "near-duplicates"} & set(get_finding_codes(audit))


def test_repeating_every_row_does_not_narrow_the_interval():
    X, y = make_regression_data(200)
    rows = np.repeat(np.arange(200), 6)
    once = truefold.evaluate(LinearRegression(), X, y, metric="mae", **FAST)
    repeated = truefold.evaluate(LinearRegression(), X.iloc[rows], y[rows], metric="mae", **FAST)
    assert len(repeated.predictions) == 1200
    assert repeated.score == pytest.approx(once.score)
    assert get_interval_width(repeated) == pytest.approx(get_interval_width(once), rel=0.05)


@pytest.mark.parametrize("weighting", ["copied", "per row", "compensating"])
def test_oversampled_rows_are_deduplicated_only_if_weights_are_copied(weighting):
    table = repeat_classes(make_table(), (1, 4))
    weights = {
        "copied": 1 + table["b"].abs(),
        "per row": np.random.default_rng(0).uniform(1, 2, len(table)),
        "compensating": np.where(table["y"], 0.25, 1),
    }[weighting]
    result = truefold.evaluate(GaussianNB(), table, "y", sample_weight=weights, **FAST)
    assert len(result.predictions) == (300 if weighting == "copied" else len(table))
    assert all(not set(table["a"][train]) & set(table["a"][test]) for train, test in result.folds)


def test_corrected_result_scores_all_rows_if_not_oversampled():
    table = repeat_classes(make_table(150, (0.6, 0.4)), (3, 3))
    result = truefold.evaluate(KNeighborsClassifier(1), table, "y", cv=truefold.KFold(3), n_jobs=1)
    assert result.remedied.score < result.score - 0.1
    assert len(result.remedied.predictions) == len(table)


@settings(max_examples=10)
@given(
    st.sampled_from([(1, 1), (1, 4), (3, 3), (4, 1)]), st.booleans(), st.integers(0, 9), st.integers(0, 999)
)
def test_every_row_is_scored_or_reported_as_excluded(
    tmp_path_factory, factors, is_grouped, missing_count, seed
):
    distinct = make_table(200, seed=seed).assign(site=np.arange(200) % 40)
    table = repeat_classes(distinct, factors).sample(frac=1, random_state=seed, ignore_index=True)
    table["y"] = table["y"].mask(table["a"].isin(distinct["a"][:missing_count]))
    options = {"groups": "site" if is_grouped else None, "seed": seed}

    def get_scored_mask(rows):
        return rows["y"].notna() & ~(rows.duplicated() & (factors == (1, 4)))

    result = truefold.evaluate(GaussianNB(), table, "y", **options, **FAST)
    assert get_scored_rows(result) == list(table.index[get_scored_mask(table)])
    explanations = " ".join([*result.notes, *(finding.message for finding in result.findings)])
    missing_row_count = table["y"].isna().sum()
    copy_count = len(table) - missing_row_count - len(result.predictions)
    assert not missing_row_count or f"Left out {missing_row_count} row" in explanations
    assert not copy_count or f"{copy_count} copies were not scored" in explanations

    split, test = make_split(table, tmp_path_factory.mktemp("parts"), **options)
    predictions, is_scored = (test["a"] > 0).astype(int), get_scored_mask(test)
    evaluation = truefold.test(split, predictions=predictions, metric="accuracy")
    assert sum(split.rows.values()) == len(table) and evaluation.rows == is_scored.sum()
    assert evaluation.score == pytest.approx(
        metrics.accuracy_score(test["y"][is_scored], predictions[is_scored])
    )
    assert is_scored.all() or f"Not scored: {(~is_scored).sum()} row" in " ".join(evaluation.notes)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("design", ["groups", "irrelevant groups", "time", "duplicates"])
def test_split_margin_approximates_holdout_interval_half_width(tmp_path, design, task):
    rng, unit = np.random.default_rng(1), np.repeat(np.arange(150), 20)
    source = np.arange(len(unit)) if design == "irrelevant groups" else unit
    x, noise = rng.normal(size=(2, len(unit)))[:, source]
    table = pd.DataFrame({"x": x, "unit": unit, "y": 0.3 * x + noise})
    if design != "duplicates":
        table["x"] += rng.normal(scale=0.1, size=len(table))
    if task == "classification":
        table["y"] = (table["y"] > 0).astype(int)
    roles = {"time": {"time": "unit"}, "duplicates": {}}.get(design, {"groups": "unit"})
    split = truefold.split(table, tmp_path, target="y", **roles)
    train, test = (pd.read_parquet(split.files[part]) for part in ("train", "test"))
    if task == "classification":
        probability = LogisticRegression().fit(train[["x"]], train["y"]).predict_proba(test[["x"]])[:, 1]
        predictions = pd.DataFrame({"prediction": probability.round().astype(int), "proba_1": probability})
    else:
        predictions = LinearRegression().fit(train[["x"]], train["y"]).predict(test[["x"]])
    evaluation = truefold.test(split, predictions=predictions)
    half_width = get_interval_width(evaluation) / 2 / (evaluation.score if task == "regression" else 1)
    assert 0.6 < split.margin.size / half_width < 1.6


def test_groups_of_a_crossed_design_are_not_merged(tmp_path):
    table = make_table(40).merge(pd.DataFrame({"site": np.arange(10)}), how="cross")
    assert truefold.split(table, tmp_path, target="y", groups="site").rows["test"] == 80


def test_too_few_groups_for_an_interval_are_reported():
    result = truefold.evaluate(GaussianNB(), make_table(), "y", groups=np.arange(300) % 4, **FAST)
    assert any("4 groups: too few for a useful interval" in finding.message for finding in result.findings)


@pytest.fixture
def legacy_directory(tmp_path):
    """A split with 12 of its 37 test rows sealed, and one test-set evaluation of all-"no" predictions."""
    return shutil.copytree(Path(__file__).parents[1] / "samples" / "split-format1-panel", tmp_path / "parts")


def test_legacy_split_scores_all_rows_and_preserves_evaluation_count(legacy_directory):
    predictions = ["no"] * 37
    evaluation = truefold.test(legacy_directory, predictions=predictions)
    assert (evaluation.rows, evaluation.looks) == (37, 1)
    assert evaluation.score == evaluation.baseline == pytest.approx(35 / 37)
    assert truefold.test(legacy_directory, predictions=["no"] * 54, validation=True).rows == 54
    predictions[6] = "yes"
    assert truefold.test(legacy_directory, predictions=predictions).looks == 2
    predictions[0] = "yes"  # a row that the legacy format excluded
    assert truefold.test(legacy_directory, predictions=predictions).looks == 3


def test_a_legacy_split_that_cannot_be_restored_is_rejected(legacy_directory):
    (legacy_directory / "train.csv").unlink()
    with pytest.raises(truefold.InputError, match=r"excluded 25 rows .* Cannot read .*train\.csv"):
        truefold.test(legacy_directory, predictions=["no"] * 37)
