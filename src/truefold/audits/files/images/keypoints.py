"""Detect blob keypoints, with descriptors that are invariant to flips, rotation, cropping and brightness.

The black or white corner padding that a rotation adds is detected and inpainted first.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from truefold.audits.files.images.planes import IMAGE_SIZE, apply_blur, make_gaussian_matrix, sample_bilinear

_HALF_SIZE = IMAGE_SIZE // 2
_BASE_SIGMA, _SCALE_STEP, _N_LEVELS = 1.3, 2 ** (1 / 3), 8
_MAX_KEYPOINTS, _MAX_STRETCHED_KEYPOINTS = 36, 10  # per image
_PATCH_RADIUS = 4.0  # in units of the blob's scale
_RINGS = {0.25: 2, 0.5: 3, 0.75: 4, 1.0: 5}  # each ring's radius, and its highest harmonic
_ANGLES = np.arange(16) * np.pi / 8
_PATCH_POINTS = np.concatenate(
    [[radius * np.cos(_ANGLES), radius * np.sin(_ANGLES)] for radius in _RINGS], axis=1
)
_HARMONICS = np.array(
    [
        (ring, harmonic)
        for ring, max_harmonic in enumerate(_RINGS.values())
        for harmonic in range(max_harmonic + 1)
    ]
)
_FOURIER_BASIS = np.stack(
    [np.kron(np.eye(len(_RINGS))[ring], np.exp(-1j * harmonic * _ANGLES)) for ring, harmonic in _HARMONICS],
    axis=1,
).astype(np.complex64)
_FULL_IMAGE_FRAME = 0.8 * np.eye(2, 3)
_CORNER_TOLERANCE = 5  # grey levels by which compression can change a uniform colour


class Keypoints(NamedTuple):
    image_index: np.ndarray
    frame: np.ndarray  # 2×3 affine transforms from the normalised patch to the image
    descriptor: np.ndarray  # unit vectors, which are close for similar patches


def detect_keypoints(images: np.ndarray, aspect_ratios: np.ndarray) -> Keypoints:
    """Return the keypoints of `images`, whose original width-to-height ratios are `aspect_ratios`.

    Changing the aspect ratio deforms blobs, so a few are also detected in a stretched view: rectangular
    images as squares (the usual network input), and square images as rectangles.
    """
    pixels, image_count = images.astype(np.float32), len(images)
    stretched = np.where(np.abs(np.log(aspect_ratios)) > 0.2, 1, aspect_ratios * 1.3)
    batches = []
    for ratios, max_keypoints in ((aspect_ratios, _MAX_KEYPOINTS), (stretched, _MAX_STRETCHED_KEYPOINTS)):
        stretch = np.exp(np.round(np.log(ratios).clip(-1.4, 1.4) * 20) / 40)
        levels = _build_scale_space(pixels, stretch)
        batches.append(_compute_descriptors(levels, *_detect_blobs(levels, stretch, max_keypoints)))
    # The whole image is one more patch, for images that are too smooth to have blobs.
    batches.append(
        _compute_descriptors(
            levels,
            np.arange(image_count),
            np.full(image_count, 4),
            np.tile(_FULL_IMAGE_FRAME, (image_count, 1, 1)),
        )
    )
    return Keypoints(*map(np.concatenate, zip(*batches, strict=True)))


def _build_scale_space(pixels: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """Return each image at increasing blur levels, which are isotropic at the aspect ratio of `stretch`."""
    levels = np.empty((len(pixels), _N_LEVELS, _HALF_SIZE, _HALF_SIZE), np.float32)
    for factor in np.unique(stretch):
        vertical, horizontal = (
            _make_blur_matrices(factor),
            np.ascontiguousarray(_make_blur_matrices(1 / factor).mT),
        )
        levels[stretch == factor] = vertical @ pixels[stretch == factor, None] @ horizontal
    return levels


def _compute_descriptors(
    levels: np.ndarray, image_index: np.ndarray, level: np.ndarray, frame: np.ndarray
) -> Keypoints:
    frame = frame.astype(np.float32)
    points = frame[:, :, :2] @ _PATCH_POINTS.astype(np.float32) + frame[:, :, 2:]
    patches = sample_bilinear(
        levels.reshape(-1, _HALF_SIZE, _HALF_SIZE), points, image_index * _N_LEVELS + level
    )
    patches -= patches.mean(axis=1, keepdims=True)
    has_contrast = patches.std(axis=1) > 0.1
    descriptor, rotation = _normalize_orientation(patches[has_contrast])
    frame = frame[has_contrast]
    frame[:, :, :2] = frame[:, :, :2] @ rotation
    return Keypoints(image_index[has_contrast], frame, descriptor)


@lru_cache(maxsize=256)
def _make_blur_matrices(stretch: float) -> np.ndarray:
    return np.stack(
        [
            make_gaussian_matrix(_BASE_SIGMA * _SCALE_STEP**level * stretch, IMAGE_SIZE, _HALF_SIZE)
            for level in range(_N_LEVELS)
        ]
    )


def _detect_blobs(
    levels: np.ndarray, stretch: np.ndarray, max_keypoints: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the image index, level and frame of the strongest difference-of-Gaussians extrema."""
    response = np.abs(levels[:, 1:] - levels[:, :-1])
    flat = response.ravel()
    strides = (1, _HALF_SIZE, _HALF_SIZE**2)
    local_max = flat
    for stride in strides[:2]:
        local_max = np.maximum(
            np.maximum(local_max[: -2 * stride], local_max[2 * stride :]), local_max[stride:-stride]
        )
    peaks = np.flatnonzero(flat[_HALF_SIZE + 1 : -_HALF_SIZE - 1] == local_max) + _HALF_SIZE + 1
    image_index, level, y, x = np.unravel_index(peaks, response.shape)
    is_interior = (
        (level > 0) & (level < _N_LEVELS - 2) & (np.minimum(x, y) > 0) & (np.maximum(x, y) < _HALF_SIZE - 1)
    )
    peaks = peaks[is_interior]
    peaks = peaks[
        flat[peaks] > np.maximum(np.maximum(flat[peaks - strides[2]], flat[peaks + strides[2]]), 0.02)
    ]
    image_index, level, y, x = np.unravel_index(peaks, response.shape)
    dx, dy, dlevel = (
        _interpolate_peak(flat[peaks - stride], flat[peaks], flat[peaks + stride]) for stride in strides
    )
    radius = _PATCH_RADIUS * _BASE_SIGMA * _SCALE_STEP ** (level + dlevel + 0.5) * 2 / IMAGE_SIZE
    frame = np.zeros((len(peaks), 2, 3))
    frame[:, 0, 0], frame[:, 1, 1] = radius / stretch[image_index], radius * stretch[image_index]
    frame[:, 0, 2], frame[:, 1, 2] = (x + dx + 0.5) * 2 / _HALF_SIZE - 1, (y + dy + 0.5) * 2 / _HALF_SIZE - 1
    margin = ((1 - np.abs(frame[:, :, 2])) / frame[:, [0, 1], [0, 1]]).min(axis=1)
    order = np.lexsort((-flat[peaks] * np.minimum(margin, 1) ** 2, image_index))
    order = order[margin[order] > 0.65]  # a patch may extend slightly beyond the edge
    kept = order[rank_within_groups(image_index[order]) < max_keypoints]
    return image_index[kept], np.maximum(level[kept] - 1, 0), frame[kept]


