"""Resolve a model's input back to raw data, through the recorded transformers and samplers."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer

from truefold.checker.events import Event, PreprocessingEvent, ResampleEvent, SplitEvent, TrackedData
from truefold.estimators.libraries import is_resampler
from truefold.tracing.recording import RecordedCall, Recording
from truefold.tracing.replay.column_graph import (
    ColumnResolver,
    TransformNode,
    compile_graph,
    iter_nodes,
    match_keys,
)
from truefold.tracing.replay.column_usage import StepApplication, iter_step_applications
from truefold.tracing.replay.errors import ReplayUnsupportedError
from truefold.tracing.replay.oversampled import Oversampled
from truefold.tracing.replay.random_oversampling import invert_oversampling, is_random_sampling
from truefold.tracing.replay.row_alignment import HashedTable, RecordedSplit, RowHints, find_first_indices


@dataclass(frozen=True)
class ReplayData:
    """Data, and the steps that transform it into the model's input."""

    X: HashedTable
    y: HashedTable
    steps: tuple[Any, ...] = ()
    fit_calls: tuple[RecordedCall, ...] = ()  # The recorded fits that `steps` replaces.

    @property
    def is_resampled(self) -> bool:
        return any(is_resampler(step) or isinstance(step, Oversampled) for step in self.steps)


