"""Measure the CPU time of `truefold check`: per notebook, at startup, and by file size.

    python benchmarks/check_speed.py [DIRECTORY]...

The limits are 6 ms for the median notebook (a synthetic one, without a directory) and 0.3 s to start.
If ml-leakproof is installed, it is timed on the same files. The input files are never executed.
"""

import argparse
import base64
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from statistics import median, quantiles

import truefold

MAX_NOTEBOOK_SECONDS, MAX_STARTUP_SECONDS, MAX_GROWTH = 0.006, 0.3, 2
IMPORTS = """\
import pandas as pd
from sklearn.metrics import accuracy_score
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
df = pd.read_csv("rows.csv")
X, y = df.drop(columns="label"), df["label"]
"""
EXPERIMENT = """\
X = df.drop(columns=["label", "c{n}"])
X["age"] = X["age"].fillna(X["age"].median())
X = StandardScaler().fit_transform(X)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state={n})
model = SVC(C={n}).fit(X_train, y_train)
print(accuracy_score(y_test, model.predict(X_test)))
print(cross_val_score(model, X_train, y_train).mean())
"""
ENDING = "a, b, c, d = train_test_split(X, y)\nprint(SVC().fit(a, c).score(b, d))\n"
# Code templates that are repeated to generate files of a given line count.
SHAPES = {
    "experiments": EXPERIMENT,
    "steps on one table": "X = StandardScaler().fit_transform(X)\n",
    "new columns": 'X["c{n}"] = X["age"] - X["age"].mean()\n',
    "helpers": "def step{n}(rows):\n    return rows * 2\nX = step{n}(X)\n",
    "splits": "a, b, c, d = train_test_split(X, y, random_state={n})\nprint(SVC().fit(a, c).score(b, d))\n",
    "scores": "print(cross_val_score(SVC(C={n}), X, y).mean())\n",
    "nested loops": "for i in [1, 2]:\n  for j in [1, 2]:\n    for k in range(n{n}):\n      X = X * i + j\n",
    "helpers of helpers": "def step{next}(rows):\n    return step{n}(rows) + 1\nX = step{next}(X)\n",
    "recursion": "def step{n}(rows):\n    return step{n}(rows) + step{n}(rows - 1)\nX = step{n}(X)\n",
    "literals": "table = [" + "({n}, 'a', 0.5), " * 5 + "]\n",
    "magics and Python 2": "!echo {n}\nprint 'rows', len(X)\n",
}


def measure_check(check: Callable, path: Path, repeats: int = 3) -> float:
    def measure_once() -> float:
        start = time.process_time()
        check(path)
        return time.process_time() - start

    return min(measure_once() for _ in range(repeats))


def measure_startup(*command: str | Path) -> float:
    def measure_once() -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, capture_output=True, check=False)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return median(measure_once() for _ in range(7))


def write_synthetic_notebook(path: Path, megabytes: float) -> Path:
    sources = [f"%matplotlib inline\n{IMPORTS}", *(EXPERIMENT.format(n=n) for n in range(1, 9))]
    image = base64.b64encode(random.Random(0).randbytes(int(megabytes * 750_000 / len(sources)))).decode()
    outputs = [{"output_type": "display_data", "metadata": {}, "data": {"image/png": image}}]
    cell = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": outputs}
    cells = [cell | {"source": source.splitlines(keepends=True)} for source in sources]
    path.write_text(
        json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1)
    )
    return path


def benchmark_notebooks(paths: list[Path], tools: dict[str, Callable]) -> bool:
    times: dict[str, list[float]] = {name: [] for name in tools}
    for path in paths:
        with suppress(truefold.InputError):  # A rejected file would lower the median.
            for name, check in tools.items():
                times[name].append(measure_check(check, path))
    for name, durations in times.items():
        tail = (
            f", 9 in 10 under {quantiles(durations, n=10)[-1] * 1e3:.1f} ms" if len(durations) >= 10 else ""
        )
        print(f"{name}: median of {len(durations)} notebooks {median(durations) * 1e3:.1f} ms{tail}")
    return median(times["truefold"]) < MAX_NOTEBOOK_SECONDS


def benchmark_startup(notebook: Path, tools: dict[str, Callable]) -> bool:
    times = {name: measure_startup(Path(sys.executable).with_name(name), "check", notebook) for name in tools}
    for name, duration in times.items():
        print(f"{name}: the whole command on one notebook {duration:.2f} s")
    return times["truefold"] < MAX_STARTUP_SECONDS


def benchmark_growth(path: Path) -> bool:
    worst = 0.0
    for name, shape in SHAPES.items():
        costs = []
        for lines in (1_000, 16_000):
            body = "".join(shape.format(n=n, next=n + 1) for n in range(lines // shape.count("\n")))
            path.write_text(IMPORTS + body + ENDING)
            costs.append(measure_check(truefold.check, path, repeats=2) / lines)
        print(f"{name}: {costs[0] * 1e6:.0f} µs a line at 1,000 lines, {costs[1] * 1e6:.0f} at 16,000")
        worst = max(worst, costs[1] / costs[0])
    return worst < MAX_GROWTH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="DIRECTORY", nargs="*", type=Path)
    notebook_paths = sorted(
        path for directory in parser.parse_args().folders for path in directory.rglob("*.ipynb")
    )
    tools: dict[str, Callable] = {"truefold": truefold.check}
    if find_spec("ml_leakproof"):
        import ml_leakproof

        tools["ml-leakproof"] = ml_leakproof.analyze
    with tempfile.TemporaryDirectory() as directory:
        small, large = (
            write_synthetic_notebook(Path(directory, f"{size}.ipynb"), size) for size in (0.2, 10)
        )
        limits_met = [benchmark_notebooks(notebook_paths or [small], tools), benchmark_startup(small, tools)]
        print(f"with 10 MB of images: {measure_check(truefold.check, large) * 1e3:.1f} ms")
        limits_met.append(benchmark_growth(Path(directory, "long.py")))
    print("All limits are met." if all(limits_met) else "A limit is missed.")
    return int(not all(limits_met))


if __name__ == "__main__":
    sys.exit(main())
