"""Dates and times, in files and in memory."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from truefold.core.errors import InputError
from truefold.io import read_table, to_times, try_parse_dates

DAYS = pd.to_datetime(["2024-01-15", "2024-05-03", "2023-12-31"])
MONTHS = np.array(["2020-01", "2020-04"], "datetime64[us]")


@pytest.fixture
def read_days(tmp_path):
    def read_days(cells, **options):
        pd.DataFrame({"day": cells, "y": 1}).to_csv(tmp_path / "t.csv", index=False)
        return read_table(tmp_path / "t.csv", **options)

    return read_days


@pytest.mark.parametrize(
    "date_format",
    [
        *["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%m-%d-%y", "%d-%b-%y"],
        *["%d %B %Y", "%b %d, %Y", "%a, %d %b %Y %H:%M:%S GMT", "%m/%d/%Y %I:%M %p", "%d%b%Y"],
        *["%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S+00:00", "%d.%m.%Y %H:%M"],
    ],
)
def test_common_date_formats_are_inferred(read_days, date_format):
    texts = pd.Series(DAYS.strftime(date_format))
    assert_array_equal(read_days(texts).frame["day"], DAYS)
    assert_array_equal(to_times(texts, "day"), DAYS)
    dates, inferred_format = try_parse_dates(texts)
    assert_array_equal(dates, DAYS)
    assert_array_equal(pd.to_datetime(texts, format=inferred_format, utc=True).dt.tz_localize(None), DAYS)


def test_ambiguous_time_column_requires_date_format(read_days):
    cells = ["03/04/24", "05/04/24"]
    with pytest.raises(InputError, match=r"'03/04/24'.*--date-format"):
        read_days(cells, times=["Day"])
    for date_format, first in [("%d/%m/%y", "2024-04-03"), ("MM/DD/YY", "2024-03-04")]:
        assert read_days(cells, times=["day"], date_format=date_format).frame["day"][0] == pd.Timestamp(first)


def test_ambiguous_date_feature_is_read_as_text_and_reported(read_days):
    table = read_days(["03/04/24", "05/04/24"])
    assert table.frame["day"].tolist() == ["03/04/24", "05/04/24"]
    assert "--date-format" in table.notes[0]


@pytest.mark.parametrize(
    "cells", [["2024-01-15", "soon"], ["13/01/2024", "01/13/2024"], ["2024-01-15", "today"]]
)
def test_a_time_column_with_an_invalid_value_is_rejected(read_days, cells):
    with pytest.raises(InputError, match="line 3"):
        read_days(cells, times=["day"])


def test_digit_strings_are_parsed_with_explicit_date_format(read_days):
    table = read_days(DAYS.strftime("%d%m%Y"), times=["day"], date_format="%d%m%Y")
    assert_array_equal(table.frame["day"], DAYS)
    assert_array_equal(read_days(["03052024"], training_schema=table.schema).frame["day"], DAYS[1:2])


@pytest.mark.parametrize(
    "values",
    [
        ["2020-01", "2020-04"],
        ["2020Q1", "Q2 2020"],
        ["Jan 2020", "April 2020"],
        ["Jan-20", "Apr-20"],
        ["January 1st, 2020", "1 Apr 2020"],
        ["2020-01-01T01:00+01:00", "2020-04-01T02:00+02:00"],
        [dt.date(2020, 1, 1), dt.date(2020, 4, 1)],
        pd.period_range("2020Q1", periods=2, freq="Q"),
        pd.Categorical(["2020-01-01", "2020-04-01"]),
        pd.Series(MONTHS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pl.Series(MONTHS),
        MONTHS.astype("datetime64[D]"),
    ],
)
def test_to_times_converts_supported_inputs_to_datetime64(values):
    assert_array_equal(to_times(values, "when"), MONTHS)


def test_to_times_preserves_numeric_and_missing_values():
    assert_array_equal(to_times(["10", "9", None], "step"), [10, 9, np.nan])
    assert_array_equal(to_times(pd.array([3, None], "Int64"), "step"), [3, np.nan])
    assert to_times([2**60, 2**60 + 1], "step").tolist() == [2**60, 2**60 + 1]
    assert np.isnat(to_times(["2020-01-01", " ", None], "day")).tolist() == [False, True, True]


@pytest.mark.parametrize("values", [["red", "blue"], [True, False], ["03/04/2024"], np.zeros((2, 2))])
def test_invalid_or_ambiguous_times_are_rejected(values):
    with pytest.raises(InputError, match="'when'"):
        to_times(values, "when")


@pytest.mark.parametrize(
    "values",
    [["May", "June"], ["1.2.10"], ["10-19"], ["2020"], ["03/04/2024"], [None], ["2024-01-15"] * 9 + ["soon"]],
)
def test_invalid_or_ambiguous_dates_are_not_parsed(values):
    assert try_parse_dates(pd.Series(values)) is None
