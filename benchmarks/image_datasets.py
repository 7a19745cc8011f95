"""Directories of images with injected duplicates, for `image_copies.py` and `image_weights.py`."""

import gzip
import io
from pathlib import Path

import numpy as np
import skimage
import sklearn.datasets
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scipy import ndimage

SKIMAGE = Path(skimage.__file__).parent / "data"
BUNDLED = [
    *(
        SKIMAGE / f"{name}.png"
        for name in ("astronaut", "brick", "camera", "cell", "chelsea", "coffee", "coins")
    ),
    *(
        SKIMAGE / f"{name}.png"
        for name in ("grass", "gravel", "ihc", "moon", "motorcycle_left", "page", "text")
    ),
    *(SKIMAGE / f"{name}.jpg" for name in ("hubble_deep_field", "retina", "rocket")),
    *sorted((Path(sklearn.datasets.__file__).parent / "images").glob("*.jpg")),
]
PLASMA = (
    "Autumn BytheWater ColdRipple ColorfulCups EveningGlow FallenLeaf Grey Kite OneStandsOut Path summer_1am"
)


def flip(image, rng):
    return ImageOps.mirror(image) if rng.random() < 0.7 else ImageOps.flip(image)


def rotate_right_angle(image, rng):
    return image.rotate(90 * int(rng.integers(1, 4)), expand=True)


def rotate_small_angle(image, rng):
    angle = rng.choice([-1, 1]) * min(rng.uniform(2, 18), 15)
    corners, expand = rng.choice(["black", "white", "reflect"]), rng.random() < 0.5
    resample = [Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC][
        rng.integers(3)
    ]
    plain = image.rotate(angle, resample, expand, fillcolor="white" if corners == "white" else "black")
    if corners != "reflect":
        return plain
    pad = max(image.size) // 2
    wide = Image.fromarray(np.pad(image.convert("RGB"), ((pad, pad), (pad, pad), (0, 0)), "reflect"))
    left, top = (wide.width - plain.width) // 2, (wide.height - plain.height) // 2
    return wide.rotate(angle, resample).crop((left, top, left + plain.width, top + plain.height))


def crop(image, rng):
    """Crop `image` randomly to 70-100% of each dimension, or to 70% of both with probability 0.25."""
    fractions = (0.7, 0.7) if rng.random() < 0.25 else rng.uniform(0.7, 1, 2)
    width, height = np.round(np.multiply(image.size, fractions)).astype(int).tolist()
    left, top = rng.integers([image.width - width + 1, image.height - height + 1]).tolist()
    return image.crop((left, top, left + width, top + height))


def convert_to_grayscale(image, rng):
    return image.convert("L")


def resize(image, rng):
    scale = rng.uniform(0.5, 1.5)
    return image.resize((round(image.width * scale), round(image.height * scale)))


def resize_to_square(image, rng):
    """Resize `image` to a square with the length of its shorter side."""
    return image.resize((min(image.size),) * 2)


def encode_as_jpeg(image, rng):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=int(rng.integers(30, 80)))
    return Image.open(buffer)


def adjust_brightness(image, rng):
    """Apply a random gain (probability 0.6), offset (0.2) or gamma correction (0.2) to `image`."""
    factor, way = rng.choice([rng.uniform(0.6, 0.9), rng.uniform(1.1, 1.4)]), rng.random()
    if way < 0.6:
        return ImageEnhance.Brightness(image).enhance(factor)
    levels = np.arange(256)
    curve = levels + 100 * (factor - 1) if way < 0.8 else 255 * (levels / 255) ** factor
    return image.point(curve.clip(0, 255).round().astype(int).tolist() * len(image.getbands()))


CHANGES = [
    flip,
    rotate_right_angle,
    rotate_small_angle,
    crop,
    convert_to_grayscale,
    resize,
    resize_to_square,
    encode_as_jpeg,
    adjust_brightness,
]


