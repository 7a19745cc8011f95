"""Identify the tables passed to intercepted calls by their content, and infer their provenance."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from truefold.checker.events import PreprocessingEvent, ResampleEvent
from truefold.tracing.lineage.fingerprints import (
    TableFingerprint,
    compute_fingerprint,
    count_rows,
    make_spaced_indices,
    take_rows,
)
from truefold.tracing.lineage.matching import (
    TableMatch,
    match_by_content,
    match_by_monotonicity,
    match_by_position,
    match_same_rows,
)
from truefold.tracing.lineage.tables import (
    EMPTY_PROVENANCE,
    PartitionIndices,
    Provenance,
    TrackedTable,
    extend_provenance,
)

_MAX_TABLES = 512
_MAX_BYTES = 512 << 20
_RECENT_TABLE_COUNT = 24  # The number of most recently used tables that get the expensive matching.
_MIN_LARGE_TABLE_CELLS = 1 << 18  # From this size, an object is recognized by its id and a row sample.

# Takes column indices and their source table, and returns the event that selected them, if any.
SelectionMatcher = Callable[[np.ndarray, TableFingerprint], PreprocessingEvent | None]


class LineageTracker:
    """A least-recently-used store of tracked tables, keyed by content."""

    def __init__(self) -> None:
        self.partitions: deque[PartitionIndices] = deque(maxlen=64)
        self.selection_matchers: deque[SelectionMatcher] = deque(maxlen=64)
        self.has_overflowed = False
        self._tables: dict[Any, TrackedTable] = {}
        self._large_objects: dict[int, tuple[Any, Any]] = {}
        self._total_bytes = 0
        self._next_row_id = 0

    def allocate_row_ids(self, count: int) -> np.ndarray:
        self._next_row_id += count
        return np.arange(self._next_row_id - count, self._next_row_id)

    def register(self, table: TrackedTable, data: Any = None) -> TrackedTable:
        """Store `table` as the most recently used, and evict old tables. `data` is the program's object."""
        key = table.fingerprint.key
        if previous := self._tables.pop(key, None):
            self._total_bytes -= _estimate_bytes(previous)
        self._tables[key] = table
        self._total_bytes += _estimate_bytes(table)
        while len(self._tables) > _MAX_TABLES or (self._total_bytes > _MAX_BYTES and len(self._tables) > 2):
            self.has_overflowed |= len(self._tables) < _RECENT_TABLE_COUNT
            self._total_bytes -= _estimate_bytes(self._tables.pop(next(iter(self._tables))))
        if data is not None and table.fingerprint.cells.size >= _MIN_LARGE_TABLE_CELLS:
            self._large_objects[id(data)] = _compute_sample_key(data), key
        return table

    def clear_object_cache(self) -> None:
        """Stop recognizing objects by id, after an in-place change that a row sample might miss."""
        self._large_objects.clear()

    def resolve_table(self, data: Any) -> tuple[TrackedTable, np.ndarray | None]:
        """Return the tracked table for `data` and, if it is new, a mask of the columns with no match."""
        sample, key = self._large_objects.get(id(data), (None, None))
        if key in self._tables and sample == _compute_sample_key(data):
            return self.register(self._tables[key]), None
        fingerprint = compute_fingerprint(data)
        partitions = [
            partition for partition in reversed(self.partitions) if len(partition.indices) == len(fingerprint)
        ]
        if cached := self._tables.get(fingerprint.key):
            has_new_split = partitions and partitions[0].split not in cached.row_provenance
            if not (
                has_new_split
                and any(
                    match_by_position(fingerprint, parent, partitions[:2])
                    for parent in self._list_parent_tables(partitions[0])
                )
            ):
                cached.fingerprint.column_names = fingerprint.column_names or cached.fingerprint.column_names
                cached.fingerprint.index = (
                    cached.fingerprint.index if fingerprint.index is None else fingerprint.index
                )
                return self.register(cached, data), None
        matches = sorted(
            self._find_matches(fingerprint, partitions), key=lambda match: match.sort_key, reverse=True
        )
        table = self._build_table(fingerprint, matches, partitions)
        return table, _find_unmatched_columns(fingerprint, matches)

    def _list_recent_tables(self) -> list[TrackedTable]:
        return list(islice(reversed(self._tables.values()), _RECENT_TABLE_COUNT))

    def _list_parent_tables(self, partition: PartitionIndices) -> list[TrackedTable]:
        return [table for table in self._list_recent_tables() if len(table) == partition.source_length]

    def _find_matches(
        self, fingerprint: TableFingerprint, partitions: list[PartitionIndices]
    ) -> list[TableMatch]:
        """Try the matching methods from cheapest to most expensive, while any column is unmatched."""
        recent, matches, unmatched = self._list_recent_tables(), [], []
        for table in self._tables.values():
            if fingerprint.has_same_index(table.fingerprint) and (
                match := match_same_rows(fingerprint, table)
            ):
                matches.append(match)
        if not _find_unmatched_columns(fingerprint, matches).any():
            return matches
        matched_tables = {match.source for match in matches}
        for table in (candidate for candidate in recent if candidate not in matched_tables):
            if match := match_by_position(fingerprint, table, partitions):
                matches.append(match)
                if match.splits and len(match.new_columns) == fingerprint.width == table.fingerprint.width:
                    break
            else:
                unmatched.append(table)
        if _find_unmatched_columns(fingerprint, matches).any():
            older = islice(reversed(self._tables.values()), _RECENT_TABLE_COUNT, None)
            matches += filter(None, (match_same_rows(fingerprint, table) for table in older))
        if _find_unmatched_columns(fingerprint, matches).any():
            candidates = [
                table for table in unmatched if _should_match_by_content(table, fingerprint, matches)
            ]
            matches += filter(None, (match_by_content(fingerprint, table) for table in candidates))
        return matches or list(filter(None, (match_by_monotonicity(fingerprint, table) for table in recent)))

    def _build_table(
        self, fingerprint: TableFingerprint, matches: list[TableMatch], partitions: list[PartitionIndices]
    ) -> TrackedTable:
        """Build a tracked table for `fingerprint` from `matches`, which are sorted best first.

        Each match contributes the rows and columns that no earlier match assigned.
        """
        table = TrackedTable(
            fingerprint, np.full(len(fingerprint), -1), [EMPTY_PROVENANCE] * fingerprint.width
        )
        assigned_rows, assigned_columns = np.zeros(len(fingerprint), bool), np.zeros(fingerprint.width, bool)
        unlinked_matches = []
        for match in matches:
            source, is_matched = match.source, match.is_matched
            adds_rows = np.count_nonzero(is_matched & ~assigned_rows) > 0.05 * np.count_nonzero(is_matched)
            is_needed = adds_rows | ~assigned_columns[match.new_columns]
            if not is_needed.any():
                continue
            selection_events = self._find_selection_events(match)
            for new_column, source_column in zip(
                match.new_columns[is_needed].tolist(), match.source_columns[is_needed].tolist(), strict=True
            ):
                if provenance := source.column_provenance[source_column] | selection_events:
                    table.column_provenance[new_column] |= provenance
            if adds_rows:
                if match.has_same_row_order and not assigned_rows.any():
                    table.row_ids = source.row_ids
                else:
                    is_unambiguous = (match.source_rows >= 0) & ~assigned_rows
                    table.row_ids[is_unambiguous] = source.row_ids[match.source_rows[is_unambiguous]]
                table.false_match_rate = max(
                    table.false_match_rate, match.false_match_rate, source.false_match_rate
                )
                table.row_provenance |= match.splits | _compute_row_provenance(match, fingerprint)
                if any(
                    isinstance(event, ResampleEvent) for event in table.row_provenance & source.row_provenance
                ):
                    table.first_synthetic_id = source.first_synthetic_id
                    table.source_duplicate_fraction = source.source_duplicate_fraction
            elif len(source) == len(table) and not source.row_provenance and match.source_rows.min() >= 0:
                unlinked_matches.append(match)
            assigned_rows |= is_matched
            assigned_columns[match.new_columns] = True
            self.register(self._tables.get(source.fingerprint.key, source))
        if not matches and partitions and partitions[0].split is self.partitions[-1].split:
            table.row_provenance = frozenset({partitions[0].split})
        sibling = next(
            (
                recent
                for recent in self._list_recent_tables()
                if fingerprint.has_same_index(recent.fingerprint)
            ),
            None,
        )
        if sibling and not matches:
            table.row_ids = sibling.row_ids
            table.row_provenance = sibling.row_provenance
            table.false_match_rate = sibling.false_match_rate
            return table
        unknown = table.row_ids < 0
        table.row_ids[unknown] = self.allocate_row_ids(int(unknown.sum()))
        for match in unlinked_matches:
            self._merge_row_ids(match, table)
        return table

    def _merge_row_ids(self, match: TableMatch, table: TrackedTable) -> None:
        """Unify the row ids of columns that were first tracked separately but belong to one table."""
        source, previous_rows = match.source, match.source.rows
        if source.row_ids is table.row_ids or previous_rows.has_overlap(table.rows):
            return
        source.row_ids[match.source_rows] = table.row_ids
        for tracked in self._tables.values():
            if tracked.row_ids is source.row_ids:
                tracked.clear_row_cache()
        for step in source.column_events:
            if isinstance(step, PreprocessingEvent) and step.rows == previous_rows:
                object.__setattr__(step, "rows", previous_rows | table.rows)

    def _find_selection_events(self, match: TableMatch) -> Provenance:
        if len(match.source_columns) < match.source.fingerprint.width:
            for matcher in reversed(self.selection_matchers):
                if step := matcher(match.source_columns, match.source.fingerprint):
                    return frozenset({step})
        return EMPTY_PROVENANCE

    def register_transformed_table(
        self, source: TrackedTable, output: Any, step: PreprocessingEvent | None
    ) -> TrackedTable:
        """Register `output` as the result of applying `step` to `source`.

        `step` is added to the provenance of the changed columns, or of all columns if it selected a subset.
        """
        fingerprint, old = compute_fingerprint(output), source.fingerprint
        fit_events = EMPTY_PROVENANCE if step is None else frozenset({step})
        if fingerprint.width == old.width:
            fingerprint.column_names = fingerprint.column_names or old.column_names
        if fingerprint.index is None:
            fingerprint.index = old.index
        unchanged = dict(zip(old.column_hashes.tolist(), source.column_provenance, strict=True))
        changed = source.column_events | fit_events
        column_provenance = [unchanged.get(column, changed) for column in fingerprint.column_hashes.tolist()]
        if fingerprint.width < old.width and np.isin(fingerprint.column_hashes, old.column_hashes).all():
            column_provenance = extend_provenance(column_provenance, fit_events)
        return self.register(
            replace(source, fingerprint=fingerprint, column_provenance=column_provenance), output
        )


