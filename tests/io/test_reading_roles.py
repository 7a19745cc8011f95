"""The target, group and time columns keep every distinct value, and its order."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import truefold
from truefold.core.errors import InputError
from truefold.io import read_table, to_times

MEASUREMENTS = [f"{number / 4}" for number in range(1, 100)]
MONTHS = pd.date_range("2019-01-01", periods=30, freq="MS")


@pytest.fixture(scope="module")
def write_column(tmp_path_factory):
    path = tmp_path_factory.mktemp("roles") / "table.csv"

    def write_column(cells):
        noise = np.random.default_rng(0).normal(size=len(cells))
        pd.DataFrame({"x": noise, "value": cells}).to_csv(path, index=False)
        return path

    return write_column


@pytest.fixture(scope="module")
def read_column(write_column):
    return lambda cells, **options: read_table(write_column(cells), **options).frame["value"]


@pytest.mark.parametrize(
    "cells",
    [
        ["1.1", "1.10", "1.2"] * 9,
        ["007", "7", "8"] * 9,
        [str(2**53), str(2**53 + 1)] * 9,
        ["0", "1", "2", ">2"] * 9,
        ["1", "2", "none"] * 9,
        ["AA"] * 30 + ["Aa", "aa"],
        ["CD8a", "CD8A", "CD4"] * 9,
        ["Polish", "polish", "wax"] * 9,
        ["NA", "EU", "None"] * 9,
    ],
    ids=lambda cells: cells[0],
)
def test_distinct_class_labels_are_not_merged(read_column, cells):
    assert read_column(cells, target="value").tolist() == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0", "1", "0.0", "1.0", "NA"], [0, 1, 0, 1, np.nan]),
        (["yes", "yes", "Yes", "no", "no", "NO"], ["yes"] * 3 + ["no"] * 3),
        (["spam"] * 5 + ["Spam", "ham"], ["spam"] * 6 + ["ham"]),
        ([*MEASUREMENTS, "0.50"], [*map(float, MEASUREMENTS), 0.5]),
    ],
)
def test_variants_of_one_target_value_are_merged(read_column, cells, expected):
    pd.testing.assert_series_equal(read_column(cells, target="value"), pd.Series(expected, name="value"))


@pytest.mark.parametrize("cell", [">30", "<0.5", "≥ 7", "90+", "<LOD", "pending"])
@pytest.mark.parametrize("cell_count", [1, 40, 300])
def test_numeric_target_with_censored_or_text_value_is_rejected(read_column, cell, cell_count):
    with pytest.raises(InputError, match=r"target 'value'.*line 101"):
        read_column(MEASUREMENTS + [cell] * cell_count, target="value")


def test_mixed_numeric_and_text_target_is_accepted_for_classification(read_column):
    cells = [*map(str, range(30)), "other"] * 3
    assert read_column(cells, target="value", task="classification").tolist() == cells


def test_task_determines_dtype_of_ambiguous_target(read_column):
    cells = [f"{chapter}.{section}" for chapter in (1, 2, 3) for section in range(1, 13)] * 5
    with pytest.raises(InputError, match=r"'1\.1' and '1\.10'.*--task"):
        read_column(cells, target="value")
    assert read_column(cells, target="value", task="classification").tolist() == cells
    assert read_column(cells, target="value", task="regression").tolist() == [*map(float, cells)]


def test_a_censored_feature_is_read_as_its_bound(write_column):
    table = read_table(write_column([*MEASUREMENTS, ">30", "<0.1", "<= -2", "90+"]))
    assert table.frame["value"].tolist() == [*map(float, MEASUREMENTS), 30, 0.1, -2, 90]
    assert "censored value '>30' on line 101" in table.notes[0]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.from_regex(r"[0-9]{1,2}(\.[01]{1,2})?|[aA]bc|9{16}[89]", fullmatch=True), min_size=2))
def test_group_labels_are_compared_as_strings(read_column, cells):
    assert_array_equal(pd.factorize(read_column(cells, groups="value"))[0], pd.factorize(np.array(cells))[0])


def test_composite_group_column_is_read_as_strings(read_column):
    assert read_column(["12.0", "13.0"], groups="value:2").tolist() == ["12.0", "13.0"]


def test_evaluate_and_split_preserve_decimal_class_labels(write_column, tmp_path):
    path = write_column(["1.1", "1.10", "1.2"] * 30)
    result = truefold.evaluate("linear", path, "value", cv=3, checks=False, n_jobs=1)
    assert result.model.classes_.tolist() == ["1.1", "1.10", "1.2"]

    parts = truefold.split(path, tmp_path / "parts", target="value")
    y_true = pd.read_csv(parts.files["validation"], dtype=str)["value"]
    (tmp_path / "constant.csv").write_text("prediction\n" + "1.10\n" * len(y_true))
    y_true.rename("prediction").to_csv(tmp_path / "exact.csv", index=False)
    for name, expected in (("constant.csv", (y_true == "1.10").mean()), ("exact.csv", 1)):
        evaluation = truefold.test(parts, predictions=tmp_path / name, validation=True, metric="accuracy")
        assert evaluation.score == pytest.approx(expected)


def test_evaluate_rejects_a_censored_target(write_column):
    with pytest.raises(InputError, match="censored"):
        truefold.evaluate("linear", write_column(MEASUREMENTS + [">30"] * 40), "value")


def test_month_dot_year_strings_and_floats_are_parsed_as_dates(read_column, tmp_path):
    cells = MONTHS.strftime("%m.%Y")
    assert_array_equal(read_column(cells, times=["value"]), MONTHS)
    assert_array_equal(to_times(cells, "value"), MONTHS)
    assert_array_equal(to_times(cells.astype(float), "value"), MONTHS)
    pd.DataFrame({"value": cells.astype(float), "y": 1}).to_parquet(path := tmp_path / "months.parquet")
    table = read_table(path, times=["value"])
    assert_array_equal(table.frame["value"], MONTHS)
    assert_array_equal(read_table(path, training_schema=table.schema).frame["value"], MONTHS)


@pytest.mark.parametrize(
    ("cells", "date_format"),
    [
        (MONTHS.strftime("%m.%y"), "%m.%y"),
        (MONTHS.strftime("%m%Y"), "%m%Y"),
        (MONTHS.strftime("%d%m%Y"), "%d%m%Y"),
        ([f"{month.year}.{month.month}" for month in MONTHS], "%Y.%m"),
        ([f"{month.month}.{month.year % 100}" for month in MONTHS], "%m.%y"),
    ],
)
def test_numeric_dates_with_nonchronological_sort_order_require_date_format(read_column, cells, date_format):
    with pytest.raises(InputError, match="--date-format"):
        read_column(cells, times=["value"])
    with pytest.raises(InputError, match="--date-format"):
        to_times(cells, "value")
    assert_array_equal(read_column(cells, times=["value"], date_format=date_format), MONTHS)


@pytest.mark.parametrize(
    "cells",
    [
        MONTHS.strftime("%Y.%m"),
        MONTHS.strftime("%Y%m"),
        MONTHS.strftime("%Y%m%d"),
        [str(step / 100) for step in range(100, 1300)],
        [str(1 + step / 4) for step in range(48)],
        [str(2**60 + step) for step in range(9)],
    ],
    ids=lambda cells: cells[1],
)
def test_numeric_time_order_is_preserved(read_column, cells):
    assert (np.diff(read_column(cells, times=["value"])) > 0).all()
    assert (np.diff(to_times(cells, "value")) > 0).all()


@pytest.mark.parametrize(
    "cells", [["31/12/68", "31/01/69"], [str(10**20), str(10**20 + 1)], [*MEASUREMENTS, ">30"]]
)
def test_times_that_cannot_be_ordered_are_rejected(read_column, cells):
    with pytest.raises(InputError, match="'value'"):
        read_column(cells, times=["value"])
