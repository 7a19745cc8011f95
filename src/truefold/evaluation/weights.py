"""Resolve the sample weights that are used for fitting and for scoring."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import entr

from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.formatting import format_list
from truefold.metrics.base import Metric
from truefold.metrics.scorers import is_unweighted_scorer

_RTOL = 1e-6


def resolve_score_weights(dataset: Dataset, metrics: Sequence[Metric]) -> tuple[Dataset, list[str]]:
    """Return `dataset` with the default score weights, and a note if they are not its fit weights."""
    if dataset.weights is None:
        return dataset, []
    if all(map(is_unweighted_scorer, metrics)):
        names = format_list(metric.name for metric in metrics)
        return dataset, [f"sample_weight applies to the fit only, since {names} takes no sample_weight."]
    if not _is_class_balancing(dataset, dataset.weights):
        return replace(dataset, score_weights=dataset.weights), []
    is_included = dataset.weights > 0
    return replace(dataset, score_weights=None if is_included.all() else is_included.astype(float)), [
        "sample_weight only balances the classes, so it applies to the fit and not to the score. "
        "To weight the score too, pass it as score_weight."
    ]


def validate_score_weights(dataset: Dataset, metrics: Sequence[Metric]) -> None:
    """Raise InputError if a reported metric would ignore the score weights."""
    unweighted_names = [metric.name for metric in metrics if is_unweighted_scorer(metric)]
    if dataset.score_weights is not None and unweighted_names:
        raise InputError(
            f"The score is weighted, but the metric {format_list(unweighted_names)} takes no sample_weight: "
            "use another metric, or set score_weight=False."
        )


def normalize_fit_weights(dataset: Dataset) -> Dataset:
    """Return `dataset` with fit weights of mean 1, since their scale would act as a regularizer."""
    weights = dataset.weights
    if weights is None or weights.min() == weights.max():
        return replace(dataset, weights=None)
    return replace(dataset, weights=weights / weights[weights > 0].mean())


def _is_class_balancing(dataset: Dataset, weights: np.ndarray) -> bool:
    """Return whether the nonzero `weights` are constant per class and reduce the class imbalance."""
    if not dataset.n_classes:
        return False
    labels, weights = dataset.y_true[weights > 0], weights[weights > 0]
    class_sizes, class_totals = np.bincount(labels), np.bincount(labels, weights)
    if not np.allclose(weights, class_totals[labels] / class_sizes[labels], rtol=_RTOL, atol=0):
        return False
    unweighted_entropy, weighted_entropy = (
        entr(totals / totals.sum()).sum() for totals in (class_sizes, class_totals)
    )
    return bool(weighted_entropy > unweighted_entropy + 1e-12)
