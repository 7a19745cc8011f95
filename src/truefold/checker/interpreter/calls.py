"""Interpret calls to external code, with the handlers in `libraries` or else with name heuristics."""

import re

from truefold.checker.events import PreprocessingEvent, ScoreEvent
from truefold.checker.interpreter.containers import call_container_method
from truefold.checker.interpreter.fitting import record_prediction_scores
from truefold.checker.interpreter.libraries import cross_validation, estimators, files, sampling
from truefold.checker.interpreter.selection import record_best_score_selection
from truefold.checker.interpreter.state import (
    FUNCTION_HANDLERS,
    INSTANCE_METHOD_HANDLERS,
    TABLE_METHOD_HANDLERS,
    SymbolicCall,
    parse_name_set,
)
from truefold.checker.interpreter.tables import clear_schema, find_tables, make_source_table, to_table_value
from truefold.checker.interpreter.values import (
    DictValue,
    InstanceValue,
    OpaqueValue,
    SequenceValue,
    TableValue,
    Value,
    ValueTag,
    collect_provenance,
    filter_events,
    has_event,
    is_constant,
)
from truefold.core.discovery import import_submodules

import_submodules("truefold.checker.interpreter.libraries")

_NON_DATA_MODULES = parse_name_set(
    "matplotlib seaborn plotly plt sns px os sys warnings logging time IPython"
)
_NON_DATA_FUNCTIONS = parse_name_set("print display str format type isinstance repr unique hasattr input")
_METRIC_PATTERN = re.compile(
    r"score|error|loss|accura|metric|report|confusion|precision|recall|evaluat|crosstab|entropy|criterion"
    r"|from_estimator|from_predictions|(^|_)(auc|roc|r?msl?e|mae|mape|f1|r2|acc|eq|equal)($|_)",
    re.I,
)
_NON_SCORING_DISPLAY_PATTERN = re.compile(
    r"(PartialDependence|DecisionBoundary|LearningCurve|ValidationCurve)Display"
)
_MODEL_PATTERN = re.compile(
    r"Classifier|Regress|CV$|^(OLS|WLS|GLM|Logit|Probit|\w*ARIMAX?|\w+2Vec|FastText)$"
)
_EXPERIMENT_PATTERN = re.compile("train|evaluat|model|classif|regress|experiment|benchmark", re.I)
_SKLEARN_DATASET_PATTERN = re.compile(r"sklearn\.datasets\.(make|load|fetch)_")
_AUGMENTATION_PATTERN = re.compile("augment|add_noise|jitter", re.I)
_RANKING_METHODS = parse_name_set("sort_values nlargest nsmallest argsort")
_SELECTION_METHODS = parse_name_set("max min argmax argmin idxmax idxmin")


def apply_name_heuristics(call: SymbolicCall, result: Value) -> Value:
    """Adjust the `result` of a user-defined function whose name suggests augmentation or a metric."""
    if _AUGMENTATION_PATTERN.search(call.name):
        return sampling.mark_augmented_result(call.state, result)
    if (
        _METRIC_PATTERN.search(call.name)
        and not filter_events(ScoreEvent, collect_provenance(result))
        and (score := _call_metric(call))
    ):
        return score if isinstance(result, OpaqueValue) or is_constant(result) else result
    return result


def call_function(call: SymbolicCall) -> Value:
    """Interpret a call to a function or class whose source is not available."""
    is_non_data_module = call.path.partition(".")[0] in _NON_DATA_MODULES and call.name != "load_dataset"
    if (
        is_non_data_module
        or call.name in _NON_DATA_FUNCTIONS
        or _NON_SCORING_DISPLAY_PATTERN.search(call.path)
    ):
        return OpaqueValue(collect_provenance(*call.args) & {ValueTag.LOOP_VARIANT})
    if handler := FUNCTION_HANDLERS.get(call.name):
        return handler(call)
    if _SKLEARN_DATASET_PATTERN.match(call.path) or call.name in ("make_classification", "make_regression"):
        return files.handle_sklearn_dataset(call)
    if _METRIC_PATTERN.search(call.name) and (score := _call_metric(call)):
        return score
    first_argument = call.get_argument(0, "data", "dataset", "sequences")
    has_data = any(table.is_data or table.rows.partitions for table in find_tables(first_argument))
    if call.name[:1].isupper() and (_MODEL_PATTERN.search(call.name) or not has_data):
        return estimators.handle_constructor(call)
    if "split" in call.name and has_data:
        arrays = [argument for argument in call.args if isinstance(argument, TableValue)]
        return sampling.handle_train_test_split(
            SymbolicCall(call.state, call.name, arrays, call.keywords | {"shuffle": False})
        )
    if _EXPERIMENT_PATTERN.search(call.name) and (
        score := cross_validation.record_inferred_fit_and_score(call)
    ):
        return score
    result = _call_unknown_function(call, *call.values)
    return (
        sampling.mark_augmented_result(call.state, result)
        if _AUGMENTATION_PATTERN.search(call.name)
        else result
    )


