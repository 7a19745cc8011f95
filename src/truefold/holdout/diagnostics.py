"""Findings and notes about a split: partitions that are too small, and groups or times that overlap."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from truefold.core.errors import InputError
from truefold.core.findings import Finding, Severity, sort_by_severity
from truefold.core.formatting import format_count, format_list, quote_value
from truefold.holdout.margin import Margin
from truefold.holdout.source import SourceTable
from truefold.io.column_inference import has_entity_name
from truefold.metrics.intervals import MIN_RELIABLE_GROUPS

_MIN_GROUPS = 20
_MIN_OVERLAP_FRACTION = 0.3  # of the test rows
_MAX_USEFUL_MARGIN = {"accuracy": 0.075, "roc_auc": 0.075, "rmse": 0.11}


def check_overlap(source: SourceTable, rows: dict[str, np.ndarray]) -> Iterator[Finding]:
    for check in (_check_panel_groups, _check_time_overlap, _check_undeclared_groups, _check_undeclared_time):
        yield from check(source, rows)


def _compute_group_overlap(groups: np.ndarray, rows: dict[str, np.ndarray]) -> float:
    """Return the fraction of test rows whose group is in the training set. -1 means a missing group."""
    test_groups = groups[rows["test"]]
    return float(np.mean(np.isin(test_groups, groups[rows["train"]]) & (test_groups >= 0)))


def _check_panel_groups(source: SourceTable, rows: dict[str, np.ndarray]) -> Iterator[Finding]:
    if (groups := source.panel_groups) is None:
        return
    name, overlap = source.names["groups"], _compute_group_overlap(groups, rows)
    yield Finding(
        "shared-groups",
        Severity.WARNING,
        f"The groups in {quote_value(name)} overlap in time, so the split is by time alone: "
        f"{overlap:.0%} of the test rows belong to groups in the training set. "
        "Will the model forecast for these same groups?",
        "If so, the split is correct: run evaluate with --time and no --groups. If it must predict for new "
        "groups, split again with --groups and no --time.",
        (str(name),),
    )


def _check_time_overlap(source: SourceTable, rows: dict[str, np.ndarray]) -> Iterator[Finding]:
    """Warn if a group that starts in the training period extends into the test period."""
    if (time := source.metadata.time) is None:
        return
    late_count = np.count_nonzero(time[rows["train"]] >= time[rows["test"]].min())
    if late_count:
        late_rows = format_count(int(late_count), "training row is", "training rows are")
        message = f"To keep groups whole, {late_rows} as late as some test rows."
        yield Finding("time-order", Severity.WARNING, message, "Exclude those rows from training.")


def _check_undeclared_groups(source: SourceTable, rows: dict[str, np.ndarray]) -> Iterator[Finding]:
    """Warn if a probable group id column has values in both the training and test sets."""
    if "groups" in source.names:
        return
    for name in filter(has_entity_name, source.table.schema.names):
        groups, group_values = pd.factorize(source.table.frame[name])
        is_group_column = name not in source.names.values() and len(group_values) >= _MIN_GROUPS
        if is_group_column and (overlap := _compute_group_overlap(groups, rows)) >= _MIN_OVERLAP_FRACTION:
            yield Finding(
                "shared-groups",
                Severity.WARNING,
                f"{overlap:.0%} of the test rows have a value of {quote_value(name)} that is also in the "
                "training set. Will the model have to predict for new groups?",
                f"If so, split again before any test, with {quote_value(name)} as --groups.",
                (name,),
            )
            return


def _check_undeclared_time(source: SourceTable, rows: dict[str, np.ndarray]) -> Iterator[Finding]:
    """Report a date column without missing values that was not passed as `time`."""
    dates = (column.name for column in source.table.schema.columns if column.kind == "date")
    name = next((column_name for column_name in dates if not source.table.frame[column_name].hasnans), None)
    if name is not None and "time" not in source.names:
        yield Finding(
            "time-order",
            Severity.NOTE,
            f"The split ignores {quote_value(name)}, so some training rows are later than test rows.",
            f"If the model is to forecast, split again before any test, with {quote_value(name)} as --time.",
            (name,),
        )


def validate_partition_sizes(source: SourceTable, rows: dict[str, np.ndarray]) -> None:
    """Raise InputError if a partition is empty or, with a target, has fewer than two scored rows."""
    for name, indices in rows.items():
        usable_count, min_count = (
            (len(source.select_scored_rows(indices)), 2) if source.dataset else (len(indices), 1)
        )
        if usable_count < min_count:
            raise InputError(
                f"The {name} set would have {format_count(usable_count, 'usable row')}: "
                "change the sizes, or cross-validate instead."
            )


def diagnose_split(source: SourceTable, rows: dict[str, np.ndarray], margin: Margin) -> tuple[Finding, ...]:
    fix = "Cross-validate instead, with truefold evaluate: it tests every row."
    size_findings = (
        Finding("small-sample", Severity.WARNING, message, fix)
        for message in _iter_size_warnings(source, rows, margin)
    )
    return sort_by_severity([*check_overlap(source, rows), *size_findings])


def _iter_size_warnings(source: SourceTable, rows: dict[str, np.ndarray], margin: Margin) -> Iterator[str]:
    groups, dataset, test = source.metadata.groups, source.dataset, rows["test"]
    if groups is not None and (n_groups := len(np.unique(groups[test]))) < MIN_RELIABLE_GROUPS:
        yield f"The test set has {format_count(n_groups, 'group')}: too few for a useful interval."
    elif margin.size > _MAX_USEFUL_MARGIN[margin.metric]:
        yield f"With {_describe_test_size(source, test)}, the margin is too wide to be useful."
    if dataset is None or dataset.classes is None:
        return
    for name in ("train", "test"):
        class_counts = np.bincount(
            dataset.y_true[source.select_scored_rows(rows[name])], minlength=dataset.n_classes
        )
        if not class_counts.all():
            yield f"The {name} set has no row of class {format_list(dataset.classes[class_counts == 0])}."


def _describe_test_size(source: SourceTable, test: np.ndarray) -> str:
    dataset, size_text = source.dataset, format_count(len(test), "test row")
    if (groups := source.metadata.groups) is not None:
        size_text += f" in {format_count(len(np.unique(groups[test])), 'group')}"
    if dataset is None or dataset.classes is None or dataset.n_classes != 2:
        return size_text
    counts = np.bincount(dataset.y_true[source.select_scored_rows(test)], minlength=2)
    minority_text = (
        f"only {counts.min():,} of class {format_list([dataset.classes[counts.argmin()]])} among {size_text}"
    )
    return minority_text if 3 * counts.min() < counts.max() else size_text


def iter_split_notes(source: SourceTable, rows: dict[str, np.ndarray]) -> Iterator[str]:
    metadata, dataset = source.metadata, source.dataset
    yield from source.table.notes
    if 2 * len(rows["train"]) + 1 < metadata.size:  # a difference of one row does not count as unequal sizes
        percent = 100 * len(rows["train"]) // metadata.size
        yield f"Only {percent}% of the rows, less than half, are left for training: the model will be weaker."
    if repeat_count := metadata.size - len(metadata.representative_rows):
        duplicates = format_count(repeat_count, "row is a duplicate", "rows are duplicates")
        yield f"{duplicates} of others. Duplicates stay in one partition."
    if dataset is not None and (copy_count := len(dataset) - len(dataset.metadata.scored_rows)):
        yield (
            "The duplicates are concentrated in minority classes, as after oversampling, so each such row is "
            f"scored once: {format_count(copy_count, 'copy', 'copies')} will never be scored."
        )
    if featureless_count := len(source.featureless_rows):
        yield f"The training set has the {format_count(featureless_count, 'row')} with all features missing."
    if dataset is None:
        yield "No target was named, so no labels are sealed and no test-set evaluations are counted."
        return
    if unlabeled_count := metadata.size - len(dataset):
        yield f"{format_count(unlabeled_count, 'row')} without a target will never be scored."
    yield "The test labels are sealed. That prevents accidental use; it is not encryption."
