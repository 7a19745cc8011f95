"""The state of type inference for one text column, and the notes that it reports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from truefold.core.errors import InputError
from truefold.core.formatting import format_count, quote_value
from truefold.io.schema import ColumnSchema
from truefold.io.text import NA_TOKENS, STANDARD_NA_TOKENS, FactorizedText, match_regex

TypedColumn = tuple[Any, ColumnSchema]
CENSORED_PATTERN = r"^(?:[<>]=?|[≤≥]) ?(.*\d.*)$|^(.*\d) ?\+$"


@dataclass(frozen=True)
class ParseContext:
    """The number and date formats that the user gave or the rest of the file implies."""

    format_location: Callable[[int], str]
    separator: str | None
    decimal: str | None
    date_format: str | None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TextColumn:
    """A text column during type inference. All masks index its distinct values."""

    name: str
    cells: FactorizedText
    context: ParseContext
    reference: ColumnSchema | None

    @cached_property
    def present(self) -> np.ndarray:
        return ~self.cells.is_in(NA_TOKENS)

    @cached_property
    def censored(self) -> np.ndarray:
        """A mask of the values that give a bound, such as >30, <0.5 and 90+."""
        return match_regex(self.cells.short_values, CENSORED_PATTERN)

    def compute_fraction(self, mask: np.ndarray) -> float:
        """Return the number of rows in `mask` as a fraction of the non-missing rows."""
        return self.cells.counts[mask].sum() / max(1, self.cells.counts[self.present].sum())

    def is_rare(self, invalid: np.ndarray, max_fraction: float) -> bool:
        """Return whether `invalid` covers at most `max_fraction` of the rows, or 1 row of 10 or more."""
        fraction = self.compute_fraction(invalid)
        return fraction <= max_fraction or (self.cells.counts[invalid].sum() == 1 and fraction <= 0.1)

    def format_example(self, mask: np.ndarray) -> str:
        row, value = self.cells.find_first_row(mask)
        other_count = self.cells.counts[mask].sum() - 1
        suffix = f" (and {format_count(other_count, 'more cell')})" if other_count else ""
        return f"{quote_value(value)} on {self.context.format_location(row)}{suffix}"

    def add_note(self, message: str) -> None:
        self.context.notes.append(f"Column {quote_value(self.name)} {message}")

    def report_missing(self, mask: np.ndarray) -> None:
        if mask.any():
            self.add_note(f"has {self.format_example(mask)}, taken as missing.")

    def report_na_tokens(self, invalid: np.ndarray | None = None) -> None:
        self.report_missing(~self.present & ~self.cells.is_in(STANDARD_NA_TOKENS))
        if invalid is not None:
            self.report_missing(invalid)

    def make_mismatch_error(self, expected_description: str, invalid: np.ndarray) -> InputError:
        return InputError(
            f"Column {quote_value(self.name)} held {expected_description} in training, "
            f"but has {self.format_example(invalid)}."
        )
