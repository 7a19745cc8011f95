"""The interface that local processes and Dask clusters implement."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any


class WorkerLostError(Exception):
    """A worker exited before it returned a result. The message is the cause, or empty if that is unknown."""


@dataclass(frozen=True, eq=False)
class SharedValue:
    """A value that is sent to each worker once: the features, or a `FitContext` that refers to them."""

    value: Any
    features: "SharedValue | None" = None


class WorkerPool(ABC):
    """Named workers that run `worker.run_chunk`. Futures have `done` and `add_done_callback`."""

    worker_timeout = 0.0  # Seconds to wait for a worker while the pool has none.
    max_concurrency: int | None = None
    library_thread_count = 1  # The limit for BLAS and OpenMP in each task.
    is_in_process = False  # Whether the workers are threads of the calling process.

    @abstractmethod
    def get_slot_counts(self) -> dict[str, int]:
        """Return the maximum number of concurrent tasks of each worker. Lost workers are omitted."""

    @abstractmethod
    def submit_chunk(self, worker: str, fit_context: SharedValue, payload: bytes) -> Any:
        """Start a chunk on `worker` and return its future. May raise WorkerLostError."""

    @abstractmethod
    def get_result(self, future: Any) -> bytes:
        """Return the result of a future that is done, or raise WorkerLostError."""

    @abstractmethod
    def discard_worker(self, worker: str) -> None:
        """Cancel the tasks of `worker` where possible, and release its shared values."""

    @abstractmethod
    def close(self) -> None:
        """Free the values that were sent to the workers."""
