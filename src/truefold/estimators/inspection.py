"""Inspect an estimator: its library, its nested estimators and its tags."""

from collections.abc import Mapping
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags

from truefold.estimators.sklearn_compat import is_search_cv, transforms_fit_params

BOOSTING_LIBRARIES = frozenset({"lightgbm", "xgboost"})
CONTAINERS = ColumnTransformer, FeatureUnion, Pipeline


def get_libraries(estimator: Any) -> set[str]:
    """Return the packages that define the estimator's class and its base classes."""
    return {base.__module__.partition(".")[0] for base in type(estimator).__mro__}


def is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def get_params(estimator: Any) -> dict[str, Any]:
    """Return the nested parameters of `estimator`, or an empty dict if it has no `get_params` method."""
    return dict(estimator.get_params()) if is_estimator(estimator) else {}


def get_parts(estimator: Any, params: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return `estimator` and every nested estimator, keyed by the prefix of their parameters."""
    params = get_params(estimator) if params is None else params
    return {"": estimator} | {f"{name}__": value for name, value in params.items() if is_estimator(value)}


def list_children(estimator: Any, *, used_only: bool = False) -> list[tuple[str, Any]]:
    """Return the (name, step) pairs directly inside one of the `CONTAINERS`; [] for anything else.

    A fitted ColumnTransformer gives its fitted transformers. With `used_only`, transformers without
    columns are omitted, and the remainder is included even before `fit`.
    """
    if isinstance(estimator, Pipeline):
        return list(estimator.steps)
    if isinstance(estimator, FeatureUnion):
        return list(estimator.transformer_list)
    if not isinstance(estimator, ColumnTransformer):
        return []
    entries = getattr(estimator, "transformers_", estimator.transformers)
    if used_only and hasattr(estimator, "output_indices_"):
        slices = estimator.output_indices_
        entries = [entry for entry in entries if slices[entry[0]].stop > slices[entry[0]].start]
    elif used_only:
        entries = [entry for entry in entries if not isinstance(entry[2], list) or entry[2]]
        entries.append(("remainder", estimator.remainder))
    return [(entry[0], entry[1]) for entry in entries]


def flatten_pipeline(estimator: Any) -> list[Any]:
    """Return the steps of nested pipelines in order, without those that are None, or else [estimator]."""
    if not isinstance(estimator, Pipeline):
        return [estimator]
    return [leaf for _, step in estimator.steps if step is not None for leaf in flatten_pipeline(step)]


def get_final_estimator(estimator: Any, *, unwrap_searches: bool = False) -> Any:
    """Return the last step of nested pipelines, or `estimator` itself if it is not a pipeline.

    With `unwrap_searches`, also descend into the unfitted `estimator` of a hyperparameter search.
    """
    if isinstance(estimator, Pipeline):
        return get_final_estimator(estimator.steps[-1][1], unwrap_searches=unwrap_searches)
    if unwrap_searches and is_search_cv(estimator):
        return get_final_estimator(estimator.estimator, unwrap_searches=True)
    return estimator


def is_standard_pipeline(model: Any) -> bool:
    """Return whether fitting the steps one by one equals `model.fit`, which a subclass may override."""
    is_imblearn = (type(model).__module__, type(model).__name__) == ("imblearn.pipeline", "Pipeline")
    return (type(model) is Pipeline or is_imblearn) and not transforms_fit_params(model)


def is_pairwise(estimator: Any) -> bool:
    """Return whether the input's columns correspond to training rows, as in a precomputed kernel."""
    try:
        return bool(get_tags(estimator).input_tags.pairwise)
    except AttributeError:  # Without scikit-learn's base classes there are no tags.
        return any(str(getattr(estimator, name, "")) == "precomputed" for name in ("kernel", "metric"))


def is_stateless(estimator: Any) -> bool:
    """Return whether the tags of `estimator` declare that it does not require `fit`."""
    try:
        return not get_tags(estimator).requires_fit
    except AttributeError:
        return False


def is_multi_output_only(estimator: Any) -> bool:
    """Return whether the tags of `estimator` declare that it requires a multi-output `y`."""
    try:
        return not get_tags(estimator).target_tags.single_output
    except AttributeError:
        return False


def can_predict(estimator: Any) -> bool:
    """Return whether `predict` exists, or may exist after `fit`, as with a default `final_estimator`."""
    final_estimator = get_final_estimator(estimator)
    return hasattr(final_estimator, "predict") or hasattr(type(final_estimator), "predict")
