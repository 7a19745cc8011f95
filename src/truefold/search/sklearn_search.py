"""Unwrap a scikit-learn search object, so that its folds can respect groups and time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.neighbors import KNeighborsClassifier

from truefold.core.errors import InputError
from truefold.core.formatting import format_list
from truefold.estimators.inspection import get_final_estimator
from truefold.metrics.scorer_signatures import ScoreMethodScorer, supports_sample_weight
from truefold.search.feature_selection import FeatureSelection
from truefold.search.grid import GridSearch, RandomSearch

_METRIC_OF_SCORE_METHOD: dict[type | None, str] = {
    ClassifierMixin: "accuracy",
    KNeighborsClassifier: "accuracy",
    RegressorMixin: "r2",
}


class UnwrappedSearch(NamedTuple):
    """A model and its search strategy. The other fields are None unless a search object supplied them."""

    model: Any
    strategy: Any
    scoring: Any = None  # With several metrics, a mapping that has the `refit` metric first.
    refit: Any = None
    cv: Any = None


def unwrap_search_cv(model: Any, search: Any) -> UnwrappedSearch:
    """Return the parts of a `GridSearchCV` or `RandomizedSearchCV`, and any other model unchanged."""
    if type(model) not in (GridSearchCV, RandomizedSearchCV):
        return UnwrappedSearch(model, search)
    if search is not None and not (isinstance(search, FeatureSelection) and search.grid is None):
        raise InputError(f"The model is a {type(model).__name__} already: leave search out.")
    strategy: Any
    if isinstance(model, GridSearchCV):
        strategy = GridSearch(model.param_grid)
    else:
        strategy = RandomSearch(model.param_distributions, model.n_iter, model.random_state)
    strategy = strategy if search is None else replace(search, grid=strategy)
    scoring = model.scoring or _get_default_scoring(model.estimator)
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
    if isinstance(scoring, Mapping):
        if isinstance(model.refit, str) and model.refit not in scoring:
            raise InputError(f"refit is {model.refit!r}, but the search scores {format_list(scoring)}.")
        scoring = {name: scoring[name] for name in sorted(scoring, key=lambda name: name != model.refit)}
    if hasattr(model.cv, "__next__"):
        model.cv = list(model.cv)  # Reading a generator exhausts it, which would empty the user's search.
    return UnwrappedSearch(model.estimator, strategy, scoring, model.refit, model.cv)


def _get_default_scoring(model: Any) -> Any:
    """Return the scoring equivalent to `model.score`: a metric name if known, and otherwise a scorer."""
    model = get_final_estimator(model)
    if hasattr(model, "score") and not supports_sample_weight(check_scoring(model)):
        return ScoreMethodScorer(accepts_weights=False)
    defining_class = next((cls for cls in type(model).__mro__ if "score" in vars(cls)), None)
    return _METRIC_OF_SCORE_METHOD.get(defining_class, ScoreMethodScorer(accepts_weights=True))
