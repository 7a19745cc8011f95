"""Tracked tables: their row ids, and the events that affected their rows and columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from truefold.checker.events import Event, SplitEvent, TrackedData
from truefold.tracing.lineage.fingerprints import RowSet, TableFingerprint

Provenance = frozenset[Event]
EMPTY_PROVENANCE: Provenance = frozenset()


@dataclass(eq=False)
class TrackedTable:
    """A table's fingerprint, with the ids of its rows and the provenance of its rows and columns."""

    fingerprint: TableFingerprint
    row_ids: np.ndarray  # One for each row, in order. A synthetic row has its own id.
    column_provenance: list[Provenance]
    row_provenance: Provenance = EMPTY_PROVENANCE  # The splits and samplers that the rows passed through.
    first_synthetic_id: int | None = None  # Rows added by a sampler have ids from this value on.
    source_duplicate_fraction: float | None = None  # The fraction of duplicated rows before the sampler.
    false_match_rate: float = 0  # See `RowSet`.

    def __len__(self) -> int:
        return len(self.row_ids)

    @cached_property
    def rows(self) -> RowSet:
        return RowSet.from_row_ids(self.row_ids, self.false_match_rate)

    @cached_property
    def column_events(self) -> Provenance:
        return EMPTY_PROVENANCE.union(*set(self.column_provenance))

    @cached_property
    def data(self) -> TrackedData:
        return TrackedData(self.rows, self.column_events | self.row_provenance)

    def clear_row_cache(self) -> None:
        """Invalidate the cached properties after a change to `row_ids`."""
        vars(self).pop("rows", None)
        vars(self).pop("data", None)

    def make_partition(
        self, indices: np.ndarray, fingerprint: TableFingerprint, split: SplitEvent
    ) -> "TrackedTable":
        return replace(
            self,
            fingerprint=fingerprint,
            row_ids=self.row_ids[indices],
            row_provenance=self.row_provenance | {split},
        )


def extend_provenance(column_provenance: list[Provenance], events: Provenance) -> list[Provenance]:
    extended = {provenance: provenance | events for provenance in set(column_provenance)}
    return [extended[provenance] for provenance in column_provenance]


@dataclass(frozen=True, eq=False)
class PartitionIndices:
    """Indices that a splitter returned, which the program may apply to any table of `source_length` rows."""

    split: SplitEvent
    source_length: int
    indices: np.ndarray
