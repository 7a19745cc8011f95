"""Match the records of two exports, and compare their columns regardless of formatting."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from truefold.audits.snapshots.history import ColumnChange
from truefold.core.errors import InputError
from truefold.core.formatting import format_count
from truefold.io import RawTable, convert_table, to_times

_BOOLEAN_TOKENS = {"true": 1, "yes": 1, "y": 1, "t": 1, "false": 0, "no": 0, "n": 0, "f": 0}
_NA_TOKENS = "none", "unknown", "missing"
_UNIT_FACTORS = 100, 0.01, 1_000, 0.001
_MIN_AGREEMENT = 0.9  # of the rows
_MAX_DECIMALS = 6
ColumnPair = tuple[pd.Series, pd.Series]  # one column in the table and in the other export
_MIN_STABLE_FRACTION = 0.98  # of rows whose value is unchanged


def coerce_to_common_type(first: pd.Series, second: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Convert both columns to numbers, to datetimes, or to text normalized for case, accents and spacing."""
    first, second = _infer_column_type(first), _infer_column_type(second)
    if {first.dtype.kind, second.dtype.kind} <= set("iuf") or first.dtype.kind == second.dtype.kind == "M":
        return first, second
    if first.isna().all() or second.isna().all():
        template = second if first.isna().all() else first
        return template.reindex(first.index).where(first.notna()), template.reindex(second.index).where(
            second.notna()
        )
    for convert, dtype_kinds in ((_convert_to_numeric, "iuf"), (_convert_to_datetime, "M")):
        if first.dtype.kind in dtype_kinds or second.dtype.kind in dtype_kinds:
            with suppress(ValueError, TypeError):
                return convert(first), convert(second)
    return _normalize_text(first), _normalize_text(second)


def compare_column_versions(late: pd.Series, early: pd.Series) -> ColumnChange:
    """Compare two row-aligned versions of a column, ignoring differences of format, unit and rounding."""
    typed_late = _infer_column_type(late)
    late, early = coerce_to_common_type(typed_late, early)
    if late.dtype.kind == "M":
        is_equal = (
            late.eq(early) | _is_equal_after_truncation(late, early) | _is_equal_after_truncation(early, late)
        )
    elif late.dtype.kind in "iuf":
        late, early = late.astype(float), early.astype(float)
        early = early * _infer_unit_factor(late, early)
        is_equal = _is_equal_after_rounding(late, early) | _is_equal_after_rounding(early, late)
    else:
        early = _align_category_labels(late, early)
        is_equal = late.eq(early)
        if typed_late.dtype.kind in "iuf":
            late, early = typed_late.astype(float), pd.to_numeric(early, errors="coerce").astype(float)
    is_equal |= (
        (late.isna() & early.isna())
        | _is_equivalent_missing(late, early)
        | _is_equivalent_missing(early, late)
    )
    return ColumnChange(late, early.where(~is_equal, late), ~is_equal.to_numpy(bool))


def _infer_column_type(values: pd.Series) -> pd.Series:
    """Convert `values` to a NumPy type. Strings are parsed as they would be from a file."""
    values = values.reset_index(drop=True)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    if (values := values.infer_objects()).dtype.kind == "O":
        texts = pa.array(values.astype(str).where(values.notna()), pa.large_string(), from_pandas=True)
        with suppress(InputError):  # ambiguous values are compared as text
            cells = RawTable(["values"], [pa.chunked_array([texts])], np.arange(len(values)))
            values = convert_table("", cells).frame.iloc[:, 0]
    if values.dtype.kind in "mM":
        return pd.Series(to_times(values, ""))
    if values.dtype.kind in "iu" and not values.hasnans:  # a long integer key would lose digits as a float
        return pd.Series(values.to_numpy())
    return pd.Series(values.to_numpy(float, na_value=np.nan)) if values.dtype.kind in "biuf" else values


