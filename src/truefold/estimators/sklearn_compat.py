"""The private and version-dependent parts of scikit-learn that truefold relies on."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn import config_context
from sklearn.model_selection._search import BaseSearchCV
from sklearn.preprocessing import TargetEncoder


class ScorerArguments(NamedTuple):
    """The arguments from which `make_scorer` built a scorer."""

    score_func: Callable[..., Any]
    response_method: Any
    greater_is_better: bool
    kwargs: dict[str, Any]


class UnroutedTargetEncoder(TargetEncoder):
    """A TargetEncoder that fits with metadata routing disabled, and then becomes a TargetEncoder.

    With routing enabled, `TargetEncoder.fit_transform` raises KeyError('groups') in scikit-learn 1.9.
    """

    def fit_transform(self, X: Any, y: Any) -> Any:
        encoder: Any = self
        encoder.__class__ = TargetEncoder
        with config_context(enable_metadata_routing=False):
            return encoder.fit_transform(X, y)


def is_search_cv(estimator: Any) -> bool:
    """Return whether `estimator` is a hyperparameter search, such as `GridSearchCV`."""
    return isinstance(estimator, BaseSearchCV)


def get_scorer_arguments(scorer: Any) -> ScorerArguments | None:
    """Return the arguments of `make_scorer`, or None if `scorer` was not built by it."""
    if not hasattr(scorer, "_score_func"):
        return None
    return ScorerArguments(scorer._score_func, scorer._response_method, scorer._sign > 0, scorer._kwargs)


def get_scorer_weight_support(scorer: Any) -> bool | None:
    """Return whether the function inside a scikit-learn scorer takes `sample_weight`; None for others."""
    return bool(scorer._accept_sample_weight()) if hasattr(scorer, "_accept_sample_weight") else None


def get_transform_output(estimator: Any) -> str | None:
    """Return the value given to `estimator.set_output(transform=...)`, or None if it was not called."""
    output: str | None = getattr(estimator, "_sklearn_output_config", {}).get("transform")
    return output


def transforms_fit_params(pipeline: Any) -> bool:
    """Return whether `pipeline.transform_input` names a parameter that truefold may pass to `fit`."""
    # X_val, the default from scikit-learn 1.10, has no effect because it is never passed to a pipeline.
    return not set(getattr(pipeline, "transform_input", None) or ()) <= {"X_val"}


def has_default_output_state(estimator: Any) -> bool:
    """Return whether `estimator` has no state beyond its parameters and `set_output(transform="default")`."""
    params = estimator.get_params(deep=False)
    return all(name in params or value == {"transform": "default"} for name, value in vars(estimator).items())
