"""Findings about the reliability of a score: small samples, heavy tails, drift, and prevented leaks."""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtr

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import format_count, format_list
from truefold.core.predictions import Predictions
from truefold.evaluation.estimates import Estimate, compute_aspect_ratio
from truefold.evaluation.plan import Plan
from truefold.metrics.intervals import MIN_RELIABLE_GROUPS, compute_effective_sample_size

_MIN_ROWS = 50
_MIN_GROUPS_FOR_INTERVAL = 10
_MIN_ROWS_PER_CLASS = 20
_TIME_BLOCK_COUNT = 20


def diagnose_score(plan: Plan, estimate: Estimate, predictions: Predictions) -> Iterator[Finding]:
    """Yield the findings about the first metric, from the `predictions` of the first repeat."""
    yield from _report_prevented_leaks(plan)
    yield from _check_sample_size(plan, predictions)
    if plan.dataset.classes is not None:
        yield from _check_rare_classes(plan.dataset.classes, predictions)
    else:
        yield from _check_aspect_ratio(plan)
        yield from _check_heavy_tails(plan, predictions)
    if plan.splits.bound_splitter.is_walk_forward:
        yield from _check_score_decay(plan, estimate, predictions)


def _report_prevented_leaks(plan: Plan) -> Iterator[Finding]:
    """Yield a note for the duplicates and the ID columns that the plan has already handled."""
    if plan.dataset.metadata.families is not None:
        yield _describe_duplicates(plan.dataset)
    if plan.id_columns:
        yield Finding(
            "id-leak",
            Severity.NOTE,
            f"Left out as row identifiers: {format_list(plan.id_columns)}.",
            "To use such a column as a feature, name it in allow.",
            columns=tuple(map(str, plan.id_columns)),
        )


def _describe_duplicates(dataset: Dataset) -> Finding:
    metadata, all_rows = dataset.metadata, np.arange(len(dataset))
    duplicate_rows, unscored_rows = (
        np.setdiff1d(all_rows, kept_rows)
        for kept_rows in (metadata.representative_rows, metadata.scored_rows)
    )
    message = (
        f"{len(duplicate_rows):,} of {len(dataset):,} rows are duplicates of other rows. "
        "Duplicates were kept in one fold"
    )
    if dataset.classes is not None and len(unscored_rows):
        classes = format_list(dataset.classes[np.unique(dataset.y_true[unscored_rows])])
        message += (
            f". The copies are concentrated in class {classes}, as after oversampling, "
            f"so each such row was scored once: {len(unscored_rows):,} copies were not scored."
        )
        fix = "Oversample inside the pipeline. If they are separate observations, give time or groups."
    else:
        message += ". Every copy counts in the score, and the interval treats equal rows as one cluster."
        fix = "If they are errors, as from a join, remove them."
    examples = (unscored_rows if len(unscored_rows) else duplicate_rows)[:5]
    return Finding(
        "duplicates", Severity.NOTE, message, fix, rows=tuple(dataset.source_rows[examples].tolist())
    )


def _make_small_sample_finding(message: str, fix: str, severity: Severity = Severity.WARNING) -> Finding:
    return Finding("small-sample", severity, message, fix)


def _check_sample_size(plan: Plan, predictions: Predictions) -> Iterator[Finding]:
    metadata, row_count = plan.dataset.metadata, len(predictions.rows)
    groups, distinct_count = metadata.groups, len(metadata.take(predictions.rows).representative_rows)
    single_split_fix = (
        "Use cross-validation, which tests on more of them." if len(plan.splits.outer) == 1 else None
    )
    if groups is not None and (n_groups := len(np.unique(groups[predictions.rows]))) < MIN_RELIABLE_GROUPS:
        interval_warning = ": too few for a useful interval" if n_groups < _MIN_GROUPS_FOR_INTERVAL else ""
        yield _make_small_sample_finding(
            f"The score is based on {format_count(n_groups, 'group')}{interval_warning}. With fewer than "
            f"{MIN_RELIABLE_GROUPS}, new groups may differ by more than the interval allows for.",
            single_split_fix or "Collect more groups; more rows of the same ones will not help.",
        )
    elif distinct_count < _MIN_ROWS:
        unit = "row" if distinct_count == row_count else "distinct row"
        yield _make_small_sample_finding(
            f"The score is based on {format_count(distinct_count, unit)}, so it may be due to chance.",
            single_split_fix or "Collect more rows.",
        )
    elif predictions.weights is not None and (
        effective_size := compute_effective_sample_size(predictions.weights)
    ) < min(_MIN_ROWS, row_count / 2):
        yield _make_small_sample_finding(
            f"The weights are so uneven that the effective sample size of {row_count:,} rows "
            f"is {effective_size:.0f}.",
            "Cap the largest weights, or collect more rows like those with large weights.",
        )


