"""Fit the MLP that classifies pairs of aligned images as duplicates, and save its weights.

    python benchmarks/image_weights.py [ROOT]

ROOT is where the Debian packages that `image_copies.py` names are installed or unpacked. Run this after any
change to the classifier's features. The training images are disjoint from the test set of `image_copies.py`.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from image_datasets import generate_tiles, list_photographs, make_similar_image_sets, write_image_directory
from sklearn.neural_network import MLPClassifier

from truefold.audits.files import images

FALSE_ALARM_COST = 4  # relative to the cost of a false negative


def generate_directories(root, scratch):
    rng = np.random.default_rng(0)
    sets = {
        f"tiles {across}": generate_tiles(list_photographs(root, False), across, rng)
        for across in (2, 3, 4, 6, 9)
    }
    for name, image_set in (sets | make_similar_image_sets(root, False, rng)).items():
        copied = 1 if name in sets else 0 if "skies" in name else 0.3
        yield name, *write_image_directory(scratch / name, image_set, rng, copied)


def collect_examples(paths, sources):
    """Return (features, is duplicate) for each candidate pair that the matcher generates from `paths`."""
    rows = {}

    def classify_pairs(pairs, measures):
        rows.update(zip(map(tuple, pairs.tolist()), measures, strict=True))
        return np.equal(*sources[pairs].T)

    images.find_duplicate_images(paths, classify_pairs)
    return [(rows[one, other], sources[one] == sources[other]) for one, other in sorted(rows)]


def fit_classifier(rows):
    measures, truth = map(np.array, zip(*rows, strict=True))
    mean, spread = measures.mean(axis=0), measures.std(axis=0)
    net = MLPClassifier((12,), "tanh", solver="lbfgs", alpha=3, max_iter=600, random_state=0)
    net.fit((measures - mean) / spread, truth)
    inner = net.coefs_[0] / spread[:, None]
    return {
        "low": measures.min(axis=0),
        "high": measures.max(axis=0),
        "inner": inner,
        "inner_bias": net.intercepts_[0] - mean @ inner,
        "outer": net.coefs_[1][:, 0],
        "outer_bias": net.intercepts_[1][0] - np.log(FALSE_ALARM_COST),
    }


def save_weights(weights):
    lines = (
        f'"{name}": {json.dumps(np.round(values.astype(float), 4).tolist())}'
        for name, values in weights.items()
    )
    Path(images.__file__).with_name("weights.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def collect_all_examples(directories):
    # Include 60-image subsets, because the features depend on the number of images.
    return [
        row
        for _, paths, sources, _ in directories
        for size in (60, None)
        for row in collect_examples(paths[:size], sources[:size])
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        save_weights(
            fit_classifier(
                collect_all_examples(
                    generate_directories(Path(sys.argv[1] if sys.argv[1:] else "/"), Path(scratch))
                )
            )
        )
