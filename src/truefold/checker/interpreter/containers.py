"""Abstract lists and dictionaries, and the built-in functions that iterate over them."""

from truefold.checker.events import ResampleEvent, ScoreEvent
from truefold.checker.interpreter.rows import PartitionSide, SymbolicRows
from truefold.checker.interpreter.state import FUNCTION_HANDLERS, InterpreterState, SymbolicCall
from truefold.checker.interpreter.tables import find_tables, make_source_table, to_table_value
from truefold.checker.interpreter.values import (
    MAX_TRACKED_ITEMS,
    DictValue,
    InstanceValue,
    OpaqueValue,
    SequenceValue,
    SliceValue,
    TableValue,
    Value,
    ValueTag,
    collect_provenance,
    copy_value,
    filter_events,
    is_constant,
)

_MAX_UNROLLED_ITERATIONS = 40
_LOOP_VARIABLE_TAGS = frozenset([ValueTag.LOOP_VARIANT])


def get_iteration_values(value: Value) -> SequenceValue:
    """Return the items of a loop over `value`. Unless the result is `exact`, they are representatives."""
    if isinstance(value, DictValue):
        value = SequenceValue(list(value.entries), exact=all(map(is_constant, value.entries)))
    if isinstance(value, SequenceValue):
        if value.items and all(isinstance(element, int | float | None) for element in value.items):
            return (
                SequenceValue([OpaqueValue(_LOOP_VARIABLE_TAGS, is_number=True)], exact=False)
                if len(value.items) > 1
                else value
            )
        if not value.items:
            return SequenceValue([OpaqueValue()], exact=False)
        return (
            value
            if len(value.items) <= _MAX_UNROLLED_ITERATIONS
            else SequenceValue([OpaqueValue(collect_provenance(value))], exact=False)
        )
    if isinstance(value, InstanceValue):
        value = to_table_value(value)
    if isinstance(value, TableValue):
        row = value.copy_with(is_single_row=True)
        return SequenceValue(
            [
                row
                if value.is_data or value.rows.partitions
                else row.copy_with_provenance(ValueTag.LOOP_VARIANT)
            ],
            exact=False,
        )
    is_number = isinstance(value, OpaqueValue) and value.is_number
    return SequenceValue(
        [OpaqueValue(collect_provenance(value) - {ValueTag.RANKED} | _LOOP_VARIABLE_TAGS, is_number)],
        exact=False,
    )


def unpack_value(value: Value, count: int) -> list[Value]:
    """Return the `count` values that tuple unpacking of `value` assigns."""
    if isinstance(value, SequenceValue) and value.items:
        items = value.items if value.exact else value.items[:1]
        return (items + items[-1:] * count)[:count]
    if not isinstance(value, TableValue):
        return [OpaqueValue(collect_provenance(value)) for _ in range(count)]
    if value.is_single_row:
        return [value.copy_with() for _ in range(count)]
    if not (value.is_data or value.rows.partitions):
        return [make_source_table(value.provenance, is_data=False) for _ in range(count)]
    # The outputs of an unknown function may be features and labels, or training and test rows.
    split_id = object()
    return [
        value.copy_with(rows=value.rows.apply_partitions(PartitionSide(split_id, side, is_split=False)))
        for side in range(count)
    ]


def get_item(container: SequenceValue | DictValue, key: Value) -> Value:
    if isinstance(container, DictValue):
        if key in container.entries:
            return container.entries[key]
        return _select_representative(list(container.entries.values()), key)
    if container.exact and isinstance(key, int) and -len(container.items) <= key < len(container.items):
        return container.items[key]
    if isinstance(key, SliceValue):
        has_constant_bounds = container.exact and all(
            isinstance(bound, int | None) for bound in (key.start, key.stop)
        )
        return (
            SequenceValue(container.items[key.start : key.stop])
            if has_constant_bounds
            else SequenceValue(list(container.items), exact=False)
        )
    return _select_representative(container.items, key)


def _select_representative(values: list[Value], key: Value) -> Value:
    """Return a value that represents any of `values`, for a `key` that is unknown."""
    if all(is_constant(value) or isinstance(value, OpaqueValue) for value in values):
        return OpaqueValue(collect_provenance(*values, key))
    return next(value for value in reversed(values) if not is_constant(value))


def is_row_list(value: Value) -> bool:
    """Return whether `value` is a list that was filled row by row, and therefore is data."""
    return (
        isinstance(value, SequenceValue)
        and not value.exact
        and any(table.is_single_row and table.is_data for table in find_tables(value))
    )


def call_container_method(container: SequenceValue | DictValue, call: SymbolicCall) -> Value:
    first_argument = call.get_argument(0)
    if call.name == "copy":
        return copy_value(container)
    if isinstance(container, DictValue):
        return _call_dict_method(container, call)
    if call.name in ("append", "add", "insert") and call.args:
        extend_sequence(call.state, container, [call.args[-1]], exact=True)
    elif call.name == "extend":
        added = (
            get_iteration_values(first_argument)
            if not isinstance(first_argument, SequenceValue)
            else first_argument
        )
        extend_sequence(call.state, container, added.items, exact=added.exact)
    elif call.name == "remove" and is_constant(first_argument) and container.exact:
        container.items = [element for element in container.items if element != first_argument]
    elif call.name in ("remove", "pop"):
        container.exact = False
        return get_item(container, first_argument)
    return OpaqueValue(collect_provenance(container, first_argument), is_number=True)


