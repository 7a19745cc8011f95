"""Blur and sample batches of small square images.

A point is (x, y), with each coordinate from -1 to 1 across the image, whatever its size and aspect ratio.
A transform is a 2×3 affine matrix.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

IMAGE_SIZE = 64


class ImageBatch(NamedTuple):
    pixels: np.ndarray  # IMAGE_SIZE×IMAGE_SIZE grey levels
    padding_mask: np.ndarray  # True where a pixel is rotation padding
    sizes: np.ndarray  # the file's width and height

    def take(self, rows: np.ndarray) -> "ImageBatch":
        return ImageBatch(self.pixels[rows].astype(np.float32), self.padding_mask[rows], self.sizes[rows])


def compute_pixel_centers(side: int) -> np.ndarray:
    return ((np.arange(side) + 0.5) * 2 / side - 1).astype(np.float32)


@lru_cache
def make_pixel_grid(side: int) -> np.ndarray:
    """Return the homogeneous coordinates (x, y, 1) of each pixel, as columns."""
    x, y = np.meshgrid(compute_pixel_centers(side), compute_pixel_centers(side))
    return np.stack([x.ravel(), y.ravel(), np.ones_like(x).ravel()])


@lru_cache(maxsize=2048)
def make_gaussian_matrix(sigma: float, input_size: int, output_size: int) -> np.ndarray:
    """Return the matrix that blurs `input_size` pixels by `sigma` and resamples them to `output_size`."""
    distance = (
        (compute_pixel_centers(output_size)[:, None] - compute_pixel_centers(input_size))
        * input_size
        / 2
        / sigma
    )
    # The tails are truncated, because arithmetic on denormal numbers is very slow.
    weights = np.exp(-0.5 * np.minimum(distance**2, 25)) * (np.abs(distance) < 5)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def apply_blur(images: np.ndarray, sigma: float, side: int | None = None) -> np.ndarray:
    matrix = make_gaussian_matrix(sigma, images.shape[-1], side or images.shape[-1])
    return matrix @ (images @ np.ascontiguousarray(matrix.T))


def sample_bilinear(
    images: np.ndarray, points: np.ndarray, image_indices: np.ndarray | None = None
) -> np.ndarray:
    """Return in row i the values of image `image_indices[i]` (by default i) at the 2×k `points[i]`.

    Points outside the image are clamped to its edge. OpenCV limits the stacked images and the result to
    32,766 rows.
    """
    if not len(points):
        return points[:, 0]
    side = images.shape[-1]
    image_indices = np.arange(len(images)) if image_indices is None else image_indices
    pixels = points * np.float32(side / 2)
    pixels += np.float32((side - 1) / 2)
    np.clip(pixels, 0, side - 1, out=pixels)
    rows = pixels[:, 1] + (image_indices[:, None] * side).astype(np.float32)
    return cv2.remap(images.reshape(-1, side), pixels[:, 0], rows, cv2.INTER_LINEAR)
