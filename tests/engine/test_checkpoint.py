"""A stopped run resumes to the same result, and stale work is never reused."""

import importlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from long_runs import (
    FAST_OPTIONS,
    FIT_COUNT,
    GRID,
    LoggedRidge,
    X,
    Y,
    assert_same_result,
    make_leaky_table,
    pop_fit_count,
    read_fit_pids,
    wait_until,
)
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Lasso, Ridge
from sklearn.metrics import make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import truefold
from truefold import InputError, evaluate
from truefold.cli import main
from truefold.engine.checkpoint.hashing import ContentHasher

SERIAL_OPTIONS = FAST_OPTIONS | {"n_jobs": 1}


def evaluate_with_checkpoint(directory, X=X, y=Y, **options):
    options = {"search": GRID, "checkpoint": directory / "checkpoint", **SERIAL_OPTIONS, **options}
    return evaluate(LoggedRidge(directory), X, y, **options)


def list_journals(directory):
    return sorted((directory / "checkpoint").glob("*.fits"))


def test_second_run_repeats_only_final_fit(tmp_path):
    expected = evaluate_with_checkpoint(tmp_path, checkpoint=None)
    pop_fit_count(tmp_path)
    for fits in (FIT_COUNT + 1, 1):
        assert_same_result(evaluate_with_checkpoint(tmp_path), expected)
        assert pop_fit_count(tmp_path) == fits
    evaluate_with_checkpoint(tmp_path, search={"alpha": [*GRID["alpha"], 100]})
    assert pop_fit_count(tmp_path) == FIT_COUNT // 3 + 1


def test_killed_command_resumes_without_repeating_checkpointed_fits(tmp_path, monkeypatch, capsys):
    pd.DataFrame(X, columns=list("abcd")).assign(y=Y, town=["Ayr", "Bath"] * 30).to_csv(tmp_path / "t.csv")
    (tmp_path / "mine.py").write_text(
        "from long_runs import GRID, LoggedRidge\n"
        "from sklearn.model_selection import GridSearchCV\n"
        "from sklearn.pipeline import make_pipeline\n"
        "from sklearn.preprocessing import FunctionTransformer\n"
        "COLUMNS = {'a', 'b', 'c', 'd'}\n"
        "keep = FunctionTransformer(lambda X: X[[name for name in X if name in COLUMNS]])\n"
        "model = GridSearchCV(make_pipeline(keep, LoggedRidge('.')), {'loggedridge__alpha': GRID['alpha']})\n"
    )

    arguments = shlex.split(
        "evaluate t.csv --target y --model mine.py:model --cv 3 --no-checks --json --jobs"
    )

    def start_command(jobs):
        module_path = os.pathsep.join(str(Path(file).parent) for file in (__file__, truefold.__path__[0]))
        environment = os.environ | {"PYTHONPATH": module_path, "PYTHONHASHSEED": jobs}
        command = [sys.executable, "-m", "truefold", *arguments, jobs, "--checkpoint", "checkpoint"]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True)

    (tmp_path / "wait after 10").touch()
    with start_command("1") as first:
        wait_until((tmp_path / "waiting").exists)
        first.kill()
        assert re.search(
            r"terminated while it fitted LoggedRidge with loggedridge__alpha=\S+ on .*fold",
            first.stderr.read(),
        )
    assert pop_fit_count(tmp_path) == 10
    (tmp_path / "waiting").unlink()
    (tmp_path / "wait after 8").touch()  # The final fit, which runs in a worker.
    with start_command("2") as second:
        wait_until((tmp_path / "waiting").exists)
        workers = psutil.Process(second.pid).children()
        second.kill()
        second.communicate(timeout=30)  # This returns once every worker has exited.
    assert {*read_fit_pids(tmp_path)} <= {worker.pid for worker in workers}
    assert pop_fit_count(tmp_path) == FIT_COUNT - 10
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main([*arguments, "1", "--checkpoint", "checkpoint"]) == 0
    resumed = json.loads(capsys.readouterr().out)
    assert pop_fit_count(tmp_path) == 1
    assert main([*arguments, "1"]) == 0
    assert resumed == json.loads(capsys.readouterr().out)
    assert not list((tmp_path / "checkpoint").glob("*.running"))


def perturb_value(values):
    values = values.copy()
    values.flat[7] += 1e-9
    return values


