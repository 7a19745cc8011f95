"""Score models or predictions against the sealed labels, and record each evaluation in the ledger."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from truefold.core.dataset import Dataset
from truefold.core.findings import Finding, sort_by_severity
from truefold.core.formatting import format_count, format_list, quote_value
from truefold.core.serialization import to_jsonable
from truefold.engine.responses import compute_score
from truefold.evaluation.report_data.curves import compute_curves
from truefold.evaluation.report_data.provenance import build_provenance
from truefold.evaluation.report_data.run_details import list_unchecked_leaks
from truefold.holdout import ledger
from truefold.holdout.baseline import compare_with_baseline
from truefold.holdout.checks import check_sample_size, check_test_reuse, check_training_overlap
from truefold.holdout.directory import SplitDirectory
from truefold.holdout.migration import restore_unscored_rows
from truefold.holdout.scoring_options import (
    ScoreWeights,
    find_split_mismatches,
    resolve_test_metric,
    resolve_test_weights,
)
from truefold.holdout.submissions import Submission, load_submissions
from truefold.io.model_file import ScoringSpec
from truefold.metrics.base import Metric
from truefold.metrics.baselines import Baseline
from truefold.metrics.comparison import Pair, ScoredPredictions, compare_all_pairs
from truefold.metrics.domains import validate_targets
from truefold.metrics.intervals import Interval, SamplingDesign, compute_interval
from truefold.reports.mixins import ReportMixin

_FIRST_EVALUATION_KEYS = "when", "what", "metric", "score"


@dataclass(frozen=True)
class SubmissionScore:
    """The score of one model or set of predictions.

    Attributes:
        score: The metric's value.
        interval: Its 95% confidence interval, as (low, high).
        is_new: False if the ledger already had these predictions, which are then not counted again.
    """

    score: float
    interval: Interval
    is_new: bool  # False for predictions that were scored before


@dataclass(frozen=True, repr=False)
class Look(ReportMixin):
    """The result of `test`.

    Attributes:
        score: The best score among `results`.
        interval: Its 95% confidence interval, as (low, high). On the test set, it is widened for `looks`
            evaluations.
        looks: The number of test-set evaluations in the ledger, including those of this call.
        first_look: The first test-set evaluation, with the keys "when", "what", "metric" and "score".
            None if the validation set was scored.
        baseline: The score of the baseline predictor on the same rows, or None if the metric has none.
        baseline_strategy: The predictor that gave `baseline`, such as "median".
        beats_baseline: True if `score` is significantly better than the baseline, False if it is
            significantly worse, and otherwise None.
        metric: The name of the metric.
        positive: The positive class in binary classification, otherwise None.
        weighted: Whether the scores use sample weights.
        weight_column: The column of sample weights, or None.
        higher_is_better: Whether a higher value of the metric is better.
        part: The partition that was scored: "test" or "validation".
        rows: The number of rows that were scored.
        scored_groups: The number of groups among those rows, or None without groups.
        results: The `score`, `interval` and `is_new` flag of each model or set of predictions, by name,
            best first. `is_new` is False for predictions that the ledger already had.
        pairs: A paired test for each pair of `results`.
        findings: Reasons to doubt the score, most severe first.
        unchecked: What the test does not verify, as {topic: reason}.
        notes: Remarks about the inputs and the scored rows.
        repeat: The seed, the library versions and the fingerprint of the split.
        curves: The data of the best result's figures. `to_dict` omits it, because it reveals the labels.
    """

    view = "look"

    score: float
    interval: Interval
    looks: int
    first_look: dict[str, Any] | None
    baseline: float | None
    baseline_strategy: str | None
    beats_baseline: bool | None
    metric: str
    positive: Any
    weighted: bool
    weight_column: Any
    higher_is_better: bool
    part: str
    rows: int
    scored_groups: int | None
    results: dict[str, SubmissionScore]
    pairs: tuple[Pair, ...]
    findings: tuple[Finding, ...]
    unchecked: dict[str, str]
    notes: tuple[str, ...]
    repeat: dict[str, Any]
    curves: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible data, as `--json` prints it."""
        return {name: value for name, value in to_jsonable(self).items() if name != "curves"}

    def details(self) -> dict[str, Any]:
        return {"repeat": self.repeat, **self.curves}


class _TestInputs(NamedTuple):
    """The arguments of `test`, loaded and validated."""

    directory: SplitDirectory
    partition: str
    labels: Dataset
    submissions: list[Submission]
    metric: Metric
    weights: ScoreWeights


class _Analysis(NamedTuple):
    """The results that `test` computes before it writes to the ledger."""

    scores: dict[str, ScoredPredictions]  # the best first
    pairs: tuple[Pair, ...]
    best_spec: ScoringSpec | None  # of the best submission, as are the remaining fields
    baseline: Baseline
    split_mismatches: list[Finding]
    curves: dict[str, Any]


