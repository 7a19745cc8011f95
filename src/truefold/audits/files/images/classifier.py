"""Classify pairs of aligned images as near-duplicates or as merely similar.

Similar images share outlines, a layout or a watermark. Near-duplicates also share fine detail, in every
direction and across the whole overlap. A small neural network combines features that measure this;
`benchmarks/image_weights.py` fits its weights.
"""

import json
from functools import cache
from importlib.resources import files

import numpy as np

from truefold.audits.files.images.planes import (
    IMAGE_SIZE,
    ImageBatch,
    make_gaussian_matrix,
    make_pixel_grid,
    sample_bilinear,
)

# The squared gradients that rounding and compression can explain.
_ROUNDING_NOISE, _COMPRESSION_NOISE = 0.3, 2.0
_BLUR_COLUMN, _AGREEMENT_COLUMN = 3, 6  # indices into the pair features
_SATURATION_LEVEL = 250  # grey level
_WINDOW_MATRIX = make_gaussian_matrix(3.0, IMAGE_SIZE - 2, 10)
_SIGMAS = np.arange(0.3, 6, 0.1)
_BLUR_MATRICES = np.stack([make_gaussian_matrix(sigma, IMAGE_SIZE, IMAGE_SIZE) for sigma in _SIGMAS])


def predict_duplicates(features: np.ndarray) -> np.ndarray:
    """Return whether each row of pair `features` describes a near-duplicate."""
    weights = _load_weights()
    hidden = np.tanh(
        features.clip(weights["low"], weights["high"]) @ weights["inner"] + weights["inner_bias"]
    )
    # Below about 11 pixels a side, an affine transform can match different shapes: raise the threshold.
    is_low_resolution = features[:, _BLUR_COLUMN] > 1
    return hidden @ weights["outer"] + weights["outer_bias"] > np.where(is_low_resolution, 2.5, 1)


