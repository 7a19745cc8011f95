"""Run the replay of a finding: fit the corrected experiment on the engine, within a time limit."""

import contextlib
import io
import math
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn.base import clone, is_regressor

from truefold.checker.events import BestScoreEvent, EventTrace, ScoreEvent
from truefold.checker.leaks import CodeFinding, Leak
from truefold.core import dataframes
from truefold.core.dataset import Dataset, SampleMetadata
from truefold.core.errors import InputError
from truefold.core.findings import Impact
from truefold.core.folds import Fold
from truefold.core.formatting import to_single_line
from truefold.engine.engine import Engine
from truefold.metrics.scorers import EstimatorScorer
from truefold.tracing.recording import Recording
from truefold.tracing.replay.codegen import generate_script
from truefold.tracing.replay.errors import ReplayTimeoutError, ReplayUnsupportedError
from truefold.tracing.replay.experiments import ReplayExperiment, ValidationProtocol
from truefold.tracing.replay.leaks_by_score import LeaksByScore, can_replay
from truefold.tracing.replay.pipeline import get_search_space_param
from truefold.tracing.replay.rebuilding import build_replay_plan
from truefold.tracing.replay.scorers import MetricReplayScorer, ReplayScorer
from truefold.tracing.replay.splitting import CVSplitSpec

TIMEOUT_SECONDS = 60  # For each score.
ScoreFunction = Callable[[Any, Any, Any], float]


class _ReplayOutcome(NamedTuple):
    failure_reason: str | None = None
    impact: Impact | None = None
    pipeline: str | None = None


_replay_cache: WeakKeyDictionary[EventTrace, tuple[LeaksByScore, dict[object, _ReplayOutcome]]] = (
    WeakKeyDictionary()
)


def replay_finding(finding: CodeFinding, leak: Leak, recording: Recording) -> CodeFinding:
    """Return `finding` with its impact and corrected code, or with the reason why it was not replayed."""
    if not can_replay(leak):
        return finding
    leaks_by_score, outcomes = _replay_cache.setdefault(recording.trace, (LeaksByScore(), {}))
    key = recording.call_by_event.get(leak.end, leak.end)
    if key not in outcomes:
        outcomes[key] = _replay_score(leak.end, recording, leaks_by_score)
    failure_reason, impact, pipeline = outcomes[key]
    message = f"{finding.message} Not replayed: {failure_reason}." if failure_reason else finding.message
    return replace(finding, message=message, impact=impact, pipeline=pipeline)


def _replay_score(
    sink: ScoreEvent | BestScoreEvent, recording: Recording, leaks_by_score: LeaksByScore
) -> _ReplayOutcome:
    try:
        with disable_side_effects():
            experiments, scorer, protocol, fold_seconds = build_replay_plan(sink, recording, leaks_by_score)
            pipeline_code = generate_script(experiments[-1], scorer, protocol)
            if fold_seconds > TIMEOUT_SECONDS:
                raise ReplayTimeoutError(
                    fold_seconds * sum(len(experiment.splits) for experiment in experiments)
                )
            corrected_score = compute_corrected_score(experiments, scorer, protocol, TIMEOUT_SECONDS)
            if not math.isfinite(corrected_score):
                raise ReplayUnsupportedError("the corrected score is undefined on at least one fold")
    except ReplayTimeoutError as unsupported:
        return _ReplayOutcome(str(unsupported), None, pipeline_code)
    except ReplayUnsupportedError as unsupported:
        return _ReplayOutcome(str(unsupported))
    # User classes and data can raise any exception, and the finding remains valid.
    except Exception as error:
        return _ReplayOutcome(f"{type(error).__name__}: {to_single_line(error)[:120].rstrip('.')}")
    return _ReplayOutcome(None, Impact(scorer.name, scorer.original_score, corrected_score), pipeline_code)


class ReplayFold(NamedTuple):
    """A model, its data, and the training and test indices of one fit."""

    model: Any
    X: Any
    y: Any
    train: np.ndarray
    test: np.ndarray


