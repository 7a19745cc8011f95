"""Turn a candidate into a tuple of configured steps. Equal steps are one object, so they are fitted once."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline

from truefold.core import dataframes
from truefold.core.candidates import Candidate
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.formatting import to_single_line
from truefold.core.hashing import make_params_key
from truefold.estimators import early_stopping, weights
from truefold.estimators.column_restriction import find_droppable_columns, supports_column_subsets
from truefold.estimators.input_adapters import make_input_adapter
from truefold.estimators.inspection import (
    get_params,
    get_parts,
    is_estimator,
    is_pairwise,
    is_standard_pipeline,
)
from truefold.estimators.libraries import get_library_defaults, needs_encoded_labels
from truefold.estimators.seeding import Seeds
from truefold.steps import HoldConstant, KeepColumns, to_pandas

THRESHOLD_PARAM = "threshold"
MASK_STEP_NAME, SELECT_STEP_NAME, ADAPTER_STEP_NAME = "hold_constant", "keep_columns", "take_text"


@dataclass(frozen=True, eq=False)
class PipelineStep:
    """A configured, unfitted step, with cached facts about its estimator."""

    name: str
    estimator: Any  # Only its clones are fitted.
    params: Mapping[str, Any]  # Including nested parameters.
    is_final: bool = False
    follows_requests: bool = False  # Whether the user's metadata requests route the sample weights.

    @property
    def is_skipped(self) -> bool:
        return self.estimator is None or isinstance(self.estimator, str)

    @cached_property
    def parts(self) -> dict[str, Any]:
        """The step's estimator and all its sub-estimators, keyed by parameter prefix."""
        return get_parts(self.estimator, self.params)

    @cached_property
    def flat_steps(self) -> tuple["PipelineStep", ...]:
        """The step itself, or the innermost steps of a final step that is a pipeline."""
        return tuple(flat for inner in self.inner_steps for flat in inner.flat_steps) or (self,)

    @cached_property
    def inner_steps(self) -> tuple["PipelineStep", ...]:
        """The steps of a final step that is itself a pipeline."""
        steps = self.estimator.steps if self.is_final and is_standard_pipeline(self.estimator) else ()
        return tuple(
            PipelineStep(
                name, estimator, get_params(estimator), position == len(steps), self.follows_requests
            )
            for position, (name, estimator) in enumerate(steps, 1)
        )

    @cached_property
    def weight_route(self) -> weights.WeightRoute:
        find_route = weights.find_requested_route if self.follows_requests else weights.find_default_route
        return find_route(self.estimator, is_final=self.is_final)

    @cached_property
    def has_unweighted_transformer(self) -> bool:
        """Whether the step has a transformer without `sample_weight`, so zero-weight rows must be removed."""
        if self.follows_requests or self.name in (MASK_STEP_NAME, SELECT_STEP_NAME):
            return False
        return weights.has_unweighted_transformer(self.estimator, is_final=self.is_final)

    @cached_property
    def validation_spec(self) -> early_stopping.ValidationSpec | None:
        return early_stopping.get_validation_spec(self.estimator)

    @cached_property
    def needs_encoded_labels(self) -> bool:
        return any(map(needs_encoded_labels, self.parts.values()))

    @cached_property
    def supports_column_subsets(self) -> bool:
        return self.is_skipped or supports_column_subsets(self.estimator)

    @cached_property
    def droppable_columns(self) -> frozenset[str]:
        return find_droppable_columns(self.estimator)

    @cached_property
    def is_pairwise(self) -> bool:
        """Whether the input's columns correspond to training rows, as in a precomputed kernel."""
        return not self.is_skipped and is_pairwise(self.estimator)


@dataclass(frozen=True, eq=False)
class PipelineSpec:
    steps: tuple[PipelineStep, ...]
    columns: tuple[int, ...] | None = None  # The columns that the first step selects, in a feature search.

    @property
    def flat_steps(self) -> tuple[PipelineStep, ...]:
        return *self.steps[:-1], *self.steps[-1].flat_steps

    @property
    def is_pairwise(self) -> bool:
        return next((step.is_pairwise for step in self.steps if not step.is_skipped), False)


