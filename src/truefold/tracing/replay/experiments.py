"""Build the leakage-free experiment for a score: raw data, a pipeline of all steps, and the splits."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from truefold.checker.events import ScoreEvent, TrackedData
from truefold.tracing.recording import RecordedCall, Recording, TrainTestIndices
from truefold.tracing.replay.errors import ReplayUnsupportedError
from truefold.tracing.replay.lineage import ReplayData, ScoreLineage
from truefold.tracing.replay.pipeline import build_replay_model
from truefold.tracing.replay.random_oversampling import is_random_sampling
from truefold.tracing.replay.row_alignment import HashedTable, is_compatible_target
from truefold.tracing.replay.splitting import (
    CVSplitSpec,
    HoldoutSplitSpec,
    exclude_test_rows,
    infer_split_spec,
    list_splits_after,
    merge_partitions,
    require_shuffled_classes,
    restore_original_data,
)

_IGNORED_FIT_PARAMS = {"verbose", "eval_set", "eval_metric", "eval_names", "groups"}


@dataclass(frozen=True)
class ReplayExperiment:
    """An unfitted `model` that contains every step, with the raw `data` and the `splits` to score it on."""

    model: Any
    data: ReplayData
    splits: list[TrainTestIndices]
    splitting: CVSplitSpec | HoldoutSplitSpec | None  # None if the program split its rows manually.
    is_training_subset: bool = False  # Whether the rows are one side of an earlier split.

    def __post_init__(self) -> None:
        X, y = self.data.X, self.data.y
        if y.width == 1 and not X.is_sparse and y.hash_columns()[0] in X.hash_columns():
            raise ReplayUnsupportedError("the target is among the input columns of the preprocessing steps")
        for fit_call in self.data.fit_calls:
            if fit_call.estimator is not None:
                _validate_fit_params(fit_call.options)
                if (
                    fit_call.y is not None
                    and not self.data.is_resampled
                    and not is_compatible_target(HashedTable(fit_call.y), y)
                ):
                    raise ReplayUnsupportedError(
                        f"{type(fit_call.estimator).__name__} was fitted on a different target"
                    )


def build_cv_experiment(
    recording: Recording, call: RecordedCall, partitions: tuple[TrackedData, TrackedData], model: Any
) -> ReplayExperiment:
    """Return the experiment for a cross-validation or search `call`."""
    _validate_fit_params(call.options.get("params") or (call.options if call.name == "fit" else {}))
    lineage = ScoreLineage(recording, *partitions)
    raw_data = ReplayData(HashedTable(call.X), _make_target_table(call.y))
    samplers = lineage.list_samplers(partitions[0], call)
    if samplers:
        raw_data, split_path = restore_original_data(
            lineage, lineage.resolve_raw_data(raw_data, call, [], samplers[-1]), partitions[0], call, samplers
        )
        selected_rows = split_path.select_rows(raw_data.X, raw_data.y, model)
        raw_data = replace(
            raw_data, X=raw_data.X.take_rows(selected_rows), y=raw_data.y.take_rows(selected_rows)
        )
    else:
        raw_data = lineage.resolve_raw_data(raw_data, call, [])
    cv = call.estimator.cv if call.name == "fit" else call.options.get("cv")
    folds = CVSplitSpec(cv, call.options.get("groups"))
    model = build_replay_model(raw_data.steps, model)
    splits = call.splits
    if samplers:
        folds = folds.to_reproducible_spec()
    # Use the recorded folds if all were stored, because an unseeded splitter would give different ones.
    regenerated_splits = folds.make_splits(model, raw_data.X.data, raw_data.y.data)
    splits = regenerated_splits if samplers or len(regenerated_splits) > len(splits) else splits
    if not splits:
        raise ReplayUnsupportedError("the folds were not recorded")
    if samplers:
        require_shuffled_classes(raw_data.y, splits)
    return ReplayExperiment(
        model, raw_data, splits, folds, is_training_subset=bool(lineage.list_splits(partitions[0]))
    )


def build_holdout_experiment(recording: Recording, score: ScoreEvent, model: Any) -> ReplayExperiment:
    """Return the experiment for a `score` on one test set."""
    score_call, fit_call = recording.call_by_event[score], recording.call_by_event[score.fit]
    predict_call = score_call.predicted_by or score_call
    if fit_call.name == "partial_fit" or getattr(fit_call.estimator, "warm_start", False):
        raise ReplayUnsupportedError("the model was fitted incrementally (partial_fit or warm_start)")
    _validate_fit_params(fit_call.options)
    lineage = ScoreLineage(recording, score.fit.data, score.data)
    recorded_split = next(reversed(lineage.list_splits(score.data)), None)
    train = ReplayData(HashedTable(fit_call.X), _make_target_table(fit_call.y))
    test = ReplayData(HashedTable(predict_call.X), _make_target_table(score_call.y))
    if len(test.X) != len(test.y):
        raise ReplayUnsupportedError("the predictions were modified manually")
    pre_split_samplers = lineage.list_samplers(
        score.data, recorded_split.call if recorded_split else predict_call
    )
    post_split_samplers = [
        sampler
        for sampler in lineage.list_samplers(score.fit.data, fit_call, recorded_split and recorded_split.call)
        if sampler not in pre_split_samplers
    ]
    start_call = pre_split_samplers[-1] if pre_split_samplers else None
    train = lineage.resolve_raw_data(train, fit_call, post_split_samplers, start_call)
    test = lineage.resolve_raw_data(test, predict_call, [], start_call)
    _require_same_steps(train, test)
    if pre_split_samplers:
        combined, _, combined_split = merge_partitions(train, test, recorded_split)
        full_data = (
            combined
            if [combined_split] == list_splits_after(lineage, score.data, pre_split_samplers[-1])
            else None
        )
        raw_data, train_path = restore_original_data(
            lineage, train, score.fit.data, [*post_split_samplers, fit_call][0], pre_split_samplers, full_data
        )
        raw_test_data, test_path = restore_original_data(
            lineage, test, score.data, predict_call, pre_split_samplers, full_data
        )
        model = build_replay_model(raw_data.steps, model)
        raw_data = replace(raw_data, fit_calls=(*raw_data.fit_calls, *raw_test_data.fit_calls))
        if not train_path.steps and test_path.steps:  # The model was fitted on all rows.
            train_path = test_path.swap_last_side()
        train_rows, test_rows = (
            split_path.select_rows(raw_data.X, raw_data.y, model) for split_path in (train_path, test_path)
        )
        if not len(train_rows := train_rows[~np.isin(train_rows, test_rows)]):
            raise ReplayUnsupportedError("the training rows could not be identified")
        require_shuffled_classes(raw_data.y, [(train_rows, test_rows)])
        sides = [[side for _, side, _ in split_path.steps] for split_path in (train_path, test_path)]
        return ReplayExperiment(
            model, raw_data, [(train_rows, test_rows)], test_path.steps[0][2] if sides == [[0], [1]] else None
        )
    if not score.is_held_out:
        train = exclude_test_rows(test, train, recorded_split, lineage)
    raw_data, pair, recorded_split = merge_partitions(train, test, recorded_split)
    return ReplayExperiment(
        build_replay_model(raw_data.steps, model),
        raw_data,
        [pair],
        recorded_split and infer_split_spec(recorded_split, raw_data.y),
    )


def _make_target_table(y: Any) -> HashedTable:
    if y is None:
        raise ReplayUnsupportedError("the target was not recorded")
    return HashedTable(y)


def _validate_fit_params(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None and name not in _IGNORED_FIT_PARAMS:
            raise ReplayUnsupportedError(f"the fit parameter {name} is not supported")


def _require_same_steps(train: ReplayData, test: ReplayData) -> None:
    """Raise unless `train` and `test` come from the same raw columns through the same types of step."""
    step_types = [
        {
            (call.name, "") if call.estimator is None else type(call.estimator)
            for call in partition.fit_calls
            if call.name != "fit_resample" and not is_random_sampling(call)
        }
        for partition in (train, test)
    ]
    has_column_names = train.X.has_column_names and test.X.has_column_names and train.X.width > 1
    if (
        step_types[0] != step_types[1]
        or train.X.width != test.X.width
        or (has_column_names and train.X.labels != test.X.labels)
    ):
        raise ReplayUnsupportedError("the training and test sets were preprocessed by different steps")


class ValidationProtocol(Enum):
    """How the program computed one score from its splits."""

    HOLDOUT = auto()
    FOLDS = auto()  # The mean of the fold scores.
    POOLED = auto()  # One score of the predictions of all folds.
    SEARCH = auto()  # A search's best score, where the selected model is tested later.
    NESTED = auto()  # A search's best score, where it is reported as the final result.
