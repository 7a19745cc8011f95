"""Worker processes on this machine, run by loky.

Each worker is an executor with one process, because a crash fails every future of its executor. loky's
process-wide reusable executor is left to joblib, which cannot use one that it did not create.
"""

import atexit
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import joblib
import psutil
from joblib.externals.loky import ProcessPoolExecutor, process_executor
from joblib.externals.loky.backend import get_context, resource_tracker

from truefold.engine.parallel.pickling import SerializationError, serialize_payload
from truefold.engine.parallel.pool import SharedValue, WorkerLostError, WorkerPool
from truefold.engine.parallel.worker import LoadedValue, load_shared_value, run_chunk
from truefold.estimators.user_code import get_core_versions, is_user_source_module

_IDLE_TIMEOUT_SECONDS = 300  # Workers are kept this long, so that the next call need not start them.
_idle_executors: dict[int, list[ProcessPoolExecutor]] = {}  # By process id: a fork cannot use its parent's.


class LocalPool(WorkerPool):
    """Processes that start on first use, and read each shared value once from a temporary file."""

    def __init__(self, worker_count: int) -> None:
        self.library_thread_count = max(1, joblib.cpu_count() // worker_count)
        self._slot_counts = {f"worker-{index}": 1 for index in range(worker_count)}
        self._executors: dict[str, ProcessPoolExecutor] = {}
        self._paths: dict[SharedValue, Path] = {}
        self._directory: str | None = None

    def get_slot_counts(self) -> dict[str, int]:
        return self._slot_counts

    def submit_chunk(self, worker: str, fit_context: SharedValue, payload: bytes) -> Future[bytes]:
        assert fit_context.features is not None
        paths = self._write_value(fit_context), self._write_value(fit_context.features)
        try:
            if worker not in self._executors:
                self._executors[worker] = _acquire_executor()
            return self._executors[worker].submit(_run_chunk_from_files, *paths, get_core_versions(), payload)
        except (BrokenExecutor, OSError) as error:
            raise WorkerLostError(_describe_exit(error)) from error

    def get_result(self, future: Any) -> bytes:
        try:
            return bytes(future.result())
        except BrokenExecutor as error:
            raise WorkerLostError(_describe_exit(error)) from error

    def discard_worker(self, worker: str) -> None:
        if executor := self._executors.pop(worker, None):
            executor.shutdown(kill_workers=True)

    def close(self) -> None:
        for executor in self._executors.values():
            with suppress(BrokenExecutor):
                executor.submit(_clear_loaded_values)
                _idle_executors.setdefault(os.getpid(), []).append(executor)
        self._executors, self._paths = {}, {}
        if self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)
            resource_tracker.unregister(self._directory, "folder")

    def _write_value(self, shared: SharedValue) -> Path:
        """Return the path of the file that holds `shared`, and write it on first use."""
        if shared not in self._paths:
            try:
                if self._directory is None:
                    _start_resource_tracker()
                    self._directory = tempfile.mkdtemp(prefix="truefold-")
                    resource_tracker.register(self._directory, "folder")  # It is deleted even after a kill.
                path = Path(self._directory, f"{len(self._paths)}.pickle")
                path.write_bytes(serialize_payload(shared.value))
            except OSError as error:
                raise SerializationError(str(error)) from error
            self._paths[shared] = path
        return self._paths[shared]


def _start_resource_tracker() -> None:
    """Start loky's cleanup process, without the warning that it prints when it cleans up after Ctrl-C."""
    warning_filter = "ignore:resource_tracker"
    sys.warnoptions.append(warning_filter)  # The process inherits these as -W options.
    try:
        resource_tracker.ensure_running()
    finally:
        sys.warnoptions.remove(warning_filter)


def _acquire_executor() -> ProcessPoolExecutor:
    """Return an idle executor of an earlier call, or a new one."""
    with suppress(KeyError, IndexError):
        while True:
            executor = _idle_executors[os.getpid()].pop()
            with suppress(BrokenExecutor):
                executor.submit(_reset_worker, os.getcwd(), list(sys.path), dict(os.environ))
                return executor
    return ProcessPoolExecutor(
        max_workers=1,
        timeout=_IDLE_TIMEOUT_SECONDS,
        context=get_context("loky"),  # This start method does not run the user's script again.
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
    )


def _describe_exit(error: Exception) -> str:
    """Return the exit code, such as `SIGSEGV(-11)`, which loky reports only in its message."""
    match = re.search(r"\{(.*)\}", str(error))
    return match[1] if match else getattr(error, "strerror", None) or ""


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_with_parent, args=(psutil.Process(parent_pid),), daemon=True).start()
    # loky would take a large dataset or fit for a memory leak, and restart the worker.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    atexit.register(os._exit, 0)  # The parent waits for this process at exit, so skip the slow teardown.


def _exit_with_parent(parent: psutil.Process) -> None:
    with suppress(psutil.Error):
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)


def _reset_worker(working_directory: str, module_path: list[str], environment: dict[str, str]) -> None:
    """Give a reused worker the state of a process that is started now."""
    os.chdir(working_directory)
    sys.path[:] = module_path
    os.environ.clear()
    os.environ.update(environment)
    for name, module in list(sys.modules.items()):
        if not name.startswith("__") and is_user_source_module(module):
            del sys.modules[name]


def _run_chunk_from_files(
    context_path: Path, features_path: Path, caller_versions: dict[str, str], payload: bytes
) -> bytes:
    versions = tuple(caller_versions.items())
    try:
        return run_chunk(_load_context(context_path, features_path, versions), payload)
    finally:
        if sys.stdout:
            sys.stdout.flush()


@lru_cache(maxsize=1)
def _load_features(path: Path, versions: tuple[tuple[str, str], ...]) -> LoadedValue:
    return load_shared_value(path.read_bytes(), dict(versions))


@lru_cache(maxsize=1)
def _load_context(path: Path, features_path: Path, versions: tuple[tuple[str, str], ...]) -> LoadedValue:
    return load_shared_value(path.read_bytes(), dict(versions), _load_features(features_path, versions))


def _clear_loaded_values() -> None:
    _load_context.cache_clear()
    _load_features.cache_clear()
