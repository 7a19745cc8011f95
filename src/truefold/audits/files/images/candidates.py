"""Propose pairs of images with matching keypoints, each with an initial affine transform."""

from concurrent.futures import Executor
from typing import Any, NamedTuple

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from truefold.audits.files.images.keypoints import Keypoints, rank_within_groups

_CELL_SIZE, _N_PROBES = 96, 5  # descriptors per index cell, and cells searched per query
_MAX_SQUARED_DISTANCE = 0.16  # between matching descriptors
_MATCH_BATCH_SIZE = 20_000  # nearest neighbours retrieved per batch
_MIN_SUPPORT = 1.3
_MAX_CANDIDATES_PER_IMAGE = 12
# Four points that represent a patch when transforms are fitted.
_CONTROL_POINTS = np.array([[0.5, -0.5, 0, 0], [0, 0, 0.5, -0.5], [1, 1, 1, 1]], np.float32)


class CandidatePairs(NamedTuple):
    """Candidate pairs, sorted by the first image and then by decreasing support."""

    pairs: np.ndarray
    transforms: np.ndarray  # from the first image's points to the second's
    support: np.ndarray  # the total weight of the keypoint matches that agree with the transform


class KeypointIndex:
    """An inverted-file index of descriptors. Its fixed mean cell size keeps the query time about constant."""

    def __init__(self, keypoints: Keypoints, pool: Executor) -> None:
        self._keypoints, self._pool = keypoints, pool
        descriptors, dimension = keypoints.descriptor, keypoints.descriptor.shape[1]
        quantizer = faiss.IndexHNSWFlat(dimension, 12)
        quantizer.hnsw.efSearch = 10
        # The HNSW graph is deterministic only if built on one thread, as in the pool's workers.
        pool.submit(
            quantizer.add, descriptors[np.random.default_rng(0).permutation(len(descriptors))[::_CELL_SIZE]]
        ).result()
        # Faiss's type stubs describe its C++ signatures, which its Python wrappers replace.
        self._index: Any = faiss.IndexIVFFlat(quantizer, dimension, quantizer.ntotal)
        self._index.nprobe = n_probes = min(_N_PROBES, quantizer.ntotal)
        batches = np.array_split(descriptors, len(descriptors) // 4096 + 1)
        self._cells = np.concatenate(
            list(pool.map(lambda batch: quantizer.search(batch, n_probes)[1], batches))
        )
        pool.submit(add_preassigned, self._index, descriptors, self._cells[:, 0].copy()).result()

    def propose_pairs(
        self, query_mask: np.ndarray, cluster_ids: np.ndarray, n_neighbors: int
    ) -> CandidatePairs:
        """Return candidates from other clusters for each image in `query_mask`."""
        rows = np.flatnonzero(query_mask[self._keypoints.image_index])
        image_indices = self._keypoints.image_index[rows]
        boundaries = np.unique(
            np.searchsorted(image_indices, image_indices[:: _MATCH_BATCH_SIZE // n_neighbors])
        )[1:]
        results = self._pool.map(
            lambda batch: self._propose_batch(batch, cluster_ids, n_neighbors), np.split(rows, boundaries)
        )
        return CandidatePairs(*map(np.concatenate, zip(*results, strict=True)))

    def _propose_batch(self, rows: np.ndarray, cluster_ids: np.ndarray, n_neighbors: int) -> CandidatePairs:
        image_index, frame, descriptor = self._keypoints
        cells = self._cells[rows]
        unused = np.zeros(cells.shape, np.float32)  # distances to the cells
        distance, neighbors = self._index.search_preassigned(descriptor[rows], n_neighbors + 1, cells, unused)
        distance = distance.clip(0, 1)
        # A match has more weight if it is close, and if it is much closer than the last neighbour.
        weight = np.log((distance[:, -1:] + 0.01) / (distance + 0.01)) + 0.02 / (distance + 0.02)
        row, rank = np.nonzero(
            (cluster_ids[image_index[neighbors]] != cluster_ids[image_index[rows], None])
            & (distance < _MAX_SQUARED_DISTANCE)
        )
        query, match = rows[row], neighbors[row, rank]
        pairs = np.stack([image_index[query], image_index[match]], axis=1)
        return _aggregate_matches(pairs, frame[query], frame[match], weight[row, rank])


def _aggregate_matches(
    pairs: np.ndarray, source: np.ndarray, target: np.ndarray, weight: np.ndarray
) -> CandidatePairs:
    """Estimate each pair's transform from its best match, and refit it on the inlier matches."""
    _, pair_index = np.unique(pairs[:, 0] << 32 | pairs[:, 1], return_inverse=True)
    order = np.flatnonzero(np.bincount(pair_index, weight)[pair_index] > _MIN_SUPPORT)
    order = order[np.lexsort((-weight[order], pair_index[order]))]
    is_run_start = np.diff(pair_index[order], prepend=-1) > 0
    starts, pair_index, weight = np.flatnonzero(is_run_start), np.cumsum(is_run_start) - 1, weight[order]
    source = np.concatenate([source[order] @ _CONTROL_POINTS, np.ones((len(order), 1, 4))], axis=1)
    target = target[order] @ _CONTROL_POINTS
    transforms = _fit_affine_transforms(
        source[starts], target[starts], weight[starts], np.arange(len(starts))
    )
    weight = weight * (np.abs(transforms[pair_index] @ source - target).max(axis=(1, 2)) < 0.25)
    pairs, support = pairs[order[starts]], np.add.reduceat(weight, starts)
    best = np.lexsort((-support, pairs[:, 0]))
    best = best[
        (rank_within_groups(pairs[best, 0]) < _MAX_CANDIDATES_PER_IMAGE) & (support[best] > _MIN_SUPPORT)
    ]
    return CandidatePairs(
        pairs[best], _fit_affine_transforms(source, target, weight, starts)[best], support[best]
    )


def _fit_affine_transforms(
    source: np.ndarray, target: np.ndarray, weight: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Return the weighted least-squares transform of each run of matches, which begin at `starts`."""
    weighted = source * (weight[:, None, None] + 1e-9)
    gram, moments = (np.add.reduceat(weighted @ points.mT, starts) for points in (source, target))
    return np.linalg.solve(gram, moments).mT.astype(np.float32)
