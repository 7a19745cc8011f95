"""Score the image matcher on injected duplicates, and time it against CleanVision and imagededup.

    python benchmarks/image_copies.py {photographs,hard,speed,growth} [--root ROOT] [--peers PYTHON]

ROOT is where these Debian packages are installed or unpacked: plasma-workspace-wallpapers, mate-backgrounds,
lomiri-wallpapers-16.04, opencv-doc and dataset-fashion-mnist. PYTHON has cleanvision and imagededup.
Timed runs are whole processes, with start-up and imports. `photographs` and `hard` use only images that the
matcher's weights were not fitted on.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from image_datasets import (
    BUNDLED,
    generate_tiles,
    list_photographs,
    make_similar_image_sets,
    make_smooth_noise,
    to_image,
    write_image_directory,
)
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from truefold.audits.files.images import find_duplicate_images

OPENCV = [
    "aero1", "aloeL", "apple", "baboon", "board", "building", "butterfly", "ela_original", "fruits",
    "home", "leuvenA", "licenseplate_motion", "messi5", "orange", "squirrel_cls", "starry_night", "stuff",
]  # fmt: skip
# Each program assigns `pairs`, a list of file name pairs. The other tools use their default settings.
PROGRAMS = {
    "truefold": """
from truefold.audits.files.images import find_duplicate_images
paths = sorted(folder.iterdir())
pairs = [(paths[a], paths[b]) for a, b in find_duplicate_images(paths).pairs]""",
    "CleanVision": """
from cleanvision import Imagelab
lab = Imagelab(str(folder), verbose=False)
lab.find_issues({"near_duplicates": {}}, verbose=False)
sets = lab.info["near_duplicates"]["sets"] + lab.info["exact_duplicates"]["sets"]
pairs = [(each[0], other) for each in sets for other in each[1:]]""",
    "imagededup": """
from imagededup.methods import PHash
found = PHash(verbose=False).find_duplicates(image_dir=folder)
pairs = [(one, other) for one, others in found.items() for other in others]""",
}
START = "import json, sys\nfrom pathlib import Path\nfolder = Path(sys.argv[1])"
END = """
print()
print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024)
print(json.dumps([[int(Path(name).stem) for name in pair] for pair in pairs]))"""


def format_accuracy(pairs, sources, planted, by_kind=False):
    """Format the recall of the `planted` duplicates and the false positive rate of `pairs`.

    A duplicate is detected if it is in its original's connected component. An image is a false positive
    if it is paired with an image from a different source.
    """
    pairs = np.array(pairs, int).reshape(-1, 2)
    cluster = connected_components(coo_array((np.ones(len(pairs)), pairs.T), shape=(len(sources),) * 2))[1]
    is_detected = np.array([cluster[one] == cluster[other] for one, other, _ in planted], bool)
    flagged = np.unique(pairs[np.not_equal(*sources[pairs].T)])
    line = f"{len(sources)} images, {len(flagged) / len(sources):.2%} flagged wrongly"
    line += f", {is_detected.mean():.1%} of {len(is_detected)} copies found" if planted else ""
    kinds = np.array([kind for *_, kind in planted])
    for kind in np.unique(kinds) if by_kind else ():
        line += f"\n    {kind}: {is_detected[kinds == kind].sum()} of {(kinds == kind).sum()}"
    return line


def measure_tool(python, name, paths, sources, planted):
    start_time = time.perf_counter()
    command = [python, "-c", START + PROGRAMS[name] + END, paths[0].parent]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        printed = run.stdout.read()
        usage = os.wait4(run.pid, 0)[2]
    cost = f"{time.perf_counter() - start_time:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} processor s"
    megabytes, pairs = map(json.loads, printed.splitlines()[-2:])
    return f"{cost}, {megabytes} MB; {format_accuracy(pairs, sources, planted)}"


def score_photographs(options, scratch, rng):
    held_out = list_photographs(options.root, True)
    samples = [options.root / f"usr/share/doc/opencv-doc/examples/data/{name}.jpg" for name in OPENCV]
    sets = {
        "OpenCV, small tiles": generate_tiles(samples, 6, rng),
        "bundled, large tiles": generate_tiles(BUNDLED, 2, rng),
        "bundled, small tiles": generate_tiles(BUNDLED, 5, rng),
        "wallpapers, large tiles": generate_tiles(held_out, 4, rng),
        "wallpapers, small tiles": generate_tiles(held_out, 10, rng),
    }
    for name, images in sets.items():
        paths, *truth = write_image_directory(scratch / name, images, rng, 0.8)
        print(f"{name}: {format_accuracy(find_duplicate_images(paths).pairs, *truth, by_kind=True)}")


def score_similar_images(options, scratch, rng):
    for name, images in make_similar_image_sets(options.root, True, rng).items():
        paths, *truth = write_image_directory(scratch / name, images, rng, 0 if "skies" in name else 0.25)
        print(f"{name}: {format_accuracy(find_duplicate_images(paths).pairs, *truth)}")


def compare_speed(options, scratch, rng):
    held_out = list_photographs(options.root, True)
    camera = (Image.open(path).convert("RGB") for path in held_out + list_photographs(options.root, False))
    sets = {
        "64 to 256 px": generate_tiles(held_out, 10, rng),
        "6 megapixels": (image.resize((3000, 2000), Image.Resampling.BILINEAR) for image in camera),
    }
    for size, images in sets.items():
        made = write_image_directory(scratch / size, images, rng, 0.4, ["jpg"])
        for name in PROGRAMS:
            python = sys.executable if name == "truefold" else options.peers
            print(f"{size}, {name}: {measure_tool(python, name, *made)}")


def measure_scalability(options, scratch, rng):
    """Print the matcher's time and peak memory on 1,000 and 10,000 synthetic noise images."""
    for count in (1000, 10_000):
        images = (to_image(128 + 40 * make_smooth_noise(rng.uniform(1, 4), rng, 64)) for _ in range(count))
        print(
            measure_tool(
                sys.executable,
                "truefold",
                *write_image_directory(scratch / str(count), images, rng, 0.1, ["jpg"]),
            )
        )


PARTS = {
    "photographs": score_photographs,
    "hard": score_similar_images,
    "speed": compare_speed,
    "growth": measure_scalability,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--root", type=Path, default=Path("/"))
    parser.add_argument("--peers", default=sys.executable)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        PARTS[options.part](options, Path(scratch), np.random.default_rng(2))
