"""Find near-duplicate images: load, detect keypoints, propose pairs, align them and classify them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from truefold.audits.files.images.alignment import align_pairs
from truefold.audits.files.images.candidates import CandidatePairs, KeypointIndex
from truefold.audits.files.images.classifier import compute_pair_features, predict_duplicates, should_realign
from truefold.audits.files.images.clustering import ImageClusters
from truefold.audits.files.images.keypoints import (
    Keypoints,
    detect_keypoints,
    detect_rotation_padding,
    fill_masked_pixels,
    rank_within_groups,
)
from truefold.audits.files.images.loading import UnreadableImageError, ignore_pillow_warnings, read_grayscale
from truefold.audits.files.images.planes import IMAGE_SIZE, ImageBatch

_BATCH_SIZE = 32  # images or pairs; small enough to stay in the processor's cache
_MAX_THREADS = 8
_N_NEIGHBORS, _N_EXPANDED_NEIGHBORS = 4, 64
_MAX_UNIFORM_RANGE = 4  # grey levels from darkest to lightest

PairClassifier = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ImageDuplicates:
    """The result of `find_duplicate_images`. Indices refer to its `paths`."""

    pairs: np.ndarray  # n×2, the lower index first; they connect each cluster, but may omit pairs in it
    sizes: np.ndarray  # each image's displayed width and height, or zeros if it is unreadable
    read_errors: dict[int, str]  # why each unreadable file was skipped


def _classify_pairs(pairs: np.ndarray, features: np.ndarray) -> np.ndarray:
    return predict_duplicates(features)


def find_duplicate_images(
    paths: Sequence[Path], classifier: PairClassifier = _classify_pairs
) -> ImageDuplicates:
    """Find the near-duplicates among `paths`. `classifier` is overridden only to fit the weights."""
    # Each worker is one thread, so the libraries must not start more of their own.
    pool = ThreadPoolExecutor(
        min(os.cpu_count() or 1, _MAX_THREADS), "images", faiss.omp_set_num_threads, (1,)
    )
    with ignore_pillow_warnings(), threadpool_limits(1, "blas"), pool:
        images, sizes, read_errors = _load_images(paths, pool)
        unique_indices, pairs = _deduplicate_images(images)
        pairs += _match_images(images, unique_indices, pool, classifier)
    return ImageDuplicates(
        np.unique(np.sort(np.array(pairs, int).reshape(-1, 2)), axis=0), sizes, read_errors
    )


def _load_images(paths: Sequence[Path], pool: Executor) -> tuple[ImageBatch, np.ndarray, dict[int, str]]:
    shape = (len(paths), IMAGE_SIZE, IMAGE_SIZE)
    images = ImageBatch(np.zeros(shape, np.uint8), np.zeros(shape, bool), np.zeros((len(paths), 2), int))
    is_transposed, read_errors = np.zeros((len(paths), 1), bool), {}

    def load_batch(indices: np.ndarray) -> None:
        for index in indices.tolist():
            try:
                images.pixels[index], images.sizes[index], is_transposed[index] = read_grayscale(paths[index])
            except UnreadableImageError as error:
                read_errors[index] = str(error)

    list(pool.map(load_batch, _make_batches(np.arange(len(paths)), 4)))
    return (
        images,
        np.where(is_transposed, images.sizes[:, ::-1], images.sizes),
        dict(sorted(read_errors.items())),
    )


def _deduplicate_images(images: ImageBatch) -> tuple[np.ndarray, list[list[int]]]:
    """Return the indices of distinct thumbnails, and pairs of identical ones. Uniform images are excluded."""
    first_indices: dict[bytes, int] = {}
    nonuniform = np.flatnonzero(np.ptp(images.pixels, axis=(1, 2)) > _MAX_UNIFORM_RANGE).tolist()
    pairs = [[first_indices.setdefault(images.pixels[index].tobytes(), index), index] for index in nonuniform]
    return np.array(list(first_indices.values()), int), [pair for pair in pairs if pair[0] != pair[1]]


def _match_images(
    images: ImageBatch, unique_indices: np.ndarray, pool: Executor, classifier: PairClassifier
) -> list[list[int]]:
    """Return the verified near-duplicate pairs among the images at `unique_indices`."""
    batches = [
        keypoints
        for keypoints in pool.map(partial(_extract_keypoints, images), _make_batches(unique_indices))
        if len(keypoints.image_index)
    ]
    if not batches:
        return []
    index = KeypointIndex(Keypoints(*map(np.concatenate, zip(*batches, strict=True))), pool)
    del batches
    image_count = len(images.sizes)
    clusters = ImageClusters(image_count, partial(_verify_candidates, images, pool, classifier))
    clusters.merge_candidates(index.propose_pairs(np.ones(image_count, bool), clusters.labels, _N_NEIGHBORS))
    # The nearest neighbours in a large cluster are its own members, so a few members query more.
    order = np.argsort(clusters.labels, kind="stable")
    in_large_cluster = np.bincount(clusters.labels)[clusters.labels[order]] >= _N_NEIGHBORS
    query_mask = np.isin(
        np.arange(image_count), order[in_large_cluster & (rank_within_groups(clusters.labels[order]) < 3)]
    )
    if query_mask.any():
        clusters.merge_candidates(index.propose_pairs(query_mask, clusters.labels, _N_EXPANDED_NEIGHBORS))
    return clusters.pairs


def _extract_keypoints(images: ImageBatch, rows: np.ndarray) -> Keypoints:
    """Inpaint the rotation padding of `rows` in place, and return their keypoints sorted by image."""
    images.padding_mask[rows] = detect_rotation_padding(images.pixels[rows])
    images.pixels[rows] = fill_masked_pixels(images.pixels[rows], images.padding_mask[rows])
    image_index, frame, descriptor = detect_keypoints(images.pixels[rows], np.divide(*images.sizes[rows].T))
    order = np.argsort(image_index, kind="stable")
    return Keypoints(rows[image_index[order]], frame[order], descriptor[order])


def _verify_candidates(
    images: ImageBatch, pool: Executor, classifier: PairClassifier, candidates: CandidatePairs
) -> np.ndarray:
    is_duplicate = np.zeros(len(candidates.pairs), bool)

    def verify_batch(rows: np.ndarray) -> None:
        pairs, transforms = candidates.pairs[rows], candidates.transforms[rows]
        # A poor initial transform needs a second round of alignment.
        for _ in range(2):
            kept, pairs, transforms = align_pairs(images, pairs, transforms)
            if not len(rows := rows[kept]):
                return
            first, second = map(images.take, pairs.T)
            features = compute_pair_features(first, second, transforms, candidates.support[rows])
            is_duplicate[rows] = classifier(pairs, features)
            retry = ~is_duplicate[rows] & should_realign(features)
            rows, pairs, transforms = rows[retry], pairs[retry], transforms[retry]

    list(pool.map(verify_batch, _make_batches(np.arange(len(is_duplicate)))))
    return is_duplicate


def _make_batches(rows: np.ndarray, size: int = _BATCH_SIZE) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
