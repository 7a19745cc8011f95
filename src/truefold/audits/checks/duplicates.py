"""Duplicate rows are in both the training and the test set.

What it finds: rows that are identical apart from their ids, more often than chance explains, as after
oversampling, bootstrapping or a faulty join; and test rows that are also in the training table. Rows that
are equal by chance in a table of a few discrete columns are not reported, and rows that differ in time or
group are not duplicates.

Why it inflates the score: the model is tested on rows that it was trained on. After oversampling, scoring
every duplicate also keeps the artificial class balance.

How to fix: remove the duplicates, and oversample only inside the pipeline. With its default folds,
`evaluate` keeps equal rows in the same fold and scores them all, with a clustered confidence interval. If
the duplicates are concentrated in minority classes, it treats them as oversampling and scores each once.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from truefold.audits.candidates import NEGLIGIBLE_EFFECT, LeakageFix, LeakCandidate
from truefold.audits.context import AuditContext
from truefold.core.findings import Severity
from truefold.splits.duplicates import find_duplicates

ORDER = 1
PASSED_MESSAGE = "no duplicate rows detected"
_MIN_DUPLICATES, _MIN_DUPLICATE_FRACTION = 15, 0.04  # of a class, or of all rows


def check(context: AuditContext) -> Iterator[LeakCandidate]:
    dataset = context.dataset
    if context.metadata.families is not None or (context.duplicates_checked and not context.fix.drop):
        return
    # A leaky column with its own noise, or an id assigned after duplication, can make duplicates differ.
    unique_id_columns = [name for name in context.column_types.id_columns if context.table[name].is_unique]
    table = context.table.drop(columns=[*context.fix.drop, *unique_id_columns])
    if not table.shape[1]:
        return
    metadata = replace(context.metadata, time=_get_recorded_time(context))
    metadata = find_duplicates(replace(dataset, features=table, metadata=metadata)).metadata
    if (cluster_ids := metadata.families) is None:
        return
    sizes = np.bincount(cluster_ids)
    example_clusters = np.flatnonzero(sizes > 1)[:2]
    examples = [row for cluster in example_clusters for row in np.flatnonzero(cluster_ids == cluster)[:2]]
    summary = f"{len(cluster_ids) - len(sizes):,} of {len(cluster_ids):,} rows are duplicates of other rows"
    finding = context.make_finding(
        "duplicates",
        Severity.ERROR,
        f"{summary}, so the model is tested on rows that it was trained on.",
        "Use the default folds of evaluate, which keep duplicates together. "
        "If they come from errors or oversampling, remove them, for example with table.drop_duplicates().",
        rows=examples,
    )
    negligible_note = replace(finding, severity=Severity.NOTE, message=f"{summary}. {NEGLIGIBLE_EFFECT}")
    # Reassigning the folds changes a score more than a few duplicates can, so those are never confirmed.
    classes = dataset.y_true if dataset.n_classes else np.zeros(len(cluster_ids), int)
    duplicates_by_class = np.bincount(classes, 1 - 1 / sizes[cluster_ids])
    min_counts = np.maximum(_MIN_DUPLICATES, _MIN_DUPLICATE_FRACTION * np.bincount(classes))
    is_common_in_class = (duplicates_by_class >= min_counts).any()
    is_common_overall = duplicates_by_class.sum() >= _MIN_DUPLICATE_FRACTION * len(cluster_ids)
    min_inflation = 0.01 if is_common_in_class or is_common_overall else np.inf
    action = "duplicates stay in one fold" if metadata.copy_ids is None else "duplicates are scored once"
    fix = LeakageFix(duplicate_ids=cluster_ids, copy_ids=metadata.copy_ids)
    yield LeakCandidate(finding, fix, action, min_inflation=min_inflation, negligible_note=negligible_note)


def _get_recorded_time(context: AuditContext) -> np.ndarray | None:
    """Return the time of each row, or None if it is only the row order of a walk-forward splitter."""
    time = context.metadata.time
    if time is None:
        return None
    is_implied = context.fix.time is None and "time" not in context.dataset.role_columns
    return None if is_implied and np.array_equal(time, np.arange(len(context.dataset))) else time
