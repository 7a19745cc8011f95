"""Summaries of the folds: their rows, the scores over time, and the selected parameters."""

from collections import Counter
from numbers import Real
from typing import Any

import numpy as np

from truefold.core.candidates import Candidate
from truefold.core.formatting import quote_value
from truefold.core.predictions import Predictions
from truefold.core.serialization import to_jsonable
from truefold.evaluation.estimates import make_sampling_design
from truefold.evaluation.nested_cv import NestedCVResult
from truefold.evaluation.plan import Plan

_MAX_ROWS, _MAX_FOLDS, _MAX_PERIODS = 150, 10, 10
_MIN_ROWS_PER_PERIOD = 10


def summarize_fold_rows(plan: Plan) -> dict[str, Any]:
    """Return the ranges of training and test rows in the first folds, for a sample of the rows."""
    dataset, sampling, folds = plan.dataset, make_sampling_design(plan), plan.splits.outer[:_MAX_FOLDS]
    groups = plan.splits.bound_splitter.metadata.groups
    key, role = (sampling.time, "time") if sampling.time is not None else (groups, "groups")
    order = np.arange(len(dataset)) if key is None else np.argsort(key, kind="stable")
    # Small groups and folds of one row are visible only in consecutive rows.
    has_small_groups = role == "groups" and key is not None and key.max() > _MAX_ROWS / 3
    is_zoomed = has_small_groups or len(folds[0].test) == 1
    rows = (
        order[:_MAX_ROWS]
        if is_zoomed
        else order[np.unique(np.linspace(0, len(order) - 1, _MAX_ROWS).astype(int))]
    )

    label = "rows"
    if len(rows) < len(order):
        label = f"{'the first ' if is_zoomed else ''}{len(rows)} of {len(order):,} rows"
    name = quote_value(dataset.role_columns[role]) if role in dataset.role_columns else role
    label += ", as in the table" if key is None else f", in order of {name}"
    if len(folds) < len(plan.splits.outer):
        label += f" (the first {len(folds)} of {len(plan.splits.outer):,} folds)"
    spans = [
        {
            "train": _find_runs(~_compute_membership_mask(rows, fold.excluded_rows)),
            "test": _find_runs(_compute_membership_mask(rows, fold.test)),
        }
        for fold in folds
    ]
    return {"size": len(rows), "order": label, "folds": spans}


def _compute_membership_mask(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.isin(rows, others, kind="table")


def _find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the start and length of each run of True in `mask`."""
    starts, stops = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).T
    return np.column_stack([starts, stops - starts])


def compute_period_scores(plan: Plan, predictions: Predictions) -> list[dict[str, Any]] | None:
    """Return the score and start of each time period, or None if fewer than three can be scored."""
    time, metric = make_sampling_design(plan).time, plan.metrics[0]
    if time is None or metric.response_method == "model":
        return None
    time = time[predictions.rows]
    period_count = min(_MAX_PERIODS, len(time) // _MIN_ROWS_PER_PERIOD)
    period_ids, periods = np.searchsorted(np.sort(time), time) * period_count // len(time), []
    for period_id in np.unique(period_ids):
        indices = np.flatnonzero(period_ids == period_id)
        with np.errstate(divide="ignore", invalid="ignore"):  # a period may lack a class
            score, start = metric(predictions.take(indices)._replace(fold=None)), time[indices].min()
        if np.isfinite(score):
            periods.append({"score": score, "start": _format_time(start)})
    return periods if len(periods) > 2 else None


def _format_time(time: Any) -> str:
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, "auto"))[:16].replace("T", " ")
    return f"{time:.10g}"


def compute_tuning_curve(plan: Plan, cv_result: NestedCVResult) -> dict[str, Any] | None:
    """Return the final search's best score at each value of the parameter that has the most values."""
    if len(cv_result.candidate_scores) < 2:
        return None

    def get_param_values(candidate: Candidate) -> dict[str, Any]:
        if candidate.columns is not None:
            return {"number of columns": len(candidate.columns)}
        return {
            name: value if isinstance(value, Real) else str(to_jsonable(value))
            for name, value in candidate.params.items()
        }

    scored_params = [
        (get_param_values(candidate), score) for candidate, score in cv_result.candidate_scores.items()
    ]
    names = dict.fromkeys(name for params, _ in scored_params for name in params)
    name = max(names, key=lambda key: len({params.get(key) for params, _ in scored_params}))
    best: dict[Any, float] = {}
    for params, score in scored_params:
        best[params.get(name)] = max(score, best.get(params.get(name), score))
    criterion = plan.options.splitting.criterion
    fold_counts = Counter(get_param_values(candidate).get(name) for candidate in cv_result.fold_candidates)
    best = {value: score for value, score in best.items() if np.isfinite(score)}
    order = sorted(best) if all(isinstance(value, Real) for value in best) else list(best)
    direction = -1 if criterion else plan.selection_metrics[0].direction
    points = [
        {"value": value, "score": direction * best[value], "folds": fold_counts[value]} for value in order
    ]
    return {"parameter": name, "points": points, "by": criterion and criterion.upper()} if points else None
