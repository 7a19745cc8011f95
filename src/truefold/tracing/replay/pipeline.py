"""Combine preprocessing steps and a model into one seeded estimator, which is fitted on each split."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from truefold.estimators.inspection import (
    BOOSTING_LIBRARIES,
    flatten_pipeline,
    get_libraries,
    get_parts,
    is_estimator,
)
from truefold.estimators.libraries import build_pipeline
from truefold.estimators.seeding import Seeds
from truefold.tracing.replay.errors import ReplayUnsupportedError
from truefold.tracing.replay.oversampled import Oversampled

SEED = 0
_SEARCH_SPACE_PARAMS = ("param_grid", "param_distributions")


def get_search_space_param(model: Any) -> str | None:
    """Return the name of the parameter that holds a search's candidates, or None for another model."""
    return next((name for name in _SEARCH_SPACE_PARAMS if hasattr(model, name)), None)


def build_replay_model(steps: Sequence[Any], model: Any) -> Any:
    """Return a seeded pipeline of `steps` and `model`.

    If `model` is a search, `steps` are prepended to its estimator, so that they are refitted on each fold.
    """
    model, steps = clone(model), [sub_step for step in steps for sub_step in flatten_pipeline(clone(step))]
    for step in steps:
        _accept_unknown_categories(step)
    if steps and (name := get_search_space_param(model)):
        pipeline = _build_pipeline(steps, model.estimator)
        prefix = _get_param_prefix(model.estimator, pipeline)
        model.set_params(estimator=pipeline, **{name: _add_grid_prefix(getattr(model, name), prefix)})
        if getattr(model, "resource", "n_samples") != "n_samples":
            model.set_params(resource=prefix + model.resource)
    elif steps:
        model = _build_pipeline(steps, model)
    if get_search_space_param(model) and model.refit is False:
        model.set_params(refit=True)
    for estimator in _iter_estimators(model):
        if isinstance(estimator, FrozenEstimator) or getattr(estimator, "prefit", False) is True:
            raise ReplayUnsupportedError("the model contains a frozen or prefit estimator")
        _reset_random_state(estimator)
    _seed_estimators(model)
    return model


def copy_with_seed(splitter: Any) -> Any:
    """Return a copy of `splitter` that gives the same splits on every call."""
    is_random = getattr(splitter, "shuffle", True) and hasattr(splitter, "random_state")
    splitter = copy.copy(splitter)
    if is_random and not is_seed(splitter.random_state):
        splitter.random_state = SEED
    return splitter


def _build_pipeline(steps: list[Any], model: Any) -> Any:
    model_steps = model.steps if isinstance(model, Pipeline) else []
    named_steps = make_pipeline(*steps, *([] if model_steps else [model])).steps
    named_steps = [
        (f"first_{name}" if name in dict(model_steps) else name, step) for name, step in named_steps
    ] + model_steps
    for index, (_, step) in enumerate(named_steps):
        needs_names = any(_uses_column_names(later_step) for _, later_step in named_steps[index + 1 :])
        if needs_names and hasattr(step, "set_output"):
            _enable_pandas_output(step)
    return _build_step_chain(named_steps)


def _build_step_chain(named_steps: list[tuple[str, Any]]) -> Any:
    """Return a pipeline of `named_steps`, in which an `Oversampled` step wraps all later steps."""
    for index, (name, step) in enumerate(named_steps):
        if isinstance(step, Oversampled):
            if not is_classifier(named_steps[-1][1]):
                raise ReplayUnsupportedError(
                    "rows were oversampled by class, but the model is not a classifier"
                )
            named_steps = [
                *named_steps[:index],
                (name, step.set_params(model=_build_step_chain(named_steps[index + 1 :]))),
            ]
            if index == 0:
                return step
            break
    return build_pipeline(named_steps)


def _get_param_prefix(model: Any, pipeline: Any) -> str:
    """Return the prefix that the parameter names of `model` have in `pipeline`, which ends with `model`."""
    name, final_step = model.steps[-1] if isinstance(model, Pipeline) else ("", model)
    path = next(path for path, value in pipeline.get_params().items() if value is final_step)
    return path.removesuffix(name) if name else f"{path}__"


def _iter_estimators(model: Any) -> Iterator[Any]:
    """Yield `model`, its nested estimators, and then the estimators in its search space."""
    yield from get_parts(model).values()
    if is_estimator(model) and (name := get_search_space_param(model)):
        grids = [grid] if isinstance(grid := getattr(model, name), Mapping) else grid
        for choices in (values for grid in grids for values in grid.values()):
            if isinstance(choices, list | tuple):
                for estimator in filter(is_estimator, choices):
                    yield from _iter_estimators(estimator)


def _add_grid_prefix(grid: Any, prefix: str) -> Any:
    if isinstance(grid, Mapping):
        return {prefix + name: values for name, values in grid.items()}
    return [_add_grid_prefix(sub_grid, prefix) for sub_grid in grid]


def _uses_column_names(step: Any) -> bool:
    specs = (spec for *_, spec in step.transformers) if isinstance(step, ColumnTransformer) else ()
    return any(
        isinstance(spec, str | make_column_selector)
        or (hasattr(spec, "__len__") and any(isinstance(column, str) for column in spec))
        for spec in specs
    )


def _enable_pandas_output(step: Any) -> None:
    step.set_output(transform="pandas")
    for estimator in _iter_estimators(step):
        if isinstance(estimator, OneHotEncoder):
            estimator.set_params(sparse_output=False)
    if isinstance(step, ColumnTransformer):
        step.set_params(verbose_feature_names_out=False)


def _accept_unknown_categories(step: Any) -> None:
    """Set `handle_unknown` on the encoders in `step`, so that unseen test categories do not raise."""
    for estimator in _iter_estimators(step):
        if getattr(estimator, "handle_unknown", None) == "error":
            if isinstance(estimator, OneHotEncoder):
                estimator.set_params(handle_unknown="ignore")
            elif isinstance(estimator, OrdinalEncoder):
                estimator.set_params(handle_unknown="use_encoded_value", unknown_value=-1)


def _reset_random_state(estimator: Any) -> None:
    """Remove the random generator objects of `estimator`, whose state cannot be written as source code."""
    params = estimator.get_params(deep=False)
    if isinstance(estimator, TargetEncoder):
        if isinstance(estimator.cv, int) and estimator.shuffle and not is_seed(estimator.random_state):
            splitter_class = StratifiedKFold if estimator.target_type in ("binary", "multiclass") else KFold
            estimator.set_params(cv=splitter_class(estimator.cv, shuffle=True, random_state=SEED))
    elif not is_seed(params.get("random_state", SEED)) and not get_libraries(estimator) & BOOSTING_LIBRARIES:
        estimator.set_params(random_state=None)
    if hasattr(params.get("cv"), "split"):
        estimator.set_params(cv=copy_with_seed(params["cv"]))


def _seed_estimators(model: Any) -> None:
    """Set the engine's seeds on `model`, its nested estimators and the estimators in its search space."""
    for estimator in _iter_estimators(model):
        if params := Seeds.from_model(estimator, SEED).get_params(estimator):
            estimator.set_params(**params)


def is_seed(value: Any) -> bool:
    return hasattr(value, "__index__")
