"""Detectors of target leakage. Each module defines `ORDER` and `find_leaks(sample)`."""

from typing import Any, NamedTuple


class TargetLeak(NamedTuple):
    """Columns that a detector found to be derived from the target."""

    names: list[Any]
    message_template: str  # a sentence in which {target} is replaced by the target's name
    is_exact: bool  # the pattern cannot occur without leakage
    rows: tuple[int, ...] = ()  # evidence, as indices into the sample; by default, rows whose targets differ
    related_columns: tuple[Any, ...] = ()  # legitimate columns that are part of the pattern
    min_inflation: float = 0.02
    min_error_fraction: float = 0
