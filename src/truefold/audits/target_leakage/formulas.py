"""Detect a target that is a sum, difference, product or ratio of a few columns, or a threshold on one."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from truefold.audits.context import FeatureType, TableSample
from truefold.audits.target_leakage import TargetLeak
from truefold.core.formatting import format_list, quote_value

ORDER = 2
_MAX_TERMS = 6
_ROUNDING_TOLERANCE, _EXACT_TOLERANCE = 2e-4, 1e-12  # fractions of unexplained variance
_MAX_ROWS = 2_000


def find_leaks(sample: TableSample) -> Iterator[TargetLeak]:
    rows = slice(None, None, len(sample.rows) // _MAX_ROWS + 1)
    is_usable = np.isin(sample.types, (FeatureType.NUMERIC, FeatureType.DATE)) & (
        np.isnan(sample.values).mean(axis=0) <= 0.5
    )
    column_indices = [
        index for index in np.argsort(-sample.correlation_ratios, kind="stable") if is_usable[index]
    ]
    column_indices = sorted(column_indices[: min(150, len(sample.y_true[rows]) // 3)])
    if len(column_indices) < 2:
        return
    X, y = sample.values[rows][:, column_indices], sample.y_true[rows].astype(float)
    names = [sample.names[index] for index in column_indices]
    if sample.n_classes == 2:
        yield from _iter_thresholded_pairs(X, y, names)
    elif sample.n_classes and sample.numeric_classes is None:
        return
    else:
        y = y if sample.numeric_classes is None else sample.numeric_classes[sample.y_true[rows]]
        with np.errstate(divide="ignore", invalid="ignore"):
            log_X, log_y = (np.where(array == 0, np.nan, np.log(np.abs(array))) for array in (X, y))
        for is_product, values, target in ((False, X, y), (True, log_X, log_y)):
            if (relation := _find_linear_relation(values, target)) is not None:
                yield _build_formula_leak(*relation, X, y, names, is_product=is_product)
                return


def _find_linear_relation(X: np.ndarray, y: np.ndarray) -> tuple[list[int], np.ndarray] | None:
    """Find a sparse linear combination of the columns of `X` that equals `y` up to rounding error.

    Return its column indices and coefficients, or None if there is none.
    """
    has_target = ~np.isnan(y)
    is_missing = np.isnan(X[has_target])
    if has_target.sum() < 25 or np.ptp(y[has_target]) == 0:
        return None
    # Missing values in unrelated columns must not exclude rows. Those in a term become outliers.
    for max_missing_fraction in (0.1, 0.5) if is_missing.any() else (0,):
        columns = np.flatnonzero(is_missing.mean(axis=0) <= max_missing_fraction)
        values, target = X[has_target][:, columns], y[has_target]
        is_complete = ~np.isnan(values).any(axis=1)
        if is_complete.sum() >= max(25, 3 * len(columns), 0.3 * len(is_complete)):
            values, target = values[is_complete], target[is_complete]
        if len(columns) > 1 and (solution := _fit_sparse_model(_impute_median(values), target)):
            return columns[solution[0]].tolist(), solution[1]
    return None


def _impute_median(X: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(X), np.nanmedian(X, axis=0), X) if np.isnan(X).any() else X


def _fit_sparse_model(X: np.ndarray, y: np.ndarray) -> tuple[list[int], np.ndarray] | None:
    """Select terms by backward elimination. Return them if the fit is exact and has round coefficients."""
    for _ in range(3):  # Trim outliers, which may be data entry errors.
        unexplained, _, residuals = _fit_least_squares(X, y)
        if unexplained > 0.3 or unexplained < _EXACT_TOLERANCE:
            break
        is_inlier = np.abs(residuals) <= np.quantile(np.abs(residuals), 0.96)
        X, y = X[is_inlier], y[is_inlier]
    unexplained, coefficients, _ = _fit_least_squares(X, y)
    if unexplained > _ROUNDING_TOLERANCE:
        return None
    terms = list(np.argsort(np.abs(coefficients) * X.std(axis=0))[-4 * _MAX_TERMS :])
    for term in list(terms):
        other_terms = [other for other in terms if other != term]
        max_unexplained = max(1.5 * unexplained, _EXACT_TOLERANCE)
        if other_terms and _fit_least_squares(X[:, other_terms], y)[0] <= max_unexplained:
            terms = other_terms
    unexplained, coefficients, _ = _fit_least_squares(X[:, terms], y)
    magnitudes = np.abs(coefficients)
    is_uniform = np.allclose(magnitudes, magnitudes.min(), rtol=0.02)
    is_integer = np.allclose(magnitudes, magnitudes.round(), atol=0.01) and magnitudes.max() < 3.5
    if is_uniform or is_integer:
        is_formula = 2 <= len(terms) <= 2 * _MAX_TERMS and unexplained <= _ROUNDING_TOLERANCE
    else:
        # Hand-written formulas have round weights. Arbitrary weights indicate simulated data, not leakage.
        is_round = np.allclose(magnitudes, magnitudes.round(2), rtol=1e-6, atol=0)
        is_formula = is_round and 2 <= len(terms) <= _MAX_TERMS and unexplained <= _EXACT_TOLERANCE
    return (terms, coefficients) if is_formula else None


def _fit_least_squares(X: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the fraction of unexplained variance, the coefficients and the residuals."""
    scale = np.where(np.ptp(X, axis=0), X.std(axis=0), 1)
    X, y = (X - X.mean(axis=0)) / scale, y - y.mean()
    coefficients = np.linalg.lstsq(X.T @ X, X.T @ y, rcond=1e-12)[0]
    residuals = y - X @ coefficients
    return (residuals @ residuals / (y @ y) if y.any() else 1), coefficients / scale, residuals


