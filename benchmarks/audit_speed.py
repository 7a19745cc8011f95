"""Time the audit as a whole command, and what the checks add to `evaluate`.

    python benchmarks/audit_speed.py [command] [million] [shapes] [evaluate] [--peer-python PATH]

Every run is a fresh process with one thread, imports included. cleanlab is timed if that Python has it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

CLEANLAB = """
import sys, pandas as pd
from cleanlab import Datalab
table = pd.read_csv(sys.argv[1])
Datalab(table, label_name="y").find_issues(features=table.drop(columns="y").to_numpy())
"""
# A child's peak memory starts from its parent's, so a small intermediate process launches the command.
MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], capture_output=True).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)
"""
# Prints the CPU seconds of a first evaluation, and then those that checks add to it.
EVALUATE = """
import sys, time, pandas as pd, truefold
table = pd.read_parquet(sys.argv[1])
evaluate = lambda checks: truefold.evaluate("linear", table, "y", cv=3, checks=checks, n_jobs=1)
clock = [0.0]
for checks in (False, False, True):
    result = evaluate(checks)
    clock.append(time.process_time())
assert not result.remedied and not result.notes
first, plain, checked = (later - earlier for earlier, later in zip(clock, clock[1:]))
print(first, checked - plain)
"""


def make_clean_table(rows: int, columns: int, classes: int = 2) -> pd.DataFrame:
    X, y = make_classification(
        rows, columns, n_informative=8, n_classes=classes, n_clusters_per_class=1, flip_y=0.2, random_state=0
    )
    return pd.DataFrame(X.round(4)).add_prefix("x").assign(y=y)


