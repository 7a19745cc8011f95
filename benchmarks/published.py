"""Published claims about validation mistakes, measured again with truefold.

    python benchmarks/published.py DIRECTORY [--seeds N] [--splits N] [--full] [--only CLAIM]

DIRECTORY holds sonar.csv, ionosphere.csv, diabetes.csv and wine.csv, each with its target in the last column.
Prints the tables that docs/accuracy.md summarizes.
"""

import argparse
from collections import Counter
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler

import truefold

TABLES = "sonar", "ionosphere", "diabetes", "wine"
QUICK = {"checks": False, "n_jobs": 1}


class Learner(NamedTuple):
    estimator: object
    grid: dict
    breeding: int  # the generation count and population size of the evolutionary selection
    folds: int  # of that selection

    @property
    def scaled(self):
        return Pipeline([("scale", StandardScaler()), ("model", self.estimator)])


def make_learners(options):
    """Return the learners by name. Only k-NN has a fast path, so the others are reduced without `--full`."""
    full, forest = (20, 10), RandomForestClassifier(100 if options.full else 15)
    logistic, knn = LogisticRegression(max_iter=1_000), KNeighborsClassifier(5)
    return {
        "logistic": Learner(
            logistic, {"model__C": [0.01, 0.1, 1, 10, 100]}, *(full if options.full else (10, 5))
        ),
        "5-NN": Learner(knn, {"model__n_neighbors": list(range(1, 20, 2))}, *full),
        "forest": Learner(forest, {"model__max_depth": [2, 4, None]}, *(full if options.full else (5, 3))),
    }


def read_dataset(options, name):
    table = pd.read_csv(options.folder / f"{name}.csv")
    return table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy(str)


def print_table_row(*cells, header=False):
    print(f"| {' | '.join(map(str, cells))} |" + ("\n" + "| --- " * len(cells) + "|") * header, flush=True)


def print_error_rate_bias(options, measure):
    """Print the biased and unbiased error rates. `measure` returns both accuracies for one seed."""
    print_table_row("Model", *(name.title() for name in TABLES), "Mean gap", "Largest gap", header=True)
    for name, learner in make_learners(options).items():
        scores = [
            [measure(learner, *read_dataset(options, table), seed) for seed in range(options.seeds)]
            for table in TABLES
        ]
        errors = 100 * (1 - np.array(scores))
        gaps = errors[..., 1] - errors[..., 0]
        cells = (f"{wrong:.1f} → {right:.1f}" for wrong, right in errors.mean(axis=1))
        error = gaps.mean(axis=0).std(ddof=1) / np.sqrt(options.seeds)
        print_table_row(name, *cells, f"{gaps.mean():z.2f} ± {error:.2f}", f"{gaps.max():.1f}")


def score_scaling_before_split(model, X, y, **options):
    rows = truefold.contrast(model, X, y, metric="accuracy", **QUICK, **options).rows
    return next((row.wrong, row.right) for row in rows if row.mistake == "fit-before-split")


def score_search(model, X, y, **options):
    result = truefold.evaluate(model, X, y, metric="accuracy", **QUICK, **options)
    return result.tuning_score, result.score


def measure_normalization(options):
    print_error_rate_bias(
        options, lambda learner, X, y, seed: score_scaling_before_split(learner.scaled, X, y, seed=seed)
    )


def measure_tuning(options):
    print_error_rate_bias(
        options,
        lambda learner, X, y, seed: score_search(learner.scaled, X, y, search=learner.grid, seed=seed),
    )


def measure_selection(options):
    def measure(learner, X, y, seed):
        search = truefold.EvolutionarySelection(generations=learner.breeding, population=learner.breeding)
        return score_search(learner.scaled, X, y, search=search, cv=learner.folds, seed=seed)

    print_error_rate_bias(options, measure)


def measure_iris(options):
    X, y = load_iris(return_X_y=True)
    model = make_pipeline(MinMaxScaler(), KNeighborsClassifier(3))
    halves = (train_test_split(np.arange(len(y)), test_size=0.5, random_state=seed) for seed in range(200))
    scores = np.array([score_scaling_before_split(model, X, y, cv=[half]) for half in halves])
    print_table_row("Split", "Scaled first", "Right", "Gap", header=True)
    print_table_row(
        "seed 123", *(f"{value:.3f}" for value in scores[123]), f"{np.subtract(*scores[123]):.3f}"
    )
    gaps = np.subtract(*scores.T)
    spread = f"{gaps.mean():z.4f} ± {gaps.std(ddof=1) / np.sqrt(len(gaps)):.4f}"
    print_table_row("seeds 0 to 199", *(f"{value:.3f}" for value in scores.mean(axis=0)), spread)


def measure_degree(options):
    """Print how often AIC, BIC and leave-one-out select each polynomial degree on noisy quadratic data."""
    degrees, chosen = range(1, 7), []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(100, 1))
        y = X[:, 0] - 2 * X[:, 0] ** 2 + rng.normal(size=100)
        scores = []
        for degree in degrees:
            powers = PolynomialFeatures(degree, include_bias=False).fit_transform(X)
            criteria = truefold.information_criteria(LinearRegression(), powers, y)
            left_out = truefold.evaluate(LinearRegression(), powers, y, cv="loo", **QUICK)
            scores.append((criteria.aic, criteria.bic, left_out.score))
        chosen.append([degrees[index] for index in np.argmin(scores, axis=0)])
    print_table_row("Criterion", *(f"Degree {degree}" for degree in degrees), header=True)
    for name, picks in zip(("AIC", "BIC", "leave-one-out"), zip(*chosen, strict=True), strict=True):
        print_table_row(name, *(Counter(picks)[degree] for degree in degrees))
    print(
        f"\nAll three agree on {sum(len(set(selected)) == 1 for selected in chosen)} of {len(chosen)} tables."
    )


def measure_holdout(options):
    """Print the mean and standard deviation of each splitter's error rate over `options.splits` seeds."""
    splitters = {
        "Holdout of 50%": lambda seed: truefold.Holdout(0.5, seed),
        "Holdout of 20%": lambda seed: "holdout",
        "Ten folds": lambda seed: 10,
    }
    print_table_row("Model", "Table", *splitters, header=True)
    for (name, learner), table in product(make_learners(options).items(), TABLES):
        X, y = read_dataset(options, table)
        errors = [
            [
                100 * (1 - score_search(learner.scaled, X, y, cv=make_splitter(seed), seed=seed)[1])
                for seed in range(options.splits)
            ]
            for make_splitter in splitters.values()
        ]
        print_table_row(
            name,
            table.title(),
            *(f"{np.mean(values):.1f} ({np.std(values, ddof=1):.1f})" for values in errors),
        )


CLAIMS = {
    function.__name__.partition("_")[2]: function
    for function in (
        measure_normalization,
        measure_tuning,
        measure_selection,
        measure_iris,
        measure_degree,
        measure_holdout,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("folder", type=Path)
    add("--seeds", type=int, default=4, help="two or more")
    add("--splits", type=int, default=12, help="seeds for the claim about holdouts")
    add("--full", action="store_true", help="100 trees, and the same selection for every model: slow")
    add("--only", choices=CLAIMS, action="append")
    options = parser.parse_args()
    for name in options.only or CLAIMS:
        print(f"\n## {name}\n")
        CLAIMS[name](options)


if __name__ == "__main__":
    main()