def _convert_to_datetime(values: pd.Series) -> pd.Series:
    """Convert to datetimes. Numbers are spreadsheet serial days, YYYYMMDD dates or Unix timestamps."""
    if (times := pd.Series(to_times(values, ""))).dtype.kind == "M":
        return times
    if times.max() < 1e5:
        return pd.to_datetime(times, unit="D", origin="1899-12-30").dt.round("s")
    if times.max() < 1e8:
        return pd.to_datetime(_normalize_text(times), format="%Y%m%d")
    return pd.to_datetime(times, unit="s")


def _convert_to_numeric(values: pd.Series) -> pd.Series:
    if values.dtype.kind in "iuf":
        return values
    return pd.to_numeric(_normalize_text(values).map(lambda token: _BOOLEAN_TOKENS.get(token, token)))


def _normalize_text(values: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(values)
    texts = pd.Series(distinct.astype(str)).str.normalize("NFKD").str.lower()
    texts = texts.str.replace("[\u0300-\u036f]", "", regex=True)
    texts = texts.str.replace(r"[\s_]+", " ", regex=True).str.strip().str.replace(r"\.0$", "", regex=True)
    return pd.Series(np.append(texts.where(texts != "").to_numpy(object), np.nan)[codes], dtype=object)


def _is_equal_after_truncation(fine: pd.Series, coarse: pd.Series) -> pd.Series:
    """Return a mask of the rows where `fine`, truncated to the resolution of `coarse`, equals `coarse`."""
    units = (unit for unit in ("D", "min", "s") if coarse.dt.floor(unit).equals(coarse))
    return fine.dt.floor(next(units, "ms")).eq(coarse)


def _is_equal_after_rounding(fine: pd.Series, coarse: pd.Series) -> pd.Series:
    """Return a mask of the rows where `fine`, rounded to the precision of `coarse`, equals `coarse`."""
    non_missing, step = coarse.dropna().to_numpy(), 0.0
    if len(pd.unique(non_missing)) > 10:  # too few values, such as all zeros, do not show the precision
        decimal_counts = (
            decimals
            for decimals in range(_MAX_DECIMALS)
            if np.array_equal(non_missing, non_missing.round(decimals))
        )
        step = 10.0 ** -next(decimal_counts, np.inf)
    if np.array_equal(non_missing, non_missing.astype(np.float32)) and step < 1:
        fine = fine.astype(np.float32).astype(float)
    return pd.Series(np.isclose(fine, coarse, rtol=1e-12, atol=step * 0.5001))


def _infer_unit_factor(late: pd.Series, early: pd.Series) -> float:
    """Return the factor that converts `early` to the unit of `late`, such as 100 for percent or cents."""
    ratios = (late / early).dropna()
    return next(
        (
            factor
            for factor in _UNIT_FACTORS
            if np.isclose(ratios, factor, rtol=0.01).mean() >= _MIN_AGREEMENT
        ),
        1,
    )


def _is_equivalent_missing(with_missing: pd.Series, with_tokens: pd.Series) -> pd.Series:
    """Return a mask of the rows where `with_missing` is NA and `with_tokens` is an NA token, such as 0."""
    na_tokens = {"f": [0], "O": _NA_TOKENS}.get(with_tokens.dtype.kind, [])
    is_convention = with_missing.notna().any() and not with_missing.isin(na_tokens).any()
    return with_missing.isna() & with_tokens.isin(na_tokens) & is_convention


def _align_category_labels(late: pd.Series, early: pd.Series) -> pd.Series:
    """Return `early` with its label variants replaced by those of `late`, such as "M" by "male"."""
    if early.nunique() > len(early) / 5:
        return early
    pairs = pd.DataFrame({"early": early, "late": late})
    pairs = pairs[~early.isin(late.unique()) & ~late.isin(early.unique())].value_counts().reset_index()
    pairs = pairs.drop_duplicates("early").drop_duplicates("late")
    if len(pairs) == 1 and pairs["early"].iloc[0][0] != pairs["late"].iloc[0][0]:
        return early  # a real change, such as from "open" to "closed"
    if pairs["count"].sum() < _MIN_AGREEMENT * early.isin(pairs["early"]).sum():
        pairs = pairs[pairs["early"].str[0] == pairs["late"].str[0]]
    return early.map(dict(zip(pairs["early"], pairs["late"], strict=True))).astype(object).fillna(early)


class RecordMatch(NamedTuple):
    """Pairs of matching row indices in the table (left) and the other export (right)."""

    left_rows: np.ndarray
    right_rows: np.ndarray
    record_ids: np.ndarray  # the encoded key of each pair
    notes: list[str]


def match_records(keys: list[ColumnPair], other_columns: Iterable[ColumnPair]) -> RecordMatch:
    """Match rows by `keys`. Rows with the same key are distinguished by the unchanged `other_columns`."""
    left_count = len(keys[0][0])
    key_codes = [_factorize_pair(*pair) for pair in keys]
    record_ids = _combine_codes(key_codes)
    has_missing_key = np.any([codes < 0 for codes in key_codes], axis=0)
    is_left = np.arange(len(record_ids)) < left_count
    is_shared = (
        ~has_missing_key
        & np.isin(record_ids, record_ids[is_left])
        & np.isin(record_ids, record_ids[~is_left])
    )
    ids, is_ambiguous = record_ids, np.zeros(len(record_ids), bool)
    is_repeated = is_shared & np.isin(record_ids, record_ids[_mark_duplicates(2 * record_ids + is_left)])
    if is_repeated.any():
        columns = [_factorize_pair(*pair) for pair in other_columns]
        stable = [
            codes
            for codes in columns
            if _is_stable_column(_combine_codes([record_ids, codes]), is_repeated, is_left)
        ]
        ids = _combine_codes([record_ids, *(np.where(is_repeated, codes, 0) for codes in stable)])
        # Exact duplicates can be matched, but two different versions of one record are ambiguous.
        distinct = np.flatnonzero(~is_left & ~_mark_duplicates(_combine_codes([ids, is_left, *columns])))
        is_ambiguous = is_shared & np.isin(ids, ids[distinct[_mark_duplicates(ids[distinct])]])
    right_row_by_id = np.full(len(ids), -1)
    usable = np.flatnonzero(~is_left & is_shared & ~is_ambiguous)
    right_row_by_id[ids[usable]] = usable - left_count
    left_rows = np.flatnonzero((right_row_by_id[ids] >= 0) & is_left)
    is_unmatched = ~has_missing_key & ~is_ambiguous & ~np.isin(ids, ids[left_rows])
    reasons = {
        "only in the table": is_unmatched & is_left,
        "only in the other export": is_unmatched & ~is_left,
        "without a key": has_missing_key,
        "whose key matches several different rows of the other export": is_ambiguous & is_left,
    }
    exclusions = [
        f"{format_count(int(rows.sum()), 'row')} {reason}" for reason, rows in reasons.items() if rows.any()
    ]
    notes = [f"Not compared: {'; '.join(exclusions)}."] if exclusions else []
    return RecordMatch(
        left_rows, right_row_by_id[ids[left_rows]], pd.factorize(record_ids[left_rows])[0], notes
    )


def _factorize_pair(left: pd.Series, right: pd.Series) -> np.ndarray:
    return pd.factorize(pd.concat(coerce_to_common_type(left, right), ignore_index=True))[0]


def _combine_codes(parts: list[np.ndarray]) -> np.ndarray:
    """Return a zero-based code for each distinct combination of `parts`."""
    codes = np.zeros(len(parts[0]), np.int64)
    for part in parts:
        codes = pd.factorize(codes * (len(codes) + 1) + part + 1)[0]
    return codes


def _mark_duplicates(codes: np.ndarray) -> np.ndarray:
    return pd.Index(codes).duplicated()


def _is_stable_column(codes: np.ndarray, rows: np.ndarray, is_left: np.ndarray) -> bool:
    """Return whether at least `_MIN_STABLE_FRACTION` of one snapshot's `codes` occur in the other."""
    left, right = codes[rows & is_left], codes[rows & ~is_left]
    return bool(max(np.isin(left, right).mean(), np.isin(right, left).mean()) >= _MIN_STABLE_FRACTION)
