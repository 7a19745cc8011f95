"""Run the function on variants of the table, and compare each output with the reference output."""

import io
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from truefold.audits.features.comparison import ReferenceColumn, ValueEncoder, to_output_frame
from truefold.audits.features.perturbation import ColumnEdit, TablePerturber
from truefold.audits.features.row_matching import infer_row_matcher
from truefold.core.errors import InputError
from truefold.core.formatting import to_single_line


@dataclass(frozen=True)
class OutputDiff:
    """The differences of one output from the reference. Row indices refer to the reference output."""

    changed_rows: dict[str, np.ndarray]  # only for the columns that changed
    missingness_changed: set[str]  # the columns whose number of missing values changed
    compared_mask: np.ndarray  # the rows that could be compared
    compared_columns: list[str]
    is_complete: bool  # whether all requested rows and columns could be compared


class PerturbationRunner:
    """Calls `function`, and holds its `reference` output for the original table."""

    def __init__(
        self,
        function: Callable[[Any], Any],
        perturber: TablePerturber,
        time: Any,
        delayed_columns: Collection[str],
        seed: int,
    ) -> None:
        self.function, self.perturber, self.timeline = function, perturber, perturber.timeline
        self.rng = np.random.default_rng(seed)
        self.run_count = 0
        self.failures: list[str] = []
        self.recoded_columns: set[str] = set()
        self.nondeterministic_columns: set[str] = set()
        self.has_nondeterministic_rows = False
        try:
            self.reference = self._call_function(perturber.make_variant(perturber.all_rows, {})).copy()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The function fails on the original table: {_format_exception(error)}"
            ) from error
        if self.reference.empty:
            raise InputError("The function returns no rows or no columns.")
        self.matcher = infer_row_matcher(
            perturber, self.reference, time, delayed_columns, self._try_call_function
        )
        self.time_indices = self.matcher.time_indices
        self.columns = {name: ReferenceColumn(self.reference[name]) for name in self.reference}
        self.perturbable_columns = {
            name: column
            for name, column in perturber.columns.items()
            if name != time
            and (name not in self.matcher.keys or column.has_fractions)
            and (name in delayed_columns or not column.is_time_like)
        }
        self._estimate_noise()

    def run_variant(
        self,
        compare_mask: np.ndarray,
        rows: np.ndarray | None = None,
        edits: Mapping[str, ColumnEdit] | None = None,
    ) -> OutputDiff | None:
        """Run on the input `rows` with `edits`, and compare the output rows in `compare_mask`.

        Return None if the function fails or its rows cannot be matched.
        """
        if (result := self._run_and_match(rows, edits)) is None:
            return None
        output, positions = result
        compared_mask = compare_mask & (positions >= 0)
        matched = np.flatnonzero(compared_mask)
        # Array columns are matched by position, which is invalid if their number changes.
        is_misaligned = (
            self.reference.columns[-1] == str(self.reference.shape[1] - 1)
            and output.shape[1] != self.reference.shape[1]
        )
        names = [name for name in self.columns if name in output and not is_misaligned]
        changed_rows, missingness_changed, output_rows = {}, set(), positions[matched]
        for name in names:
            column, values = self.columns[name], output[name].iloc[output_rows]
            if not (changed := column.detect_changes(matched, values)).any():
                continue
            if (
                not edits
                and column.has_consecutive_integers
                and column.is_recoded(matched, values)
                and self._is_category_code(name)
            ):
                self.recoded_columns.add(name)
                continue
            changed_rows[name] = matched[changed]
            if values.isna().sum() != column.values.iloc[matched].isna().sum():
                missingness_changed.add(name)
        return OutputDiff(
            changed_rows,
            missingness_changed,
            compared_mask,
            names,
            len(matched) == compare_mask.sum() and len(names) == len(self.columns),
        )

    def check_determinism(self) -> None:
        """Run on the original table again, and exclude the output columns that differ."""
        diff = self.run_variant(np.ones(len(self.reference), bool))
        if diff is None:
            raise InputError(f"The function fails when called again on the same table: {self.failures[-1]}")
        self.nondeterministic_columns |= set(diff.changed_rows)
        self.has_nondeterministic_rows |= not diff.compared_mask.all()
        for name in diff.changed_rows:
            del self.columns[name]

    def _is_category_code(self, name: str) -> bool:
        """Return whether the integer column `name` holds category codes, not ranks or reverse counts."""
        column = self.columns[name]
        encoder, rows = column.encoder, self.matcher.source_rows
        input_columns = self.perturber.columns.values()
        categoricals = (
            source.values.iloc[rows]
            for source in input_columns
            if not (source.is_numeric or source.is_time_like)
        )
        if any(
            np.array_equal(ValueEncoder(categorical).codes, encoder.codes) for categorical in categoricals
        ):
            return True
        # Integers from 1 may be ranks. Decreasing integers may be the distance to the end or to the maximum.
        values = column.values.to_numpy(float)
        sorted_values = values[np.lexsort((-values, self.time_indices))]
        is_countdown = (np.diff(sorted_values[~np.isnan(sorted_values)]) <= 0).all() or any(
            np.ptp(values + source.float_values[rows]) == 0 for source in input_columns if source.is_numeric
        )
        return bool(np.nanmin(values) < 1 and len(encoder.values) <= len(values) / 2 and not is_countdown)

    def _estimate_noise(self) -> None:
        """Calibrate each output column's tolerance by adding rounding noise to the inputs."""
        edits = {
            name: column.add_rounding_noise(self.rng)
            for name, column in self.perturbable_columns.items()
            if column.has_fractions and name not in self.matcher.keys
        }
        if edits and (result := self._run_and_match(None, edits)):
            output, positions = result
            matched = np.flatnonzero(positions >= 0)
            for name in self.columns.keys() & set(output):
                with np.errstate(all="ignore"):
                    self.columns[name].estimate_noise(matched, output[name].iloc[positions[matched]])

    def _run_and_match(
        self, rows: np.ndarray | None, edits: Mapping[str, ColumnEdit] | None
    ) -> tuple[pd.DataFrame, np.ndarray] | None:
        rows = self.perturber.all_rows if rows is None else rows
        output = self._try_call_function(self.perturber.make_variant(rows, edits or {}))
        if output is None:
            return None
        if (
            len(rows) < len(self.perturber.frame) / 2
            and len(self.reference) > len(rows)
            and output.equals(self.reference)
        ):
            raise InputError(
                "The function returns the same output for half of the table: it must use its argument."
            )
        try:
            return output, self.matcher.locate_rows(output, rows)
        except (InputError, LookupError):
            self.failures.append("its output rows could not be matched to the input rows")
            return None

    def _try_call_function(self, table: Any) -> pd.DataFrame | None:
        try:
            # The first run has already shown the function's warnings and printed output.
            with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
                return self._call_function(table)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a Polars panic is not an Exception
            self.failures.append(_format_exception(error))
            return None

    def _call_function(self, table: Any) -> pd.DataFrame:
        self.run_count += 1
        output = self.function(table)
        if output is None and self.run_count == 1 and to_output_frame(table).equals(self.perturber.frame):
            raise InputError("The function returns None and does not modify the table.")
        return to_output_frame(table if output is None else output)


def _format_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {to_single_line(error)[:200]}"
