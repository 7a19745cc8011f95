"""The resources of one call of `evaluate`, `compare` or `contrast`: cores or a cluster, and a checkpoint."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from joblib.parallel import get_active_backend

from truefold.core.errors import InputError
from truefold.engine.checkpoint.store import Checkpoint
from truefold.engine.parallel.crash_reporter import CrashReporter
from truefold.engine.parallel.dask import is_dask_backend, open_dask_pool
from truefold.engine.parallel.local import LocalPool
from truefold.engine.parallel.retry import ChunkDispatcher


@dataclass(eq=False)
class ExecutionContext:
    """The defaults run everything in the calling thread."""

    core_count: int = 1
    dispatcher: ChunkDispatcher | None = None  # None if all fits must run in this process.
    is_cluster: bool = False
    has_explicit_n_jobs: bool = False  # Whether the user passed `n_jobs`.
    checkpoint: Checkpoint | None = None
    crash_reporter: CrashReporter | None = None
    has_started_processes: bool = False


@contextmanager
def open_execution_context(
    n_jobs: int | None, scheduler: Any = None, checkpoint: Any = None
) -> Iterator[ExecutionContext]:
    """Yield the context for these arguments of `evaluate`, and release its resources afterwards."""
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of cores, or -1 for all, not {n_jobs!r}.")
    with ExitStack() as stack:
        context = ExecutionContext(
            has_explicit_n_jobs=n_jobs is not None,
            crash_reporter=stack.enter_context(closing(CrashReporter())),
        )
        max_concurrency = n_jobs if n_jobs and n_jobs > 0 else None
        if cluster := stack.enter_context(open_dask_pool(scheduler, max_concurrency)):
            context.dispatcher, context.is_cluster = ChunkDispatcher(cluster), True
        backend = get_active_backend()[0]
        if is_dask_backend(backend):
            # Models fitted in this process, as by the checks, must not send their inner loops to the cluster.
            stack.enter_context(joblib.parallel_config(backend="threading", n_jobs=1))
        elif not cluster:
            context.core_count = joblib.effective_n_jobs(-1 if n_jobs is None else n_jobs)
            if max_concurrency is None:  # Another backend may count the cores of other machines.
                context.core_count = min(context.core_count, joblib.cpu_count())
            if context.core_count > 1 and not getattr(backend, "uses_threads", False):
                pool = stack.enter_context(closing(LocalPool(context.core_count)))
                context.dispatcher = ChunkDispatcher(pool)
        if checkpoint is not None:
            context.checkpoint = Checkpoint(checkpoint)
            stack.callback(context.checkpoint.close)
        yield context