def apply_augmentations(image, count, rng):
    changes = [CHANGES[index] for index in rng.choice(len(CHANGES), count, replace=False)]
    for change in changes:
        image = change(image, rng)
    return image, "+".join(change.__name__ for change in changes)


def list_photographs(root, held_out):
    """Return Debian wallpaper paths under `root`: the test set if `held_out`, else the training set."""
    if held_out:
        return [
            root / f"usr/share/wallpapers/{name}/contents/images/2560x1600.jpg" for name in PLASMA.split()
        ]
    backgrounds = root / "usr/share/backgrounds"
    return sorted([*backgrounds.glob("mate/nature/*.jpg"), *backgrounds.glob("*_by_*.jpg")])


def generate_tiles(paths, across, rng, sides=(64, 256)):
    """Yield non-overlapping tiles of the images at `paths`, skipping nearly uniform tiles."""
    for path in paths:
        photo = Image.open(path).convert("RGB")
        cell = min(max(photo.width // across, 96), *photo.size)
        for left in range(0, photo.width - cell + 1, cell):
            top = 0
            while top + (height := round(cell * rng.choice([1, 0.75, 0.67]))) <= photo.height:
                scale = min(rng.uniform(*sides) / height, sides[1] / cell, 1)
                box = (left, top, left + cell, top + height)
                tile = photo.crop(box).resize((round(cell * scale), round(height * scale)), reducing_gap=2)
                top += height
                if np.std(tile.convert("L")) >= 8:
                    yield tile


def draw_watermark(image, border):
    image = image.resize((160, 160))
    pen = ImageDraw.Draw(image)
    if border:
        pen.rectangle((0, 0, 159, 159), outline="white", width=border)
        pen.rectangle((0, 0, 159, 159), outline="black", width=border // 2)
    else:
        pen.text((15, 60), "SAMPLE", fill="white", font_size=34, stroke_width=1)
    return image


def make_smooth_noise(sigma, rng, side=160):
    noise = ndimage.gaussian_filter(rng.normal(size=(side, side)), sigma)
    return noise / noise.std()


def draw_scan(rng):
    """Return a synthetic medical scan: the Shepp-Logan phantom with random deformation and texture."""
    layout = ndimage.gaussian_filter(
        np.array(Image.open(SKIMAGE / "phantom.png").convert("L").resize((160, 160)), float), 1.5
    )
    body = ndimage.map_coordinates(
        layout, np.mgrid[:160, :160] + [1.5 * make_smooth_noise(20, rng) for _ in "yx"], order=1
    )
    return to_image(
        10 + 0.8 * body + (body > 10) * (20 + 5 * make_smooth_noise(3, rng)) + 2 * make_smooth_noise(0.5, rng)
    )


def draw_sky(rng):
    y, x = np.mgrid[:160, :160] / 160
    light = rng.uniform(100, 180) + rng.uniform(0, 60) * y ** rng.uniform(1, 2) + rng.uniform(-9, 9) * x
    image = to_image(light + rng.uniform(0, 2) * make_smooth_noise(0.5, rng))
    return [
        image,
        image,
        image,
        rotate_small_angle(image, rng),
        draw_watermark(image, 0),
        draw_watermark(image, 16),
    ][rng.integers(6)]


def draw_masked_photo(photo, rng):
    """Return a low-contrast version of `photo`, masked by a random circle or triangle."""
    mask = Image.new("L", (256, 256))
    pen, (x, y), radius = ImageDraw.Draw(mask), rng.uniform(-60, 316, 2), rng.uniform(130, 260)
    if rng.random() < 0.6:
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), 255, 200, int(rng.integers(8)))
    else:
        pen.polygon([(128, y), (400, rng.uniform(-200, 128)), (400, rng.uniform(128, 456))], 255)
    side = int(rng.choice([32, 96, 128]))
    detail = np.array(photo.convert("L").resize((side, side)), float)
    inside = rng.uniform(90, 220) + (detail - detail.mean()) * rng.uniform(0.05, 0.5)
    return to_image(rng.uniform(0, 25) + inside * np.array(mask.resize((side, side))) / 255)


def draw_page(rng):
    image = Image.new("L", (240, 320), "white")
    pen = ImageDraw.Draw(image)
    pen.text((20, 12), "Monthly statement", font_size=22)
    for top in range(56, 300, 16):
        words = (
            "".join(rng.choice(list("aeioutnshrdl"), rng.integers(2, 9))) for _ in range(rng.integers(3, 6))
        )
        pen.text((20, top), " ".join(words), font_size=12)
    return image


def to_image(values):
    return Image.fromarray(np.clip(values, 0, 255).astype(np.uint8))


def make_similar_image_sets(root, held_out, rng):
    """Return named sets of similar, non-duplicate images. `held_out` selects one of two disjoint halves."""
    half = np.s_[int(held_out) :: 2]
    clothes = gzip.decompress(
        (root / "usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz").read_bytes()
    )
    sheet = np.array(Image.open(root / "usr/share/doc/opencv-doc/examples/data/digits.png").convert("L"))
    digits = sheet.reshape(50, 20, 100, 20).swapaxes(1, 2).reshape(-1, 20, 20)
    photos = list(generate_tiles(list_photographs(root, held_out), 7, rng))
    return {
        "faces, 25 px": map(to_image, np.load(SKIMAGE / "lfw_subset.npy")[:100][half] * 255),
        "clothes, 28 px": map(
            to_image, np.frombuffer(clothes[16:], np.uint8).reshape(-1, 28, 28)[half][:3000]
        ),
        "digits, 28 px": (to_image(np.pad(image, 4)) for image in digits[half]),
        "digits, 8 px": map(to_image, sklearn.datasets.load_digits().images[half] * 16),
        "photographs, 32 px": (image.resize((32, 32)) for image in photos),
        "one watermark": (draw_watermark(image, 0) for image in photos),
        "one border": (draw_watermark(image, 12) for image in photos),
        "drawn scans of one layout": (draw_scan(rng) for _ in range(400)),
        "drawn pages of one layout": (draw_page(rng) for _ in range(300)),
        "drawn textures": (
            to_image(128 + 40 * make_smooth_noise(rng.uniform(0.7, 6), rng)) for _ in range(300)
        ),
        "drawn empty skies": (draw_sky(rng) for _ in range(600)),
        "plain outlines": (draw_masked_photo(image, rng) for image in photos),
    }


def write_image_directory(directory, images, rng, copied, suffixes=("jpg", "jpg", "png")):
    """Write `images` to `directory`, adding augmented duplicates of each with probability `copied`.

    Return the paths, the source index of each path, and the duplicate pairs as (index, index, kind).
    """
    directory.mkdir(parents=True)
    paths, sources, planted = [], [], []
    for source, image in enumerate(images):
        versions = [(image, "")]
        if rng.random() < copied:
            count = rng.choice([1, 2, 3, 0, 6], p=[0.34, 0.2, 0.2, 0.23, 0.03])
            if count == 0:
                versions = [
                    (apply_augmentations(image, rng.integers(1, 3), rng)[0], "copy against copy")
                    for _ in "ab"
                ]
            elif count == 6:
                versions += [
                    (apply_augmentations(image, rng.integers(1, 3), rng)[0], "one of six") for _ in range(6)
                ]
            else:
                copy, name = apply_augmentations(image, count, rng)
                versions.append((copy, name if count == 1 else f"{count} changes"))
        planted += [
            (len(paths), len(paths) + offset, kind) for offset, (_, kind) in enumerate(versions) if offset
        ]
        for version, _ in versions:
            paths.append(directory / f"{len(paths):06}.{rng.choice(suffixes)}")
            version.save(paths[-1], quality=90, compress_level=1)
            sources.append(source)
    return paths, np.array(sources), planted
