"""Reading common variants of table files, and rejecting invalid ones."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import xlwt
from openpyxl import Workbook
from pandas.testing import assert_frame_equal

from truefold.core.errors import InputError
from truefold.io import MAX_ROWS, Schema, find_column, read_raw_table, read_table

NAN = np.nan
PLAIN = "x,label,y\n1.5,a,1\n2.5,b,0\n3.5,a,1\n4.5,b,0\n"
PLAIN_FRAME = pd.DataFrame({"x": [1.5, 2.5, 3.5, 4.5], "label": list("abab"), "y": [1, 0, 1, 0]})


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.fixture
def read_column(read):
    def read_column(cells, separator=",", **options):
        rows = [f'{number}{separator}"{cell}"' for number, cell in enumerate(cells)]
        table = read("\n".join([f"id{separator}x", *rows]), **options)
        return table.frame["x"], " ".join(table.notes)

    return read_column


def assert_series_values_equal(series, expected):
    pd.testing.assert_series_equal(series, pd.Series(expected), check_names=False, check_exact=True)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("x;label;y\n1,5;a;1\n2,5;b;0\n3,5;a;1\n4,5;b;0\n", id="semicolons and decimal commas"),
        pytest.param("Sales 2024,,\n,,\n" + PLAIN, id="padded title"),
        pytest.param("Sales, by label\n\nExported,2024-01-05\n" + PLAIN, id="export details"),
        pytest.param("Author:,Bo,Lund\nDate:,2024,1\n" + PLAIN, id="details as wide as the table"),
        pytest.param("# one, two, three\n# four\n" + PLAIN, id="comments"),
        pytest.param(PLAIN + "\nData from the office\n\x1a", id="footnote"),
        pytest.param("Measures,,Outcome\n" + PLAIN, id="group names"),
        pytest.param(PLAIN.replace("y\n", "y\nmm,,-\n"), id="units"),
        pytest.param(PLAIN.replace("2.5", ",,\n2.5") + ",,\n\n", id="rows of separators"),
        pytest.param(PLAIN.replace(",", " , "), id="stray spaces"),
        pytest.param(PLAIN.replace(",a,", ', "a", '), id="space before a quote"),
        pytest.param(PLAIN.replace("\n", ",\n"), id="trailing separator"),
        pytest.param(PLAIN.replace("1\n", "1,\n"), id="some trailing separators"),
        pytest.param(PLAIN.replace("3.5", "x,label,y\n3.5"), id="repeated header"),
        pytest.param(PLAIN + "Total,,2\n", id="totals"),
        pytest.param(f"```csv\n{PLAIN}```\n", id="code fence"),
        pytest.param("sep=|\n" + PLAIN.replace(",", "|"), id="separator line"),
        pytest.param(PLAIN.replace("\n", "\r"), id="old line ends"),
        pytest.param(PLAIN.replace("x", '"x"').encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(PLAIN.replace(",", "\t").encode("utf-16"), id="UTF-16"),
        pytest.param(gzip.compress(PLAIN.encode(), mtime=0), id="gzip"),
    ],
)
@pytest.mark.parametrize("expected_names", [(), ("Y",)])
def test_file_variants_give_the_same_frame(read, content, expected_names):
    assert_frame_equal(read(content, expected_names=expected_names).frame, PLAIN_FRAME)


def test_whitespace_delimited_text_is_parsed(read):
    assert_frame_equal(read(PLAIN.replace(",", "   "), "table.txt").frame, PLAIN_FRAME)


def test_skipped_rows_are_reported(read):
    title, total = read("Sales,,\n" + PLAIN + "Total,,2\n").notes
    assert "'Sales'" in title and "line 7" in total
    assert read(PLAIN).notes == ()


def test_units_row_with_single_cell_is_skipped(read):
    assert len(read("a,b,c\n,$,\n" + "1,2.5,3\n" * 5).frame) == 5


def test_data_row_labeled_total_is_not_skipped(read):
    assert len(read("team,city,n\nAjax,Oslo,1\nBrann,Rome,2\nTotal,Paris,3\n").frame) == 3


def test_first_row_of_headerless_file_is_read_as_data(read):
    table = read(PLAIN.partition("\n")[2])
    assert_series_values_equal(table.frame["column_1"], PLAIN_FRAME["x"])
    assert "no header" in table.notes[0]


def test_empty_header_cell_is_given_a_default_name(read):
    assert list(read("a,,c\nx,y,z\nq,r,s\n").frame) == ["a", "Unnamed: 1", "c"]


def test_ragged_row_in_large_file_is_reported_with_line_number(read):
    rows = [f"{number},{'a' * 60}\n" for number in range(300_000)]
    assert_series_values_equal(read("".join(["n,word\n", *rows])).frame["n"], range(300_000))
    rows[250_000] = "1,2,3\n"
    with pytest.raises(InputError, match="Line 250002 has 3"):
        read("".join(["n,word\n", *rows]))


def test_row_of_years_is_detected_as_header(read):
    assert list(read("place,2019,2020,2021\na,5,3,8\nb,1,9,2\n").frame) == ["place", "2019", "2020", "2021"]


def test_index_column_without_header_cell_does_not_shift_columns(read):
    assert_series_values_equal(read("a,b\nr1,1,2\nr2,3,4\nr3,5,6\n").frame["b"], [2, 4, 6])


def test_single_column_file_with_decimal_commas_and_blank_line(read):
    assert_series_values_equal(read("x\n1,5\n\n2,5\n", expected_names=["x"]).frame["x"], [1.5, NAN, 2.5])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1,250"], [1.5, 1.25]),
        (["1,250", "2,000.5"], [1250, 2000.5]),
        (["1.250", "2.000,5"], [1250, 2000.5]),
        (["1\u00a0250,5", "3"], [1250.5, 3]),
        (["1'250.5", "12,34,567"], [1250.5, 1234567]),
        (["$1,200.50", "-$3", "($4.00)"], [1200.5, -3, -4]),
        (["1,5 €", "2 €"], [1.5, 2]),
        (["12.3%", "100%"], [0.123, 1]),
        (["−1.5", "2.5-", "+3", "1e3"], [-1.5, -2.5, 3, 1000]),
        (["1.0", "2.0"], [1, 2]),
        (["1", "NA", "n/a", "?", "", "NULL"], [1, *[NAN] * 5]),
        (["007", "12"], ["007", "12"]),
        (["00", "10"], ["00", "10"]),
        (["12345678901234567890", "9007199254740993"], ["12345678901234567890", "9007199254740993"]),
        (["0x1F", "12"], ["0x1F", "12"]),
        (["0", "1", "2", "3+"] * 9, ["0", "1", "2", "3+"] * 9),
        (["TRUE", "false"], [True, False]),
        (["True", "", "False"], [True, NAN, False]),
        (["NA", "EU", "None", ""], ["NA", "EU", "None", NAN]),
        (["Yes", "yes", "yes ", "NO", "no", "no"], ["yes"] * 3 + ["no"] * 3),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["caf\u00e9", "cafe\u0301"], ["caf\u00e9"] * 2),
    ],
)
def test_column_dtype_is_inferred_from_all_cells(read_column, cells, expected):
    assert_series_values_equal(read_column(cells)[0], expected)


@pytest.mark.parametrize(("cells", "point", "comma"), [(["1,250"], 1250, 1.25), (["1.250"], 1.25, 1250)])
def test_ambiguous_number_requires_decimal_option(read_column, cells, point, comma):
    with pytest.raises(InputError, match=r"'x'.*line 2.*--decimal"):
        read_column(cells, ";")
    assert_series_values_equal(read_column(cells, ";", decimal=".")[0], [point])
    assert_series_values_equal(read_column(cells, ";", decimal=",")[0], [comma])


def test_decimal_separator_is_inferred_from_other_columns(read):
    assert_series_values_equal(read("a;b\n1.250;0,5\n2.500;1,5\n").frame["a"], [1250, 2500])


def test_quoted_thousands_separator_in_csv_is_reported(read_column):
    values, notes = read_column(["1,250", "900"])
    assert_series_values_equal(values, [1250, 900])
    assert "--decimal" in notes


def test_spreadsheet_error_in_first_column_is_read_as_missing(read):
    table = read(PLAIN.replace("2.5", "#DIV/0!"))
    assert_series_values_equal(table.frame["x"], [1.5, NAN, 3.5, 4.5])
    assert "'#DIV/0!' on line 3" in table.notes[0]


def test_float_after_many_integers_is_not_rounded(read_column):
    assert_series_values_equal(read_column([1] * 30_000 + [1.6])[0], [1] * 30_000 + [1.6])


def test_invalid_value_in_numeric_column_is_read_as_missing(read_column):
    values, notes = read_column([*range(100), "about 5"])
    assert_series_values_equal(values, [*range(100), NAN])
    assert "'about 5' on line 102" in notes


def test_alphanumeric_ids_are_read_as_strings(read_column):
    ids = [*map(str, range(100)), "7A", "7A"]
    assert_series_values_equal(read_column(ids)[0], ids)


def test_unit_suffix_is_stripped_and_reported(read_column):
    values, notes = read_column([f"{n} kg" for n in range(30)])
    assert_series_values_equal(values, range(30))
    assert "'kg'" in notes


def test_path_is_not_interpreted_as_glob_or_url(read, tmp_path):
    read("x,y\n9,8\n", "a1.csv")
    assert_frame_equal(read(PLAIN, "a[1].csv").frame, PLAIN_FRAME)
    for path in (tmp_path / "a*.csv", (tmp_path / "a1.csv").as_uri()):
        with pytest.raises(InputError, match="no such file"):
            read_table(path)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("word", ["café", "Müller", "São João", "naïve – “so”", "£ €", "Ærø"])
def test_common_encodings_are_detected(read, encoding, word):
    assert read(f"n,word\n1,{word}\n2,b\n".encode(encoding)).frame["word"][0] == word


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_is_detected_from_non_ascii_character_at_end_of_file(read, encoding):
    content = "n,word\n" + f"1,{'a' * 100}\n" * 20_000 + "2,café\n"
    assert read(content.encode(encoding)).frame["word"].iloc[-1] == "café"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["€", "£/€ ±½", "É", "°°°"])
def test_symbols_do_not_affect_encoding_detection(read, encoding, name):
    assert list(read(f"{name},y\n1,a\n2,b\n".encode(encoding)).frame) == [name, "y"]


def test_cp1251_requires_encoding_option(read):
    content = "n,word\n1,Москва\n".encode("cp1251")
    assert "--encoding" in read(content).notes[0]
    assert read(content, encoding="cp1251").frame["word"][0] == "Москва"


def test_short_rows_are_padded_in_place_and_reported(read):
    table = read(PLAIN.replace("2.5,b,0", "2.5,b"))
    assert_series_values_equal(table.frame["y"], [1, NAN, 1, 0])
    assert "line 3" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (PLAIN.replace("3.5,a,1", "3.5,a,1,9"), {}, "Line 4 has 4 fields"),
        (PLAIN.replace("1.5,a,1", "1.5,a,1,9"), {}, "Line 2 has 4 fields"),
        (PLAIN.replace("1.5,a", '1.5,"a\na"').replace("3.5,a,1", "3.5,a,1,9"), {}, "Line 5 has 4 fields"),
        (PLAIN.replace("2.5,b", '2.5,"b'), {}, "quote opens on line 3"),
        (PLAIN.replace("2.5,b,0", '2.5,b,"0'), {}, "quote opens on line 3"),
        ("", {}, "empty"),
        ("\n \n", {}, "empty"),
        ("x,y\n", {}, "no rows"),
        ('[{"x": 1, "y": 2},\n{"x": 1, "y": 2}]', {}, "JSON"),
        (bytes(range(256)) * 9, {}, "not CSV"),
        (b"PK\x03\x04 cut short", {}, "damaged"),
        (b"PAR1\x15\x04 cut short", {}, "cannot be read"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], {}, "cannot be read"),
        (PLAIN, {"expected_names": ["lable"]}, "Did you mean 'label'"),
        ("y,x,y\n1,2,3\n", {"expected_names": ["y"]}, "Two columns"),
        (PLAIN, {"encoding": "nonsense"}, "--encoding"),
        ("x,y\n1,é\n".encode("cp1252"), {"encoding": "utf-8"}, "--encoding"),
        (b"x,y\n1,\x81\n", {}, "--encoding"),
        (PLAIN, {"decimal": ";"}, "--decimal"),
        (PLAIN, {"date_format": "%Q"}, "--date-format"),
        (PLAIN, {"sheet": "Data"}, "--sheet"),
    ],
)
def test_invalid_input_raises_single_line_input_error(read, content, options, message):
    with pytest.raises(InputError, match=message) as error_info:
        read(content, **options)
    assert "\n" not in str(error_info.value)


def test_a_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="directory"):
        read_table(tmp_path)


def test_estimated_row_count_above_max_rows_is_rejected(tmp_path):
    path = tmp_path / "long.csv"
    with path.open("wb") as file:
        file.write(b"x,y\n" + b"1,2\n" * 2**19)
        file.truncate(8 * MAX_ROWS)
    with pytest.raises(InputError, match="100,000,000 rows"):
        read_table(path)


def test_a_table_larger_than_available_memory_is_rejected(tmp_path, monkeypatch):
    path = tmp_path / "large.csv"
    with path.open("wb") as file:
        file.write(b"x,y\n" + b"1,2\n" * 2**19)
        file.truncate(2**28)
    monkeypatch.setattr("truefold.io.cells.get_available_memory", lambda: 2**29)
    with pytest.raises(InputError, match="GB of memory"):
        read_table(path)


def test_raw_cells_are_unmodified(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n 1,50;NA\n007;\n")
    cells = read_raw_table(tmp_path / "t.csv")
    assert [column.to_pylist() for column in cells.columns] == [[" 1,50", "007"], ["NA", None]]


def test_the_sheet_with_the_expected_column_is_read(tmp_path):
    workbook = Workbook()
    for row in range(9):
        workbook.active.append(["remark", f"text {row}", "more"])
    sheet = workbook.create_sheet("Data")
    for row in [["Title"], [], ["x", "y"], [1.234, 1], ["2,5", 0], ["#N/A", 1]]:
        sheet.append([None, *row])
    workbook.save(path := tmp_path / "book.xlsx")

    table = read_table(path, expected_names=["y"])
    assert_frame_equal(table.frame, pd.DataFrame({"x": [1.234, 2.5, NAN], "y": [1, 0, 1]}))
    assert "'Data'" in table.notes[0]
    assert_frame_equal(read_table(path, sheet="data").frame, table.frame)
    with pytest.raises(InputError, match=r"--sheet.*'Data'"):
        read_table(path, sheet="Other")


def test_parquet_column_types_are_converted(tmp_path):
    stored = {
        "single": pa.array([0.1, None], pa.float32()),
        "label": pa.array(["a", None]).dictionary_encode(),
        "long": pa.array([2**63 + 1, None], pa.uint64()),
        "list": pa.array([[1], None]),
        "none": pa.nulls(2),
        "zoned": pa.array([0, 3600], pa.timestamp("s", "Asia/Tokyo")),
    }
    pq.write_table(pa.table(stored), tmp_path / "t.parquet")
    expected = {
        "single": [0.1, NAN],
        "label": pd.Categorical(["a", NAN]),
        "long": [str(2**63 + 1), NAN],
        "list": ["[1]", NAN],
        "none": [NAN, NAN],
        "zoned": np.array(["1970-01-01T00", "1970-01-01T01"], "datetime64[us]"),
    }
    assert_frame_equal(read_table(tmp_path / "t.parquet").frame, pd.DataFrame(expected), check_exact=True)


TRAINING = "Unit Price;code;kind;day;ok;y\n1,5;A1;Big;31/01/2024;true;1\n2,5;7;Small;01/02/2024;false;0\n"


@pytest.fixture
def schema(read):
    full_schema = read(TRAINING).schema
    return Schema.from_dict(
        json.loads(json.dumps(full_schema.select_columns(full_schema.names[:-1]).to_dict()))
    )


def test_training_schema_is_applied_to_new_file(read, schema):
    table = read(
        "extra;OK;day;KIND;code;unit_price\n 01 ;1;03/04/2024;BIG;12;1,250\n", training_schema=schema
    )
    expected = {
        "Unit Price": [1.25],
        "code": ["12"],
        "kind": ["Big"],
        "day": np.array(["2024-04-03"], "datetime64[us]"),
        "ok": [True],
        "extra": [" 01 "],
    }
    assert_frame_equal(table.frame, pd.DataFrame(expected))


def test_empty_columns_use_training_schema_dtypes(read, schema):
    frame = read("id,unit price,code,kind,day,ok\n1,,,,,\n", training_schema=schema).frame
    assert [frame[name].dtype.kind for name in ("Unit Price", "code", "day")] == ["f", "O", "M"]
    assert frame[list(schema.names)].isna().all(axis=None)


def test_file_incompatible_with_training_schema_is_rejected(read, schema):
    with pytest.raises(InputError, match="lacks 'kind'"):
        read(TRAINING.replace("kind", "sort"), training_schema=schema)
    with pytest.raises(InputError, match=r"'Unit Price' held numbers.*'cheap' on line 2"):
        read(TRAINING.replace("1,5", "cheap"), training_schema=schema)


def test_find_column_prefers_exact_match_and_rejects_ambiguous_name():
    assert find_column(["Age", "age"], "age") == "age"
    assert find_column([0, "Unit Price "], "unit-price") == "Unit Price "
    with pytest.raises(InputError, match="'Age' and 'age'"):
        find_column(["Age", "age"], "AGE")


@pytest.mark.parametrize("texts", [['"never closed', "so", 'then 5" long'], ['"Hi" she said', "a", "b"]])
def test_literal_quotes_in_tsv_are_preserved(read, texts):
    assert read("y\ttext\n" + "".join(f"1\t{text}\n" for text in texts)).frame["text"].tolist() == texts


@pytest.mark.parametrize("texts", [['5" long', "a"], ["two\nlines", "a\tb"]])
def test_quoted_tsv_fields_are_unquoted(read, texts):
    content = pd.DataFrame({"y": 1, "text": texts}).to_csv(sep="\t", index=False)
    assert read(content).frame["text"].tolist() == texts


def test_first_row_of_headerless_text_dataset_is_read_as_data(read):
    lines = "".join(f"{'ham' if n % 3 else 'spam'}\tthis is message number {n} of all\n" for n in range(20))
    assert len(read(lines).frame) == len(read(f"label\tall the text that was sent\n{lines}").frame) == 20


def test_day_first_format_is_inferred_from_one_unambiguous_date(read_column):
    timestamps = pd.date_range("2020-01-01", periods=6_000, freq="min").append(pd.to_datetime(["2020-01-13"]))
    assert (read_column(timestamps.strftime("%d/%m/%Y %H:%M"))[0] == timestamps).all()


def test_parquet_category_codes_are_preserved(tmp_path, read):
    sizes = pd.DataFrame({"size": pd.Categorical(["low", "high", None], ["low", "mid", "high"])})
    sizes.to_parquet(path := tmp_path / "sizes.parquet")
    table = read_table(path)
    assert_frame_equal(table.frame, sizes)
    schema = Schema.from_dict(json.loads(json.dumps(table.schema.to_dict())))
    new_table = read("size,x\nhigh,1\nhuge,2\nLow,3\n", training_schema=schema)
    assert new_table.frame["size"].cat.codes.tolist() == [2, 3, 0]


def test_row_longer_than_size_limit_is_rejected(read):
    with pytest.raises(InputError, match="longer than the limit"):
        read(PLAIN + "4.5,b,0\n" * 20_000 + f"1,{'a' * 9_000_000},1\n")


@pytest.mark.parametrize(("corner", "available_bytes"), [("XFD1048576", 2**40), ("XFD2000", 2**29)])
def test_workbook_with_oversized_used_range_is_rejected(tmp_path, monkeypatch, corner, available_bytes):
    monkeypatch.setattr("truefold.io.excel.get_available_memory", lambda: available_bytes)
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["x", 1, 2])
        sheet.write(corner, "stray")
    with pytest.raises(InputError, match="stray cells"):
        read_table(path)


def test_error_cells_of_a_workbook_are_reported(tmp_path):
    workbook = Workbook()
    for row in [["x", "y"], [1.5, "a"], ["#DIV/0!", "b"], [2.5, "a"], ["#REF!", "b"]]:
        workbook.active.append(row)
    workbook.save(path := tmp_path / "book.xlsx")
    table = read_table(path)
    assert_series_values_equal(table.frame["x"], [1.5, np.nan, 2.5, np.nan])
    assert table.notes == ("Column 'x' has '#DIV/0!' on row 3 (and 1 more cell), taken as missing.",)


@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_xls_and_ods_round_trip(tmp_path, suffix):
    days = pd.date_range("2024-01-30", periods=4).as_unit("us")
    frame = PLAIN_FRAME.assign(day=days, code=["007", "é", "12", "1"], gap=[1.5, np.nan, 2, 3])
    path = tmp_path / f"book.{suffix}"
    if suffix == "ods":
        frame.to_excel(path, index=False)
    else:
        workbook, as_date = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd")
        sheet = workbook.add_sheet("Data")
        for (row, column), value in np.ndenumerate(np.vstack([frame.columns, frame.astype(object)])):
            if not pd.isna(value):
                sheet.write(row, column, value, *[as_date] * isinstance(value, pd.Timestamp))
        workbook.save(path)
    assert_frame_equal(read_table(path).frame, frame)
