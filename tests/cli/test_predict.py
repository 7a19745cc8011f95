"""`truefold predict` writes one row for each input row, in the units of training, with formulas escaped."""

import json
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from truefold.cli import main
from truefold.core.errors import InputError
from truefold.io import Schema, read_model_input, read_table
from truefold.io.write import write_table


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    rng = np.random.default_rng(0)
    weight, age = rng.integers(40, 120, 80), rng.normal(50, 9, 80)
    table = pd.DataFrame({"weight": [f"{value} kg" for value in weight], "age": age, "y": 2 * weight + age})
    table.to_csv(directory / "train.csv", index=False)
    options = "--target y --model linear --cv 3 --jobs 1 --no-checks --save-model"
    assert main(["evaluate", str(directory / "train.csv"), *options.split(), str(directory / "model")]) == 0
    return str(directory / "model")


@pytest.mark.parametrize("name", ["new.csv", "new.xlsx", "new.parquet"])
def test_all_missing_rows_are_predicted(model_path, name):
    rows = pd.DataFrame({"weight": [None, 60, None, 80, None], "age": [None, 40, None, 55, None]})
    to_excel = partial(rows.to_excel, engine="openpyxl")  # XlsxWriter stores no trace of a last blank row.
    {"csv": rows.to_csv, "xlsx": to_excel, "parquet": rows.to_parquet}[name[4:]](name, index=False)
    assert main(["predict", model_path, name, "--out", "out.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], joblib.load(model_path).predict(rows))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,z\n1,1\n\n,\n2,2\n\n\n", [1, np.nan, 2]),
        ("x\n1\n\n2\n\n", [1, np.nan, 2]),
        ('x\n""\n1\n""\n', [np.nan, 1, np.nan]),
    ],
)
def test_blank_line_is_parsed_as_row_only_in_single_column_file(text, expected):
    Path("new.csv").write_text(text)
    np.testing.assert_array_equal(read_model_input("new.csv", None, [])[0].frame["x"], expected)


def test_keep_option_copies_values_verbatim(model_path, capsys):
    Path("new.csv").write_text("ID,weight,age\n007,70 kg,30\n1.10,71 kg,31\n,,\nNA,72 kg,32\n")
    command = ["predict", model_path, "new.csv", "--out", "out.csv", "--keep"]
    assert main([*command, "id", "--keep", "weight"]) == 0
    lines = [line.rpartition(",")[0] for line in Path("out.csv").read_text().splitlines()]
    assert lines == ["ID,weight", "007,70 kg", "1.10,71 kg", ",", "NA,72 kg"]
    assert main([*command, "absent"]) == 2
    assert "no column 'absent'" in capsys.readouterr().err


@pytest.mark.parametrize("output_name", ["out.csv", "out.parquet"])
def test_keep_option_preserves_nullable_int64_precision(model_path, output_name):
    ids = pd.array([2**60 + 1, None], "Int64")
    pd.DataFrame({"id": ids, "weight": [60, 70], "age": [30, 40]}).to_parquet("new.parquet")
    assert main(["predict", model_path, "new.parquet", "--out", output_name, "--keep", "id"]) == 0
    read = pd.read_csv if output_name == "out.csv" else pd.read_parquet
    assert read(output_name, dtype_backend="pyarrow")["id"].fillna(0).tolist() == [2**60 + 1, 0]


def test_predict_rejects_mismatched_unit(model_path, capsys):
    Path("new.csv").write_text("weight,age\n" + "70 kg,30\n" * 50 + "70000 g,30\n")
    assert main(["predict", model_path, "new.csv", "--out", "out.csv"]) == 2
    assert "in 'kg' in training, but has '70000 g' on line 52" in capsys.readouterr().err


def read_with_training_schema(training_pattern, cell, *, is_unit_recorded=True):
    rows = "".join(f"{training_pattern.format(number)},1\n" for number in range(30))
    Path("train.csv").write_text("x,z\n" + rows)
    stored = json.loads(json.dumps(read_table("train.csv").schema.to_dict()))
    if not is_unit_recorded:
        del stored["columns"][0]["units"]
    Path("new.csv").write_text(f"x,z\n{cell},1\n")
    return read_table("new.csv", training_schema=Schema.from_dict(stored)).frame["x"][0]


@pytest.mark.parametrize(
    ("pattern", "cell"), [("${}", "€7"), ("{} mg", "7 Mg"), ("{}", "7 kg"), ("{}", "7%"), ("{}%", "7")]
)
def test_unit_mismatch_with_training_schema_raises_input_error(pattern, cell):
    with pytest.raises(InputError, match="in training"):
        read_with_training_schema(pattern, cell)


@pytest.mark.parametrize(
    ("pattern", "cell"),
    [("${}", "7 USD"), ("{} kg", "7"), ("{} kg", "7 KG"), ("{} days", "7 day"), ("{}", "$7")],
)
def test_training_unit_may_be_an_alias_or_omitted(pattern, cell):
    assert read_with_training_schema(pattern, cell) == 7


def test_schema_without_units_accepts_any_unit():
    assert read_with_training_schema("{} kg", "7 kg", is_unit_recorded=False) == 7


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_are_escaped_and_numbers_are_not(dtype):
    formulas, inert = ["=1+1", "@SUM(1)", "+1+2", "-2+3", "-ve", "\t=A1"], ["-1.5", "+3", "-1e-3", "-", "a=b"]
    write_table(pd.DataFrame({"=x": pd.Series(formulas + inert, dtype=dtype), "n": -2.5}), Path("out.csv"))
    written = pd.read_csv("out.csv")
    assert written["'=x"].tolist() == [f"'{cell}" for cell in formulas] + inert
    assert (written["n"] == -2.5).all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.from_regex(r"[-+=@]?[a-c][1+(]{0,2}", fullmatch=True), min_size=1))
def test_escaped_labels_round_trip(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "labels.csv"
    write_table(pd.DataFrame({"row": range(len(labels)), "label": labels}), path)
    assert read_table(path, expected_names=["label"], target="label").frame["label"].tolist() == labels
