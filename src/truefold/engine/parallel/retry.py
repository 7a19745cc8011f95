"""Divide tasks into chunks, submit them to a worker pool, and resubmit the unfinished tasks."""

import warnings
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from math import ceil, inf
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import numpy as np
from sklearn import get_config

from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.engine.fit_context import FitContext
from truefold.engine.parallel.dataset_view import find_dataset_view
from truefold.engine.parallel.pickling import deserialize_payload, serialize_payload
from truefold.engine.parallel.pool import SharedValue, WorkerLostError, WorkerPool
from truefold.engine.parallel.threads import choose_thread_count
from truefold.engine.parallel.worker import ChunkRequest, ChunkResult, RunnerMethod
from truefold.engine.pipeline_spec import PipelineSpec
from truefold.engine.runner import TaskRunner
from truefold.engine.tasks import (
    FitCompleted,
    FitTask,
    RequestBatch,
    filter_pending_tasks,
    sort_largest_first,
)

_CHUNKS_PER_SLOT = 8
_CHUNK_TIME_LIMIT_SECONDS = 1.0  # A worker then returns its results, so that they reach the checkpoint.
_CRASHES_BEFORE_ISOLATION = 2
_POLL_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class TaskChunk:
    """Tasks that one worker runs in sequence."""

    method: RunnerMethod
    tasks: list[FitTask]
    next_request_index: int | None = None  # As reported by the worker that ran the preceding part.
    crashed_requests: tuple[int, ...] = ()  # The value of `first_request_index` at each loss of a worker.

    @property
    def first_request_index(self) -> int:
        index = self.next_request_index
        return self.tasks[0].first_request_index if index is None else index

    @property
    def is_isolated(self) -> bool:
        """Whether the chunk needs an exclusive worker and one fit per call, to attribute crashes."""
        return len(self.crashed_requests) >= _CRASHES_BEFORE_ISOLATION

    @property
    def time_limit(self) -> float:
        if self.method is not TaskRunner.run_tasks:
            return inf  # Work that is shared across folds is rounded differently if it is divided.
        return 0 if self.is_isolated else _CHUNK_TIME_LIMIT_SECONDS


def split_into_chunks(runner: TaskRunner, tasks: list[FitTask], slot_count: int) -> list[TaskChunk]:
    """Split `tasks` into at most `_CHUNKS_PER_SLOT * slot_count` chunks, to balance load and overhead."""
    parts_per_task = ceil(slot_count / len(tasks))
    parts = [part for task in sort_largest_first(tasks) for part in _split_task(runner, task, parts_per_task)]
    chunk_count = min(len(parts), _CHUNKS_PER_SLOT * slot_count)
    return [TaskChunk(TaskRunner.run_tasks, parts[start::chunk_count]) for start in range(chunk_count)]


def _split_task(runner: TaskRunner, task: FitTask, max_parts: int) -> Iterator[FitTask]:
    """Yield subtasks of `task`, keeping the specs of each fast path group in the same subtask."""
    specs_by_key: dict[Hashable, list[PipelineSpec]] = {}
    for spec in task.pending:
        specs_by_key.setdefault(runner.get_group_key(spec), []).append(spec)
    groups = list(specs_by_key.values())
    for indices in np.array_split(np.arange(len(groups)), min(max_parts, len(groups))):
        yield replace(task, pending={spec: task.pending[spec] for index in indices for spec in groups[index]})


