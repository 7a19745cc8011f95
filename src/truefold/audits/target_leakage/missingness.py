"""Detect a column that is non-missing, or non-zero, only once the outcome is known."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from truefold.audits.context import FeatureType, TableSample
from truefold.audits.target_leakage import TargetLeak
from truefold.core.formatting import quote_value

ORDER = 0
_MIN_PRECISION, _EXACT_THRESHOLD = 0.97, 0.995
_MIN_ROWS = 10
_MIN_REGRESSION_ROWS = 30  # a few zeros at the low end of a numeric target are natural
_MIN_PATTERN_CORRELATION = 0.7  # between the missingness masks of two columns
_NA_TOKENS = "", "-", "?", "na", "n/a", "none", "null", "unknown", "not applicable"


class _EmptyPattern(NamedTuple):
    """The rows in which a column has a missing value or a placeholder, such as 0."""

    mask: np.ndarray
    placeholder: float | None = None  # the number in those rows, such as 0; None for missing values


class _TargetAssociation(NamedTuple):
    """The association between a mask of rows and the outcome that is most frequent in them."""

    target_mask: np.ndarray  # the rows that have this outcome
    precision: float  # the fraction of masked rows that have the outcome; 0 if not significant
    recall: float  # the fraction of rows with the outcome that are masked; 0 if not significant


def find_leaks(sample: TableSample) -> Iterator[TargetLeak]:
    patterns: list[np.ndarray] = []
    unmatched = []
    for column_index in sample.select_top_columns(40, 0.02):
        name = sample.names[column_index]
        for pattern in _iter_empty_patterns(sample, column_index):
            nonempty = _compute_association(~pattern.mask, sample)
            if leak := _detect_missingness_leak(name, pattern, nonempty, sample):
                patterns.append(pattern.mask)
                yield leak
                break
            is_precise = pattern.placeholder is None and nonempty.precision >= _MIN_PRECISION
            unmatched.append((name, pattern.mask, is_precise))
    # One such column shows that the table was updated after the outcome, so weaker patterns count too.
    redundant_names = [
        name
        for name, is_empty, is_precise in unmatched
        if any(
            is_precise or abs(np.corrcoef(is_empty, pattern)[0, 1]) >= _MIN_PATTERN_CORRELATION
            for pattern in patterns
        )
    ]
    for name in dict.fromkeys(redundant_names):
        yield TargetLeak([name], f"Whether {quote_value(name)} is filled in predicts {{target}}.", False)


def _detect_missingness_leak(
    name: object, pattern: _EmptyPattern, nonempty: _TargetAssociation, sample: TableSample
) -> TargetLeak | None:
    """Return a leak if the rows of `pattern`, or the other rows, nearly all have one outcome."""
    column, is_empty, is_missing = quote_value(name), pattern.mask, pattern.placeholder is None
    label = "missing" if is_missing else f"{pattern.placeholder:g}"
    empty = _compute_association(is_empty, sample)
    if (
        not sample.n_classes
        and not is_missing
        and min(is_empty.sum(), (~is_empty).sum()) < _MIN_REGRESSION_ROWS
    ):
        return None
    for mask, association in ((~is_empty, nonempty), (is_empty, empty)):
        if min(association.precision, association.recall) >= _EXACT_THRESHOLD:
            outcome = "{target}" if sample.n_classes else "the range of {target}"
            message = f"Whether {column} is {label} determines {outcome}."
            # A zero can legitimately determine the low end of a numeric target: no orders, no revenue.
            return TargetLeak(
                [name], message, is_missing or bool(sample.n_classes), _select_example_rows(mask, association)
            )
    target_clause = f"{{target}} is almost always {'the same' if sample.n_classes else 'in the same range'}"
    if nonempty.precision >= _MIN_PRECISION and nonempty.recall >= (0.25 if is_missing else 0.6):
        message = f"Where {column} is not {label}, {target_clause}, so it may be set after the outcome."
        return TargetLeak([name], message, False, _select_example_rows(~is_empty, nonempty))
    if is_missing and empty.precision >= _MIN_PRECISION and empty.recall >= 0.5:
        message = f"Where {column} is missing, {target_clause}."
        return TargetLeak([name], message, False, _select_example_rows(is_empty, empty))
    return None


def _select_example_rows(mask: np.ndarray, association: _TargetAssociation) -> tuple[int, ...]:
    return (
        *np.flatnonzero(mask & association.target_mask)[:2],
        *np.flatnonzero(~mask & ~association.target_mask)[:2],
    )


def _iter_empty_patterns(sample: TableSample, column_index: int) -> Iterator[_EmptyPattern]:
    """Yield the pattern of the column's missing values, and that of its mode if it is a placeholder."""
    values = sample.values[:, column_index]
    patterns = [_EmptyPattern(np.isnan(values))]
    levels, sizes = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(levels) > 3:  # with fewer levels, the mode is an ordinary category
        mode = levels[sizes.argmax()]
        cell = sample.table[sample.names[column_index]].iloc[(values == mode).argmax()]
        is_dominant = sizes.max() >= 2 * np.sort(sizes)[-2]
        if (
            sample.types[column_index] == FeatureType.NUMERIC
            and is_dominant
            and mode in (0, levels[0], levels[-1])
        ):
            patterns.append(_EmptyPattern(values == mode, mode))
        elif str(cell).strip().casefold() in _NA_TOKENS:
            patterns.append(_EmptyPattern(values == mode))
    return (pattern for pattern in patterns if min(pattern.mask.sum(), (~pattern.mask).sum()) >= _MIN_ROWS)


def _compute_association(mask: np.ndarray, sample: TableSample) -> _TargetAssociation:
    target_mask = _find_dominant_target(mask, sample)
    precision, background_rate = target_mask[mask].mean(), target_mask[~mask].mean()
    surprisal = mask.sum() * -np.log(target_mask.mean())
    if surprisal < 20 or 1 - background_rate <= 8 * (1 - precision):
        return _TargetAssociation(target_mask, 0, 0)
    return _TargetAssociation(target_mask, precision, mask[target_mask].mean())


def _find_dominant_target(mask: np.ndarray, sample: TableSample) -> np.ndarray:
    """Return a mask of the rows that have the dominant outcome of the rows in `mask`.

    The outcome is their majority class or, in regression, the tail of the target distribution that contains
    nearly all of them.
    """
    y_true = sample.y_true
    if sample.n_classes:
        return y_true == np.bincount(y_true[mask]).argmax()
    signed_target = y_true if sample.centered_target[mask].sum() > 0 else -y_true
    full_tail, trimmed_tail = (
        signed_target >= np.quantile(signed_target[mask], quantile) for quantile in (0, 0.02)
    )
    target_mask = full_tail if mask[full_tail].mean() >= _EXACT_THRESHOLD else trimmed_tail
    # Any strong feature excludes its rows from one tail. Only a rule gives full density at the boundary.
    tail_rows = np.flatnonzero(target_mask)[np.argsort(signed_target[target_mask], kind="stable")]
    boundary_rows = tail_rows[: len(tail_rows) // 5 + 1]
    is_sharp = mask[boundary_rows].mean() >= 0.7 * mask[target_mask].mean()
    return target_mask if is_sharp else np.ones(len(y_true), bool)
