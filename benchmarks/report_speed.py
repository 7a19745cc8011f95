"""The size of a report and the CPU time to write it, against limits of 1 MB and 2 s.

    python benchmarks/report_speed.py [ROWS]...

Each result is made first, and then reported in a fresh process with one thread. The time includes
importing Matplotlib and Jinja, and computing the curves and the data's fingerprint.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import truefold

MAX_BYTES, MAX_SECONDS = 1_000_000, 2
REPORT = """
import pickle, sys, time
with open(sys.argv[1], "rb") as file:
    result = pickle.load(file)
assert "matplotlib" not in sys.modules
start = time.process_time()
result.to_html(sys.argv[2])
print(time.process_time() - start)
"""


def make_result(kind: str, rows: int) -> truefold.Result:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 10))).add_prefix("x")
    signal = X["x0"] + X["x1"] + rng.normal(size=rows)
    options = {"checks": False, "cv": 5, "n_jobs": 1}
    if kind == "two classes":
        model, grid = LogisticRegression(), {"logisticregression__C": [0.01, 1]}
        return truefold.evaluate(
            make_pipeline(StandardScaler(), model), X, signal > 0, search=grid, **options
        )
    time = pd.date_range("2020-01-01", periods=rows, freq="min")
    return truefold.evaluate(Ridge(), X, signal, time=time, search={"alpha": [1, 100]}, **options)


def measure_report(result: truefold.Result, repeats: int) -> tuple[int, float]:
    with tempfile.TemporaryDirectory() as directory:
        saved, page = Path(directory, "result"), Path(directory, "report.html")
        saved.write_bytes(pickle.dumps(result))
        command, env = [sys.executable, "-c", REPORT, saved, page], os.environ | {"OMP_NUM_THREADS": "1"}
        seconds = median(float(subprocess.check_output(command, env=env)) for _ in range(repeats))
        return page.stat().st_size, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    options, missed = parser.parse_args(), False
    print("| Report | Rows | Size | Time |\n|---|--:|--:|--:|")
    for rows in options.rows:
        for kind in "two classes", "regression along time":
            size, seconds = measure_report(make_result(kind, rows), options.repeats)
            print(f"| {kind} | {rows:,} | {size / 1000:.0f} kB | {seconds:.2f} s |", flush=True)
            missed |= size >= MAX_BYTES or seconds >= MAX_SECONDS
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
