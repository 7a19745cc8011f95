"""The partitions hold every row once, in the input's format, with the cells unchanged."""

import csv
import datetime
import gzip
import io
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier

import truefold

EDGE_CASE_CELLS = [
    "", " ", "007", "1.50", "1e5", "1,5", "NA", "TRUE", "=1+1", "@a", " padded ", 'say "hi"', '"', "#note",
    "a,b;c|d\te", "two\nlines", "two\r\nlines", "bare\rreturn", "café", "2020-01-31", "12345678901234567890",
]  # fmt: skip


def split_file(path, **options):
    before = path.read_bytes()
    files = truefold.split(path, path.parent / "parts", target="label", **options).files
    assert path.read_bytes() == before
    assert [Path(file).suffixes for file in files.values()] == [path.suffixes] * 3
    return {name: Path(file) for name, file in files.items()}


def read_unsealed_labels(directory):
    with truefold.unseal(directory).open(encoding="utf-8", newline="") as file:
        return [cell for (cell,) in csv.reader(file)]


def join_partitions(parts, labels, position):
    """Return the headers and the multiset of rows of all partitions, with the test labels inserted."""
    test = [
        [*row[:position], label, *row[position:]] for row, label in zip(parts["test"], labels, strict=True)
    ]
    tables = parts["train"], parts["validation"], test
    return {tuple(table[0]) for table in tables}, Counter(tuple(row) for table in tables for row in table[1:])


def assert_test_partition_can_be_scored(directory):
    model = DummyClassifier(strategy="constant", constant="yes").fit([[0], [0]], ["yes", "no"])
    assert truefold.test(directory, model).looks == 1


@settings(max_examples=40)
@given(
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    is_compressed=st.booleans(),
    pools=st.lists(st.lists(st.sampled_from(EDGE_CASE_CELLS), min_size=1, max_size=5), max_size=3),
    seed=st.integers(0, 999),
)
def test_split_preserves_delimited_text_cells_and_encoding(
    tmp_path_factory, separator, quoting, encoding, is_compressed, pools, seed
):
    rng = np.random.default_rng(seed)
    columns = [["code", *(f"{number:04}" for number in range(40))]]
    columns += [[f"größe {index}", *map(str, rng.choice(pool, 40))] for index, pool in enumerate(pools)]
    position = int(rng.integers(len(columns) + 1))
    columns.insert(position, ["label", *map(str, rng.permutation(["yes", "no", "no", "no ", ""] * 8))])
    header, *rows = zip(*columns, strict=True)
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([header, *rows])
    path = tmp_path_factory.mktemp("text") / ("data.csv.gz" if is_compressed else "data.csv")
    compress, decompress = (gzip.compress, gzip.decompress) if is_compressed else (bytes, bytes)
    path.write_bytes(compress(text.getvalue().encode(encoding)))

    parts = {}
    for name, file in split_file(path, seed=seed).items():
        written = decompress(file.read_bytes())
        assert written.startswith("".encode(encoding))
        parts[name] = list(csv.reader(io.StringIO(written.decode(encoding), newline=""), delimiter=separator))
    assert join_partitions(parts, read_unsealed_labels(path.parent / "parts"), position) == (
        {header},
        Counter(rows),
    )
    assert_test_partition_can_be_scored(path.parent / "parts")


@pytest.mark.parametrize("pool", [["a, b", "c", "", " "], ["1,5", "2,25", "NA", ""], ["two words", "x|y z"]])
def test_single_column_test_partition_preserves_rows(tmp_path, pool):
    path = tmp_path / "data.csv"
    path.write_text(
        "x;label\n" + "".join(f"{cell};{label}\n" for cell in pool * 10 for label in ("yes", "no"))
    )
    files = split_file(path)
    cells = Counter()
    for name, file in files.items():
        options = {} if name == "test" else {"sep": ";"}
        cells.update(pd.read_csv(file, dtype=str, keep_default_na=False, **options)["x"])
    assert cells == Counter(pool * 20)
    assert_test_partition_can_be_scored(tmp_path / "parts")


def test_split_preserves_rows_across_multiple_chunks(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).integers(99, size=(12_000, 300))).add_prefix("x")
    table = table.assign(row=table.index, label=table.index % 2)
    table.to_csv(tmp_path / "data.csv", index=False)
    parts = pd.concat(map(pd.read_csv, split_file(tmp_path / "data.csv").values()))
    assert np.array_equal(parts.sort_values("row").drop(columns="label"), table.drop(columns="label"))


SHEET_VALUES = [
    None, True, False, 7, -1.5, 1.234, 1e-300, 1e22, "007", "=1+1", "{=1+1}", "+a", "http://example.com",
    " padded ", "two\nlines", "<b>&amp;", "TRUE", datetime.datetime(2020, 2, 29),
    datetime.datetime(2021, 3, 4, 5, 6, 7), datetime.time(12, 30), datetime.timedelta(hours=36),
]  # fmt: skip


def write_sheet(path, rows, title="Visits"):
    book = openpyxl.Workbook()
    book.active.title = title
    for row in rows:
        book.active.append(row)
    for row in book.active.iter_rows():
        for cell in row:
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
    book.save(path)


def read_sheet(path):
    sheet = openpyxl.load_workbook(path).active
    assert not any(cell.data_type == "f" or cell.hyperlink for row in sheet.iter_rows() for cell in row)
    return list(sheet.values)


