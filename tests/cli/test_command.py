"""`truefold evaluate` and `truefold predict`, as a user runs them."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.linear_model import LogisticRegression

import truefold
from truefold.cli import main
from truefold.cli.output import get_exit_status
from truefold.core.findings import Finding, Severity
from truefold.steps import date_parts

SAMPLE = Path(__file__).parents[1] / "samples" / "format1.model"
EVALUATE = "evaluate data.csv --target cured --model linear --cv 3 --jobs 1"
TRUEFOLD = [sys.executable, "-m", "truefold"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    rng = np.random.default_rng(0)
    dose = rng.normal(size=120).round(4)
    cured = np.where(dose + rng.normal(size=120) > 0, "yes", "no")
    arms = rng.choice(["Drug", "Placebo"], 120)
    table = pd.DataFrame({"id": np.arange(120), "dose": dose, "arm": arms, "cured": cured})
    table.to_csv("data.csv", index=False)
    return table


@pytest.fixture
def run(capfd):
    return lambda line, *extra_arguments: (main([*line.split(), *extra_arguments]), *capfd.readouterr())


def test_json_output_matches_python_api_result(run, table):
    status, out, err = run(EVALUATE, "--json", "--predictions", "folds.csv")
    expected = truefold.evaluate("linear", table, "cured", cv=3)
    assert (status, err) == (0, "")
    assert json.loads(out)["score"] == pytest.approx(expected.score)
    assert json.loads(out)["interval"] == pytest.approx(expected.interval)
    pd.testing.assert_frame_equal(pd.read_csv("folds.csv"), expected.predictions, check_dtype=False)


def test_summary_starts_with_score_and_is_within_size_limits(run):
    score = json.loads(run(EVALUATE, "--json")[1])["score"]
    lines = run(EVALUATE)[1].splitlines()
    assert lines[0].split()[:5] == ["ROC", "AUC", f"{score:.3f}", "95%", "CI"]
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 110


def test_progress_is_displayed_when_stderr_is_a_tty(run, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    assert "score" in json.loads(run(EVALUATE, "--json")[1])
    assert "Fitting" in terminal.getvalue()


@pytest.mark.parametrize(("severity", "status"), [("error", 1), ("warning", 0), ("note", 0)])
def test_exit_status_is_nonzero_only_for_error_findings(severity, status):
    assert get_exit_status([Finding("shift", Severity(severity), "message", "fix")]) == status


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("evaluate data.csv", "--target"),
        ("evaluate gone.csv --target cured", "no such file"),
        ("evaluate data.csv --target curd", "Did you mean 'cured'"),
        (f"{EVALUATE} --model deep", "no preset"),
        (f"{EVALUATE} --model gone.py:model", "no file gone.py"),
        (f"{EVALUATE} --model broken.py:1x", "FILE.py:NAME"),
        (f"{EVALUATE} --model broken.py:model", "ZeroDivisionError"),
        (f"{EVALUATE} --metric acuracy", "'accuracy'"),
        (f"{EVALUATE} --cv 1", "cv"),
        (f"{EVALUATE} --jobs 0", "jobs"),
        (f"{EVALUATE} --gap 3", "time"),
        (f"{EVALUATE} --positive maybe", "maybe"),
        (f"{EVALUATE} --predictions data.csv", "in use"),
        (f"{EVALUATE} --save-model gone/model", "Cannot write"),
        (f"{EVALUATE} --save-model .", "Cannot write"),
        ("predict gone.model data.csv --out out.csv", "Cannot read"),
        ("predict data.csv data.csv --out out.csv", "not a model"),
        ("predict data.csv data.csv --out out.docx", ".parquet"),
    ],
)
def test_invalid_input_exits_with_status_2_and_one_line_error(run, line, message):
    Path("broken.py").write_text("1 / 0")
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert sorted(os.listdir()) == ["broken.py", "data.csv"]


def test_predictions_are_independent_of_input_file_format(run, table):
    run(EVALUATE, "--save-model", "model")
    expected = joblib.load("model").predict_proba(table)[:, 1]
    bare = table[["arm", "dose", "id"]].rename(columns=str.upper)
    bare.assign(ARM=table["arm"].str.lower()).to_csv("a.csv", sep=";", decimal=",", index=False)
    bare.to_excel("b.xlsx", index=False)
    table.assign(cured=None, extra=1.5).to_parquet("c.parquet")
    for file in ("data.csv", "a.csv", "b.xlsx", "c.parquet"):
        status, out, _ = run(f"predict model {file} --out out.csv --json")
        assert (status, json.loads(out)["rows"]) == (0, 120)
        np.testing.assert_allclose(pd.read_csv("out.csv")["proba_yes"], expected)
    table.drop(columns="dose").to_csv("d.csv", index=False)
    assert "lacks 'dose'" in run("predict model d.csv --out out.csv")[2]


def test_predict_accepts_joblib_serialized_estimator(run, table):
    model = LogisticRegression().fit(table[["dose"]], table["cured"])
    joblib.dump(model, "model", compress=3)
    assert run("predict model data.csv --out out.parquet")[0] == 0
    assert list(pd.read_parquet("out.parquet")["prediction"]) == list(model.predict(table[["dose"]]))


def test_markup_in_names_and_labels_is_escaped(run, table):
    name = "[/bold]\x1b[2J:smile:"
    labels = table.pop("cured").map({"yes": "=cmd|'/c calc'!A1", "no": "[red]\x1b]0;x\x07"})
    table.assign(**{name: labels}).to_parquet("data.parquet")
    status, out, err = run(EVALUATE.replace(".csv", ".parquet"), "--target", name, "--predictions", "out.csv")
    assert (status, err) == (0, "")
    assert r"[/bold]\x1b[2J:smile:" in out
    assert "\x1b" not in out
    assert set(pd.read_csv("out.csv")["truth"]) == {"'=cmd|'/c calc'!A1", "[red]\x1b]0;x\x07"}


def test_model_format_1_is_backward_compatible(run):
    """Check predictions of `SAMPLE`, a saved model that contains no scikit-learn object.

    The model predicts "yes" if `arm` is "Drug", `dose` exceeds 2 and `day` is in April.
    """
    rows = "03/04/24;drug;2,500", "04/03/24;Drug;2,500", "03/04/24;Drug;1,500", "03/04/24;Placebo;2,500"
    Path("new.csv").write_text("\n".join(["day;arm;dose", *rows]))
    assert run("predict", str(SAMPLE), "new.csv", "--out", "out.csv")[0] == 0
    assert list(pd.read_csv("out.csv")["prediction"]) == ["yes", "no", "no", "no"]


def test_date_parts_output_is_backward_compatible():
    angles = 2 * np.pi * np.array([1.25 / 365.2425, 1 / 7, 0.25])
    parts = date_parts(pd.Series(["02/01/1970 06"]), spelling="%d/%m/%Y %H")
    np.testing.assert_allclose(parts, [[1.25, *np.sin(angles), *np.cos(angles)]], atol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved.replace(b'"format": 1', b'"format": 2'), "upgrade"),
        (lambda saved: saved[:-9], "damaged"),
    ],
)
def test_newer_format_or_truncated_model_is_rejected(run, change, message):
    Path("model").write_bytes(change(SAMPLE.read_bytes()))
    assert message in run("predict model data.csv --out out.csv")[2]


def test_custom_and_preset_models_load_in_subprocess_without_truefold(run, table):
    Path("own").mkdir()
    Path("own/own_squash.py").write_text("import numpy as np\ndef squash(x): return np.tanh(x)")
    Path("own/model.py").write_text("""
