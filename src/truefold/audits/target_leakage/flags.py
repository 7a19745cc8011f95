"""Detect a low-cardinality column that nearly determines the class and is far stronger than all others."""

from collections.abc import Iterator

import numpy as np

from truefold.audits.context import TableSample
from truefold.audits.target_leakage import TargetLeak
from truefold.core.formatting import quote_value

ORDER = 5
_MAX_LEVELS = 16
_MIN_CORRELATION_RATIO = 0.7  # of the target's variance
_MIN_DOMINANCE_FACTOR = 2  # relative to the second strongest column
_MIN_FLAGGED_ROWS = 100


def find_leaks(sample: TableSample) -> Iterator[TargetLeak]:
    top_indices = sample.select_top_columns(2, -np.inf)
    if not sample.n_classes or len(sample.names) < 4:
        return
    (best_ratio, second_ratio), name = sample.correlation_ratios[top_indices], sample.names[top_indices[0]]
    levels, codes = np.unique(sample.values[:, top_indices[0]], return_inverse=True)
    if best_ratio < _MIN_DOMINANCE_FACTOR * second_ratio or len(levels) > _MAX_LEVELS:
        return
    if best_ratio >= _MIN_CORRELATION_RATIO:
        message = f"{quote_value(name)} nearly determines {{target}}, and all other columns are much weaker."
        yield TargetLeak([name], message, False, min_inflation=0.05, min_error_fraction=0.5)
    elif len(levels) == 2 and _is_class_indicator(codes == np.bincount(codes).argmin(), sample.y_true):
        message = (
            f"The less frequent value of {quote_value(name)} occurs with only one value of {{target}}, "
            "so it may be set after the outcome."
        )
        rows = (*np.flatnonzero(codes == 0)[:2], *np.flatnonzero(codes == 1)[:2])
        yield TargetLeak([name], message, False, rows, min_inflation=0.05, min_error_fraction=0.35)


def _is_class_indicator(mask: np.ndarray, y_true: np.ndarray) -> bool:
    """Return whether `mask` selects many rows, nearly all of one class, and at least half of that class."""
    in_class = y_true == np.bincount(y_true[mask]).argmax()
    return mask.sum() >= _MIN_FLAGGED_ROWS and in_class[mask].mean() >= 0.998 and mask[in_class].mean() >= 0.5
