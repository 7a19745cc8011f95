"""Time `split` on a million rows, against a read and write of the same file; then `test` and `unseal`.

    python benchmarks/split_speed.py [CASE]... [--rows N] [--repeats N]

Times are the minimum CPU seconds over the repeats, with one thread and without imports.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from truefold import split, test, unseal

CASES = {
    "csv": ("csv", {"target": "churned"}),
    "regression": ("csv", {"target": "x0"}),
    "groups": ("csv", {"target": "churned", "groups": "customer"}),
    "time": ("csv", {"target": "churned", "time": "day"}),
    "panel": ("csv", {"target": "x0", "groups": "customer", "time": "day"}),
    "copies": ("csv", {"target": "churned"}),
    "narrow": ("csv", {"target": "churned"}),
    "parquet": ("parquet", {"target": "churned"}),
}
COPIERS: dict[str, dict[str, Callable[[Path, Path], object]]] = {
    "csv": {
        "pandas": lambda source, copy: pd.read_csv(source).to_csv(copy, index=False),
        "pyarrow": lambda source, copy: pyarrow.csv.write_csv(pyarrow.csv.read_csv(source), copy),
    },
    "parquet": {
        "pandas": lambda source, copy: pd.read_parquet(source).to_parquet(copy),
        "pyarrow": lambda source, copy: pyarrow.parquet.write_table(pyarrow.parquet.read_table(source), copy),
    },
}


def make_customer_table(rows: int, case: str) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 8)).round(4)).add_prefix("x")
    table["customer"] = rng.integers(rows // 10, size=rows)
    table["day"] = rng.choice(pd.date_range("2020", "2023").strftime("%Y-%m-%d"), rows)
    table["plan"] = rng.choice(["basic", "plus", "family, large"], rows)
    table["churned"] = rng.choice(["yes", "no"], rows, p=[0.2, 0.8])
    if case == "copies":
        return table.sample(frac=1, replace=True, random_state=0)
    return table[["x0", "x1", "churned"]] if case == "narrow" else table


def measure_cpu_time(work: Callable[[Path], object], scratch: Path, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        scratch.mkdir()
        start = process_time()
        work(scratch / "out")
        times.append(process_time() - start)
        shutil.rmtree(scratch)
    return min(times)


def measure_test_and_unseal(source: Path, roles: dict[str, str], directory: Path) -> list[float]:
    """Split `source`, and return the CPU seconds of `test` (with placeholder predictions) and `unseal`."""
    parts = split(source, directory, **roles)
    train = getattr(pd, f"read_{source.suffix[1:]}")(parts.files["train"])
    predictions = train[roles["target"]].to_numpy()[: parts.rows["test"]]
    steps = (lambda _: test(parts, predictions=predictions), lambda _: unseal(parts))
    return [measure_cpu_time(step, directory.with_name("unused"), 1) for step in steps]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    pa.set_cpu_count(1)
    print("| case | split | pandas | ratio | pyarrow | ratio | test | unseal |\n" + "| --- " * 8 + "|")
    for case in options.cases or CASES:
        ending, roles = CASES[case]
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, f"data.{ending}")
            getattr(make_customer_table(options.rows, case), f"to_{ending}")(source, index=False)
            timed = partial(measure_cpu_time, scratch=Path(directory, "scratch"), repeats=options.repeats)
            ours = timed(partial(split, source, **roles))
            others = [timed(partial(copy, source)) for copy in COPIERS[ending].values()]
            later = measure_test_and_unseal(source, roles, Path(directory, "parts"))
        figures = " | ".join(f"{duration:.2f} s | {ours / duration:.2f}" for duration in others)
        figures += "".join(f" | {duration:.2f} s" for duration in later)
        print(f"| {case} | {ours:.2f} s | {figures} |", flush=True)


if __name__ == "__main__":
    main()
