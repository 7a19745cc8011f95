"""Resolve the `metric` argument into `Metric` objects."""

import difflib
import inspect
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from truefold.core.dataset import Dataset
from truefold.core.discovery import import_submodules
from truefold.core.errors import InputError
from truefold.core.formatting import format_list
from truefold.metrics.base import Metric
from truefold.metrics.scorers import (
    PredictionScorer,
    infer_scorer_pos_label,
    is_regression_scorer,
    make_metric_from_scorer,
)

_DEFAULT_SUGGESTIONS = "roc_auc", "accuracy", "f1", "rmse", "r2"


@cache
def load_builtin_metrics() -> dict[str, Metric]:
    """Return the built-in metrics by name and by alias."""
    metrics = (
        metric
        for module in import_submodules("truefold.metrics.builtin").values()
        for metric in module.METRICS
    )
    return {name: metric for metric in metrics for name in (metric.name, *metric.aliases)}


def get_default_metric(dataset: Dataset, *, has_single_row_folds: bool) -> str:
    if dataset.classes is None:
        return "rmse"
    return "roc_auc" if dataset.n_classes == 2 and not has_single_row_folds else "accuracy"


def resolve_metrics(spec: Any, dataset: Dataset) -> tuple[Metric, ...]:
    """Return the metrics for `spec`: a name or scorer, a list of them, or a mapping from names to them."""
    if isinstance(spec, Mapping):
        metrics = [replace(_resolve_metric(entry, dataset), name=str(name)) for name, entry in spec.items()]
    else:
        metrics = [_resolve_metric(entry, dataset) for entry in list_metric_specs(spec)]
    if not metrics:
        raise InputError("metric is empty: name at least one.")
    names: list[str] = []
    for metric in metrics:
        names.append(f"{metric.name}_{len(names) + 1}" if metric.name in names else metric.name)
    positive = 1 if dataset.positive is None else dataset.positive
    return tuple(
        replace(metric, name=name, positive=positive, n_classes=dataset.n_classes)
        for name, metric in zip(names, metrics, strict=True)
    )


def list_metric_specs(spec: Any) -> list[Any]:
    """Return the names and scorers in a `metric` or `scoring` argument."""
    if isinstance(spec, Mapping):
        return list(spec.values())
    if isinstance(spec, set):
        return sorted(spec, key=str)
    return list(spec) if isinstance(spec, list | tuple) else [spec]


def get_search_positive_label(scoring: Any, dataset: Dataset) -> Any:
    """Return the class that scikit-learn scores as positive under a search's `scoring`, or None."""
    if dataset.classes is None or dataset.n_classes != 2:
        return None
    for entry in list_metric_specs(scoring):
        if isinstance(entry, str) and entry.endswith("likelihood_ratio"):  # It has no pos_label.
            return dataset.classes.tolist()[1]
        scorer = get_scorer(entry) if isinstance(entry, str) and entry in get_scorer_names() else entry
        if (label := infer_scorer_pos_label(scorer, dataset.classes)) is not None:
            return label
    return None


def resolve_positive_label(spec: Any, positive: Any, dataset: Dataset) -> Any:
    """Return `positive`, or else the label that the first scorer of `spec` treats as positive, or None.

    Raise InputError if they conflict, since the result must name the class that was scored.
    """
    if dataset.classes is None or dataset.n_classes != 2:
        return positive
    label = infer_scorer_pos_label(next(iter(list_metric_specs(spec)), None), dataset.classes)
    if label is None:
        return positive
    if positive in dataset.classes.tolist() and positive != label:
        raise InputError(
            f"positive is {positive!r}, but the scorer scores the class {label!r}: set its pos_label."
        )
    return label if positive is None else positive


def _resolve_metric(spec: Any, dataset: Dataset) -> Metric:
    if isinstance(spec, str):
        return _validate_metric_task(
            _resolve_metric_name(re.sub(r"[\s-]+", "_", spec.strip().lower()), dataset), dataset
        )
    if not callable(spec):
        raise InputError(f"metric must be a name or a scorer, not {spec!r}.")
    if inspect.isfunction(spec) and _is_metric_function(spec):
        raise InputError(
            f"{spec.__name__} is a metric function, not a scorer: give its name as text, or use make_scorer."
        )
    match = re.match(r"make_scorer\((\w+)", repr(spec))
    return make_metric_from_scorer(
        spec, match[1] if match else getattr(spec, "__name__", type(spec).__name__), dataset
    )


def _is_metric_function(function: Any) -> bool:
    """Return whether `function` takes (y_true, y_pred), unlike a scorer, which takes (estimator, X, y)."""
    signature = inspect.signature(function)
    try:
        signature.bind_partial("model", "X", "y")
    except TypeError:
        return True
    return next(iter(signature.parameters)) == "y_true"


def _resolve_metric_name(name: str, dataset: Dataset) -> Metric:
    """Return the built-in metric `name`, else scikit-learn's. A loss may be named with or without "neg_"."""
    builtin_metrics = load_builtin_metrics()
    if name in builtin_metrics:
        return replace(builtin_metrics[name], name=name)
    loss = builtin_metrics.get(name.removeprefix("neg_"))
    if loss is not None and loss.scale == "loss":
        return replace(loss, name=name, sign=-1)
    sklearn_names = get_scorer_names()
    if name in sklearn_names:
        return _resolve_sklearn_scorer(name, dataset)
    if f"neg_{name}" in sklearn_names:
        return replace(_resolve_sklearn_scorer(f"neg_{name}", dataset), name=name, scale="loss", sign=1)
    suggestions = difflib.get_close_matches(name, [*builtin_metrics, *sklearn_names]) or _DEFAULT_SUGGESTIONS
    raise InputError(
        f"There is no metric {name!r}. Valid names include {format_list(dict.fromkeys(suggestions))}."
    )


def _resolve_sklearn_scorer(name: str, dataset: Dataset) -> Metric:
    """Return scikit-learn's scorer `name`. It treats 1 as positive, so it is given class indices."""
    if is_regression_scorer(get_scorer(name)) != (dataset.task == "regression"):
        raise InputError(f"{name} is not a metric for {dataset.task}: change the metric or the task.")
    classes = None if dataset.classes is None else np.arange(dataset.n_classes)
    metric = make_metric_from_scorer(get_scorer(name), name, replace(dataset, classes=classes))
    assert isinstance(metric, PredictionScorer)
    if classes is not None and dataset.positive == 0 and metric.response_method == "predicted":
        classes = classes[::-1]  # Scorers that read probabilities treat both classes alike.
    # Named metrics are pooled, but the scores of different folds' models cannot be ranked together.
    return replace(
        metric, classes=classes, index=None, is_user_defined=False, averages_folds=name.startswith("roc_auc")
    )


def _validate_metric_task(metric: Metric, dataset: Dataset) -> Metric:
    """Return `metric`, or raise InputError if it does not apply to the task and classes of `dataset`."""
    if metric.task == "binary" and dataset.n_classes > 2:
        alternative = (
            f"{metric.name}_macro" if f"{metric.name}_macro" in load_builtin_metrics() else "roc_auc_ovr"
        )
        raise InputError(
            f"{metric.name} is for two classes, and there are {dataset.n_classes}: use {alternative}."
        )
    if metric.task != "any" and (metric.task == "regression") != (dataset.task == "regression"):
        raise InputError(f"{metric.name} is not a metric for {dataset.task}: change the metric or the task.")
    return metric
