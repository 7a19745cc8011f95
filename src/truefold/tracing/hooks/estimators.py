"""Inspect a traced estimator without running user code that could print or consume random numbers."""

import copy
from typing import Any

from sklearn.base import clone
from sklearn.feature_selection import SelectorMixin, VarianceThreshold

from truefold.checker.known_estimators import NON_TUNING_PARAMS, STATELESS_TRANSFORMERS
from truefold.estimators.inspection import list_children
from truefold.estimators.sklearn_compat import is_search_cv
from truefold.tracing.locations import is_user_class

_METADATA_ATTRIBUTES = {"n_features_in_", "feature_names_in_", "is_fitted_", "fitted_", "_is_fitted"}


def contains_search(model: Any) -> bool:
    return is_search_cv(model) or any(map(contains_search, _list_sub_estimators(model)))


def get_instance_attributes(model: Any) -> dict[str, Any]:
    return getattr(model, "__dict__", {})


def _list_sub_estimators(model: Any) -> list[Any]:
    return [] if is_user_class(type(model)) else [step for _, step in list_children(model)]


def read_params(model: Any) -> dict[str, Any]:
    """Return `model.get_params()`, or else the instance attributes whose names do not end with "_"."""
    if hasattr(model, "get_params"):
        return dict(model.get_params())
    return {name: value for name, value in get_instance_attributes(model).items() if not name.endswith("_")}


def to_param_items(parameters: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """Return the hyperparameters as hashable (name, value) pairs, without `NON_TUNING_PARAMS`."""
    return tuple(
        (name, _to_hashable(value))
        for name, value in parameters.items()
        if name.split("__")[-1] not in NON_TUNING_PARAMS
    )


def _to_hashable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_to_hashable, value[:100]))
    if isinstance(value, dict):
        return to_param_items({str(name): item for name, item in value.items()})
    return (
        str(value)
        if isinstance(value, str | int | float) or getattr(value, "shape", 0) == ()
        else type(value)
    )


def copy_unfitted_estimator(model: Any, parameters: dict[str, Any]) -> Any:
    """Return a copy of `model`, or None if copying fails.

    If `model` or one of its `parameters` has a user-defined class, `deepcopy` is used, because `clone` would
    run the user's `__init__`.
    """
    classes = {type(model), *map(type, parameters.values())}
    try:
        return copy.deepcopy(model) if any(map(is_user_class, classes)) else clone(model)
    except Exception:  # The model cannot be copied, and therefore cannot be replayed.
        return None


def is_stateful(step: Any, attributes_before_fit: dict[str, Any] | None = None) -> bool:
    """Return whether fitting `step` stores state that depends on its input.

    A user-defined step is stateful if its attributes differ from `attributes_before_fit`. If that argument is
    None, it is stateful if an attribute name ends with "_".
    """
    if sub_estimators := _list_sub_estimators(step):
        return any(map(is_stateful, sub_estimators))
    if step is None or isinstance(step, str) or type(step).__name__ in STATELESS_TRANSFORMERS:
        return False
    if is_user_class(type(step)):
        attributes = {
            name: value
            for name, value in get_instance_attributes(step).items()
            if name not in _METADATA_ATTRIBUTES
        }
        if attributes_before_fit is None:
            return any(name.endswith("_") for name in attributes)
        return any(
            name not in attributes_before_fit or attributes_before_fit[name] is not value
            for name, value in attributes.items()
        )
    return (
        get_instance_attributes(step).get("strategy") != "constant"
        and get_instance_attributes(step).get("vocabulary") is None
    )


def uses_labels(step: Any) -> bool:
    """Return whether `step` may learn from `y`."""
    if sub_estimators := _list_sub_estimators(step):
        return any(map(uses_labels, sub_estimators))
    if is_user_class(type(step)) or isinstance(step, SelectorMixin):
        return not isinstance(step, VarianceThreshold)
    return hasattr(step, "__sklearn_tags__") and bool(step.__sklearn_tags__().target_tags.required)
