"""The interpreter's abstract values. Constants are represented by themselves."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from truefold.checker.events import FitEvent, PreprocessingEvent, SelectionEvent, SourceLocation
from truefold.checker.interpreter.rows import PartitionSide, SymbolicRows
from truefold.checker.interpreter.source import SourceCell

Value = Any
ProvenanceSet = frozenset[Any]  # events and ValueTags
EMPTY_PROVENANCE: ProvenanceSet = frozenset()
MAX_TRACKED_ITEMS = 200  # per container or provenance set; further items are not tracked individually
UNKNOWN_NAME = "?"
T = TypeVar("T")


class ValueTag(Enum):
    """A property of a value that propagates with its provenance."""

    LOOP_VARIANT = auto()  # differs between loop iterations
    UNIT_STEP = auto()  # increases by one in each iteration
    TUNED = auto()  # the result of a search
    TIME_ORDERED = auto()  # the rows are sorted by time
    IMPUTED = auto()  # missing values were replaced by a statistic
    THRESHOLDED = auto()  # boolean, from a comparison with a threshold
    WITH_REPLACEMENT = auto()  # integers that may repeat, and so duplicate rows when used as an index
    RANDOM = auto()
    RANKED = auto()  # sorted scores, so that the first is the best
    AUGMENTED = auto()


@dataclass(eq=False, slots=True)
class OpaqueValue:
    """A value without rows: a number, a statistic, a score, a list of column names."""

    provenance: ProvenanceSet = EMPTY_PROVENANCE
    is_number: bool = False
    is_negative: bool = False
    cached_table: "TableValue | None" = None


class ColumnLineage(NamedTuple):
    provenance: ProvenanceSet = EMPTY_PROVENANCE
    source_columns: frozenset[Any] = frozenset()  # the columns of the same row that it was computed from
    location: SourceLocation | None = None


class SchemaState(Enum):
    OPEN = auto()  # all loaded columns, except `dropped_columns`
    CLOSED = auto()  # only those in `columns`
    UNKNOWN = auto()


class TableMode(Enum):
    """The kind of pandas object that a table represents, which determines what its next method does."""

    VALUES = auto()
    GROUPED = auto()  # the result of `groupby`
    WINDOW = auto()  # the result of `rolling`
    ROW_INDEX = auto()  # `.index`
    INDEXER = auto()  # `.loc`, `.iloc` and the like


@dataclass(eq=False, slots=True)
class TableValue:
    """A mutable value with rows: a data frame, column, array, dataset or index."""

    rows: SymbolicRows
    provenance: ProvenanceSet = EMPTY_PROVENANCE  # shared by all columns
    columns: dict[Any, ColumnLineage] = field(default_factory=dict)  # replaced, never mutated
    schema: SchemaState = SchemaState.UNKNOWN
    dropped_columns: frozenset[Any] = frozenset()
    is_data: bool = True  # False for what an unknown function returned, which may be anything
    is_single_row: bool = False  # represents one arbitrary row, as in a loop over rows
    # The remaining fields describe this object only, and `copy_with` resets them.
    mask: tuple[PartitionSide, ...] = ()
    view_of: "tuple[TableValue, Value] | None" = None
    mode: TableMode = TableMode.VALUES
    cached_instance: "InstanceValue | None" = None

    def copy_with(self, **changes: Any) -> "TableValue":
        table = TableValue(
            self.rows,
            self.provenance,
            self.columns,
            self.schema,
            self.dropped_columns,
            self.is_data,
            self.is_single_row,
        )
        for name, value in changes.items():
            setattr(table, name, value)
        return table

    def copy_with_provenance(self, *additions: Any) -> "TableValue":
        return self.copy_with(provenance=extend_provenance(self.provenance, additions))

    @property
    def full_provenance(self) -> ProvenanceSet:
        if not self.columns:
            return self.provenance
        return self.provenance.union(*(column.provenance for column in self.columns.values()))

    @property
    def is_column(self) -> bool:
        return self.schema is SchemaState.CLOSED and len(self.columns) == 1


@dataclass(eq=False, slots=True)
class SequenceValue:
    """A list, tuple or set. Unless it is `exact`, each item represents any number of similar items."""

    items: list[Value]
    exact: bool = True
    cached_table: TableValue | None = None


@dataclass(eq=False, slots=True)
class DictValue:
    """A dictionary. Keys that are not constants are compared by identity."""

    entries: dict[Value, Value]
    cached_table: TableValue | None = None


@dataclass(frozen=True, slots=True)
class ImportedName:
    """A module or module member, identified by its dotted `path`."""

    path: str

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


@dataclass(eq=False, slots=True)
class LexicalScope:
    names: dict[str, Value]
    parent: "LexicalScope | None" = None
    nonlocal_names: frozenset[str] = frozenset()  # declared global or nonlocal


@dataclass(eq=False, slots=True)
class FunctionValue:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: LexicalScope
    cell: SourceCell
    defaults: dict[str, Value]
    is_static: bool = False
    was_called: bool = False


@dataclass(eq=False, slots=True)
class ClassValue:
    name: str
    members: dict[str, Value]


@dataclass(eq=False, slots=True)
class InstanceValue:
    """An instance of any class. Its usage determines whether it is a model, transformer or splitter."""

    name: str
    arguments: list[Value] = field(default_factory=list)
    attributes: dict[str, Value] = field(default_factory=dict)
    user_class: ClassValue | None = None
    preprocessing: PreprocessingEvent | None = None
    fit: FitEvent | None = None
    selection: SelectionEvent | None = None
    cached_table: TableValue | None = None


@dataclass(frozen=True, slots=True, eq=False)
class MethodValue:
    owner: Value
    name: str


@dataclass(frozen=True, slots=True, eq=False)
class SliceValue:
    start: Value
    stop: Value


def is_constant(value: Value) -> bool:
    return value is None or isinstance(value, str | int | float | bytes)


def copy_value(value: Value) -> Value:
    if isinstance(value, InstanceValue):
        return replace(value, arguments=list(value.arguments), attributes=dict(value.attributes))
    if isinstance(value, SequenceValue):
        return SequenceValue(list(value.items), value.exact)
    return DictValue(dict(value.entries)) if isinstance(value, DictValue) else value


def iter_leaves(value: Value) -> Iterator[Value]:
    """Yield the values inside nested containers. The iteration limit also terminates cycles."""
    stack = [value]
    for _ in range(2 * MAX_TRACKED_ITEMS):
        if not stack:
            return
        current = stack.pop()
        if isinstance(current, SequenceValue):
            stack += reversed(current.items)
        elif isinstance(current, DictValue):
            stack += reversed(current.entries.values())
        else:
            yield current


def collect_provenance(*values: Value) -> ProvenanceSet:
    provenance = EMPTY_PROVENANCE
    for value in values:
        for leaf in iter_leaves(value) if isinstance(value, SequenceValue | DictValue) else (value,):
            if isinstance(leaf, TableValue):
                provenance |= leaf.full_provenance
            elif isinstance(leaf, OpaqueValue):
                provenance |= leaf.provenance
            elif isinstance(leaf, SliceValue):
                provenance |= collect_provenance(leaf.start, leaf.stop)
    return provenance


def extend_provenance(provenance: ProvenanceSet, additions: Iterable[Any]) -> ProvenanceSet:
    """Return `provenance` with `additions`, up to a size limit that keeps the running time linear.

    Preprocessing events are dropped first, because the earlier ones are enough to report a leak.
    """
    if len(provenance) >= MAX_TRACKED_ITEMS:
        additions = (
            [event for event in additions if not isinstance(event, PreprocessingEvent)]
            if len(provenance) < 2 * MAX_TRACKED_ITEMS
            else ()
        )
    return provenance.union(additions)


def filter_events(event_type: type[T], provenance: Iterable[Any]) -> list[T]:
    return [event for event in provenance if isinstance(event, event_type)]


def has_event(provenance: ProvenanceSet, *event_types: type) -> bool:
    return any(isinstance(event, event_types) for event in provenance)


def exclude_events(provenance: ProvenanceSet, *event_types: type) -> ProvenanceSet:
    return frozenset(event for event in provenance if not isinstance(event, event_types))
