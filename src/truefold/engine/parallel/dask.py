"""The workers of a `dask.distributed` cluster.

Each task is restricted to one worker. Dask therefore never retries a crashing fit on one worker after
another, and the retry loop decides what is submitted again.
"""

import logging
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from math import inf
from pkgutil import resolve_name
from time import monotonic
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from joblib.parallel import get_active_backend

from truefold.core.errors import InputError
from truefold.core.formatting import to_single_line
from truefold.engine.parallel.pickling import serialize_payload
from truefold.engine.parallel.pool import SharedValue, WorkerLostError, WorkerPool
from truefold.engine.parallel.worker import load_shared_value, run_chunk
from truefold.estimators.user_code import get_core_versions

_CONNECT_TIMEOUT_SECONDS = 5
_WORKER_TIMEOUT_SECONDS = 10
_SCHEDULER_TIMEOUT_SECONDS = 60
_TRANSFER_TIMEOUT_SECONDS = 600
_WORKER_LIST_TTL_SECONDS = 0.5
_MAX_INLINE_BYTES = 1_000_000  # A larger argument is scattered, or it would stay in the scheduler's memory.


class DaskPool(WorkerPool):
    """Keeps each shared value as a future on every worker that has used it."""

    def __init__(self, client: Any, max_concurrency: int | None, worker_timeout: float) -> None:
        self._client, self.max_concurrency, self.worker_timeout = client, max_concurrency, worker_timeout
        self.is_in_process = getattr(client.cluster, "processes", True) is False
        self._address = getattr(client.scheduler, "address", "a closed client")
        # Weak keys let Dask free a `FitContext` as soon as the dispatcher has dropped it.
        self._payloads: WeakKeyDictionary[SharedValue, bytes] = WeakKeyDictionary()
        self._value_futures: dict[str, WeakKeyDictionary[SharedValue, Any]] = {}
        self._last_active_times: dict[str, float] = {}
        self._slot_counts: dict[str, int] = {}
        self._slot_counts_time = -inf
        self._chunk_futures: dict[Any, str] = {}  # The worker of each future whose result is not yet taken.

    def get_slot_counts(self) -> dict[str, int]:
        """Return each worker's thread count: 0 if paused. Workers paused past the timeout are omitted."""
        if monotonic() - self._slot_counts_time > _WORKER_LIST_TTL_SECONDS:
            workers, running = self._query_scheduler("ncores"), self._query_scheduler("ncores_running")
            paused = workers.keys() - running.keys()
            busy = {}
            if keys := [future.key for future, worker in self._chunk_futures.items() if worker in paused]:
                with suppress(InputError):  # The query fails if such a worker has just exited.
                    busy = self._query_scheduler("call_stack", keys=keys)
            now = self._slot_counts_time = monotonic()
            self._last_active_times |= dict.fromkeys([*running, *busy], now)
            self._slot_counts = {
                worker: running.get(worker, 0)
                for worker in workers
                if now - self._last_active_times.get(worker, -inf) <= _WORKER_TIMEOUT_SECONDS
            }
        return self._slot_counts

    def wait_for_worker(self) -> None:
        """Raise InputError unless a worker is running within `worker_timeout` seconds."""
        if self.get_slot_counts():
            return
        placeholder = self._client.submit(int, pure=False)  # It makes an adaptive cluster start a worker.
        with suppress(TimeoutError):
            self._client.wait_for_workers(1, timeout=self.worker_timeout or 0.1)
        placeholder.cancel()
        self._slot_counts_time = -inf
        if not self.get_slot_counts():
            raise InputError(
                f"The cluster at {self._address} has no workers after {self.worker_timeout:g} seconds: "
                f"start one with `dask worker {self._address}`."
            )

    def submit_chunk(self, worker: str, fit_context: SharedValue, payload: bytes) -> Any:
        loaded_context = self._send_value(worker, fit_context)
        future = self._submit_call(worker, run_chunk, loaded_context, payload)
        self._chunk_futures[future] = worker
        return future

    def get_result(self, future: Any) -> bytes:
        from distributed import KilledWorker

        worker = self._chunk_futures.pop(future, None)
        try:
            return bytes(future.result(_TRANSFER_TIMEOUT_SECONDS))
        except (CancelledError, KilledWorker, OSError) as error:
            raise WorkerLostError from error
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"The worker at {worker} does not have this version of truefold: install it there "
                f"({_describe_error(error)})."
            ) from error
        finally:
            future.release()

    def discard_worker(self, worker: str) -> None:
        self._value_futures.pop(worker, None)
        self._slot_counts_time = -inf

    def close(self) -> None:
        for future in self._chunk_futures:
            future.release()
        self._chunk_futures, self._value_futures = {}, {}

    def _send_value(self, worker: str, shared: SharedValue) -> Any:
        """Return the future of `shared`, deserialized on `worker`. Only the first call sends it."""
        futures = self._value_futures.setdefault(worker, WeakKeyDictionary())
        if shared not in futures:
            if shared not in self._payloads:
                self._payloads[shared] = serialize_payload(shared.value, same_process=self.is_in_process)
            features = shared.features and self._send_value(worker, shared.features)
            futures[shared] = self._submit_call(
                worker, load_shared_value, self._payloads[shared], get_core_versions(), features
            )
        return futures[shared]

    def _submit_call(self, worker: str, function: Any, *args: Any) -> Any:
        """Submit `function` by name, so that the scheduler does not need to import truefold."""
        client, name = self._client, f"{function.__module__}:{function.__name__}"
        try:
            arguments = [
                client.scatter(value, workers=[worker], hash=False, timeout=_CONNECT_TIMEOUT_SECONDS)
                if isinstance(value, bytes) and len(value) > _MAX_INLINE_BYTES
                else value
                for value in args
            ]
            key = f"truefold-{uuid4().hex}"
            return client.submit(
                lambda *values: resolve_name(name)(*values), *arguments, key=key, workers=[worker]
            )
        except Exception as error:  # If the scheduler is the cause, the next query reports it.
            raise WorkerLostError from error

    def _query_scheduler(self, handler: str, **kwargs: Any) -> dict[str, Any]:
        try:
            if self._client.status != "running":
                raise ConnectionError("the connection is closed")
            query = getattr(self._client.scheduler, handler)
            return dict(self._client.sync(query, **kwargs, callback_timeout=_SCHEDULER_TIMEOUT_SECONDS))
        except Exception as error:
            raise InputError(f"Lost the scheduler at {self._address}: {_describe_error(error)}.") from error


