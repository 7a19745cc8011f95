"""Convert a table's text columns to the form that a text vectorizer or a boosting model requires."""

from operator import itemgetter, methodcaller
from typing import Any

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from truefold.core import dataframes
from truefold.core.errors import InputError
from truefold.core.formatting import format_list

_TEXT_SAMPLE_SIZE = 1_000


def make_input_adapter(estimator: Any, X: dataframes.Features) -> FunctionTransformer | None:
    """Return a transformer to prepend if the first step of `estimator` would fail on `X`, or else None."""
    while isinstance(estimator, Pipeline | FrozenEstimator):
        estimator = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator[0]
    if hasattr(estimator, "build_analyzer") and dataframes.is_table(X):
        names = dataframes.get_column_names(X)
        if len(names) > 1:
            raise InputError(
                f"{type(estimator).__name__} takes one text column, but X has {format_list(names)}: "
                "drop the others, or name the column in a ColumnTransformer."
            )
        return _make_transformer(itemgetter(names[0]))
    library = type(estimator).__module__.partition(".")[0]
    is_histogram = isinstance(estimator, HistGradientBoostingClassifier | HistGradientBoostingRegressor)
    by_value = library == "lightgbm" or (is_histogram and str(estimator.categorical_features) == "from_dtype")
    by_code = library == "xgboost" and estimator.enable_categorical  # Category codes must match across folds.
    if (by_value or by_code) and isinstance(X, pd.DataFrame):
        dtypes = {
            name: values.astype("category").dtype if by_code else "category"
            for name, values in X.items()
            if _is_text(values)
        }
        return _make_transformer(methodcaller("astype", dtypes)) if dtypes else None
    return None


def _make_transformer(function: Any) -> FunctionTransformer:
    """Wrap `function` in a transformer that ignores the global `transform_output` setting."""
    return FunctionTransformer(function).set_output(transform="default")


def _is_text(values: pd.Series) -> bool:
    """Return whether `values` contains strings, and at least one sampled string is not numeric."""
    if pd.api.types.infer_dtype(values) != "string":
        return False
    return bool(pd.to_numeric(values.dropna().head(_TEXT_SAMPLE_SIZE), errors="coerce").isna().any())
