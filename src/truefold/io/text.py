"""Factorize and normalize text cells, and recognize NA tokens."""

import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

SPREADSHEET_ERRORS = [
    "#div/0!",
    "#n/a",
    "#name?",
    "#null!",
    "#num!",
    "#ref!",
    "#value!",
    "#spill!",
    "#calc!",
    "#error!",
]
STANDARD_NA_TOKENS = ["na", "n/a", "nan", "null", "<na>", "nat", "\\n"]
NA_TOKENS = [
    *SPREADSHEET_ERRORS,
    *STANDARD_NA_TOKENS,
    *[
        "none",
        "nil",
        "missing",
        "unknown",
        "n.a.",
        "n.a",
        "n/d",
        "not available",
        "(null)",
        "(blank)",
        "-nan",
    ],
    *["?", "??", "-", "--", "---", "–", "—", ".", "..", "...", "0000-00-00", "0000-00-00 00:00:00"],
]
INVISIBLE_CHARACTERS = " \t\r\n\x00\x1a\u00a0\u2009\u200b\u202f\u3000\ufeff"
_MAX_VALUE_BYTES = 400  # longer than the largest float in positional notation
_TEXT_DTYPE = pd.Series([""]).dtype  # What this version of pandas uses for text.


@dataclass(frozen=True)
class FactorizedText:
    """A text column as codes into its distinct values, so that each value is parsed once."""

    values: pa.Array
    codes: np.ndarray
    """The index into `values` of each row, or -1 for an empty cell."""
    counts: np.ndarray

    @classmethod
    def from_arrow(cls, column: pa.ChunkedArray | pa.Array) -> "FactorizedText":
        values, codes = _factorize_column(column)
        if (normalized := _normalize_values(values)) is not values:
            values, recoded = _factorize_column(normalized)
            codes = np.append(recoded, -1)[codes]
        return cls(values, codes, np.bincount(codes + 1, minlength=len(values) + 1)[1:])

    def is_in(self, tokens: list[str]) -> np.ndarray:
        """Return a mask of the values that are among the lowercase `tokens`, ignoring case."""
        return to_bool_mask(pc.is_in(self._lowercase_values, options=_make_lookup_options(*tokens)))

    @cached_property
    def _lowercase_values(self) -> pa.Array:
        return pc.ascii_lower(self.short_values)

    @cached_property
    def short_values(self) -> pa.Array:
        """The values, with null for any that is too long to be a number, a date or an NA token."""
        is_long = pc.binary_length(self.values).to_numpy() > _MAX_VALUE_BYTES
        return (
            self.values.take(pa.array(np.arange(len(is_long)), mask=is_long))
            if is_long.any()
            else self.values
        )

    def expand_to_rows(self, per_value: np.ndarray, fill_value: object) -> np.ndarray:
        """Return the entry of `per_value` for each row, and `fill_value` for an empty cell."""
        return np.append(per_value, np.array([fill_value], per_value.dtype))[self.codes]

    def find_first_row(self, mask: np.ndarray) -> tuple[int, str]:
        """Return the index and value of the first row whose value is in `mask`."""
        row = int(self.expand_to_rows(mask, False).argmax())
        return row, self.values[int(self.codes[row])].as_py()


@cache
def _make_lookup_options(*tokens: str) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(tokens, pa.large_string()))


def is_arrow_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_na_token(cell: str) -> bool:
    return not cell or cell.lower() in NA_TOKENS


def to_bool_mask(booleans: pa.Array | pa.ChunkedArray, fill_value: bool = False) -> np.ndarray:
    return np.asarray(booleans.fill_null(fill_value) if booleans.null_count else booleans, dtype=bool)


def match_regex(values: pa.Array, pattern: str) -> np.ndarray:
    return to_bool_mask(pc.match_substring_regex(values, pattern))


def clean_column_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).strip(INVISIBLE_CHARACTERS).split())


def to_pandas_text(values: pa.Array | pa.ChunkedArray) -> pd.api.extensions.ExtensionArray:
    """Convert Arrow text to the default text dtype of pandas, with NaN for missing values."""
    if isinstance(_TEXT_DTYPE, pd.StringDtype):  # from pandas 3 on
        return _TEXT_DTYPE.__from_arrow__(values)
    series = values.to_pandas()
    return (series.where(series.notna(), np.nan) if values.null_count else series).array


def _factorize_column(column: pa.ChunkedArray | pa.Array) -> tuple[pa.Array, np.ndarray]:
    encoded = pc.dictionary_encode(column.cast(pa.large_string()))
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()


def _normalize_values(values: pa.Array) -> pa.Array:
    """Return `values` unquoted, Unicode-normalized and trimmed, or the same object if unchanged."""
    normalized = values
    # Arrow does not unquote a cell that has a space after the separator.
    if pc.any(pc.starts_with(values, " ")).as_py():
        unquoted = pc.replace_substring_regex(values, r'(?s)^ +"(.*)"\s*$', r"\1")
        normalized = pc.if_else(pc.equal(unquoted, values), values, pc.replace_substring(unquoted, '""', '"'))
    if (is_non_ascii := ~to_bool_mask(pc.string_is_ascii(normalized))).any():
        originals = normalized.filter(is_non_ascii).to_pylist()
        if (composed := [*map(_normalize_unicode, originals)]) != originals:
            normalized = pc.replace_with_mask(normalized, is_non_ascii, pa.array(composed, values.type))
    normalized = pc.utf8_trim(normalized, INVISIBLE_CHARACTERS)
    if (is_empty := pc.binary_length(normalized).to_numpy() == 0).any():
        return pc.if_else(is_empty, None, normalized)
    return values if normalized.equals(values) else normalized


def _normalize_unicode(text: str) -> str:
    """Return `text` with ordinary spaces and in NFC. Arrow's normalization does not compose accents."""
    return (
        unicodedata.normalize("NFC", text)
        .replace("\u00a0", " ")
        .replace("\u2009", " ")
        .replace("\u202f", " ")
    )
