"""Infer date formats. The order of day and month is decided from the entire column, never by locale."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from truefold.core.errors import InputError
from truefold.io.text import match_regex

ISO_FORMAT = "ISO8601"
NAT = np.datetime64("NaT", "us")
_MAX_FORMATS = 12  # Per column.
_SAMPLE_SIZE = 500
_MONTHS = "january february march april may june july august september october november december"
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_DIRECTIVE_BY_WORD = (
    dict.fromkeys(_MONTHS.split(), "%B")
    | dict.fromkeys(_DAYS.split(), "%A")
    | {month[:3]: "%b" for month in _MONTHS.split()}
    | {day[:3]: "%a" for day in _DAYS.split()}
)
_TIME_OF_DAY = re.compile(
    r"(?<![\d:])\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>[.,]\d+)?)?(?P<half> ?[AaPp][Mm])?"
    r"(?P<utc> ?(?:UTC|GMT))?(?P<zone> ?(?:Z|[-+]\d\d(?::?\d\d)?))?(?!\d)"
)
_QUARTER = r"(?i)^(?:(\d{{4}})[-/ ]?Q{0}|Q{0}[-/ ]?(\d{{4}})|{0}Q[-/ ]?(\d{{4}}))$"


@dataclass(frozen=True)
class ParsedDates:
    values: np.ndarray
    """In UTC where a time zone was given; NaT where a value matches no format."""
    formats: tuple[str, ...]

    @property
    def is_unparsed(self) -> np.ndarray:
        return np.isnat(self.values)


def parse_dates(
    values: pa.Array, *, preferred_format: str | None = None, allow_partial: bool = False
) -> list[ParsedDates]:
    """Return the parses that match the most `values`: none for non-dates, several for ambiguous dates.

    `preferred_format` resolves an ambiguity. `allow_partial` also accepts weeks and times of day.
    """
    if not len(values):
        return []
    if match_regex(values[:1], r"^\d{4}-\d\d-\d\d")[0]:
        for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid):
                values[:20].cast(timestamp_type)  # A failing cast is slow, so try a few values first.
                return [
                    ParsedDates(values.cast(timestamp_type).to_numpy(zero_copy_only=False), (ISO_FORMAT,))
                ]
    head = _normalize_date_texts(values[:20], allow_partial).to_pylist()
    if not any(_infer_date_format(text, "dmy", allow_partial) for text in head):
        return []

    texts = _normalize_date_texts(values, allow_partial).to_numpy(zero_copy_only=False)
    orders = (
        ["dmy", "mdy", "ymd"] if match_regex(values, r"(^|\s)\d\d?[-/. ]+\d\d?[-/. ]+\d\d").any() else ["dmy"]
    )
    # Discard the field orders that fail much more often than another on a sample.
    if len(orders) > 1 and len(texts) > 10 * _SAMPLE_SIZE:
        unparsed_masks = {
            order: _parse_in_field_order(
                texts[:: len(texts) // _SAMPLE_SIZE], order, allow_partial
            ).is_unparsed
            for order in orders
        }
        min_failure_rate = min(mask.mean() for mask in unparsed_masks.values())
        orders = [order for order in orders if unparsed_masks[order].mean() < min_failure_rate + 0.2]
    parses = {order: _parse_in_field_order(texts, order, allow_partial) for order in orders}
    min_failure_count = min(parsed.is_unparsed.sum() for parsed in parses.values())
    best_parses = {
        order: parsed for order, parsed in parses.items() if parsed.is_unparsed.sum() == min_failure_count
    }
    if min_failure_count == len(values):
        return []
    if preferred_format and (order := _get_field_order(preferred_format)) in best_parses:
        return [best_parses[order]]
    # 15/01/24 could be in 2015, which is plausible only if it gives a narrower date range.
    if "ymd" in best_parses and any(
        _compute_date_range(best_parses["ymd"]) >= _compute_date_range(best_parses[other])
        for other in best_parses
        if other != "ymd"
    ):
        del best_parses["ymd"]
    return list({parsed.values.tobytes(): parsed for parsed in best_parses.values()}.values())


def parse_with_format(values: pa.Array, date_format: str) -> ParsedDates:
    return ParsedDates(_parse_texts(values.to_numpy(zero_copy_only=False), date_format), (date_format,))


def to_strptime_format(date_format: str) -> str:
    """Convert `date_format`, a `strptime` format or a pattern like DD/MM/YYYY, to a validated format."""
    result = date_format
    if "%" not in result and result != ISO_FORMAT:
        result = re.sub(r"(?i)hh?:mm", "%H:%M", result)
        directives = {
            "yyyy": "%Y",
            "yy": "%y",
            "mmm": "%b",
            "mm": "%m",
            "m": "%m",
            "dd": "%d",
            "d": "%d",
            "ss": "%S",
        }
        result = re.sub(
            r"(?i)(?<!%)(?:y+|m+|d+|s+)", lambda match: directives.get(match[0].lower(), match[0]), result
        )
    with suppress(ValueError, re.error):
        if "%" in result or result == ISO_FORMAT:
            _parse_texts(np.array(["x"], object), result)
            return result
    raise InputError(f"--date-format {date_format!r} is not a format; write it like %d/%m/%Y.")


def _parse_texts(texts: np.ndarray, date_format: str) -> np.ndarray:
    parsed = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True, cache=False)
    dates = parsed.tz_localize(None).to_numpy().astype("datetime64[us]")
    dates[(texts == "now") | (texts == "today")] = NAT  # pandas reads these whatever the format.
    return dates


def _normalize_date_texts(values: pa.Array, allow_partial: bool) -> pa.Array:
    """Rewrite the notations in `values` that `strptime` cannot parse, such as ordinals and quarters."""
    if not match_regex(values, "[A-Za-z]").any():
        return values
    values = pc.replace_substring_regex(values, r"(\d)(?:st|nd|rd|th)\b", r"\1")
    values = pc.replace_substring_regex(values, r"(?i)\bsept\b", "Sep")
    if allow_partial:
        values = pc.replace_substring_regex(values, r"^(\d{4})-?W(\d\d)$", r"\1-W\2-1")
        values = pc.replace_substring_regex(values, r"^(\d{4}) ?[Mm](\d\d?)$", r"\1-\2")
    for quarter in range(1, 5):
        values = pc.replace_substring_regex(values, _QUARTER.format(quarter), rf"\1\2\3-{3 * quarter - 2:02}")
    return values


def _parse_in_field_order(texts: np.ndarray, order: str, allow_partial: bool) -> ParsedDates:
    """Parse `texts` with up to _MAX_FORMATS inferred formats that share the field `order`."""
    dates = np.full(len(texts), NAT)
    pending_indices = np.arange(len(texts))
    formats: list[str] = []
    while len(pending_indices) and len(formats) < _MAX_FORMATS:
        inferred_formats = (
            _infer_date_format(text, order, allow_partial) for text in texts[pending_indices[:100]]
        )
        new_formats = (candidate for candidate in inferred_formats if candidate and candidate not in formats)
        if (new_format := next(new_formats, None)) is None:
            break
        formats.append(new_format)
        dates[pending_indices] = _parse_texts(texts[pending_indices], new_format)
        pending_indices = pending_indices[np.isnat(dates[pending_indices])]
    return ParsedDates(dates, tuple(formats))


def _infer_time_format(time_match: re.Match[str]) -> str:
    def format_directive(group_name: str, directive: str) -> str:
        return "" if not time_match[group_name] else " " * time_match[group_name].startswith(" ") + directive

    seconds = (":%S" if time_match["seconds"] else "") + (
        time_match["fraction"][0] + "%f" if time_match["fraction"] else ""
    )
    hours = "%I" if time_match["half"] else "%H"
    zone = (time_match["utc"] or "") + format_directive("zone", "%z")
    return f"{hours}:%M{seconds}{format_directive('half', '%p')}{zone}"


def _infer_date_format(text: str, order: str, allow_partial: bool) -> str | None:
    """Return the format of `text` with its short numeric fields in `order`, or None for a non-date."""
    if len(text) > 50 or "%" in text:
        return None
    if allow_partial and re.fullmatch(r"\d{4}-W\d\d-\d", text):
        return "%G-W%V-%u"
    if compact := re.fullmatch(r"\d{8}([T _])\d{6}(Z?)", text):
        return f"%Y%m%d{compact[1]}%H%M%S{compact[2]}"
    time_match = _TIME_OF_DAY.search(text)
    template = text.replace(time_match[0], "@", 1) if time_match else text
    template = re.sub(
        r"[A-Za-z]{3,}", lambda word: _DIRECTIVE_BY_WORD.get(word[0].lower(), word[0]), template
    )
    template = re.sub(r"(?<!\d)(?:1[5-9]|2[0-2]|99)\d\d(?!\d)", "%Y", template, count=1)
    template = re.sub(r"(?<!\d)\d\d?(?!\d)", "#", template)
    has_repeated_directive = len(set(re.findall("%.", template.lower()))) != template.count("%")
    if has_repeated_directive or not re.fullmatch(r"(?:%[YBbAa]|T?@| at |[-#/., 年月日])+", template):
        return None

    has_year, has_month, number_count = "%Y" in template, "%b" in template.lower(), template.count("#")
    fields: str | None = None
    if has_month and has_year:
        fields = {0: "", 1: "d"}.get(number_count)
    elif has_month:
        if number_count == 2:
            fields = "dy"
        elif allow_partial and re.fullmatch("%[bB].#", template):
            fields = "y"
    elif has_year and number_count == 2 and re.search(r"%Y\D#\D#|#([-/. ]+)#\1%Y", template):
        fields = "md" if template.index("%Y") < template.index("#") else None if order == "ymd" else order[:2]
    elif template in ("%Y-#", "%Y/#", "#/%Y", "#-%Y", "%Y年#月") and (allow_partial or len(text) == 7):
        fields = "m"
    elif (
        not has_year
        and number_count == 3
        and (re.search(r"#([-/])#\1#", template) or re.match(r"(\d\d\.){2}\d\d", text))
    ):
        fields = order
    elif allow_partial and template == "@":
        fields = ""
    if fields is None:
        return None
    for field in fields:
        template = template.replace("#", f"%{field}", 1)
    return template.replace("@", _infer_time_format(time_match)) if time_match else template


def _get_field_order(date_format: str) -> str:
    """Return the order of day, month and year, such as "dmy". A leading %Y matches no inferred order."""
    order = "".join(re.findall("%([dmyY])", date_format))
    return order[:2] + order[2:].lower()


def _compute_date_range(dates: ParsedDates) -> np.timedelta64:
    return np.ptp(dates.values[~dates.is_unparsed])
