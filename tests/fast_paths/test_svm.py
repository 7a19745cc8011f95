"""The SVM fast path matches libsvm, with a precomputed kernel and with the compiled solver."""

import numpy as np
import pytest
from fast_path_harness import DATASET_KINDS, assert_matches_reference, make_dataset
from sklearn.svm import SVC, SVR

import truefold
from truefold.fast_paths.estimators import svm
from truefold.fast_paths.reimplemented import svm_kernel_cache, svm_models

GRID = {"C": [0.05, 1.0, 30.0], "gamma": ["scale", "auto", 2.0]}
OPTIONS = [
    {"kernel": "linear"},
    {"kernel": "poly", "degree": 2, "coef0": 1},
    {"kernel": "poly"},
    {"kernel": "sigmoid", "coef0": -0.5},
    {"shrinking": False, "tol": 0.01},
]


@pytest.fixture
def compiled_solver(monkeypatch):
    """Force the compiled solver on small datasets, and disable the precomputed kernel."""
    if not svm_models.verify_solver():
        pytest.skip("this build of libsvm rounds differently")
    monkeypatch.setattr(svm, "_MIN_WORK_FOR_COMPILED_SOLVER", 0)
    monkeypatch.setattr(svm, "_MAX_KERNEL_CELLS", 0)


@pytest.mark.parametrize("data", DATASET_KINDS)
@pytest.mark.parametrize(("kind", "n_classes"), [(SVC, 2), (SVC, 4), (SVR, 0)])
def test_compiled_solver_matches_reference_on_edge_case_datasets(compiled_solver, kind, n_classes, data):
    used_paths = assert_matches_reference(
        kind(), GRID, *make_dataset(data, kind is SVC, rows=150, n_classes=n_classes)
    )
    assert used_paths or data in ("sparse", "missing values")


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("data", ["ties", "weights"])
@pytest.mark.parametrize("kind", [SVC, SVR])
@pytest.mark.parametrize("use_compiled", [False, True])
def test_kernels_and_solver_options_match_reference(request, use_compiled, kind, data, options):
    if use_compiled:
        request.getfixturevalue("compiled_solver")
    grid = {"C": [0.1, 3.0], **({"epsilon": [0, 0.4]} if kind is SVR else {})}
    assert assert_matches_reference(kind(**options), grid, *make_dataset(data, kind is SVC))


@pytest.mark.parametrize("class_weight", ["balanced", {"z": 3.0, "x": 0.2}], ids=str)
@pytest.mark.parametrize("use_compiled", [False, True])
def test_class_weights_match_reference(request, use_compiled, class_weight):
    if use_compiled:
        request.getfixturevalue("compiled_solver")
    X, y, _ = make_dataset("frame", True, n_classes=3)
    assert assert_matches_reference(SVC(class_weight=class_weight), GRID, X, y, np.arange(len(y)) % 3 * 0.7)


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_kernel_matrix_larger_than_cache_matches_reference(compiled_solver, monkeypatch, kind):
    monkeypatch.setattr(svm_kernel_cache, "_CACHE_BYTES", 3_000)
    assert assert_matches_reference(kind(), {"C": [1, 100]}, *make_dataset("ordinary", kind is SVC, rows=300))


def test_solution_reuse_for_larger_c_matches_reference(compiled_solver):
    assert assert_matches_reference(SVC(), {"C": [1e4, 0.5, 100, 1e3]}, *make_dataset("wide", True))


def test_parallel_solver_with_shrinking_matches_reference():
    assert assert_matches_reference(
        SVC(), {"C": [0.1, 1, 300]}, *make_dataset("ordinary", True, rows=1_800), n_jobs=2
    )


@pytest.mark.parametrize("is_classification", [True, False])
def test_the_preset_uses_the_fast_path(is_classification):
    X, y, _ = make_dataset("ordinary", is_classification)
    result = truefold.evaluate("svm", X, y, checks=False)
    assert any(svm.SVMFastPath.name in path["shortcuts"] for path in result.paths)


def test_the_preset_uses_the_fast_path_for_probabilities():
    X, y, _ = make_dataset("ordinary", True, n_classes=3)
    fast, reference = (
        truefold.evaluate("svm", X, y, metric="neg_log_loss", cv=3, checks=False, shortcuts=enabled)
        for enabled in (True, False)
    )
    assert all(svm.SVMFastPath.name in path["shortcuts"] for path in fast.paths)
    np.testing.assert_allclose(fast.fold_scores, reference.fold_scores, rtol=1e-7)
