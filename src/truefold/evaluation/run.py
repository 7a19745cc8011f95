"""Run a plan and build its `Result`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from truefold.core.findings import Finding, sort_by_severity
from truefold.core.formatting import format_count
from truefold.engine.engine import Engine
from truefold.engine.parallel.context import ExecutionContext
from truefold.evaluation.diagnostics import diagnose_score
from truefold.evaluation.estimates import (
    Estimate,
    compute_estimates,
    pool_predictions_by_repeat,
    score_fit_results,
)
from truefold.evaluation.information_criteria import make_criterion_engine
from truefold.evaluation.nested_cv import NestedCVResult, run_nested_cv
from truefold.evaluation.plan import Plan
from truefold.evaluation.reference import score_custom_baseline
from truefold.evaluation.result import Result
from truefold.fast_paths import list_fast_paths
from truefold.metrics.scorers import PredictionScorer, is_unweighted_scorer


def make_engine(plan: Plan, *, context: ExecutionContext, shortcuts: bool) -> Engine:
    """Return an engine that fits and scores the model of `plan`."""
    return Engine(
        plan.dataset,
        plan.model,
        plan.metrics,
        selection_metrics=plan.selection_metrics,
        splitter=plan.splits.bound_splitter,
        fast_paths=list_fast_paths() if shortcuts else (),
        is_preset=isinstance(plan.options.model, str),
        seed=plan.seed,
        context=context,
    )


def run_cross_validation(plan: Plan, engine: Engine) -> tuple[NestedCVResult, list[Finding]]:
    """Run the nested cross-validation. Return its result, and the findings about the estimator."""
    candidates = [
        replace(candidate, masked_features=plan.masked_features)
        for candidate in plan.strategy.list_candidates(plan.seed)
    ]
    findings, selection_engine = engine.validate_candidates(candidates), engine
    if name := plan.options.splitting.criterion:
        selection_engine = make_criterion_engine(
            name,
            plan.model,
            plan.dataset,
            plan.splits.bound_splitter,
            candidates,
            seed=plan.seed,
            context=engine.context,
        )
    return run_nested_cv(plan, candidates, engine, selection_engine), findings


def run_evaluation(plan: Plan, *, context: ExecutionContext, shortcuts: bool = True) -> Result:
    """Cross-validate the model of `plan` and fit it on all rows, without the leakage checks."""
    splits, metric = plan.splits, plan.metrics[0]
    engine = make_engine(plan, context=context, shortcuts=shortcuts)
    custom_baseline = score_custom_baseline(plan, partial(make_engine, context=context, shortcuts=shortcuts))
    cv_result, findings = run_cross_validation(plan, engine)
    model, training_score = engine.fit_on_all_rows(cv_result.best_candidate)
    predictions = pool_predictions_by_repeat(splits.outer, cv_result.outer_results)
    metrics = compute_estimates(plan, cv_result.outer_results, predictions, custom_baseline)
    tuning_score = None
    if cv_result.tuning_results:
        tuning_score = score_fit_results(plan, splits.inner[-1], cv_result.tuning_results).score
    return Result(
        metrics=metrics,
        fold_params=tuple(map(plan.describe_candidate, cv_result.fold_candidates)),
        best_params=plan.describe_candidate(cv_result.best_candidate),
        model=model,
        tuning_score=tuning_score,
        training_score=training_score,
        findings=sort_by_severity([*findings, *diagnose_score(plan, metrics[metric.name], predictions[0])]),
        notes=(*plan.options.notes, *_describe_scoring(plan, metrics)),
        paths=tuple(
            {**path._asdict(), "fits": fit_count}
            for path, fit_count in sorted(engine.path_counts.items(), key=str)
        ),
        _plan=plan,
        _scored=predictions,
        _outcome=cv_result,
        early_stopping=engine.early_stopping,
    )


def _describe_scoring(plan: Plan, metric_estimates: dict[str, Estimate]) -> Iterator[str]:
    """Yield a note for each non-obvious property of how `metric_estimates` were computed."""
    for metric in plan.metrics:
        if not metric_estimates[metric.name].fold_scores:
            yield f"{metric.name} is undefined for a single row, so it is pooled over all rows."
        elif isinstance(metric, PredictionScorer) and metric.is_user_defined and not metric.averages_folds:
            yield f"The folds are too small to average {metric.name}, so it is pooled over all rows."
    if (
        plan.splits.inner
        and plan.dataset.score_weights is not None
        and is_unweighted_scorer(plan.selection_metrics[0])
    ):
        yield "The search tunes on unweighted scores, since its scoring takes no sample_weight."
    if plan.options.splitting.has_explicit_cv:
        is_used = np.zeros(len(plan.dataset), bool)
        for fold in plan.splits.outer:
            is_used[fold.train] = is_used[fold.test] = True
        if unused_count := int((~is_used).sum()):
            rows = format_count(unused_count, "row")
            yield f"No fold uses {rows}, on which only the final model is trained."
