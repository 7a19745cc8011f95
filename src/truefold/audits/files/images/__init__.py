"""Find near-duplicate images, such as augmented copies. Requires the `images` extra."""

from truefold.audits.files.images.duplicates import ImageDuplicates, find_duplicate_images
from truefold.audits.files.images.loading import DECODABLE_SUFFIXES, UnreadableImageError, make_thumbnail

__all__ = [
    "DECODABLE_SUFFIXES",
    "ImageDuplicates",
    "UnreadableImageError",
    "find_duplicate_images",
    "make_thumbnail",
]