def extend_sequence(
    state: InterpreterState, container: SequenceValue, new_items: list[Value], *, exact: bool
) -> None:
    """Append `new_items` to `container`, and record a resampling if a loop appends augmented rows."""
    container.exact = (
        container.exact
        and exact
        and not state.loop_depth
        and len(container.items) + len(new_items) <= MAX_TRACKED_ITEMS
    )
    if state.condition_provenance:
        new_items, container.exact = [*new_items, OpaqueValue(state.condition_provenance)], False
    if state.loop_depth:
        new_items = [_convert_appended_item(state, container, element) for element in new_items]
        if state.is_augmenting or (container.items and ValueTag.AUGMENTED in collect_provenance(*new_items)):
            new_items.append(OpaqueValue(frozenset([state.record_event(ResampleEvent, "augmentation")])))
    container.items = (container.items + new_items)[-MAX_TRACKED_ITEMS:]


def _convert_appended_item(state: InterpreterState, container: SequenceValue, value: Value) -> Value:
    if not isinstance(value, TableValue):
        return value
    if not value.is_data and not value.rows.partitions:
        # A file that is read in this iteration is one row of the list, and keeps its provenance.
        container.cached_table = container.cached_table or TableValue(SymbolicRows.create_source())
        value = TableValue(
            container.cached_table.rows, value.provenance - _LOOP_VARIABLE_TAGS, is_single_row=True
        )
    return value


def _call_dict_method(container: DictValue, call: SymbolicCall) -> Value:
    exact = all(map(is_constant, container.entries))
    match call.name:
        case "items":
            return SequenceValue([SequenceValue([*pair]) for pair in container.entries.items()], exact)
        case "keys":
            return SequenceValue(list(container.entries), exact)
        case "values":
            return SequenceValue(list(container.entries.values()), exact)
        case "update":
            first_argument = call.get_argument(0)
            for key, value in (
                (first_argument.entries if isinstance(first_argument, DictValue) else {}) | call.keywords
            ).items():
                set_item(container, key, value)
        case "setdefault" if call.get_argument(0) not in container.entries:
            set_item(container, call.get_argument(0), call.get_argument(1))
    return get_item(container, call.get_argument(0))


def set_item(container: SequenceValue | DictValue, key: Value, value: Value) -> None:
    if isinstance(container, DictValue):
        if len(container.entries) < MAX_TRACKED_ITEMS or key in container.entries:
            container.entries[key] = value
    elif container.exact and isinstance(key, int) and -len(container.items) <= key < len(container.items):
        container.items[key] = value
    else:
        container.items, container.exact = [*container.items[1 - MAX_TRACKED_ITEMS :], value], False


@FUNCTION_HANDLERS("range arange linspace logspace xrange trange")
def _handle_range(call: SymbolicCall) -> Value:
    if call.name == "arange" and len(call.args) == 1 and not is_constant(call.args[0]):
        return make_source_table(is_data=False)  # row indices
    has_unit_step = call.name.endswith("range") and len(call.args) < 3
    return OpaqueValue(frozenset([ValueTag.UNIT_STEP] * has_unit_step), is_number=True)


@FUNCTION_HANDLERS("len")
def _handle_len(call: SymbolicCall) -> Value:
    return OpaqueValue(is_number=True)


@FUNCTION_HANDLERS("list tuple set sorted reversed tqdm tqdm_notebook iter")
def _handle_list(call: SymbolicCall) -> Value:
    iterable = call.get_argument(0, default=SequenceValue([]))
    if isinstance(iterable, TableValue):
        return iterable.copy_with() if call.name != "set" else OpaqueValue()
    if (
        call.name == "sorted"
        and call.keywords
        and filter_events(ScoreEvent, provenance := collect_provenance(iterable))
    ):
        return OpaqueValue(provenance | {ValueTag.RANKED})
    return get_iteration_values(iterable) if isinstance(iterable, DictValue) else copy_value(iterable)


@FUNCTION_HANDLERS("next")
def _handle_next(call: SymbolicCall) -> Value:
    return get_iteration_values(call.get_argument(0)).items[0]


@FUNCTION_HANDLERS("dict OrderedDict defaultdict")
def _handle_dict(call: SymbolicCall) -> Value:
    first_argument = call.get_argument(0)
    if isinstance(first_argument, TableValue | OpaqueValue | SequenceValue):
        return OpaqueValue(collect_provenance(first_argument))
    return DictValue(
        (first_argument.entries if isinstance(first_argument, DictValue) else {}) | call.keywords
    )


@FUNCTION_HANDLERS("enumerate")
def _handle_enumerate(call: SymbolicCall) -> Value:
    sequence = get_iteration_values(call.get_argument(0))
    indices = (
        range(len(sequence.items))
        if sequence.exact
        else [OpaqueValue(_LOOP_VARIABLE_TAGS, is_number=True)] * len(sequence.items)
    )
    return SequenceValue(
        [SequenceValue([*pair]) for pair in zip(indices, sequence.items, strict=True)], sequence.exact
    )


@FUNCTION_HANDLERS("zip product")
def _handle_zip(call: SymbolicCall) -> Value:
    sequences = [
        value if isinstance(value, SequenceValue) and value.items else get_iteration_values(value)
        for value in call.args
    ]
    if call.name == "product":
        sequences = [get_iteration_values(value) for value in call.args]
    count = min(max((len(sequence.items) for sequence in sequences), default=0), _MAX_UNROLLED_ITERATIONS)
    tuples = [
        SequenceValue([sequence.items[index % len(sequence.items)] for sequence in sequences])
        for index in range(count)
    ]
    return SequenceValue([*tuples], all(sequence.exact for sequence in sequences))


@FUNCTION_HANDLERS("map")
def _handle_map(call: SymbolicCall) -> Value:
    sequence = get_iteration_values(call.get_argument(1))
    return SequenceValue(
        [call.state.invoke(call.get_argument(0), value) for value in sequence.items], sequence.exact
    )
