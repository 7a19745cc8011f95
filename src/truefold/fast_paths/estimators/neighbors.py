"""Derive every `n_neighbors` from one query for the largest."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
from scipy import sparse
from sklearn.base import clone

from truefold.core import dataframes
from truefold.engine.fast_path import FastPath, StepOutput, SubsetBatch, SubsetOutputs, is_positive_integer
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.fast_paths.arrays import make_outputs_from_proba, to_float64_array
from truefold.fast_paths.neighbors import (
    EXTRA_NEIGHBORS,
    MAX_TREE_INDEX_FEATURES,
    NeighborQueryResult,
    VoteCounter,
    find_neighbors_brute_force,
    solve_neighbors_subsets,
)

_FLOAT32_RTOL = 1e-5


class KNeighborsFastPath(FastPath):
    name = "one neighbour query"
    estimator_classes = "sklearn.neighbors.KNeighborsClassifier", "sklearn.neighbors.KNeighborsRegressor"
    varying_params = frozenset({"n_neighbors", "weights"})
    supported_params = frozenset({"algorithm", "leaf_size", "metric", "n_jobs", "p"})
    min_group_size = 1
    releases_gil = True

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        params = step.params
        if not is_positive_integer(params["n_neighbors"]) or params["weights"] not in ("uniform", "distance"):
            return "its n_neighbors or weights is not supported"
        supported_metrics = "minkowski", "euclidean", "manhattan", "chebyshev", "cosine", "l1", "l2"
        return None if step.params["metric"] in supported_metrics else "its metric is not supported"

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        row_count = dataframes.count_rows(fold_data.X)
        target = fold_data.labels if len(fold_data.training_classes) else fold_data.y_encoded
        # From row_count // 2 neighbours on, "auto" changes algorithm, which rounds distances differently.
        steps = [step for step in steps if step.params["n_neighbors"] < row_count // 2]
        for weighting, group in groupby(
            sorted(steps, key=_get_sort_key), lambda step: step.params["weights"]
        ):
            group_steps = list(group)
            max_neighbors = min(group_steps[-1].params["n_neighbors"] + EXTRA_NEIGHBORS, row_count)
            vote_counters = [
                VoteCounter(
                    neighbors, target, len(fold_data.training_classes), by_distance=weighting == "distance"
                )
                for neighbors in _query_neighbors(group_steps[-1], fold_data, max_neighbors)
            ]
            for step in group_steps:
                k = step.params["n_neighbors"]
                ties = [counter.find_tied_rows(k) for counter in vote_counters]
                if any(map(len, ties)) and not _uses_tree_index(step, fold_data):
                    continue  # Rounding breaks the tie, and it depends on the other rows in the query.
                model = clone(step.estimator).fit(fold_data.X, target) if any(map(len, ties)) else None
                outputs = []
                for counter, tied_rows, X in zip(vote_counters, ties, fold_data.test_sets, strict=True):
                    values = counter.count_votes(k)
                    if model is not None and len(tied_rows):
                        predict = model.predict_proba if len(fold_data.training_classes) else model.predict
                        values[tied_rows] = predict(dataframes.take(X, tied_rows))
                    outputs.append(
                        make_outputs_from_proba(values)
                        if len(fold_data.training_classes)
                        else ModelOutputs(values)
                    )
                yield step, outputs

    def compute_subset_outputs(
        self, steps: list[PipelineStep], subsets: SubsetBatch
    ) -> Iterator[SubsetOutputs]:
        supported_steps = [
            step for step in steps if _is_euclidean(step) and step.params["weights"] == "uniform"
        ]
        return solve_neighbors_subsets(sorted(supported_steps, key=_get_sort_key), subsets)


def _is_euclidean(step: PipelineStep) -> bool:
    metric = step.params["metric"]
    return metric in ("euclidean", "l2") or (metric == "minkowski" and step.params["p"] == 2)


def _get_sort_key(step: PipelineStep) -> tuple[str, int]:
    return step.params["weights"], step.params["n_neighbors"]


def _uses_tree_index(step: PipelineStep, fold_data: FoldData) -> bool:
    """Return whether the estimator would build a k-d tree or ball tree instead of using brute force."""
    if sparse.issparse(fold_data.X) or step.params["metric"] == "cosine" or (step.params["p"] or 2) < 1:
        return False
    is_low_dimensional = dataframes.count_columns(fold_data.X) <= MAX_TREE_INDEX_FEATURES
    return step.params["algorithm"] in ("kd_tree", "ball_tree") or (
        step.params["algorithm"] == "auto" and is_low_dimensional
    )


def _query_neighbors(
    step: PipelineStep, fold_data: FoldData, max_neighbors: int
) -> list[NeighborQueryResult]:
    X = fold_data.X if sparse.issparse(fold_data.X) else np.asarray(fold_data.X)
    # A tree index is faster with few columns and enough rows that it can prune most of them.
    is_tree_faster = _uses_tree_index(step, fold_data) and X.shape[0] > 25 * 2 ** min(X.shape[1], 20)
    is_dense_float64 = X.dtype == float and not sparse.issparse(X)
    if (
        _is_euclidean(step)
        and step.params["weights"] == "uniform"
        and is_dense_float64
        and not is_tree_faster
    ):
        X_train = to_float64_array(fold_data.X)
        return [
            find_neighbors_brute_force(X_train[None], to_float64_array(X_test)[None], max_neighbors)
            for X_test in fold_data.test_sets
        ]
    model, results = clone(step.estimator).fit(fold_data.X, fold_data.y_encoded), []
    for X_test in fold_data.test_sets:
        distances, indices = model.kneighbors(X_test, max_neighbors)
        squared_distances = np.square(distances, dtype=float)
        tolerance = squared_distances[:, -1:] * (_FLOAT32_RTOL if X.dtype == np.float32 else 1e-12)
        results.append(NeighborQueryResult(indices, squared_distances, tolerance, distances))
    return results


FAST_PATHS = (KNeighborsFastPath(),)
