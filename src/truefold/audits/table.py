"""Audit a table for leakage, and report the score before and after the leaks are removed."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from truefold.audits.auxiliary_table import align_test_table, load_auxiliary_table
from truefold.audits.candidates import LeakageFix, LeakCandidate, build_advice, format_options
from truefold.audits.detection import (
    DetectionResult,
    detect_leaks,
    get_uncheckable_reason,
    load_table_checks,
    make_audit_context,
)
from truefold.audits.snapshots.inputs import build_snapshot_history, separate_audit_inputs
from truefold.audits.train_test import TrainTestReport, compare_train_test
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.findings import Advice, Finding, ImportantFeatures, Severity, sort_by_severity
from truefold.core.serialization import to_jsonable
from truefold.core.validation import validate_seed
from truefold.evaluation.estimates import compare_surrogate_with_baseline
from truefold.evaluation.inputs import (
    SeparatedInputs,
    assign_positive_class,
    build_dataset,
    resolve_allowed_columns,
)
from truefold.evaluation.report_data.provenance import compute_dataset_provenance
from truefold.evaluation.report_data.run_details import list_unchecked_leaks
from truefold.metrics.comparison import ScoredPredictions
from truefold.metrics.intervals import Interval, compute_interval
from truefold.reports.mixins import ReportMixin


@dataclass(frozen=True)
class Score:
    """A score, its 95% confidence interval, and the number of groups or duplicate clusters scored."""

    score: float
    interval: Interval
    scored_groups: int | None

    @classmethod
    def from_predictions(cls, scores: ScoredPredictions) -> "Score":
        groups = scores.sampling.groups  # or duplicate clusters
        group_count = None if groups is None else len(np.unique(groups[scores.rows]))
        return cls(
            scores.score, compute_interval(scores.metric, scores.repeats, scores.sampling), group_count
        )


@dataclass(frozen=True, repr=False)
class Audit(ReportMixin):
    """The result of `audit` for a table.

    All scores are those of a surrogate model, a small tree ensemble. A large table is subsampled.

    Attributes:
        findings: The detected problems, most severe first.
        score: The cross-validated score with shuffled folds and all columns.
        interval: The 95% confidence interval of `score`.
        baseline: The score of a dummy baseline, on the folds of the corrected score if there is one.
        baseline_strategy: The strategy of the baseline, such as "mean".
        beats_baseline: Whether the corrected score, or `score` if there is none, is significantly better
            than the baseline. None if the data is insufficient to decide.
        remedied: The corrected score, with all confirmed leaks removed. It has the attributes `score`,
            `interval` and `scored_groups`. None if there is no leak, or if a fix cannot be evaluated.
        remedy: The fixes behind the corrected score, as text and as options of `truefold evaluate`.
        metric: The name of the metric: ROC AUC for two classes, accuracy for more, and R² for regression.
        task: Either "classification" or "regression".
        target: The name of the target column, if it has one.
        rows: The number of rows.
        sound: The checks that passed, as a message for each finding code.
        unchecked: The checks that did not run, with the reason for each.
        important_features: The most important features of the surrogate model, and the score without each.
            None if there are too few features or rows to rank them.
        notes: Messages about how the data was read and sampled.
        repeat: The seed, library versions and data fingerprint, to reproduce the audit.
    """

    view = "audit"

    findings: tuple[Finding, ...]
    score: float
    interval: Interval
    baseline: float | None
    baseline_strategy: str | None
    beats_baseline: bool | None
    remedied: Score | None
    remedy: Advice | None
    metric: str
    task: str
    target: Any
    rows: int
    sound: dict[str, str]
    unchecked: dict[str, str]
    important_features: ImportantFeatures | None
    notes: tuple[str, ...]
    repeat: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-serializable data, as printed by `--json`."""
        return to_jsonable(self)

    def details(self) -> dict[str, Any]:
        """Return the additional data that the HTML report shows."""
        return {"repeat": self.repeat}


