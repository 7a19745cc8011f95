"""Rules that select one of the scored candidates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import rankdata

from truefold.core.errors import InputError
from truefold.search.base import CVScores, SelectionRule

_TIE_RTOL = 1e-12
_SIMPLER_WHEN_LARGER = {
    "alpha", "ccp_alpha", "l2_regularization", "min_child_samples", "min_child_weight",
    "min_impurity_decrease", "min_samples_leaf", "min_samples_split", "n_neighbors", "reg_alpha",
    "reg_lambda", "var_smoothing",
}  # fmt: skip
_SIMPLER_WHEN_SMALLER = {
    "C", "degree", "k", "learning_rate", "max_depth", "max_features", "max_iter", "max_leaf_nodes",
    "n_components", "n_estimators", "n_features_to_select", "n_knots", "num_leaves", "percentile",
}  # fmt: skip


def select_best_candidate(cv_scores: CVScores) -> int:
    """Return the index of the highest mean score. Of means tied within `_TIE_RTOL`, the first wins."""
    mean_scores = cv_scores.mean_scores
    return int(np.argmax(mean_scores >= mean_scores.max() - _TIE_RTOL * abs(mean_scores.max())))


def select_within_one_standard_error(cv_scores: CVScores) -> int:
    """Return the index of the least complex candidate within one standard error of the best.

    Complexity is the column count first, then the ranks of known parameters, such as regularization
    strength, depth and degree. Of equally complex candidates, the first wins.
    """
    best_index, scores = select_best_candidate(cv_scores), cv_scores.scores[:, :, 0]
    standard_error = scores[best_index].std(ddof=1) / np.sqrt(scores.shape[1]) if scores.shape[1] > 1 else 0
    # The factor makes one column outweigh any sum of parameter ranks.
    complexity = np.array([len(candidate.columns or ()) for candidate in cv_scores.candidates]) * 1e9
    for name in {name for candidate in cv_scores.candidates for name in candidate.params}:
        param_name = name.rpartition("__")[2]
        direction = (param_name in _SIMPLER_WHEN_SMALLER) - (param_name in _SIMPLER_WHEN_LARGER)
        values = [candidate.params.get(name) for candidate in cv_scores.candidates]
        # None means no limit, which is the most complex value.
        signed_values = [direction * value if isinstance(value, Real) else np.inf for value in values]
        complexity += rankdata(signed_values) if direction else 0
    is_eligible = cv_scores.mean_scores >= cv_scores.mean_scores[best_index] - standard_error
    return int(np.argmin(np.where(is_eligible, complexity, np.inf)))


def get_selection_rule(pick: Any) -> SelectionRule:
    """Return the function that selects a candidate for the `pick` argument of `evaluate`."""
    if pick not in ("best", "simplest"):
        raise InputError(
            f"pick must be 'best' (highest mean score) or 'simplest' (one-standard-error rule), not {pick!r}."
        )
    return select_best_candidate if pick == "best" else select_within_one_standard_error


@dataclass(frozen=True)
class RefitSelectionRule:
    """Selects a candidate by calling a scikit-learn `refit` function on a dict like `cv_results_`."""

    function: Callable[[dict[str, Any]], int]
    metric_names: Sequence[str]

    def __call__(self, cv_scores: CVScores) -> int:
        try:
            index = self.function(self._build_cv_results(cv_scores))
        except KeyError as error:
            raise InputError(
                f"The refit function reads {error}, but only test scores are recorded."
            ) from error
        if not isinstance(index, int | np.integer) or not 0 <= index < len(cv_scores.candidates):
            raise InputError(f"The refit function must return the index of a candidate, not {index!r}.")
        return int(index)

    def _build_cv_results(self, cv_scores: CVScores) -> dict[str, Any]:
        params = [dict(candidate.params) for candidate in cv_scores.candidates]
        cv_results: dict[str, Any] = {"params": params}
        for key in {key for candidate_params in params for key in candidate_params}:
            cv_results[f"param_{key}"] = np.ma.masked_all(len(params), object)
            for row, candidate_params in enumerate(params):
                cv_results[f"param_{key}"][row] = candidate_params.get(key, np.ma.masked)
        for name, scores in zip(self.metric_names, np.moveaxis(cv_scores.scores, 2, 0), strict=False):
            cv_results |= {
                f"split{fold}_test_{name}": fold_scores for fold, fold_scores in enumerate(scores.T)
            }
            cv_results[f"mean_test_{name}"] = scores.mean(axis=1)
            cv_results[f"std_test_{name}"] = scores.std(axis=1)
            cv_results[f"rank_test_{name}"] = rankdata(-scores.mean(axis=1), method="min").astype(int)
        return cv_results