@settings(max_examples=10)
@example([SHEET_VALUES, *([value] for value in SHEET_VALUES)])
@given(st.lists(st.lists(st.sampled_from(SHEET_VALUES), min_size=1, max_size=5), min_size=1, max_size=4))
def test_split_preserves_workbook_cell_values(tmp_path_factory, pools):
    header = ("code", "label", *(f"=name {index}" for index in range(len(pools))))
    rows = [(row, ["yes", "no"][row % 2], *(pool[row % len(pool)] for pool in pools)) for row in range(30)]
    path = tmp_path_factory.mktemp("book") / "data.xlsx"
    write_sheet(path, [header, *rows])
    parts = {name: read_sheet(file) for name, file in split_file(path).items()}
    headers, row_counts = join_partitions(parts, read_unsealed_labels(path.parent / "parts"), 1)
    assert headers == {header}
    assert sorted(map(repr, row_counts.elements())) == sorted(map(repr, rows))
    assert_test_partition_can_be_scored(path.parent / "parts")


def test_split_preserves_workbook_float_precision_and_markup(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "data.xlsx") as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        sheet.write_row(0, 0, ["row", "sum", "markup", "label"])
        for row in range(1, 31):
            sheet.write_number(row, 0, row)
            sheet.write_formula(row, 1, "=0.1+0.2", value=0.1 + 0.2)
            sheet.write_rich_string(row, 2, "<r>", bold, "a & b</r>")
            sheet.write(row, 3, [0, 1, None][row % 3])
    train = read_sheet(split_file(tmp_path / "data.xlsx")["train"])
    assert {row[1:3] for row in train[1:]} == {(0.1 + 0.2, "<r>a & b</r>")}
    assert set(read_unsealed_labels(tmp_path / "parts")) == {"label", "0", "1", ""}


TYPED_VALUES = [
    (pa.int8(), [1, -128]),
    (pa.uint64(), [2**64 - 1, 3]),
    (pa.float32(), [0.1, 2.5]),
    (pa.bool_(), [True, False]),
    (pa.string(), ["007", ""]),
    (pa.string_view(), ["=1+1", "b"]),
    (pa.binary(), [b"\xff", b"a"]),
    (pa.decimal128(30, 2), [Decimal("1234567890123456789012.50")]),
    (pa.date32(), [datetime.date(2020, 2, 29)]),
    (pa.timestamp("ns", "Europe/Oslo"), [1_600_000_000_123_456_789]),
    (pa.duration("ms"), [5, 6]),
    (pa.time64("us"), [datetime.time(1, 2)]),
    (pa.list_(pa.int32()), [[1, 2], []]),
    (pa.null(), [None]),
    (pa.struct([("a", pa.int8())]), [{"a": 1}]),
    (pa.dictionary(pa.int32(), pa.string()), ["red", "blue"]),
]


@pytest.mark.parametrize("kind, values", TYPED_VALUES, ids=str)
def test_split_preserves_parquet_schema_and_values(tmp_path, kind, values):
    column = pa.array(([*values, None] * 30)[:30], kind)
    pq.write_table(
        pa.table({"row": range(30), "x": column, "label": ["yes", "no"] * 15}), tmp_path / "data.parquet"
    )
    full_table = pq.read_table(tmp_path / "data.parquet")
    parts = {name: pq.read_table(file) for name, file in split_file(tmp_path / "data.parquet").items()}
    assert_test_partition_can_be_scored(tmp_path / "parts")
    parts["test"] = parts["test"].append_column(
        "label", pa.array(read_unsealed_labels(tmp_path / "parts")[1:])
    )
    assert {part.schema for part in parts.values()} == {full_table.schema}
    rows = [row for part in parts.values() for row in part.to_pylist()]
    assert sorted(rows, key=lambda row: row["row"]) == full_table.to_pylist()


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pl.from_pandas, pa.Table.from_pandas])
def test_in_memory_table_round_trip(tmp_path, convert):
    table = pd.DataFrame(
        {"row": range(40), "zip": ["007", None] * 20, "kind": pd.Categorical(list("abcd") * 10)}
    )
    table["label"] = [True, False] * 20
    input_table = convert(table)
    files = truefold.split(input_table, tmp_path, target="label").files
    assert input_table.equals(convert(table))
    parts = {name: pd.read_parquet(file) for name, file in files.items()}
    parts["test"]["label"] = pd.read_csv(truefold.unseal(tmp_path))["label"]
    pd.testing.assert_frame_equal(pd.concat(parts.values()).sort_values("row", ignore_index=True), table)


def test_split_preserves_pandas_index(tmp_path):
    table = pd.DataFrame({0: np.arange(40.0), "label": [0, 1] * 20}, index=[f"p{row}" for row in range(40)])
    test = pd.read_parquet(truefold.split(table, tmp_path, target="label").files["test"])
    assert test["0"].tolist() == table.loc[test.index, 0].tolist()


@pytest.mark.parametrize(
    "labels",
    [
        ["007", "010"],
        ["1.50", "1e3", "2,5", "-0.0"],
        ["=1+1", 'a "b"\nc', "é\r"],
        ["TRUE", "false", "", "NA"],
    ],
)
def test_unseal_preserves_label_text_and_escapes_formulas(tmp_path, labels):
    with (tmp_path / "data.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("row", "label"), *enumerate(labels * 20)])
    rows = pd.read_csv(split_file(tmp_path / "data.csv")["test"])["row"]
    expected = [{"=1+1": "'=1+1"}.get(label, label) for label in labels * 20]
    assert read_unsealed_labels(tmp_path / "parts") == ["label", *(expected[row] for row in rows)]


def test_decimal_labels_preserve_precision(tmp_path):
    labels = [Decimal(f"{row + 1}.12345678901234567890") for row in range(40)]
    files = truefold.split(pa.table({"row": range(40), "label": labels}), tmp_path, target="label").files
    assert read_unsealed_labels(tmp_path)[1:] == [
        str(labels[row]) for row in pd.read_parquet(files["test"])["row"]
    ]
