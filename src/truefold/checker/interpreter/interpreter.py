"""Interpret a whole program, including calls to its own functions and classes."""

import ast
import re
from functools import reduce

from truefold.checker.events import EventTrace, ScoreEvent
from truefold.checker.interpreter.calls import (
    apply_name_heuristics,
    call_function,
    call_instance,
    call_method,
)
from truefold.checker.interpreter.source import SourceCell
from truefold.checker.interpreter.state import (
    INSTANCE_METHOD_HANDLERS,
    InterpreterState,
    SymbolicCall,
    parse_name_set,
)
from truefold.checker.interpreter.statements import StatementInterpreter
from truefold.checker.interpreter.tables import (
    find_tables,
    make_source_table,
    merge_branch_values,
    to_table_value,
)
from truefold.checker.interpreter.values import (
    MAX_TRACKED_ITEMS,
    ClassValue,
    DictValue,
    FunctionValue,
    ImportedName,
    InstanceValue,
    LexicalScope,
    MethodValue,
    SequenceValue,
    TableValue,
    Value,
    collect_provenance,
    filter_events,
)

_NODE_BUDGET_PER_CHARACTER = 4  # a single pass uses about 0.1 nodes per character
_MIN_NODE_BUDGET = 50_000
_MAX_CALL_DEPTH = 12
# The arguments of these plotting functions are skipped: a maximum score there is not model selection.
_AXIS_FUNCTION_PATTERN = re.compile("(set_)?[xy](lim|ticks)|[hv]lines")
_OUTPUT_FUNCTION_PATTERN = re.compile("print|display|^log|^info$|^write|^to_csv$")
_MODEL_METHODS = parse_name_set("fit train predict predict_proba score")


def analyze_program(path: str, cells: list[SourceCell]) -> EventTrace:
    """Return the event trace of the program in `cells`, without running it."""
    state = InterpreterState(path)
    character_count = sum(len(line) for cell in cells for line in cell.lines)
    interpreter = _ProgramInterpreter(
        state, max(_MIN_NODE_BUDGET, _NODE_BUDGET_PER_CHARACTER * character_count)
    )
    for cell in cells:
        state.cell = cell
        for statement in cell.tree.body:
            state.line = statement.lineno
            state.statement_location = state.location
            value = interpreter.visit(statement)  # a notebook displays the value of an expression
            state.printed_scores.update(filter_events(ScoreEvent, collect_provenance(value)))
    if cells and cells[0].number is None:
        interpreter.run_uncalled_functions()
        if state.has_plots:
            state.trace.plot_only_scores = {*state.trace.get_events(ScoreEvent)} - state.printed_scores
    scored_fits = {score.fit for score in state.trace.get_events(ScoreEvent)}
    for fit, record_validation in state.deferred_validations:
        if fit not in scored_fits:
            record_validation()
    if interpreter.node_budget < 0:
        state.record_skip("It has too many loops and calls to analyse fully: some were analysed only once.")
    return state.trace


