"""Arithmetic, comparisons, attribute access and subscripts on abstract values."""

import ast

from truefold.checker.events import PredictEvent, ResampleEvent, ScoreEvent, SelectionEvent
from truefold.checker.interpreter import indexing
from truefold.checker.interpreter.containers import get_item, is_row_list, set_item
from truefold.checker.interpreter.fitting import record_prediction_scores
from truefold.checker.interpreter.libraries.estimators import get_fitted_attribute
from truefold.checker.interpreter.libraries.frames import append_tables
from truefold.checker.interpreter.selection import record_best_score_selection
from truefold.checker.interpreter.state import INSTANCE_METHOD_HANDLERS, InterpreterState, parse_name_set
from truefold.checker.interpreter.tables import (
    clear_schema,
    combine_values_elementwise,
    find_tables,
    stack_columns,
    stack_rows,
    to_table_value,
    write_columns,
)
from truefold.checker.interpreter.values import (
    MAX_TRACKED_ITEMS,
    ClassValue,
    DictValue,
    FunctionValue,
    ImportedName,
    InstanceValue,
    MethodValue,
    OpaqueValue,
    ProvenanceSet,
    SchemaState,
    SequenceValue,
    SliceValue,
    TableMode,
    TableValue,
    Value,
    ValueTag,
    collect_provenance,
    exclude_events,
    filter_events,
    is_constant,
)

_INDEXERS = parse_name_set("loc at ix iloc iat")
_VIEW_ATTRIBUTES = parse_name_set("values str dt cat A array")
_SIZE_ATTRIBUTES = parse_name_set("shape size ndim height")
_METADATA_ATTRIBUTES = parse_name_set("columns dtypes dtype name feature_names target_names")


def evaluate_binary_operation(
    state: InterpreterState, operator: ast.operator, left: Value, right: Value
) -> Value:
    if isinstance(operator, ast.Add) and isinstance(left, SequenceValue) and isinstance(right, SequenceValue):
        items = left.items + right.items
        return SequenceValue(
            items[:MAX_TRACKED_ITEMS], left.exact and right.exact and len(items) <= MAX_TRACKED_ITEMS
        )
    if isinstance(operator, ast.Add) and isinstance(left, str) and isinstance(right, str):
        return (left + right)[:MAX_TRACKED_ITEMS]
    if (
        isinstance(operator, ast.Mult)
        and isinstance(left, SequenceValue)
        and any(table.is_data or table.columns for table in find_tables(left))
    ):
        resample = state.record_event(ResampleEvent, "repetition")
        return SequenceValue([table.copy_with_provenance(resample) for table in find_tables(left)])
    if isinstance(left, str | SequenceValue) and not isinstance(right, TableValue):
        return OpaqueValue(collect_provenance(left, right))
    if isinstance(operator, ast.Add) and _is_concatenation(left, right):
        return stack_rows([left, right])
    result = combine_values_elementwise(left, right)
    if isinstance(result, OpaqueValue):
        if not isinstance(operator, ast.Add | ast.Sub):
            result.provenance -= {ValueTag.UNIT_STEP}
    elif isinstance(left, TableValue) and isinstance(right, TableValue):
        if left.mask and right.mask:
            is_conjunction = isinstance(operator, ast.BitAnd)
            if is_conjunction and (scored_table := _record_manual_score(state, left, right)):
                return scored_table.copy_with(mask=left.mask)
            result.mask = (
                (left.mask + right.mask)[:8] if is_conjunction else indexing.make_mask(left, object()).mask
            )
        elif isinstance(operator, ast.Sub):
            return _record_manual_score(state, left, right) or result
    return result


def _is_concatenation(left: Value, right: Value) -> bool:
    """Return whether `left + right` adds disjoint rows of one source, which can only be a concatenation."""
    if (
        not (isinstance(left, TableValue) and isinstance(right, TableValue))
        or left.is_single_row
        or right.is_single_row
    ):
        return False
    return left.rows.sources == right.rows.sources and not left.rows.has_overlap(right.rows)


def _record_manual_score(state: InterpreterState, left: TableValue, right: TableValue) -> TableValue | None:
    """Record a score if exactly one operand is a prediction, as in `y_pred == y_true`."""
    if bool(filter_events(PredictEvent, left.full_provenance)) == bool(
        filter_events(PredictEvent, right.full_provenance)
    ):
        return None
    score = record_prediction_scores(state, "a comparison with the labels", left, right)
    assert score is not None
    return TableValue(
        left.rows, score.provenance | exclude_events(collect_provenance(left, right), PredictEvent)
    )


def evaluate_comparison(state: InterpreterState, operator: ast.cmpop, left: Value, right: Value) -> Value:
    if (
        is_constant(left)
        and is_constant(right)
        and isinstance(operator, ast.Eq | ast.NotEq | ast.Is | ast.IsNot)
    ):
        return (left == right) == isinstance(operator, ast.Eq | ast.Is)
    if isinstance(operator, ast.Is | ast.IsNot):
        is_decidable = right is None and (
            isinstance(left, InstanceValue | SequenceValue) or (isinstance(left, TableValue) and left.is_data)
        )
        return isinstance(operator, ast.IsNot) if is_decidable else OpaqueValue()
    if isinstance(operator, ast.In | ast.NotIn):
        is_decidable = (
            is_constant(left)
            and isinstance(right, SequenceValue)
            and right.exact
            and all(map(is_constant, right.items))
        )
        return (left in right.items) == isinstance(operator, ast.In) if is_decidable else OpaqueValue()
    if (
        isinstance(left, TableValue)
        and isinstance(right, TableValue)
        and (scored_table := _record_manual_score(state, left, right))
    ):
        return scored_table
    result = combine_values_elementwise(left, right)
    if isinstance(result, TableValue):
        bound = right if is_constant(right) else id(right)
        return indexing.make_mask(
            result.copy_with_provenance(ValueTag.THRESHOLDED), (type(operator).__name__, bound)
        )
    return result