@contextmanager
def open_dask_pool(scheduler: Any, max_concurrency: int | None) -> Iterator[DaskPool | None]:
    """Yield a DaskPool for `scheduler` or for joblib's active Dask backend, or None if neither is set."""
    backend = get_active_backend()[0]
    with ExitStack() as stack:
        if scheduler is not None:
            client, worker_timeout = stack.enter_context(_open_client(scheduler)), _WORKER_TIMEOUT_SECONDS
        elif is_dask_backend(backend) and not _is_inside_dask_task():
            client, worker_timeout = backend.client, backend.wait_for_workers_timeout or 0
        else:
            yield None
            return
        pool = stack.enter_context(closing(DaskPool(client, max_concurrency, worker_timeout)))
        pool.wait_for_worker()
        yield pool


def is_dask_backend(backend: Any) -> bool:
    return hasattr(backend, "wait_for_workers_timeout")


@contextmanager
def _open_client(scheduler: Any) -> Iterator[Any]:
    """Yield `scheduler` if it is a Client, or else a new Client for that address."""
    try:
        from distributed import Client
        from distributed.comm import resolve_address
    except ImportError as error:
        raise InputError("scheduler requires Dask: pip install 'dask[distributed]'.") from error
    if isinstance(scheduler, Client):
        yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(f"scheduler must be an address such as tcp://host:8786, not {scheduler!r}.")
    with ExitStack() as stack:
        logger = logging.getLogger("distributed.client")  # It logs long tracebacks for the errors below.
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        try:
            resolve_address(scheduler)  # A Client that fails at this step prints an error when collected.
            client = Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except Exception as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {scheduler}: {_describe_error(error)}."
            ) from error
        try:
            yield client
        finally:
            with suppress(Exception):
                client.close(timeout=_CONNECT_TIMEOUT_SECONDS)


def _describe_error(error: BaseException) -> str:
    return to_single_line(error.__cause__ or error).rpartition(">: ")[2][:200] or "no response"


def _is_inside_dask_task() -> bool:
    """Return whether this thread runs a Dask task, which could deadlock if it waited for other tasks."""
    return hasattr(sys.modules["distributed"].worker.thread_state, "execution_state")
