"""Detect a column that is a function of the target, or the reverse: a copy, recoding, log or threshold."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from truefold.audits.context import FeatureType, TableSample
from truefold.audits.target_leakage import TargetLeak
from truefold.core.formatting import quote_value

ORDER = 1
_MAX_MISMATCH_FRACTION = 0.005  # allows for data entry errors and for rounding at a threshold
_MAX_LEVELS = 16  # with more, a categorical column that determines the target is probably a group id
_RECODING_MESSAGE = "Each value of {column} occurs with only one value of {target}: it is a recoding."


def find_leaks(sample: TableSample) -> Iterator[TargetLeak]:
    # The correlation ratio uses a few bins, which cannot separate hundreds of classes: lower its threshold.
    for column_index in sample.select_top_columns(40, 10 / max(100, sample.n_classes)):
        name, values = sample.names[column_index], sample.values[:, column_index]
        is_present = ~np.isnan(values)
        if sample.types[column_index] == FeatureType.TEXT or is_present.sum() < max(25, 0.3 * len(values)):
            continue
        detect_relation = _detect_class_relation if sample.n_classes else _detect_numeric_relation
        if relation := detect_relation(
            values[is_present],
            sample.y_true[is_present],
            is_categorical=sample.types[column_index] == FeatureType.CATEGORICAL,
        ):
            message, is_exact = relation
            yield TargetLeak([name], message.replace("{column}", quote_value(name)), is_exact)


def _detect_class_relation(
    values: np.ndarray, y_true: np.ndarray, *, is_categorical: bool
) -> tuple[str, bool] | None:
    """Return (message template, is_exact) if `values` and the class are functionally related."""
    levels, codes = np.unique(values, return_inverse=True)
    classes, y_true, sizes = np.unique(y_true, return_inverse=True, return_counts=True)
    if len(y_true) - sizes.max() < 8:
        return None
    max_mismatches = min(_MAX_MISMATCH_FRACTION * len(y_true), 0.03 * (len(y_true) - sizes.max()))
    has_few_levels = len(levels) <= max(_MAX_LEVELS, 2 * len(classes)) and len(y_true) >= 6 * len(levels)
    if has_few_levels and _count_mismatches(codes, y_true) <= max_mismatches:
        return _RECODING_MESSAGE, True
    if (
        is_categorical
        and len(y_true) >= 10 * len(levels)
        and len(levels) < 20
        and _count_mismatches(codes, y_true) <= max_mismatches
    ):
        return "Each value of {column} occurs with only one value of {target}.", False
    if (
        not is_categorical
        and not has_few_levels
        and (is_thresholded := _detect_thresholds(values, y_true, max_mismatches)) is not None
    ):
        if is_thresholded:
            return "{target} is a threshold on {column}.", True
        return "{column} alone separates the classes of {target} almost perfectly.", False
    if (
        len(classes) > 2
        and 1 < len(levels) < len(classes)
        and _is_function_of_class(codes, y_true, max_mismatches)
    ):
        return "{target} determines {column}, which may have been made by merging its classes.", False
    return None


def _detect_numeric_relation(
    values: np.ndarray, y_true: np.ndarray, *, is_categorical: bool
) -> tuple[str, bool] | None:
    """Return (message template, is_exact) if `values` and a numeric target are functionally related."""
    levels, codes = np.unique(values, return_inverse=True)
    if len(levels) < 2 or np.ptp(y_true) == 0:
        return None
    if not is_categorical and len(levels) > 2 and _is_monotonic_relation(values, y_true):
        return "{column} is a monotonic function of {target}.", True
    sizes = np.bincount(codes)
    if len(levels) > 30 or len(y_true) < 10 * len(levels) or len(y_true) - sizes.max() < 10:
        return None
    max_mismatches = min(_MAX_MISMATCH_FRACTION * len(y_true), 0.03 * (len(y_true) - sizes.max()))
    target_codes = np.unique(y_true, return_inverse=True)[1]
    if len(levels) <= _MAX_LEVELS and _count_mismatches(codes, target_codes) <= max_mismatches:
        return _RECODING_MESSAGE, True
    if (is_thresholded := _detect_thresholds(y_true, codes, max_mismatches)) is not None:
        return "{column} is a binned copy of {target}.", is_thresholded
    return None


def _count_mismatches(codes: np.ndarray, labels: np.ndarray) -> int:
    """Return the number of rows whose label is not the most frequent label for their code."""
    pairs, sizes = np.unique(codes * (labels.max() + 1) + labels, return_counts=True)
    return len(labels) - int(pd.Series(sizes).groupby(pairs // (labels.max() + 1)).max().sum())


def _is_function_of_class(codes: np.ndarray, y_true: np.ndarray, max_mismatches: float) -> bool:
    """Return whether `codes` is a function of the class, and is not nearly constant."""
    return (
        len(codes) - np.bincount(codes).max() >= 0.1 * len(codes)
        and _count_mismatches(y_true, codes) <= max_mismatches
    )


def _detect_thresholds(values: np.ndarray, labels: np.ndarray, max_mismatches: float) -> bool | None:
    """Return whether the per-label ranges of `values` are adjacent, or None if they overlap.

    Adjacent ranges indicate that `labels` were derived by thresholding `values`. Otherwise, ranges either
    overlap or are separated by a gap.
    """
    order = np.argsort(values, kind="stable")
    values, labels = values[order], labels[order]
    label_ranks = (
        pd.Series(np.arange(len(values))).groupby(labels).median().rank(method="first").to_numpy()[labels]
    )
    range_stops = np.flatnonzero(np.diff(np.sort(label_ranks))) + 1
    boundaries = np.flatnonzero(np.diff(values)) + 1  # A threshold cannot separate equal values.
    if not len(boundaries):
        return None
    cut_indices = boundaries[np.abs(boundaries[:, None] - range_stops).argmin(axis=0)]
    predicted_ranks = np.searchsorted(cut_indices, np.arange(len(values)), "right") + 1
    if np.count_nonzero(predicted_ranks != label_ranks) > max_mismatches:
        return None
    steps = np.diff(np.unique(values))
    indices = np.searchsorted(boundaries, cut_indices)
    median_steps = np.array([np.median(steps[max(0, index - 10) : index + 11]) for index in indices])
    widths = np.array(
        [
            values[stop - 1] - values[start]
            for start, stop in zip([0, *cut_indices], cut_indices, strict=False)
        ]
    )
    max_gaps = np.minimum(10 * median_steps, np.maximum(0.15 * widths, median_steps))
    return bool((steps[indices] <= max_gaps).all())


def _is_monotonic_relation(values: np.ndarray, y_true: np.ndarray) -> bool:
    """Return whether `values` is monotonic in `y_true` in nearly all rows. Ties from rounding are allowed."""
    if abs(np.corrcoef(pd.Series(values).rank(), pd.Series(y_true).rank())[0, 1]) < 0.9:
        return False
    for sign in (1, -1):
        steps = np.diff((sign * values)[np.lexsort((sign * values, y_true))])
        change_count = np.count_nonzero(steps)
        if change_count >= 8 and np.count_nonzero(steps < 0) <= 2 * _MAX_MISMATCH_FRACTION * change_count:
            return True
    return bool(abs(np.corrcoef(values, y_true)[0, 1]) > 1 - 1e-7)
