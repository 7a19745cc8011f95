"""Reading archives, ARFF files, headers and cached formula results; format-independent scores."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import truefold
from truefold.core.errors import InputError
from truefold.io import read_table

CSV = "x,label\n1.5,a\n2.5,b\n"
FRAME = pd.DataFrame({"x": [1.5, 2.5], "label": ["a", "b"]})
ARFF = """% A comment
@RELATION demo
@attribute 'unit price' numeric
@ATTRIBUTE label {'a, b', "it's"}
@data
1.5, 'a, b'
% Another
?,'it\\'s' % and a third
"""
WRITERS = {
    "table.csv": lambda frame, path: frame.to_csv(path, index=False),
    "table.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "table.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "table.csv.zip": lambda frame, path: frame.to_csv(path, index=False),
    "table.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **options):
        (tmp_path / "table.data").write_text(text)
        return read_table(tmp_path / "table.data", **options).frame

    return read_text


def write_archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("classes", [None, ["1.1", "1.10"], ["NA", "007", "7"]])
@settings(max_examples=1, deadline=None, derandomize=True, phases=[Phase.generate])
@given(seed=st.integers(0, 1000))
def test_file_format_does_not_affect_scores(tmp_path_factory, classes, seed):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=90).round(6)
    frame = pd.DataFrame(
        {
            "signal": np.where(rng.random(90) < 0.1, np.nan, signal),
            "colour": rng.choice(["red", "green", "a, b"], 90),
            "site": rng.permutation([f"1.{number}" for number in range(1, 16)] * 6),
            "y": rng.choice(classes, 90) if classes else (signal + rng.normal(size=90)).round(6),
        }
    )
    options = {"groups": "site", "cv": 2, "checks": False, "n_jobs": 1}
    expected = truefold.evaluate("knn", frame, "y", **options)
    for name, write in WRITERS.items():
        write(frame, path := tmp_path_factory.getbasetemp() / name)
        result = truefold.evaluate("knn", path, "y", **options)
        assert result.fold_scores == pytest.approx(expected.fold_scores), name


def test_documentation_files_in_archive_are_ignored(tmp_path):
    members = {"data/table.csv": CSV, "README.txt": "Text", "__MACOSX/data/._table.csv": "\0", "a.names": "x"}
    assert_frame_equal(read_table(write_archive(tmp_path / "a.zip", members)).frame, FRAME)


def test_workbook_is_read_from_zip_archive(tmp_path):
    FRAME.to_excel(workbook := tmp_path / "book.xlsx", index=False)
    path = write_archive(tmp_path / "a.zip", {"book.xlsx": workbook.read_bytes()})
    assert_frame_equal(read_table(path).frame, FRAME)


@pytest.mark.parametrize(
    ("members", "message"),
    [({"a.csv": CSV, "b.tsv": CSV}, "2 tables, 'a.csv' and 'b.tsv'"), ({}, "no table")],
)
def test_an_archive_without_exactly_one_table_is_rejected(tmp_path, members, message):
    with pytest.raises(InputError, match=message):
        read_table(write_archive(tmp_path / "a.zip", members))


def test_an_archive_member_larger_than_memory_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("truefold.io.cells.get_available_memory", lambda: 2**20)
    with pytest.raises(InputError, match="GB of memory"):
        read_table(write_archive(tmp_path / "a.zip", {"a.csv": "1,2\n" * 2**23}))


def test_the_partitions_of_an_archive_or_arff_file_are_csv(tmp_path):
    rows = "".join(f"{number},{number % 2}\n" for number in range(100))
    (tmp_path / "a.arff").write_text("@relation r\n@attribute x real\n@attribute y {0,1}\n@data\n" + rows)
    for path in (tmp_path / "a.arff", write_archive(tmp_path / "a.zip", {"a.csv": "x,y\n" + rows})):
        files = truefold.split(path, tmp_path / path.suffix[1:], target="y").files
        assert files["train"].endswith("train.csv")
        assert sorted(pd.concat(map(pd.read_csv, files.values()))["x"]) == list(range(100))


def test_arff_attributes_are_used_as_column_names(read_text):
    assert_frame_equal(
        read_text(ARFF), pd.DataFrame({"unit price": [1.5, np.nan], "label": ["a, b", "it's"]})
    )


@pytest.mark.parametrize("row", ["{0 1.5}", "1.5", "1.5,a,b"])
def test_a_sparse_or_ragged_arff_row_is_rejected(read_text, row):
    with pytest.raises(InputError, match=r"Line 9 .*ARFF"):
        read_text(ARFF + row)


@pytest.mark.parametrize("expected_names", [(), ("column_2",)])
@pytest.mark.parametrize("first_cells", [["low", "high", "mid"], ["20", "35", "41"]])
def test_first_row_of_headerless_categorical_file_is_read_as_data(read_text, first_cells, expected_names):
    rows = "".join(f"{first_cells[n % 3]},{'yes' if n % 2 else 'no'},{'ab'[n % 5 > 1]}\n" for n in range(30))
    assert read_text(rows, expected_names=expected_names).shape == (30, 3)
    assert list(read_text("size,answer,a\n" + rows)) == ["size", "answer", "a"]


def test_header_option_overrides_header_detection(read_text):
    assert list(read_text("5,3\n1,2\n4,4\n", header=True)) == ["5", "3"]
    assert read_text("Ann,Oslo\nBo,Rome\n", header=False)["column_1"].tolist() == ["Ann", "Bo"]
    assert read_text("Ann,,\nBo,Rome,1\nCy,Bern,2\n", header=False).shape == (3, 3)
    with pytest.raises(InputError, match="--no-header"):
        read_text(CSV, expected_names=["column_2"])


@pytest.mark.parametrize("header", ["x, label", ' x , "label"'])
def test_a_repeated_header_with_spaces_is_skipped(read_text, header):
    assert_frame_equal(read_text(f"{header}\n1.5,a\n{header}\n2.5,b\n"), FRAME)


def test_mixed_space_and_tab_delimiters_are_parsed(read_text):
    frame = read_text('18.5   8   307.0\t"ford  torino"\n 9.0   4    97.5\t"fiat"\n')
    assert frame.to_numpy().tolist() == [[18.5, 8, 307, "ford  torino"], [9, 4, 97.5, "fiat"]]
    assert read_text("2024-01-05 10:00\t1\n2024-01-06 11:00\t2\n").shape == (2, 2)


def write_workbook(path, rows, library):
    if library is openpyxl:
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
        return path
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    return path


@pytest.mark.parametrize("library", [openpyxl, xlsxwriter])
def test_formulas_without_results_are_rejected_in_data_rows_only(tmp_path, library):
    rows = [["name", "x", "double"], ["a", 1, 2], ["b", 2, 4], ["c", 3, 6]]
    with pytest.raises(InputError, match=r"'double' has formulas.*row 5"):
        read_table(write_workbook(tmp_path / "a.xlsx", [*rows, ["d", 4, "=2*B5"]], library))
    path = write_workbook(tmp_path / "b.xlsx", [*rows, ["Total", "=SUM(B2:B4)"]], library)
    assert read_table(path).frame["x"].tolist() == [1, 2, 3]


def test_formulas_with_results_are_read(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["x", 0, 1])
        sheet.write("B1", "double")
        sheet.write_formula("B2", "=2*A2", None, 0)
        sheet.write_formula("B3", "=2*A3", None, 2)
    assert read_table(path).frame["double"].tolist() == [0, 2]


def test_split_preserves_int96_timestamps_outside_nanosecond_range(tmp_path):
    ends = [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)] * 30
    table = pa.table({"end": ends, "x": range(60)})
    pq.write_table(
        table, path := tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read_table(path).frame["end"].tolist() == ends
    train = pq.read_table(truefold.split(path, tmp_path / "parts").files["train"])
    assert train["end"].to_pylist() == [ends[index] for index in train["x"].to_pylist()]