def score_folds(folds: Sequence[ReplayFold], scorer: ScoreFunction, timeout: float) -> list[float]:
    """Return each fold's score. Raise ReplayTimeoutError once the projected seconds exceed `timeout`."""
    scores: list[float] = []
    start_time = perf_counter()
    for completed_count, fold in enumerate(folds):
        if (
            completed_count
            and (estimated_seconds := (perf_counter() - start_time) / completed_count * len(folds)) > timeout
        ):
            raise ReplayTimeoutError(estimated_seconds)
        scores.append(_score_fold(fold, scorer))
    return scores


def _score_fold(replay_fold: ReplayFold, scorer: ScoreFunction) -> float:
    row_count = len(replay_fold.y)
    y_encoded, classes = np.zeros(row_count), None
    if np.size(replay_fold.y) == row_count and not is_regressor(replay_fold.model):
        y_encoded, classes = pd.factorize(np.ravel(replay_fold.y), sort=True)
    metadata = SampleMetadata(row_count)
    dataset = Dataset(
        replay_fold.X, replay_fold.y, y_encoded, classes, None, metadata, None, np.arange(row_count), {}
    )
    engine = Engine(dataset, replay_fold.model, [EstimatorScorer(name="of the program", scorer=scorer)])
    fold = Fold.from_indices(row_count, replay_fold.train, replay_fold.test).rename("the raw rows")
    try:
        return engine.score_folds([fold])[0].scores[0]
    except InputError as error:
        raise ReplayUnsupportedError(str(error).partition(". ")[0].rstrip(".")) from error


@contextlib.contextmanager
def disable_side_effects() -> Iterator[None]:
    """Suppress output and warnings in the block, and restore the global random states after it."""
    random_states, sink = (random.getstate(), np.random.get_state()), io.StringIO()
    try:
        with (
            contextlib.redirect_stdout(sink),
            contextlib.redirect_stderr(sink),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
        ):
            yield
    finally:
        random.setstate(random_states[0])
        np.random.set_state(random_states[1])


def compute_corrected_score(
    experiments: Sequence[ReplayExperiment],
    scorer: ReplayScorer,
    protocol: ValidationProtocol,
    timeout: float,
) -> float:
    """Fit `experiments` and combine their scores according to `protocol`, within `timeout` seconds."""
    first = experiments[0]
    if protocol is ValidationProtocol.SEARCH:
        X, y = first.data.X.data, first.data.y.data
        full_fold = ReplayFold(
            clone(first.model).set_params(cv=first.splits), X, y, np.arange(len(y)), np.arange(1)
        )
        return score_folds([full_fold], lambda search, *_: search.best_score_, timeout)[0]
    folds = [
        ReplayFold(
            _bind_group_folds(experiment, train), experiment.data.X.data, experiment.data.y.data, train, test
        )
        for experiment in experiments
        for train, test in experiment.splits
    ]
    if protocol is not ValidationProtocol.POOLED:
        return float(np.mean(score_folds(folds, scorer, timeout)))
    assert isinstance(scorer, MetricReplayScorer)
    outputs = []

    def collect_output(model: Any, X: Any, y: Any) -> float:
        outputs.append(getattr(model, scorer.response.method)(X))
        return 0

    score_folds(folds, collect_output, timeout)
    order = np.argsort(np.concatenate([fold.test for fold in folds]))
    return scorer.score_output(first.data.y.data, np.concatenate(outputs)[order])


def _bind_group_folds(experiment: ReplayExperiment, train: np.ndarray) -> Any:
    """Return `experiment.model`, with precomputed folds of the `train` rows if it is a grouped search.

    The folds are precomputed because the engine does not pass `groups` to `fit`.
    """
    model, folds = experiment.model, experiment.splitting
    if not (get_search_space_param(model) and isinstance(folds, CVSplitSpec) and folds.groups is not None):
        return model
    data = experiment.data
    X, y, groups = (
        dataframes.take(array, train) for array in (data.X.data, data.y.data, np.asarray(folds.groups))
    )
    return clone(model).set_params(cv=CVSplitSpec(model.cv, groups).make_splits(model, X, y))
