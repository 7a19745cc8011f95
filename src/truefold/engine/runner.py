"""Run tasks in this process: fit their specs, and reduce the predictions to scores as they arrive."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache, partial

import numpy as np

from truefold.core.folds import Fold
from truefold.core.predictions import Predictions
from truefold.engine.error_messages import translate_fit_errors
from truefold.engine.fast_path import (
    FastPath,
    FastPathMatch,
    FastPathNotApplicable,
    FastPathRouter,
    SubsetOutputs,
)
from truefold.engine.feature_subsets import PreprocessingCache, SubsetGroup, group_by_preprocessing
from truefold.engine.fit_context import FitContext
from truefold.engine.fold_data import FoldData
from truefold.engine.fold_rows import InputSpec, describe_early_stopping, get_input_spec
from truefold.engine.pipeline_spec import PipelineSpec, PipelineStep, assemble_model
from truefold.engine.responses import (
    FastPathResponse,
    compute_score,
    compute_scores,
    compute_stacked_scores,
    make_empty_predictions,
    make_fast_path_responses,
)
from truefold.engine.step_tree import LeafResult, walk_step_tree
from truefold.engine.tasks import ExecutionPath, FitCompleted, FitResult, FitStarted, FitTask, TaskEvent
from truefold.metrics.base import Metric


def _make_router(fit_context: FitContext) -> FastPathRouter:
    """Return a FastPathRouter for the fast paths that support the metrics and sample weights."""
    fast_paths, all_metrics = fit_context.fast_paths, (*fit_context.metrics, *fit_context.selection_metrics)
    if any(metric.response_method == "model" for metric in all_metrics):
        return FastPathRouter((), "a scorer function needs the fitted model")
    if fast_paths and fit_context.follows_requests and fit_context.dataset.weights is not None:
        return FastPathRouter((), "sample weights follow the model's metadata requests")
    return FastPathRouter(fast_paths, "" if fast_paths else "shortcuts are off")


class TaskRunner:
    """Runs tasks in this process, and owns their caches. A scored spec is removed from `task.pending`."""

    def __init__(self, fit_context: FitContext) -> None:
        self.fit_context, self.router = fit_context, _make_router(fit_context)
        self._dataset, self._splitter = fit_context.dataset, fit_context.splitter
        self._preprocessing_cache = PreprocessingCache()
        selection_metrics = fit_context.selection_metrics
        all_metrics = *fit_context.metrics, *selection_metrics
        # The metrics and the response methods that they need, keyed by `keep_predictions`.
        self._scoring: dict[bool, tuple[tuple[Metric, ...], set[str]]] = {
            False: (selection_metrics, {metric.response_method for metric in selection_metrics}),
            True: (all_metrics, {"extras", *(metric.response_method for metric in all_metrics)}),
        }

    def get_group_key(self, spec: PipelineSpec) -> Hashable:
        """Return a key shared by the specs that one fast path computes together, or else `spec`."""
        for depth, step in enumerate(spec.steps):
            if isinstance(match := self.router.match_step(step), FastPathMatch):
                return spec.steps[:depth], match
        return spec

    def has_cross_fold_work(self, tasks: list[FitTask]) -> bool:
        return bool(self._match_cross_fold_specs(tasks))

    def _match_cross_fold_specs(self, tasks: list[FitTask]) -> dict[FastPath, list[PipelineSpec]]:
        matched: dict[FastPath, list[PipelineSpec]] = {}
        for spec in dict.fromkeys(spec for task in tasks for spec in task.pending):
            match = self.router.match_step(spec.steps[-1])
            if (
                spec.columns is None
                and isinstance(match, FastPathMatch)
                and match.fast_path.supports_cross_fold
            ):
                matched.setdefault(match.fast_path, []).append(spec)
        return matched

    def run_across_folds(self, tasks: list[FitTask]) -> Iterator[TaskEvent]:
        """Yield the results of the fast paths that share computation across the folds of `tasks`."""
        all_classes = np.arange(self._dataset.n_classes)
        current_task, templates = None, []
        for fast_path, specs in self._match_cross_fold_specs(tasks).items():
            path = ExecutionPath((f"{fast_path.name}, across folds",))
            for task, spec, outputs in fast_path.compute_fold_outputs(self._dataset, tasks, specs):
                if task is not current_task:
                    current_task, templates = task, self._make_templates(task)
                    yield FitStarted(task.first_request_index)
                responses = make_fast_path_responses(outputs, self._dataset, all_classes)
                yield self._score_leaf(task, LeafResult(spec, responses, path), templates)

    def run_tasks(self, tasks: list[FitTask]) -> Iterator[TaskEvent]:
        """Yield the results of all pending requests, using fast paths where they apply."""
        for task in tasks:
            yield FitStarted(task.first_request_index)
            templates = self._make_templates(task)
            for input_spec, specs in self._group_by_input(task).items():
                load_fold_data = partial(self._load_fold_data, task, input_spec, specs[0])
                if self.router.has_fast_paths:
                    for group in group_by_preprocessing(
                        task, specs, input_spec, load_fold_data, self._preprocessing_cache
                    ):
                        yield from self._run_subset_group(task, group)
                        for fold_data, remaining_specs in group.iter_pending_subsets(task):
                            yield from self._run_step_tree(task, fold_data, remaining_specs, templates)
                if any(spec in task.pending for spec in specs):
                    yield from self._run_step_tree(task, load_fold_data(), specs, templates)

    def _get_input_spec(self, spec: PipelineSpec) -> InputSpec:
        return get_input_spec(spec, self._dataset, self._splitter, is_preset=self.fit_context.is_preset)

    def _group_by_input(self, task: FitTask) -> dict[InputSpec, list[PipelineSpec]]:
        groups: dict[InputSpec, list[PipelineSpec]] = {}
        for spec in task.specs:
            groups.setdefault(self._get_input_spec(spec), []).append(spec)
        return groups

    def _load_fold_data(self, task: FitTask, input_spec: InputSpec, spec: PipelineSpec) -> FoldData:
        """Return the untransformed FoldData of `task`. Errors are attributed to the last step of `spec`."""
        tests = [fold.test for fold in task.folds if len(fold.test)]
        with translate_fit_errors(spec.steps[-1], task.folds[0], self._dataset):
            return FoldData.from_fold(self._dataset, self._splitter, task.folds[0], tests, input_spec)

    def fit_final_model(self, tasks: list[FitTask]) -> Iterator[TaskEvent]:
        """Fit the only spec in `tasks` on the reference path, and score it if the fold has test rows."""
        (task,), dataset, metric = tasks, self._dataset, self.fit_context.metrics[0]
        (fold,), (spec,) = task.folds, task.specs
        (pending,) = task.pending[spec]
        yield FitStarted(pending.request_index)
        fold_data = self._load_fold_data(task, self._get_input_spec(spec)._replace(is_pairwise=False), spec)
        *_, leaf = walk_step_tree(FastPathRouter(()), fold, fold_data, [spec], task.pending)
        assert isinstance(leaf, LeafResult)
        scores = []
        for response in leaf.responses[: 1 if len(fold.test) else 0]:
            with translate_fit_errors(spec.steps[-1], fold, dataset):
                predictions = response.fill_predictions(
                    make_empty_predictions(dataset, fold.test), [metric.response_method], pending.threshold
                )
            model = assemble_model(self.fit_context.model, leaf.fitted_steps, pending.threshold, dataset)
            scores.append(compute_score(metric, predictions, model, dataset, "the training rows"))
        validation_count = None if fold_data.validation_rows is None else len(fold_data.validation_rows)
        early_stopping = describe_early_stopping(
            leaf.fitted_steps[-1][1], spec, self._splitter, len(fold_data.y_encoded), validation_count
        )
        results = [(pending.request_index, FitResult(tuple(scores), None))]
        yield FitCompleted(results, leaf.path, fitted_steps=leaf.fitted_steps, early_stopping=early_stopping)

    def _run_step_tree(
        self, task: FitTask, fold_data: FoldData, specs: list[PipelineSpec], templates: list[Predictions]
    ) -> Iterator[TaskEvent]:
        for item in walk_step_tree(self.router, task.folds[0], fold_data, specs, task.pending):
            yield self._score_leaf(task, item, templates) if isinstance(item, LeafResult) else item

    def _run_subset_group(self, task: FitTask, group: SubsetGroup) -> Iterator[FitCompleted]:
        """Yield the results that fast paths compute for many feature subsets at once."""
        steps_by_match: dict[FastPathMatch, list[PipelineStep]] = {}
        for step in group.final_steps:
            if isinstance(match := self.router.match_step(step), FastPathMatch):
                steps_by_match.setdefault(match, []).append(step)
        subsets = group.build_subset_batch(task, needs_only_predict=self._scoring[False][1] == {"predicted"})
        for (fast_path, _), steps in steps_by_match.items():
            path = ExecutionPath((f"{fast_path.name}, across columns",))
            with suppress(FastPathNotApplicable):
                for block in fast_path.compute_subset_outputs(steps, subsets):
                    if len(block.subset_indices):
                        yield self._collect_subset_results(task, group, block, path)

    def _collect_subset_results(
        self, task: FitTask, group: SubsetGroup, block: SubsetOutputs, path: ExecutionPath
    ) -> FitCompleted:
        """Score the requests whose outputs are in `block`, and remove them from `task.pending`."""
        get_scores = cache(
            partial(self._score_subsets, task.folds[block.test_index], group.preprocessed.fold_data, block)
        )
        results, fit_count = [], 0
        for offset, subset_index in enumerate(block.subset_indices.tolist()):
            spec = group.specs[subset_index].get(block.step)
            if spec is None or spec not in task.pending:
                continue
            remaining = []
            for pending in task.pending[spec]:
                if pending.test_index == block.test_index and not pending.keep_predictions:
                    results.append(
                        (pending.request_index, FitResult(get_scores(pending.threshold)[offset], None))
                    )
                else:
                    remaining.append(pending)
            task.pending[spec] = remaining
            if not remaining:
                del task.pending[spec]
                fit_count += 1
        return FitCompleted(results, path, fit_count)

    def _score_subsets(
        self, fold: Fold, fold_data: FoldData, block: SubsetOutputs, threshold: float | None
    ) -> list[tuple[float, ...]]:
        """Return the scores of the selection metrics for each subset in `block`."""
        (metrics, response_methods), model_count = self._scoring[False], len(block.subset_indices)
        template = make_empty_predictions(self._dataset, np.tile(fold.test, model_count))
        with translate_fit_errors(block.step, fold, self._dataset):
            stacked = FastPathResponse(
                block.outputs, self._dataset, fold_data.training_classes
            ).fill_predictions(template, response_methods, threshold)
        by_metric = (
            compute_stacked_scores(metric, stacked, model_count, self._dataset, fold.name)
            for metric in metrics
        )
        return list(zip(*by_metric, strict=True))

    def _make_templates(self, task: FitTask) -> list[Predictions]:
        return [make_empty_predictions(self._dataset, fold.test) for fold in task.folds]

    def _score_leaf(self, task: FitTask, leaf: LeafResult, templates: list[Predictions]) -> FitCompleted:
        results = []
        for request_index, test_index, threshold, keep_predictions in task.pending.pop(leaf.spec):
            (metrics, response_methods), fold = self._scoring[keep_predictions], task.folds[test_index]
            try:
                predictions = leaf.responses[test_index].fill_predictions(
                    templates[test_index], response_methods, threshold
                )
            except Exception:
                with translate_fit_errors(leaf.spec.steps[-1], fold, self._dataset):
                    raise
            model = (
                assemble_model(self.fit_context.model, leaf.fitted_steps, threshold, self._dataset)
                if "model" in response_methods
                else None
            )
            scores = compute_scores(metrics, predictions, model, self._dataset, fold.name)
            results.append((request_index, FitResult(scores, predictions if keep_predictions else None)))
        return FitCompleted(results, leaf.path)