class _ProgramInterpreter(StatementInterpreter):
    def __init__(self, state: InterpreterState, node_budget: int) -> None:
        super().__init__(state, node_budget)
        self.scope.names["__name__"] = "__main__"
        self.return_values = []
        self._call_stack: list[FunctionValue] = []
        self._definitions: list[tuple[FunctionValue, ClassValue | None]] = []
        state.invoke = lambda function, *args: self._dispatch_call(
            function, SymbolicCall(state, "", list(args), {})
        )

    def run_uncalled_functions(self) -> None:
        """Interpret the functions and methods that the module defines but never calls.

        Functions are run in reverse order, because later ones tend to call earlier ones.
        """
        instances: dict[ClassValue, Value] = {}
        functions = [(function, None) for function, owner in reversed(self._definitions) if not owner]
        for function, owner in functions + [definition for definition in self._definitions if definition[1]]:
            if not function.was_called:
                if owner and owner not in instances:
                    instances[owner] = InstanceValue(owner.name, user_class=owner)
                args = [instances[owner]] if owner and not function.is_static else []
                self._run_function(function, SymbolicCall(self.state, "", args, {}))

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        function = self.visit_Lambda(node)
        function.is_static = any(
            getattr(decorator, "id", "") == "staticmethod" for decorator in node.decorator_list
        )
        self.bind_name(node.name, function)
        if not self.scope.parent:
            self._definitions.append((function, None))

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef) -> FunctionValue:
        signature = node.args
        positional = zip(
            reversed(signature.posonlyargs + signature.args), reversed(signature.defaults), strict=False
        )
        keyword_only = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
        defaults = {
            name.arg: self.visit(default) for name, default in (*positional, *keyword_only) if default
        }
        return FunctionValue(node, self.scope, self.state.cell, defaults)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        class_value = ClassValue(node.name, {})
        for base in reversed([self.visit(base_node) for base_node in node.bases]):
            if isinstance(base, ClassValue) and len(class_value.members) < MAX_TRACKED_ITEMS:
                class_value.members |= base.members
        enclosing, self.scope = self.scope, LexicalScope({}, self.scope)
        self.run_block(node.body)
        namespace, self.scope = self.scope.names, enclosing
        for member in namespace.values():
            if isinstance(member, FunctionValue) and member.scope.names is namespace:
                member.scope = enclosing
                self._definitions.append((member, class_value))
        class_value.members |= namespace
        self.bind_name(node.name, class_value)

    def visit_Call(self, node: ast.Call) -> Value:
        callee_node = node.func
        callee: Value
        if isinstance(callee_node, ast.Attribute):
            owner = self.visit(callee_node.value)
            callee = (
                ImportedName(f"{owner.path}.{callee_node.attr}")
                if isinstance(owner, ImportedName)
                else MethodValue(owner, callee_node.attr)
            )
        elif isinstance(callee_node, ast.Name) and not self.find_scope(callee_node.id):
            callee = callee_node.id
        else:
            callee = self.visit(callee_node)
        callee_name = getattr(callee_node, "attr", "") or getattr(callee_node, "id", "")
        self.state.has_plots |= callee_name in ("plot", "show", "savefig")
        if _AXIS_FUNCTION_PATTERN.fullmatch(callee_name):
            return None
        call = SymbolicCall(self.state, "", self.expand_starred_nodes(node.args), {})
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            if keyword.arg:
                call.keywords[keyword.arg] = value
            elif isinstance(value, DictValue):
                call.keywords |= {
                    name: entry for name, entry in value.entries.items() if isinstance(name, str)
                }
            else:
                call.keywords["**"] = value
        self.state.line = callee_node.end_lineno or node.lineno
        if _OUTPUT_FUNCTION_PATTERN.search(callee_name):
            self.state.printed_scores.update(filter_events(ScoreEvent, collect_provenance(*call.values)))
        return self._dispatch_call(callee, call)

    def _dispatch_call(self, callee: Value, call: SymbolicCall) -> Value:
        if isinstance(callee, FunctionValue):
            call.name = getattr(callee.node, "name", "")
            return apply_name_heuristics(call, self._run_function(callee, call))
        if isinstance(callee, ImportedName):
            call.name, call.path = callee.name, callee.path
        elif isinstance(callee, str):  # built in, or never defined
            call.name = callee
        elif isinstance(callee, MethodValue):
            call.name = callee.name
            return self._dispatch_method(callee.owner, call)
        elif isinstance(callee, ClassValue):
            return self._create_instance(callee, call)
        elif isinstance(callee, InstanceValue):
            return call_instance(callee, call)
        elif isinstance(callee, TableValue) and callee.cached_instance:
            return call_instance(callee.cached_instance, call)
        return call_function(call)

    def _create_instance(self, user_class: ClassValue, call: SymbolicCall) -> Value:
        instance = InstanceValue(user_class.name, list(call.args), dict(call.keywords), user_class)
        if isinstance(initializer := user_class.members.get("__init__"), FunctionValue):
            self._run_function(
                initializer, SymbolicCall(self.state, "", [instance, *call.args], call.keywords)
            )
        if "__getitem__" in user_class.members and (tables := find_tables(DictValue(instance.attributes))):
            return to_table_value(DictValue(dict(enumerate(tables))))  # a PyTorch-style dataset
        return instance

    def _dispatch_method(self, owner: Value, call: SymbolicCall) -> Value:
        if isinstance(owner, ClassValue):
            return self._dispatch_call(owner.members.get(call.name), call)
        if not isinstance(owner, InstanceValue):
            return call_method(owner, call)
        members = owner.user_class.members if owner.user_class else {}
        attribute = owner.attributes.get(call.name)
        if isinstance(attribute, MethodValue) and attribute.owner is owner:
            call.name = attribute.name  # not resolved further, because it may refer to itself
        elif attribute is not None and call.name not in INSTANCE_METHOD_HANDLERS:
            return self._dispatch_call(attribute, call)
        if call.name == "fit_transform" and call.name not in members and "transform" in members:
            self._dispatch_method(owner, SymbolicCall(self.state, "fit", call.args, call.keywords))
            call = SymbolicCall(self.state, "transform", call.args[:1], {})
        method = members.get(call.name)
        # A model implemented from scratch is recognised by its method names, and its body is skipped.
        if not isinstance(method, FunctionValue) or (
            call.name in _MODEL_METHODS and _is_standalone_model(owner, call)
        ):
            return call_method(owner, call)
        args = call.args if method.is_static else [owner, *call.args]
        return self._run_function(method, SymbolicCall(self.state, call.name, args, call.keywords))

    def _run_function(self, function: FunctionValue, call: SymbolicCall) -> Value:
        function.was_called = True
        if len(self._call_stack) >= _MAX_CALL_DEPTH:
            self.state.record_skip(
                f"Calls that are nested more than {_MAX_CALL_DEPTH} deep were not analysed."
            )
        if self.node_budget < 0 or function in self._call_stack or len(self._call_stack) >= _MAX_CALL_DEPTH:
            return call_function(call)
        state, node = self.state, function.node
        caller_context = self.scope, self.return_values, state.cell, state.line
        self.scope, self.return_values, state.cell = (
            LexicalScope(_bind_arguments(function, call), function.scope),
            [],
            function.cell,
        )
        self._call_stack.append(function)
        if isinstance(node, ast.Lambda):
            self.return_values.append(self.visit(node.body))
        else:
            self.run_block(node.body)
        self._call_stack.pop()
        result = reduce(merge_branch_values, reversed(self.return_values)) if self.return_values else None
        self.scope, self.return_values, state.cell, state.line = caller_context
        return result


def _is_standalone_model(instance: InstanceValue, call: SymbolicCall) -> bool:
    """Return whether `instance` is a user-defined model that wraps no other object and is given data."""
    assert instance.user_class is not None
    is_wrapper = any(isinstance(attribute, InstanceValue) for attribute in instance.attributes.values())
    return "predict" in instance.user_class.members and not is_wrapper and bool(find_tables(*call.values))


def _bind_arguments(function: FunctionValue, call: SymbolicCall) -> dict[str, Value]:
    signature = function.node.args
    positional = [parameter.arg for parameter in signature.posonlyargs + signature.args]
    declared = [*positional, *(parameter.arg for parameter in signature.kwonlyargs)]
    bindings = function.defaults | dict(zip(positional, call.args, strict=False))
    bindings |= {name: value for name, value in call.keywords.items() if name in declared}
    bindings |= {name: make_source_table(is_data=False) for name in declared if name not in bindings}
    if signature.vararg:
        bindings[signature.vararg.arg] = SequenceValue(call.args[len(positional) :][:MAX_TRACKED_ITEMS])
    if signature.kwarg:
        bindings[signature.kwarg.arg] = DictValue(
            {name: value for name, value in call.keywords.items() if name not in declared}
        )
    return bindings