def should_realign(features: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs to align again: those with low blur and high agreement in `features`."""
    return (features[:, _BLUR_COLUMN] < 0.1) & (features[:, _AGREEMENT_COLUMN] > 0.5)


@cache
def _load_weights() -> dict[str, np.ndarray]:
    stored = json.loads(files(__package__).joinpath("weights.json").read_text(encoding="utf-8"))
    return {name: np.array(values) for name, values in stored.items()}


def compute_pair_features(
    first: ImageBatch, second: ImageBatch, transforms: np.ndarray, support: np.ndarray
) -> np.ndarray:
    """Return one row of classifier features for each pair, computed on the overlap of its images."""
    warped_points, shape = transforms @ make_pixel_grid(IMAGE_SIZE), first.pixels.shape
    inside = (np.abs(warped_points) < 1 - 3 / IMAGE_SIZE).all(axis=1)
    # Padding pixels are made negative, so that one sampling pass gives both the image and its mask.
    warped = sample_bilinear(second.pixels - np.float32(1e4) * second.padding_mask, warped_points).reshape(
        shape
    )
    overlap = (inside.reshape(shape) & (warped >= 0) & ~first.padding_mask).astype(np.float32)
    a, b, contrast, brightness_offset = _normalize_contrast(first.pixels, warped * overlap, overlap)
    a, b, blur_sigma = _match_sharpness(a, b, first.sizes, second.sizes * _compute_scale(transforms))
    difference = a - b
    residual = np.sqrt(_compute_weighted_mean(difference * difference, overlap) + 0.1) / contrast
    columns = [
        np.log(residual),
        np.log(contrast),
        brightness_offset,
        np.log(blur_sigma),
        overlap.mean(axis=(1, 2)),
        np.log(support),
    ]
    return np.stack(
        [
            *columns,
            *_compute_gradient_features(a + b, difference, overlap),
            *_compute_geometry_features(transforms, first.sizes, second.sizes),
        ],
        axis=1,
    )


def _compute_scale(transforms: np.ndarray) -> np.ndarray:
    return np.sqrt(np.abs(np.linalg.det(transforms[:, :, :2])))[:, None]


def _compute_weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    values, weights = values.reshape(len(values), -1), weights.reshape(len(values), -1)
    return np.vecdot(values, weights) / (weights.sum(axis=1) + 1e-3)


def _normalize_contrast(a: np.ndarray, b: np.ndarray, overlap: np.ndarray) -> tuple[np.ndarray, ...]:
    """Scale `a` and `b` to the higher contrast, and clip both at the lower saturation level.

    Return both images, that contrast, and the brightness change that a gain does not explain.
    """
    usable = overlap * ((a < _SATURATION_LEVEL) & (b < _SATURATION_LEVEL))
    mean_a, mean_b = _compute_weighted_mean(a, usable), _compute_weighted_mean(b, usable)
    a, b = a - mean_a[:, None, None], b - mean_b[:, None, None]
    std_a, std_b = (
        np.sqrt(_compute_weighted_mean(a * a, usable) + 0.1),
        np.sqrt(_compute_weighted_mean(b * b, usable) + 0.1),
    )
    contrast = np.maximum(std_a, std_b)
    white_level = (np.minimum((255 - mean_a) / std_a, (255 - mean_b) / std_b) * contrast)[:, None, None]
    a = np.minimum(a * (contrast / std_a)[:, None, None], white_level)
    b = np.minimum(b * (contrast / std_b)[:, None, None], white_level)
    level_a, level_b = mean_a / std_a, mean_b / std_b
    brightness_offset = np.abs(level_a - level_b) / (np.maximum(level_a, level_b) + 0.1)
    # Outside the overlap the images are made equal, so that blurring spreads no difference into it.
    return a, a + (b - a) * overlap, contrast, np.sqrt(brightness_offset)


def _match_sharpness(a: np.ndarray, b: np.ndarray, *sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Blur `a` and `b` to slightly below the lower resolution of the two. Return both, and the sigma."""
    native_sigmas = [0.45 * np.maximum(IMAGE_SIZE / np.sqrt(size.prod(axis=1)), 1) for size in sizes]
    blur_sigma = np.hypot(np.maximum(*native_sigmas), 0.75)
    blurs = [
        _BLUR_MATRICES[np.searchsorted(_SIGMAS[:-1], np.sqrt(blur_sigma**2 - sigma**2) - 0.05)]
        for sigma in native_sigmas
    ]
    return blurs[0] @ a @ blurs[0].mT, blurs[1] @ b @ blurs[1].mT, blur_sigma


def _compute_gradient_features(
    total: np.ndarray, difference: np.ndarray, overlap: np.ndarray
) -> list[np.ndarray]:
    """Compare the gradients of the images' sum and difference, in 10×10 windows.

    Any two straight edges can be aligned, so agreement is measured in each window's weakest direction.
    """
    overlap = overlap[:, 1:-1, 1:-1]
    weight = _compute_window_means(overlap)
    (tx, ty), (gx, gy) = (
        (
            (image[:, 1:-1, 2:] - image[:, 1:-1, :-2]) * overlap,
            (image[:, 2:, 1:-1] - image[:, :-2, 1:-1]) * overlap,
        )
        for image in (total, difference)
    )
    products = (tx * tx, ty * ty, tx * ty, gx * gx, gy * gy, gx * gy, tx * gx + ty * gy)
    *moments, cross = (_compute_window_means(product) / (weight + 1e-3) for product in products)
    (signal, min_signal), (noise, min_noise) = (
        _compute_gradient_energies(*moments[:3]),
        _compute_gradient_energies(*moments[3:]),
    )
    # The residual if each window has its own gain, as when a colour channel is saturated.
    unexplained = np.maximum(noise - cross**2 / (4 * signal + _ROUNDING_NOISE), 0)
    weight = weight * (weight > 0.3)
    agreement = np.log((min_signal + _ROUNDING_NOISE) / (noise + _ROUNDING_NOISE))
    similarities = [
        agreement.clip(0, 1.5),
        agreement.clip(0),
        min_signal / (min_signal + 4 * _ROUNDING_NOISE),
    ]
    similarities.append(np.log((min_signal + _ROUNDING_NOISE) / (unexplained + _ROUNDING_NOISE)).clip(0, 2))
    dissimilarities = [
        min_noise / (min_signal + min_noise + 4 * _ROUNDING_NOISE),
        noise / (signal + noise + 4 * _COMPRESSION_NOISE),
    ]
    dissimilarities.append(unexplained / (signal + unexplained + 4 * _ROUNDING_NOISE))
    return [np.sqrt((term * weight).mean(axis=1)) for term in similarities] + [
        np.log(_compute_weighted_mean(term, weight) + 0.002) for term in dissimilarities
    ]


def _compute_window_means(values: np.ndarray) -> np.ndarray:
    return (_WINDOW_MATRIX @ values @ _WINDOW_MATRIX.T).reshape(len(values), -1)


def _compute_gradient_energies(
    xx: np.ndarray, yy: np.ndarray, xy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the minimum over directions of the squared gradient."""
    mean = (xx + yy) / 2
    return mean, np.maximum(mean - np.sqrt((xx - yy) ** 2 / 4 + xy**2), 0)


def _compute_geometry_features(
    transforms: np.ndarray, first_sizes: np.ndarray, second_sizes: np.ndarray
) -> list[np.ndarray]:
    """Return each transform's anisotropy, shear and displacement, which tend to be large in false matches."""
    linear = transforms[:, :, :2] * second_sizes[:, :, None] / first_sizes[:, None, :]
    major, minor = np.linalg.svd(linear, compute_uv=False).T
    shear = np.minimum(
        *(
            np.abs(gram[:, 0, 1]) / np.sqrt(gram[:, 0, 0] * gram[:, 1, 1])
            for gram in (linear @ linear.mT, linear.mT @ linear)
        )
    )
    displacement = np.abs(transforms - np.round(transforms)).max(axis=(1, 2))
    return [np.log(feature + 0.005) for feature in (np.log(major / minor), shear, displacement)]
