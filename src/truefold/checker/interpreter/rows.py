"""Symbolic row sets, identified by their source and the partitions applied to it."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

TRAIN, TEST = "train", "test"
_MAX_SUBSETS = 16  # with `_MAX_PARTITIONS`, bounds the time to compare two row sets
_MAX_PARTITIONS = 32


class LoadedSource:
    """The source of rows that were loaded as data, as opposed to literals or unknown values."""


class SliceBounds(NamedTuple):
    """One side of a positional split. Each bound is a number, None, or UNKNOWN_NAME."""

    start: Hashable
    stop: Hashable


class ComplementSide(NamedTuple):
    """The rows that are not in `side`."""

    side: Hashable


class PartitionSide(NamedTuple):
    """One side of a partition. Different sides with the same `split_id` are disjoint."""

    split_id: Hashable
    side: Hashable
    is_split: bool = True  # False for a filter by value, which is rarely a train-test split
    by_value: bool = False  # if True, `split_id` is the column that the condition tests

    def get_complement(self) -> "PartitionSide":
        side = {TRAIN: TEST, TEST: TRAIN}.get(self.side) if isinstance(self.side, str) else None
        return self._replace(
            side=side
            or (self.side.side if isinstance(self.side, ComplementSide) else ComplementSide(self.side))
        )


class SourceSubset(NamedTuple):
    """The rows of `source` that are in all of `partitions`."""

    source: object
    partitions: tuple[PartitionSide, ...] = ()

    def has_overlap(self, other: "SourceSubset") -> bool:
        if self.source is not other.source:
            return False
        sides = {partition.split_id: partition.side for partition in self.partitions}
        return all(
            _has_side_overlap(sides.get(partition.split_id, partition.side), partition.side)
            for partition in other.partitions
        )

    def apply_partition(self, partition: PartitionSide) -> "SourceSubset":
        if partition in self.partitions or (
            len(self.partitions) >= _MAX_PARTITIONS and not partition.is_split
        ):
            return self
        return SourceSubset(self.source, (*self.partitions[-_MAX_PARTITIONS:], partition))


def _has_side_overlap(side: Hashable, other: Hashable) -> bool:
    """Return whether `side` and `other` overlap. Sides that cannot be compared are assumed disjoint."""
    if side == other:
        return True
    if not (isinstance(side, SliceBounds) and isinstance(other, SliceBounds)):
        return False
    if (not side.start and not other.start) or (side.stop is None and other.stop is None):
        return True
    return _is_start_within_slice(side, other) or _is_start_within_slice(other, side)


def _is_start_within_slice(bounds: SliceBounds, other: SliceBounds) -> bool:
    start, low, high = bounds.start, other.start or 0, other.stop
    if not (isinstance(start, int) and isinstance(low, int) and isinstance(high, int)):
        return False
    return 0 <= low <= start < high


@dataclass(frozen=True)
class SymbolicRows:
    """A union of subsets, in concatenation order."""

    subsets: tuple[SourceSubset, ...]

    @staticmethod
    def create_source(source: "LoadedSource | None" = None) -> "SymbolicRows":
        return SymbolicRows((SourceSubset(source or object()),))

    @staticmethod
    def union_rows(row_sets: Iterable["SymbolicRows"]) -> "SymbolicRows":
        subsets = tuple(dict.fromkeys(subset for rows in row_sets for subset in rows.subsets))
        return SymbolicRows(subsets) if len(subsets) <= _MAX_SUBSETS else SymbolicRows.create_source()

    def has_overlap(self, other: "SymbolicRows") -> bool:
        return any(
            subset.has_overlap(other_subset) for subset in self.subsets for other_subset in other.subsets
        )

    def is_subset(self, other: "SymbolicRows") -> bool:
        return all(
            any(
                subset.source is other_subset.source and {*other_subset.partitions} <= {*subset.partitions}
                for other_subset in other.subsets
            )
            for subset in self.subsets
        )

    def apply_partitions(self, *partitions: PartitionSide) -> "SymbolicRows":
        subsets = self.subsets
        for partition in partitions:
            subsets = tuple(subset.apply_partition(partition) for subset in subsets)
        return SymbolicRows(subsets)

    def select_by_index(self, index: "SymbolicRows") -> "SymbolicRows":
        """Return the rows that `index` selects, by applying the partitions of `index` to these rows."""
        if not index.partitions:
            # The rows are unknown. Assume that equal indices select equal rows, and others disjoint rows.
            partition = PartitionSide(self.make_split_id("index"), index.sources, is_split=False)
            return self if index.sources <= self.sources else self.apply_partitions(partition)
        if index.sources <= self.sources:
            return SymbolicRows.union_rows(
                SymbolicRows(
                    tuple(subset for subset in self.subsets if subset.has_overlap(index_subset))
                    or self.subsets
                ).apply_partitions(*index_subset.partitions)
                for index_subset in index.subsets
            )
        return SymbolicRows.union_rows(
            self.apply_partitions(*index_subset.partitions) for index_subset in index.subsets
        )

    def select_source(self, index: int) -> "SymbolicRows":
        """Return the rows of the first (`index` 0) or last (-1) source in a concatenation."""
        return SymbolicRows(
            tuple(subset for subset in self.subsets if subset.source is self.subsets[index].source)
        )

    def make_split_id(self, split_key: Hashable) -> Hashable:
        """Return `split_key` with the count of earlier such splits, so that X and y get the same id."""
        return split_key, max(
            sum(_get_split_key(partition.split_id) == split_key for partition in subset.partitions)
            for subset in self.subsets
        )

    @property
    def sources(self) -> frozenset[object]:
        return frozenset(subset.source for subset in self.subsets)

    @property
    def is_dataset(self) -> bool:
        return any(subset.partitions or isinstance(subset.source, LoadedSource) for subset in self.subsets)

    @property
    def partitions(self) -> set[PartitionSide]:
        return {partition for subset in self.subsets for partition in subset.partitions}

    @property
    def is_test_side(self) -> bool:
        """Whether these rows are on the test side of their last split."""
        sides = [
            [partition.side for partition in subset.partitions if partition.is_split][-1:]
            for subset in self.subsets
        ]
        return all(
            last_side
            and (last_side[0] == TEST or (isinstance(last_side[0], SliceBounds) and last_side[0].start))
            for last_side in sides
        )


def _get_split_key(split_id: Hashable) -> Hashable:
    return split_id[0] if isinstance(split_id, tuple) else None