def record_score_comparison(state: InterpreterState, left: Value, right: Value) -> None:
    """Record a selection if `left` and `right` are both scores, or if a score is compared in a loop."""
    provenance = collect_provenance(left, right)
    is_selection = state.loop_depth or all(
        filter_events(ScoreEvent, collect_provenance(operand)) for operand in (left, right)
    )
    if is_selection and not filter_events(PredictEvent, provenance):
        record_best_score_selection(state, provenance)


def get_attribute(state: InterpreterState, owner: Value, name: str) -> Value:
    if isinstance(owner, ImportedName):
        return ImportedName(f"{owner.path}.{name}"[-MAX_TRACKED_ITEMS:])
    if isinstance(owner, TableValue):
        return _get_table_attribute(state, owner, name)
    if isinstance(owner, InstanceValue):
        if name in owner.attributes:
            return owner.attributes[name]
        members = owner.user_class.members if owner.user_class else {}
        if name in members and not isinstance(members[name], FunctionValue):
            return members[name]
        if name in members or name in INSTANCE_METHOD_HANDLERS:
            return MethodValue(owner, name)
        if name in ("data", "targets", "dataset") and not owner.fit:
            return to_table_value(owner)
        return get_fitted_attribute(state, owner, name)
    if isinstance(owner, ClassValue):
        return owner.members.get(name, OpaqueValue())
    if isinstance(owner, DictValue) and name == "get":
        return MethodValue(owner, name)
    provenance = collect_provenance(owner)
    return (
        _make_index_value(provenance)
        if name == "index"
        else OpaqueValue(provenance, is_number=name in _SIZE_ATTRIBUTES)
    )


def _make_index_value(provenance: ProvenanceSet) -> OpaqueValue:
    """Return the `.index` of a value with `provenance`, without score events unless it is sorted by score."""
    return OpaqueValue(
        provenance if ValueTag.RANKED in provenance else exclude_events(provenance, ScoreEvent)
    )


def _get_table_attribute(state: InterpreterState, table: TableValue, name: str) -> Value:
    if table.cached_instance:
        return get_attribute(state, table.cached_instance, name)
    if name in _INDEXERS:
        return table.copy_with(mode=TableMode.INDEXER, view_of=(table, None))
    if name in _VIEW_ATTRIBUTES:
        return table.copy_with(mask=table.mask, view_of=(table, None))
    if name in _SIZE_ATTRIBUTES or name in _METADATA_ATTRIBUTES:
        return OpaqueValue(is_number=name in _SIZE_ATTRIBUTES)
    if name == "index":
        if not (table.is_data or table.rows.partitions or table.columns) or filter_events(
            ScoreEvent, table.provenance
        ):
            return _make_index_value(table.full_provenance)
        return table.copy_with(columns={}, schema=SchemaState.UNKNOWN, mode=TableMode.ROW_INDEX)
    if name == "T" or (table.is_column and name not in table.columns):
        return clear_schema(table)
    return indexing.index_table(state, table, name, is_tuple_key=False)


def set_attribute(state: InterpreterState, owner: Value, name: str, value: Value) -> None:
    if isinstance(owner, InstanceValue):
        if len(owner.attributes) < MAX_TRACKED_ITEMS:
            owner.attributes[name] = value
    elif isinstance(owner, TableValue):
        if name == "columns":
            owner.schema = (
                SchemaState.OPEN
                if owner.schema is SchemaState.OPEN and not owner.dropped_columns
                else SchemaState.UNKNOWN
            )
        elif name != "index":
            write_columns(owner, name, value, state.location)


def get_subscript(state: InterpreterState, owner: Value, key: Value, *, is_tuple_key: bool) -> Value:
    if isinstance(owner, ImportedName) and owner.name in ("c_", "r_") and (tables := find_tables(key)):
        return stack_columns(tables) if owner.name == "c_" else append_tables(state, "r_", tables)
    if (
        isinstance(owner, SequenceValue)
        and (is_tuple_key or isinstance(key, SliceValue | TableValue))
        and is_row_list(owner)
    ):
        owner = to_table_value(owner)
    if isinstance(key, int) and isinstance(owner, OpaqueValue) and ValueTag.RANKED in owner.provenance:
        record_best_score_selection(state, owner.provenance)
    if isinstance(owner, SequenceValue | DictValue):
        return get_item(owner, key)
    if isinstance(owner, TableValue):
        return indexing.index_table(state, owner, key, is_tuple_key=is_tuple_key)
    if isinstance(owner, InstanceValue):
        return (
            owner
            if owner.fit
            else OpaqueValue(frozenset([owner.preprocessing] if owner.preprocessing else []))
        )
    provenance = collect_provenance(owner, key)
    if isinstance(key, str) and "test_score" not in key:
        provenance = exclude_events(provenance, SelectionEvent)  # another column of a search's results
    if isinstance(key, TableValue) and key.is_single_row:  # looked up for each row
        return key.copy_with_provenance(*provenance)
    return OpaqueValue(provenance, is_number=isinstance(owner, OpaqueValue) and owner.is_number)


def set_subscript(
    state: InterpreterState, owner: Value, key: Value, value: Value, *, is_tuple_key: bool
) -> None:
    if isinstance(owner, SequenceValue | DictValue):
        set_item(owner, key, value)
    elif isinstance(owner, TableValue):
        indexing.set_table_item(state, owner, key, value, is_tuple_key=is_tuple_key)
    elif isinstance(owner, OpaqueValue):
        owner.provenance |= collect_provenance(value)
