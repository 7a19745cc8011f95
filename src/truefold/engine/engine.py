"""The entry point of the package: run (candidate, fold) requests, making each distinct fit once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from truefold.core.candidates import Candidate
from truefold.core.dataset import Dataset
from truefold.core.early_stopping import EarlyStopping
from truefold.core.findings import Finding
from truefold.core.folds import Fold
from truefold.engine import progress
from truefold.engine.checkpoint.store import ResultCache
from truefold.engine.fast_path import FastPath
from truefold.engine.fit_context import FitContext
from truefold.engine.parallel.backends import TaskExecutor
from truefold.engine.parallel.context import ExecutionContext
from truefold.engine.pipeline_spec import PipelineSpecCache, assemble_model
from truefold.engine.runner import TaskRunner
from truefold.engine.tasks import ExecutionPath, FitCompleted, FitRequest, FitResult, RequestBatch
from truefold.engine.validation import validate_estimator
from truefold.estimators.weights import is_routing_enabled
from truefold.metrics.base import Metric
from truefold.splits.nested import BoundSplitter
from truefold.splits.rules.kfold import KFold

_MAX_TRAINING_SCORE_ROWS = 1_000


class Engine:
    """Fits and scores candidates of `model` on folds of `dataset`.

    `metrics` are reported, and a search reads `selection_metrics` (default: the first of `metrics`).
    `splitter` makes the folds of steps that split their own training rows (default: `KFold()` over the
    dataset's metadata). Without `context`, all fits run in the calling thread, with no checkpoint.
    """

    def __init__(
        self,
        dataset: Dataset,
        model: Any,
        metrics: Sequence[Metric],
        *,
        selection_metrics: Sequence[Metric] | None = None,
        splitter: BoundSplitter | None = None,
        fast_paths: Sequence[FastPath] = (),
        is_preset: bool = False,
        seed: int = 0,
        context: ExecutionContext | None = None,
    ) -> None:
        self.context = context or ExecutionContext()
        self.fit_context = FitContext(
            dataset=dataset,
            model=model,
            metrics=tuple(metrics),
            selection_metrics=tuple(metrics[:1] if selection_metrics is None else selection_metrics),
            splitter=splitter or BoundSplitter(KFold(), dataset.metadata),
            fast_paths=tuple(fast_paths),
            is_preset=is_preset,
            is_routing_enabled=is_routing_enabled(),
            seed=seed,
        )
        self.spec_cache = PipelineSpecCache(
            model, dataset.features, seed, follows_requests=self.fit_context.follows_requests
        )
        runner = TaskRunner(self.fit_context)
        self._result_cache = self.context.checkpoint and ResultCache(self.context.checkpoint, runner)
        self._executor = TaskExecutor(
            runner, self.context, after_crash=bool(self._result_cache and self._result_cache.was_interrupted)
        )
        self.path_counts: Counter[ExecutionPath] = Counter()  # The number of fits on each path.
        self.early_stopping: EarlyStopping | None = None  # Of the latest fit on all rows.

    def validate_candidates(self, candidates: Iterable[Candidate]) -> list[Finding]:
        """Return the distinct findings about `candidates`. Raise InputError if one cannot be evaluated."""
        specs = dict.fromkeys(map(self.spec_cache.get_spec, candidates))
        return list(
            dict.fromkeys(
                finding
                for spec_and_threshold in specs
                for finding in validate_estimator(*spec_and_threshold, self.fit_context)
            )
        )

    def run_requests(self, requests: Sequence[FitRequest]) -> list[FitResult]:
        """Return the result of each of `requests`, in order. Results in the checkpoint are reused."""
        batch = RequestBatch(requests, self.spec_cache)
        progress.report_progress(planned=sum(len(task.pending) for task in batch.tasks))
        for completed in self._result_cache.load_results(batch.tasks) if self._result_cache else ():
            self._record_results(completed, batch)
        with closing(self._executor.run_batch(batch)) as completions:
            for completed in completions:
                # Work that is shared across folds may repeat results that the batch already has.
                if any(index not in batch.results for index, _ in completed.results):
                    if self._result_cache:
                        self._result_cache.save(completed)
                    self._record_results(completed, batch)
        self.spec_cache.clear_subsets()
        return [batch.results[index] for index in range(len(requests))]

    def score_folds(self, folds: Iterable[Fold], *, keep_predictions: bool = False) -> list[FitResult]:
        """Fit and score the model, with its own parameters, on each of `folds`."""
        return self.run_requests([FitRequest(Candidate(), fold, keep_predictions) for fold in folds])

    def fit_candidate(self, candidate: Candidate) -> Any:
        """Return the model of `candidate`, fitted on all rows."""
        return self._fit_and_score(candidate, np.empty(0, np.intp))[0]

    def fit_on_all_rows(self, candidate: Candidate) -> tuple[Any, float]:
        """Return the model fitted on all rows, and its score on a sample of those rows."""
        model, (score,) = self._fit_and_score(candidate, self._sample_training_rows())
        return model, score

    def _record_results(self, completed: FitCompleted, batch: RequestBatch) -> None:
        batch.results.update(completed.results)
        if completed.fit_count:
            self.path_counts[completed.path] += completed.fit_count
            progress.report_progress(completed=completed.fit_count)

    def _fit_and_score(self, candidate: Candidate, test: np.ndarray) -> tuple[Any, tuple[float, ...]]:
        dataset = self.fit_context.dataset
        fold = replace(Fold.from_all_rows(len(dataset)), test=test)
        progress.report_progress(planned=1)
        completed = self._executor.fit_final_model(
            RequestBatch([FitRequest(candidate, fold)], self.spec_cache)
        )
        progress.report_progress(completed=1)
        self.early_stopping = completed.early_stopping
        threshold = self.spec_cache.get_spec(candidate)[1]
        ((_, result),) = completed.results
        return assemble_model(
            self.fit_context.model, completed.fitted_steps, threshold, dataset
        ), result.scores

    def _sample_training_rows(self) -> np.ndarray:
        """Sample up to `_MAX_TRAINING_SCORE_ROWS` scored row indices, plus one row of each class."""
        dataset = self.fit_context.dataset
        rows = dataset.metadata.scored_rows
        if dataset.score_weights is not None:
            rows = rows[dataset.score_weights[rows] > 0]
        if len(rows) <= _MAX_TRAINING_SCORE_ROWS:
            return rows
        rows = np.random.default_rng(self.fit_context.seed).permutation(rows)
        class_representatives = (
            np.unique(dataset.y_true[rows], return_index=True)[1] if dataset.n_classes else rows[:0]
        )
        return np.union1d(rows[:_MAX_TRAINING_SCORE_ROWS], rows[class_representatives])
