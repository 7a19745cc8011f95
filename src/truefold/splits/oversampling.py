"""Decide whether duplicate rows come from oversampling, the only case in which a copy is not scored.

Oversampling repeats rows of minority classes and leaves the majority class as it is. Joins, bootstraps,
repeated measurements and panels repeat all classes alike, or mostly the majority class.
"""

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

_SIGNIFICANCE_LEVEL = 1e-3
_MIN_GROWTH = 1.2  # of a class by its repeats, relative to the growth of the majority class
_MIN_REPEAT_RATIO = 2  # repeats per distinct row, relative to the majority class
# In a panel, the class of "no event yet" repeats and can be slightly rarer without its repeats. So a class
# that is less than _CLEAR_IMBALANCE times rarer must end at most _MAX_OVERSHOOT times the majority's size.
_CLEAR_IMBALANCE = 1.5
_MAX_OVERSHOOT = 2


def find_copy_ids(
    duplicate_ids: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray | None,
    equal_ids: np.ndarray | None = None,
) -> np.ndarray | None:
    """Return an id per row that its oversampled copies share, or None without evidence of oversampling.

    Args:
        duplicate_ids: The duplicate cluster of each row. Only rows of one cluster can share an id.
        classes: The class index of each row.
        weights: The score weights. An oversampler copies a row's weight too, so rows that differ in
            weight are separate observations.
        equal_ids: Like `duplicate_ids`, but including the rows that are equal by chance.
    """
    weights = np.ones(len(classes)) if weights is None else weights
    observations = combine_ids(duplicate_ids if equal_ids is None else equal_ids, classes, weights)
    _, first_rows, sizes = np.unique(observations, return_index=True, return_counts=True)
    is_counted = weights[first_rows] > 0
    first_rows, sizes = first_rows[is_counted], sizes[is_counted]
    oversampled_classes = _find_oversampled_classes(classes[first_rows], sizes, weights[first_rows])
    separate_ids = np.where(np.isin(classes, oversampled_classes), -1, np.arange(len(classes)))
    copy_ids = combine_ids(duplicate_ids, classes, weights, separate_ids)
    return copy_ids if copy_ids.max() + 1 < len(classes) else None


def combine_ids(*columns: np.ndarray) -> np.ndarray:
    """Return an id per row that is shared by the rows that agree in all `columns`."""
    return pd.DataFrame(dict(enumerate(columns))).groupby(list(range(len(columns)))).ngroup().to_numpy()


def _find_oversampled_classes(classes: np.ndarray, sizes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the classes that show evidence of oversampling.

    Each argument has one value per distinct row. `sizes` holds the number of occurrences of each.
    """
    labels, classes, distinct_counts = np.unique(classes, return_inverse=True, return_counts=True)
    if len(labels) < 2:
        return labels[:0]
    row_counts = np.bincount(classes, sizes)
    majority = int(np.lexsort([row_counts, -distinct_counts])[0])  # in a tie, the class with fewer repeats
    repeat_rates = row_counts / distinct_counts - 1
    growth = (1 + repeat_rates) / (1 + repeat_rates[majority])
    imbalance = distinct_counts[majority] / distinct_counts
    mean_weights = np.bincount(classes, weights * sizes) / row_counts
    is_candidate = (
        (repeat_rates > _MIN_REPEAT_RATIO * repeat_rates[majority])
        & ((imbalance >= _CLEAR_IMBALANCE) | (row_counts <= _MAX_OVERSHOOT * row_counts[majority]))
        # Weights that cancel most of the growth have restored the class balance already.
        & (mean_weights * np.sqrt(growth) > mean_weights[majority] / _MIN_GROWTH)
    )
    is_frequent = sizes > np.median(sizes[classes == majority])
    is_significant = _test_excess_repeat_rate(np.bincount(classes, is_frequent), distinct_counts, majority)
    has_evidence = (is_candidate & is_significant & (growth >= _MIN_GROWTH)).any()
    return labels[is_candidate & has_evidence]


def _test_excess_repeat_rate(
    frequent_counts: np.ndarray, distinct_counts: np.ndarray, majority: int
) -> np.ndarray:
    """Return whether each class has a significantly higher rate of frequent rows than the `majority` class.

    A one-sided Fisher test must be significant either for the class (Bonferroni-corrected) or for all
    minority classes pooled. Pooling adds power when there are many small classes.
    """

    def compute_p_value(frequent_count: np.ndarray, distinct_count: np.ndarray) -> np.ndarray:
        total = distinct_count + distinct_counts[majority]
        return hypergeom.sf(
            frequent_count - 1, total, frequent_count + frequent_counts[majority], distinct_count
        )

    single = compute_p_value(frequent_counts, distinct_counts) * (len(distinct_counts) - 1)
    pooled = compute_p_value(
        *(counts.sum() - counts[majority] for counts in (frequent_counts, distinct_counts))
    )
    return np.minimum(single, pooled) < _SIGNIFICANCE_LEVEL
