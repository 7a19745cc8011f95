"""Recover the data that the program split, and repeat its splits on the rows from before resampling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv, train_test_split

from truefold.checker.events import TrackedData
from truefold.tracing.recording import RecordedCall, TrainTestIndices
from truefold.tracing.replay.errors import ReplayUnsupportedError
from truefold.tracing.replay.lineage import ReplayData, ScoreLineage
from truefold.tracing.replay.pipeline import SEED, copy_with_seed, is_seed
from truefold.tracing.replay.random_oversampling import is_random_sampling
from truefold.tracing.replay.row_alignment import HashedTable, RecordedSplit, has_same_classes, stack_tables

_UNREPRODUCIBLE_SPLIT_MESSAGE = "the split of the resampled rows cannot be repeated on the original rows"


@dataclass(frozen=True)
class CVSplitSpec:
    """The `cv` and `groups` arguments of `cross_val_score`."""

    cv: Any
    groups: Any = None

    @property
    def is_splitter(self) -> bool:
        """Whether `cv` can split any rows, unlike a list of index pairs."""
        return self.cv is None or hasattr(self.cv, "split") or hasattr(self.cv, "__index__")

    def make_splits(self, model: Any, X: Any, y: Any) -> list[TrainTestIndices]:
        return [*check_cv(self.cv, y, classifier=is_classifier(model)).split(X, y, self.groups)]

    def to_reproducible_spec(self) -> "CVSplitSpec":
        if not self.is_splitter or self.groups is not None:
            raise ReplayUnsupportedError(_UNREPRODUCIBLE_SPLIT_MESSAGE)
        return replace(self, cv=copy_with_seed(self.cv))


@dataclass(frozen=True)
class HoldoutSplitSpec:
    """The options of a `train_test_split` call."""

    options: dict[str, Any]
    stratified: bool

    def make_splits(self, model: Any, X: Any, y: Any) -> list[TrainTestIndices]:
        strata = y if self.stratified else None
        return [tuple(train_test_split(np.arange(len(y)), stratify=strata, **self.options))]

    def to_reproducible_spec(self) -> "HoldoutSplitSpec":
        is_seeded = is_seed(self.options.get("random_state"))
        return self if is_seeded else replace(self, options=self.options | {"random_state": SEED})


def infer_split_spec(recorded_split: RecordedSplit, y: HashedTable) -> CVSplitSpec | HoldoutSplitSpec | None:
    """Return the specification of `recorded_split`, or None if it was stratified by anything but `y`."""
    options = dict(recorded_split.call.options)
    is_cv = recorded_split.call.name == "split"
    strata = options.pop("stratify", None)
    if is_cv and "Stratified" in type(recorded_split.call.estimator).__name__:
        strata = recorded_split.call.y
    if strata is not None and not has_same_classes(HashedTable(strata), y):
        return None
    return (
        CVSplitSpec(recorded_split.call.estimator, options.get("groups"))
        if is_cv
        else HoldoutSplitSpec(options, strata is not None)
    )


def _find_split_side(consumer: RecordedCall, recorded_split: RecordedSplit, row_count: int) -> int:
    """Return the partition of `recorded_split` (0 train, 1 test) that has the most rows of `consumer`."""
    row_ids = recorded_split.call.row_ids
    if row_ids is None or consumer.row_ids is None or len(row_ids) != row_count:
        raise ReplayUnsupportedError(_UNREPRODUCIBLE_SPLIT_MESSAGE)
    return int(
        np.argmax([np.isin(consumer.row_ids, row_ids[indices]).sum() for indices in recorded_split.indices])
    )


def find_consumer_rows(consumer: RecordedCall, recorded_splits: Sequence[RecordedSplit]) -> np.ndarray:
    """Return the indices of the rows of `consumer` in the input of the first split."""
    rows = np.arange(len(HashedTable(recorded_splits[0].call.X)))
    for recorded_split in recorded_splits:
        rows = rows[recorded_split.indices[_find_split_side(consumer, recorded_split, len(rows))]]
    return rows


@dataclass(frozen=True)
class SplitPath:
    """The splits that lead from a sampler's output to one partition, with the side taken at each."""

    steps: list[tuple[RecordedSplit, int, CVSplitSpec | HoldoutSplitSpec]]
    rows: np.ndarray  # Indices into the sampler's output, valid if the program did not shuffle it.

    @classmethod
    def from_splits(
        cls, consumer: RecordedCall, recorded_splits: Sequence[RecordedSplit], y: HashedTable
    ) -> "SplitPath":
        steps, rows = [], np.arange(len(y))
        for recorded_split in recorded_splits:
            call, side = recorded_split.call, _find_split_side(consumer, recorded_split, len(rows))
            # If the program shuffled the output, only the split's own copy of the target is in order.
            targets = [HashedTable(target) for target in (call.y, *call.arrays[1:]) if target is not None]
            specs = (
                infer_split_spec(recorded_split, target)
                for target in (y.take_rows(rows), *targets)
                if target.width == y.width
            )
            if not (split_spec := next(filter(None, specs), None)):
                raise ReplayUnsupportedError(_UNREPRODUCIBLE_SPLIT_MESSAGE)
            steps.append((recorded_split, side, split_spec.to_reproducible_spec()))
            rows = rows[recorded_split.indices[side]]
        return cls(steps, rows)

    def swap_last_side(self) -> "SplitPath":
        *earlier_steps, (recorded_split, side, split_spec) = self.steps
        return replace(self, steps=[*earlier_steps, (recorded_split, 1 - side, split_spec)])

    def select_rows(self, X: HashedTable, y: HashedTable, model: Any) -> np.ndarray:
        """Return the indices that the same splits and sides select from `X` and `y`."""
        rows = np.arange(len(y))
        for recorded_split, side, split_spec in self.steps:
            splits = split_spec.make_splits(model, X.take_rows(rows).data, y.take_rows(rows).data)
            rows = rows[splits[recorded_split.fold_index][side]]
        return rows