class PipelineSpecCache:
    """Builds and interns the spec of each candidate of `model`."""

    def __init__(
        self, model: Any, features: dataframes.Features, seed: int, *, follows_requests: bool
    ) -> None:
        self.model, self._columns = model, dataframes.get_column_names(features)
        self._seeds, self._follows_requests = Seeds.from_model(model, seed), follows_requests
        self._final_name = model.steps[-1][0] if is_standard_pipeline(model) else ""
        self._features = features
        self._adapters: dict[int, tuple[PipelineStep, ...]] = {}  # By the `id` of the model's first step.
        self._has_threshold_param = THRESHOLD_PARAM in model.get_params(deep=False)
        self._steps: dict[Hashable, PipelineStep] = {}
        self._steps_by_params: dict[Hashable, tuple[PipelineStep, ...]] = {}
        self._column_steps: dict[Hashable, PipelineStep] = {}
        self._specs: dict[tuple[PipelineStep, ...], PipelineSpec] = {}
        self._by_candidate: dict[Candidate, tuple[PipelineSpec, float | None]] = {}

    def get_spec(self, candidate: Candidate) -> tuple[PipelineSpec, float | None]:
        """Return the spec to fit and the decision threshold, which does not affect the fit."""
        entry = self._by_candidate.get(candidate)
        if entry is None:
            params = dict(candidate.params)
            threshold = None if self._has_threshold_param else params.pop(THRESHOLD_PARAM, None)
            if (key := make_params_key(params)) not in self._steps_by_params:
                step_configs = self._split_params_by_step(params)
                self._steps_by_params[key] = (
                    *self._get_adapter_steps(step_configs[0][1]),
                    *(self._get_step(*config) for config in step_configs),
                )
            steps = self._steps_by_params[key]
            if candidate.masked_features or candidate.columns is not None:
                steps = self._get_column_step(candidate, self._can_drop_columns(candidate, steps)), *steps
            spec = self._specs.setdefault(steps, PipelineSpec(steps, candidate.columns))
            entry = self._by_candidate[candidate] = spec, threshold
        return entry

    def clear_subsets(self) -> None:
        """Evict the cached specs of feature subsets, which are not reused, to bound memory usage."""
        self._column_steps = {}
        self._specs = {steps: spec for steps, spec in self._specs.items() if spec.columns is None}
        self._by_candidate = {
            candidate: entry for candidate, entry in self._by_candidate.items() if candidate.columns is None
        }

    def _get_adapter_steps(self, first_estimator: Any) -> tuple[PipelineStep, ...]:
        if id(first_estimator) not in self._adapters:
            adapter = make_input_adapter(first_estimator, self._features)
            self._adapters[id(first_estimator)] = (
                (PipelineStep(ADAPTER_STEP_NAME, adapter, adapter.get_params()),) if adapter else ()
            )
        return self._adapters[id(first_estimator)]

    def _can_drop_columns(self, candidate: Candidate, steps: tuple[PipelineStep, ...]) -> bool:
        """Return whether all of `steps` accept an input that has only the candidate's columns."""
        first, *rest = steps[1:] if getattr(steps[0].estimator, "func", None) is to_pandas else steps
        selected = (self._columns[index] for index in candidate.columns or ())
        is_first_supported = first.supports_column_subsets or first.droppable_columns.issuperset(selected)
        return is_first_supported and all(step.supports_column_subsets for step in rest)

    def _get_column_step(self, candidate: Candidate, can_drop: bool) -> PipelineStep:
        """Return the cached step that removes the columns that `candidate` excludes.

        With `can_drop`, unselected columns are dropped, because a constant column would affect
        `gamma="scale"`. All other excluded columns are masked with a constant.
        """
        key, names = (candidate.masked_features, candidate.columns, can_drop), self._columns
        if key not in self._column_steps:
            if candidate.columns is None:
                step = PipelineStep(MASK_STEP_NAME, HoldConstant(candidate.masked_features), {})
            elif can_drop:
                step = PipelineStep(
                    SELECT_STEP_NAME, KeepColumns(tuple([names[index] for index in candidate.columns])), {}
                )
            else:
                selected = set(candidate.columns)
                masked = tuple(name for index, name in enumerate(names) if index not in selected)
                step = PipelineStep(MASK_STEP_NAME, HoldConstant(masked), {})
            self._column_steps[key] = step
        return self._column_steps[key]

    def _split_params_by_step(self, params: dict[str, Any]) -> list[tuple[str, Any, dict[str, Any]]]:
        """Return (name, estimator, params) for each step, or one unnamed entry for the whole model."""
        named_steps = dict(self.model.steps) if is_standard_pipeline(self.model) else {}
        if not named_steps or any(key.partition("__")[0] not in named_steps for key in params):
            return [("", self.model, params)]
        return [
            (
                name,
                params.get(name, step),
                {
                    key.partition("__")[2]: value
                    for key, value in params.items()
                    if key.startswith(f"{name}__")
                },
            )
            for name, step in named_steps.items()
        ]

    def _get_step(self, name: str, estimator: Any, params: dict[str, Any]) -> PipelineStep:
        key = name, id(estimator), make_params_key(params)
        if key not in self._steps:
            try:
                base = self._get_step(name, estimator, {}) if params else None
                self._steps[key] = (
                    _copy_with_params(base, params)
                    if base and _can_skip_clone(base, params)
                    else self._configure_step(name, estimator, params)
                )
            except InputError:
                raise
            except (ValueError, TypeError, AttributeError, RuntimeError) as error:
                step_label = f"step {name!r}" if name else "the model"
                raise InputError(f"Cannot set up {step_label}: {to_single_line(error)}") from error
        return self._steps[key]

    def _configure_step(self, name: str, estimator: Any, params: dict[str, Any]) -> PipelineStep:
        """Return a step that holds a clone of `estimator` with `params`, seeds and library defaults set."""
        is_final = name in ("", self._final_name)
        if params and (estimator is None or isinstance(estimator, str)):
            raise ValueError(f"it is {estimator!r}, so it has no parameter {next(iter(params))!r}")
        if is_estimator(estimator):  # A pipeline accepts any object with fit and transform.
            estimator = clone(estimator)
            if params:
                estimator.set_params(**clone(params, safe=False))
            defaults = self._seeds.get_params(estimator, name, is_final=is_final)
            if defaults := defaults | get_library_defaults(estimator):
                estimator.set_params(**defaults)
        return PipelineStep(name, estimator, get_params(estimator), is_final, self._follows_requests)


