"""Apply a sequence of transformers to a fold, using a faster equivalent for each one that has it."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context, get_config, preprocessing
from sklearn.base import clone
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from truefold.engine.fast_path import FastPathNotApplicable
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineStep
from truefold.estimators.sklearn_compat import has_default_output_state
from truefold.fast_paths.reimplemented import encoders, vectorizers
from truefold.steps import MissingLabelCheck, WeightedTargetEncoder

_NUMERIC_TRANSFORMERS = (
    preprocessing.MaxAbsScaler, preprocessing.MinMaxScaler, preprocessing.RobustScaler, SimpleImputer,
    preprocessing.StandardScaler,
)  # fmt: skip
_ARRAY_OUTPUT_TRANSFORMERS = (
    *_NUMERIC_TRANSFORMERS, *encoders.ENCODERS, *vectorizers.VECTORIZERS, TfidfTransformer, TruncatedSVD,
    WeightedTargetEncoder,
)  # fmt: skip
_SUPPORTED_TRANSFORMERS = *_ARRAY_OUTPUT_TRANSFORMERS, MissingLabelCheck, preprocessing.FunctionTransformer


def list_transformers(estimator: Any) -> list[Any]:
    return [transformer for _, transformer in estimator.steps] if type(estimator) is Pipeline else [estimator]


def is_supported_chain(estimator: Any) -> bool:
    """Return whether `estimator` consists of supported transformers, and its output is an array."""
    classes = list(map(type, list_transformers(estimator)))
    all_supported = all(transformer_class in _SUPPORTED_TRANSFORMERS for transformer_class in classes)
    return all_supported and bool(classes) and classes[-1] in _ARRAY_OUTPUT_TRANSFORMERS


def has_default_output(step: PipelineStep) -> bool:
    """Return whether each estimator in `step` has only its parameters and the default `set_output` state."""
    return all(map(has_default_output_state, step.parts.values()))


def apply_transformers(estimator: Any, matrices: list[Any], fold_data: FoldData) -> list[Any]:
    """Fit on `matrices[0]`, the training set, and transform all `matrices`, which may be modified."""
    if get_config()["transform_output"] != "default":
        raise FastPathNotApplicable("transform_output is not 'default'")
    for transformer in list_transformers(estimator):
        if type(transformer) in _NUMERIC_TRANSFORMERS and _is_float64_matrix(matrices[0]):
            matrices = _transform_numeric_arrays(
                transformer, [np.asarray(X, float) for X in matrices], fold_data
            )
        elif (
            type(transformer) in encoders.ENCODERS
            and (codes := encoders.encode_ordinal(transformer, matrices)) is not None
        ):
            matrices = encoders.encode_one_hot(transformer, codes) or _fit_transform_reference(
                transformer, codes, fold_data
            )
        elif type(transformer) in vectorizers.VECTORIZERS:
            matrices = vectorizers.vectorize_texts(
                transformer, matrices, fold_data.dataset
            ) or _fit_transform_reference(transformer, matrices, fold_data)
        else:
            matrices = _fit_transform_reference(transformer, matrices, fold_data)
    return matrices


def _fit_transform_reference(transformer: Any, matrices: list[Any], fold_data: FoldData) -> list[Any]:
    fitted = clone(transformer)
    is_weighted = fold_data.weights is not None and has_fit_parameter(transformer, "sample_weight")
    params = {"sample_weight": fold_data.weights} if is_weighted else {}
    with config_context(enable_metadata_routing=False):  # With routing, TargetEncoder requires groups.
        return [
            fitted.fit_transform(matrices[0], fold_data.y, **params),
            *map(fitted.transform, matrices[1:]),
        ]


def _is_float64_matrix(X: Any) -> bool:
    if not isinstance(X, np.ndarray | pd.DataFrame) or X.ndim != 2:
        return False
    dtypes = set(X.dtypes) if isinstance(X, pd.DataFrame) else {X.dtype}
    return np.dtype(float) in dtypes and dtypes <= {np.dtype(float), np.dtype(int)}


def _transform_numeric_arrays(
    transformer: Any, arrays: list[np.ndarray], fold_data: FoldData
) -> list[np.ndarray]:
    """Fit `transformer` on `arrays[0]` and transform all `arrays`, batching the test sets in one call."""
    if is_nan_only_imputer(transformer) and all(np.isfinite(array.sum()) for array in arrays):
        return arrays
    X, X_test = _fit_transform_reference(transformer, [arrays[0], np.concatenate(arrays[1:])], fold_data)
    return [X, *np.split(X_test, np.cumsum([len(array) for array in arrays[1:-1]], dtype=int))]


def is_nan_only_imputer(estimator: Any) -> bool:
    """Return whether `estimator` is an imputer that does not change data without NaN."""
    if type(estimator) is not SimpleImputer:
        return False
    missing_value = estimator.missing_values
    return (
        isinstance(missing_value, float)
        and np.isnan(missing_value)
        and estimator.strategy in ("mean", "median")
    )