@pytest.mark.parametrize(
    "change",
    [
        {"X": perturb_value(X)}, {"y": perturb_value(Y)}, {"groups": np.arange(60) // 2}, {"seed": 1},
        {"metric": "mae"}, {"search": {"alpha": [0.2, 4, 40]}}, {"cv": truefold.KFold(3, seed=5)},
    ],
    ids=lambda change: next(iter(change)),
)  # fmt: skip
def test_changed_arguments_invalidate_checkpoint(change, tmp_path):
    evaluate_with_checkpoint(tmp_path)
    pop_fit_count(tmp_path)
    result = evaluate_with_checkpoint(tmp_path, **change)
    assert pop_fit_count(tmp_path) == FIT_COUNT + 1
    assert_same_result(result, evaluate_with_checkpoint(tmp_path, checkpoint=None, **change))


def test_changed_weights_or_scorer_invalidate_checkpoint(tmp_path):
    def make_power_scorer(power):
        return make_scorer(lambda y, y_pred: np.mean(abs(y - y_pred) ** power), greater_is_better=False)

    for options in (
        *({"sample_weight": np.arange(1, 61) ** n} for n in (1, 2)),
        *({"metric": make_power_scorer(n)} for n in (1, 2)),
    ):
        assert_same_result(
            *(
                evaluate(Ridge(), X, Y, checkpoint=path, **options, **SERIAL_OPTIONS)
                for path in (tmp_path, None)
            )
        )


def test_changed_library_version_invalidates_checkpoint(tmp_path, monkeypatch):
    evaluate_with_checkpoint(tmp_path)
    monkeypatch.setattr(sklearn, "__version__", "99.0")
    evaluate_with_checkpoint(tmp_path)
    assert pop_fit_count(tmp_path) == 2 * (FIT_COUNT + 1)


CELL = """
import dataclasses, functools, numpy as np, tools
from sklearn.base import BaseEstimator, TransformerMixin
POWER, TABLE, CALLS = 1, {"cut": np.array([2.0])}, []
@functools.lru_cache
def cached(): return 3.0
def closed(by): return lambda X: X + by
shift = closed(4.0)
@dataclasses.dataclass
class Settings:
    width: float = 5.0
class Base(BaseEstimator, TransformerMixin):
    level, fits, extra = 6.0, 0, {1.25}
    @property
    def slope(self): return 7.0
    @staticmethod
    def bend(X, by=8.0): return np.tanh(X * by)
class Mine(Base):
    def fit(self, X, y=None):
        CALLS.append(len(X))
        Base.fits += 1
        self.extra.add(1.25)
        return self
    def transform(self, X):
        from late import LATE
        X = [row ** POWER + TABLE["cut"] + cached() + LATE + sum(self.extra) for row in X]
        return self.bend(shift(tools.scaled(np.array(X)) / Settings().width) - self.level + self.slope)
"""
FILES = {"tools": "FACTOR, OTHER = 0.01, 10.0\ndef scaled(X): return X * FACTOR\n", "late": "LATE = 9.0\n"}


@pytest.fixture
def count_refits(tmp_path, monkeypatch):
    """Return a function that replaces `old` with `new` in the model's source and returns the fit count."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def count_refits(old, new, runs=1):
        for name, text in FILES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        names = {"__name__": "__main__"}
        exec(compile(CELL.replace(old, new), f"<cell {old}>", "exec"), names)
        for _ in range(runs):
            evaluate(
                make_pipeline(names["Mine"](), Ridge()),
                X,
                Y,
                checkpoint=tmp_path / "checkpoint",
                **SERIAL_OPTIONS,
            )
        return len(names["CALLS"])

    assert count_refits("", "", runs=2) == 3 + 1 + 1
    return count_refits


def test_changed_model_source_or_dependency_invalidates_checkpoint(count_refits):
    edits = {
        "= 1, {": "= 2, {",
        "1.25}": "1.25, 1}",
        "tanh": "sin",
        "X * FACTOR": "X * FACTOR * 2",
        "0.01": "0.02",
    }
    for old, new in (edits | {f"{n}.0": f"{n}.5" for n in range(2, 10)}).items():
        assert count_refits(old, new) == 3 + 1, old


def test_unrelated_source_changes_do_not_invalidate_checkpoint(count_refits):
    for old, new in {"class Mine": "\n# A remark.\nUNUSED = 1\nclass Mine", "10.0": "11.0"}.items():
        assert count_refits(old, new) == 1, old


def test_unhashable_model_is_not_restored_from_checkpoint(tmp_path, caplog):
    for factor in (1, 2):
        source = (factor for _ in range(99))
        model = make_pipeline(FunctionTransformer(lambda X, source=source: X * next(source)), Ridge(50))
        assert_same_result(
            *(evaluate(model, X, Y, checkpoint=path, **SERIAL_OPTIONS) for path in (tmp_path, None))
        )
    assert "cannot be compared between runs" in caplog.text


@pytest.mark.parametrize(
    "make_container",
    [
        np.array, list, pd.Series, lambda cells: pd.DataFrame({"a": cells}, dtype="category"),
        lambda cells: pd.DataFrame({"a": cells}).astype(str), lambda cells: pl.DataFrame({"a": cells}),
        lambda cells: pd.Series([None, *cells], dtype="Int64"), lambda cells: sparse.coo_array([cells]),
        lambda cells: pd.to_datetime(cells, utc=True), lambda cells: np.array(cells, object),
    ],
)  # fmt: skip
def test_data_is_hashed_by_content(make_container):
    one, copy, other = (
        ContentHasher().compute_hash(make_container([2**60, 3, last]))
        for last in (2**60 + 1, 2**60 + 1, 2**60 + 2)
    )
    assert one == copy != other


@settings(max_examples=8)
@given(position=st.floats(0.05, 0.95), corruption=st.sampled_from([None, b"\0", b"\n", b"\xff7"]))
def test_journal_corruption_invalidates_only_affected_entries(position, corruption, tmp_path_factory):
    directory = tmp_path_factory.mktemp("damaged")
    expected, (journal,) = evaluate_with_checkpoint(directory), list_journals(directory)
    data, _ = journal.read_bytes(), pop_fit_count(directory)
    cut = int(position * len(data))
    journal.write_bytes(data[:cut] + (corruption + data[cut + 1 :] if corruption else b""))
    assert_same_result(evaluate_with_checkpoint(directory), expected)
    assert pop_fit_count(directory) - 1 <= (2 if corruption else data[cut:].count(b"\n") + 1)
    evaluate_with_checkpoint(directory)
    assert pop_fit_count(directory) == 1


@pytest.mark.parametrize(
    ("model", "search"),
    [
        (Lasso(), {"alpha": [0.001, 0.01, 0.1]}),
        (make_pipeline(PCA(), Lasso()), {"pca__n_components": [2, 3], "lasso__alpha": [0.01, 0.1]}),
        (RandomForestRegressor(), {"n_estimators": [1, 2, 3]}),
        (make_pipeline(StandardScaler(), Ridge()), truefold.ForwardSelection(2)),
    ],
    ids=["across folds", "a prefix", "a candidate group", "selection"],
)
def test_shared_fits_resume_bitwise_identically_from_truncated_journal(model, search, tmp_path):
    options = {"search": search, **SERIAL_OPTIONS}
    expected = evaluate(model, X, Y, checkpoint=tmp_path / "checkpoint", **options)
    lines = list_journals(tmp_path)[0].read_bytes().split(b"\n")
    for line_count in (2, len(lines) // 2, len(lines) - 2):
        first, *others = list_journals(tmp_path)
        first.write_bytes(b"\n".join(lines[:line_count]))
        for path in others:
            path.unlink()
        assert_same_result(evaluate(model, X, Y, checkpoint=tmp_path / "checkpoint", **options), expected)


def test_compare_contrast_and_corrected_evaluation_resume_from_checkpoint(tmp_path):
    model, checkpoint = make_pipeline(StandardScaler(), LoggedRidge(tmp_path)), tmp_path / "checkpoint"
    table = make_leaky_table("Ayr").drop(columns="town")
    for run_evaluation, final_fits in (
        (
            lambda: truefold.compare(
                [model, LoggedRidge(tmp_path)], X, Y, checkpoint=checkpoint, **SERIAL_OPTIONS
            ),
            2,
        ),
        (lambda: truefold.contrast(model, X, Y, checkpoint=checkpoint, **SERIAL_OPTIONS), 1),
        (lambda: evaluate(model, table, "y", checkpoint=checkpoint, cv=3, n_jobs=1).remedied, 2),
    ):
        expected = run_evaluation().to_dict()
        assert pop_fit_count(tmp_path) > final_fits
        assert run_evaluation().to_dict() == expected
        assert pop_fit_count(tmp_path) == final_fits


def test_concurrent_runs_share_directory_and_preserve_unrelated_files(tmp_path):
    other_files = {
        tmp_path / "checkpoint" / name: name for name in ("notes.txt", "a.fits", "truefold-1.running")
    }
    (tmp_path / "checkpoint").mkdir()
    for path, text in other_files.items():
        path.write_text(text)
    with ThreadPoolExecutor() as pool:
        first, same, _ = pool.map(lambda seed: evaluate_with_checkpoint(tmp_path, seed=seed), (0, 0, 1))
    assert_same_result(first, same)
    pop_fit_count(tmp_path)
    assert_same_result(evaluate_with_checkpoint(tmp_path), first)
    assert pop_fit_count(tmp_path) == 1
    assert {path: path.read_text() for path in other_files} == other_files


def test_checkpoint_write_failure_does_not_affect_result(tmp_path, caplog):
    resource, expected = pytest.importorskip("resource"), evaluate_with_checkpoint(tmp_path, checkpoint=None)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class DiskFillingRidge(LoggedRidge):
        def predict(self, X):  # The result is saved right after this call.
            resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, limits[1]))
            return super().predict(X)

    try:
        result = evaluate(
            DiskFillingRidge(tmp_path),
            X,
            Y,
            search=GRID,
            checkpoint=tmp_path / "checkpoint",
            **SERIAL_OPTIONS,
        )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.fold_scores == expected.fold_scores
    assert [path.stat().st_size for path in list_journals(tmp_path)] == [1_000]
    assert caplog.text.count("not all its work is saved") == 1


def test_invalid_checkpoint_path_raises_before_fitting(tmp_path):
    (tmp_path / "data.csv").write_text("mine")
    for path in (tmp_path / "data.csv", tmp_path / "data.csv" / "inside", "", True):
        with pytest.raises(InputError, match="checkpoint"):
            evaluate_with_checkpoint(tmp_path, checkpoint=path)
    assert (pop_fit_count(tmp_path), (tmp_path / "data.csv").read_text()) == (0, "mine")
