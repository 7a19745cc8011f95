"""Decode image files at the lowest sufficient resolution."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from truefold.audits.files.images.planes import IMAGE_SIZE

# Only these decoders are allowed, whatever the suffix, because some of Pillow's others run programs.
_SUFFIXES_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif",
    "PNG": ".png .apng",
    "BMP": ".bmp",
    "GIF": ".gif",
    "PPM": ".ppm .pgm .pbm .pnm",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "AVIF": ".avif",
    "JPEG2000": ".jp2",
}
DECODABLE_SUFFIXES = frozenset(" ".join(_SUFFIXES_BY_FORMAT.values()).split())
MAX_PIXELS = 120_000_000
_TOO_LARGE_MESSAGE = f"more than {MAX_PIXELS:,} pixels"
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_THUMBNAIL_SIZE = 160


class UnreadableImageError(Exception):
    """An image file cannot be decoded. The message is a short reason."""


def read_grayscale(path: Path) -> tuple[np.ndarray, tuple[int, int], bool]:
    """Return the first frame as a greyscale square, its stored size, and whether EXIF transposes it.

    The EXIF orientation is not applied, because matching is invariant to flips and right-angle rotations.
    """
    with _open_image(path) as image:
        size = image.size
        image.draft("L", (IMAGE_SIZE * 3 // 2, IMAGE_SIZE * 3 // 2))
        resized = _convert_to_8bit(image, "L").resize(
            (IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR, reducing_gap=3
        )
        # Pillow applies a TIFF's orientation itself, and removes the tag.
        return (
            np.asarray(resized),
            size,
            image.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSED_ORIENTATIONS,
        )


def make_thumbnail(path: Path) -> bytes:
    """Return a JPEG thumbnail with the EXIF orientation applied and the metadata removed."""
    with ignore_pillow_warnings(), _open_image(path) as image:
        image.draft("RGB", (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
        thumbnail = _convert_to_8bit(ImageOps.exif_transpose(image), "RGB")
    thumbnail.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    thumbnail.info.clear()
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


@contextmanager
def ignore_pillow_warnings() -> Iterator[None]:
    """Suppress Pillow's warnings about metadata and size. Not thread-safe: enter it before threads start."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=list(_SUFFIXES_BY_FORMAT)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(_TOO_LARGE_MESSAGE) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError("not an image in a known format") from error
    except Exception as error:  # decoders raise errors of many kinds on damaged files
        raise UnreadableImageError(getattr(error, "strerror", None) or f"damaged: {error}") from error


def _convert_to_8bit(image: Image.Image, mode: str) -> Image.Image:
    """Convert `image` to `mode`, with 8 bits per channel and no transparency."""
    if image.mode.startswith(("I", "F")):
        image = _rescale_intensity(np.asarray(image, dtype=np.float32))
    elif image.mode == "LAB":
        image = image.getchannel("L")
    elif image.has_transparency_data:
        image = _flatten_alpha(image.convert("RGBA"))
    return image.convert(mode)


def _rescale_intensity(values: np.ndarray) -> Image.Image:
    """Min-max scale to 8 bits. High-bit-depth images rarely fill their range, and Pillow clips at 255."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    values = np.nan_to_num(values, nan=low, posinf=high, neginf=low)
    return Image.fromarray(((values - low) * (255 / ((high - low) or 1)) + 0.5).astype(np.uint8))


def _flatten_alpha(image: Image.Image) -> Image.Image:
    """Composite `image` on white, or on black if the result would be entirely white."""
    for background in ("white", "black"):
        canvas = Image.new("RGB", image.size, background)
        canvas.paste(image, mask=image)
        if canvas.convert("L").getextrema() != (255, 255):
            break
    return canvas
