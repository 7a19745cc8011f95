"""The interpreter's state, abstract calls, and the registries of library handlers."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from truefold.checker.events import (
    EventT,
    EventTrace,
    FitEvent,
    PreprocessingEvent,
    ScoreEvent,
    SourceLocation,
    SplitEvent,
)
from truefold.checker.interpreter.source import SourceCell
from truefold.checker.interpreter.values import FunctionValue, ImportedName, MethodValue, Value, is_constant


class InterpreterState:
    """The trace so far, the current source position, and what handlers share between calls."""

    cell: SourceCell
    statement_location: SourceLocation
    invoke: Callable[..., Value]  # calls an abstract value with the given arguments

    def __init__(self, path: str) -> None:
        self.trace = EventTrace()
        self.path = path
        self.line = 1
        self.loop_depth = 0  # the number of enclosing loops that are not unrolled
        self.splits: dict[Hashable, SplitEvent] = {}
        self.scores: dict[Hashable, ScoreEvent] = {}
        self.repeated_scores: set[ScoreEvent] = set()  # scores that are computed in a loop
        self.printed_scores: set[ScoreEvent] = set()
        # The supervised statistics that the condition of the enclosing `if` depends on.
        self.condition_provenance: frozenset[PreprocessingEvent] = frozenset()
        self.has_plots = False
        self.compared_scores: set[ScoreEvent] = set()  # scores that were compared with others
        self.tuned_estimators: set[str] = set()  # the class names of estimators that were tuned
        # Callbacks that record a validation score. Each runs only if its fit has no other score.
        self.deferred_validations: list[tuple[FitEvent, Callable[[], object]]] = []
        self.files: dict[Value, Value] = {}  # the value written to or read from each path
        self.is_augmenting = False  # the current loop iteration has produced augmented rows

    @property
    def location(self) -> SourceLocation:
        lines = self.cell.lines
        code = lines[self.line - 1].strip() if self.line <= len(lines) else ""
        return SourceLocation(self.path, self.cell.number, self.line, code)

    @staticmethod
    def is_callable(value: Value) -> bool:
        return isinstance(value, FunctionValue | ImportedName | MethodValue)

    def record_skip(self, reason: str) -> None:
        if reason not in self.trace.skip_reasons:
            self.trace.skip_reasons.append(reason)

    def record_event(self, event_type: type[EventT], name: str, *args: Any, **kwargs: Any) -> EventT:
        return self.trace.add_event(event_type(self.location, name, *args, **kwargs))


@dataclass(slots=True)
class SymbolicCall:
    """A call with abstract arguments."""

    state: InterpreterState
    name: str
    args: list[Value]
    keywords: dict[str, Value]
    path: str = ""  # the dotted name of an imported function

    def get_argument(self, index: int | None, *names: str, default: Value = None) -> Value:
        """Return the positional argument at `index`, else the first keyword in `names`, else `default`."""
        if index is not None and index < len(self.args):
            return self.args[index]
        for name in names:
            if name in self.keywords:
                return self.keywords[name]
        return default

    def get_constant(self, index: int | None, *names: str, default: Value = None) -> Value:
        """Return the argument as `get_argument` does, or NotImplemented if it is not a constant."""
        value = self.get_argument(index, *names, default=default)
        return value if is_constant(value) else NotImplemented

    @property
    def values(self) -> list[Value]:
        return [*self.args, *self.keywords.values()]

    @property
    def is_across_columns(self) -> bool:
        return self.get_constant(None, "axis", "dim") in (1, -1, 2, "columns")


class HandlerRegistry(dict[str, Callable[..., Value]]):
    """Handlers by function name. Call it with space-separated names to get a registering decorator."""

    def __call__(self, names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
        def register_handler(handler: Callable[..., Value]) -> Callable[..., Value]:
            self.update(dict.fromkeys(names.split(), handler))
            return handler

        return register_handler


def parse_name_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


FUNCTION_HANDLERS = HandlerRegistry()  # (call)
TABLE_METHOD_HANDLERS = HandlerRegistry()  # (table, call)
INSTANCE_METHOD_HANDLERS = HandlerRegistry()  # (instance, call)