def _build_formula_leak(
    terms: list[int], coefficients: np.ndarray, X: np.ndarray, y: np.ndarray, names: list, *, is_product: bool
) -> TargetLeak:
    """Return a `TargetLeak` for the formula that computes `y` from the columns `terms` of `X`.

    Unless the formula is a sum, a term with more decimals than `y` and the other terms is assumed to be
    derived from them, and is the only column reported as leaky.
    """
    has_negative_term = bool((coefficients < 0).any())
    operation = (("product", "ratio") if is_product else ("sum", "difference"))[has_negative_term]
    is_sum = not (is_product or has_negative_term)
    decimals = np.array([_count_decimals(X[:, term]) for term in terms])
    digits = decimals + np.log10(np.nanmax(np.abs(X[:, terms]), axis=0))
    is_most_precise = (decimals > max(_count_decimals(y), np.sort(decimals)[-2])) & (digits == digits.max())
    is_derived = is_most_precise if is_most_precise.any() and not is_sum else np.ones(len(terms), bool)
    term_names = [names[term] for term in sorted(terms)]
    leaky_names = [names[term] for term in sorted(np.array(terms)[is_derived])]
    message = f"{{target}} is a {operation} of {format_list(term_names)}, up to rounding."
    return TargetLeak(
        leaky_names,
        message,
        True,
        related_columns=tuple(name for name in term_names if name not in leaky_names),
    )


def _count_decimals(values: np.ndarray) -> int:
    values = values[~np.isnan(values)][:200]
    return next(
        (count for count in range(9) if np.allclose(values, values.round(count), rtol=1e-12, atol=0)), 9
    )


def _iter_thresholded_pairs(X: np.ndarray, y: np.ndarray, names: list) -> Iterator[TargetLeak]:
    """Yield a leak if the binary target `y` is a threshold on an arithmetic combination of two columns."""
    X_imputed = _impute_median(X)
    weights = np.abs(_fit_least_squares(X_imputed, y)[1]) * X_imputed.std(axis=0)
    varying_indices = [index for index in np.argsort(-weights) if len(np.unique(X_imputed[:300, index])) > 5]
    for first, second in combinations(varying_indices[:6], 2):
        a, b = X[:, first], X[:, second]
        with np.errstate(divide="ignore", invalid="ignore"):
            forms = {"+": a + b, "-": a - b, "/": a / b, "*": a * b}
        for operator, values in forms.items():
            is_finite = np.isfinite(values)
            if is_finite.mean() <= 0.6 or not _is_threshold_separable(values[is_finite], y[is_finite]):
                continue
            if not any(_is_threshold_separable(column[is_finite], y[is_finite]) for column in (a, b)):
                formula = f"{quote_value(names[first])} {operator} {quote_value(names[second])}"
                yield TargetLeak(
                    [names[first], names[second]], f"{{target}} is a threshold on {formula}.", True
                )
                return


def _is_threshold_separable(values: np.ndarray, y: np.ndarray) -> bool:
    """Return whether one threshold on `values` separates the two classes, with no wide margin."""
    order = np.argsort(values)
    values, positives_below = values[order], np.cumsum(y[order])[:-1]
    minority_count = min(y.sum(), len(y) - y.sum())
    error_counts = positives_below + (len(y) - np.arange(1, len(y))) - (y.sum() - positives_below)
    error_counts = np.where(np.diff(values) > 0, np.minimum(error_counts, len(y) - error_counts), len(y))
    best_index = error_counts.argmin()
    if minority_count < 20 or error_counts[best_index] > min(0.002 * len(y), 0.02 * minority_count):
        return False
    spread = np.subtract(*np.quantile(values, [0.9, 0.1]))
    min_step = np.diff(np.unique(values)).min(initial=np.inf)
    return bool(values[best_index + 1] - values[best_index] <= max(0.05 * spread, min_step))
