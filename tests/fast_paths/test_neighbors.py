"""The k-NN fast path matches the reference path, including on tied distances."""

import numpy as np
import pytest
from fast_path_harness import assert_matches_reference, make_dataset
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize("columns", [4, 18])
@pytest.mark.parametrize("options", [{}, {"p": 1}, {"metric": "cosine"}, {"algorithm": "brute"}], ids=str)
def test_tied_neighbor_distances_match_reference(kind, columns, options):
    X, y, _ = make_dataset("ties", kind is KNeighborsClassifier, rows=300, columns=columns)
    model = make_pipeline(StandardScaler(), kind(**options))
    name = model.steps[-1][0]
    grid = {f"{name}__n_neighbors": [1, 2, 7, 60], f"{name}__weights": ["uniform", "distance"]}
    assert_matches_reference(model, grid, np.sign(X), y)


def test_parallel_search_matches_reference():
    X, y, _ = make_dataset("ordinary", True, rows=600, columns=17)
    assert assert_matches_reference(KNeighborsClassifier(), {"n_neighbors": [1, 5, 20]}, X, y, n_jobs=2)
