"""Register pairs of images with affine transforms."""

import numpy as np

from truefold.audits.files.images.planes import (
    IMAGE_SIZE,
    ImageBatch,
    apply_blur,
    make_pixel_grid,
    sample_bilinear,
)

# Coarse to fine: (image side, iteration count, minimum correlation to keep a pair).
_PYRAMID_LEVELS = [(16, 3, 0.55), (32, 3, 0.45)]
_AREA_RATIO_BOUNDS = (0.15, 1 / 0.15)  # of one image's area to the other's


def align_pairs(
    images: ImageBatch, pairs: np.ndarray, transforms: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Refine the `transforms` of the image `pairs`, and discard the pairs that cannot be aligned.

    Return the indices of the retained pairs, those pairs with the wider view first, and their transforms.
    """
    kept = np.flatnonzero(_has_valid_scale(transforms))
    pairs, transforms = pairs[kept], transforms[kept]
    swap = np.abs(np.linalg.det(transforms[:, :, :2])) > 1
    inverse = np.linalg.inv(transforms[swap, :, :2])
    pairs[swap], transforms[swap] = (
        pairs[swap, ::-1],
        np.concatenate([inverse, -inverse @ transforms[swap, :, 2:]], axis=2),
    )
    for side, n_iter, min_correlation in _PYRAMID_LEVELS:
        if len(kept):
            transforms, correlation = _refine_transforms(
                images.take(pairs[:, 0]), images.take(pairs[:, 1]), transforms, side, n_iter
            )
            is_aligned = (correlation > min_correlation) & _has_valid_scale(transforms)
            kept, pairs, transforms = kept[is_aligned], pairs[is_aligned], transforms[is_aligned]
    return kept, pairs, transforms


def _has_valid_scale(transforms: np.ndarray) -> np.ndarray:
    area_ratio = np.abs(np.linalg.det(transforms[:, :, :2]))
    return (_AREA_RATIO_BOUNDS[0] < area_ratio) & (area_ratio < _AREA_RATIO_BOUNDS[1])


def _refine_transforms(
    first: ImageBatch, second: ImageBatch, transforms: np.ndarray, side: int, n_iter: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `transforms` after `n_iter` Lucas–Kanade steps, and the correlation of each aligned pair.

    Each step regresses the second image on the first, its gradients and a linear illumination term.
    """
    pair_count, stride, points = len(transforms), IMAGE_SIZE // side, make_pixel_grid(side)
    fixed, moving = (apply_blur(batch.pixels, 0.6 * stride, side) for batch in (first, second))
    centers = np.s_[:, stride // 2 :: stride, stride // 2 :: stride]
    visible, second_mask = (
        ~first.padding_mask[centers].reshape(pair_count, -1),
        second.padding_mask[centers].astype(np.float32),
    )
    dy, dx = (
        gradient.reshape(pair_count, 1, -1) * (side / 2) for gradient in np.gradient(fixed, axis=(1, 2))
    )
    intensity = (fixed - fixed.mean(axis=(1, 2), keepdims=True)).reshape(pair_count, 1, -1)
    plane = np.broadcast_to(points, (pair_count, *points.shape))
    basis = np.concatenate([dx * points, dy * points, intensity, plane], axis=1)
    for iteration in range(n_iter):
        warped_points = transforms @ points
        warped = sample_bilinear(moving, warped_points)
        if iteration == 0:
            overlap = (
                visible
                & (np.abs(warped_points) < 1 - 1 / side).all(axis=1)
                & (sample_bilinear(second_mask, warped_points) < 0.1)
            )
            weighted = basis * overlap[:, None].astype(np.float32)
            inverse = np.linalg.inv(weighted @ basis.mT + 0.01 * np.eye(basis.shape[1]))
        coefficients = (inverse @ (weighted @ warped[:, :, None]))[:, :, 0]
        update = (
            (coefficients[:, :6] / np.maximum(coefficients[:, 6:7], 0.1)).reshape(-1, 2, 3).clip(-0.15, 0.15)
        )
        transforms = (transforms - transforms[:, :, :2] @ update).astype(np.float32)
    a, b = (
        (image - apply_blur(image, 1.5)).reshape(pair_count, -1) * overlap
        for image in (fixed, warped.reshape(fixed.shape))
    )
    return transforms, np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b) + 1e-6)
