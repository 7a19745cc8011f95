"""The output and saved models of the commands when the data has leaks."""

import json
import re
import shlex
import sys
from pathlib import Path

import joblib
import pandas as pd
import pytest
from leaky_tables import add_target_leak, make_clean_table, make_drifting_table, make_grouped_table

from truefold.cli import main

FINDINGS_PAGE = Path(__file__).parents[2] / "docs" / "findings.md"
LEAKY_COLUMN = "refund paid, as recorded by the billing system after the customer's account was closed"
USER_MODEL_SOURCE = f"""
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

columns = ["age", {LEAKY_COLUMN!r}]
model = make_pipeline(make_column_transformer(("passthrough", columns)), LogisticRegression())
"""


@pytest.fixture(autouse=True)
def write_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    add_target_leak(make_clean_table(300), LEAKY_COLUMN).to_csv("leaky.csv", index=False)
    make_clean_table(300).to_csv("clean.csv", index=False)
    add_target_leak(make_grouped_table(70), LEAKY_COLUMN).to_csv("visits.csv", index=False)
    make_drifting_table(300).to_csv("days.csv", index=False)
    Path("own.py").write_text(USER_MODEL_SOURCE)


@pytest.fixture
def run_cli(capfd):
    return lambda line: (main(shlex.split(line)), *capfd.readouterr())


def test_audit_prints_both_scores_and_a_complete_command(run_cli):
    status, stdout, stderr = run_cli("audit leaky.csv --target churned")
    assert (status, stderr) == (1, "")
    assert re.match(r"ROC AUC, original +1\.000 .*\nROC AUC, corrected +0\.\d{3} ", stdout)
    assert shlex.split(stdout.splitlines()[-1])[:8] == [
        "Run:", "truefold", "evaluate", "leaky.csv", "--target", "churned", "--drop", LEAKY_COLUMN,
    ]  # fmt: skip


@pytest.mark.parametrize("option", ["--allow", "--drop"])
def test_allow_or_drop_resolves_the_finding(run_cli, option):
    status, stdout, _ = run_cli(
        f"audit leaky.csv --target churned --json {option} {shlex.quote(LEAKY_COLUMN)}"
    )
    assert (status, json.loads(stdout)["remedied"]) == (0, None)


def test_audit_parses_test_file_with_training_schema(run_cli):
    make_clean_table(300)[:100].rename(columns=str.upper).to_csv(
        "test.csv", sep=";", decimal=",", index=False
    )
    status, stdout, _ = run_cli("audit clean.csv --target churned --test test.csv --json")
    assert status == 1
    assert json.loads(stdout)["findings"][0]["message"].startswith("100 of 100 test rows")


@pytest.mark.parametrize(
    "arguments",
    [
        "leaky.csv --target churned",
        "leaky.csv --target churned --model own.py:model",
        "visits.csv --target churned --model knn",
        "days.csv --target sales --model knn",
    ],
)
def test_printed_command_reproduces_the_corrected_score(run_cli, arguments):
    first = json.loads(run_cli(f"evaluate {arguments} --cv 3 --jobs 1 --json")[1])
    status, stdout, _ = run_cli(first["remedy"]["command"].removeprefix("truefold ") + " --jobs 1 --json")
    second = json.loads(stdout)
    assert (status, second["remedied"]) == (0, None)
    assert second["score"] == pytest.approx(first["remedied"]["score"])


@pytest.mark.parametrize("model", ["linear", "own.py:model"])
def test_saved_model_does_not_use_leaky_column(run_cli, model):
    status, stdout, stderr = run_cli(
        f"evaluate leaky.csv --target churned --model {model} --cv 3 "
        "--save-model saved --predictions folds.csv"
    )
    assert (status, stderr) == (1, "")
    assert "with the confirmed leaks removed" in stdout
    out_of_fold = pd.read_csv("folds.csv")
    assert 0.6 < (out_of_fold["prediction"] == out_of_fold["truth"]).mean() < 0.85
    for name in ("leaky", "clean"):
        assert run_cli(f"predict saved {name}.csv --out predictions.csv")[0] == 0
        table, predictions = pd.read_csv(f"{name}.csv"), pd.read_csv("predictions.csv")
        assert joblib.load("saved").predict_proba(table)[:, 1] == pytest.approx(predictions["proba_yes"])
        assert 0.6 < (predictions["prediction"] == table["churned"]).mean() < 0.85


def test_a_model_whose_leak_cannot_be_removed_is_not_saved(run_cli):
    pd.read_csv("leaky.csv")[[LEAKY_COLUMN, "churned"]].to_csv("only.csv", index=False)
    status, stdout, _ = run_cli("evaluate only.csv --target churned --cv 3 --save-model saved")
    assert (status, Path("saved").exists()) == (1, False)
    assert "Did not write" in stdout


def test_explain_rejects_an_unknown_code(run_cli):
    status, stdout, stderr = run_cli("explain leek")
    assert (status, stdout) == (2, "")
    assert "'target-leak'" in stderr


def test_findings_page_matches_explain_output(run_cli):
    """Check that docs/findings.md matches `truefold explain`. Regenerate it with docs/write_findings.py."""
    sections = dict(
        re.findall(r"^## (\S+)\n\n(.*?)\n*(?=^## |\Z)", FINDINGS_PAGE.read_text("utf-8"), re.M | re.S)
    )
    assert list(sections) == list(json.loads(run_cli("explain --json")[1])["codes"])
    for code, section in sections.items():
        explanation = json.loads(run_cli(f"explain {code} --json")[1])
        assert section.replace("**", "").split("\n\n") == [explanation["title"], *explanation["paragraphs"]]
        assert explanation["link"].endswith(f"findings.md#{code}")