def _can_skip_clone(step: PipelineStep, params: dict[str, Any]) -> bool:
    """Return whether setting `params` only assigns attributes, so that the slow `clone` is not needed."""
    is_sklearn_leaf = type(step.estimator).__module__.startswith("sklearn.") and len(step.parts) == 1
    return is_sklearn_leaf and all(
        name in step.params and np.isscalar(value) for name, value in params.items()
    )


def _copy_with_params(step: PipelineStep, params: dict[str, Any]) -> PipelineStep:
    estimator = copy.copy(step.estimator)
    for name, value in params.items():
        setattr(estimator, name, value)
    return replace(step, estimator=estimator, params={**step.params, **params})


def assemble_model(
    model: Any, fitted_steps: tuple[tuple[str, Any], ...], threshold: float | None, dataset: Dataset
) -> Any:
    """Return a model of the type of `model` that holds `fitted_steps` and applies `threshold`."""
    assembled = fitted_steps[-1][1]
    if fitted_steps[-1][0]:
        assembled = copy.copy(model)
        assembled.steps = list(fitted_steps)
    elif len(fitted_steps) > 1:
        assembled = Pipeline([*fitted_steps[:-1], ("model", assembled)])
    if threshold is None:
        return assembled
    assert dataset.classes is not None
    positive = dataset.classes.tolist()[dataset.positive]
    return FixedThresholdClassifier(assembled, threshold=threshold, pos_label=positive)
