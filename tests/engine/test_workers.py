"""Local and Dask workers give the same results as a serial run, and their crashes are handled."""

import json
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections import Counter

import dask
import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
import sklearn
from distributed import Client, LocalCluster, Status
from long_runs import (
    FAST_OPTIONS,
    FIT_COUNT,
    GRID,
    LoggedRidge,
    TrackedString,
    X,
    Y,
    assert_same_result,
    make_leaky_table,
    pop_fit_count,
    read_fit_pids,
    wait_until,
)
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_info

import truefold
from truefold import InputError, evaluate
from truefold.cli import main
from truefold.engine.progress import register_callback

LOOPBACK = {
    "host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "silence_logs": 50,
    "scheduler_kwargs": {"dashboard": False},
}  # fmt: skip


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["processes", "cluster"])
def backend_options(request, monkeypatch):
    if request.param == "cluster":
        return {"scheduler": request.getfixturevalue("client").scheduler.address}
    for name in ("_MIN_TIMING_SECONDS", "_PROCESS_STARTUP_SECONDS"):  # Even a small job then uses workers.
        monkeypatch.setattr(f"truefold.engine.parallel.backends.{name}", 0)
    return {"n_jobs": 2}


def test_user_model_is_fitted_in_workers_with_the_same_result(backend_options, tmp_path):
    fit = LoggedRidge.fit
    result = evaluate(LoggedRidge(tmp_path), X, Y, search=GRID, **FAST_OPTIONS, **backend_options)
    assert len(read_fit_pids(tmp_path)) == FIT_COUNT + 1
    assert os.getpid() not in read_fit_pids(tmp_path)
    assert (
        type(result.model) is LoggedRidge and LoggedRidge.fit is fit
    )  # The class was not replaced by a copy.
    serial_result = evaluate(LoggedRidge(tmp_path), X, Y, search=GRID, n_jobs=1, **FAST_OPTIONS)
    assert_same_result(result, serial_result)
    assert np.array_equal(result.model.predict(X), serial_result.model.predict(X))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (Lasso(), {"search": {"alpha": [0.01, 0.1, 1]}}),
        (make_pipeline(PCA(), DecisionTreeRegressor()), {"search": {"pca__n_components": [1, 2, 3]}}),
        (make_pipeline(StandardScaler(), Ridge()), {"search": truefold.ForwardSelection(2)}),
        (Ridge(), {"search": GRID, "inner_cv": "aic"}),
    ],
    ids=["across folds", "a prefix", "selection", "a criterion"],
)
def test_fast_paths_give_the_same_result_in_workers(model, options, backend_options):
    assert_same_result(
        *(
            evaluate(model, X, Y, **options, **FAST_OPTIONS, **execution_options)
            for execution_options in (backend_options, {"n_jobs": 1})
        )
    )


def test_joblib_dask_backend_sends_even_the_smallest_jobs_to_the_cluster(client):
    def count_tasks():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    for run_evaluation in (
        lambda: evaluate(Ridge(), X, Y, **FAST_OPTIONS),
        lambda: truefold.compare([Ridge(), Lasso()], X, Y, **FAST_OPTIONS),
        lambda: truefold.contrast(make_pipeline(StandardScaler(), Ridge()), X, Y, **FAST_OPTIONS),
    ):
        before, serial_result = count_tasks(), run_evaluation()
        assert count_tasks() == before
        with joblib.parallel_config(backend="dask", client=client):
            assert run_evaluation().to_dict() == serial_result.to_dict()
        assert count_tasks() > before


def test_dataset_is_unpickled_once_per_worker(backend_options, tmp_path):
    table, options = (
        make_leaky_table(TrackedString(tmp_path / "unpickle_counts")),
        {"cv": "holdout", "inner_cv": "holdout", "shortcuts": False},
    )
    result = evaluate("linear", table, "y", search=truefold.ForwardSelection(2), **options, **backend_options)
    assert "leak" not in result.remedied._plan.dataset.features
    unpickle_counts = Counter((tmp_path / "unpickle_counts").read_text().split())
    unpickle_counts.pop(str(os.getpid()), None)
    assert set(unpickle_counts.values()) == {1}


def test_errors_and_warnings_propagate_from_workers(backend_options):
    def emit_warning(X):
        warnings.warn("example warning", UserWarning, stacklevel=1)
        return X

    with pytest.warns(UserWarning, match="example warning"):
        evaluate(
            make_pipeline(FunctionTransformer(emit_warning), Ridge()), X, Y, **FAST_OPTIONS, **backend_options
        )
    with pytest.raises(InputError, match=r"FunctionTransformer .* failed on fold \d: division by zero"):
        evaluate(
            make_pipeline(FunctionTransformer(lambda X: 1 / 0), Ridge()),
            X,
            Y,
            **FAST_OPTIONS,
            **backend_options,
        )


