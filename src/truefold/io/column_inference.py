"""Infer whether a column holds identifiers, free text or quantities, and split composite codes.

There are three levels of evidence for identifiers. `is_row_code` may remove a column from a preset, and
`can_be_identifier` may affect the folds, so both read values only. `is_identifier` also reads
the column's name, so it may only nominate a column for a finding.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from truefold.core.errors import InputError
from truefold.core.tokenization import estimate_word_count
from truefold.io.datetimes import try_parse_dates

NON_NUMERIC_PATTERN = r"[^\d.+-]"  # the currency, thousands separators and unit of a quantity

_MIN_ROWS = 20  # in a shorter column, all values may differ by chance
_SAMPLE_SIZE = 2_000
_MAX_NUMERIC_LABELS = 20
_MIN_EXPECTED_COLLISIONS = 12
_MIN_TIMESTAMP = 6e8
_MIN_YEAR, _MAX_YEAR = 1800, 2100
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|no|nr|number|index|rownames?)$|^id[\W_]|^unnamed)|[a-z]I[dD]$"
)
_ENTITY_NAME = re.compile(
    r"(?i)^(subj(ect)?|patient|participant|person|individual|user|customer|client|speaker|device)s?"
    r"[\W_]?(name|code|num|#)?$"
)
# No leading zeros, and no more digits than a float holds: either would indicate a code.
_QUANTITY = re.compile(
    r"\s*[-+]?[$€£¥₹]?\s*[-+]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,14})(?:\.\d+)?"
    r"\s*(?P<unit>(?:[^\W\d_]|[%°/$€£])*)\s*"
)
# A serial number, hash or UUID; a URL or path; an email address.
_CODE = re.compile(r"(?=.*\d)[\w\-.:/#{}+ ]+=*|\w+://\S+|/\S+|\S+@\S+\.\w+")
_SEPARATED_PART_PATTERN = r"[^\W_]+"
_UNSEPARATED_PART_PATTERN = r"[^\W\d_]*\d+|[^\W\d_]+"  # P012V3 has the parts P012 and V3
_SEPARATOR_SAMPLE_SIZE = 1_000


def is_text(values: pd.Series) -> bool:
    return values.dtype.kind in "OUS" and not isinstance(values.dtype, pd.PeriodDtype)


def is_free_text(values: pd.Series) -> bool:
    """Return whether a text column holds sentences or titles, rather than labels or codes."""
    texts, non_missing_count = _sample_texts(values)
    return len(texts) > max(15, non_missing_count / 10) and bool(
        np.mean([estimate_word_count(text) for text in texts]) >= 2.5
    )


def is_numeric_text(values: pd.Series) -> bool:
    """Return whether `values` are numbers with a text dtype, e.g. because a few cells are "?"."""
    if len(sample := sample_distinct_texts(values)) <= _MAX_NUMERIC_LABELS:
        return False
    numbers = pd.to_numeric(pd.Series(sample, dtype="string"), errors="coerce").dropna()
    has_words = 0 < len(sample) - len(numbers) <= 3
    return len(numbers) > _MAX_NUMERIC_LABELS and (
        has_words or (len(numbers) == len(sample) and (numbers % 1 > 0).any())
    )


def contains_quantities(values: pd.Series) -> bool:
    """Return whether nearly unique text is numbers in one unit, such as "$1,250" or "12.5 kg"."""
    if not is_nearly_unique(values):
        return False
    matches = [_QUANTITY.fullmatch(text) for text in sample_distinct_texts(values)]
    return all(matches) and len({match["unit"] for match in matches if match}) == 1


def parse_quantities(values: pd.Series) -> pd.Series:
    digits = values.astype("string").replace(NON_NUMERIC_PATTERN, "", regex=True)
    return pd.to_numeric(digits, errors="coerce").astype("float64")


def contains_dates(values: pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) in ("date", "datetime") or try_parse_dates(values) is not None


def has_id_name(name: Any) -> bool:
    return _ID_NAME.search(str(name)) is not None


def has_entity_name(name: Any) -> bool:
    return has_id_name(name) or _ENTITY_NAME.match(str(name)) is not None


def is_nearly_unique(values: pd.Series) -> bool:
    """Return whether the number of distinct values is at least 95% of the number of rows."""
    try:
        return len(values) >= _MIN_ROWS and all(
            rows.nunique() >= 0.95 * len(rows) for rows in (_sample_rows(values), values)
        )
    except TypeError:  # cells that hold lists or arrays
        return False


def is_collision_free(values: pd.Series) -> bool:
    """Return whether the integer `values` are unique, although random draws from their range would repeat."""
    if values.dtype.kind not in "iu":
        return False
    head = values.array[:_MIN_ROWS].tolist()  # rejects most columns of a wide table cheaply
    if len(set(head)) < len(head) or values.hasnans or not _sample_rows(values).is_unique:
        return False
    low, high = float(values.min()), float(values.max())
    expected_collisions = len(values) ** 2 / (2 * (high - low + 1))
    is_time = high >= _MIN_TIMESTAMP or _is_year_range(low, high)
    return expected_collisions >= _MIN_EXPECTED_COLLISIONS and not is_time and values.is_unique


def is_row_code(values: pd.Series) -> bool:
    """Return whether `values` are nearly unique serial codes, hashes or addresses, and not numbers."""
    if not _is_unique_string(values):
        return False
    if pd.api.types.infer_dtype(values) == "bytes":
        return True
    return bool(np.mean([_CODE.fullmatch(text) is not None for text in sample_distinct_texts(values)]) > 0.5)


def can_be_identifier(values: pd.Series) -> bool:
    """Return whether `values` are nearly unique strings, or integers that may be a counter."""
    if _is_unique_string(values):
        return True
    if (numbers := _parse_unique_integers(values)) is None:
        return False
    low, high = float(numbers.min()), float(numbers.max())
    max_mean_step = 3 if numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing else 1.1
    return numbers.is_unique and high - low < max_mean_step * len(numbers) and not _is_year_range(low, high)


def is_identifier(name: Any, values: pd.Series) -> bool:
    """Return whether `values`, or nearly unique integers together with `name`, suggest a row id."""
    return can_be_identifier(values) or (has_id_name(name) and _parse_unique_integers(values) is not None)


def find_identifier_columns(table: pd.DataFrame) -> list[Any]:
    """Return the columns of `table` that may be row identifiers, or no columns if all qualify."""
    return _select_columns(table, is_identifier)


def find_row_codes(table: pd.DataFrame) -> list[Any]:
    """Return the columns of `table` that satisfy `is_row_code`, or no columns if all do."""
    return _select_columns(table, lambda _, values: is_row_code(values))


def sample_distinct_texts(values: pd.Series) -> list[str]:
    return _sample_texts(values)[0]


def _select_columns(table: pd.DataFrame, predicate: Callable[[Any, pd.Series], bool]) -> list[Any]:
    names = [name for name, values in table.items() if predicate(name, values)]
    return names if len(names) < table.shape[1] else []


def _is_unique_string(values: pd.Series) -> bool:
    if not (is_text(values) and is_nearly_unique(values)):
        return False
    return not (
        is_free_text(values)
        or contains_quantities(values)
        or contains_dates(values)
        or is_numeric_text(values)
    )


def _parse_unique_integers(values: pd.Series) -> pd.Series | None:
    """Return `values` as numbers if they are nearly unique integers, otherwise None."""
    if is_text(values) and contains_quantities(values):
        values = parse_quantities(values)
    if values.dtype.kind not in "iuf":
        return None
    head = np.asarray(values.array[:_MIN_ROWS], float)  # rejects most columns of a wide table cheaply
    is_plausible = not (head > np.floor(head)).any() and len(set(head.tolist())) > len(head) / 2
    return values if is_plausible and is_nearly_unique(values) else None


def _is_year_range(low: float, high: float) -> bool:
    """Return whether `low` and `high` are plausible calendar years."""
    return low >= _MIN_YEAR and high <= _MAX_YEAR


def _sample_rows(values: pd.Series) -> pd.Series:
    return values.iloc[::step] if (step := len(values) // _SAMPLE_SIZE) > 1 else values


def _sample_texts(values: pd.Series) -> tuple[list[str], int]:
    """Return the distinct texts of a sample of the rows, and its number of non-missing cells."""
    cells = _sample_rows(values).array
    non_missing = np.asarray(cells, object)[~pd.isna(cells)]
    return list(dict.fromkeys(map(str, non_missing))), len(non_missing)


def split_code_parts(codes: pd.Series) -> pd.DataFrame:
    """Return a column per part of `codes`, numbered from 1: `R01_S07_3` has R01, S07 and 3."""
    codes = codes.astype("string").reset_index(drop=True)
    pattern = re.compile(
        _SEPARATED_PART_PATTERN
        if codes.head(_SEPARATOR_SAMPLE_SIZE).str.contains(r"[\W_]").any()
        else _UNSEPARATED_PART_PATTERN
    )
    code_indices, unique_codes = pd.factorize(codes)
    parts = pd.DataFrame([pattern.findall(code) for code in unique_codes.tolist()]).reindex(code_indices)
    return parts.set_axis(range(1, parts.shape[1] + 1), axis=1).reset_index(drop=True)


def join_code_parts(parts: pd.DataFrame, first: int, last: int) -> pd.Series:
    """Join the parts `first` to `last`. The result is missing where a code has no part `first`."""
    joined = parts[first]
    for part_number in range(first + 1, last + 1):
        joined = joined + ("_" + parts[part_number]).fillna("")
    return joined


def extract_code_part(codes: pd.Series, part_spec: str) -> pd.Series:
    """Return the part of `codes` in `part_spec`: a number, a range such as 1-2, or a regex group."""
    if range_match := re.fullmatch(r"(\d+)(?:-(\d+))?", part_spec):
        first, last, parts = (
            int(range_match[1]),
            int(range_match[2] or range_match[1]),
            split_code_parts(codes),
        )
        if not 1 <= first <= last <= parts.shape[1]:
            raise InputError(f"Column {codes.name!r} has the parts 1 to {parts.shape[1]}, not {part_spec}.")
        return join_code_parts(parts, first, last)
    try:
        pattern = re.compile(part_spec)
    except re.error as error:
        raise InputError(f"{part_spec!r} is neither a part's number nor a pattern: {error}.") from error
    return codes.astype("string").str.extract(part_spec if pattern.groups else f"({part_spec})").iloc[:, 0]