def restore_split_input(
    recorded_split: RecordedSplit,
    replay_data: ReplayData,
    rows: np.ndarray,
    lineage: ScoreLineage,
    start_call: RecordedCall | None = None,
    *candidates: ReplayData,
) -> ReplayData | None:
    """Return the raw input of `recorded_split` if `replay_data` equals those `rows` of it, or else None."""
    arrays = [
        HashedTable(array)
        for array in recorded_split.call.arrays or (recorded_split.call.X, recorded_split.call.y)
        if array is not None
    ]
    raw_tables = (
        lineage.resolve_raw_data(ReplayData(array, array), recorded_split.call, [], start_call).X
        for array in arrays
    )
    X = _find_source_table(replay_data.X, rows, *(candidate.X for candidate in candidates), *raw_tables)
    y = _find_source_table(replay_data.y, rows, *(candidate.y for candidate in candidates), *arrays)
    return None if X is None or y is None else replace(replay_data, X=X, y=y)


def exclude_test_rows(
    test: ReplayData, train: ReplayData, recorded_split: RecordedSplit | None, lineage: ScoreLineage
) -> ReplayData:
    """Return the training data without the rows of `test`, for a model that was fitted on test rows."""
    if (
        recorded_split
        and (row_ids := recorded_split.call.row_ids) is not None
        and np.isin(*(row_ids[indices] for indices in recorded_split.indices)).any()
    ):
        raise ReplayUnsupportedError("the training and test sets contain duplicates of the same rows")
    if recorded_split and (
        full_data := restore_split_input(
            recorded_split, test, recorded_split.indices[1], lineage, None, train
        )
    ):
        return replace(
            train,
            X=full_data.X.take_rows(recorded_split.indices[0]),
            y=full_data.y.take_rows(recorded_split.indices[0]),
        )
    is_test_row = np.isin(train.X.hash_rows(), test.X.hash_rows())
    if is_test_row.all() or not is_test_row.any():
        raise ReplayUnsupportedError("the training rows could not be identified")
    return replace(
        train,
        X=train.X.take_rows(np.flatnonzero(~is_test_row)),
        y=train.y.take_rows(np.flatnonzero(~is_test_row)),
    )


