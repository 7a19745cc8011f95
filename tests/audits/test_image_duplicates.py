"""The image matcher finds augmented copies of real photographs, and does not match distinct images."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_digits

from truefold.audits.files.images import UnreadableImageError, find_duplicate_images, make_thumbnail

DATA = Path(skimage.__file__).parent / "data"
NAMES = ["astronaut", "camera", "chelsea", "coffee", "coins", "gravel", "ihc", "motorcycle_left"]
PHOTOS = [Image.open(DATA / f"{name}.png").convert("RGB").reduce(2) for name in NAMES]


def crop_image(image, left=0.0, top=0.0, width_fraction=0.7, height_fraction=0.7):
    width, height = image.size
    return image.crop(
        [
            round(bound)
            for bound in (
                left * width,
                top * height,
                (left + width_fraction) * width,
                (top + height_fraction) * height,
            )
        ]
    )


def recompress_jpeg(image):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=25)
    return Image.open(buffer)


AUGMENTATIONS = {
    "mirror": ImageOps.mirror,
    "right angle": lambda image: image.rotate(90, expand=True),
    "black corners": lambda image: image.rotate(15),
    "white corners, expanded": lambda image: image.rotate(-15, expand=True, fillcolor="white"),
    "corner crop": crop_image,
    "narrow crop": lambda image: crop_image(image, left=0.3, height_fraction=1),
    "grey": ImageOps.grayscale,
    "small square": lambda image: image.resize((64, 64)),
    "recompress": recompress_jpeg,
    "brighten": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
    "three at once": lambda image: ImageOps.flip(crop_image(image.rotate(8), 0.1, 0.15, 0.8, 0.75)),
}


def save_images(directory, images, suffix="bmp"):
    paths = [directory / f"{index}.{suffix}" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    return paths


def find_cluster_labels(paths):
    pairs = find_duplicate_images(paths).pairs
    return connected_components(coo_array((np.ones(len(pairs)), pairs.T), shape=(len(paths),) * 2))[
        1
    ].tolist()


@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_each_augmented_image_is_paired_with_its_original_only(tmp_path, augmentation):
    duplicates = find_duplicate_images(
        save_images(tmp_path, PHOTOS + [AUGMENTATIONS[augmentation](photo) for photo in PHOTOS])
    )
    assert duplicates.pairs.tolist() == [[index, index + len(PHOTOS)] for index in range(len(PHOTOS))]


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 3), st.floats(-15, 15), st.floats(0, 0.2), st.floats(0, 0.2))
def test_augmented_images_are_paired_without_their_original(tmp_path_factory, photo_index, angle, left, top):
    images = [
        PHOTOS[photo_index].rotate(angle),
        ImageOps.mirror(crop_image(PHOTOS[photo_index], left, top, 0.8, 0.8)),
        PHOTOS[6],
    ]
    assert find_duplicate_images(save_images(tmp_path_factory.mktemp("pair"), images)).pairs.tolist() == [
        [0, 1]
    ]


def test_two_dense_groups_of_near_duplicates_form_one_cluster_deterministically(tmp_path):
    views = [PHOTOS[0], crop_image(PHOTOS[0], 0.2, 0.1)]
    paths = save_images(
        tmp_path,
        [ImageEnhance.Brightness(view).enhance(1 - step / 100) for view in views for step in range(15)]
        + PHOTOS[1:3],
    )
    assert find_cluster_labels(paths) == [0] * 30 + [1, 2]
    assert np.array_equal(find_duplicate_images(paths).pairs, find_duplicate_images(paths).pairs)


def make_tiles():
    return [
        crop_image(photo, x / 3, y / 3, 1 / 3, 1 / 3).resize((96, 96))
        for photo in PHOTOS
        for x in range(3)
        for y in range(3)
    ]


def make_watermarked_tiles():
    images = [ImageOps.expand(tile, 8, "white") for tile in make_tiles()]
    for image in images:
        ImageDraw.Draw(image).text((14, 40), "SAMPLE", fill="white", font_size=22)
    return images


DISTINCT_IMAGES = {
    "tiles": make_tiles,
    "watermark and border": make_watermarked_tiles,
    "faces": lambda: [
        Image.fromarray(np.uint8(pixels * 255)) for pixels in np.load(DATA / "lfw_subset.npy")[:100]
    ],
    "digits": lambda: [Image.fromarray(np.uint8(pixels * 15)) for pixels in load_digits().images[:400]],
    "uniform": lambda: [Image.new("L", (30 + index, 40), index // 2 * 20) for index in range(20)],
}


@pytest.mark.parametrize("dataset", DISTINCT_IMAGES)
def test_the_false_positive_rate_is_under_one_percent(tmp_path, dataset):
    paths = save_images(tmp_path, DISTINCT_IMAGES[dataset]())
    assert len(np.unique(find_duplicate_images(paths).pairs)) < len(paths) / 100


def test_every_encoding_decodes_to_the_same_image(tmp_path):
    photo = PHOTOS[2]
    grey = np.asarray(photo.convert("L"))
    alpha_image = Image.new("RGBA", photo.size)
    alpha_image.putalpha(Image.fromarray(255 - grey))
    rotated_exif = Image.Exif()
    rotated_exif[0x0112] = 6
    versions = {
        "plain.png": (photo, {}),
        "palette.png": (photo.quantize(), {}),
        "deep.png": (Image.fromarray(grey.astype(np.uint16) * 16), {}),
        "float.tif": (Image.fromarray(grey.astype(np.float32) / 255), {}),
        "print.jpg": (photo.convert("CMYK"), {}),
        "alpha.png": (alpha_image, {}),
        "web.webp": (photo, {}),
        "film.gif": (photo, {"save_all": True, "append_images": [PHOTOS[0]]}),
        "phone.jpg": (photo.rotate(90, expand=True), {"exif": rotated_exif}),
        "phone.tif": (photo.rotate(90, expand=True), {"exif": rotated_exif}),
        "misnamed.jpg": (photo, {"format": "PNG"}),
    }
    for name, (image, options) in versions.items():
        image.save(tmp_path / name, **options)
    paths = [tmp_path / name for name in versions]
    assert find_cluster_labels(paths) == [0] * len(paths)
    assert find_duplicate_images(paths).sizes.tolist() == [list(photo.size)] * len(paths)
    for path in paths:
        thumbnail = Image.open(io.BytesIO(make_thumbnail(path)))
        assert max(thumbnail.size) == 160 and not thumbnail.getexif()
        assert np.corrcoef(np.ravel(thumbnail.convert("L").resize(photo.size)), grey.ravel())[0, 1] > 0.95, (
            path
        )


def test_unreadable_files_are_reported_and_skipped(tmp_path):
    good, copy, truncated = save_images(tmp_path, [PHOTOS[0], ImageOps.mirror(PHOTOS[0]), PHOTOS[1]], "jpg")
    truncated.write_bytes(truncated.read_bytes()[:2000])
    (tmp_path / "empty.png").touch()
    (tmp_path / "huge.pgm").write_bytes(b"P5 12000 11000 255 ")
    (tmp_path / "vast.pgm").write_bytes(b"P5 90000 90000 255 ")
    duplicates = find_duplicate_images(
        [
            truncated,
            good,
            *(tmp_path / name for name in ("empty.png", "huge.pgm", "vast.pgm", "gone.png")),
            copy,
        ]
    )
    assert duplicates.pairs.tolist() == [[1, 6]]
    assert (
        list(duplicates.read_errors)
        == np.flatnonzero(duplicates.sizes.sum(axis=1) == 0).tolist()
        == [0, 2, 3, 4, 5]
    )
    assert duplicates.read_errors[0].startswith("damaged")
    assert duplicates.read_errors[3] == duplicates.read_errors[4] == "more than 120,000,000 pixels"
    with pytest.raises(UnreadableImageError):
        make_thumbnail(truncated)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sizes", [[], [(1, 1)], [(50, 50)], [(1, 300), (300, 2), (2, 2), (3, 3), (2000, 5)]])
def test_small_inputs_and_extreme_shapes_have_no_duplicates(tmp_path, sizes):
    duplicates = find_duplicate_images(
        save_images(tmp_path, [photo.resize(size) for photo, size in zip(PHOTOS, sizes, strict=False)])
    )
    assert duplicates.pairs.shape == (0, 2)
    assert duplicates.sizes.tolist() == [list(size) for size in sizes]


def test_import_without_faiss_raises_module_not_found_error():
    program = "import sys; sys.modules['faiss'] = None; import truefold.audits.files.images"
    assert (
        b"ModuleNotFoundError" in subprocess.run([sys.executable, "-c", program], capture_output=True).stderr
    )
