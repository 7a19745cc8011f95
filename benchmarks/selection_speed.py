"""Time nested feature selection against scikit-learn's SequentialFeatureSelector, and compare the results.

    python benchmarks/selection_speed.py [TABLE.csv TARGET] [--no-peer]

The table holds numbers and a class; by default it is synthetic, with 208 rows and 60 columns. Both sides use
the same ten outer folds and the other nine as inner folds, and end with a selection on all rows. Times are
CPU seconds on one thread.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import PredefinedSplit, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import truefold

N_FEATURES = 6
REPEATS = 3  # timed runs of truefold; the minimum is reported
MODELS = {
    "5-NN": KNeighborsClassifier(),
    "scaler, 5-NN": make_pipeline(StandardScaler(), KNeighborsClassifier()),
}


def load_table(path, target):
    if path is None:
        X, y = make_classification(208, 60, n_informative=8, random_state=0)
        return X.round(3), y
    frame = pd.read_csv(path)
    return frame.drop(columns=target).to_numpy(), frame[target].to_numpy()


def run_truefold(model, X, y, folds, search):
    result = truefold.evaluate(
        model, X, y, search=search, cv=folds, metric="accuracy", checks=False, n_jobs=1
    )
    return list(result.fold_scores), [
        params["columns"] for params in (*result.fold_params, result.best_params)
    ]


def run_scikit_learn(model, X, y, folds):
    part, scores, choices = np.empty(len(y), int), [], []
    for number, (_, test) in enumerate(folds):
        part[test] = number
    for train, test in [*folds, (np.arange(len(y)), None)]:
        selector = SequentialFeatureSelector(
            model, n_features_to_select=N_FEATURES, cv=PredefinedSplit(part[train])
        )
        fitted = make_pipeline(selector, clone(model)).fit(X[train], y[train])
        choices.append(selector.get_support(indices=True).tolist())
        if test is not None:
            scores.append(fitted.score(X[test], y[test]))
    return scores, choices


def measure_cpu_time(run, repeats):
    times = []
    for _ in range(repeats):
        start_time = time.process_time()
        answer = run()
        times.append(time.process_time() - start_time)
    return min(times), answer


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", nargs="?")
    parser.add_argument("target", nargs="?", default="class")
    parser.add_argument("--no-peer", action="store_true", help="skip scikit-learn, which takes minutes")
    options = parser.parse_args()
    X, y = load_table(options.table, options.target)
    folds = list(StratifiedKFold(10, shuffle=True, random_state=0).split(X, y))
    print(
        "| search | model | truefold, s | scikit-learn, s | ratio | searches that agree |\n"
        + "|---" * 6
        + "|"
    )
    for name, model in MODELS.items():
        ours = partial(run_truefold, model, X, y, folds)
        seconds, (scores, choices) = measure_cpu_time(
            partial(ours, truefold.ForwardSelection(N_FEATURES)), REPEATS
        )
        beside = "| |"
        if not options.no_peer:
            theirs, (their_scores, their_choices) = measure_cpu_time(
                partial(run_scikit_learn, model, X, y, folds), 1
            )
            same_scores = [*np.isclose(scores, their_scores), True]  # the final search has no test rows
            agree = sum(
                a == b and same for a, b, same in zip(choices, their_choices, same_scores, strict=True)
            )
            beside = f"{theirs:.1f} | {theirs / seconds:.0f}× | {agree} of {len(choices)}"
        print(f"| forward, {N_FEATURES} columns | {name} | {seconds:.2f} | {beside} |", flush=True)
        seconds, _ = measure_cpu_time(partial(ours, truefold.EvolutionarySelection(20, 20)), REPEATS)
        print(f"| evolutionary, 20 generations of 20 | {name} | {seconds:.2f} | | | |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
