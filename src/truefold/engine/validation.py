"""Validate a model before any fit."""

from collections.abc import Iterator
from math import isfinite
from numbers import Real

from sklearn.frozen import FrozenEstimator

from truefold.core import dataframes
from truefold.core.errors import InputError
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import to_single_line
from truefold.engine.fit_context import FitContext
from truefold.engine.internal_cv import find_unconstrained_cv
from truefold.engine.pipeline_spec import PipelineSpec, PipelineStep
from truefold.estimators.inspection import can_predict, is_multi_output_only
from truefold.estimators.libraries import is_resampler
from truefold.estimators.validation_params import find_fixed_validation_param


def validate_estimator(
    spec: PipelineSpec, threshold: float | None, fit_context: FitContext
) -> Iterator[Finding]:
    """Raise InputError if `spec` cannot be evaluated correctly, and yield warnings about it."""
    dataset, final_step = fit_context.dataset, spec.steps[-1]
    if not can_predict(final_step.estimator):
        raise InputError(f"The model ends in {type(final_step.estimator).__name__}, which cannot predict.")
    if is_multi_output_only(final_estimator := spec.flat_steps[-1].estimator):
        raise InputError(
            f"{type(final_estimator).__name__} needs a target with several columns, and y has one: "
            "use a single-output estimator."
        )
    if threshold is not None:
        _validate_threshold(threshold, final_step, dataset.n_classes)
    if spec.is_pairwise and dataframes.count_columns(dataset.features) != len(dataset):
        raise InputError("A precomputed kernel or distance must be square, with a target for every row.")
    if spec.columns is not None:
        _validate_column_selection(spec, dataset.features)
    if dataset.weights is not None:
        _validate_weight_routing(spec)
    for step in spec.steps:
        if name := find_fixed_validation_param(step.params):
            raise InputError(
                f"The model has a fixed {name}, whose rows would be seen by every fold. "
                "Remove it: early stopping then uses a validation set from each fold's training rows."
            )
        yield from _find_prefitted_estimators(step)
    yield from find_unconstrained_cv(spec, fit_context.splitter)


def _validate_column_selection(spec: PipelineSpec, X: dataframes.Features) -> None:
    if len(getattr(X, "shape", ())) != 2:
        raise InputError("X is not a table, so it has no columns to select.")
    if any(step.is_pairwise for step in spec.steps[:2]):
        raise InputError("The columns of a precomputed kernel or distance are rows, so none can be selected.")


def _validate_threshold(threshold: float, final_step: PipelineStep, n_classes: int) -> None:
    if n_classes != 2:
        raise InputError("A threshold can be tuned only with two classes.")
    if not isinstance(threshold, Real) or not isfinite(threshold):
        raise InputError(f"A threshold must be a number, not {threshold!r}.")
    if hasattr(final_step.estimator, "predict_proba") and not 0 <= float(threshold) <= 1:
        raise InputError(f"A threshold on probabilities must be from 0 to 1, not {threshold}.")


def _validate_weight_routing(spec: PipelineSpec) -> None:
    steps = [step for step in spec.flat_steps if not step.is_skipped]
    try:
        routes = [step.weight_route for step in steps]
    except (NotImplementedError, ValueError) as error:
        raise InputError(
            f"Metadata routing cannot pass sample_weight to the model: {to_single_line(error)}"
        ) from error
    alternative = "pass the weights as score_weight to weight only the score"
    for index, step in enumerate(steps):
        if step.follows_requests and not any(route.keywords for route in routes[index:]):
            return
        for part in step.parts.values():
            if is_resampler(part):
                raise InputError(
                    f"{type(part).__name__} changes the rows, so sample weights cannot follow them: "
                    f"use weights or resampling, or {alternative}."
                )
    if not routes[-1].keywords and not steps[-1].follows_requests:
        raise InputError(
            f"{type(steps[-1].estimator).__name__} cannot use sample weights: "
            f"use another model, or {alternative}."
        )


def _find_prefitted_estimators(step: PipelineStep) -> Iterator[Finding]:
    frozen = [part.estimator for part in step.parts.values() if isinstance(part, FrozenEstimator)]
    prefit = (
        part
        for part in step.parts.values()
        if getattr(part, "prefit", None) is True
        or (isinstance(cv := getattr(part, "cv", None), str) and cv == "prefit")
    )
    for part in (*frozen, *prefit):
        yield Finding(
            "fit-before-split",
            Severity.WARNING,
            f"{type(part).__name__} was fitted beforehand and is not refitted in any fold. "
            "If it learned from any of these rows, the score is inflated.",
            "Put the unfitted estimator in the pipeline, unless it was fitted on other data.",
        )
