"""Assemble the data of an evaluation's report: figures, reproduction information and unchecked leaks."""

from collections.abc import Collection
from typing import Any

from truefold.core.formatting import format_list, to_single_line
from truefold.core.predictions import Predictions
from truefold.evaluation.estimates import make_sampling_design
from truefold.evaluation.nested_cv import NestedCVResult
from truefold.evaluation.plan import Plan
from truefold.evaluation.report_data.curves import compute_curves
from truefold.evaluation.report_data.folds import (
    compute_period_scores,
    compute_tuning_curve,
    summarize_fold_rows,
)
from truefold.evaluation.report_data.pipeline_diagram import build_diagram
from truefold.evaluation.report_data.provenance import compute_dataset_provenance, has_shared_weights
from truefold.metrics.scorers import PredictionScorer

_MAX_ARGUMENT_LENGTH = 600
CHECKS_NOT_RUN = "the leakage checks were not run on this result (as with checks=False or --no-checks)"


def build_run_details(
    plan: Plan, cv_result: NestedCVResult, predictions: Predictions, score: float
) -> dict[str, Any]:
    """Return the data of the figures, and a description of the interval method."""
    return {
        "interval_method": _describe_interval_method(plan),
        "flow": build_diagram(plan, cv_result, score),
        "fold_rows": summarize_fold_rows(plan),
        "periods": compute_period_scores(plan, predictions),
        "tuning": compute_tuning_curve(plan, cv_result),
        **compute_curves(plan.dataset, predictions),
    }


def build_reproduction_info(plan: Plan) -> dict[str, Any]:
    """Return the provenance of `plan`, with its arguments as text."""
    options = plan.options
    inputs = {
        "model": options.model,
        "search": options.strategy,
        "metric": options.metric,
        **plan.dataset.role_columns,
    }
    inputs |= {name: getattr(options.splitting, name) or None for name in ("gap", "inner_cv")}
    inputs["scoring"] = options.scoring
    inputs["allow"] = list(options.allowed_columns) or None
    inputs["baseline"] = options.baseline
    arguments = {
        name: to_single_line(repr(value))[:_MAX_ARGUMENT_LENGTH]
        for name, value in inputs.items()
        if value is not None
    }
    dataset = plan.dataset
    arrays = {
        "weights": dataset.weights,
        "score_weights": dataset.score_weights,
        "baseline": dataset.baseline_predictions,
    }
    for name, values in arrays.items():
        if values is not None:
            arguments.setdefault(name, "one value for each row")
    if dataset.weights is not None and dataset.score_weights is None:
        arguments["score_weights"] = "False"
    elif "weights" in arguments and has_shared_weights(dataset):
        arguments["score_weights"] = arguments["weights"]
    arguments["folds"] = plan.splits.description
    return compute_dataset_provenance(plan.dataset, plan.seed) | {"arguments": arguments}


def _describe_interval_method(plan: Plan) -> str:
    metric, sampling = plan.metrics[0], make_sampling_design(plan)
    if metric.response_method == "model":
        return "the fold scores, with Nadeau and Bengio's correction"
    units = "groups" if sampling.groups is not None else "rows" if sampling.time is None else "blocks of time"
    if sampling.groups is not None and plan.splits.bound_splitter.metadata.groups is None:
        units = "clusters of equal rows"
    widened = (
        ", widened because each row is used for both training and testing"
        if len(plan.splits.outer) > 1
        else ""
    )
    averages_folds = isinstance(metric, PredictionScorer) and metric.averages_folds
    statistic = "the mean of the fold scores" if averages_folds else "the pooled predictions"
    return f"a {'jackknife' if metric.is_smooth else 'bootstrap'} of {statistic} over {units}{widened}"


def list_unchecked_leaks(
    *, has_groups: bool, has_time: bool, allowed: Collection[Any] = ()
) -> dict[str, str]:
    """Return the sources of leakage that no check of the data can exclude, as {topic: reason}."""
    unchecked = {
        "preprocessing": "steps applied before this call, such as scaling or feature selection",
        "availability": "whether each feature is known at prediction time",
    }
    if not has_groups:
        unchecked["groups"] = "no groups were given, so rows of one entity may be in both training and test"
    if not has_time:
        unchecked["time"] = "no time was given, so the score may not hold for later rows"
    if allowed:
        unchecked["allow"] = f"the checks exempt {format_list(sorted(allowed, key=str))}"
    return unchecked
