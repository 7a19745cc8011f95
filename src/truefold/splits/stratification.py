"""Assign rows to partitions of given fractions, stratified by class and without splitting groups."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from truefold.core.dataset import SampleMetadata
from truefold.core.errors import InputError
from truefold.core.formatting import format_count

_MAX_GREEDY_GROUPS = 500  # the remaining groups are small and many, so round-robin balances them


def assign_partitions(
    metadata: SampleMetadata, fractions: Sequence[float], rng: np.random.Generator
) -> np.ndarray:
    """Return the partition index of each row."""
    strata = np.zeros(metadata.size, int) if metadata.strata is None else metadata.strata
    if metadata.groups is None:
        _validate_unit_count(metadata.size, "row", len(fractions))
        return _assign_rows_round_robin(strata, fractions, rng)
    _, groups, sizes = np.unique(metadata.groups, return_inverse=True, return_counts=True)
    _validate_unit_count(len(sizes), "group", len(fractions))
    # Each group's fraction of each class, so that a rare class has the same weight as a common one.
    class_fractions = sparse.csr_array((1 / np.bincount(strata)[strata], (groups, strata)))
    priorities = class_fractions.max(axis=1).toarray().ravel() * rng.uniform(0.75, 1, len(sizes))
    large_groups, small_groups = np.split(np.argsort(-priorities), [_MAX_GREEDY_GROUPS])
    assignments = np.empty(len(sizes), int)
    loads = np.column_stack([class_fractions[large_groups].toarray(), sizes[large_groups] / metadata.size])
    assignments[large_groups] = _assign_groups_greedily(loads, np.asarray(fractions))
    if len(small_groups):
        main_class = np.ravel(class_fractions[small_groups].argmax(axis=1))
        assignments[small_groups] = _assign_rows_round_robin(
            main_class * (sizes.max() + 1) + sizes[small_groups], fractions, rng
        )
    return assignments[groups]


def _assign_rows_round_robin(
    strata: np.ndarray, fractions: Sequence[float], rng: np.random.Generator
) -> np.ndarray:
    """Shuffle the rows, sort them by stratum, and assign them by round-robin weighted by `fractions`."""
    size = len(strata)
    order = rng.permutation(size)
    order = order[np.argsort(strata[order], kind="stable")]
    schedules = [(np.arange(int(size * fraction) + 2) + 0.5) / fraction for fraction in fractions]
    partition_ids = np.repeat(np.arange(len(fractions)), [len(schedule) for schedule in schedules])
    assignments = np.empty(size, int)
    assignments[order] = partition_ids[np.argsort(np.concatenate(schedules), kind="stable")][:size]
    return assignments


def _assign_groups_greedily(loads: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Assign each row of `loads` greedily to the partition that minimizes the imbalance.

    Every partition receives at least one row.
    """
    partition_loads = np.zeros((len(fractions), loads.shape[1]))
    assignments = np.empty(len(loads), int)
    for index, load in enumerate(loads):
        cost = (partition_loads + load / 2) @ load / fractions
        is_empty = partition_loads[:, -1] == 0
        if is_empty.sum() >= len(loads) - index:
            cost[~is_empty] = np.inf
        assignments[index] = cost.argmin()
        partition_loads[assignments[index]] += load
    return assignments


def _validate_unit_count(unit_count: int, noun: str, partition_count: int) -> None:
    if unit_count < partition_count:
        raise InputError(f"{format_count(unit_count, noun)} cannot fill {partition_count} folds.")