import os
from own_squash import squash
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

class Dose(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        print("chatter")
        os.write(1, b"chatter from compiled code")
        return self

    def transform(self, X):
        return squash(X[["dose"]])

model = GridSearchCV(Pipeline([("dose", Dose()), ("clf", LogisticRegression())]), {"clf__C": [0.5, 2]})
""")
    own = json.loads(run(EVALUATE, "--model", "own/model.py:model", "--save-model", "own.model", "--json")[1])
    run(EVALUATE, "--save-model", "preset.model")
    script = """
import sys, json, joblib, pandas
sys.modules["truefold"] = None
rows = pandas.read_csv("data.csv").drop(columns="cured")
print(json.dumps([joblib.load(name).predict_proba(rows).tolist() for name in ("own.model", "preset.model")]))
"""
    own_proba, preset_proba = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    X = np.tanh(table[["dose"]])
    expected = LogisticRegression(C=own["best_params"]["clf__C"]).fit(X, table["cured"])
    np.testing.assert_allclose(own_proba, expected.predict_proba(X))
    np.testing.assert_allclose(preset_proba, joblib.load("preset.model").predict_proba(table))


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to a process group")
def test_sigint_terminates_workers_and_writes_no_output():
    Path("slow.py").write_text("""
import os, pathlib, time
from sklearn.dummy import DummyClassifier

FIRST = os.getpid()

class Slow(DummyClassifier):
    def fit(self, X, y):
        if os.getpid() != FIRST:
            pathlib.Path("working").touch()
            time.sleep(3_600)
        time.sleep(1)
        return super().fit(X, y)
""")
    line = f"{EVALUATE} --model slow.py:Slow --cv 10 --jobs 2 --save-model model --predictions out.csv"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TRUEFOLD, *line.split()], start_new_session=True, **pipes) as command:
        try:
            while not Path("working").exists() and command.poll() is None:
                time.sleep(0.05)
            workers = psutil.Process(command.pid).children(recursive=True)
            os.killpg(command.pid, signal.SIGINT)
            # The pipes close only once every worker has exited.
            out, err = command.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            os.killpg(command.pid, signal.SIGKILL)
            raise
    assert workers
    assert (command.returncode, out, err) == (130, "", "truefold: interrupted\n")
    assert sorted(os.listdir()) == ["data.csv", "slow.py", "working"]


@pytest.mark.parametrize("arguments", [["--help"], ["evaluate", "--help"], ["predict", "--help"]])
def test_help_does_not_import_third_party_dependencies(arguments):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *TRUEFOLD[1:], *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.stdout.startswith("usage: truefold")
    assert "argparse" in imported
    assert not imported & {"sklearn", "pandas", "numpy", "numba", "rich"}
