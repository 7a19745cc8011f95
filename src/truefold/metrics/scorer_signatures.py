"""Inspect a scorer: whether it accepts `sample_weight`, and whether it returns a dict of scores."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils.metadata_routing import MetadataRequest

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.estimators.sklearn_compat import get_scorer_weight_support

_PROBE_ROWS = 200


@dataclass(frozen=True)
class ScoreMethodScorer:
    """The scorer of a search without `scoring`, which calls the estimator's `score` method."""

    accepts_weights: bool
    __name__ = "score"

    def __call__(self, estimator: Any, X: Any, y: Any, **score_params: Any) -> float:
        return float(estimator.score(X, y, **score_params))


@dataclass(frozen=True)
class DictEntryScorer:
    """A scorer that returns the entry `key` of a scorer that returns a dict."""

    scorer: Any
    key: str

    @property
    def __name__(self) -> str:
        return self.key

    @property
    def accepts_weights(self) -> bool:
        return supports_sample_weight(self.scorer)

    def __call__(self, estimator: Any, X: Any, y: Any, **score_params: Any) -> float:
        scores = self.scorer(estimator, X, y, **score_params)
        if isinstance(scores, Mapping) and self.key not in scores:
            raise ValueError(f"the scorer returned the keys {list(scores)}, and not {self.key!r}")
        return float(scores[self.key] if isinstance(scores, Mapping) else scores)


def supports_sample_weight(scorer: Any) -> bool:
    """Return whether `scorer` accepts `sample_weight`, and metadata routing does not disable it."""
    if isinstance(scorer, ScoreMethodScorer | DictEntryScorer):
        return scorer.accepts_weights
    if get_config()["enable_metadata_routing"] and hasattr(scorer, "get_metadata_routing"):
        routing = scorer.get_metadata_routing()
        if isinstance(routing, MetadataRequest) and routing.score.requests.get("sample_weight") is False:
            return False
    if (is_supported := get_scorer_weight_support(scorer)) is not None:
        return is_supported
    return "sample_weight" in inspect.signature(scorer).parameters


def expand_dict_scorer(scoring: Any, dataset: Dataset, refit: Any = None) -> Any:
    """Return {key: scorer} for a callable that returns a dict, with `refit` first; else `scoring` itself."""
    if not callable(scoring) or isinstance(scoring, ScoreMethodScorer):
        return scoring
    scores = _score_dummy_estimator(scoring, dataset)
    if not isinstance(scores, Mapping) and not (scores is None and isinstance(refit, str)):
        return scoring
    keys = [*([refit] if isinstance(refit, str) else []), *(scores or ())]
    return {key: DictEntryScorer(scoring, key) for key in keys}


def _score_dummy_estimator(scorer: Any, dataset: Dataset) -> Any:
    """Return the output of `scorer` for a dummy estimator, or None if it needs the user's estimator."""
    rows = np.unique(np.linspace(0, len(dataset) - 1, _PROBE_ROWS).astype(int))
    X, y = dataframes.take(dataset.features, rows), dataframes.take(dataset.target, rows)
    try:
        with warnings.catch_warnings(action="ignore"):
            dummy = DummyClassifier() if dataset.n_classes else DummyRegressor()
            return scorer(dummy.fit(np.zeros((len(dataset), 1)), dataset.target), X, y)
    except Exception:  # A scorer that fails on a real fold too is reported there.
        return None
