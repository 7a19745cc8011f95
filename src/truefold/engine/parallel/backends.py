"""Choose where fits run: in the calling thread, in threads, in worker processes or on a cluster."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from time import perf_counter
from typing import Any

from sklearn import config_context, get_config

from truefold.core.errors import InputError
from truefold.engine.fast_path import FastPathMatch
from truefold.engine.parallel.context import ExecutionContext
from truefold.engine.parallel.pickling import SerializationError, contains_user_code
from truefold.engine.parallel.retry import TaskChunk, split_into_chunks
from truefold.engine.parallel.threads import choose_thread_count, count_dataset_cells, limit_library_threads
from truefold.engine.runner import TaskRunner
from truefold.engine.tasks import (
    FitCompleted,
    FitStarted,
    FitTask,
    RequestBatch,
    TaskEvent,
    sort_largest_first,
)

_MIN_TIMING_SECONDS = 0.3  # The first fit also includes import time.
_PROCESS_STARTUP_SECONDS = 2.5
_MIN_CELLS_FOR_TASK_THREADS = 5_000
_MIN_CELLS_FOR_CRASH_REPORTER = 100_000


class TaskExecutor:
    """Runs the batches of one engine. `after_crash` means that the checkpoint's last run was killed."""

    def __init__(self, runner: TaskRunner, context: ExecutionContext, *, after_crash: bool) -> None:
        self._runner, self._context, self._after_crash = runner, context, after_crash
        self._dataset, self._dispatcher = runner.fit_context.dataset, context.dispatcher
        self._is_remote_only: bool | None = (
            None  # Whether every fit must run in a worker. None until decided.
        )
        self._may_crash = False
        self._serial_seconds = 0.0

    def run_batch(self, batch: RequestBatch) -> Generator[FitCompleted, None, None]:
        """Run the pending requests of `batch`, and yield their results in completion order."""
        runner = self._runner
        self._configure_isolation(batch)
        if runner.has_cross_fold_work(batch.list_pending_tasks()):
            cross_fold_chunk = TaskChunk(TaskRunner.run_across_folds, batch.tasks)
            yield from (
                self._run_remotely([cross_fold_chunk], batch)
                if self._context.is_cluster
                else self._run_locally(cross_fold_chunk, batch)
            )
        if not self._is_remote_only and (tasks := batch.list_pending_tasks()):
            with self._limit_library_threads():
                yield from (
                    self._run_in_threads(tasks)
                    if self._should_use_threads(tasks)
                    else self._run_serially(tasks, batch)
                )
        if self._dispatcher and (tasks := batch.list_pending_tasks()):
            self._context.has_started_processes = True
            yield from self._run_remotely(
                split_into_chunks(runner, tasks, self._dispatcher.count_slots()), batch
            )
        if tasks := batch.list_pending_tasks():
            yield from self._run_locally(TaskChunk(TaskRunner.run_tasks, tasks), batch)

    def fit_final_model(self, batch: RequestBatch) -> FitCompleted:
        """Run the one request of `batch`, and return its fitted steps and score."""
        self._configure_isolation(batch)
        chunk = TaskChunk(TaskRunner.fit_final_model, batch.tasks)
        remote_results = (
            list(self._run_remotely([chunk], batch, is_required=False)) if self._is_remote_only else []
        )
        return (remote_results or list(self._run_locally(chunk, batch)))[0]

    def _configure_isolation(self, batch: RequestBatch) -> None:
        """Determine, once per executor, whether all fits must run in workers to isolate crashes."""
        context = self._context
        if self._is_remote_only is not None or not batch.tasks or not context.crash_reporter:
            return
        specs = {spec for task in batch.tasks for spec in task.specs}
        estimators = [step.estimator for step in {step for spec in specs for step in spec.steps}]
        has_user_code = not context.is_cluster and contains_user_code(
            (self._runner.fit_context.metrics, estimators)
        )
        self._may_crash = has_user_code or count_dataset_cells(self._dataset) >= _MIN_CELLS_FOR_CRASH_REPORTER
        needs_isolation = (
            context.is_cluster or self._after_crash or (has_user_code and context.has_explicit_n_jobs)
        )
        self._is_remote_only = needs_isolation and self._dispatcher is not None

    def _run_remotely(
        self, chunks: list[TaskChunk], batch: RequestBatch, *, is_required: bool = True
    ) -> Iterator[FitCompleted]:
        """Run `chunks` on workers and yield their results, stopping at a SerializationError.

        The caller runs the remaining tasks locally. With `is_required`, that error instead raises InputError
        on a cluster, and otherwise disables the local worker pool.
        """
        assert self._dispatcher is not None
        try:
            yield from self._dispatcher.run_chunks(self._runner.fit_context, chunks, batch)
        except SerializationError as error:  # A model that holds a lock or a connection must run locally.
            if is_required and self._context.is_cluster:
                raise InputError(
                    f"The model, metric or data cannot be sent to the cluster: {error}."
                ) from error
            if is_required:
                self._dispatcher, self._is_remote_only = None, False

    def _run_locally(self, chunk: TaskChunk, batch: RequestBatch) -> Iterator[FitCompleted]:
        with self._limit_library_threads():
            yield from _filter_completed(
                self._track_current_fit(chunk.method(self._runner, chunk.tasks), batch)
            )

    def _track_current_fit(self, events: Iterator[TaskEvent], batch: RequestBatch) -> Iterator[TaskEvent]:
        """Yield `events`, recording each FitStarted event in the crash reporter."""
        if not (self._may_crash and (reporter := self._context.crash_reporter)):
            yield from events
            return
        try:
            for event in events:
                yield event
                if isinstance(event, FitStarted):
                    reporter.record_current_fit(batch.describe_request(event.request_index))
        finally:
            reporter.record_current_fit(None)

    def _limit_library_threads(self) -> AbstractContextManager[Any]:
        return limit_library_threads(choose_thread_count(self._dataset, self._context.core_count))

    def _should_use_threads(self, tasks: list[FitTask]) -> bool:
        if (
            self._context.core_count == 1
            or len(tasks) < 2
            or count_dataset_cells(self._dataset) < _MIN_CELLS_FOR_TASK_THREADS
        ):
            return False
        matches = (self._runner.router.match_step(spec.steps[-1]) for spec in tasks[0].pending)
        is_threading_backend = self._context.dispatcher is None  # As set in joblib's configuration.
        return is_threading_backend or all(
            isinstance(match, FastPathMatch) and match.fast_path.releases_gil for match in matches
        )

    def _run_in_threads(self, tasks: list[FitTask]) -> Iterator[FitCompleted]:
        config = get_config()

        def run_task(task: FitTask) -> list[FitCompleted]:
            with config_context(**config), limit_library_threads(1):
                return list(_filter_completed(self._runner.run_tasks([task])))

        with limit_library_threads(1):
            pool = ThreadPoolExecutor(self._context.core_count)
            try:
                for future in as_completed(
                    [pool.submit(run_task, task) for task in sort_largest_first(tasks)]
                ):
                    yield from future.result()
            finally:
                pool.shutdown(wait=False, cancel_futures=True)

    def _run_serially(self, tasks: list[FitTask], batch: RequestBatch) -> Iterator[FitCompleted]:
        """Run `tasks` in this thread, returning early if worker processes are estimated to be faster."""
        total_count, completed_count, start_time = sum(len(task.pending) for task in tasks), 0, perf_counter()
        for event in self._track_current_fit(self._runner.run_tasks(tasks), batch):
            if isinstance(event, FitCompleted):
                yield event
                completed_count += event.fit_count
            elif self._should_use_processes(
                perf_counter() - start_time, completed_count, total_count - completed_count
            ):
                return
        self._serial_seconds += perf_counter() - start_time

    def _should_use_processes(self, elapsed: float, completed_count: int, remaining_count: int) -> bool:
        if (
            self._dispatcher is None
            or remaining_count < 2
            or not completed_count
            or elapsed < _MIN_TIMING_SECONDS
        ):
            return False
        # A search that has run for `_serial_seconds` is expected to run about as long again.
        expected_seconds = elapsed / completed_count * remaining_count + self._serial_seconds
        saved_seconds = expected_seconds * (1 - 1 / min(self._context.core_count, remaining_count))
        return self._context.has_started_processes or saved_seconds >= _PROCESS_STARTUP_SECONDS


def _filter_completed(events: Iterator[TaskEvent]) -> Iterator[FitCompleted]:
    return (event for event in events if isinstance(event, FitCompleted))
