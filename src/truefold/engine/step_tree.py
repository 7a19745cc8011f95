"""Walk the tree that the steps of several specs form, depth first, so that memory holds one branch."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from truefold.core.folds import Fold
from truefold.core.formatting import to_single_line
from truefold.engine.error_messages import translate_fit_errors
from truefold.engine.fast_path import (
    FastPathMatch,
    FastPathNotApplicable,
    FastPathRouter,
    StepOutput,
)
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineSpec, PipelineStep
from truefold.engine.responses import (
    ModelResponse,
    Response,
    make_fast_path_responses,
)
from truefold.engine.tasks import ExecutionPath, FitStarted, PendingRequest


class LeafResult(NamedTuple):
    spec: PipelineSpec
    responses: list[Response]  # One for each test set.
    path: ExecutionPath
    fitted_steps: tuple[tuple[str, Any], ...] = ()  # Only on the reference path.


def walk_step_tree(
    router: FastPathRouter,
    fold: Fold,
    fold_data: FoldData,
    specs: list[PipelineSpec],
    pending: Mapping[PipelineSpec, list[PendingRequest]],
) -> Iterator[LeafResult | FitStarted]:
    """Yield a LeafResult for each of `specs` that is in `pending`, and a FitStarted before each fit."""
    branches: dict[PipelineStep, list[PipelineSpec]] = {}
    for spec in specs:
        branches.setdefault(spec.steps[fold_data.depth], []).append(spec)
    pending_by_step = {
        step: first_pending
        for step, branch in branches.items()
        if (first_pending := next((spec for spec in branch if spec in pending), None))
    }

    def make_start_event(step: PipelineStep) -> FitStarted:
        return FitStarted(pending[pending_by_step[step]][0].request_index, fold_data.depth + 1)

    steps_by_match: dict[FastPathMatch | str, list[PipelineStep]] = {}
    for step in branches:
        steps_by_match.setdefault(router.match_step(step), []).append(step)
    fallback_reasons: dict[PipelineStep, str] = {}
    for match, steps in steps_by_match.items():
        if isinstance(match, str):
            fallback_reasons |= dict.fromkeys(steps, match)
            continue
        if not (pending_steps := [step for step in steps if step in pending_by_step]):
            continue
        yield make_start_event(pending_steps[0])
        fast_path_names = (*fold_data.fast_path_names, match.fast_path.name)
        for step, output in _run_fast_path(match, steps, fold_data, fallback_reasons):
            if step not in pending_by_step:
                continue
            if isinstance(output, FoldData):
                yield from walk_step_tree(
                    router,
                    fold,
                    replace(output, fast_path_names=fast_path_names),
                    branches[step],
                    pending,
                )
            else:
                yield LeafResult(
                    branches[step][0],
                    make_fast_path_responses(output, fold_data.dataset, fold_data.training_classes),
                    ExecutionPath(fast_path_names),
                )
    fallback_reasons = {step: reason for step, reason in fallback_reasons.items() if step in pending_by_step}
    for position, (step, reason) in enumerate(fallback_reasons.items(), 1):
        yield make_start_event(step)
        branch_data = fold_data if position == len(fallback_reasons) else fold_data.copy_data()
        yield from _run_reference_path(router, fold, branch_data, branches[step], pending, reason)


def _run_fast_path(
    match: FastPathMatch,
    steps: list[PipelineStep],
    fold_data: FoldData,
    fallback_reasons: dict[PipelineStep, str],
) -> Iterator[StepOutput]:
    """Yield the outputs that the fast path computes, and add the other steps to `fallback_reasons`."""
    remaining, reason = dict.fromkeys(steps), "there is no work to share"
    if len(steps) >= match.fast_path.min_group_size:
        reason = f"{match.fast_path.name} would not be exact here"
        try:
            for step, output in match.fast_path.compute_outputs(steps, fold_data):
                del remaining[step]
                yield step, output
        except FastPathNotApplicable as error:
            reason = str(error)
        except Exception as error:  # The reference fit then succeeds, or raises the estimator's own error.
            reason = (
                f"{match.fast_path.name} stopped at {type(error).__name__}: {to_single_line(error)[:100]}"
            )
    fallback_reasons |= dict.fromkeys(remaining, reason)


def _run_reference_path(
    router: FastPathRouter,
    fold: Fold,
    fold_data: FoldData,
    specs: list[PipelineSpec],
    pending: Mapping[PipelineSpec, list[PendingRequest]],
    reason: str,
) -> Iterator[LeafResult | FitStarted]:
    """Clone and fit the next step, which all of `specs` share, and recurse into its subtree."""
    step = specs[0].steps[fold_data.depth]
    is_final = fold_data.depth + 1 == len(specs[0].steps)
    with translate_fit_errors(step, fold, fold_data.dataset):
        fitted = fold_data.fit_final_step(step) if is_final else fold_data.apply_step(step)
    if is_final:
        responses: list[Response] = [
            ModelResponse(fitted, X, fold_data.dataset, fold_data.training_classes)
            for X in fold_data.test_sets
        ]
        yield LeafResult(
            specs[0],
            responses,
            ExecutionPath(fold_data.fast_path_names, reason),
            (*fold_data.fitted_steps, (step.name, fitted)),
        )
    else:
        yield from walk_step_tree(router, fold, fitted, specs, pending)
