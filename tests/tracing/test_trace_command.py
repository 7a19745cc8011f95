"""`truefold trace` on scripts and notebooks, and the magic in a real kernel."""

import json
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from program_samples import make_notebook
from traced_programs import PRELUDE, SHORTHAND, make_program

from truefold.cli import main

LEAKY = make_program("X = scale(X)\nSPLIT\nSCORE\n")
SPLIT, SCORE = SHORTHAND["SPLIT"], SHORTHAND["SCORE"]


def run_trace_command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "truefold", "trace", *arguments], capture_output=True, text=True
    )


@pytest.fixture
def trace_script(tmp_path, capfd):
    def run_script(source):
        (tmp_path / "program.py").write_text(source, "utf-8")
        return main(["trace", str(tmp_path / "program.py"), "--no-replay"]), *capfd.readouterr()

    return run_script


def test_script_runs_as_main_module_with_argv_and_sibling_imports(tmp_path):
    (tmp_path / "sibling.py").write_text("def preprocess(step, X):\n    return step.fit_transform(X)\n")
    body = """
import atexit, io, os, sys, sibling
from sklearn.base import BaseEstimator, TransformerMixin
class Identity(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self
    def transform(self, X):
        return X
if __name__ == "__main__":
    print(sys.argv[1:], os.path.basename(__file__), sys.modules["__main__"].Identity is Identity)
    os.write(1, b"from the file descriptor")
    atexit.register(print, "at exit")
    sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
    X = sibling.preprocess(StandardScaler(), X)
    cross_val_score(make_pipeline(Identity(), Bayes()), X, y, cv=2, n_jobs=2, error_score="raise")
"""
    (tmp_path / "program.py").write_text(make_program(body))
    process = run_trace_command(tmp_path / "program.py", "--json", "--", "--json", "two words")
    (finding,) = json.loads(process.stdout)["findings"]
    assert (process.returncode, finding["path"], finding["line"]) == (1, str(tmp_path / "sibling.py"), 2)
    for expected in "['--json', 'two words'] program.py True", "from the file descriptor", "at exit":
        assert expected in process.stderr


@pytest.mark.parametrize(
    ("ending", "status", "expected_error"),
    [
        ("", 1, ""),
        ("raise SystemExit(0)", 1, ""),
        ("raise SystemExit(7)", 7, ""),
        ("raise SystemExit('exit message')", 1, "exit message"),
        ("Bayes().fit(X, y[:5])", 1, "ValueError"),
    ],
)
def test_program_exit_status_takes_precedence(trace_script, ending, status, expected_error):
    original_state = sys.argv, sys.path[:], sys.modules["__main__"]
    actual_status, out, err = trace_script(LEAKY + ending)
    assert actual_status == status and "fit-before-split" in out and expected_error in err
    assert "tracing/" not in err and "<truefold" not in err
    assert (sys.argv, sys.path, sys.modules["__main__"]) == original_state


def test_script_without_findings_exits_with_status_zero(trace_script):
    status, out, _ = trace_script(make_program("SPLIT\nSCORE"))
    assert status == 0 and out.endswith("No findings in 1 fit and 1 score.\n")


def test_invalid_input_exits_with_status_two(trace_script, tmp_path):
    status, out, err = trace_script("def (")
    assert (status, out, err.count("\n")) == (2, "", 1)
    (tmp_path / "broken.ipynb").write_text("{")
    assert [main(["trace", str(tmp_path / name)]) for name in ("broken.ipynb", "none.py", ".")] == [2, 2, 2]


def test_notebook_with_magics_reports_cell_and_line_numbers(tmp_path):
    (tmp_path / "sibling.txt").write_text("read from its own directory")
    cells = [
        PRELUDE + "!echo from a shell\nprint(open('sibling.txt').read())",
        "X = X.values - np.median(X.values, axis=0)",
        "%%time\nX = scale(X)",
        f"\n%precision 3\n{SPLIT}\n%time model = Bayes().fit(a, c)",
        "%precision 4\ny_pred = model.predict(b)\n(y_pred == d).mean()",
    ]
    (tmp_path / "program.ipynb").write_text(make_notebook(*cells))
    process = run_trace_command(tmp_path / "program.ipynb", "--json", "--no-replay")
    static_finding, traced_finding = json.loads(process.stdout)["findings"]
    assert (static_finding["cell"], static_finding["line"]) == (3, 1)
    assert [(step["cell"], step["line"]) for step in traced_finding["trail"]] == [
        (4, 2),
        (5, 3),
        (5, 4),
        (6, 3),
    ]
    assert "from a shell" in process.stderr and "read from its own directory" in process.stderr


def test_trace_magic_reports_findings_in_ipython_kernel():
    cells = [
        PRELUDE + "%load_ext truefold",
        f"%%truefold_trace\nraw, X = X, scale(X)\n{SPLIT}\n{SCORE}",
        "X = raw\n%truefold_trace on --no-replay",
        SPLIT,
        f"a, c = X, y\n{SCORE}",
        "%truefold_trace off",
    ]
    kernel_notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(kernel_notebook, kernel_name="python3", timeout=120).execute()
    cell_report, session_report = (
        kernel_notebook.cells[index].outputs[-1].data["text/plain"] for index in (1, 5)
    )
    assert "cell 2:2: error fit-before-split" in cell_report and "leakage-free" in cell_report
    assert "cell 5:2: error train-test-overlap" in session_report
