"""Fit requests and their results, grouped into tasks by their training rows."""

from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from truefold.core.candidates import Candidate
from truefold.core.early_stopping import EarlyStopping
from truefold.core.folds import Fold
from truefold.core.formatting import format_count, quote_value
from truefold.core.predictions import Predictions
from truefold.engine.pipeline_spec import PipelineSpec, PipelineSpecCache


class FitRequest(NamedTuple):
    candidate: Candidate
    fold: Fold
    keep_predictions: bool = False  # Whether the result also holds the predictions.


class FitResult(NamedTuple):
    # With `keep_predictions`, the scores of the reported metrics come before those of the selection metrics.
    scores: tuple[float, ...]
    predictions: Predictions | None


class PendingRequest(NamedTuple):
    request_index: int
    test_index: int
    threshold: float | None
    keep_predictions: bool


@dataclass(eq=False)
class FitTask:
    """Folds that share their training rows, and the requests that are pending for each spec."""

    folds: list[Fold] = field(default_factory=list)
    pending: dict[PipelineSpec, list[PendingRequest]] = field(default_factory=dict)
    # Includes finished specs. Fast paths compute all of them together, so a resumed task rounds identically.
    specs: list[PipelineSpec] = field(default_factory=list)

    @property
    def first_request_index(self) -> int:
        return next(iter(self.pending.values()))[0].request_index


class ExecutionPath(NamedTuple):
    """The fast paths that a fit used. The field names are JSON keys."""

    shortcuts: tuple[str, ...] = ()
    why_plain: str | None = None  # The reason for the fallback. None if a fast path computed the last step.


class FitCompleted(NamedTuple):
    """Results, each with its request index."""

    results: list[tuple[int, FitResult]]
    path: ExecutionPath
    fit_count: int = 1  # The number of fits that these results complete.
    fitted_steps: tuple[tuple[str, Any], ...] = ()  # Only for a fit on all rows.
    early_stopping: EarlyStopping | None = None  # Only for a fit on all rows.


class FitStarted(NamedTuple):
    """A fit is about to start. A task can be suspended here, and a crash is attributed to this request."""

    request_index: int
    depth: int = 0  # 0 at the start of a task, and n before the nth step of a pipeline.


TaskEvent = FitCompleted | FitStarted


class RequestBatch:
    """Requests, their tasks, and the results so far by request index."""

    def __init__(self, requests: Sequence[FitRequest], spec_cache: PipelineSpecCache) -> None:
        self._requests, self._spec_cache = requests, spec_cache
        self.tasks = _group_requests(requests, spec_cache)
        self.results: dict[int, FitResult] = {}

    def list_pending_tasks(self) -> list[FitTask]:
        if not self.results:
            return self.tasks
        return (
            [] if len(self.results) == len(self._requests) else filter_pending_tasks(self.tasks, self.results)
        )

    def describe_request(self, request_index: int) -> str:
        """Return the estimator, parameters and fold of a request, for error messages."""
        candidate, fold, _ = self._requests[request_index]
        param_labels = [f"{name}={quote_value(value)}" for name, value in candidate.params.items()]
        param_labels += [format_count(len(candidate.columns), "chosen column")] if candidate.columns else []
        name = type(self._spec_cache.get_spec(candidate)[0].steps[-1].estimator).__name__
        return f"{name}{' with ' * bool(param_labels)}{', '.join(param_labels)} on {fold.name}"


def filter_pending_tasks(tasks: list[FitTask], completed: Container[int]) -> list[FitTask]:
    """Return copies of `tasks` without the request indices in `completed`, omitting finished tasks."""
    pending_tasks = []
    for task in tasks:
        pending_by_spec = {
            spec: remaining
            for spec, requests in task.pending.items()
            if (remaining := [pending for pending in requests if pending.request_index not in completed])
        }
        pending_tasks += [replace(task, pending=pending_by_spec)] if pending_by_spec else []
    return pending_tasks


def sort_largest_first(tasks: list[FitTask]) -> list[FitTask]:
    return sorted(tasks, key=lambda task: -task.folds[0].n_train * len(task.pending))


def _group_requests(requests: Iterable[FitRequest], spec_cache: PipelineSpecCache) -> list[FitTask]:
    tasks: dict[Hashable, FitTask] = {}
    fold_locations: dict[Fold, tuple[FitTask, int]] = {}
    for index, (candidate, fold, keep_predictions) in enumerate(requests):
        if fold not in fold_locations:
            task = tasks.get(fold.key) or tasks.setdefault(fold.key, FitTask())
            fold_locations[fold] = task, len(task.folds)
            task.folds.append(fold)
        task, test_index = fold_locations[fold]
        spec, threshold = spec_cache.get_spec(candidate)
        task.pending.setdefault(spec, []).append(
            PendingRequest(index, test_index, threshold, keep_predictions)
        )
    return [replace(task, specs=list(task.pending)) for task in tasks.values()]