def _find_unmatched_columns(fingerprint: TableFingerprint, matches: list[TableMatch]) -> np.ndarray:
    columns = np.ones(fingerprint.width, bool)
    for match in matches:
        columns[match.new_columns] = False
    return columns


def _should_match_by_content(
    table: TrackedTable, fingerprint: TableFingerprint, matches: list[TableMatch]
) -> bool:
    """Return whether `fingerprint` should be matched against `table` by content.

    If `matches` is not empty, `table` must have column events and must not be from another partition.
    """
    if fingerprint.has_same_index(table.fingerprint):
        return False
    is_other_partition = table.row_provenance and not all(
        table.rows.has_overlap(match.source.rows) for match in matches
    )
    return not matches or bool(table.column_events and not is_other_partition)


def _compute_row_provenance(match: TableMatch, fingerprint: TableFingerprint) -> Provenance:
    """Return the row events that `fingerprint` inherits from `match.source`.

    A sampler's output also contains the original rows, so a `ResampleEvent` is inherited only if synthetic or
    duplicated rows were matched.
    """
    source, is_matched = match.source, match.is_matched
    splits = frozenset(event for event in source.row_provenance if not isinstance(event, ResampleEvent))
    inherited = splits if is_matched.all() else EMPTY_PROVENANCE
    if source.first_synthetic_id is None:
        return inherited
    has_synthetic_rows = (
        source.row_ids[match.source_rows[match.source_rows >= 0]] >= source.first_synthetic_id
    ).any()
    duplicate_fraction = 1 - len(np.unique(fingerprint.row_hashes[is_matched])) / is_matched.sum()
    return (
        inherited | (source.row_provenance - splits)
        if has_synthetic_rows or duplicate_fraction > (source.source_duplicate_fraction or 0) + 0.02
        else inherited
    )


def _compute_sample_key(data: Any) -> tuple:
    row_count = count_rows(data)
    return row_count, compute_fingerprint(take_rows(data, make_spaced_indices(row_count, 512))).key


def _estimate_bytes(table: TrackedTable) -> int:
    return int(table.fingerprint.cells.size) * (4 if table.fingerprint.is_dense else 8) + 12 * len(table)