def _check_rare_classes(classes: np.ndarray, predictions: Predictions) -> Iterator[Finding]:
    class_counts = np.bincount(predictions.y_true, minlength=len(classes))
    rare_count, min_count = int((class_counts < _MIN_ROWS_PER_CLASS).sum()), class_counts.min()
    if rare_count and (len(predictions.rows) >= _MIN_ROWS or min_count < 5):
        rarest_class = format_list([classes[class_counts.argmin()]])
        message = f"Class {rarest_class} was tested on {format_count(min_count, 'row')}"
        if rare_count > 1:
            other_classes = format_count(rare_count - 1, "other class", "other classes")
            message += f", and {other_classes} on fewer than {_MIN_ROWS_PER_CLASS}"
        yield _make_small_sample_finding(
            f"{message}: too few to estimate how well it is predicted.",
            "Collect more rows of rare classes, or merge them.",
            Severity.WARNING if len(classes) == 2 or min_count < 3 else Severity.NOTE,
        )


def _check_aspect_ratio(plan: Plan) -> Iterator[Finding]:
    if compute_aspect_ratio(plan) > 0.25:
        columns = format_count(dataframes.count_columns(plan.dataset.features), "column")
        rows = format_count(len(plan.dataset.metadata.scored_rows), "row")
        yield _make_small_sample_finding(
            f"With {columns} for {rows}, holding out rows weakens the model considerably, so the final "
            "model may be better than the score. The interval is widened for this.",
            "Use more folds, or fewer columns.",
            Severity.NOTE,
        )


def _check_heavy_tails(plan: Plan, predictions: Predictions) -> Iterator[Finding]:
    """Yield a note if the errors are heavy-tailed, so that outliers dominate the mean squared error."""
    squares, metric = np.square(_compute_row_errors(predictions)), plan.metrics[0]
    if not (metric.is_squared_error and squares.any()):
        return
    fractions = squares / squares.sum()
    kurtosis = len(fractions) * (fractions @ fractions)  # 3 for normal errors
    if kurtosis > max(5, len(fractions) / 200):
        largest = np.argsort(-fractions)[:5]
        yield Finding(
            "small-sample",
            Severity.NOTE,
            f"The {len(largest)} largest errors make up {fractions[largest].sum():.0%} of the squared error. "
            f"Larger ones may be missing from the sample, so {metric.name} may be worse than its 95% CI.",
            "Report mae too, or model the logarithm of a skewed target.",
            rows=tuple(plan.dataset.source_rows[predictions.rows[largest]].tolist()),
        )


def _check_score_decay(plan: Plan, estimate: Estimate, predictions: Predictions) -> Iterator[Finding]:
    """Yield a warning if the mean error per time block has a significant upward trend or a late jump."""
    time = (
        predictions.rows
        if plan.dataset.metadata.time is None
        else plan.dataset.metadata.time[predictions.rows]
    )
    if len(time) < 2 * _TIME_BLOCK_COUNT:
        return
    # Rows with equal times are often sorted by another column, which must not appear as a trend.
    shuffled = np.random.default_rng(0).permutation(len(time))
    errors = _compute_row_errors(predictions)[shuffled[np.argsort(time[shuffled], kind="stable")]]
    block_errors = np.array([block.mean() for block in np.array_split(errors, _TIME_BLOCK_COUNT)])
    if np.ptp(block_errors) <= 1e-9 * max(block_errors.max(), predictions.y_true.std()):
        return
    block_indices = np.arange(_TIME_BLOCK_COUNT)
    # Class labels carry less information than numbers, so drift is harder to detect.
    trend_alpha = 0.15 if plan.dataset.n_classes else 0.1
    patterns = (
        (block_indices / block_indices[-1], trend_alpha),
        (block_indices >= _TIME_BLOCK_COUNT - 4, 0.01),
        (block_indices == block_indices[-1], 0.001),
    )
    if any(_has_significant_increase(block_errors, pattern, alpha) for pattern, alpha in patterns):
        scores, score_range = estimate.fold_scores, ""
        if (
            len(scores) > 1
            and scores[0] != scores[-1]
            and (scores[0] > scores[-1]) == estimate.higher_is_better
        ):
            score_range = f", from {scores[0]:.3g} in the first fold to {scores[-1]:.3g} in the last"
        yield Finding(
            "shift",
            Severity.WARNING,
            f"Scores decay over time{score_range}. The overall score hides that, "
            "and its interval does not hold for the future.",
            "Expect the latest score or worse, and retrain often; a sliding window may help.",
        )


def _has_significant_increase(errors: np.ndarray, pattern: np.ndarray, alpha: float) -> bool:
    """Return whether the regression slope of `errors` on `pattern` is positive at level `alpha`.

    `pattern` ranges from 0 to 1. A slope of at most 10% of the mean error is tested at `alpha / 100`.
    """
    x, y, df = pattern - pattern.mean(), errors - errors.mean(), len(errors) - 2
    slope = x @ y / (x @ x)
    standard_error = np.sqrt(np.square(y - slope * x).sum() / df / (x @ x))
    p_value = stdtr(df, -slope / max(standard_error, 1e-12 * errors.mean()))
    return bool(p_value < (alpha if slope > 0.1 * errors.mean() else alpha / 100))


def _compute_row_errors(predictions: Predictions) -> np.ndarray:
    """Return each row's absolute error, 0/1 error, or 1 minus the probability of its true class."""
    if predictions.y_true.dtype.kind == "f":
        return np.abs(predictions.y_true - predictions.predicted)
    if predictions.proba is None:
        return (predictions.y_true != predictions.predicted).astype(float)
    return 1 - predictions.proba[np.arange(len(predictions.y_true)), predictions.y_true].astype(float)