def make_leaky_table(rows: int, columns: int) -> pd.DataFrame:
    """Return a table with a recoded target, an id assigned after sorting by `y`, and 20% duplicate rows."""
    table = make_clean_table(rows * 4 // 5, columns - 2)
    table = pd.concat([table, table[: rows // 5]]).sort_values("y")
    return table.assign(refund=table["y"] * 20, ticket=np.arange(rows))


def add_text_column(table: pd.DataFrame, length: int = 40) -> pd.DataFrame:
    words = np.random.default_rng(0).zipf(1.3, (len(table), length)) % 5_000
    return table.assign(text=[" ".join(f"word{word}" for word in row) for row in words])


def generate_unusual_tables() -> Iterator[tuple[str, pd.DataFrame]]:
    rng = np.random.default_rng(0)

    def make_codes(prefix: str, values: int, rows: int) -> pd.Series:
        return prefix + pd.Series(rng.integers(values, size=rows)).astype(str)

    yield "500,000 x 20", make_clean_table(500_000, 20)
    yield "500,000 x 20, three leaks", make_leaky_table(500_000, 20)
    yield "2,000 x 5,000", make_clean_table(2_000, 5_000)
    genes = pd.DataFrame(rng.choice(["AA", "AG", "GG"], (1_000, 3_000))).add_prefix("gene")
    yield "1,000 x 3,000 labels", make_clean_table(1_000, 10).join(genes)
    yield (
        "50,000 x 20, 200 classes",
        make_clean_table(50_000, 20, 200).assign(y=lambda t: "c" + t["y"].astype(str)),
    )
    labels = rng.integers(3_000, size=40_000)
    near = pd.DataFrame(2 * rng.normal(size=(3_000, 10))[labels] + rng.normal(size=(40_000, 10))).round(3)
    yield "40,000 x 10, 3,000 classes", near.add_prefix("x").assign(y=[f"c{label}" for label in labels])
    yield (
        "100,000 groups of 5",
        make_clean_table(100_000, 10).reset_index(names="patient").pipe(repeat_patient_rows),
    )
    yield (
        "a label with 50,000 values",
        make_clean_table(200_000, 10).assign(product=make_codes("P", 50_000, 200_000)),
    )
    yield "10,000 texts of 1,000 words", add_text_column(make_clean_table(10_000, 10), 1_000)
    table = make_clean_table(100_000, 200)
    yield "100,000 x 200, 97% blank", table.mask(rng.random(table.shape) < 0.97).assign(y=table["y"])
    days = pd.date_range("2015", "2024").strftime("%d/%m/%Y")
    dates = pd.DataFrame(rng.choice(days, (100_000, 30))).add_prefix("day")
    yield "100,000 x 30 dates", make_clean_table(100_000, 10).join(dates)
    yield "300,000 copies of 50 rows", make_clean_table(50, 10).sample(300_000, replace=True, random_state=0)
    shop, day = np.divmod(np.arange(450_000), 1_500)
    sales = 3 * rng.normal(size=300)[shop] + rng.normal(size=1_500).cumsum()[day] / 10
    yield (
        "300 shops x 1,500 days",
        make_clean_table(450_000, 10).assign(shop=shop, day=days[day], y=lambda t: sales + t["x0"]),
    )


def repeat_patient_rows(patients: pd.DataFrame) -> pd.DataFrame:
    table = pd.concat([patients] * 5, ignore_index=True)
    varying = [f"x{index}" for index in range(8)]
    return table.assign(**(table[varying] + np.random.default_rng(0).normal(size=(len(table), 8))).round(4))


def measure_command(command: list[str], repeats: int) -> str:
    runs = []
    for _ in range(repeats):
        start_time = perf_counter()
        output = subprocess.check_output([sys.executable, "-c", MEASURE, *command], text=True)
        status, cpu_seconds, peak = map(float, output.split())
        if status not in ((0, 1) if "audit" in command else (0,)):
            raise SystemExit(f"failed: {command}")
        runs.append((cpu_seconds, perf_counter() - start_time, peak))
    return "{:.1f} s of processor, {:.1f} s on the clock, {:.2f} GB".format(
        *map(median, zip(*runs, strict=True))
    )


def measure_audit(table: pd.DataFrame, file: Path, repeats: int) -> str:
    {".csv": table.to_csv, ".xlsx": table.to_excel, ".parquet": table.to_parquet}[file.suffix](
        file, index=False
    )
    return measure_command([sys.executable, "-m", "truefold", "audit", str(file), "--target", "y"], repeats)


def benchmark_command(directory: Path, peer: str) -> Iterator[tuple[str, str]]:
    file = directory / "table.csv"
    yield "audit, 5,000 x 30 with three leaks", measure_audit(make_leaky_table(5_000, 30), file, 3)
    yield "audit, 5,000 x 30", measure_audit(make_clean_table(5_000, 30), file, 3)
    if subprocess.run([peer, "-c", "from cleanlab import Datalab"], capture_output=True).returncode == 0:
        yield "cleanlab, 5,000 x 30", measure_command([peer, "-c", CLEANLAB, str(file)], 3)


def benchmark_million_row_audit(directory: Path, peer: str) -> Iterator[tuple[str, str]]:
    for name, make in (("", make_clean_table), (" with three leaks", make_leaky_table)):
        yield (
            f"audit, 1,000,000 x 30{name}",
            measure_audit(make(1_000_000, 30), directory / "table.parquet", 1),
        )


def benchmark_shapes(directory: Path, peer: str) -> Iterator[tuple[str, str]]:
    for name, table in generate_unusual_tables():
        yield f"audit, {name}", measure_audit(table, directory / "table.csv", 1)
    yield (
        "audit, a workbook of 50,000 x 10",
        measure_audit(make_clean_table(50_000, 10), directory / "table.xlsx", 1),
    )


def benchmark_evaluate(directory: Path, peer: str) -> Iterator[tuple[str, str]]:
    tables = {
        "500 x 10": make_clean_table(500, 10),
        "5,000 x 30": make_clean_table(5_000, 30),
        "5,000 x 30, 50 classes": make_clean_table(5_000, 30, 50),
        "5,000 x 10 and a text": add_text_column(make_clean_table(5_000, 10)),
        "500 x 5,000": make_clean_table(500, 5_000),
        "100,000 x 30": make_clean_table(100_000, 30),
    }
    for name, table in tables.items():
        table.to_parquet(file := directory / "table.parquet")
        output = subprocess.check_output([sys.executable, "-W", "ignore", "-c", EVALUATE, file], text=True)
        yield f"evaluate, {name}", "{:.1f} s, and the checks add {:.2f} s".format(*map(float, output.split()))


if __name__ == "__main__":
    parts = {
        function.__name__.partition("_")[2]: function
        for function in (benchmark_command, benchmark_million_row_audit, benchmark_shapes, benchmark_evaluate)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--peer-python", default=sys.executable)
    options = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            for title, figures in parts[part](Path(scratch), options.peer_python):
                print(f"{title:40} {figures}", flush=True)
