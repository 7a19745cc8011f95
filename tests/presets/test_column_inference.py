"""Column inference retains every potential feature, and depends on values rather than column names."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import truefold

ROW_COUNT = 200
OPTIONS = {"cv": 3, "search": {}, "n_jobs": 1}


def evaluate_preset(table, preset="linear", **options):
    return truefold.evaluate(preset, table, "y", **OPTIONS | {"checks": False} | options)


def get_id_severities(result):
    return [finding.severity for finding in result.findings if finding.code == "id-leak"]


def make_measurements(values, name="value"):
    rng = np.random.default_rng(0)
    target = (values - values.mean()) / values.std() + rng.normal(0, 0.1, len(values))
    return pd.DataFrame({name: values, "noise": rng.normal(size=len(values)), "y": target})


COUNTER = np.arange(300, 300 + ROW_COUNT)
SPARSE_INTEGERS = np.random.default_rng(1).choice(800_000, ROW_COUNT, replace=False)


@pytest.mark.parametrize("model", ["linear", Ridge()], ids=["preset", "own"])
@pytest.mark.parametrize(("name", "values"), [("kelvin", COUNTER), ("mach_number", SPARSE_INTEGERS)])
def test_possible_id_column_is_retained_with_warning_and_corrected_score(model, name, values):
    table = make_measurements(values, name)
    result = truefold.evaluate(model, table, "y", metric="r2", **OPTIONS)
    assert result.score > 0.97
    assert get_id_severities(result) == ["warning"]
    assert result.remedied.score < 0.1
    allowed = truefold.evaluate(model, table, "y", metric="r2", allow=[name], **OPTIONS)
    assert (allowed.score, get_id_severities(allowed)) == (result.score, [])


@pytest.mark.parametrize("template", ["{}", "${:,}", "{} kg", "{}.5%"])
def test_unique_numeric_strings_are_parsed_as_numbers(template):
    table = make_measurements(SPARSE_INTEGERS)
    as_text = table.assign(value=table["value"].map(template.format))
    assert evaluate_preset(as_text).score == pytest.approx(evaluate_preset(table).score)


NAMES = ["id", "patient_id", "Unnamed: 0", "index", "order_no", "year", "age", "size", "x", "温度"]


@settings(max_examples=5, deadline=None, derandomize=True)
@given(names=st.permutations(NAMES), has_copies=st.booleans())
def test_column_names_do_not_affect_score(names, has_copies):
    table = make_measurements(SPARSE_INTEGERS).assign(code=[f"K{n}" for n in range(ROW_COUNT)])
    if has_copies:
        table = pd.concat([table, table.head(80)], ignore_index=True)
    table["counter"] = np.arange(len(table))
    renamed = table.rename(columns=dict(zip(["value", "noise", "code", "counter"], names, strict=False)))
    assert evaluate_preset(renamed).score == evaluate_preset(table).score


LABEL_SETS = [["no", "yes", "maybe"], [2, 1, -1], ["1.10", "1.1", "NA "], ["是", "否", "0"]]


@settings(max_examples=8, deadline=None, derandomize=True)
@given(labels=st.sampled_from(LABEL_SETS).flatmap(st.permutations), class_count=st.sampled_from([2, 3]))
def test_class_names_do_not_affect_score(labels, class_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
    codes = pd.qcut(table["a"] + rng.normal(size=ROW_COUNT), class_count, labels=False)
    folds = [(np.flatnonzero(table.index % 3 != k), np.flatnonzero(table.index % 3 == k)) for k in range(3)]
    renamed, original = (
        truefold.evaluate("linear", table, y, cv=folds, checks=False)
        for y in (codes.map(dict(enumerate(labels))), codes)
    )
    assert renamed.score == pytest.approx(original.score, abs=0.005)
    assert renamed.baseline == pytest.approx(original.baseline, abs=0.02)


def test_allowed_string_id_is_encoded_by_characters():
    y = np.arange(ROW_COUNT) % 2
    table = pd.DataFrame({"sku": [f"{['AB', 'XY'][k]}-{n:04}" for n, k in enumerate(y)], "x": 0.0, "y": y})
    assert evaluate_preset(table).score == 0.5
    for preset in ("linear", "knn"):
        assert evaluate_preset(table, preset, allow=["sku"]).score > 0.95


def make_texts(alphabet, phrases):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=ROW_COUNT)
    padding = rng.choice(list(alphabet), (ROW_COUNT, 2, 7))
    texts = ["".join([*left, phrases[k], *right]) for k, (left, right) in zip(y, padding, strict=True)]
    return pd.DataFrame({"text": texts, "x": rng.normal(size=ROW_COUNT), "y": y})


SCRIPTS = {
    "Chinese": ("天地山水日月风云花草木石金火土", ["服务糟糕", "服务满意"]),
    "Japanese": ("あいうえおかきくけこアイウエオ", ["つまらない", "おもしろい"]),
    "Thai": ("กขคงจฉชซญดตถทนบ", ["แย่มาก", "ดีมาก"]),
    "Lao": ("ກຂຄງຈຊຍດຕຖທນບ", ["ບໍ່ດີ", "ດີຫຼາຍ"]),
    "Khmer": ("កខគឃងចឆជឈញដ", ["អាក្រក់", "ល្អណាស់"]),
    "mixed": ("天地山水日月风云花草木石金火土", ["slow", "fast"]),
    "DNA": ("ACGT", ["TATATATATA", "GCGCGCGCGC"]),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_presets_support_text_without_spaces(script):
    table = make_texts(*SCRIPTS[script])
    assert evaluate_preset(table).score > 0.95
    assert evaluate_preset(table, "svm", cv="holdout").score > 0.9
    assert (
        truefold.evaluate("linear", table["text"].tolist(), table["y"], checks=False, **OPTIONS).score > 0.95
    )


def test_audit_detects_leak_in_text_without_spaces():
    result = truefold.audit(make_texts(SCRIPTS["Chinese"][0], ["", "退款"]), "y")
    assert [finding.code for finding in result.findings if finding.severity != "note"] == ["target-leak"]
    assert any("退" in finding.message for finding in result.findings)


def write_labels(path, labels):
    """Write a CSV file to `path` in which `y` is 10 times the index of `label` in `labels`, plus noise."""
    indices = np.arange(6 * max(len(labels), 30)) % len(labels)
    noise = np.random.default_rng(0).normal(size=(2, len(indices)))
    table = pd.DataFrame({"label": np.array(labels)[indices], "x": noise[0], "y": 10 * indices + noise[1]})
    table.assign(other=np.where(noise[0] > 0, "", "a")).to_csv(path, index=False)
    return str(path)


def read_csv_without_default_na(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


@pytest.mark.parametrize(("marker", "other_count"), [("NA", 2), ("None", 40), ("null", 40), ("N/A", 2)])
def test_category_parsed_as_nan_by_pandas_does_not_affect_predictions(tmp_path, marker, other_count):
    path = write_labels(tmp_path / "labels.csv", [marker, *(f"zone{n}" for n in range(other_count))])
    model = evaluate_preset(path, cv="holdout").model
    expected = model.predict(read_csv_without_default_na(path))
    np.testing.assert_allclose(model.predict(pd.read_csv(path)), expected)
    one_row = pd.read_csv(io.StringIO(read_csv_without_default_na(path).head(1).to_csv(index=False)))
    np.testing.assert_allclose(model.predict(one_row), expected[:1])


@pytest.mark.parametrize("labels", [["NA", "", "EU"], ["NA", "None", "EU"]], ids=str)
def test_ambiguous_na_category_warns_only_when_parsed_as_nan(tmp_path, labels):
    path = write_labels(tmp_path / "labels.csv", labels)
    with warnings.catch_warnings(action="error", category=UserWarning):
        result = evaluate_preset(path, cv=3)
        result.model.predict(read_csv_without_default_na(path))
    assert result.score < 1.5
    with pytest.warns(UserWarning, match="'label'.*keep_default_na=False"):
        result.model.predict(pd.read_csv(path))


def test_row_index_leak_is_measured_with_model_when_surrogate_is_unaffected():
    x = np.random.default_rng(0).uniform(-1, 1, ROW_COUNT)
    table = pd.DataFrame({"x": x, "y": abs(x) > 0.5}).sort_values("y").assign(row=np.arange(ROW_COUNT))
    result = evaluate_preset(table, checks=True)
    assert result.score > 0.99
    assert get_id_severities(result) == ["warning"]
    assert result.remedied.score < 0.7