class ChunkDispatcher:
    """Runs the chunks of all engines of one call, so that each worker receives the features once."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._base: tuple[Dataset, SharedValue] | None = None  # The first dataset, and its features.
        self._latest_context: tuple[FitContext, SharedValue] | None = None
        self._warning_registry: dict[Any, Any] = {}

    def count_slots(self) -> int:
        slot_count = sum(self._pool.get_slot_counts().values())
        return max(1, min(slot_count, self._pool.max_concurrency or slot_count))

    def run_chunks(
        self, fit_context: FitContext, chunks: list[TaskChunk], batch: RequestBatch
    ) -> Iterator[FitCompleted]:
        """Run `chunks` on the pool, and yield their results in completion order.

        The caller must add each result to `batch.results` before it resumes the generator.
        """
        pool, queue = self._pool, deque(chunks)
        running: dict[Any, tuple[str, TaskChunk]] = {}  # The worker and the chunk of each future.
        done_futures: SimpleQueue[Any] = SimpleQueue()
        last_active_time, last_loss = monotonic(), ""

        def requeue_lost_chunk(worker: str, chunk: TaskChunk, cause: str = "") -> None:
            nonlocal last_loss
            pool.discard_worker(worker)
            queue.appendleft(_record_crash(chunk, cause, batch))
            first_fit = batch.describe_request(chunk.first_request_index)
            last_loss = f" The last one was lost during the fits that start with {first_fit}."

        try:
            while queue or running:
                slot_counts = pool.get_slot_counts()
                for future, (worker, _) in list(running.items()):
                    if worker not in slot_counts and not future.done():
                        requeue_lost_chunk(*running.pop(future))
                while queue and (free_worker := self._choose_worker(queue[0], slot_counts, running)):
                    chunk = queue.popleft()
                    try:
                        future = self._submit_chunk(free_worker, slot_counts[free_worker], fit_context, chunk)
                    except WorkerLostError as error:
                        requeue_lost_chunk(free_worker, chunk, str(error))
                        break
                    running[future] = free_worker, chunk
                    future.add_done_callback(done_futures.put)
                if running:
                    last_active_time = monotonic()
                elif monotonic() - last_active_time > 2 * pool.worker_timeout + 1:
                    raise InputError(f"The cluster has no worker left.{last_loss}")
                try:
                    future = done_futures.get(timeout=_POLL_INTERVAL_SECONDS)
                except Empty:
                    continue
                if future not in running:
                    continue
                worker, chunk = running.pop(future)
                try:
                    result: ChunkResult = deserialize_payload(pool.get_result(future))[0]
                except WorkerLostError as error:
                    requeue_lost_chunk(worker, chunk, str(error))
                else:
                    yield from self._unpack_result(result)
                    if result.next_request_index is not None:
                        tasks = filter_pending_tasks(chunk.tasks, batch.results)
                        queue.appendleft(
                            replace(chunk, tasks=tasks, next_request_index=result.next_request_index)
                        )
                last_active_time = monotonic()
        finally:
            for future, (worker, _) in running.items():
                if not future.done():
                    pool.discard_worker(worker)

    def _choose_worker(
        self, chunk: TaskChunk, slot_counts: dict[str, int], running: dict[Any, tuple[str, TaskChunk]]
    ) -> str | None:
        """Return the least busy worker that can start `chunk` now, or None."""
        if len(running) >= (self._pool.max_concurrency or inf):
            return None
        loads = Counter(worker for worker, _ in running.values())
        reserved = {worker for worker, other in running.values() if other.is_isolated or chunk.is_isolated}
        available = (
            worker
            for worker, count in slot_counts.items()
            if loads[worker] < count and worker not in reserved
        )
        return min(available, key=loads.__getitem__, default=None)

    def _submit_chunk(self, worker: str, slot_count: int, fit_context: FitContext, chunk: TaskChunk) -> Any:
        pool = self._pool
        request = ChunkRequest(
            chunk.method,
            chunk.tasks,
            chunk.time_limit,
            get_config(),
            choose_thread_count(fit_context.dataset, pool.library_thread_count),
            captures_warnings=slot_count == 1 and not pool.is_in_process,
        )
        payload = serialize_payload(request, same_process=pool.is_in_process)
        return pool.submit_chunk(worker, self._share_context(fit_context), payload)

    def _share_context(self, fit_context: FitContext) -> SharedValue:
        """Return `fit_context`, with its features replaced by a view of the first dataset's if possible."""
        if self._latest_context is None or self._latest_context[0] is not fit_context:
            dataset = fit_context.dataset
            base_dataset, features = self._base = self._base or (dataset, SharedValue(dataset.features))
            if (view := find_dataset_view(dataset, base_dataset)) is not None:
                dataset = replace(dataset, features=view)
            self._latest_context = fit_context, SharedValue(replace(fit_context, dataset=dataset), features)
        return self._latest_context[1]

    def _unpack_result(self, result: ChunkResult) -> Iterator[FitCompleted]:
        """Yield the completed fits of `result`, then re-emit its warnings and re-raise its error."""
        yield from result.completions
        for args in result.warning_args:
            warnings.warn_explicit(*args, registry=self._warning_registry)
        if result.error is not None:
            raise result.error


def _record_crash(chunk: TaskChunk, cause: str, batch: RequestBatch) -> TaskChunk:
    """Return `chunk` with the crash recorded. Raise InputError if the same fit crashes again in isolation."""
    request_index = chunk.first_request_index
    if chunk.is_isolated and request_index in chunk.crashed_requests:
        raise InputError(
            f"A worker died each time that it fitted {batch.describe_request(request_index)}"
            f"{cause and f' ({cause})'}. That fit crashes, or needs more memory than a worker has."
        )
    return replace(chunk, crashed_requests=(*chunk.crashed_requests, request_index))
