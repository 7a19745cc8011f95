"""Early stopping in XGBoost, LightGBM and histogram boosting, and how each takes a validation set."""

import inspect
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils.class_weight import compute_class_weight

from truefold.estimators.inspection import get_final_estimator, get_libraries
from truefold.steps import NumberedLabels

AUTO_STOPPING_ROW_COUNT = 10_000  # early_stopping="auto" is enabled above this row count.
LIGHTGBM_BOOSTER_ALIASES = "boosting_type", "boosting", "boost"
# In LightGBM's order of precedence.
_LIGHTGBM_ROUNDS_ALIASES = (
    "early_stopping_round",
    "early_stopping",
    "n_iter_no_change",
    "early_stopping_rounds",
)
_HISTOGRAM_BOOSTING = HistGradientBoostingClassifier, HistGradientBoostingRegressor
_DEFAULT_VALIDATION_FRACTION = 0.2


class ValidationSpec(NamedTuple):
    """The validation set that an estimator requires for early stopping."""

    size: float  # A fraction of the training rows, or a row count if at least 1.
    row_threshold: int = 0  # Early stopping is enabled only above this training row count.
    is_required: bool = True  # False if the estimator can split off random rows itself.


def get_validation_spec(estimator: Any) -> ValidationSpec | None:
    """Return the validation set that `estimator` needs, or None if early stopping is disabled."""
    if isinstance(estimator, _HISTOGRAM_BOOSTING):
        if not estimator.early_stopping or not estimator.validation_fraction:
            return None
        row_threshold = AUTO_STOPPING_ROW_COUNT if estimator.early_stopping == "auto" else 0
        return ValidationSpec(estimator.validation_fraction, row_threshold, is_required=False)
    libraries, is_enabled = get_libraries(estimator), False
    if "lightgbm" in libraries:
        params = estimator.get_params()
        is_enabled = _has_stopping_rounds(params) and not is_dart(params)
    elif "xgboost" in libraries:
        callback_class = sys.modules["xgboost"].callback.EarlyStopping
        has_callback = any(isinstance(callback, callback_class) for callback in estimator.callbacks or ())
        is_enabled = has_callback or bool(estimator.early_stopping_rounds)
    return ValidationSpec(_DEFAULT_VALIDATION_FRACTION) if is_enabled else None


def is_dart(lightgbm_params: Mapping[str, Any]) -> bool:
    return any(str(lightgbm_params.get(name)).lower() == "dart" for name in LIGHTGBM_BOOSTER_ALIASES)


def get_dart_overrides(lightgbm_params: Mapping[str, Any]) -> dict[str, int]:
    """Return the parameters that disable early stopping in dart mode.

    In that mode LightGBM never stops early, but requires a validation set if stopping rounds are set.
    """
    is_ignored = is_dart(lightgbm_params) and _has_stopping_rounds(lightgbm_params)
    return {"early_stopping_round": 0} if is_ignored else {}


def _has_stopping_rounds(lightgbm_params: Mapping[str, Any]) -> bool:
    rounds = next((lightgbm_params[name] for name in _LIGHTGBM_ROUNDS_ALIASES if name in lightgbm_params), 0)
    return isinstance(rounds, int) and rounds > 0


def configure_early_stopping(
    estimator: Any, y_train: Any, X: Any, y: Any, weights: np.ndarray | None
) -> dict[str, Any]:
    """Configure `estimator` in place for early stopping on (X, y, weights), and return its fit parameters."""
    weights = _apply_class_weight(estimator, y_train, y, weights)
    if isinstance(estimator, _HISTOGRAM_BOOSTING):
        estimator.set_params(early_stopping=True)  # "auto" would not count the validation rows.
        return {"X_val": X, "y_val": y, "sample_weight_val": weights}
    parameters = inspect.signature(estimator.fit).parameters
    fit_params: dict[str, Any] = (
        {"eval_X": X, "eval_y": y} if "eval_X" in parameters else {"eval_set": [(X, y)]}
    )
    if "verbose" in parameters:
        fit_params["verbose"] = False
    if weights is not None:
        is_xgboost = "xgboost" in get_libraries(estimator)
        fit_params["sample_weight_eval_set" if is_xgboost else "eval_sample_weight"] = [weights]
    return fit_params


def _apply_class_weight(
    estimator: Any, y_train: Any, y: Any, weights: np.ndarray | None
) -> np.ndarray | None:
    """Multiply the validation `weights` by the estimator's `class_weight`, which is keyed by class index."""
    class_weight = getattr(estimator, "class_weight", None)
    if class_weight is None or not hasattr(estimator, "predict_proba"):
        return weights
    classes, indices = np.unique(y_train, return_inverse=True)
    class_weights = compute_class_weight(class_weight, classes=np.arange(len(classes)), y=indices)
    return class_weights[np.searchsorted(classes, y)] * (1 if weights is None else weights)


def get_best_iteration(model: Any) -> int | None:
    """Return the number of boosting rounds that `model` uses to predict, or None without early stopping."""
    model = get_final_estimator(model)
    model = model.estimator_ if isinstance(model, NumberedLabels) else model
    if get_validation_spec(model) is None:
        return None
    if isinstance(model, _HISTOGRAM_BOOSTING):
        return int(model.n_iter_) if model.do_early_stopping_ else None
    if "lightgbm" in get_libraries(model):
        return int(model.best_iteration_ or model.n_iter_)
    round_count = model.get_booster().num_boosted_rounds()
    if model.booster == "gblinear":  # A linear model cannot be truncated.
        return int(round_count)
    return int(getattr(model, "best_iteration", round_count - 1)) + 1
