"""Validation data in a fit. Logging its score is harmless; early stopping on it is model selection."""

import re

from truefold.checker.events import FitEvent, SelectionEvent, SelectionMethod, SplitEvent
from truefold.checker.interpreter.fitting import record_fit, record_score, to_tracked_data
from truefold.checker.interpreter.libraries.sampling import split_table
from truefold.checker.interpreter.models import list_components
from truefold.checker.interpreter.state import (
    FUNCTION_HANDLERS,
    INSTANCE_METHOD_HANDLERS,
    InterpreterState,
    SymbolicCall,
)
from truefold.checker.interpreter.tables import to_table_value
from truefold.checker.interpreter.values import (
    MAX_TRACKED_ITEMS,
    DictValue,
    InstanceValue,
    SequenceValue,
    TableValue,
    Value,
    copy_value,
    iter_leaves,
)

_UNKNOWN_PATH = object()
_EARLY_STOPPING_PATTERN = re.compile(r"early_?stopping|ReduceLROnPlateau", re.I)


def record_validation_usage(
    model: InstanceValue, call: SymbolicCall, features: TableValue, target: Value
) -> None:
    """Record the validation scores, early stopping and checkpoints of a call that fits `model`."""
    state, fit = call.state, model.fit
    assert fit is not None
    if call.keywords.get("validation_split"):
        cell, line = state.cell, state.line

        def record_validation() -> None:
            state.cell, state.line = cell, line
            split = state.record_event(SplitEvent, "validation_split", shuffled=False)
            train, test = split_table(features, split, split)
            record_score(
                state,
                call.name,
                record_fit(state, model, train, None),
                to_tracked_data(test),
                is_internal=True,
            )

        state.deferred_validations.append((fit, record_validation))
    validation_keywords = [
        name for name in call.keywords if re.search(r"validation_data|eval_set|evals$|valid_sets", name)
    ]
    if validation_keywords:
        validation_data = call.keywords[validation_keywords[0]]
    else:
        validation_data = call.get_argument(3) if call.name == "train" else None
    validation_tables = [
        table
        for table in _find_validation_tables(validation_data, include_all=call.name == "train")
        if table.rows != features.rows
    ]
    for table in validation_tables:
        record_score(state, call.name, fit, to_tracked_data(table), is_internal=True)
    if not validation_tables:
        return
    if name := _find_early_stopping_name(model, call):
        state.record_event(
            SelectionEvent, name, SelectionMethod.EARLY_STOPPING, validation_tables[-1].rows, fit
        )
    for callback in _find_validation_callbacks(model, call):
        if callback.attributes.get("save_best_only") is True and not name:
            model.selection = SelectionEvent(
                state.location, callback.name, SelectionMethod.EARLY_STOPPING, validation_tables[-1].rows, fit
            )
        if "Checkpoint" in callback.name:
            _store_model(state, model, callback.attributes.get("filepath", [*callback.arguments, None][0]))


def _find_validation_tables(validation_data: Value, *, include_all: bool) -> list[TableValue]:
    """Return the features from an `(X, y)` pair, a list of such pairs, or datasets that contain both."""
    if not isinstance(validation_data, SequenceValue):
        return [validation_data] if isinstance(validation_data, TableValue) else []
    if all(isinstance(element, SequenceValue) and element.items for element in validation_data.items):
        return [to_table_value(element.items[0]) for element in validation_data.items]
    tables = [element for element in validation_data.items if isinstance(element, TableValue)]
    return tables if include_all else tables[:1]


def _find_validation_callbacks(model: InstanceValue, call: SymbolicCall) -> list[InstanceValue]:
    callbacks = SequenceValue([call.keywords.get("callbacks"), model.attributes.get("callbacks")])
    return [
        callback
        for callback in iter_leaves(callbacks)
        if isinstance(callback, InstanceValue)
        and str(callback.attributes.get("monitor", "val")).startswith("val")
    ]


def _find_early_stopping_name(model: InstanceValue, call: SymbolicCall) -> str | None:
    """Return the name of the callback or parameter that enables early stopping, or None."""
    if call.name == "search":  # KerasTuner
        return model.name
    for callback in _find_validation_callbacks(model, call):
        if _EARLY_STOPPING_PATTERN.search(callback.name):
            return callback.name
    options = dict(call.keywords)
    for component in list_components(model):
        options |= component.attributes
        options |= {
            key: option
            for argument in component.arguments
            if isinstance(argument, DictValue)
            for key, option in argument.entries.items()
        }
    for name, value in options.items():
        if isinstance(name, str) and _EARLY_STOPPING_PATTERN.search(name) and value:
            return name
    # By default, CatBoost keeps the number of trees with the best validation score.
    return "use_best_model" if "CatBoost" in model.name and options.get("use_best_model", True) else None


@INSTANCE_METHOD_HANDLERS("load_weights")
def _handle_load_weights(model: InstanceValue, call: SymbolicCall) -> Value:
    if (selection := model.selection) and selection.method is SelectionMethod.EARLY_STOPPING:
        call.state.trace.add_event(selection)
        model.selection = None
    return model


@INSTANCE_METHOD_HANDLERS("load_state_dict")
def _handle_load_state_dict(model: InstanceValue, call: SymbolicCall) -> Value:
    """Assume that the weights are those of the most recently trained network of the same class."""
    recent_fits = call.state.trace.get_events(FitEvent)[-MAX_TRACKED_ITEMS:]
    matching_fits = [fit for fit in recent_fits if fit.name == model.name] or recent_fits
    model.fit = model.fit or (matching_fits[-1] if matching_fits else None)
    return model


@FUNCTION_HANDLERS("load_model")
def _handle_load_model(call: SymbolicCall) -> Value:
    files, path = call.state.files, call.get_constant(0, "filepath")
    saved = files.get(path) if isinstance(path, str) else files.get(_UNKNOWN_PATH)
    return _handle_load_weights(saved, call) if isinstance(saved, InstanceValue) else InstanceValue("model")


@INSTANCE_METHOD_HANDLERS("save")
def _handle_save(model: InstanceValue, call: SymbolicCall) -> Value:
    _store_model(call.state, model, call.get_argument(0, "filepath"))


def _store_model(state: InterpreterState, model: InstanceValue, path: Value) -> None:
    state.files[path if isinstance(path, str) else _UNKNOWN_PATH] = copy_value(model)
