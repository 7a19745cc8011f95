"""Input validation, output construction and reference fits that the fast paths share."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn import get_config
from sklearn.utils.extmath import softmax

from truefold.core import dataframes
from truefold.engine.fast_path import FastPathNotApplicable
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.steps import NumberedLabels


def to_float64_array(X: dataframes.Features) -> np.ndarray:
    """Convert `X` to a float64 array.

    Raise FastPathNotApplicable unless `X` is dense, numeric and finite, and scikit-learn would also process
    it as float64.
    """
    if sparse.issparse(X):
        raise FastPathNotApplicable("the features are sparse")
    if dataframes.is_table(X):
        X = dataframes.to_pandas(X)
        if len({isinstance(name, str) for name in X.columns}) > 1:
            raise FastPathNotApplicable("the column names are of mixed types")
    elif not isinstance(X, np.ndarray) or X.ndim != 2:
        raise FastPathNotApplicable("the features are not a table")
    dtypes = set(X.dtypes) if isinstance(X, pd.DataFrame) else {X.dtype}
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        raise FastPathNotApplicable("the features do not all have a NumPy numeric dtype")
    if (common_dtype := np.result_type(*dtypes)).kind == "f" and common_dtype != np.float64:
        raise FastPathNotApplicable("scikit-learn rounds single precision differently")
    values = np.asarray(X, float)
    if not values.size or not np.isfinite(values.sum()):
        raise FastPathNotApplicable("the features have missing or infinite values")
    return values


def make_csr_matrix(values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, column_count: int) -> Any:
    """Return a CSR matrix with the class and index dtype that scikit-learn would use."""
    csr_class = sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
    index_dtype = np.int32 if len(values) < 2**31 else np.int64
    return csr_class(
        (values, indices.astype(index_dtype), indptr.astype(index_dtype)), (len(indptr) - 1, column_count)
    )


def make_outputs_from_proba(proba: np.ndarray) -> ModelOutputs:
    return ModelOutputs(lambda: proba.argmax(axis=1), proba)


def make_outputs_from_decision(decision: np.ndarray) -> ModelOutputs:
    """Return the outputs of a classifier without probabilities. `decision` is 1-D for two classes."""
    if decision.ndim == 1:
        return ModelOutputs(lambda: (decision > 0).astype(int), None, decision)
    return ModelOutputs(lambda: decision.argmax(axis=1), None, decision)


def make_outputs_from_logits(logits: np.ndarray) -> ModelOutputs:
    """Return classifier outputs from one column of `logits` per class, or a single one for two classes."""
    if logits.size > len(logits):
        return make_outputs_from_decision(logits)._replace(predict_proba=lambda: softmax(logits))
    log_odds = logits.reshape(-1)
    return make_outputs_from_decision(log_odds)._replace(
        predict_proba=lambda: np.column_stack([1 - expit(log_odds), expit(log_odds)])
    )


def compute_decision_margin(decisions: np.ndarray) -> np.ndarray:
    """Return the gap between the two highest decision values on axis 1, or the magnitude of a single one."""
    if decisions.shape[1] == 1:
        return np.abs(decisions[:, 0])
    ordered = np.sort(decisions, axis=1)
    return ordered[:, -1] - ordered[:, -2]


def make_transformed_fold_data(step: PipelineStep, fold_data: FoldData, matrices: Iterable[Any]) -> FoldData:
    """Return `fold_data` after `step`, whose output `matrices` are the training set, then each test set."""
    X, *test_sets = matrices
    return replace(
        fold_data, X=X, test_sets=tuple(test_sets), fitted_steps=(*fold_data.fitted_steps, (step.name, None))
    )


def fit_reference_estimator(step: PipelineStep, fold_data: FoldData) -> Any:
    """Fit and return the library's estimator, whose class order must match `fold_data.training_classes`."""
    model = fold_data.copy_data().fit_final_step(step)
    if len(fold_data.training_classes) and not np.array_equal(
        fold_data.dataset.encode(model.classes_), fold_data.training_classes
    ):
        raise FastPathNotApplicable("the model orders the classes differently")
    return model.estimator_ if isinstance(model, NumberedLabels) else model


def encode_predictions(model: Any, predicted: np.ndarray) -> np.ndarray:
    """Convert predicted labels to indices into `model.classes_`. Regression outputs are unchanged."""
    return np.searchsorted(model.classes_, predicted) if hasattr(model, "classes_") else predicted


def iter_stages_at_sizes(stages: Iterable[np.ndarray], sizes: list[int]) -> Iterator[np.ndarray]:
    """Yield the stage at each of the ascending `sizes`, repeating the last one after an early stop."""
    stage_iterator, previous_size = iter(stages), 0
    latest = np.empty(0)
    for size in sizes:
        for _ in range(size - previous_size):
            latest = next(stage_iterator, latest)
        previous_size = size
        yield latest
