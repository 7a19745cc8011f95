"""Measure the time and disk overhead of checkpointing: python benchmarks/long_run_speed.py"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import truefold


def generate_jobs():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 30))
    y = X[:, 0] + rng.normal(size=200)
    yield "Naive Bayes, 200 rows", GaussianNB(), X[:, :5], y > 0, {"var_smoothing": np.logspace(-9, 0, 60)}
    yield "Ridge by shortcut, 200 rows", Ridge(), X, y, {"alpha": np.logspace(-3, 3, 500)}
    yield "Forward selection, 200 rows", Ridge(), X, y, truefold.ForwardSelection(5)
    table = pd.DataFrame(rng.normal(size=(300_000, 20))).add_prefix("x")
    table["town"] = rng.choice([f"town {number}" for number in range(10)], len(table))
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder=StandardScaler())
    yield "Pipeline, 300,000 rows", make_pipeline(encoder, GaussianNB()), table, table["x0"] > 0.5, None


def measure_evaluation(model, X, y, search, **options):
    start_time = time.process_time()
    result = truefold.evaluate(model, X, y, search=search, checks=False, **options)
    return time.process_time() - start_time, result


def benchmark_checkpoints():
    print("| Job | Fits | No checkpoint | Saving | Resumed at the end | Folder |\n|---|---|---|---|---|---|")
    for name, *job in generate_jobs():
        rows = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as directory:
                runs = [
                    measure_evaluation(*job, n_jobs=1, checkpoint=to) for to in (None, directory, directory)
                ]
                size = sum(path.stat().st_size for path in Path(directory).iterdir())
            assert all(result.to_dict() == runs[0][1].to_dict() for _, result in runs)
            rows.append([seconds for seconds, _ in runs])
        times = " | ".join(f"{seconds:.2f} s" for seconds in np.min(rows, axis=0))
        fit_count = sum(execution_path["fits"] for execution_path in runs[0][1].paths)
        print(f"| {name} | {fit_count:,} | {times} | {size / 1e6:.1f} MB |")


if __name__ == "__main__":
    benchmark_checkpoints()
