"""Assign each row to the training, validation or test partition."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from truefold.core.dataset import SampleMetadata
from truefold.core.errors import InputError
from truefold.splits.stratification import assign_partitions

PARTITIONS = "train", "validation", "test"
_MAX_SEEN_GROUP_FRACTION = 0.5  # of the test rows, whose group is in the training set
_MAX_TIME_OVERLAP_FRACTION = 0.2  # of the training rows, that fall in the test period
_MAX_MERGED_FRACTION = 0.1  # of the groups, that may be merged into one


def parse_fractions(sizes: Any) -> np.ndarray:
    """Return three fractions from "60,20,20" or numbers on any scale. Two values omit the validation set."""
    try:
        values = sizes.replace("%", "").replace("/", ",").split(",") if isinstance(sizes, str) else sizes
        fractions = np.array([float(value) for value in values])
    except (TypeError, ValueError):
        fractions = np.empty(0)
    fractions = np.insert(fractions, 1, 0) if len(fractions) == 2 else fractions
    if (
        len(fractions) != 3
        or not np.isfinite(fractions).all()
        or fractions[1] < 0
        or min(fractions[0], fractions[2]) <= 0
    ):
        raise InputError(
            f"sizes is {sizes!r}, but must be like 60,20,20, for training, validation and test. "
            "Only the second may be 0."
        )
    return fractions / fractions.sum()


def is_panel(metadata: SampleMetadata, fractions: np.ndarray) -> bool:
    """Return whether the groups overlap in time, so that a chronological split would divide them."""
    groups, time, fractions = metadata.groups, metadata.time, fractions[fractions > 0]
    if groups is None or time is None:
        return False
    by_time, last = _assign_rows_by_time(replace(metadata, groups=None), fractions), len(fractions) - 1
    if np.isin(groups[by_time == last], groups[by_time == 0]).mean() > _MAX_SEEN_GROUP_FRACTION:
        return True
    try:
        by_group = _assign_rows_by_time(metadata, fractions)
    except InputError:  # too many groups have the same start time
        return True
    return bool((time[by_group == 0] >= time[by_group == last].min()).mean() > _MAX_TIME_OVERLAP_FRACTION)


def assign_rows(metadata: SampleMetadata, fractions: np.ndarray, seed: int) -> np.ndarray:
    """Return each row's index into `PARTITIONS`."""
    used = np.flatnonzero(fractions)
    if metadata.time is not None:
        partitions = _assign_rows_by_time(metadata, fractions[used])
    else:
        partitions = _assign_rows_randomly(metadata, fractions[used], np.random.default_rng(seed))
    if len(empty := np.flatnonzero(np.bincount(partitions, minlength=len(used)) == 0)):
        unit = "rows" if metadata.groups is None else "groups"
        raise InputError(f"There are too few {unit} to fill the {PARTITIONS[used[empty[0]]]} set.")
    return used[partitions]


def _assign_rows_randomly(
    metadata: SampleMetadata, fractions: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    cluster_ids = metadata.families
    if cluster_ids is None or metadata.groups is not None:  # a duplicate cluster lies within one group
        return assign_partitions(metadata, fractions.tolist(), rng)
    # One row of each duplicate cluster is assigned, and the other rows inherit its partition.
    cluster_partitions = np.empty(cluster_ids.max() + 1, int)
    rows = metadata.representative_rows
    cluster_partitions[cluster_ids[rows]] = assign_partitions(metadata.take(rows), fractions.tolist(), rng)
    return cluster_partitions[cluster_ids]


def merge_linked_groups(metadata: SampleMetadata, links: np.ndarray | None) -> SampleMetadata:
    """Merge the groups whose rows share an id in `links`, since they may be aliases of one entity.

    If a connected component exceeds `_MAX_MERGED_FRACTION` of the groups, a crossed design is assumed and
    `metadata` is returned unchanged.
    """
    if (groups := metadata.groups) is None or links is None:
        return metadata
    first_rows = np.unique(links, return_index=True)[1][links]
    group_count = groups.max() + 1
    graph = sparse.coo_array((np.ones(len(groups)), (groups, groups[first_rows])), (group_count, group_count))
    components = connected_components(graph, directed=False)[1]
    if np.bincount(components).max() > _MAX_MERGED_FRACTION * group_count:
        return metadata
    return replace(metadata, groups=components[groups])


def _assign_rows_by_time(metadata: SampleMetadata, fractions: np.ndarray) -> np.ndarray:
    """Return the partition index of each row in a chronological split with the given `fractions`.

    Boundaries fall between distinct times. Each group is assigned to the partition of its earliest row.
    """
    assert metadata.time is not None
    time_index = np.unique(metadata.time, return_inverse=True)[1]
    if metadata.groups is not None:
        group_start = np.full(metadata.groups.max() + 1, metadata.size)
        np.minimum.at(group_start, metadata.groups, time_index)
        time_index = np.unique(group_start[metadata.groups], return_inverse=True)[1]
    cumulative_fractions = np.cumsum(np.bincount(time_index)) / metadata.size
    if len(cumulative_fractions) < len(fractions):
        raise InputError(f"There are too few distinct times to fill {len(fractions)} partitions.")
    boundaries, start = [], 0
    for partition, fraction in enumerate(np.cumsum(fractions)[:-1]):
        remaining_count = len(fractions) - partition - 1  # each needs at least one distinct time
        candidates = cumulative_fractions[start:-remaining_count]
        boundaries.append(start + int(np.abs(candidates - fraction).argmin()))
        start = boundaries[-1] + 1
    return np.searchsorted(boundaries, time_index)
