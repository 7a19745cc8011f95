"""Make copies of the input table with rows removed or values perturbed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from truefold.audits.features.comparison import ValueEncoder, normalize_dtype, to_output_frame
from truefold.audits.features.timeline import Timeline
from truefold.core import dataframes
from truefold.io import try_parse_dates

_MAX_DISCRETE_VALUES = 60  # integers with no more distinct values may be a date component, such as minutes


@dataclass(frozen=True)
class ColumnEdit:
    """New values for a column: those of `donor_rows`, plus `offsets`.

    Reusing existing values preserves the dtype and any constraint on the values.
    """

    donor_rows: np.ndarray
    offsets: np.ndarray | None = None


class InputColumn:
    """A column of the input table, and the edits that perturb it."""

    def __init__(self, values: pd.Series, timeline: Timeline) -> None:
        self.values, self._timeline = normalize_dtype(values), timeline
        self.is_numeric = values.dtype.kind in "iuf"
        self.has_fractions = self.is_numeric and bool(
            (self.float_values[np.isfinite(self.float_values)] % 1).any()
        )
        self._can_extend_range = self.has_fractions or values.dtype == np.int64

    @cached_property
    def float_values(self) -> np.ndarray:
        return self.values.to_numpy(float)

    @cached_property
    def codes(self) -> np.ndarray:
        """The integer code of each value, in sorted order for numbers. Missing values are -1."""
        return pd.factorize(self.values, sort=True)[0] if self.is_numeric else ValueEncoder(self.values).codes

    @cached_property
    def representative_rows(self) -> np.ndarray:
        """The index of one row for each distinct value."""
        rows = np.zeros(self.codes.max() + 2, int)
        rows[self.codes] = np.arange(len(self.codes))
        return rows[:-1]

    @cached_property
    def is_time_like(self) -> bool:
        """Whether the column may encode time. Perturbing it could move later rows into the past."""
        if not self.is_numeric:
            inferred_type = pd.api.types.infer_dtype(self.values)
            return inferred_type in ("datetime64", "datetime", "date", "period") or bool(
                try_parse_dates(self.values)
            )
        sorted_codes = self.codes[np.lexsort((self.codes, self._timeline.time_indices))]
        return not self.has_fractions and bool((np.diff(sorted_codes) >= 0).all())

    @property
    def is_continuous(self) -> bool:
        return self.has_fractions or (
            self.is_numeric and len(self.representative_rows) > _MAX_DISCRETE_VALUES
        )

    def swap_values(self, rows: np.ndarray, rng: np.random.Generator) -> ColumnEdit:
        """Return an edit that replaces each value in the mask `rows` by another value of the same column.

        The replacement is at least about a third of the distinct values away in `codes` order.
        """
        unique_count = len(self.representative_rows)
        if unique_count < 2:
            return self._make_edit(rows, 0, rows * 1 if self.is_numeric else None)
        shifts = rng.integers(
            max(1, unique_count // 3), unique_count - max(1, unique_count // 3), rows.sum(), endpoint=True
        )
        return self._make_edit(rows, (self.codes[rows] + shifts) % unique_count)

    def set_to_extreme(self, rows: np.ndarray, *, high: bool) -> ColumnEdit:
        """Return an edit that sets the mask `rows` to the column's maximum if `high`, else its minimum."""
        return self._make_edit(rows, -1 if high else 0)

    def move_out_of_range(self, rows: np.ndarray, rng: np.random.Generator, *, high: bool) -> ColumnEdit:
        """Return an edit that sets the mask `rows` to out-of-range values, to shift the quantiles."""
        edit = self.swap_values(rows, rng)
        if (
            not self._can_extend_range
            or len(self.representative_rows) < 3
            or not (high or self.has_fractions)
        ):
            return edit
        span = np.ptp(self.float_values[np.isfinite(self.float_values)]) * (2 if high else -2)
        return ColumnEdit(edit.donor_rows, rows * (span if self.has_fractions else int(min(span, 2**40))))

    def add_rounding_noise(self, rng: np.random.Generator) -> ColumnEdit:
        """Return an edit that changes each value by up to 2 ULPs. Equal values remain equal."""
        ulps = rng.integers(-2, 3, len(self.representative_rows))[self.codes]
        return ColumnEdit(np.arange(len(ulps)), np.nan_to_num(np.spacing(self.values.to_numpy())) * ulps)

    def _make_edit(self, rows: np.ndarray, codes: Any, offsets: np.ndarray | None = None) -> ColumnEdit:
        donor_rows = np.arange(len(rows))
        if len(self.representative_rows):
            donor_rows[rows] = self.representative_rows[codes]
        return ColumnEdit(donor_rows, offsets)


class TablePerturber:
    """Makes variants of `table` in its original DataFrame library."""

    def __init__(self, table: Any, timeline: Timeline) -> None:
        self.table, self.timeline = table, timeline
        self.frame = to_output_frame(table)
        self.all_rows = np.arange(len(self.frame))
        self.has_default_index = self.frame.index.names == [None] and self.frame.index.equals(
            pd.Index(self.all_rows)
        )
        self.columns = {str(name): InputColumn(self.frame[name], timeline) for name in self.frame}

    def make_variant(self, rows: np.ndarray, edits: Mapping[str, ColumnEdit]) -> Any:
        """Return a copy of `rows` with `edits` applied, which the function may modify in place."""
        table = dataframes.take(self.table, rows)
        if isinstance(table, pd.DataFrame):
            table = table.copy()
            for name, edit in edits.items():
                column_index = self.frame.columns.get_loc(name)
                cells = self.table.iloc[edit.donor_rows[rows], column_index].set_axis(table.index)
                table.isetitem(
                    column_index,
                    cells if edit.offsets is None else (cells + edit.offsets[rows]).astype(cells.dtype),
                )
            # Functions that join arrays to a table rely on a contiguous default index.
            return table.reset_index(drop=True) if self.has_default_index else table
        original, variant = (nw.from_native(native, eager_only=True) for native in (self.table, table))
        for name, edit in edits.items():
            cells = original[name][edit.donor_rows[rows]]
            if edit.offsets is not None:
                offsets = nw.new_series(name, edit.offsets[rows], backend=original.implementation)
                cells = (cells + offsets).cast(cells.dtype)
            variant = variant.with_columns(cells)
        return variant.to_native()
