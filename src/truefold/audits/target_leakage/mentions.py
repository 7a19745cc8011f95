"""Detect words in a text column that state the outcome."""

from collections.abc import Iterator

import numpy as np

from truefold.audits.context import FeatureType, TableSample
from truefold.audits.detectors.text import find_predictive_words
from truefold.audits.target_leakage import TargetLeak
from truefold.core.formatting import format_list, quote_value

ORDER = 3
_MIN_PRECISION = 0.98
_MAX_WORDS = 6
_MIN_CLASS_ROWS = 15


def find_leaks(sample: TableSample) -> Iterator[TargetLeak]:
    if not sample.n_classes:
        return
    labels = np.flatnonzero(np.bincount(sample.y_true) >= _MIN_CLASS_ROWS)
    for column_index in np.flatnonzero(sample.types == FeatureType.TEXT).tolist():
        words, indicators = find_predictive_words(sample, column_index)
        name = sample.names[column_index]
        leaks = [
            leak
            for label in labels
            if (leak := _find_class_mention(name, words, indicators, sample.y_true == label))
        ]
        if leaks:
            yield max(leaks, key=lambda leak: leak.is_exact)


def _find_class_mention(
    name: object, words: list[str], indicators: np.ndarray, in_class: np.ndarray
) -> TargetLeak | None:
    """Return a leak if a few `words` occur only in the rows `in_class`, and in a large fraction of them."""
    hits = in_class @ indicators
    error_rates = 1 - hits / indicators.sum(axis=0)
    is_precise = error_rates <= min(1 - _MIN_PRECISION, (1 - in_class.mean()) / 15)
    selected = np.flatnonzero(is_precise & (hits >= 0.1 * in_class.sum()))[:_MAX_WORDS]
    is_mentioned = indicators[:, selected].sum(axis=1) > 0
    recall = is_mentioned[in_class].mean()
    if recall < (0.3 if len(selected) <= 2 else 0.6):
        return None
    is_exact = recall >= 0.99 and (indicators[:, selected[0]] == in_class).mean() >= 0.999
    word_list = format_list([words[index] for index in selected], 3)
    message = (
        f"In {quote_value(name)}, {word_list} occurs in only one class of {{target}} "
        f"({recall:.0%} of its rows)."
    )
    rows = (*np.flatnonzero(is_mentioned & in_class)[:2], *np.flatnonzero(~in_class)[:2])
    return TargetLeak([name], message, is_exact, rows)