def _find_source_table(subset: HashedTable, rows: np.ndarray, *tables: HashedTable) -> HashedTable | None:
    """Return the matching columns of the first of `tables` whose `rows` equal `subset`."""
    expected_keys = subset.hash_columns()
    for table in tables:
        if rows.max() < len(table) and {*expected_keys} <= {*(keys := table.hash_columns(rows))}:
            return table if keys == expected_keys else table.take_columns([*map(keys.index, expected_keys)])
    return None


def merge_partitions(
    train: ReplayData, test: ReplayData, recorded_split: RecordedSplit | None
) -> tuple[ReplayData, TrainTestIndices, RecordedSplit | None]:
    """Concatenate `train` and `test`, and return (data, train and test indices, split).

    If `recorded_split` produced exactly these partitions, the rows are restored to its input order.
    Otherwise, the returned split is None.
    """
    X, y, train_size = stack_tables(train.X, test.X), stack_tables(train.y, test.y), len(train.X)
    merged = ReplayData(X, y, train.steps, (*train.fit_calls, *test.fit_calls))
    if recorded_split and [*map(len, recorded_split.indices)] == [train_size, len(test.X)]:
        indices = np.concatenate(recorded_split.indices)
        order = np.argsort(indices)
        if indices.max() + 1 == len(X):
            return (
                replace(merged, X=X.take_rows(order), y=y.take_rows(order)),
                recorded_split.indices,
                recorded_split,
            )
    return merged, (np.arange(train_size), np.arange(train_size, len(X))), None


def restore_original_data(
    lineage: ScoreLineage,
    replay_data: ReplayData,
    partition: TrackedData,
    consumer: RecordedCall,
    samplers: list[RecordedCall],
    full_data: ReplayData | None = None,
) -> tuple[ReplayData, SplitPath]:
    """Return the data before `samplers`, and the splits that lead from their output to `partition`."""
    *earlier_samplers, last_sampler = samplers
    recorded_splits = list_splits_after(lineage, partition, last_sampler)
    if is_random_sampling(last_sampler):  # The concatenated table is first recorded at the next split.
        if recorded_splits:
            full_data = full_data or restore_split_input(
                recorded_splits[0],
                replay_data,
                find_consumer_rows(consumer, recorded_splits),
                lineage,
                last_sampler,
            )
            if full_data is None:
                raise ReplayUnsupportedError("the data was modified manually after the split")
            replay_data = replace(replay_data, X=full_data.X, y=full_data.y)
        split_path = SplitPath.from_splits(consumer, recorded_splits, replay_data.y)
    else:
        split_path = SplitPath.from_splits(consumer, recorded_splits, HashedTable(last_sampler.output[1]))
    sampler_input = lineage.invert_sampler(last_sampler, replay_data, split_path.rows)
    return lineage.resolve_raw_data(sampler_input, last_sampler, earlier_samplers), split_path


def list_splits_after(lineage: ScoreLineage, data: TrackedData, sampler: RecordedCall) -> list[RecordedSplit]:
    return [
        recorded_split
        for recorded_split in lineage.list_splits(data)
        if lineage.is_call_after(recorded_split.call, sampler)
    ]


def require_shuffled_classes(y: HashedTable, splits: list[TrainTestIndices]) -> None:
    """Raise if `y` is sorted by class and a test set is contiguous.

    The program may have shuffled the resampled rows, but that does not shuffle the original rows.
    """
    keys = y.hash_rows()
    is_sorted = np.count_nonzero(np.diff(keys)) < 2 * len(np.unique(keys)) < len(keys) / 2
    if is_sorted and any(np.ptp(test) + 1 == len(test) > 1 for _, test in splits):
        raise ReplayUnsupportedError(
            "the original rows are sorted by class, and the split does not shuffle them"
        )
