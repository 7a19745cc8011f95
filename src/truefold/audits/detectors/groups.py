"""Find columns, and parts of codes, that identify groups such as patients or devices.

A group id differs from an ordinary category in one of two ways: the rows of a group share their target and
other features that identify it, or the same set of measurements is taken once for each group (panel data).
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from truefold.audits.context import (
    AuditContext,
    FeatureType,
    TableSample,
    compute_correlation_ratio,
    sample_whole_clusters,
)
from truefold.io.column_inference import has_entity_name, join_code_parts, split_code_parts
from truefold.splits.base import encode_groups

_MIN_GROUPS = 8
_MIN_NUMERIC_GROUPS = 18  # does not apply if the rows of each value are contiguous
_MIN_DISTINCT_CODES = 30
_MAX_CODE_PARTS = 6
_MAX_NUMERIC_COLUMNS = 60
_CONTIGUITY_SAMPLE_SIZE = 5_000
_MAX_SAMPLE_ROWS = 8_000
_MAX_FEATURES = 40
_TREND_BIN_COUNT = 6
_SHARED_RATIO, _CONSTANT_RATIO = 0.5, 0.95  # between-group fractions of a feature's variance
_MIN_TARGET_RATIO = 0.08
_MAX_SMALL_GROUP_SIZE = 12


class GroupKey(NamedTuple):
    """A candidate group id: a column, or a substring of a code column, with repeated values."""

    name: Any
    part: str  # the PART of --groups COLUMN:PART; empty for the whole column
    values: pd.Series  # for every row of the dataset
    groups: np.ndarray
    sizes: np.ndarray  # of the groups, excluding duplicate rows
    is_numeric: bool
    is_code: bool  # the values contain digits, unlike typical category names

    def to_group_ids(self) -> np.ndarray:
        """Return the group id of each row, encoded as `--groups` does so that the folds are identical.

        The encoding sorts the values, so it is computed only on demand.
        """
        return assign_singleton_groups(encode_groups(self.values))


def iter_group_keys(context: AuditContext) -> Iterator[GroupKey]:
    """Yield the keys that have enough groups, enough repeated values and no dominant group."""
    for name, part, values in _iter_repeating_columns(context):
        groups = assign_singleton_groups(pd.factorize(values)[0])
        sizes = np.bincount(groups[context.rows])
        sizes = sizes[sizes > 0]
        has_repeats = sizes[sizes > 1].sum() >= 0.3 * sizes.sum()
        is_dispersed = len(sizes) >= _MIN_GROUPS and sizes.max() <= 0.25 * sizes.sum()
        if has_repeats and is_dispersed and values.isna().mean() <= 0.2:
            is_numeric = not part and context.column_types.types[name] == FeatureType.NUMERIC
            is_code = values.dropna().head(200).astype(str).str.contains(r"\d").mean() > 0.9
            yield GroupKey(name, part, values, groups, sizes, is_numeric, is_code)


def assign_singleton_groups(groups: np.ndarray) -> np.ndarray:
    """Assign each row with a missing group (a negative id) to a new group of its own."""
    return np.where(groups < 0, groups.max() + np.cumsum(groups < 0), groups)


def is_contiguous(values: np.ndarray | ExtensionArray) -> bool:
    """Return whether equal `values` form contiguous runs, within a tolerance."""
    head = pd.factorize(values[:_CONTIGUITY_SAMPLE_SIZE])[0]
    return np.count_nonzero(np.diff(head)) <= 1.2 * head.max()


def _iter_repeating_columns(context: AuditContext) -> Iterator[tuple[Any, str, pd.Series]]:
    """Yield (name, code part, values) for each discrete column or code part that may be a group id."""
    sample, numeric_count = context.full_sample, 0
    is_integer = (np.nan_to_num(sample.values[:200]) % 1 == 0).all(axis=0)
    for column_index in np.flatnonzero(is_integer & (sample.types != FeatureType.DATE)):
        name, sampled_values = sample.names[column_index], sample.values[:, column_index]
        cardinality = len(pd.unique(sampled_values))
        if name in context.allowed_columns or cardinality < _MIN_GROUPS:
            continue
        values = context.table[name]
        if sample.types[column_index] == FeatureType.NUMERIC:
            if numeric_count < _MAX_NUMERIC_COLUMNS and _is_plausible_group_id(name, values, sampled_values):
                numeric_count += 1
                yield name, "", values
        elif name not in context.column_types.id_columns:
            yield name, "", values.map(str, na_action="ignore") if values.dtype == object else values
        if context.column_types.types[name] == FeatureType.CATEGORICAL and cardinality >= _MIN_DISTINCT_CODES:
            yield from (
                (name, *code_part) for code_part in _iter_identifier_segments(values, sample.table[name])
            )


def _is_plausible_group_id(name: Any, values: pd.Series, sampled_values: np.ndarray) -> bool:
    """Return whether the integer column `name` may be a group id.

    Ids have roughly uniform frequencies, whereas counts and ages have a peaked distribution.
    """
    if has_entity_name(name) or is_contiguous(values.array):
        return True
    _, sizes = np.unique(sampled_values[~np.isnan(sampled_values)], return_counts=True)
    if len(sizes) < _MIN_NUMERIC_GROUPS:
        return False
    tercile_means = [tercile.mean() for tercile in np.array_split(sizes, 3)]
    return bool(max(tercile_means) < 1.6 * min(tercile_means))


def _iter_identifier_segments(
    values: pd.Series, sampled_values: pd.Series
) -> Iterator[tuple[str, pd.Series]]:
    """Yield (part, values) for each non-constant part of a code, and for each prefix of several parts."""
    sampled_parts = split_code_parts(sampled_values.iloc[:2_000])
    varying_parts = [
        index for index in sampled_parts.columns[:_MAX_CODE_PARTS] if sampled_parts[index].nunique() > 1
    ]
    if len(varying_parts) < 2 or sampled_parts[varying_parts[1]].isna().mean() > 0.1:
        return
    parts = split_code_parts(values)
    spans = {(index, index) for index in varying_parts} | {
        (varying_parts[0], index) for index in varying_parts[:-1]
    }
    for first, last in sorted(spans, key=lambda span: (span[1] - span[0], span)):
        yield str(first) if first == last else f"{first}-{last}", join_code_parts(parts, first, last)


class ScoredGroupKey(NamedTuple):
    key: GroupKey
    evidence_score: float


def iter_scored_group_keys(context: AuditContext) -> Iterator[ScoredGroupKey]:
    for key in iter_group_keys(context):
        if score := _score_group_key(context, key):
            yield ScoredGroupKey(key, score)


def _score_group_key(context: AuditContext, key: GroupKey) -> float:
    """Return the strength of the evidence that `key` is a group id, or 0 for an ordinary category."""
    sample = _sample_complete_groups(context, key.groups)
    group_ids = np.unique(key.groups[sample.rows], return_inverse=True)[1]
    is_named = not key.part and has_entity_name(key.name)
    sample = sample.drop_columns(name for name in context.column_types.id_columns if name != key.name)
    other_indices = [
        index
        for index in sample.select_top_columns(_MAX_FEATURES, -np.inf)
        if sample.names[index] != key.name
    ]
    is_panel = _has_panel_structure(sample, group_ids, other_indices) and (
        is_named or not key.is_numeric or is_contiguous(key.groups)
    )
    target_ratio = compute_correlation_ratio(group_ids, sample.centered_target)
    chance_ratio = 5 * np.sqrt(2 * group_ids.max()) / max(len(group_ids) - group_ids.max(), 1)
    # In a panel, the occasion can explain so much of the target that the group's fraction is small.
    if not (is_panel or is_named) and target_ratio < max(_MIN_TARGET_RATIO, chance_ratio):
        return 0
    # A trend along a numeric key is an effect of its magnitude, not of group identity.
    key_values = sample.get_column(key.name) if key.is_numeric and not (is_named or is_panel) else None
    feature_ratios = np.array(
        [
            _compute_detrended_ratio(group_ids, ranks[:, None], key_values)
            for ranks in sample.compute_centered_ranks(other_indices).T
        ]
    )
    evidence_count = np.count_nonzero(feature_ratios > _SHARED_RATIO) + np.count_nonzero(
        feature_ratios > _CONSTANT_RATIO
    )
    if (
        key_values is not None
        and _compute_detrended_ratio(group_ids, sample.centered_target, key_values) < _MIN_TARGET_RATIO
        and evidence_count < 2
    ):
        return 0
    mean_ratio = feature_ratios.mean() if len(feature_ratios) else 0
    is_identifiable = bool(evidence_count >= 2 or mean_ratio > 0.3)
    if (
        is_panel
        or is_named
        or _has_group_size_pattern(
            key, is_identifiable=is_identifiable, determines_target=target_ratio > _CONSTANT_RATIO
        )
    ):
        return max(target_ratio, _MIN_TARGET_RATIO) + mean_ratio + is_named / 2
    return 0


def _has_group_size_pattern(key: GroupKey, *, is_identifiable: bool, determines_target: bool) -> bool:
    """Return whether the number and sizes of the groups of `key` are consistent with a group id.

    Few or imbalanced groups require more evidence.
    """
    group_count = len(key.sizes)
    is_balanced = np.quantile(key.sizes, 0.95) <= 3 * np.median(key.sizes)
    if group_count < 20:
        return is_balanced and key.is_code and (is_identifiable or determines_target)
    if is_balanced and (is_identifiable or determines_target):
        return True
    return group_count >= (40 if is_balanced else 50) and (
        is_identifiable or key.is_code or key.sizes.mean() <= _MAX_SMALL_GROUP_SIZE
    )


def _has_panel_structure(sample: TableSample, group_ids: np.ndarray, other_indices: list[int]) -> bool:
    """Return whether a column of `other_indices` is the time index of a panel over `group_ids`.

    Such a column has low cardinality, and its values are nearly always unique within a group.
    """
    sizes = np.bincount(group_ids)
    if np.median(sizes) < 3:
        return False
    for column_index in other_indices:
        occasions = pd.factorize(sample.values[:, column_index], use_na_sentinel=False)[0]
        occasion_count = occasions.max() + 1
        if occasion_count > 1.5 * np.median(sizes):
            continue
        if len(pd.unique(group_ids * occasion_count + occasions)) >= 0.98 * len(group_ids):
            return True
    return False


def _compute_detrended_ratio(
    group_ids: np.ndarray, centered: np.ndarray, key_values: np.ndarray | None
) -> float:
    """Return the between-group fraction of variance, after removing any trend along `key_values`."""
    if key_values is None:
        return compute_correlation_ratio(group_ids, centered)
    bins = np.searchsorted(
        np.nanquantile(key_values, np.arange(1, _TREND_BIN_COUNT) / _TREND_BIN_COUNT), key_values
    )
    trend = np.column_stack([np.bincount(bins, column)[bins] for column in centered.T])
    residuals = centered - trend / np.bincount(bins)[bins, None]
    return (
        compute_correlation_ratio(group_ids, residuals)
        if np.square(residuals).sum() > 0.02 * np.square(centered).sum()
        else 0
    )


def _sample_complete_groups(context: AuditContext, groups: np.ndarray) -> TableSample:
    """Return `context.full_sample`, or a sample of whole groups if it has too few rows of each group."""
    sample = context.full_sample
    if len(sample.rows) == len(context.rows) or groups.max() < len(sample.rows) / 4:
        return sample
    size = min(_MAX_SAMPLE_ROWS, len(sample.rows))
    return context.make_sample(sample_whole_clusters(context.rows, groups, size, context.seed))
