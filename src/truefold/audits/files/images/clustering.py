"""Cluster images by verifying their candidate pairs, best first, up to a limit on failures."""

from collections.abc import Callable

import numpy as np

from truefold.audits.files.images.candidates import CandidatePairs

_MAX_FAILURES = 3  # rejected candidates per image
# Candidates with less support are rarely duplicates, so only an untried singleton image verifies one.
_MIN_STRONG_SUPPORT = 2.0


class ImageClusters:
    """Duplicate clusters. Pairs within a cluster are skipped, so n duplicates cost about n verifications."""

    def __init__(self, image_count: int, verify_pairs: Callable[[CandidatePairs], np.ndarray]) -> None:
        self.labels = np.arange(image_count)
        self.pairs: list[list[int]] = []
        self._verify_pairs = verify_pairs
        self._checked_keys = np.zeros(0, np.int64)

    def merge_candidates(self, candidates: CandidatePairs) -> None:
        """Verify each image's best candidate in rounds, and merge the clusters of accepted pairs."""
        first, second = candidates.pairs.T
        keys = np.minimum(first, second) << 32 | np.maximum(first, second)
        failure_counts = np.zeros(len(self.labels), int)
        while True:
            is_unlinked = self.labels[first] != self.labels[second]
            is_untried_singleton = (failure_counts == 0) & (np.bincount(self.labels)[self.labels] == 1)
            is_eligible = (failure_counts[first] < _MAX_FAILURES) & (
                is_untried_singleton[first] | (candidates.support > _MIN_STRONG_SUPPORT)
            )
            rows = np.flatnonzero(is_unlinked & is_eligible & ~np.isin(keys, self._checked_keys))
            if not len(rows):
                return
            rows = rows[np.unique(first[rows], return_index=True)[1]]
            rows = rows[np.argsort(-candidates.support[rows], kind="stable")]
            rows = rows[np.unique(keys[rows], return_index=True)[1]]
            is_duplicate = self._verify_pairs(CandidatePairs(*(array[rows] for array in candidates)))
            failure_counts[first[rows[~is_duplicate]]] += 1
            self._checked_keys = np.concatenate([self._checked_keys, keys[rows]])
            self._union_pairs(candidates.pairs[rows[is_duplicate]])

    def _union_pairs(self, pairs: np.ndarray) -> None:
        self.pairs += pairs.tolist()
        first, second = pairs.T
        while (self.labels[first] != self.labels[second]).any():
            a, b = self.labels[first], self.labels[second]
            np.minimum.at(self.labels, np.maximum(a, b), np.minimum(a, b))
            while (self.labels != self.labels[self.labels]).any():
                self.labels = self.labels[self.labels]
