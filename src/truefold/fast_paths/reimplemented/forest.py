"""Compute a forest's predictions tree by tree, without creating an estimator for each tree."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import accumulate
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.base import clone

_MAX_SEED = 2**31 - 1
_MAX_EXACT_SUM = 2**26  # Its square is still an exact integer in float64.


class ForestData(NamedTuple):
    X: Any  # In float32.
    y: np.ndarray  # Class indices, or regression targets.
    weights: np.ndarray | None  # Including the class weights.
    X_test: Any


def predict_tree(tree: Any, X: Any) -> np.ndarray:
    return (tree.predict_proba if hasattr(tree, "classes_") else tree.predict)(X, check_input=False)


def iter_sums_by_refitting(reference_forest: Any, data: ForestData, tree_count: int) -> Iterator[np.ndarray]:
    """Return running sums of test predictions, by refitting one tree of the fitted `reference_forest`."""
    tree, generator = clone(reference_forest.estimators_[0]), np.random.RandomState()
    tree.random_state = generator

    def fit_and_predict(seed: int, weights: np.ndarray) -> np.ndarray:
        generator.seed(seed)
        with config_context(skip_parameter_validation=True):
            tree.fit(data.X, data.y, sample_weight=weights, check_input=False)
        return predict_tree(tree, data.X_test)

    return accumulate(
        fit_and_predict(seed, weights)
        for seed, _, weights in _iter_bootstrap_samples(reference_forest, data, tree_count)
    )


def can_use_grower(reference_forest: Any, data: ForestData) -> bool:
    """Return whether the compiled grower supports the parameters, and all its sums are exact integers."""
    if (
        reference_forest.criterion not in ("gini", "squared_error")
        or reference_forest.max_leaf_nodes is not None
        or reference_forest.ccp_alpha
        or reference_forest.min_weight_fraction_leaf
        or reference_forest.monotonic_cst is not None
    ):
        return False
    if not all(isinstance(X, np.ndarray) and np.isfinite(X).all() for X in (data.X, data.X_test)):
        return False
    max_abs_target = 1 if hasattr(reference_forest, "classes_") else np.abs(data.y).max()
    draw_count = len(reference_forest.estimators_samples_[0])
    has_integer_sums = (reference_forest.bootstrap or data.weights is None) and not (data.y % 1).any()
    return bool(has_integer_sums and max_abs_target * draw_count <= _MAX_EXACT_SUM)


def iter_compiled_sums(reference_forest: Any, data: ForestData, tree_count: int) -> Iterator[np.ndarray]:
    """Yield running sums of test predictions from the compiled grower. The array is updated in place."""
    from truefold.fast_paths.reimplemented.forest_grower import ForestTreeParams, TreeData, grow_tree

    tree, row_count = reference_forest.estimators_[0], len(data.y)
    is_classifier = hasattr(reference_forest, "classes_")
    min_leaf, min_split = (
        ceil(value * row_count) if isinstance(value, float | np.floating) else int(value)
        for value in (reference_forest.min_samples_leaf, reference_forest.min_samples_split)
    )
    tree_params = ForestTreeParams(
        int(tree.max_features_),
        int(reference_forest.max_depth or row_count),
        max(min_split, 2 * min_leaf),
        min_leaf,
        float(reference_forest.min_impurity_decrease),
        tree.splitter == "random",
    )
    values = np.array(data.X.T, order="C")
    ranks = np.empty((0 if tree_params.random_splits else len(values), row_count), np.uint32)
    for feature, feature_ranks in enumerate(ranks):
        feature_ranks[np.argsort(values[feature])] = np.arange(row_count)
    labels, targets = (
        (data.y, np.ones(row_count)) if is_classifier else (np.zeros(row_count), data.y.astype(float))
    )
    tree_data = TreeData(
        values, ranks, np.array(data.X_test.T, order="C"), labels.astype(np.uint32), targets, is_classifier
    )
    sums = np.zeros((len(data.X_test), reference_forest.n_classes_ if is_classifier else 1))
    for _, state, weights in _iter_bootstrap_samples(reference_forest, data, tree_count):
        grow_tree(tree_data, tree_params, weights, state, sums)
        yield sums if is_classifier else sums[:, 0]


@cache
def verify_grower(forest_class: type) -> bool:
    """Return whether the compiled grower matches `forest_class` on test data with ties and near-ties."""
    rng = np.random.default_rng(0)
    X = (rng.integers(6, size=(600, 8)) * [1, 1, 1, 1, 0.3, 6e-8, 0, 1]).astype(np.float32)
    X[:, 7] = rng.normal(size=len(X))
    data = ForestData(X[:400], rng.integers(3, size=400), None, X[400:])
    forest = forest_class(4, max_features=3, random_state=0).fit(data.X, data.y)
    *_, sums = iter_compiled_sums(forest, data, 4)
    return np.array_equal(sums, sum(predict_tree(tree, data.X_test) for tree in forest.estimators_))


def _iter_bootstrap_samples(
    reference_forest: Any, data: ForestData, tree_count: int
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield each tree's seed, the RNG state for its feature sampling, and its sample weights."""
    row_count, draw_count = len(data.y), len(reference_forest.estimators_samples_[0])
    generator = np.random.RandomState()
    probabilities = None if data.weights is None else data.weights / data.weights.sum()
    weights = np.ones(row_count) if data.weights is None else data.weights
    for seed, state in _generate_tree_seeds(reference_forest.random_state, tree_count):
        if reference_forest.bootstrap:
            generator.seed(seed)
            indices = (
                generator.randint(0, row_count, draw_count)
                if probabilities is None
                else generator.choice(row_count, draw_count, p=probabilities)
            )
            weights = np.bincount(indices, minlength=row_count).astype(float)
        yield seed, state, weights


@lru_cache(maxsize=8)
def _generate_tree_seeds(forest_seed: int, tree_count: int) -> list[tuple[int, int]]:
    generator, pairs = np.random.RandomState(forest_seed), []
    for seed in generator.randint(_MAX_SEED, size=tree_count).tolist():
        generator.seed(seed)
        pairs.append((seed, generator.randint(_MAX_SEED)))
    return pairs