def test(
    folder: str | os.PathLike[str],
    model: Any = None,
    *,
    predictions: Any = None,
    metric: Any = None,
    positive: Any = None,
    validation: bool = False,
) -> Look:
    """Score models or predictions on the sealed test set of a `split`.

    Each new set of predictions is recorded in the ledger as one test-set evaluation. The same predictions
    are not counted again, whatever the metric. The second and third evaluations give a wider interval and
    a warning, and later ones give an error finding.

    Args:
        folder: The output directory of `split`, or the `Split` that it returned.
        model: A fitted estimator, the path of a saved model or a `Result`; or a list or {name: model} of
            several. Loading a model file runs its code, so open only files that you trust.
        predictions: A file or table with a `prediction` column and optional `proba_CLASS` columns, or a
            sequence of predicted values, in the order of the test file; or a list or {name: predictions}
            of several.
        metric: A metric's name, or a scorer from `make_scorer`. A saved model or a `Result` supplies the
            default, and its weight column is used too. Otherwise the default is ROC AUC for two classes
            with probabilities or decision scores, accuracy for other classification, and RMSE for
            regression.
        positive: The positive class. The default is that of the model's evaluation, or else of the split.
        validation: If True, score the validation set, which is not counted as a test-set evaluation.

    Returns:
        A `Look` with the scores, the baseline and the findings.

    Raises:
        InputError: If an input is invalid, or a file of the split is damaged or was modified. No
            evaluation is counted then.
    """
    directory, partition = SplitDirectory.from_path(folder), "validation" if validation else "test"
    # The ledger is read first, so that a damaged one fails before any model is loaded.
    test_ledger = ledger.Ledger.from_directory(directory.path, directory.checksum)
    inputs = _load_inputs(directory, partition, model, predictions, metric=metric, positive=positive)
    # Every step that may fail precedes the ledger entry, so that a failure is not counted as an evaluation.
    analysis = _analyze_submissions(inputs, test_ledger)
    if validation:
        results = {
            name: _attach_interval(scored, evaluation_count=1, is_new=True)
            for name, scored in analysis.scores.items()
        }
    else:
        with ledger.lock_ledger(directory.path, directory.checksum) as test_ledger:
            results = _record_scores(test_ledger, inputs.submissions, analysis.scores)
    return _build_result(inputs, analysis, results, test_ledger)


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it wherever it is imported


def _load_inputs(
    directory: SplitDirectory, partition: str, model: Any, predictions: Any, *, metric: Any, positive: Any
) -> _TestInputs:
    """Load the labels and the submissions' predictions, and resolve the weights and the metric."""
    directory.verify_file(partition)
    directory = restore_unscored_rows(directory, partition)
    labels = directory.load_labels(partition)
    submissions = load_submissions(directory, partition, labels, model, predictions)
    weights = resolve_test_weights(submissions, directory, partition, labels)
    labels = replace(labels, score_weights=weights.values)
    submissions = [
        submission._replace(predictions=submission.predictions._replace(weights=weights.values))
        for submission in submissions
    ]
    test_metric, labels = resolve_test_metric(
        submissions, labels, partition, metric=metric, positive=positive
    )
    validate_targets(test_metric, labels)
    return _TestInputs(directory, partition, labels, submissions, test_metric, weights)


def _analyze_submissions(inputs: _TestInputs, test_ledger: ledger.Ledger) -> _Analysis:
    """Score and rank the submissions, and compare the best with the baseline, without writing the ledger."""
    directory, partition, labels, submissions, metric, _ = inputs
    scores = {
        submission.name: _score_submission(submission, metric, labels, partition)
        for submission in submissions
    }
    ranked = sorted(submissions, key=lambda submission: -metric.direction * scores[submission.name].score)
    scores = {submission.name: scores[submission.name] for submission in ranked}
    best_scored, best_spec = scores[ranked[0].name], ranked[0].scoring
    evaluation_count = len(submissions)
    if partition == "test":
        evaluation_count = len(test_ledger.evaluations) + len(_find_new_submissions(test_ledger, submissions))
    adjusted_interval = _attach_interval(best_scored, evaluation_count=evaluation_count, is_new=True).interval
    return _Analysis(
        scores=scores,
        pairs=compare_all_pairs(scores),
        best_spec=best_spec,
        baseline=compare_with_baseline(
            directory, partition, labels, best_scored, adjusted_interval, best_spec
        ),
        split_mismatches=list(find_split_mismatches(best_spec, directory, partition)),
        curves=compute_curves(labels, best_scored.repeats[0]),
    )


