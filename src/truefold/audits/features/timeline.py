"""The time of each row, and the time at which its values become available."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from truefold.core.errors import InputError
from truefold.core.formatting import format_count, quote_value


@dataclass(frozen=True)
class Timeline:
    """The distinct times of a table. A time index is a position in `times`."""

    times: np.ndarray  # sorted and distinct
    time_indices: np.ndarray  # of each row

    @classmethod
    def from_times(cls, times: np.ndarray) -> "Timeline":
        if (is_missing := pd.isna(times)).any():
            raise InputError(
                f"time is missing in {format_count(is_missing.sum(), 'row')}, "
                f"first in row {is_missing.argmax()}."
            )
        timeline = cls(*np.unique(times, return_inverse=True))
        if timeline.last_index < 1:
            raise InputError("The table must have at least two distinct times to check for look-ahead.")
        return timeline

    @property
    def last_index(self) -> int:
        return len(self.times) - 1

    @property
    def has_dates(self) -> bool:
        return self.times.dtype.kind == "M"

    @property
    def has_ties(self) -> bool:
        return len(self.times) < len(self.time_indices)

    @property
    def is_sorted(self) -> bool:
        return bool((np.diff(self.time_indices) >= 0).all())

    def compute_availability(self, delay: Any, name: str) -> np.ndarray:
        """Return the first time index at which each row's value is available, given its `delay`.

        `name` describes the argument in error messages.
        """
        if (
            isinstance(delay, int | np.integer)
            and not isinstance(delay, bool | np.timedelta64)
            and delay >= 0
        ):
            return self.time_indices + min(int(delay), self.last_index + 1)
        duration = _parse_duration(delay)
        if duration is None:
            raise InputError(
                f"{name} must be a number of rows or a duration such as '7D', not {quote_value(delay)}."
            )
        if not self.has_dates:
            raise InputError(f"{name} is a duration, but the times are not dates: pass a number of rows.")
        return np.searchsorted(self.times, self.times + duration.to_timedelta64())[self.time_indices]

    def format_time(self, time_index: int) -> str:
        time = self.times[time_index]
        return str(pd.Timestamp(time)).removesuffix(" 00:00:00") if self.has_dates else f"time {time}"

    def format_distance(self, start: int, steps: int) -> str:
        """Format `steps` from the index `start`, as in "3 rows (3 days)".

        The unit is "time steps" instead of "rows" if several rows have the same time.
        """
        steps_text = format_count(steps, "time step" if self.has_ties else "row")
        if not self.has_dates or start + steps > self.last_index:
            return steps_text
        span = pd.Timedelta(self.times[start + steps] - self.times[max(start, 0)])
        for unit in ("day", "hour", "minute", "second"):
            quotient, remainder = divmod(span, pd.Timedelta(1, unit))
            if quotient and (not remainder or quotient >= 10):
                return f"{steps_text} ({format_count(quotient, unit)})"
        return f"{steps_text} ({span.total_seconds():g} seconds)"


def _parse_duration(delay: Any) -> pd.Timedelta | None:
    # pandas would read "7" as nanoseconds.
    if not isinstance(delay, str | timedelta | np.timedelta64) or str(delay).strip().isdigit():
        return None
    try:
        duration = pd.Timedelta(delay)
    except ValueError:
        return None
    return duration if duration >= pd.Timedelta(0) else None
