"""Weighted means and centred cross-products of many row sets, with work shared between folds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from truefold.core.folds import Fold

_BATCH_BYTES = 2**22  # Fits in the CPU cache.
_CHUNK_BYTES = 2**21
_MAX_BLOCKS = 40
# Downdating by a row that dominates a sum cancels its significant digits, which leaks the row as rounding.
_MAX_DOWNDATE_FRACTION = 0.9


class Moments(NamedTuple):
    """Weighted moments of the feature and target columns together. Axis 0 indexes the row sets."""

    weight: np.ndarray
    mean: np.ndarray
    cross_products: np.ndarray


class MomentsBatch(NamedTuple):
    fold_indices: list[int]
    moments: Moments


def compute_moments(
    X: np.ndarray, Y: np.ndarray, weights: np.ndarray | None, rows: np.ndarray | None = None
) -> Moments:
    """Return the moments of `rows` (default: all), in chunks so that `X` is never copied in full."""
    rows = np.arange(len(X)) if rows is None else rows
    width = X.shape[1] + Y.shape[1]
    chunk_size, total = max(4 * width, _CHUNK_BYTES // (8 * width)), None
    for start in range(0, len(rows), chunk_size):
        chunk_rows = rows[start : start + chunk_size]
        chunk = _compute_chunk_moments(
            np.hstack([X[chunk_rows], Y[chunk_rows]]), None if weights is None else weights[chunk_rows]
        )
        total = chunk if total is None else _merge_moments(_stack_moments([total, chunk]), np.ones((1, 2)))
    assert total is not None
    return total


def _compute_chunk_moments(values: np.ndarray, weights: np.ndarray | None) -> Moments:
    row_weights = np.ones(len(values)) if weights is None else weights
    weight = row_weights.sum()
    mean = row_weights @ values / (weight or 1)
    values -= mean
    if weights is not None:
        values *= np.sqrt(weights)[:, None]
    return Moments(np.array([weight]), mean[None], (values.T @ values)[None])


def _stack_moments(moments: Sequence[Moments]) -> Moments:
    return Moments(*map(np.concatenate, zip(*moments, strict=True)))


def _merge_moments(blocks: Moments, membership: np.ndarray) -> Moments:
    """Merge the `blocks` selected by each row of `membership`. Unselected blocks do not affect rounding."""
    block_weights = membership * blocks.weight
    weight = block_weights.sum(axis=1)
    mean = block_weights @ blocks.mean / np.where(weight, weight, 1)[:, None]
    deviations = (blocks.mean - mean[:, None]) * np.sqrt(block_weights)[:, :, None]
    return Moments(
        weight,
        mean,
        np.tensordot(membership, blocks.cross_products, 1) + deviations.transpose(0, 2, 1) @ deviations,
    )


def iter_training_moments(
    X: np.ndarray, Y: np.ndarray, weights: np.ndarray | None, folds: list[Fold]
) -> Iterator[MomentsBatch]:
    """Yield the moments of each fold's training rows, sharing work between folds where possible."""
    batch_size = max(1, _BATCH_BYTES // (8 * (X.shape[1] + Y.shape[1]) ** 2))
    pending = [
        fold_index
        for fold_index, fold in enumerate(folds)
        if fold.train_order is None or fold.n_train + len(fold.excluded_rows) == fold.size
    ]
    repeated = sorted(set(range(len(folds))) - set(pending))
    if len(pending) > _MAX_BLOCKS and all(
        len(folds[fold_index].excluded_rows) == 1 for fold_index in pending
    ):
        total_moments = compute_moments(X, Y, weights)
        rows = np.array([folds[fold_index].excluded_rows[0] for fold_index in pending])
        unstable = []
        for start in range(0, len(pending), batch_size):
            fold_indices = np.array(pending[start : start + batch_size])
            left_out = rows[start : start + batch_size]
            values = np.hstack([X[left_out], Y[left_out]])
            moments, is_stable = _downdate_moments(
                total_moments, values, None if weights is None else weights[left_out]
            )
            unstable += fold_indices[~is_stable].tolist()
            yield MomentsBatch(
                fold_indices[is_stable].tolist(),
                moments if is_stable.all() else Moments(*(field[is_stable] for field in moments)),
            )
        pending = unstable
    elif (
        blocks := _partition_into_blocks([folds[fold_index] for fold_index in pending], X.shape[1])
    ) is not None:
        block_rows, membership = blocks
        block_moments = _stack_moments([compute_moments(X, Y, weights, rows) for rows in block_rows])
        for start in range(0, len(pending), batch_size):
            yield MomentsBatch(
                pending[start : start + batch_size],
                _merge_moments(block_moments, membership[start : start + batch_size]),
            )
        pending = []
    for fold_index in pending + repeated:
        yield MomentsBatch([fold_index], compute_moments(X, Y, weights, folds[fold_index].train))


def _partition_into_blocks(folds: list[Fold], width: int) -> tuple[list[np.ndarray], np.ndarray] | None:
    """Return the row blocks that no fold splits, and a (folds, blocks) matrix of training membership.

    Return None if there are fewer than two folds, or too many blocks.
    """
    if len(folds) < 2:
        return None
    row_count = folds[0].size
    row_hashes = np.zeros(row_count, np.uint64)
    for fold, fold_hash in zip(
        folds, np.random.default_rng(0).integers(2**63, size=len(folds), dtype=np.uint64), strict=True
    ):
        row_hashes[fold.excluded_rows] += fold_hash
    _, first_rows, block_ids = np.unique(row_hashes, return_index=True, return_inverse=True)
    if len(first_rows) > min(_MAX_BLOCKS, max(6, row_count / width)):
        return None
    membership = np.array([~np.isin(first_rows, fold.excluded_rows, kind="table") for fold in folds], float)
    return [np.flatnonzero(block_ids == block_id) for block_id in range(len(first_rows))], membership


def _downdate_moments(
    total: Moments, values: np.ndarray, weights: np.ndarray | None
) -> tuple[Moments, np.ndarray]:
    """Return `total` without each row of `values` in turn, and whether each result is numerically stable."""
    weights = np.ones(len(values)) if weights is None else weights
    weight = np.maximum(total.weight - weights, np.finfo(float).tiny)
    deviations = values - total.mean
    scaled_deviations = deviations * np.sqrt(weights * total.weight / weight)[:, None]
    is_stable = (scaled_deviations**2 <= _MAX_DOWNDATE_FRACTION * np.diagonal(total.cross_products[0])).all(
        axis=1
    )
    is_stable &= weights <= _MAX_DOWNDATE_FRACTION * total.weight
    products = total.cross_products - scaled_deviations[:, :, None] * scaled_deviations[:, None, :]
    return Moments(weight, total.mean - deviations * (weights / weight)[:, None], products), is_stable
