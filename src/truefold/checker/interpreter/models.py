"""Classify abstract estimators by their class names and components."""

import re
from collections.abc import Hashable

from truefold.checker.interpreter.state import parse_name_set
from truefold.checker.interpreter.values import (
    MAX_TRACKED_ITEMS,
    DictValue,
    InstanceValue,
    ProvenanceSet,
    SequenceValue,
    Value,
    collect_provenance,
    is_constant,
    iter_leaves,
)
from truefold.checker.known_estimators import NON_TUNING_PARAMS, STATELESS_TRANSFORMERS

_PIPELINE_NAMES = parse_name_set("Pipeline make_pipeline")
_COLUMN_SELECTOR_NAMES = parse_name_set(
    "ColumnTransformer make_column_transformer FeatureUnion make_union DataFrameMapper"
)
_SEARCH_PATTERN = re.compile(r"Search(CV)?$")


def is_pipeline(model: InstanceValue) -> bool:
    return model.name in _PIPELINE_NAMES


def is_search(model: InstanceValue) -> bool:
    return bool(_SEARCH_PATTERN.search(model.name))


def get_search_estimator(search: InstanceValue) -> Value:
    return search.attributes.get("estimator", search.arguments[0] if search.arguments else None)


def _list_children(model: InstanceValue) -> list[InstanceValue]:
    arguments = SequenceValue([*model.arguments, *model.attributes.values()])
    return [leaf for leaf in iter_leaves(arguments) if isinstance(leaf, InstanceValue)]


def list_components(model: InstanceValue) -> list[InstanceValue]:
    """Return `model` and all instances nested in it."""
    components = [model]
    for component in components:
        if len(components) < MAX_TRACKED_ITEMS:
            components += [child for child in _list_children(component) if child not in components]
    return components


def get_final_estimator(model: InstanceValue) -> InstanceValue:
    """Return the last step of a pipeline, or the estimator that a search or wrapper contains."""
    for _ in range(8):
        if is_search(model):
            inner = get_search_estimator(model)
        elif model.name == "TransformedTargetRegressor":
            inner = ([*_list_children(model), None])[0]
        else:
            inner = ([None, *_list_children(model)])[-1] if is_pipeline(model) else None
        if not isinstance(inner, InstanceValue):
            break
        model = inner
    return model


def is_stateful(model: InstanceValue) -> bool:
    """Return whether fitting `model` stores statistics of the data."""
    return any(
        _is_stateful_component(component)
        for component in ([model] if model.name in STATELESS_TRANSFORMERS else list_components(model))
    )


def _is_stateful_component(component: InstanceValue) -> bool:
    if (
        component.name in STATELESS_TRANSFORMERS
        or component.name in _PIPELINE_NAMES
        or component.name in _COLUMN_SELECTOR_NAMES
        or component.user_class
    ):
        return False
    return component.attributes.get("strategy") != "constant" and "vocabulary" not in component.attributes


def has_column_selector(model: InstanceValue) -> bool:
    """Return whether a component of `model` may drop columns."""
    return any(
        component.name in _COLUMN_SELECTOR_NAMES or component.user_class or "Function" in component.name
        for component in list_components(model)
    )


def collect_param_provenance(model: InstanceValue) -> ProvenanceSet:
    return collect_provenance(
        *(
            value
            for component in list_components(model)
            for value in _list_param_values(component)
            if not isinstance(value, InstanceValue)
        )
    )


def _list_param_values(component: InstanceValue) -> list[Value]:
    return [
        *component.arguments,
        *(value for name, value in component.attributes.items() if name not in NON_TUNING_PARAMS),
    ]


def make_params_key(model: InstanceValue) -> Hashable:
    """Return a key that is equal for models with equal constant hyperparameters."""

    def to_hashable(value: Value) -> Hashable:
        if isinstance(value, SequenceValue | DictValue):
            return tuple(leaf for leaf in iter_leaves(value) if is_constant(leaf))
        return value if is_constant(value) else None

    return tuple(
        (
            component.name,
            *map(to_hashable, component.arguments),
            frozenset(
                (name, to_hashable(value))
                for name, value in component.attributes.items()
                if name not in NON_TUNING_PARAMS
            ),
        )
        for component in list_components(model)
    )
