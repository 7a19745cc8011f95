"""Plan the replay of a score, so that all of its leaks are corrected together."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv

from truefold.checker.events import (
    BestScoreEvent,
    Event,
    PreprocessingEvent,
    ResampleEvent,
    ScoreEvent,
    SelectionEvent,
    SplitEvent,
)
from truefold.checker.leaks import Leak
from truefold.tracing.recording import RecordedCall, Recording
from truefold.tracing.replay.errors import ReplayUnsupportedError
from truefold.tracing.replay.experiments import (
    ReplayExperiment,
    ValidationProtocol,
    build_cv_experiment,
    build_holdout_experiment,
)
from truefold.tracing.replay.leaks_by_score import LeaksByScore, can_replay, format_event_location
from truefold.tracing.replay.pipeline import get_search_space_param
from truefold.tracing.replay.random_oversampling import is_random_sampling, require_no_oversampling
from truefold.tracing.replay.row_alignment import HashedTable
from truefold.tracing.replay.scorers import ReplayScorer, build_replay_scorer
from truefold.tracing.replay.splitting import CVSplitSpec
from truefold.tracing.source_analysis.manual_operations import MAX_FUNCTIONS

_MAX_VERIFICATION_SECONDS = 2


def convert_to_search_call(selection: SelectionEvent, recording: Recording) -> RecordedCall:
    """Return a `GridSearchCV` fit equivalent to manually selecting the best of several cross-validations."""
    best_call = recording.call_by_event.get(selection.fit)
    if not (best_call and best_call.name == "cross_val_score" and selection.name in MAX_FUNCTIONS):
        raise ReplayUnsupportedError("the best score was selected manually")
    trials = [
        call for call in recording.calls if (call.name, call.location) == (best_call.name, best_call.location)
    ]
    if best_call.options.get("params") or not all(_is_same_experiment(trial, best_call) for trial in trials):
        raise ReplayUnsupportedError("the candidates differ in more than the hyperparameters of one model")
    trial_params = [trial.estimator.get_params() for trial in trials]
    varying_params = [
        name
        for name, value in trial_params[0].items()
        if name != "steps" and not hasattr(value, "get_params")
        if len({repr(params[name]) for params in trial_params}) > 1
    ]
    if not varying_params:
        raise ReplayUnsupportedError("the candidates differ in more than the hyperparameters of one model")
    grid: object = [{name: [params[name]] for name in varying_params} for params in trial_params]
    if len(varying_params) == 1:
        grid = {varying_params[0]: [params[varying_params[0]] for params in trial_params]}
    search = GridSearchCV(
        trials[0].estimator, grid, cv=best_call.options.get("cv"), scoring=best_call.options.get("scoring")
    )
    return replace(
        best_call,
        name="fit",
        estimator=search,
        options={"groups": best_call.options.get("groups")},
        best_score=max(np.mean(trial.output) for trial in trials),
        elapsed_seconds=sum(trial.elapsed_seconds for trial in trials),
    )


def replace_call(old_call: RecordedCall, new_call: RecordedCall, recording: Recording) -> Recording:
    calls = [new_call if call is old_call else call for call in recording.calls]
    call_by_event = {
        event: new_call if call is old_call else call for event, call in recording.call_by_event.items()
    }
    return replace(recording, calls=calls, call_by_event=call_by_event)


def _is_same_experiment(call: RecordedCall, other: RecordedCall) -> bool:
    def describe_structure(trial: RecordedCall) -> list[object]:
        params = trial.estimator.get_params() | {"": trial.estimator}
        estimator_types = {
            name: type(value) for name, value in params.items() if hasattr(value, "get_params")
        }
        return [estimator_types, [*params], *(repr(trial.options.get(name)) for name in ("cv", "scoring"))]

    has_same_data = HashedTable(call.X).equals(HashedTable(other.X)) and HashedTable(call.y).equals(
        HashedTable(other.y)
    )
    return has_same_data and describe_structure(call) == describe_structure(other)


class ReplayPlan(NamedTuple):
    experiments: list[ReplayExperiment]
    scorer: ReplayScorer
    protocol: ValidationProtocol
    fold_seconds: float  # The expected time for one fold, from the duration of the recorded calls.


def build_replay_plan(
    sink: ScoreEvent | BestScoreEvent, recording: Recording, leaks_by_score: LeaksByScore
) -> ReplayPlan:
    """Return the plan that corrects every leak into `sink`, or raise ReplayUnsupportedError."""
    if call := recording.call_by_event.get(sink):
        leaks = leaks_by_score.find_leaks(call, recording)
    elif isinstance(sink, BestScoreEvent):
        call = convert_to_search_call(sink.selection, recording)
        best_call = recording.call_by_event[sink.selection.fit]
        leaks = leaks_by_score.find_leaks(best_call, recording)
        recording = replace_call(best_call, call, recording)
    else:
        raise ReplayUnsupportedError("the score was computed manually")
    inferred_calls = _infer_sampling_calls(leaks, recording)
    recording = replace(recording, call_by_event=recording.call_by_event | inferred_calls)
    searches = [
        _require_recorded_call(leak.start, recording)
        for leak in leaks
        if isinstance(leak.start, SelectionEvent) and can_replay(leak)
    ]
    fit_call, scorer = call.predicted_by or call, build_replay_scorer(call)
    if fit_call.fitted_by is None:  # A search or cross-validation function made the folds.
        score = _find_score_event(sink, recording)
        experiments = [
            build_cv_experiment(
                recording, fit_call, (score.fit.data, score.data), _resolve_model(fit_call, searches)
            )
        ]
        protocol = ValidationProtocol.FOLDS if fit_call is call else ValidationProtocol.POOLED
        if call.name == "fit":
            is_result = isinstance(sink, BestScoreEvent) or any(
                isinstance(leak.end, BestScoreEvent) for leak in leaks
            )
            protocol = ValidationProtocol.NESTED if is_result else ValidationProtocol.SEARCH
    else:
        assert isinstance(sink, ScoreEvent)
        fit_call, scores = _require_recorded_call(sink.fit, recording), _collect_fold_scores(sink, recording)
        experiments = [
            build_holdout_experiment(recording, fold_score, _resolve_model(fit_call, searches))
            for fold_score in scores
        ]
        _require_reproducible_score(fit_call, call, scorer)
        original_score = np.mean(
            [
                build_replay_scorer(_require_recorded_call(fold_score, recording)).original_score
                for fold_score in scores
            ]
        )
        scorer = replace(scorer, original_score=float(original_score))
        protocol = ValidationProtocol.HOLDOUT if len(scores) == 1 else ValidationProtocol.FOLDS
    if not np.isfinite(scorer.original_score):
        raise ReplayUnsupportedError("some fits failed in the traced program")
    first_experiment = experiments[0]
    has_other_rows = protocol is ValidationProtocol.NESTED or first_experiment.data.is_resampled or searches
    if (
        has_other_rows
        and get_search_space_param(first_experiment.model)
        and not CVSplitSpec(first_experiment.model.cv).is_splitter
    ):
        raise ReplayUnsupportedError("the search's cv is a list of indices, which cannot split other rows")
    fit_calls = {step_call for experiment in experiments for step_call in experiment.data.fit_calls}
    corrected = {
        event: event_call for event, event_call in recording.call_by_event.items() if event_call in fit_calls
    }
    for leak in leaks:
        if isinstance(leak.start, PreprocessingEvent | ResampleEvent) and leak.start not in corrected:
            raise _make_unsupported_step_error(leak.start, recording)
    _require_no_manual_statistics(_find_score_event(sink, recording), recording)
    traced = {event: event_call for event, event_call in corrected.items() if event not in inferred_calls}
    leaks_by_score.require_no_untraced_leaks(sink, traced, recording.calls)
    require_no_oversampling(first_experiment.data.X, first_experiment.data.y, recording.calls)
    return ReplayPlan(
        experiments, scorer, protocol, _estimate_fold_seconds(first_experiment, fit_call, searches)
    )


def _infer_sampling_calls(leaks: list[Leak], recording: Recording) -> dict[Event, RecordedCall]:
    """Map each `ResampleEvent` in `leaks` that has no recorded call to the preceding random sampling call.

    The mapping is verified later, when the sampling is inverted.
    """
    inferred_calls: dict[Event, RecordedCall] = {}
    sampling_call, leak_sources = None, {leak.start for leak in leaks}
    for event in recording.trace.get_events(ResampleEvent):
        if call := recording.call_by_event.get(event):
            sampling_call = call if is_random_sampling(call) else None
        elif sampling_call and event in leak_sources:
            inferred_calls[event] = sampling_call
    return inferred_calls


def _require_no_manual_statistics(score: ScoreEvent, recording: Recording) -> None:
    """Raise ReplayUnsupportedError if `score` depends on a statistic computed manually after resampling.

    Any partition of the resampled rows may contain duplicates of test rows.
    """
    get_index = recording.trace.get_index
    if sampler_indices := [*map(get_index, score.data.get_events(ResampleEvent))]:
        for step in sorted(
            {*score.fit.data.get_events(PreprocessingEvent), *score.data.get_events(PreprocessingEvent)},
            key=get_index,
        ):
            if step not in recording.call_by_event and get_index(step) > min(sampler_indices):
                raise _make_unsupported_step_error(step, recording)


def _require_recorded_call(event: Event, recording: Recording) -> RecordedCall:
    if event not in recording.call_by_event:
        raise _make_unsupported_step_error(event, recording)
    return recording.call_by_event[event]


def _make_unsupported_step_error(event: Event, recording: Recording) -> ReplayUnsupportedError:
    call = recording.call_by_event.get(event)
    if call and (call.estimator is not None or call.name.endswith(("scale", "transform"))):
        if call.X is None:
            return ReplayUnsupportedError("the data exceeded the memory limit for copies")
        return ReplayUnsupportedError(f"the data was modified manually between {event.name} and the model")
    return ReplayUnsupportedError(
        f"{event.name} on {format_event_location(event)} cannot be converted to a pipeline step"
    )


def _find_score_event(sink: ScoreEvent | BestScoreEvent, recording: Recording) -> ScoreEvent:
    if isinstance(sink, ScoreEvent):
        return sink
    call_by_event = recording.call_by_event
    return next(
        score
        for score in recording.trace.get_events(ScoreEvent)
        if call_by_event.get(score) is call_by_event[sink.selection.fit]
    )


def _resolve_model(fit_call: RecordedCall, searches: list[RecordedCall]) -> Any:
    """Return the model to replay, wrapped in the search if one tuned it on the test rows."""
    if fit_call.estimator is None:
        raise ReplayUnsupportedError("the model cannot be copied")
    if not searches or get_search_space_param(fit_call.estimator):
        return fit_call.estimator
    search, params = searches[-1], fit_call.estimator.get_params()
    if not get_search_space_param(search.estimator):
        raise ReplayUnsupportedError("the hyperparameters were selected manually")
    best_params = search.best_params
    if not best_params or any(
        name not in params or str(params[name]) != str(best_params[name]) for name in best_params
    ):
        raise ReplayUnsupportedError("the model's parameters differ from the search's best_params_")
    return clone(search.estimator).set_params(estimator=fit_call.estimator)


def _require_reproducible_score(
    fit_call: RecordedCall, score_call: RecordedCall, scorer: ReplayScorer
) -> None:
    """Raise ReplayUnsupportedError unless repeating `fit_call` reproduces `scorer.original_score`.

    Searches, and fits that took longer than `_MAX_VERIFICATION_SECONDS`, are not checked.
    """
    if fit_call.elapsed_seconds > _MAX_VERIFICATION_SECONDS or get_search_space_param(fit_call.estimator):
        return
    np.random.set_state(fit_call.random_state)
    model = clone(fit_call.estimator).fit(fit_call.X, fit_call.y)
    recomputed_score = scorer(model, (score_call.predicted_by or score_call).X, score_call.y)
    if not np.isclose(recomputed_score, scorer.original_score, rtol=1e-3, equal_nan=True):
        raise ReplayUnsupportedError("refitting the model on the same data gives a different score")


def _collect_fold_scores(score: ScoreEvent, recording: Recording) -> list[ScoreEvent]:
    """Return the scores that the line of `score` computed for the same model on each fold of a loop."""

    def make_loop_key(event: ScoreEvent) -> tuple[Any, ...]:
        splits = sorted(event.data.get_events(SplitEvent), key=recording.trace.get_index)
        splitter = recording.call_by_event.get(splits[-1]) if splits else None
        return event.location, event.name, event.fit.location, event.fit.name, event.fit.params, splitter

    loop_key = make_loop_key(score)
    split_call = loop_key[-1]
    has_splitter = split_call is not None and split_call.name == "split"
    fold_scores = [score]
    for candidate in recording.trace.get_events(ScoreEvent):
        if (
            candidate.location == score.location
            and candidate.is_test_score
            and candidate.is_held_out == score.is_held_out
            and make_loop_key(candidate) == loop_key
        ):
            conflicts = (
                candidate.data.rows == other.data.rows
                if has_splitter
                else candidate.data.rows.has_overlap(other.data.rows)
                for other in fold_scores
            )
            if not any(conflicts) and (has_splitter or _is_trained_on_test_rows(candidate, score)):
                fold_scores.append(candidate)
    if len(fold_scores) > 1 and has_splitter:
        groups = split_call.options.get("groups")
        if len(fold_scores) != split_call.estimator.get_n_splits(split_call.X, split_call.y, groups):
            raise ReplayUnsupportedError("not every fold of the loop was traced")
    return sorted(fold_scores, key=recording.trace.get_index)


def _is_trained_on_test_rows(score: ScoreEvent, other: ScoreEvent) -> bool:
    return score.fit is not other.fit and other.data.rows.has_overlap(score.fit.data.rows)


def _estimate_fold_seconds(
    experiment: ReplayExperiment, fit_call: RecordedCall, searches: list[RecordedCall]
) -> float:
    step_seconds = sum(call.elapsed_seconds for call in set(experiment.data.fit_calls))
    if get_search_space_param(experiment.model):
        fit_call = searches[-1] if searches else fit_call
        step_seconds *= _count_search_fits(experiment.model)
    return step_seconds + fit_call.elapsed_seconds / (1 if fit_call.name == "fit" else len(experiment.splits))


def _count_search_fits(search: Any) -> int:
    candidate_count = (
        len(ParameterGrid(search.param_grid))
        if hasattr(search, "param_grid")
        else getattr(search, "n_iter", 10)
    )
    return int(candidate_count * getattr(check_cv(search.cv), "n_splits", 5))