def audit(
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    time: Any = None,
    test: Any = None,
    earlier: Any = None,
    key: Any = None,
    recorded: Mapping[Any, Any] | None = None,
    allow: Sequence[Any] = (),
    drop: Sequence[Any] = (),
    task: str | None = None,
    positive: Any = None,
    seed: int = 0,
) -> Audit:
    """Detect leakage in a table, and measure the score without it.

    Only `X` and `y` are required. Arguments that are not listed here are the same as in `evaluate`.

    Args:
        test: A second table or path, with or without the target, or a pair (X, y). It is checked for rows
            and groups that are also in `X`, and for distribution shift. If it is evidently another export
            of the same records, it is treated like `earlier`.
        earlier: An earlier export of the same records, as a table or a path. It needs no target.
        key: The column or columns that identify a record in both exports. Defaults to the groups or an id.
        recorded: Maps a feature to the column with the time at which it was recorded. Requires `time`.
    """
    validate_seed(seed)
    if key is not None and earlier is None and test is None:
        raise InputError("key matches the records of two exports, so it requires --earlier (earlier=).")
    inputs, auxiliary_columns = separate_audit_inputs(
        X, {"target": y, "groups": groups, "time": time}, drop, key, recorded
    )
    dataset, notes = build_dataset(inputs, task=task, known_task=None)
    dataset = assign_positive_class(dataset, positive)
    if reason := get_uncheckable_reason(dataset):
        raise InputError(f"The table cannot be audited: {reason}.")
    # The surrogate model's warnings, such as those about constant columns, are irrelevant to the user.
    with warnings.catch_warnings(action="ignore"):
        ungrouped_dataset = replace(dataset, metadata=replace(dataset.metadata, groups=None, time=None))
        context = make_audit_context(ungrouped_dataset, resolve_allowed_columns(inputs, allow), seed)
        test_table = None if test is None else load_auxiliary_table(test, context)
        history = build_snapshot_history(context, inputs, auxiliary_columns, earlier, test_table)
        # A test table that is another export of the same records has no new rows to compare.
        aligned_test = (
            None
            if test_table is None or (history.export and earlier is None)
            else align_test_table(test_table, context)
        )
        detection = detect_leaks(
            replace(context, history=history),
            declared=list(_iter_declared_candidates(dataset, inputs, groups)),
        )
        notes += history.export.notes if history.export else []
        summary = _build_audit(
            detection,
            None if aligned_test is None else compare_train_test(detection, inputs, aligned_test),
            notes,
        )
    unchecked = list_unchecked_leaks(
        has_groups=groups is not None, has_time=time is not None, allowed=context.allowed_columns
    )
    return replace(summary, unchecked=unchecked | summary.unchecked)


def _iter_declared_candidates(
    dataset: Dataset, inputs: SeparatedInputs, groups: Any
) -> Iterator[LeakCandidate]:
    """Yield a leak candidate for each of the user-specified groups and time, with `is_certain=True`.

    Their ablation reports the score inflation of folds that ignore the groups or the time.
    """
    metadata = dataset.metadata
    for role, code, fix, action in (
        ("groups", "shared-groups", LeakageFix(groups=metadata.groups), "whole groups are held out"),
        ("time", "time-order", LeakageFix(time=metadata.time), "folds walk forward"),
    ):
        if fix.changes_folds:
            names = [inputs.names[role]] if role in inputs.names else []
            message = f"As requested, {action} for the corrected score."
            fix_message = f"Pass the same {role} to evaluate."
            finding = Finding(code, Severity.NOTE, message, fix_message, tuple(map(str, names)))
            option = format_options(f"--{role}", [groups] if role == "groups" and names else names)
            yield LeakCandidate(finding, fix, action, option, is_certain=True)


def _build_audit(
    detection: DetectionResult, train_test_report: TrainTestReport | None, notes: list[str]
) -> Audit:
    confirmed, _, unfixable = detection.ablations
    surrogate, dataset = detection.surrogate, detection.context.dataset
    findings = [
        *(ablation.to_finding() for ablation in confirmed),
        *(candidate.to_unfixable_finding(reason) for candidate, reason in unfixable),
    ]
    passed = {code: module.PASSED_MESSAGE for code, module in load_table_checks().items()}
    unchecked = dict(detection.skipped_checks)
    if train_test_report is None:
        unchecked["shift"] = "there is no test table, and cross-validation cannot measure distribution shift"
    else:
        findings, notes = findings + train_test_report.findings, notes + train_test_report.notes
        passed, unchecked = passed | train_test_report.passed, unchecked | train_test_report.skipped_checks
    reported_codes = {finding.code for finding in (*findings, *detection.notes)}
    if len(surrogate.rows) < len(dataset):
        notes = [*notes, f"Scores are measured on a sample of {len(surrogate.rows):,} rows."]
    removed = [] if unfixable else [ablation.candidate for ablation in confirmed]
    original_score = Score.from_predictions(surrogate.evaluate_fix(LeakageFix()))
    corrected_scores = surrogate.evaluate_fix(LeakageFix.from_candidates(removed))
    baseline = compare_surrogate_with_baseline(dataset, corrected_scores)
    return Audit(
        findings=sort_by_severity(findings + detection.notes),
        score=original_score.score,
        interval=original_score.interval,
        remedied=Score.from_predictions(corrected_scores) if removed else None,
        baseline=baseline.score,
        baseline_strategy=baseline.strategy,
        beats_baseline=baseline.is_beaten,
        remedy=build_advice(removed) if removed else None,
        metric=surrogate.metric.name,
        task=dataset.task,
        target=dataset.role_columns.get("target"),
        rows=len(dataset),
        sound={
            code: message for code, message in passed.items() if code not in (*reported_codes, *unchecked)
        },
        unchecked={code: reason for code, reason in unchecked.items() if code not in reported_codes},
        important_features=detection.important_features,
        notes=tuple(notes),
        repeat=compute_dataset_provenance(dataset, detection.context.seed),
    )
