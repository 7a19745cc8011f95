"""Convert the target and group columns without merging or dropping any of their values."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from truefold.core.errors import InputError
from truefold.core.formatting import quote_value
from truefold.io import label_variants
from truefold.io.dtypes import cast_to_text, convert_column, convert_labels
from truefold.io.numbers import MAX_NUMERIC_LABELS
from truefold.io.schema import ColumnSchema
from truefold.io.text import FactorizedText, is_arrow_text, match_regex
from truefold.io.type_evidence import ParseContext, TextColumn, TypedColumn

_ZERO_OR_MISSING = ["none", "nil", "-", "–", "—"]
_MAX_MISSING_FRACTION = 0.05


def convert_target(
    name: str, cells: pa.ChunkedArray, context: ParseContext, reference: ColumnSchema | None, task: str | None
) -> TypedColumn:
    """Convert the target `cells` to numbers if that is lossless, or else to class labels.

    Raise InputError if neither conversion is valid.
    """
    trial_context = replace(context, notes=[])
    values, schema_column = convert_column(name, cells, trial_context, reference, False)
    if not is_arrow_text(cells):
        context.notes.extend(trial_context.notes)
        return values, schema_column
    column = TextColumn(name, FactorizedText.from_arrow(cells), context, reference)
    if schema_column.kind == "text" and not reference:
        _require_class_labels(column, task)
        return convert_labels(column, label_variants.find_class_variants)
    if schema_column.kind == "number":
        numbers = _get_distinct_values(column, values)
        if (invalid := _find_invalid_values(column, numbers)).any():
            is_frequent = column.cells.counts[invalid].min() > 1 and not _is_rare(column, invalid)
            are_classes = (
                task == "classification" if task else is_frequent and len(numbers) <= MAX_NUMERIC_LABELS
            )
            if reference or not are_classes:
                raise _make_non_numeric_error(column, invalid)
            return convert_labels(column, label_variants.find_class_variants)
        if not reference and task != "regression" and _has_decimal_codes(column, numbers, task):
            return convert_labels(column, label_variants.find_class_variants)
    context.notes.extend(trial_context.notes)
    return values, schema_column


def convert_groups(
    name: str, cells: pa.ChunkedArray, context: ParseContext, is_composite: bool
) -> TypedColumn:
    """Convert group `cells` to integers, dates or booleans if that is one-to-one; otherwise keep the text.

    If `is_composite`, the group is a substring of each cell, so the text is always kept.
    """
    column = TextColumn(name, FactorizedText.from_arrow(cast_to_text(cells)), context, None)
    trial_context = replace(context, notes=[], decimal=context.decimal or ".")
    values, schema_column = convert_column(name, cells, trial_context, None, False)
    if schema_column.kind != "text" and not is_composite:
        typed = pd.Series(_get_distinct_values(column, values)[column.present])
        is_fractional = typed.dtype.kind == "f" and (typed % 1 != 0).any()
        if typed.is_unique and not typed.hasnans and not is_fractional:
            context.notes.extend(trial_context.notes)
            return values, schema_column
    values, schema_column = convert_labels(column, lambda counts: {})
    return values, replace(schema_column, labels=())  # Without labels, no variants are merged in other files.


def _get_distinct_values(column: TextColumn, values: Any) -> np.ndarray:
    """Return the typed value of each distinct cell, from `values`, which has one for each row."""
    rows = np.flatnonzero(column.cells.codes >= 0)
    row_indices = np.zeros(len(column.cells.values), int)
    row_indices[column.cells.codes[rows]] = rows
    return np.asarray(values)[row_indices]


def _is_rare(column: TextColumn, mask: np.ndarray) -> bool:
    return bool(column.cells.counts[mask].sum() <= _MAX_MISSING_FRACTION * len(column.cells.codes))


def _find_invalid_values(column: TextColumn, numbers: np.ndarray) -> np.ndarray:
    """Return a mask of the distinct cells that `numbers` drops, or replaces with a bound."""
    invalid = (column.present & np.isnan(numbers)) | column.censored
    zero_or_missing = column.cells.is_in(_ZERO_OR_MISSING)
    return invalid if _is_rare(column, zero_or_missing) else invalid | zero_or_missing


def _require_class_labels(column: TextColumn, task: str | None) -> None:
    """Raise InputError if `column` is numeric except for a few non-numeric or censored values.

    Treating such a target as class labels would create a class for each number.
    """
    is_decimal = match_regex(column.cells.short_values, r"^[-+]?(?:0|[1-9]\d*)(?:[.,]\d+)?$")
    is_measurement = is_decimal.sum() > MAX_NUMERIC_LABELS and is_decimal.mean() > 0.5
    invalid = column.present & ~is_decimal & ~match_regex(column.cells.short_values, r"^\d+$")
    if task is None and is_measurement and invalid.any():
        raise _make_non_numeric_error(column, invalid)


def _make_non_numeric_error(column: TextColumn, invalid: np.ndarray) -> InputError:
    cause = "a censored value" if column.censored[invalid].all() else "not a number"
    return InputError(
        f"The target {quote_value(column.name)} holds numbers, but has {column.format_example(invalid)}, "
        f"which is {cause}; write a number there, empty the cell to leave its row out, "
        "or give --task classification."
    )


def _has_decimal_codes(column: TextColumn, numbers: np.ndarray, task: str | None) -> bool:
    """Return whether equal numbers such as 1.1 and 1.10 name different classes."""
    is_decimal = match_regex(column.cells.short_values, r"^\d+(?:[.,]\d+)?$")
    colliding = is_decimal.copy()
    colliding[is_decimal] = pd.Series(numbers[is_decimal]).duplicated(keep=False)
    if not colliding.any() or not (numbers[is_decimal] % 1).any():  # 1 and 1.0 among integers are one value.
        return False
    if task == "classification" or len(numbers) <= MAX_NUMERIC_LABELS:
        return True
    if len(numbers) > len(column.cells.codes) / 2:  # Too many to be classes.
        return False
    first, second, *_ = column.cells.values.filter(numbers == numbers[colliding][0]).to_pylist()
    raise InputError(
        f"The target {quote_value(column.name)} has both {quote_value(first)} and {quote_value(second)}, "
        "which are one number or two classes; give --task regression or --task classification."
    )
