"""Special cases for the estimators of XGBoost, LightGBM and imbalanced-learn."""

from importlib import import_module
from typing import Any

from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from truefold.estimators.early_stopping import get_dart_overrides
from truefold.estimators.inspection import get_libraries, get_params, get_parts

# Each key lists the aliases of one parameter.
_LIGHTGBM_DEFAULTS = {
    ("verbose", "verbosity"): -1,
    ("n_jobs", "nthread", "nthreads", "num_thread", "num_threads"): 0,  # As many as OpenMP allows.
}


def is_resampler(estimator: Any) -> bool:
    """Return whether `estimator` is an imbalanced-learn sampler, which changes the training rows."""
    return hasattr(estimator, "fit_resample")


def build_pipeline(named_steps: list[tuple[str, Any]]) -> Any:
    """Return a scikit-learn Pipeline, or an imbalanced-learn one if any step is a resampler."""
    has_resampler = any(is_resampler(step) for _, step in named_steps)
    return (import_module("imblearn.pipeline").Pipeline if has_resampler else Pipeline)(named_steps)


def needs_encoded_labels(estimator: Any) -> bool:
    """Return whether `estimator` itself accepts only the class labels 0, 1, 2 and so on."""
    return "xgboost" in get_libraries(estimator) and bool(is_classifier(estimator))


def get_library_defaults(estimator: Any) -> dict[str, int]:
    """Return default parameter overrides for the LightGBM models in `estimator`.

    By default, LightGBM logs every fit, and starts one thread per core regardless of thread pool limits.
    """
    params, defaults = get_params(estimator), dict[str, int]()
    for prefix, part in get_parts(estimator, params).items():
        if "lightgbm" in get_libraries(part) and f"{prefix}n_jobs" in params:
            overrides = get_dart_overrides(part.get_params())
            for aliases, value in _LIGHTGBM_DEFAULTS.items():
                if all(params.get(prefix + alias) is None for alias in aliases):
                    overrides[aliases[0]] = value
            defaults |= {prefix + name: value for name, value in overrides.items()}
    return defaults
