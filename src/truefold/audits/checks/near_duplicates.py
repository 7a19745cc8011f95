"""Noisy or synthetic copies of a row are in both the training and the test set.

What it finds: rows that differ from another row only by a small amount of noise, and rows that SMOTE or a
similar method interpolated between two others. It also compares the training table with the test table.

Why it inflates the score: a near-duplicate of a training row is as easy to predict as the row itself, and
synthetic rows create a class balance that real data does not have.

How to fix: split the original rows, and augment or oversample only inside the pipeline, with
imblearn.pipeline.Pipeline. If the original rows are unavailable, report the corrected score, which
excludes synthetic rows and keeps near-duplicates in the same fold.
"""

from collections.abc import Iterator

import numpy as np

from truefold.audits.candidates import (
    NEGLIGIBLE_EFFECT,
    LeakageFix,
    LeakCandidate,
    SkippedCheck,
    convert_to_note,
)
from truefold.audits.context import AuditContext
from truefold.audits.detectors.interpolation import find_interpolated_rows
from truefold.audits.detectors.jitter import find_jitter_clusters
from truefold.audits.detectors.neighbors import mark_continuous_columns
from truefold.audits.detectors.time_columns import find_time_columns
from truefold.core.findings import Severity
from truefold.splits.oversampling import combine_ids, find_copy_ids

ORDER = 5
PASSED_MESSAGE = "no near-duplicate or synthetic rows detected"
_MAX_COLUMNS = 40


def check(context: AuditContext) -> Iterator[LeakCandidate | SkippedCheck]:
    is_continuous = mark_continuous_columns(context.sample)
    if context.fix.is_synthetic is not None or context.fix.has_near_duplicates:
        return
    if is_continuous.sum() < 2:
        yield SkippedCheck("at least two continuous columns are required to measure distances between rows")
        return
    names = [
        context.sample.names[index] for index in np.argsort(~is_continuous, kind="stable")[:_MAX_COLUMNS]
    ]
    sample = context.make_sample(context.rows, names)  # A subsample would separate the near-duplicates.
    if (is_synthetic := find_interpolated_rows(sample)) is not None:
        yield _build_synthetic_candidate(context, is_synthetic)
    elif (cluster_ids := find_jitter_clusters(sample)) is not None:
        yield _build_jitter_candidate(context, cluster_ids)


def _build_synthetic_candidate(context: AuditContext, sample_mask: np.ndarray) -> LeakCandidate:
    is_synthetic = np.zeros(len(context.dataset), bool)
    is_synthetic[context.rows[sample_mask]] = True
    finding = context.make_finding(
        "near-duplicates",
        Severity.ERROR,
        f"{sample_mask.sum():,} of {len(is_synthetic):,} rows are interpolated between two other rows of "
        "their class, as by SMOTE.",
        "Start from the original rows, and oversample inside the folds: "
        "imblearn.pipeline.make_pipeline(SMOTE(), model).",
        rows=context.rows[sample_mask],
    )
    note = convert_to_note(finding, NEGLIGIBLE_EFFECT)
    fix = LeakageFix(is_synthetic=is_synthetic)
    return LeakCandidate(
        finding, fix, "synthetic rows are excluded", min_inflation=0.01, negligible_note=note
    )


def _build_jitter_candidate(context: AuditContext, near_cluster_ids: np.ndarray) -> LeakCandidate:
    rows, row_count, metadata = context.rows, len(context.dataset), context.metadata
    largest = np.argsort(-np.bincount(near_cluster_ids), kind="stable")[:2]
    # Rows of one group or time are naturally similar, so only the user can decide whether they are copies.
    has_groups_or_time = (
        metadata.groups is not None or metadata.time is not None or find_time_columns(context)
    )
    finding = context.make_finding(
        "near-duplicates",
        Severity.WARNING if has_groups_or_time else Severity.ERROR,
        f"{len(rows) - near_cluster_ids.max() - 1:,} of {row_count:,} rows are near-duplicates: they differ "
        "from another row only by a small amount of noise.",
        "Keep each row in the same fold as its near-duplicates by passing their source column to --groups, "
        "or add the noise inside the folds.",
        rows=[row for cluster in largest for row in rows[near_cluster_ids == cluster][:2]],
    )
    exact_cluster_ids = np.arange(row_count) if metadata.families is None else metadata.families
    cluster_ids = np.zeros(exact_cluster_ids.max() + 1, int)
    cluster_ids[exact_cluster_ids[rows]] = near_cluster_ids
    cluster_ids, dataset = cluster_ids[exact_cluster_ids], context.dataset
    copy_ids = None
    if dataset.n_classes:
        # Rows that differ in time or group are separate observations, however similar they are.
        observations = combine_ids(
            cluster_ids, *(array for array in (metadata.groups, metadata.time) if array is not None)
        )
        copy_ids = find_copy_ids(observations, dataset.y_true, dataset.score_weights)
    action = f"near-duplicates {'stay in one fold' if copy_ids is None else 'are scored once'}"
    return LeakCandidate(
        finding,
        LeakageFix(duplicate_ids=cluster_ids, copy_ids=copy_ids, has_near_duplicates=True),
        action,
        min_inflation=0.01,
    )
