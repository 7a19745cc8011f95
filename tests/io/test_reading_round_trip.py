"""A table that is written in any supported format is read back unchanged."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from sklearn.datasets import load_wine

from truefold.io import read_table

WORDS = ["red", "NA", "None", "café", "a, b", "x;y", 'say "hi"', "two\nlines", "#1", "a|b"]
FIRST_ROW = (1234.5, 7, "red", pd.Timestamp("2021-03-25").date(), True)  # Resolves all format ambiguity.
rows = st.tuples(
    st.integers(-(10**9), 10**9).map(lambda thousandths: thousandths / 1000) | st.none(),
    st.integers(-(10**7), 10**7),
    st.sampled_from(WORDS) | st.none(),
    st.dates(pd.Timestamp("1980-01-01").date(), pd.Timestamp("2040-01-01").date()) | st.none(),
    st.booleans(),
)
tables = st.lists(rows, min_size=1, max_size=12).map(lambda more: [FIRST_ROW, *more])
NAMES = ["unit price", "count", "word", "day", "ok"]


def make_frame(table):
    price, count, word, day, ok = zip(*table, strict=True)
    words = [np.nan if value is None else value for value in word]
    columns = [np.array(price, float), count, words, np.array(day, "datetime64[us]"), ok]
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True)))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    table=tables,
    separator=st.sampled_from(",;\t|"),
    separators=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u00a0", ",")]),
    date_format=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title_rows=st.sampled_from([[], [["Report"], []], [["Report, final", "", "", "", ""]]]),
    footer_rows=st.sampled_from([[], [[]], [[""] * 5]]),
    compress=st.sampled_from([bytes, gzip.compress]),
)
def test_delimited_text_round_trip(
    tmp_path_factory,
    table,
    separator,
    separators,
    date_format,
    encoding,
    line_end,
    quoting,
    title_rows,
    footer_rows,
    compress,
):
    def format_number(value):
        return (
            ""
            if value is None
            else f"{value:,}".translate({ord(","): separators[0], ord("."): separators[1]})
        )

    body = [
        [format_number(p), format_number(n), word, day and day.strftime(date_format), ok]
        for p, n, word, day, ok in table
    ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([*title_rows, NAMES, *body, *footer_rows])
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    path.write_bytes(compress(text.getvalue().encode(encoding)))

    read = read_table(path)
    assert_frame_equal(read.frame, make_frame(table), check_exact=True)
    assert_frame_equal(read_table(path, training_schema=read.schema).frame, read.frame, check_exact=True)


@pytest.mark.parametrize("save", [pd.DataFrame.to_excel, pd.DataFrame.to_parquet])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(table=tables)
def test_excel_and_parquet_round_trip(tmp_path_factory, save, table):
    path = tmp_path_factory.getbasetemp() / "saved.xlsx"
    save(make_frame(table), path, index=False)
    assert_frame_equal(read_table(path).frame, make_frame(table), check_exact=True)


def test_wine_dataset_is_identical_in_every_format(tmp_path):
    wine = load_wine(as_frame=True).frame
    wine.to_csv(tmp_path / "wine.csv", index=False)
    wine.to_excel(tmp_path / "wine.xlsx", index=False)
    wine.to_parquet(tmp_path / "wine.parquet")
    first, *others = (read_table(path).frame for path in tmp_path.iterdir())
    assert_frame_equal(first, wine, check_dtype=False, check_exact=True)
    for other in others:
        assert_frame_equal(other, first, check_exact=True)
