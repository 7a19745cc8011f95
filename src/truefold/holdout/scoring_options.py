"""Resolve the metric, positive class and weights of a test, from its arguments and its models."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import format_count, format_list, quote_value
from truefold.engine.responses import compute_score
from truefold.evaluation.inputs import assign_positive_class
from truefold.holdout.directory import SplitDirectory
from truefold.holdout.submissions import Submission
from truefold.io.model_file import ScoringSpec
from truefold.metrics.base import Metric
from truefold.metrics.registry import get_default_metric, resolve_metrics, resolve_positive_label


class ScoreWeights(NamedTuple):
    values: np.ndarray | None = None  # one for each scored row
    column: Any = None
    notes: tuple[str, ...] = ()


def resolve_test_metric(
    submissions: list[Submission], labels: Dataset, partition: str, *, metric: Any, positive: Any
) -> tuple[Metric, Dataset]:
    """Return the metric, and `labels` with its positive class.

    `metric` and `positive` override those of the submissions' evaluations, which must otherwise agree.
    """
    specs = _get_specs(submissions)
    if metric is None and len({spec.metric_name for spec in specs.values()}) > 1:
        raise _make_conflict_error(specs, "metric", "metrics", lambda spec: spec.metric_name)
    candidates = [
        _resolve_submission_metric(name, spec, submissions, labels, metric, positive)
        for name, spec in specs.items()
    ] or [_resolve_submission_metric("", None, submissions, labels, metric, positive)]
    if len(candidates) > 1:
        # Scorers with one name may differ, and the positive class changes only some metrics.
        scores = [
            [
                compute_score(candidate, submission.predictions, None, labels, f"the {partition} set")
                for submission in submissions
            ]
            for candidate, _ in candidates
        ]
        if not np.allclose(scores, scores[0], rtol=1e-6, atol=0):
            if len({dataset.positive for _, dataset in candidates}) > 1:
                raise _make_conflict_error(
                    specs, "positive", "positive classes", lambda spec: quote_value(spec.positive)
                )
            raise _make_conflict_error(specs, "metric", "scorers", lambda spec: repr(spec.metric))
    return candidates[0]


def resolve_test_weights(
    submissions: list[Submission], directory: SplitDirectory, partition: str, labels: Dataset
) -> ScoreWeights:
    """Return the weights from the weight column that all `submissions` share, or a note if there is none."""
    specs = _get_specs(submissions)
    if not (weighted_names := [name for name, spec in specs.items() if spec.weighted]):
        return ScoreWeights()
    column, *other_columns = {spec.weight_column for spec in specs.values()}
    if other_columns:
        reason = "the models were not all evaluated with the same weight column"
    elif column is None:
        reason = "its weights were values, not a column"
    elif column not in directory.feature_schema.names:
        reason = f"the {partition} set has no column {quote_value(column)}"
    else:
        cells = directory.read_partition(partition, None)[column].iloc[labels.source_rows]
        weights = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        if (invalid := ~(np.isfinite(weights) & (weights >= 0))).any():
            raise InputError(
                f"The weight column {quote_value(column)} is not a non-negative number in "
                f"{format_count(int(invalid.sum()), 'row')} of the {partition} set, first in row "
                f"{labels.source_rows[invalid.argmax()]}. To score without it, give predictions."
            )
        if not weights.any():
            raise InputError(
                f"The weight column {quote_value(column)} is 0 in every row of the {partition} set."
            )
        return ScoreWeights(weights, column)
    note = f"This score is unweighted, unlike the evaluation of {format_list(weighted_names)}: {reason}."
    return ScoreWeights(notes=(note,))


def find_split_mismatches(
    spec: ScoringSpec | None, directory: SplitDirectory, partition: str
) -> Iterator[Finding]:
    """Yield a warning if `spec` was evaluated with a time order or groups that the split does not use."""
    if spec is None:
        return
    if spec.is_forward and directory.metadata.time is None:
        yield Finding(
            "time-order",
            Severity.WARNING,
            f"The model was evaluated on later rows, but this split ignores time, so the {partition} score "
            "may not hold for the future.",
            "Split again with --time.",
        )
    if spec.group_column in directory.feature_schema.names and spec.group_column != directory.metadata.groups:
        yield Finding(
            "shared-groups",
            Severity.WARNING,
            f"The model was evaluated on unseen groups of {quote_value(spec.group_column)}, but this split "
            f"does not keep them apart, so the {partition} score may not hold for new groups.",
            "Split again with --groups.",
            columns=(str(spec.group_column),),
        )


def _get_specs(submissions: list[Submission]) -> dict[str, ScoringSpec]:
    return {submission.name: submission.scoring for submission in submissions if submission.scoring}


def _make_conflict_error(
    specs: dict[str, ScoringSpec], parameter: str, noun: str, describe: Callable[[ScoringSpec], str]
) -> InputError:
    values = ", ".join(f"{quote_value(name)}: {describe(spec)}" for name, spec in specs.items())
    return InputError(
        f"The models were evaluated with different {noun} ({values}): "
        f"choose one with --{parameter} ({parameter}=)."
    )


def _resolve_submission_metric(
    name: str,
    spec: ScoringSpec | None,
    submissions: list[Submission],
    labels: Dataset,
    metric: Any,
    positive: Any,
) -> tuple[Metric, Dataset]:
    """Return the metric and the labels for submission `name`, using only its own evaluation `spec`.

    `metric` and `positive` override the values in `spec`, as in `resolve_test_metric`.
    """
    advice = ""
    if metric is None and spec:
        advice = f" {quote_value(name)} was evaluated with {spec.metric_name}: "
        advice += "choose another with --metric (metric=)."
        if spec.metric is None:
            raise InputError(
                f"The scorer could not be saved with the model, or cannot be loaded here.{advice}"
            )
        metric = {spec.metric_name: spec.metric}
    no_proba = [submission for submission in submissions if submission.predictions.proba is None]
    no_ranking = [submission for submission in no_proba if submission.predictions.decision is None]
    if metric is None:
        has_one_class = labels.n_classes > 0 and np.ptp(labels.y_true) == 0
        metric = get_default_metric(labels, has_single_row_folds=bool(no_ranking) or has_one_class)
    positive = resolve_positive_label(metric, positive, labels)
    if positive is None and spec and labels.n_classes == 2:
        positive = spec.positive
    if positive is not None:
        labels = assign_positive_class(labels, positive)
    resolved, *others = resolve_metrics(metric, labels)
    if others or resolved.response_method == "model":
        raise InputError(f"A test takes one metric, as a name or from make_scorer.{advice}")
    if unsupported := {"predicted": [], "proba": no_proba}.get(resolved.response_method, no_ranking):
        names = format_list(submission.name for submission in unsupported)
        raise InputError(
            f"{resolved.name} needs a proba_CLASS column for each class, and {names} has none.{advice}"
        )
    return resolved, labels
