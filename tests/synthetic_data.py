"""Small seeded tables whose target depends on the first column."""

import numpy as np
import pandas as pd


def make_regression_data(size=100, seed=0):
    """Return `size` rows of three Gaussian features, and a noisy linear target."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(size, 3)), columns=["a", "b", "c"])
    return X, X["a"].to_numpy() + rng.normal(scale=0.6, size=size)


def make_classification_data(size=100, seed=0, labels=(0, 1), shares=None):
    """Return features and class `labels`, whose frequencies are `shares`."""
    X, signal = make_regression_data(size, seed)
    quantiles = np.cumsum(shares or [1 / len(labels)] * len(labels))[:-1]
    return X, np.asarray(labels)[np.searchsorted(np.quantile(signal, quantiles), signal)]


def make_grouped_data(n_groups=40, group_size=5, seed=0):
    """Return interleaved groups of near-duplicates with random labels, which only leakage can predict."""
    rng = np.random.default_rng(seed)
    groups = np.tile(np.arange(n_groups), group_size)
    X = rng.normal(size=(n_groups, 3))[groups] + rng.normal(scale=1e-3, size=(len(groups), 3))
    return X, rng.permutation(np.arange(n_groups) % 2)[groups], groups


def get_finding_codes(result):
    """Return the codes of the findings of `result`."""
    return {finding.code for finding in result.findings}