def _build_result(
    inputs: _TestInputs, analysis: _Analysis, results: dict[str, SubmissionScore], test_ledger: ledger.Ledger
) -> Look:
    directory, partition, labels, submissions, metric, weights = inputs
    best, groups = next(iter(results.values())), labels.metadata.groups
    first_evaluation, findings = None, []
    if partition == "test":
        first_evaluation = {key: test_ledger.evaluations[0][key] for key in _FIRST_EVALUATION_KEYS}
        findings = list(check_test_reuse(test_ledger))
    findings += [
        *check_training_overlap(submissions, partition),
        *analysis.split_mismatches,
        *check_sample_size(labels),
    ]
    positive = None
    if labels.classes is not None and labels.positive is not None:
        positive = labels.classes.tolist()[labels.positive]
    return Look(
        score=best.score,
        interval=best.interval,
        looks=len(test_ledger.evaluations),
        first_look=first_evaluation,
        baseline=analysis.baseline.score,
        baseline_strategy=analysis.baseline.strategy,
        beats_baseline=analysis.baseline.is_beaten,
        metric=metric.name,
        positive=positive,
        weighted=weights.values is not None,
        weight_column=weights.column,
        higher_is_better=metric.direction > 0,
        part=partition,
        rows=len(labels),
        scored_groups=None if groups is None else len(np.unique(groups)),
        results=results,
        pairs=analysis.pairs,
        findings=sort_by_severity(findings),
        unchecked=_list_skipped_checks(directory, submissions, analysis.best_spec),
        notes=tuple(dict.fromkeys(_iter_notes(inputs))),
        repeat=build_provenance(directory.target, directory.metadata.seed, directory.checksum),
        curves=analysis.curves,
    )


def _list_skipped_checks(
    directory: SplitDirectory, submissions: list[Submission], spec: ScoringSpec | None
) -> dict[str, str]:
    unchecked = {"leakage": "a test does not run the leakage checks of audit and evaluate"}
    if names := [submission.name for submission in submissions if submission.training_overlap is None]:
        unchecked["overlap"] = (
            f"whether these rows trained {format_list(names)}: the training rows are not recorded"
        )
    if spec and spec.baseline_name and spec.baseline_column not in directory.feature_schema.names:
        unchecked["baseline"] = (
            f"the evaluation's baseline ({spec.baseline_name}) is not a column of this split"
        )
    has_groups, has_time = directory.metadata.groups is not None, directory.metadata.time is not None
    return unchecked | list_unchecked_leaks(has_groups=has_groups, has_time=has_time)


def _score_submission(
    submission: Submission, metric: Metric, labels: Dataset, partition: str
) -> ScoredPredictions:
    sampling = SamplingDesign(labels.metadata.clusters, labels.metadata.time).adjust_for_single_split(
        len(labels)
    )
    value = compute_score(metric, submission.predictions, None, labels, f"the {partition} set")
    return ScoredPredictions(
        value, metric, [submission.predictions], sampling.adjust_for_group_count(np.arange(len(labels)))
    )


def _attach_interval(scored: ScoredPredictions, *, evaluation_count: int, is_new: bool) -> SubmissionScore:
    sampling = replace(scored.sampling, evaluation_count=evaluation_count)
    return SubmissionScore(scored.score, compute_interval(scored.metric, scored.repeats, sampling), is_new)


def _find_new_submissions(test_ledger: ledger.Ledger, submissions: list[Submission]) -> set[str]:
    """Return the names of the submissions that repeat neither a ledger entry nor an earlier submission."""
    evaluations, new_names = test_ledger.evaluations, set()
    for submission in submissions:
        if not any(ledger.has_same_predictions(submission.digests, entry) for entry in evaluations):
            evaluations.append(submission.digests)
            new_names.add(submission.name)
    return new_names


def _record_scores(
    test_ledger: ledger.Ledger, submissions: list[Submission], scores: dict[str, ScoredPredictions]
) -> dict[str, SubmissionScore]:
    """Append each new score to the ledger, and return the scores with intervals for the updated count."""
    new_names = _find_new_submissions(test_ledger, submissions)
    evaluation_count = len(test_ledger.evaluations) + len(new_names)
    results = {
        name: _attach_interval(scored, evaluation_count=evaluation_count, is_new=name in new_names)
        for name, scored in scores.items()
    }
    entries = []
    for submission in submissions:
        result = results[submission.name]
        score_fields = {"metric": scores[submission.name].metric.name, "score": result.score}
        is_recorded = any(
            score_fields.items() <= entry.items() and ledger.has_same_predictions(submission.digests, entry)
            for entry in test_ledger.entries
        )
        if not is_recorded:
            event = {"event": "look" if result.is_new else "rescore", "what": submission.name}
            entries.append(
                to_jsonable(event | score_fields | {"interval": result.interval} | submission.digests)
            )
    if entries:
        test_ledger.append_entries(entries)
    return results


def _iter_notes(inputs: _TestInputs) -> Iterator[str]:
    metadata = inputs.directory.metadata
    for submission in inputs.submissions:
        yield from submission.notes
    yield from inputs.weights.notes
    if metadata.is_panel:
        groups = quote_value(metadata.groups)
        yield f"The score is for later rows of the groups in {groups}, not for new ones."
    if unscored_count := metadata.partitions[inputs.partition].rows - len(inputs.labels):
        rows = format_count(unscored_count, "row")
        yield f"Not scored: {rows} without a target, or oversampled copies of another."