def rank_within_groups(groups: np.ndarray) -> np.ndarray:
    """Return the index of each item within its group. `groups` must be sorted."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _interpolate_peak(before: np.ndarray, peak: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the subpixel offset of a peak, from a parabola through three samples."""
    return (after - before) / (2 * (2 * peak - before - after) + 1e-6)


def _normalize_orientation(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each patch's descriptor, and the rotation and flip that give it a canonical orientation.

    The first harmonic determines the rotation, and the sign of the second determines the flip.
    """
    spectrum = patches @ _FOURIER_BASIS
    order = _HARMONICS[:, 1]
    angle = -np.angle(spectrum[:, order == 1].sum(axis=1))
    spectrum *= np.exp(1j * angle[:, None] * order.astype(np.float32))
    flip_sign = np.where(spectrum[:, order == 2].sum(axis=1).imag < 0, -1, 1).astype(np.float32)
    # High harmonics are weak in photographs but the most discriminative, so they are amplified.
    spectrum *= (np.maximum(order, 1) ** 0.6).astype(np.float32)
    descriptor = np.concatenate([spectrum.real, spectrum.imag[:, order > 0] * flip_sign[:, None]], axis=1)
    cos, sin = np.cos(angle), np.sin(angle)
    rotation = np.stack([cos, -sin * flip_sign, sin, cos * flip_sign], axis=1).reshape(-1, 2, 2)
    return descriptor / (np.linalg.norm(descriptor, axis=1, keepdims=True) + 1e-9), rotation


def _make_corner_masks(depth: float) -> np.ndarray:
    """Return a flattened mask for each image corner of the region that rotation padding can occupy.

    `depth` is the thickness of the region at the corner, as a fraction of the image size.
    """
    y, x = np.mgrid[:IMAGE_SIZE, :IMAGE_SIZE] / IMAGE_SIZE
    mask = np.minimum(x + y / 4, y + x / 4) < depth
    return np.reshape([mask, mask[:, ::-1], mask[::-1], mask[::-1, ::-1]], (4, -1)).astype(np.float32)


_CORNER_MASKS = _make_corner_masks(0.3)
_BACKGROUND_MASKS = (_CORNER_MASKS - _make_corner_masks(0.26)) * (1 - _make_corner_masks(0.2).max(axis=0))


def detect_rotation_padding(images: np.ndarray) -> np.ndarray:
    """Return a mask of the rotation padding in `images`.

    Padding pixels are near a corner and have its colour, which must be the image's darkest or lightest.
    """
    pixels = images.reshape(len(images), -1)
    corners = [0, IMAGE_SIZE - 1, IMAGE_SIZE * (IMAGE_SIZE - 1), IMAGE_SIZE * IMAGE_SIZE - 1]
    low, high = pixels.min(axis=1, keepdims=True), pixels.max(axis=1, keepdims=True)
    margin = np.minimum((high - low) // 8, _CORNER_TOLERANCE)
    mask = np.zeros(pixels.shape, bool)
    for extreme in (pixels <= low + margin, pixels >= high - margin):
        # A colour that extends beyond the largest possible padding is the image's own background.
        background = extreme.astype(np.float32) @ _BACKGROUND_MASKS.T > 0.15 * _BACKGROUND_MASKS[0].sum()
        mask |= extreme & ((extreme[:, corners] & ~background).astype(np.float32) @ _CORNER_MASKS > 0)
    # Dilate to include the blurred boundary. Two padding rows separate the stacked images.
    padded = np.pad(mask.reshape(images.shape), ((0, 0), (0, 2), (0, 0))).astype(np.uint8)
    dilated = cv2.dilate(padded.reshape(-1, IMAGE_SIZE), np.ones((5, 5), np.uint8))
    return dilated.reshape(padded.shape)[:, :IMAGE_SIZE].astype(bool)


def fill_masked_pixels(images: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Inpaint the pixels in `mask` from their neighbours, so that padding edges produce no keypoints."""
    has_mask = mask.any(axis=(1, 2))
    visible = (~mask[has_mask]).astype(np.float32)
    masked = images[has_mask] * visible
    mean = masked.sum(axis=(1, 2), keepdims=True) / visible.sum(axis=(1, 2), keepdims=True)
    fill_values = (apply_blur(masked, 3) + 1e-4 * mean) / (apply_blur(visible, 3) + 1e-4)
    filled = images.copy()
    filled[has_mask] = np.where(mask[has_mask], fill_values + 0.5, masked)
    return filled
