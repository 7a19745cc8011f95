"""The HTML reports of code checks and holdout tests, and the terminal's verdict on a weak model."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from leaky_tables import make_clean_table
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from test_report_figures import FAST, extract_text, get_points

import truefold
from truefold.cli import main

PROGRAM = """
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler
X, y = load_iris(return_X_y=True)
X = StandardScaler().fit_transform(X) if "<b>" else None
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
GaussianNB().fit(X_train, y_train).score(X_test, y_test)
"""
TABLE = make_clean_table(300).drop(columns="plan")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", ["check", "trace"])
def test_code_report_escapes_source_lines(command, capsys):
    Path("study.py").write_text(PROGRAM)
    assert main([command, "study.py", "--html", "review.html", "--json"]) == 1
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    page = Path("review.html").read_text("utf-8")
    text = extract_text(page)
    assert "No. The code leaks." in text and "study.py:7" in text and finding["fix"] in text
    assert PROGRAM.splitlines()[6] in text and "<b>" not in page
    assert ("the leakage-free score is" in text) == (command == "trace")
    assert main([command, "study.py", "--html", "study.py"]) == 2
    assert Path("study.py").read_text() == PROGRAM


def test_code_report_passes_only_if_all_files_were_read():
    assert "Not all of it was checked." in truefold.check(".").to_html()
    Path("clean.py").write_text("x = 1")
    assert "No leakage detected in the code." in truefold.check(".").to_html()
    assert "whether any score beats a baseline" in repr(truefold.check("."))
    Path("broken.py").write_text("def (")
    text = extract_text(truefold.check(".").to_html())
    assert "Not all of it was checked." in text and "Not read broken.py" in text


def test_feature_check_has_html_report():
    def build(table):
        return table.assign(lag=table["sales"].shift(1), lead=table["sales"].shift(-1))

    table = pd.DataFrame({"day": range(30), "sales": np.random.default_rng(0).normal(size=30)})
    text = extract_text(truefold.check_features(build, table, time="day").to_html())
    assert "look-ahead 'lead'" in text and "Clean columns day, sales, lag" in text


def test_holdout_figures_use_best_model_predictions():
    files = truefold.split(TABLE, "parts", target="churned").files
    train, X = pd.read_parquet(files["train"]), pd.read_parquet(files["test"])
    model = LogisticRegression().fit(train[X.columns], train["churned"])
    worse = LogisticRegression().fit(-train[X.columns], train["churned"])
    holdout_result = truefold.test("parts", {"worse": worse, "best": model})
    y_true, figures = pd.read_csv(truefold.unseal("parts"))["churned"], holdout_result.figures()
    area = metrics.roc_auc_score(y_true, model.predict_proba(X)[:, 1])
    assert metrics.auc(*get_points(figures["roc"]).T) == pytest.approx(area)
    table = metrics.confusion_matrix(y_true, model.predict(X))
    assert [int(label.get_text()) for label in figures["confusion"].axes[0].texts] == table.ravel().tolist()
    assert "Predictions on the test set, of best" in extract_text(holdout_result.to_html())
    assert "curves" not in holdout_result.to_dict()


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (LinearRegression(), None),
        (DummyRegressor(), "The model cannot be distinguished from the baseline"),
        (DummyRegressor(strategy="constant", constant=9), "The model is worse than the baseline"),
    ],
)
def test_terminal_reports_model_that_does_not_beat_baseline(model, expected):
    table = TABLE[["age", "spend"]].assign(y=TABLE["age"] + TABLE["calls"] / 10)
    result = truefold.evaluate(model, table, "y", **FAST)
    truefold.split(table, "parts", target="y")
    for rendered in result, truefold.test("parts", result.model):
        assert (expected or "The score beats the baseline") in " ".join(repr(rendered).split())


def test_model_name_is_optional_if_file_defines_one_estimator(capsys):
    TABLE.to_csv("data.csv", index=False)
    line = shlex.split("evaluate data.csv --target churned --model own.py --no-checks --cv 2 --jobs 1")
    source = "from sklearn.naive_bayes import GaussianNB\nfirst = GaussianNB()\n"
    Path("own.py").write_text(source)
    assert main(line) == 0
    text = capsys.readouterr().out
    assert "GaussianNB" in text and f"300 rows, {(TABLE['churned'] == 'yes').sum()} positive" in text
    Path("own.py").write_text(source + "second = GaussianNB()")
    assert main(line) == 2 and "own.py:NAME. Its models: 'first' and 'second'." in capsys.readouterr().err
