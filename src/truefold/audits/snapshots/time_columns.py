"""The creation time of each record, which is taken as its prediction time."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from truefold.audits.context import AuditContext, to_evidence_value
from truefold.audits.detectors.time_columns import find_time_columns, is_integer_date
from truefold.core.errors import InputError
from truefold.core.findings import Finding
from truefold.core.formatting import quote_value
from truefold.io import to_times


class TimeColumn(NamedTuple):
    """A column that may hold the prediction time of each row."""

    name: Any  # None if the times were passed as an array
    times: np.ndarray
    is_declared: bool  # specified by the user, not inferred

    @property
    def numeric_times(self) -> np.ndarray:
        """The times as floats on a linear scale. Integer dates such as 202401 are ranked."""
        offsets = (self.times - self.times.min()).astype(float)
        if self.times.dtype.kind == "M":
            return offsets
        levels, ranks = np.unique(self.times, return_inverse=True)
        return ranks.astype(float) if is_integer_date(levels) else offsets

    @property
    def message_suffix(self) -> str:
        return "" if self.name is None else f" (by {quote_value(self.name)})"

    def add_to_evidence(self, finding: Finding, rows: np.ndarray) -> Finding:
        """Return `finding` with the time of each of `rows` added to its evidence."""
        title = "time" if self.name is None else str(self.name)
        evidence = tuple(
            {"row": record["row"], title: to_evidence_value(time)} | record
            for record, time in zip(finding.evidence, pd.Series(self.times[rows]), strict=True)
        )
        return replace(finding, evidence=evidence)


def list_time_columns(context: AuditContext) -> list[TimeColumn]:
    """Return the declared time column, or else the inferred ones, the most probable first."""
    is_inferred = any(
        candidate.fix.time is not None and not candidate.is_certain for candidate in context.candidates
    )
    if context.metadata.time is not None and not is_inferred:
        return [TimeColumn(context.dataset.role_columns.get("time"), context.metadata.time, True)]
    leaks = {
        name
        for candidate in context.candidates
        if candidate.finding.code == "target-leak"
        for name in candidate.fix.drop
    }
    time_columns = []
    for name in (column for column in find_time_columns(context) if column not in leaks):
        with suppress(InputError):  # ambiguous date format
            if not pd.isna(times := to_times(context.table[name], str(name))).any():
                time_columns.append(TimeColumn(name, times, False))
    return time_columns