def _call_metric(call: SymbolicCall) -> Value:
    """Record a score from a fitted estimator or from predictions in the arguments. Return None if neither."""
    model = call.get_argument(0, "estimator")
    if (
        isinstance(model, InstanceValue)
        and model.fit
        and find_tables(*call.args[1:2], call.keywords.get("X"))
    ):
        return estimators.handle_score(
            model, SymbolicCall(call.state, call.name, call.args[1:], call.keywords)
        )
    score = record_prediction_scores(call.state, call.name, *call.values)
    if forward_passes := filter_events(cross_validation.ForwardPass, collect_provenance(*call.values)):
        return OpaqueValue(collect_provenance(score).union(forward_passes), is_number=True)
    return score


def _call_unknown_function(call: SymbolicCall, *values: Value) -> Value:
    """Assume that the function preserves the rows of its input. Without input data, it may be a loader."""
    tables, provenance = find_tables(*values), collect_provenance(*values)
    if tables and (
        tables[0].is_data or tables[0].rows.partitions or tables[0].provenance or tables[0].is_single_row
    ):
        first_table = (
            tables[0]
            if any(tables[0] is value for value in values)
            else to_table_value(SequenceValue([*values]))
        )
        return clear_schema(
            first_table,
            *(
                event
                for table in tables[1:]
                for event in filter_events(PreprocessingEvent, table.full_provenance)
            ),
        )
    if has_event(provenance, PreprocessingEvent, ScoreEvent):
        return OpaqueValue(provenance)
    return (
        clear_schema(tables[0])
        if tables and call.path != ""
        else make_source_table(provenance - {ValueTag.UNIT_STEP}, is_data=False)
    )


def call_method(receiver: Value, call: SymbolicCall) -> Value:
    """Interpret a call to a method whose source is not available, by the type of `receiver`."""
    if isinstance(receiver, TableValue):
        return _call_table_method(receiver, call)
    if isinstance(receiver, InstanceValue):
        if handler := INSTANCE_METHOD_HANDLERS.get(call.name):
            return handler(receiver, call)
        if receiver.preprocessing:
            return OpaqueValue(frozenset([receiver.preprocessing]))
        return call_function(call)
    if isinstance(receiver, SequenceValue | DictValue):
        return call_container_method(receiver, call)
    provenance = collect_provenance(receiver, *call.values)
    if call.name == "backward":
        cross_validation.record_backward_pass(call.state, provenance)
    elif call.name in _SELECTION_METHODS:
        record_best_score_selection(call.state, provenance, "" if call.values else call.name)
    elif call.name in _RANKING_METHODS:
        provenance |= {ValueTag.RANKED}
    elif isinstance(receiver, str) and call.name == "join" and find_tables(*call.args):
        return to_table_value(call.args[0]).copy_with(is_single_row=True)
    elif isinstance(receiver, str) and call.name.startswith("read"):  # an open file
        return make_source_table(is_data=False)
    elif call.name in ("fit", "fit_transform", "fit_resample"):
        return call_method(_to_instance(to_table_value(receiver)), call)
    return OpaqueValue(provenance, is_number=isinstance(receiver, OpaqueValue) and receiver.is_number)


def _call_table_method(table: TableValue, call: SymbolicCall) -> Value:
    if table.cached_instance or call.name.startswith(("fit", "predict")):
        return call_method(_to_instance(table), call)
    if call.name == "backward":
        return cross_validation.record_backward_pass(call.state, table.full_provenance)
    # The result of an unknown function may be an object that takes data, such as a stemmer.
    is_helper_object = not (table.is_data or table.columns or table.rows.partitions) and find_tables(
        *call.args[:1]
    )
    if is_helper_object and (call.name not in TABLE_METHOD_HANDLERS or call.name == "transform"):
        return call_function(call)
    if handler := TABLE_METHOD_HANDLERS.get(call.name):
        return handler(table, call)
    if call.name in ("unique", "keys", "info", "plot", "hist"):
        return OpaqueValue()
    if call.name in ("eq", "ne") and (
        score := _call_metric(SymbolicCall(call.state, call.name, [table, *call.args], {}))
    ):
        return score
    if not table.is_data and call.name in FUNCTION_HANDLERS:
        return call_function(call)
    return clear_schema(table)


def _to_instance(table: TableValue) -> InstanceValue:
    """Reinterpret `table` as an estimator, because the program uses it as one."""
    table.cached_instance = table.cached_instance or InstanceValue("the model")
    return table.cached_instance


def call_instance(instance: InstanceValue, call: SymbolicCall) -> Value:
    """Interpret a call to an instance, such as a neural network, a layer or a loss."""
    if _METRIC_PATTERN.search(instance.name) and (score := _call_metric(call)):
        return score
    if tables := find_tables(call.get_argument(0)):
        return cross_validation.record_forward_pass(call.state, instance, tables[0])
    return InstanceValue(instance.name, [instance, *call.args])
