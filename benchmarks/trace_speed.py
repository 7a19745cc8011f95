"""Measure the CPU overhead of tracing, excluding replay: python benchmarks/trace_speed.py [NAME...]

Each script runs in a new process, with and without `truefold trace`. None has a leak to replay,
but the copies that a replay would need are made.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

PRELUDE = """
import numpy as np, pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
rng = np.random.default_rng(0)
"""
SCRIPTS = {
    "large": """
X = rng.normal(size=(1_000_000, 40))
y = X[:, 0] * X[:, 1] + rng.normal(size=len(X)) > 0
a, b, c, d = train_test_split(X, y, random_state=0)
scaler = StandardScaler()
a, b = scaler.fit_transform(a), scaler.transform(b)
for model in LogisticRegression(), HistGradientBoostingClassifier(max_iter=50, early_stopping=False):
    print(accuracy_score(d, model.fit(a, c).predict(b)))
""",
    "fits": """
X, y = rng.normal(size=(300, 10)), rng.normal(size=300)
for seed in range(4000):
    a, b, c, d = train_test_split(X, y, random_state=seed)
    scaler = StandardScaler()
    model = Ridge().fit(scaler.fit_transform(a), c)
    mean_squared_error(d, model.predict(scaler.transform(b)))
""",
    "predictions": """
X, y = rng.normal(size=(120_000, 10)), rng.normal(size=120_000)
model = Ridge().fit(X[:1000], y[:1000])
guesses = [model.predict(row[None])[0] for row in X[1000:]]
print(mean_squared_error(y[1000:], guesses))
""",
    "pandas": """
n = 800_000
df = pd.DataFrame(rng.normal(size=(n, 30)), columns=[f"x{j}" for j in range(30)])
df = df.mask(rng.random(df.shape) < 0.02).assign(shop=rng.integers(1500, size=n))
for _, shop in df.groupby("shop"):
    shop.x0.fillna(0).diff().rolling(5).mean().median(), shop.mean(), shop.x1.replace(0, 1).shift()
made = {}
for name in df.columns[:30]:
    for lag in 1, 2, 7:
        made[f"{name} lag {lag}"] = df.groupby("shop")[name].shift(lag)
    made[f"{name} week"] = df[name].shift().rolling(7).median()
    made[f"{name} change"] = df[name].shift().diff()
a, b, c, d = train_test_split(pd.DataFrame(made), df.x0.fillna(0), shuffle=False)
for name in a:
    usual = a[name].median()
    a[name], b[name] = a[name].fillna(usual), b[name].fillna(usual)
print(Ridge().fit(a, c).score(b, d))
""",
    "text": """
words = np.array([f"w{j}" for j in range(30_000)], object)
texts = [" ".join(row) for row in words[rng.zipf(1.2, size=(150_000, 70)) % len(words)]]
a, b, c, d = train_test_split(texts, rng.integers(2, size=len(texts)), random_state=0)
vectoriser = TfidfVectorizer()
print(LogisticRegression().fit(vectoriser.fit_transform(a), c).score(vectoriser.transform(b), d))
""",
}


def measure_cpu_time(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, *arguments], env=one_thread, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SCRIPTS))
    parser.add_argument("--repeats", type=int, default=3, help="the least time is taken")
    options = parser.parse_args()
    print("| Script | Plain | Traced | Added |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for name in options.names:
            script = Path(directory, f"{name}_script.py")
            script.write_text(PRELUDE + SCRIPTS[name])
            times = []
            for _ in range(options.repeats):
                seconds, output = measure_cpu_time("-m", "truefold", "trace", script, "--json")
                assert json.loads(output)["fits"] and b"Internal error" not in output, output
                times.append((measure_cpu_time(script)[0], seconds))
            plain, traced = map(min, zip(*times, strict=True))
            print(f"| {name} | {plain:.1f} s | {traced:.1f} s | {traced / plain - 1:.0%} |", flush=True)


if __name__ == "__main__":
    main()
