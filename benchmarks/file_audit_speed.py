"""Measure the CPU time of a directory audit, excluding the image matcher."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

SIZES = 200, 2_000, 10_000, 50_000
WITHOUT_MATCHER = """
import sys
sys.modules["truefold.audits.files.images"] = None
from truefold.cli import main
sys.exit(main(["audit", sys.argv[1], "--json"]))
"""


def write_images(directory: Path, start: int, stop: int) -> None:
    """Write JPEGs `start` to `stop` in four class directories. File sizes collide, which forces hashing."""
    rng = np.random.default_rng(start)
    for index in range(start, stop):
        path = directory / "abcd"[index % 4] / f"{index // 4}.jpg"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).resize((64, 64)).save(path)


def measure_audit(directory: Path) -> float:
    before = os.times()
    subprocess.run([sys.executable, "-c", WITHOUT_MATCHER, directory], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


if __name__ == "__main__":
    print("| Files | CPU seconds |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for start, stop in zip((0, *SIZES), SIZES, strict=False):
            write_images(Path(scratch), start, stop)
            print(f"| {stop:,} | {min(measure_audit(Path(scratch)) for _ in range(3)):.2f} |", flush=True)
