"""Measure how often the 95% confidence interval covers the true score of the final model.

    python benchmarks/interval_coverage.py [--runs N] [--seed N] [--only WORD]

Prints a Markdown table, and exits with 1 if any setting is covered less than 93% of the time.
"""

import argparse
import sys
import zlib

import numpy as np
from coverage_settings import SETTINGS
from sklearn.base import is_classifier

import truefold

MIN_COVERAGE = 0.93


def compute_true_scores(model, fresh):
    """Return the scores of `model` on the test data `fresh`, computed independently of truefold's metrics."""
    # Sample weights are independent of X and y, so they do not affect the true score.
    X, y = fresh.X, fresh.y
    if not is_classifier(model):
        errors = y - model.predict(X)
        mse = np.mean(errors**2)
        return {"rmse": np.sqrt(mse), "mae": np.abs(errors).mean(), "r2": 1 - mse / y.var()}
    proba = model.predict_proba(X)
    p, positive = proba[:, 1], y == 1
    called, positives, negatives = p > 0.5, np.sort(p[positive]), np.sort(p[~positive])
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return {
        "roc_auc": below.mean() / 2 / len(negatives),
        "accuracy": np.mean(called == positive),
        "f1": 2 * np.sum(called & positive) / (called.sum() + positive.sum()),
        "log_loss": -np.log(np.maximum(np.where(positive, p, proba[:, 0]), np.finfo(float).eps)).mean(),
    }


def simulate_evaluations(setting, runs, seed):
    """Yield the evaluation result and its model's true scores for each of `runs` datasets from `setting`."""
    rng = np.random.default_rng([seed, setting.rows, zlib.crc32(setting.name.encode())])
    options = {"metric": setting.metrics, "checks": False, "n_jobs": 1, **setting.options}
    options |= {"positive": 1} if is_classifier(setting.model) else {}
    for run in range(runs):
        if run % 50 == 0:  # Redraw, so that the error of one sample does not bias every run.
            fresh = setting.draw(rng, fresh=True)
        result = truefold.evaluate(setting.model, **setting.draw(rng)._asdict(), seed=run, **options)
        yield result, compute_true_scores(result.model, fresh)


def measure_coverage(setting, runs, seed):
    """Return the coverage, covered-or-flagged rate and relative width per metric, and the flagged rate.

    A run is flagged if it reports `setting.expected_finding` (default "shift"). The median width is relative
    to the narrowest fixed-width interval around the score that has 95% coverage.
    """
    figures, flagged = [], []
    for result, truth in simulate_evaluations(setting, runs, seed):
        figures.append(
            [(estimate.score, *estimate.interval, truth[name]) for name, estimate in result.metrics.items()]
        )
        flagged.append(
            any(finding.code == (setting.expected_finding or "shift") for finding in result.findings)
        )
    score, low, high, truth = np.transpose(figures)
    covered = (low <= truth) & (truth <= high)
    ideal = 2 * np.quantile(np.abs(score - truth), 0.95, axis=1)
    passed = covered | (np.array(flagged) & bool(setting.expected_finding))
    return covered.mean(axis=1), passed.mean(axis=1), np.median(high - low, axis=1) / ideal, np.mean(flagged)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=400, help="tables for each setting")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="run the settings whose name has this word")
    arguments = parser.parse_args()
    heading, short, coverages, widths = None, [], [], []
    for setting in sorted(SETTINGS, key=lambda setting: not is_classifier(setting.model)):
        if arguments.only not in setting.name:
            continue
        if setting.metrics != heading:
            heading = setting.metrics
            print(f"\n| Setting | Rows | {' | '.join(heading)} | Flagged |")
            print("| --- " * (len(heading) + 3) + "|")
        covered, passed, width, flagged = measure_coverage(setting, arguments.runs, arguments.seed)
        if setting.expected_finding:
            cells = [f"{a:.1%} → {b:.1%}" for a, b in zip(covered, passed, strict=True)]
        else:
            cells = [f"{a:.1%} ({b:.2f})" for a, b in zip(covered, width, strict=True)]
            coverages.extend(covered)
            widths.extend(width)
        decay = f"{flagged:.1%}" if flagged else ""
        print(f"| {setting.name} | {setting.rows:,} | {' | '.join(cells)} | {decay} |", flush=True)
        short += [
            f"{setting.name} ({name})"
            for name, coverage in zip(heading, passed, strict=True)
            if coverage < MIN_COVERAGE
        ]
    if coverages:
        print(f"\nMedian coverage {np.median(coverages):.1%}, width {np.median(widths):.2f}.")
    print(f"Under {MIN_COVERAGE:.0%}: {', '.join(short) or 'none'}.")
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
