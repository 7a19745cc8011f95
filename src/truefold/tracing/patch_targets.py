"""The library functions and methods that are patched, and the hook for each."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

import pandas as pd
from joblib import Parallel
from pandas.api.typing import DataFrameGroupBy, Rolling, SeriesGroupBy
from sklearn import feature_selection, metrics, model_selection, preprocessing, utils
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.metrics._scorer import _BaseScorer
from sklearn.model_selection._search import BaseSearchCV

from truefold.tracing.hooks import (
    HookGenerator,
    boosters,
    imputation,
    models,
    scores,
    selections,
    splits,
    transformers,
    windows,
)
from truefold.tracing.interceptor import TraceInterceptor
from truefold.tracing.locations import is_user_class
from truefold.tracing.patching import PatchStack
from truefold.tracing.state import InterceptedCall, TraceState

_METHOD_HOOKS = {
    "fit": models.trace_fit,
    "partial_fit": models.trace_fit,
    "fit_transform": models.trace_fit,
    "fit_predict": models.trace_fit,
    "fit_resample": transformers.trace_fit_resample,
    "transform": transformers.trace_transform,
    "predict": scores.trace_predict,
    "predict_proba": scores.trace_predict,
    "predict_log_proba": scores.trace_predict,
    "decision_function": scores.trace_predict,
    "score": scores.trace_score,
}
_FUNCTION_HOOKS = [
    (model_selection, "train_test_split", splits.trace_train_test_split),
    (model_selection, "cross_val_score cross_validate cross_val_predict", models.trace_cross_validation),
    (
        preprocessing,
        "scale minmax_scale maxabs_scale robust_scale quantile_transform power_transform",
        transformers.trace_scaling_function,
    ),
    (feature_selection, "chi2 f_classif f_regression r_regression", selections.trace_feature_scores),
    (feature_selection, "mutual_info_classif mutual_info_regression", selections.trace_feature_scores),
    (utils, "resample", transformers.trace_random_sampling),
    (pd, "qcut", transformers.trace_scaling_function),
]
_PANDAS_HOOKS = [
    ((pd.DataFrame, pd.Series), "shift diff pct_change bfill interpolate", windows.trace_window),
    ((DataFrameGroupBy, SeriesGroupBy), "shift diff pct_change", windows.trace_window),
    ((Rolling,), "mean median sum min max std var", windows.trace_window),
    ((pd.DataFrame, pd.Series), "mean median mode", imputation.trace_statistic),
    ((pd.DataFrame, pd.Series), "fillna replace", imputation.trace_fill),
    ((DataFrameGroupBy, SeriesGroupBy), "transform", imputation.trace_group_transform),
    ((pd.DataFrame,), "corr", selections.trace_correlations),
    ((SeriesGroupBy,), "mean median", imputation.trace_statistic),
    ((pd.Series,), "map", imputation.trace_fill),
    ((pd.DataFrame,), "sample", transformers.trace_random_sampling),
    ((pd.DataFrame,), "corrwith", selections.trace_feature_scores),
]
_BOOSTER_MODULES = {"xgboost": ("training", "core", "DMatrix"), "lightgbm": ("engine", "basic", "Dataset")}


class LibraryPatcher:
    """Installs the patches, also on estimator classes that are defined or imported during the trace."""

    def __init__(self, interceptor: TraceInterceptor, patches: PatchStack) -> None:
        self._interceptor, self._patches = interceptor, patches
        self._namespace_sizes: dict[int, int] = {}

    def install_patches(self) -> None:
        patches = self._patches
        for module, names, hook in _FUNCTION_HOOKS:
            for name in names.split():
                patches.patch_function(getattr(module, name), hook)
        for function in _iter_metric_functions():
            patches.patch_function(function, scores.trace_metric)
        for classes, names, hook in _PANDAS_HOOKS:
            for cls in classes:
                for name in names.split():
                    patches.patch_method(cls, name, hook)
        for cls in vars(model_selection).values():
            if isinstance(cls, type):
                patches.patch_method(cls, "split", splits.trace_splitter)
        patches.patch_method(_BaseScorer, "__call__", scores.trace_score)
        patches.patch_method(Parallel, "__call__", _trace_parallel_call)
        patches.patch_attribute(BaseSearchCV, "best_score_", self._interceptor.trace_best_score_read)
        for base in BaseEstimator, TransformerMixin:
            for cls in _collect_subclasses(base):
                self._patch_class(cls)
            patches.patch_init_subclass(base, self._patch_class)
        self._interceptor.on_call = self.patch_user_classes

    def patch_user_classes(self, namespace: dict[str, Any]) -> None:
        """Patch the user-defined models in `namespace`, which need not inherit from `BaseEstimator`."""
        if self._namespace_sizes.get(id(namespace)) != len(namespace):
            self._namespace_sizes[id(namespace)] = len(namespace)
            for cls in list(namespace.values()):
                is_user_defined = issubclass(type(cls), type) and is_user_class(cls)
                if is_user_defined and hasattr(cls, "fit") and hasattr(cls, "predict"):
                    self._patch_class(cls)

    def _patch_class(self, cls: type) -> None:
        """Patch the methods of `cls`, and the native API of its library if that is XGBoost or LightGBM."""
        with self._interceptor.capture_errors():
            for name, hook in _METHOD_HOOKS.items():
                self._patches.patch_method(cls, name, hook)
            library = cls.__module__.partition(".")[0]
            if library in _BOOSTER_MODULES:
                training_module, core_module, matrix_class = _BOOSTER_MODULES[library]
                training = sys.modules[f"{library}.{training_module}"]
                core = sys.modules[f"{library}.{core_module}"]
                self._patches.patch_function(training.train, boosters.trace_booster_train)
                self._patches.patch_function(training.cv, boosters.trace_booster_cv)
                self._patches.patch_method(
                    getattr(core, matrix_class), "__init__", boosters.trace_matrix_init
                )
                self._patches.patch_method(core.Booster, "predict", scores.trace_predict)


def _collect_subclasses(cls: type) -> set[type]:
    return {cls}.union(*map(_collect_subclasses, type.__subclasses__(cls)))


def _iter_metric_functions() -> Iterator[Any]:
    for function in vars(metrics).values():
        if inspect.isfunction(function) and next(iter(inspect.signature(function).parameters), "") in (
            "y_true",
            "y1",
        ):
            yield function


def _trace_parallel_call(state: TraceState, invocation: InterceptedCall) -> HookGenerator:
    yield
    state.record_untraced_code(invocation.location, "Tasks run by joblib were not traced.")
