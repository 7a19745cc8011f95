"""The functions that run in a worker. They keep no state between calls."""

import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import joblib
from sklearn import config_context

from truefold.core.errors import InputError
from truefold.core.formatting import to_single_line
from truefold.engine.parallel.dataset_view import DatasetView
from truefold.engine.parallel.pickling import (
    SerializationError,
    UserCodeById,
    deserialize_payload,
    serialize_reply,
)
from truefold.engine.parallel.threads import limit_library_threads
from truefold.engine.runner import TaskRunner
from truefold.engine.tasks import FitCompleted, FitTask, TaskEvent
from truefold.estimators.user_code import get_core_versions

# A call runs at least this many times as long as the shared work that the next call must repeat.
_MIN_WORK_TO_OVERHEAD_RATIO = 10

RunnerMethod = Callable[[TaskRunner, list[FitTask]], Iterator[TaskEvent]]
LoadedValue = tuple[Any, UserCodeById]


class ChunkRequest(NamedTuple):
    method: RunnerMethod
    tasks: list[FitTask]
    time_limit: float  # Seconds after which no further fit is started. With 0, exactly one fit is made.
    sklearn_config: dict[str, Any]
    library_thread_count: int
    captures_warnings: bool  # Capturing affects the whole process, so it must run nothing else.


class ChunkResult(NamedTuple):
    completions: list[FitCompleted]
    next_request_index: int | None = None  # A request of the next fit, or None if the chunk is finished.
    warning_args: tuple[tuple[str, type[Warning], str, int], ...] = ()  # For `warnings.warn_explicit`.
    error: BaseException | None = None


def load_shared_value(
    payload: bytes, caller_versions: dict[str, str], features: LoadedValue | None = None
) -> LoadedValue:
    """Deserialize the features, or a `FitContext` whose `DatasetView` is then applied to `features`."""
    for name, version in get_core_versions().items():
        if version != caller_versions[name]:
            raise InputError(
                f"A worker has {name} {version}, but this process has {caller_versions[name]}. "
                "Install the same version on both, because the scores could differ."
            )
    value, user_code = deserialize_payload(payload)
    if features is not None and isinstance(view := value.dataset.features, DatasetView):
        value = replace(value, dataset=replace(value.dataset, features=view.apply(features[0])))
    return value, user_code


def run_chunk(loaded_context: LoadedValue, payload: bytes) -> bytes:
    """Run the serialized `ChunkRequest` in `payload`, and return the serialized `ChunkResult`."""
    fit_context, context_code = loaded_context
    start_time = perf_counter()
    request, request_code = deserialize_payload(payload)
    load_seconds = perf_counter() - start_time
    with ExitStack() as stack:
        stack.enter_context(config_context(**request.sklearn_config))
        stack.enter_context(joblib.parallel_config(backend="threading", n_jobs=1))
        stack.enter_context(limit_library_threads(request.library_thread_count))
        capture = warnings.catch_warnings(record=True, action="default")
        records = stack.enter_context(capture) if request.captures_warnings else []
        events = request.method(TaskRunner(fit_context), request.tasks)
        result = _collect_completions(events, request.time_limit, load_seconds)
    warning_args = tuple(
        (str(record.message), record.category, record.filename, record.lineno) for record in records or ()
    )
    try:
        return serialize_reply(result._replace(warning_args=warning_args), context_code | request_code)
    except SerializationError as error:
        raise SerializationError(to_single_line(result.error or error)) from None


def _collect_completions(events: Iterator[TaskEvent], time_limit: float, load_seconds: float) -> ChunkResult:
    """Collect the FitCompleted `events` into a ChunkResult.

    Stop before the next fit once `time_limit` seconds have elapsed and the overhead of resuming, which
    includes `load_seconds`, is small relative to the elapsed time.
    """
    completions: list[FitCompleted] = []
    start_times: dict[int, float] = {}  # Of the steps of the current pipeline branch, by depth.
    step_seconds: dict[int, float] = {}  # Of the fitted steps of that branch, which resuming would repeat.
    start_time, has_results = perf_counter(), False
    try:
        for event in events:
            if isinstance(event, FitCompleted):
                completions.append(event)
                has_results |= bool(event.results)
                continue
            now = perf_counter()
            start_times = {depth: time for depth, time in start_times.items() if depth < event.depth}
            step_seconds = {depth: step_seconds.get(depth, now - time) for depth, time in start_times.items()}
            start_times[event.depth] = now
            min_seconds = _MIN_WORK_TO_OVERHEAD_RATIO * (load_seconds + sum(step_seconds.values()))
            if has_results and (time_limit == 0 or now - start_time >= max(time_limit, min_seconds)):
                return ChunkResult(completions, event.request_index)
    except BaseException as error:  # The fits that finished before the error are still returned.
        error.add_note("In a worker:\n" + "".join(traceback.format_exception(error)))
        return ChunkResult(completions, error=error)
    return ChunkResult(completions)