class ScoreLineage:
    """Resolves the training and test data of one score back to raw data."""

    def __init__(self, recording: Recording, train: TrackedData, test: TrackedData) -> None:
        self._recording, self._train, self._test = recording, train, test
        self._call_indices = {call: index for index, call in enumerate(recording.calls)}

    def list_splits(self, data: TrackedData) -> list[RecordedSplit]:
        """Return the splits that user code applied to `data`, in execution order."""
        trace, call_by_event = self._recording.trace, self._recording.call_by_event
        recorded_splits = []
        for split in sorted(data.get_events(SplitEvent), key=trace.get_index):
            if (call := call_by_event.get(split)) and call.name in ("train_test_split", "split"):
                fold_index = [
                    event for event in trace.get_events(SplitEvent) if call_by_event.get(event) is call
                ].index(split)
                recorded_splits += [RecordedSplit(call, fold_index)] if fold_index < len(call.splits) else []
        return recorded_splits

    def is_call_after(self, call: RecordedCall, other: RecordedCall) -> bool:
        return self._call_indices[call] > self._call_indices[other]

    def list_samplers(
        self, data: TrackedData, consumer: RecordedCall, start_call: RecordedCall | None = None
    ) -> list[RecordedCall]:
        """Return the sampler calls that produced `data`, which is the input of `consumer`.

        Undersamplers are included only if they follow the first oversampler or `start_call`.
        """
        chain = sorted(self._get_calls(data.get_events(ResampleEvent)), key=self._call_indices.__getitem__)
        # Consecutive random samplings each cover one class, so the last one represents them all.
        chain = [
            sampler
            for sampler, next_sampler in zip_longest(chain, chain[1:])
            if not (next_sampler and is_random_sampling(sampler) and is_random_sampling(next_sampler))
        ]
        for call in chain:
            if call.estimator is None and not is_random_sampling(call):
                raise ReplayUnsupportedError("the sampler cannot be copied")
        start = min(
            (self._call_indices[candidate] for candidate in (*chain[:1], start_call) if candidate),
            default=len(self._call_indices),
        )
        consumers = [*chain, consumer, *(recorded_split.call for recorded_split in self.list_splits(data))]
        for call in reversed(self._recording.calls[start : self._call_indices[consumer]]):
            if call.name == "fit_resample" and call not in chain:
                direct_consumers = [
                    candidate
                    for candidate in consumers
                    if self._call_indices[candidate] > self._call_indices[call]
                    and _is_output_passed_to(call, candidate)
                ]
                if direct_consumers and not any(
                    _is_output_passed_to(other, candidate)
                    for other in chain
                    for candidate in direct_consumers
                ):
                    chain.append(call)
                    consumers.append(call)
        return sorted(chain, key=self._call_indices.__getitem__)

    def resolve_raw_data(
        self,
        replay_data: ReplayData,
        consumer: RecordedCall,
        samplers: list[RecordedCall],
        start_call: RecordedCall | None = None,
    ) -> ReplayData:
        """Return `replay_data` as it was before `samplers` and the steps from `start_call` to `consumer`."""
        for sampler in reversed(samplers):
            replay_data = self.invert_sampler(
                sampler, self.resolve_raw_data(replay_data, consumer, [], sampler)
            )
            consumer = sampler
        recorded_splits = [*dict.fromkeys([*self.list_splits(self._test), *self.list_splits(self._train)])]
        recorded_splits.sort(key=lambda recorded_split: self._call_indices[recorded_split.call])
        split_call_index = (
            self._call_indices[recorded_splits[-1].call]
            if recorded_splits and not self._is_test_cv_fold
            else len(self._call_indices)
        )
        split_call_index = -1 if start_call else split_call_index
        resolver = ColumnResolver(
            self._applications,
            self._confirmed_fits,
            self._candidate_fits,
            RowHints.from_call(consumer, recorded_splits),
            split_call_index,
        )
        graph = resolver.build_graph(
            replay_data.X, self._call_indices[start_call] if start_call else -1, self._call_indices[consumer]
        )
        steps, raw = compile_graph(graph)
        if any(isinstance(step, ColumnTransformer) for step in steps) and _has_leading_column_transformer(
            replay_data.steps
        ):
            raise ReplayUnsupportedError("steps on column subsets occur both before and after the resampling")
        fit_calls = [
            node.fit_call for node in iter_nodes(graph) if isinstance(node, TransformNode) and node.fit_call
        ]
        return ReplayData(
            raw, replay_data.y, (*steps, *replay_data.steps), (*fit_calls, *replay_data.fit_calls)
        )

    def invert_sampler(
        self, sampler: RecordedCall, replay_data: ReplayData, rows: np.ndarray | None = None
    ) -> ReplayData:
        """Return the input of `sampler`, given that `replay_data` is its output, or those `rows` of it."""
        if is_random_sampling(sampler):
            return self._invert_manual_oversampling(sampler, replay_data)
        error = ReplayUnsupportedError(
            f"the rows were modified manually after {type(sampler.estimator).__name__}"
        )
        X, y = map(HashedTable, sampler.output or (None, None))
        if rows is None:
            rows = np.arange(len(X))
        if len(rows) != len(replay_data.X):
            raise error
        if not y.take_rows(rows).equals(replay_data.y):  # The program shuffled the rows.
            rows = find_first_indices(replay_data.X.hash_rows(), X.hash_rows())
        columns = [*match_keys(X.hash_columns(rows), replay_data.X.hash_columns())]
        if len(columns) < replay_data.X.width or not y.take_rows(rows).equals(replay_data.y):
            raise error
        steps = [clone(sampler.estimator)]
        if columns != [*range(X.width)]:
            steps.append(ColumnTransformer([("kept", "passthrough", columns)]))
        if len(steps) > 1 or _has_leading_column_transformer(replay_data.steps):
            steps = [*steps, *map(_convert_names_to_indices, replay_data.steps[:1], [replay_data.X])]
            replay_data = replace(replay_data, steps=replay_data.steps[1:])
        return ReplayData(
            HashedTable(sampler.X),
            HashedTable(sampler.y),
            (*steps, *replay_data.steps),
            (sampler, *replay_data.fit_calls),
        )

    def _invert_manual_oversampling(self, last_call: RecordedCall, replay_data: ReplayData) -> ReplayData:
        X, y, step, sampling_calls = invert_oversampling(
            replay_data.X, replay_data.y, last_call, self._recording.calls
        )
        steps = [
            *map(_convert_names_to_indices, replay_data.steps[:1], [replay_data.X]),
            *replay_data.steps[1:],
        ]
        return ReplayData(X, y, (step, *steps), (*sampling_calls, *replay_data.fit_calls))

    @property
    def _is_test_cv_fold(self) -> bool:
        splits = sorted(self._test.get_events(SplitEvent), key=self._recording.trace.get_index)
        call = self._recording.call_by_event.get(splits[-1]) if splits else None
        return call is not None and call.name not in ("train_test_split", "split")

    @cached_property
    def _confirmed_fits(self) -> set[RecordedCall]:
        return self._find_overlapping_fits(
            [*self._train.get_events(PreprocessingEvent), *self._test.get_events(PreprocessingEvent)]
        )

    @cached_property
    def _candidate_fits(self) -> set[RecordedCall]:
        """The preprocessing fits that are not in `_confirmed_fits`.

        Provenance can be incomplete, so their outputs are also compared with the data.
        """
        return self._get_calls(self._recording.trace.get_events(PreprocessingEvent)) - self._confirmed_fits

    @cached_property
    def _applications(self) -> list[StepApplication]:
        """The relevant step applications. A step fitted on entirely different data is not replayed."""
        events = self._recording.trace.get_events(PreprocessingEvent)
        call_by_event = self._recording.call_by_event
        overlapping_fits = self._find_overlapping_fits(events)
        rows_by_location = {
            event.location: event.rows for event in events if call_by_event.get(event) in self._confirmed_fits
        }
        # Fits by the same line in other iterations of a loop over folds are irrelevant.
        other_iterations = [
            event
            for event in events
            if event.location in rows_by_location and event.rows != rows_by_location[event.location]
        ]
        other_fold_fits = self._get_calls(
            [event for event in other_iterations if event.rows.has_overlap(rows_by_location[event.location])]
        )

        def is_relevant(application: StepApplication) -> bool:
            if application.step is None or application.fit_call not in self._candidate_fits:
                return True
            return (
                application.support is None
                and application.fit_call not in other_fold_fits
                and (application.fit_call in overlapping_fits or application.is_fitted_on_input)
            )

        return [*filter(is_relevant, iter_step_applications(self._recording.calls))]

    def _find_overlapping_fits(self, events: list[PreprocessingEvent]) -> set[RecordedCall]:
        row_sets = self._train.rows, self._test.rows
        return self._get_calls([event for event in events if any(map(event.rows.has_overlap, row_sets))])

    def _get_calls(self, events: list[Any]) -> set[RecordedCall]:
        call_by_event: dict[Event, RecordedCall] = self._recording.call_by_event
        return {call_by_event[event] for event in events if event in call_by_event}


def _is_output_passed_to(sampler: RecordedCall, call: RecordedCall) -> bool:
    resampled_y = None if is_random_sampling(sampler) else sampler.output[1]
    targets = (target for target in (call.y, *call.arrays[1:]) if target is not None)
    return resampled_y is not None and any(
        HashedTable(resampled_y).equals(HashedTable(target)) for target in targets
    )


def _has_leading_column_transformer(steps: tuple[Any, ...]) -> bool:
    return any(isinstance(step, ColumnTransformer) for step in steps[:2])


def _convert_names_to_indices(step: Any, table: HashedTable) -> Any:
    """Make a ColumnTransformer select by index, because an earlier step drops the column names."""
    if not isinstance(step, ColumnTransformer) or not table.has_column_names:
        return step
    index_by_label = {label: index for index, label in enumerate(table.labels)}

    def to_indices(columns: Any) -> Any:
        return [index_by_label.get(column, column) for column in columns] if np.ndim(columns) else columns

    return step.set_params(
        transformers=[(*transformer[:2], to_indices(transformer[2])) for transformer in step.transformers]
    )
