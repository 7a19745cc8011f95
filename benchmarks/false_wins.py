"""Measure the type I error rate and the power of the pairwise tests of `compare`.

    python benchmarks/false_wins.py [--scale X] [--seed N] [--only WORD]

Each model uses a disjoint block of three columns. With equal coefficients, the models are equivalent by
symmetry. Prints a Markdown table, and exits with 1 if any setting has more than 6% of false wins.
"""

import argparse
import sys
import zlib
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import roc_auc_score

import truefold

MAX_FALSE_WIN_RATE = 0.06
WIDTH = 3
FRESH_ROWS = 2_000


class Learner(BaseEstimator):
    """Least squares or k-nearest neighbors on one column block, without input validation for speed."""

    def __init__(self, block=0, neighbours=None):
        self.block, self.neighbours = block, neighbours

    def fit(self, X, y):
        self.X_, self.y_, self.classes_ = self._select_block(X), np.asarray(y, float), np.array([0, 1])
        self.coef_ = np.linalg.solve(self.X_.T @ self.X_, self.X_.T @ self.y_)
        return self

    def _select_block(self, X):
        return np.column_stack([X[:, self.block * WIDTH : (self.block + 1) * WIDTH], np.ones(len(X))])

    def _predict_mean(self, X):
        if not self.neighbours:
            return self._select_block(X) @ self.coef_
        nearest = cdist(self._select_block(X), self.X_).argpartition(self.neighbours, axis=1)
        return self.y_[nearest[:, : self.neighbours]].mean(axis=1)


class Regressor(RegressorMixin, Learner):
    def predict(self, X):
        return self._predict_mean(X)


class Classifier(ClassifierMixin, Learner):
    def decision_function(self, X):
        return self._predict_mean(X) - 0.5

    def predict(self, X):
        return (self.decision_function(X) > 0).astype(int)


class Setting(NamedTuple):
    metric: str
    models: int
    runs: int
    neighbours: int | None = None
    signal: float = 1
    groups: int | None = None
    lead: float = 1  # multiplier of the coefficients of the first model's columns
    rows: int = 200

    @property
    def name(self):
        words = [f"{self.neighbours}-NN" if self.neighbours else "linear"]
        words += ["pure noise"] * (not self.signal) + [f"{self.groups} groups"] * bool(self.groups)
        return ", ".join(words + ["one is better"] * (self.lead > 1))

    def draw(self, rng, rows, groups=None):
        """Sample `(X, y, group_ids)`, with features and noise correlated within each of `groups` groups."""
        values = rng.normal(size=(rows, self.models * WIDTH + 1))
        numbers = groups and np.arange(rows) % groups
        if groups:
            values = 0.6 * values + 0.8 * rng.normal(size=(groups, values.shape[1]))[numbers]
        X, weights = values[:, 1:], np.repeat([self.lead] + [1] * (self.models - 1), WIDTH)
        y = self.signal * X @ weights / np.linalg.norm(weights) + 0.5 * values[:, 0]
        return X, y if self.metric == "rmse" else (y > 0).astype(int), numbers


SETTINGS = [
    Setting("accuracy", 2, 400),
    Setting("accuracy", 2, 400, signal=0),
    Setting("accuracy", 2, 400, neighbours=5),
    Setting("accuracy", 2, 400, groups=25),
    Setting("roc_auc", 2, 200),
    Setting("roc_auc", 2, 200, signal=0),
    Setting("rmse", 2, 400),
    Setting("rmse", 2, 400, neighbours=5),
    Setting("rmse", 2, 400, groups=25),
    Setting("accuracy", 8, 100),
    Setting("roc_auc", 8, 50),
    Setting("rmse", 8, 100),
    Setting("accuracy", 2, 100, lead=1.5),
    Setting("accuracy", 2, 100, lead=1.5, rows=1_000),
    Setting("rmse", 2, 100, lead=1.5),
]


def compute_true_score(metric, model, X, y):
    if metric == "roc_auc":
        return roc_auc_score(y, model.decision_function(X))
    return (
        np.sqrt(np.mean((model.predict(X) - y) ** 2)) if metric == "rmse" else np.mean(model.predict(X) == y)
    )


def simulate_comparisons(setting, runs, seed):
    """Yield (is significant, uncorrected bias, corrected bias, is covered) for each of `runs` datasets."""
    rng = np.random.default_rng([seed, zlib.crc32(repr(setting).encode())])
    estimator_class = Regressor if setting.metric == "rmse" else Classifier
    models = {block: estimator_class(block, setting.neighbours) for block in range(setting.models)}
    for run in range(runs):
        X, y, groups = setting.draw(rng, setting.rows, setting.groups)
        comparison = truefold.compare(
            models, X, y, groups=groups, metric=setting.metric, seed=run, checks=False, n_jobs=1
        )
        wins = [pair.a for pair in comparison.pairs if pair.p_value < 0.05]
        winner = comparison.results[comparison.best]
        truth = compute_true_score(setting.metric, winner.model, *setting.draw(rng, FRESH_ROWS)[:2])
        low, high = comparison.interval
        declared = 0 in wins if setting.lead > 1 else bool(wins)
        yield declared, winner.score - truth, comparison.score - truth, low <= truth <= high


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of tables")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="run the settings whose name or metric has this word")
    arguments = parser.parse_args()
    print("| Setting | Metric | Models | Rows | Tables | Wins | Bias as picked | Corrected | Covered |")
    print("| --- " * 9 + "|")
    worst = 0
    for setting in (setting for setting in SETTINGS if arguments.only in f"{setting.name} {setting.metric}"):
        runs = max(1, round(setting.runs * arguments.scale))
        wins, uncorrected, corrected, covered = np.mean(
            [*simulate_comparisons(setting, runs, arguments.seed)], axis=0
        )
        worst = max(worst, wins if setting.lead == 1 else 0)
        about = f"{setting.name} | {setting.metric} | {setting.models} | {setting.rows:,} | {runs:,}"
        print(
            f"| {about} | {wins:.1%} | {uncorrected:+z.3f} | {corrected:+z.3f} | {covered:.1%} |", flush=True
        )
    print(f"\nFalse wins: at most {worst:.1%}.")
    return worst > MAX_FALSE_WIN_RATE


if __name__ == "__main__":
    sys.exit(int(main()))
