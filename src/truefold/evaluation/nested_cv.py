"""Nested cross-validation. The searches of all outer folds and the final search run in shared batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from truefold.core import dataframes
from truefold.core.candidates import Candidate
from truefold.core.folds import Fold
from truefold.engine.engine import Engine
from truefold.engine.tasks import FitRequest, FitResult
from truefold.evaluation.plan import Plan
from truefold.search.base import CVScores, SearchSpace
from truefold.search.feature_selection import FeatureSelection

_MAX_CACHE_BYTES = 128 * 2**20
_MAX_BATCH_REQUESTS = 50_000
_GRID_CHUNK_SIZE = 2_000  # the number of consecutive grid candidates that stay in one batch


@dataclass(frozen=True)
class NestedCVResult:
    """The selected candidates and their fits. The final search is the one on all rows."""

    fold_candidates: list[Candidate]  # selected in each outer fold
    best_candidate: Candidate  # selected by the final search
    outer_results: list[FitResult]  # of each of `fold_candidates` on its outer fold
    tuning_results: list[FitResult]  # of `best_candidate` on the folds of the final search
    candidate_scores: dict[Candidate, float]  # the mean scores in the final search; higher is better


def run_nested_cv(
    plan: Plan, candidates: list[Candidate], engine: Engine, selection_engine: Engine
) -> NestedCVResult:
    """Run the searches, and score each selected candidate on its outer fold.

    `selection_engine` scores the searches. It is `engine`, unless AIC or BIC replaces the inner folds.
    """
    outer, inner_loops = plan.splits.outer, plan.splits.inner
    cache: dict[tuple[Candidate, Fold], FitResult] = {}
    if inner_loops:
        cache_bytes = _MAX_CACHE_BYTES if selection_engine is engine else 0
        (*selected, best), candidate_scores = _run_searches(
            plan, candidates, selection_engine, cache, cache_bytes
        )
    else:
        selected, best, candidate_scores = candidates[:1] * len(outer), candidates[0], {}
    final_folds = inner_loops[-1] if inner_loops and selection_engine is engine else ()
    required = [*zip(selected, outer, strict=True), *((best, fold) for fold in final_folds)]
    missing = [pair for pair in dict.fromkeys(required) if pair not in cache]
    requests = [FitRequest(*pair, keep_predictions=True) for pair in missing]
    cache.update(zip(missing, engine.run_requests(requests), strict=True))
    results = [cache[pair] for pair in required]
    return NestedCVResult(selected, best, results[: len(outer)], results[len(outer) :], candidate_scores)


def _run_searches(
    plan: Plan,
    candidates: list[Candidate],
    engine: Engine,
    cache: dict[tuple[Candidate, Fold], FitResult],
    available_bytes: int,
) -> tuple[list[Candidate], dict[Candidate, float]]:
    """Return the candidate that each inner loop selects, and the mean scores in the final search.

    The final search's predictions go into `cache`, up to `available_bytes`. Its folds are usually the
    outer folds, which then need no further fit.
    """
    inner_loops, final_loop = plan.splits.inner, len(plan.splits.inner) - 1
    excluded_count = dataframes.count_columns(plan.dataset.features) - len(plan.selectable_columns)
    search_space = SearchSpace(
        candidates, plan.selectable_columns, plan.options.selection_rule, plan.seed, excluded_count
    )
    searches = [plan.strategy.run_search(search_space) for _ in inner_loops]
    proposed = {loop_index: next(search) for loop_index, search in enumerate(searches)}
    selected: dict[int, Candidate] = {}
    candidate_scores: dict[Candidate, float] = {}
    if isinstance(plan.strategy, FeatureSelection):
        engine.validate_candidates(proposed[final_loop][:1])
        available_bytes = 0  # With so many subsets, refitting the selected one is cheaper than caching.
    bytes_per_candidate = (
        8 * (plan.dataset.n_classes + 2) * sum(len(fold.test) for fold in inner_loops[final_loop])
    )
    while proposed:
        available_bytes -= bytes_per_candidate * len(proposed.get(final_loop, ()))
        cached_loop = final_loop if available_bytes > 0 else None
        scores_by_loop = _score_proposals(engine, proposed, inner_loops, cached_loop, cache)
        for loop_index, cv_scores in scores_by_loop.items():
            if loop_index == final_loop:
                candidate_scores.update(
                    zip(cv_scores.candidates, cv_scores.mean_scores.tolist(), strict=True)
                )
            try:
                proposed[loop_index] = searches[loop_index].send(cv_scores)
            except StopIteration as finished:
                selected[loop_index] = finished.value
                del proposed[loop_index]
    return [selected[loop_index] for loop_index in range(len(inner_loops))], candidate_scores


def _score_proposals(
    engine: Engine,
    proposed: dict[int, list[Candidate]],
    inner_loops: Sequence[Sequence[Fold]],
    cached_loop: int | None,
    cache: dict[tuple[Candidate, Fold], FitResult],
) -> dict[int, CVScores]:
    """Score the `proposed` candidates of each inner loop, and store those of `cached_loop` in `cache`."""
    metrics = engine.fit_context.selection_metrics
    metric_count, directions = len(metrics), [metric.direction for metric in metrics]
    scores = {
        loop: np.empty((len(candidates), len(inner_loops[loop]), metric_count))
        for loop, candidates in proposed.items()
    }
    for unordered in _iter_batches(proposed, inner_loops):
        batch = dict(sorted(unordered.items()))  # A fixed order lets each round reuse the preprocessed folds.
        requests = [
            FitRequest(proposed[loop][index], fold, loop == cached_loop)
            for loop, indices in batch.items()
            for index in indices
            for fold in inner_loops[loop]
        ]
        results = engine.run_requests(requests)
        cache.update(
            (request[:2], result)
            for request, result in zip(requests, results, strict=True)
            if request.keep_predictions
        )
        batch_scores = np.array([result.scores[-metric_count:] for result in results]) * directions
        offsets = np.cumsum([len(indices) * len(inner_loops[loop]) for loop, indices in batch.items()])
        for (loop, indices), loop_scores in zip(
            batch.items(), np.split(batch_scores, offsets[:-1]), strict=True
        ):
            scores[loop][indices] = loop_scores.reshape(len(indices), -1, metric_count)
    return {loop: CVScores(proposed[loop], loop_scores) for loop, loop_scores in scores.items()}


def _iter_batches(
    proposed: dict[int, list[Candidate]], inner_loops: Sequence[Sequence[Fold]]
) -> Iterator[dict[int, list[int]]]:
    """Yield {loop index: indices into its proposal}, in batches of about `_MAX_BATCH_REQUESTS` requests.

    Candidates with the same feature subset stay in one batch.
    """
    by_subset: dict[tuple[int, ...] | int, list[tuple[int, int]]] = {}
    for loop, candidates in proposed.items():
        for index, candidate in enumerate(candidates):
            group_key = index // _GRID_CHUNK_SIZE if candidate.columns is None else candidate.columns
            by_subset.setdefault(group_key, []).append((loop, index))
    batch: dict[int, list[int]] = {}
    request_count = 0
    for members in by_subset.values():
        if request_count >= _MAX_BATCH_REQUESTS:
            yield batch
            batch, request_count = {}, 0
        for loop, index in members:
            batch.setdefault(loop, []).append(index)
            request_count += len(inner_loops[loop])
    yield batch