def test_unpicklable_model_runs_locally_but_is_rejected_for_a_cluster(client):
    lock = threading.Lock()
    model = make_pipeline(FunctionTransformer(lambda X: lock.locked() or X), Ridge())
    assert_same_result(*(evaluate(model, X, Y, n_jobs=n, **FAST_OPTIONS) for n in (2, 1)))
    with pytest.raises(InputError, match="cannot be sent to the cluster"):
        evaluate(model, X, Y, scheduler=client, **FAST_OPTIONS)


def test_command_sends_the_model_module_and_its_imports(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    pd.DataFrame(X, columns=list("abcd")).assign(y=Y).to_csv("t.csv", index=False)
    (tmp_path / "shrinking.py").write_text("def shrink(values):\n    return values / 2\n")
    (tmp_path / "mine.py").write_text(
        "import shrinking\nfrom sklearn.linear_model import Ridge\n"
        "class Half(Ridge):\n    def predict(self, X):\n        return shrinking.shrink(super().predict(X))\n"
    )
    scores = []
    for execution_options in (["--jobs", "1"], ["--scheduler", client.scheduler.address]):
        arguments = ["evaluate", "t.csv", "--target", "y", "--model", "mine.py:Half", "--no-checks", "--json"]
        assert main([*arguments, "--cv", "3", *execution_options]) == 0
        scores.append(json.loads(capsys.readouterr().out)["fold_scores"])
    assert scores[0] == scores[1]


def test_in_process_threaded_cluster_matches_serial_result(tmp_path):
    fit = LoggedRidge.fit
    cluster = LocalCluster(n_workers=1, threads_per_worker=3, processes=False, **LOOPBACK)
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        result = evaluate(LoggedRidge(tmp_path), X, Y, search=GRID, **FAST_OPTIONS)
    assert LoggedRidge.fit is fit
    assert_same_result(result, evaluate(LoggedRidge(tmp_path), X, Y, search=GRID, n_jobs=1, **FAST_OPTIONS))


def test_worker_version_mismatch_raises_input_error(client, monkeypatch):
    monkeypatch.setattr("sklearn.__version__", "99.0")
    with pytest.raises(InputError, match=r"A worker has sklearn .* but this process has 99\.0"):
        evaluate(Ridge(), X, Y, scheduler=client, **FAST_OPTIONS)


@pytest.mark.parametrize("fault", ["scheduler", "worker"])
def test_cluster_failure_during_evaluation_raises_input_error(fault, monkeypatch):
    monkeypatch.setattr("truefold.engine.parallel.dask._CONNECT_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr("truefold.engine.parallel.dask._WORKER_TIMEOUT_SECONDS", 0.1)
    short_timeout = dask.config.set(
        {"distributed.comm.timeouts.connect": "0.5s"}
    )  # For the cluster's shutdown.
    cluster = LocalCluster(n_workers=1, threads_per_worker=1, processes=False, memory_limit=0, **LOOPBACK)
    with short_timeout, cluster:
        (worker,) = cluster.workers.values()

        def inject_fault(planned, completed):
            if completed and fault == "scheduler":
                cluster.sync(cluster.scheduler.close)
            elif completed:
                cluster.loop.add_callback(setattr, worker, "status", Status.paused)

        with (
            register_callback(inject_fault),
            pytest.raises(InputError, match=r"Lost the scheduler|no worker left"),
        ):
            evaluate(DecisionTreeRegressor(), X, Y, scheduler=cluster.scheduler_address, checks=False, cv=20)


def test_unreachable_or_empty_cluster_raises_one_line_error(monkeypatch):
    for name in ("_CONNECT_TIMEOUT_SECONDS", "_WORKER_TIMEOUT_SECONDS"):
        monkeypatch.setattr(f"truefold.engine.parallel.dask.{name}", 0.3)

    def get_error_message(scheduler):
        with pytest.raises(InputError) as caught:
            evaluate(Ridge(), X, Y, scheduler=scheduler)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        assert "Cannot reach" in get_error_message(address)
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "distributed", None)
            assert "dask[distributed]" in get_error_message(address)
    assert "must be an address" in get_error_message("")
    with LocalCluster(n_workers=0, processes=False, **LOOPBACK) as cluster:
        monkeypatch.setattr("truefold.engine.parallel.dask._CONNECT_TIMEOUT_SECONDS", 5)
        assert "has no workers" in get_error_message(cluster.scheduler_address)


def test_sklearn_config_and_thread_limits_propagate_to_workers(backend_options):
    def raise_error_with_settings(X):
        thread_count = max(pool["num_threads"] for pool in threadpool_info())
        raise ValueError(f"{os.getpid()} {sklearn.get_config()['working_memory']} {thread_count}")

    model = make_pipeline(FunctionTransformer(raise_error_with_settings), Ridge())
    with sklearn.config_context(working_memory=123), pytest.raises(InputError, match=r" 123 1\.") as caught:
        evaluate(model, X, Y, **FAST_OPTIONS, **backend_options)
    assert f": {os.getpid()} " not in str(caught.value)


@pytest.mark.parametrize(
    ("model", "search"),
    [
        (make_pipeline(PCA(), Lasso()), {"pca__n_components": [2, 3], "lasso__alpha": [0.01, 0.1]}),
        (make_pipeline(StandardScaler(), DecisionTreeRegressor()), truefold.ForwardSelection(2)),
    ],
    ids=["fast paths", "reference path"],
)
def test_results_do_not_depend_on_where_a_chunk_is_suspended(model, search, client, monkeypatch):
    monkeypatch.setattr("truefold.engine.parallel.retry._CHUNK_TIME_LIMIT_SECONDS", 0)
    options = {"search": search, **FAST_OPTIONS}
    assert_same_result(evaluate(model, X, Y, scheduler=client, **options), evaluate(model, X, Y, **options))


def test_long_task_checkpoints_partial_results(tmp_path):
    class SlowRidge(Ridge):
        def fit(self, X, y):
            time.sleep(0.5)
            (tmp_path / f"{self.alpha} {len(list(tmp_path.glob('*.fits')))}.log").touch()
            return super().fit(X, y)

    folds = [(np.arange(45), np.arange(45, 60))]
    options = {"search": {"alpha": list(range(1, 7))}, "cv": folds, "inner_cv": "holdout", "checks": False}
    evaluate(SlowRidge(), X, Y, checkpoint=tmp_path, n_jobs=2, **options)
    assert (tmp_path / "6 1.log").exists() and not (tmp_path / "6 0.log").exists()


def test_joblib_parallel_is_usable_after_parallel_evaluation(tmp_path):
    evaluate(LoggedRidge(tmp_path), X, Y, n_jobs=2, **FAST_OPTIONS)
    assert joblib.Parallel(2)(joblib.delayed(abs)(value) for value in (-1, -2)) == [1, 2]


# These tests come last, so that no other test waits for new workers.
def test_keyboard_interrupt_stops_busy_workers(tmp_path):
    def send_interrupt(planned, completed):
        if completed:
            wait_until(lambda: (tmp_path / "waiting").exists() and (tmp_path / "waiting").read_text())
            signal.raise_signal(signal.SIGINT)

    (tmp_path / "wait after 0").touch()
    with register_callback(send_interrupt), pytest.raises(KeyboardInterrupt):
        evaluate(LoggedRidge(tmp_path), X, Y, n_jobs=2, **FAST_OPTIONS)
    assert not psutil.pid_exists(int((tmp_path / "waiting").read_text()))


def test_scattered_data_is_sent_again_after_its_worker_is_killed(client, tmp_path, monkeypatch):
    monkeypatch.setattr("truefold.engine.parallel.dask._MAX_INLINE_BYTES", 0)
    expected = evaluate(LoggedRidge(tmp_path), X, Y, n_jobs=1, **FAST_OPTIONS)
    pop_fit_count(tmp_path)
    (tmp_path / "die after 0").touch()
    assert_same_result(evaluate(LoggedRidge(tmp_path), X, Y, scheduler=client, **FAST_OPTIONS), expected)
    assert not (tmp_path / "die after 0").exists()
    client.wait_for_workers(2)


def test_only_task_of_killed_worker_is_retried(backend_options, tmp_path):
    expected = evaluate(LoggedRidge(tmp_path), X, Y, search=GRID, n_jobs=1, **FAST_OPTIONS)
    pop_fit_count(tmp_path)
    (tmp_path / "die after 1").touch()
    (tmp_path / "die after 2").touch()  # Two workers may skip a count together.
    assert_same_result(
        evaluate(LoggedRidge(tmp_path), X, Y, search=GRID, **FAST_OPTIONS, **backend_options), expected
    )
    assert len(list(tmp_path.glob("die *"))) < 2
    assert FIT_COUNT + 1 <= pop_fit_count(tmp_path) <= FIT_COUNT + 3


def test_repeated_crash_error_includes_candidate_and_fold(backend_options, tmp_path):
    (tmp_path / "always 3 45").touch()
    folds = [(np.arange(45), np.arange(45, 60)), (np.arange(20, 60), np.arange(20))]
    with pytest.raises(
        InputError, match=r"died each time that it fitted LoggedRidge with alpha=3 on fold 1\b"
    ):
        evaluate(
            LoggedRidge(tmp_path), X, Y, search={"alpha": [3]}, cv=folds, checks=False, **backend_options
        )


def test_crash_error_identifies_candidate_in_middle_of_chunk(tmp_path):
    (tmp_path / "always 30 20").touch()
    with pytest.raises(InputError, match=r"fitted LoggedRidge with alpha=30 on .*SIGKILL"):
        evaluate(LoggedRidge(tmp_path), X, Y, search=GRID, n_jobs=2, **FAST_OPTIONS)
