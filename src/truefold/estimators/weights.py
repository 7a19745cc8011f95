"""Decide how sample weights reach an estimator and the estimators nested in it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from truefold.estimators.inspection import CONTAINERS, get_parts, is_stateless
from truefold.estimators.sklearn_compat import UnroutedTargetEncoder

_WEIGHT = "sample_weight"


class WeightRoute(NamedTuple):
    """How the sample weights are passed to one call of `fit` or `fit_transform`."""

    keywords: tuple[str, ...]  # Empty if the estimator receives no weights.
    enables_routing: bool = False
    sets_requests: bool = False

    @contextmanager
    def apply(self, estimator: Any, weights: np.ndarray | None) -> Iterator[dict[str, Any]]:
        """Yield the keyword arguments with which to fit `estimator`, a clone, inside the context."""
        with config_context(enable_metadata_routing=self.enables_routing):
            parts = _list_trainable_parts(estimator) if self.sets_requests else []
            _request_weights(parts)
            encoders = [part for part in parts if type(part) is TargetEncoder]
            for encoder in encoders:
                encoder.__class__ = UnroutedTargetEncoder
            yield dict.fromkeys(self.keywords, weights)
            for encoder in encoders:
                encoder.__class__ = TargetEncoder


def is_routing_enabled() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def find_requested_route(estimator: Any, *, is_final: bool) -> WeightRoute:
    """Return the WeightRoute defined by the metadata requests of `estimator`.

    If a request is unset, scikit-learn's error is propagated.
    """
    method = _get_fit_method(estimator, is_final)
    with config_context(enable_metadata_routing=True):
        router = MetadataRouter(owner="evaluate").add(
            estimator=estimator, method_mapping=MethodMapping().add(caller="fit", callee=method)
        )
        routed_params = router.route_params(caller="fit", params={_WEIGHT: np.ones(1)})
    return WeightRoute(tuple(routed_params["estimator"][method]), enables_routing=True)


def find_default_route(estimator: Any, *, is_final: bool) -> WeightRoute:
    """Return a WeightRoute to each sub-estimator that accepts `sample_weight`, ignoring metadata requests."""
    if _needs_routing(estimator):
        if is_final and any(map(_is_unweighted_predictor, _list_trainable_parts(estimator))):
            return WeightRoute(())
        # If a part does not implement routing, as with AdaBoost, fall back to keyword arguments.
        with suppress(NotImplementedError, ValueError), config_context(enable_metadata_routing=True):
            _request_weights(_list_trainable_parts(requesting := clone(estimator)))
            return find_requested_route(requesting, is_final=is_final)._replace(sets_requests=True)
    return WeightRoute(_find_weight_keywords(estimator, is_final))


def has_unweighted_transformer(estimator: Any, *, is_final: bool) -> bool:
    """Return whether `estimator` contains a stateful transformer that does not accept `sample_weight`."""
    if is_final and not any(isinstance(part, CONTAINERS) for part in _list_trainable_parts(estimator)):
        return False
    return any(
        hasattr(part, "transform")
        and not (isinstance(part, CONTAINERS) or is_stateless(part) or _has_weight_parameter(part))
        for part in _list_trainable_parts(estimator)
    )


def _get_fit_method(estimator: Any, is_final: bool) -> str:
    return "fit_transform" if not is_final and hasattr(estimator, "fit_transform") else "fit"


def _has_weight_parameter(estimator: Any) -> bool:
    return hasattr(estimator, "fit") and _WEIGHT in inspect.signature(estimator.fit).parameters


def _accepts_weights(method: Any) -> bool:
    parameters = inspect.signature(method).parameters.values()
    return any(
        parameter.name == _WEIGHT or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters
    )


def _list_trainable_parts(estimator: Any) -> list[Any]:
    """Return `estimator` and its sub-estimators that have `fit`, excluding those in a FrozenEstimator."""
    parts = get_parts(estimator)
    frozen_prefixes = tuple(prefix for prefix, part in parts.items() if isinstance(part, FrozenEstimator))
    return [
        part
        for prefix, part in parts.items()
        if hasattr(part, "fit") and not prefix.startswith(frozen_prefixes)
    ]


def _is_unweighted_predictor(part: Any) -> bool:
    return hasattr(part, "predict") and not hasattr(part, "transform") and not _accepts_weights(part.fit)


def _needs_routing(estimator: Any) -> bool:
    """Return whether `estimator` may not forward `sample_weight` to a sub-estimator without routing."""
    parts = _list_trainable_parts(estimator)
    # Bagging samples rows in proportion to the weights, which works for any base estimator.
    if len(parts) < 2 or isinstance(estimator, BaggingClassifier | BaggingRegressor):
        return False
    if not type(estimator).__module__.startswith(("sklearn.", "imblearn.")):
        return False  # A user-defined meta-estimator forwards its arguments itself.
    return any(isinstance(part, CONTAINERS) for part in parts) or not _has_weight_parameter(estimator)


def _find_weight_keywords(estimator: Any, is_final: bool) -> tuple[str, ...]:
    """Return the names of the fit parameters that pass sample weights when metadata routing is disabled."""
    if isinstance(estimator, Pipeline):
        last_name = estimator.steps[-1][0]
        keywords = {
            name: _find_weight_keywords(step, is_final and name == last_name)
            for name, step in estimator.steps
        }
        if is_final and not keywords[last_name]:
            return ()
        return tuple(f"{name}__{keyword}" for name in keywords for keyword in keywords[name])
    method = getattr(estimator, _get_fit_method(estimator, is_final), None)
    accepts_weights = method is not None and _accepts_weights(method)
    # LarsCV and related estimators pass **params only to their splitter.
    may_forward = is_final and not type(estimator).__module__.startswith("sklearn.linear_model.")
    return (_WEIGHT,) if accepts_weights and (may_forward or _has_weight_parameter(estimator)) else ()


def _request_weights(parts: list[Any]) -> None:
    """Set the `sample_weight` metadata request on each of `parts`, and on their cross-validation scorers."""
    for part in parts:
        for method in ("fit", "score"):
            set_request = getattr(part, f"set_{method}_request", None)
            if set_request and _WEIGHT in inspect.signature(set_request).parameters:
                set_request(sample_weight=True)
        scoring = getattr(part, "scoring", None)
        if isinstance(scoring, str) and scoring in get_scorer_names() and hasattr(part, "cv"):
            part.scoring = get_scorer(scoring).set_score_request(sample_weight=True)
