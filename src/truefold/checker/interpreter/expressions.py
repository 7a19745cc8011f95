"""Abstract interpretation of Python expressions."""

import ast
from collections.abc import Callable
from typing import Any

from truefold.checker.events import ScoreEvent
from truefold.checker.interpreter import operators
from truefold.checker.interpreter.containers import extend_sequence, get_iteration_values, unpack_value
from truefold.checker.interpreter.indexing import invert_mask, take_unknown_rows
from truefold.checker.interpreter.state import InterpreterState, parse_name_set
from truefold.checker.interpreter.tables import make_source_table, merge_branch_values
from truefold.checker.interpreter.values import (
    MAX_TRACKED_ITEMS,
    DictValue,
    ImportedName,
    LexicalScope,
    OpaqueValue,
    SequenceValue,
    SliceValue,
    TableValue,
    Value,
    collect_provenance,
    filter_events,
    is_constant,
)

# Module aliases that code fragments often use without an import.
_IMPLICIT_MODULES = parse_name_set(
    "np pd pl plt sns tf keras torch nn sklearn metrics preprocessing model_selection xgb lgb sm"
)


class ExpressionInterpreter:
    """A visitor with one `visit_<node type>` method per expression. Subclasses add statements and calls."""

    def __init__(self, state: InterpreterState, node_budget: int) -> None:
        self.state = state
        # Nodes left to visit. Below zero, loops run once and user functions are not entered.
        self.node_budget = node_budget
        self.scope = LexicalScope({})
        self._visitors: dict[type, Callable[[Any], Value]] = {}

    def visit(self, node: ast.AST | None) -> Value:
        self.node_budget -= 1
        node_type = type(node)
        if node_type not in self._visitors:
            self._visitors[node_type] = getattr(self, f"visit_{node_type.__name__}", self._visit_children)
        return self._visitors[node_type](node)

    def _visit_children(self, node: ast.AST | None) -> Value:
        if node is None:
            return None
        values = [self.visit(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return OpaqueValue(collect_provenance(*values))

    def find_scope(self, name: str) -> LexicalScope | None:
        scope: LexicalScope | None = self.scope
        while scope and name not in scope.names:
            scope = scope.parent
        return scope

    def bind_name(self, name: str, value: Value) -> None:
        scope = self.scope
        while name in scope.nonlocal_names and scope.parent:
            scope = scope.parent
        scope.names[name] = value

    def assign_target(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.bind_name(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            for element_target, element in zip(
                target.elts, unpack_value(value, len(target.elts)), strict=True
            ):
                self.assign_target(element_target, element)
        elif isinstance(target, ast.Starred):
            self.assign_target(target.value, SequenceValue([value], exact=False))
        elif isinstance(target, ast.Attribute):
            owner = self.visit(target.value)
            self.state.line = target.lineno
            operators.set_attribute(self.state, owner, target.attr, value)
        elif isinstance(target, ast.Subscript):
            owner, key = self.visit(target.value), self.visit(target.slice)
            self.state.line = target.lineno
            operators.set_subscript(
                self.state, owner, key, value, is_tuple_key=isinstance(target.slice, ast.Tuple)
            )

    def visit_Constant(self, node: ast.Constant) -> Value:
        if node.value is ...:
            return SliceValue(None, None)
        return node.value if is_constant(node.value) else OpaqueValue()

    def visit_Name(self, node: ast.Name) -> Value:
        if scope := self.find_scope(node.id):
            return scope.names[node.id]
        if node.id in _IMPLICIT_MODULES or node.id in ("int", "float", "str", "len"):
            return ImportedName(node.id)
        global_scope = self.scope
        while global_scope.parent:
            global_scope = global_scope.parent
        return global_scope.names.setdefault(node.id, make_source_table(is_data=False))

    def visit_Attribute(self, node: ast.Attribute) -> Value:
        owner = self.visit(node.value)
        self.state.line = node.end_lineno or node.lineno
        return operators.get_attribute(self.state, owner, node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> Value:
        owner, key = self.visit(node.value), self.visit(node.slice)
        self.state.line = node.lineno
        return operators.get_subscript(self.state, owner, key, is_tuple_key=isinstance(node.slice, ast.Tuple))

    def visit_Slice(self, node: ast.Slice) -> Value:
        return SliceValue(self.visit(node.lower), self.visit(node.upper))

    def visit_List(self, node: ast.List | ast.Tuple | ast.Set) -> Value:
        items = self.expand_starred_nodes(node.elts)
        exact = len(items) <= MAX_TRACKED_ITEMS and not any(
            isinstance(element, ast.Starred) for element in node.elts
        )
        return SequenceValue(items[:MAX_TRACKED_ITEMS], exact)

    visit_Tuple = visit_Set = visit_List

    def expand_starred_nodes(self, nodes: list[ast.expr]) -> list[Value]:
        values = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.visit(node))
            elif isinstance(value := self.visit(node.value), SequenceValue):
                values += value.items
            else:
                values.append(value)
        return values

    def visit_Dict(self, node: ast.Dict) -> Value:
        entries = {}
        for key, value_node in zip(node.keys[:MAX_TRACKED_ITEMS], node.values, strict=False):
            value = self.visit(value_node)
            if key is not None:
                entries[self.visit(key)] = value
            elif isinstance(value, DictValue) and len(entries) < MAX_TRACKED_ITEMS:
                entries |= value.entries
        return DictValue(entries)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Value:
        parts = [
            self.visit(part.value if isinstance(part, ast.FormattedValue) else part) for part in node.values
        ]
        if all(isinstance(part, str) for part in parts):
            return "".join(parts)[:MAX_TRACKED_ITEMS]
        return OpaqueValue(frozenset(filter_events(ScoreEvent, collect_provenance(*parts))))

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        left, right = self.visit(node.left), self.visit(node.right)
        self.state.line = node.lineno
        return operators.evaluate_binary_operation(self.state, node.op, left, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Value:
        value = self.visit(node.operand)
        if isinstance(node.op, ast.Not):
            return not value if is_constant(value) else OpaqueValue()
        if isinstance(value, TableValue) and value.mask:
            return invert_mask(value)
        if not isinstance(node.op, ast.USub) or (isinstance(value, TableValue) and value.is_data):
            return value
        if isinstance(value, int | float):
            return -value
        return OpaqueValue(collect_provenance(value), is_number=True, is_negative=True)

    def visit_Compare(self, node: ast.Compare) -> Value:
        left, *comparators = [self.visit(operand) for operand in (node.left, *node.comparators)]
        self.state.line = node.lineno
        if isinstance(node.ops[0], ast.Gt | ast.GtE | ast.Lt | ast.LtE):
            operators.record_score_comparison(self.state, left, comparators[0])
        return (
            operators.evaluate_comparison(self.state, node.ops[0], left, comparators[0])
            if len(comparators) == 1
            else OpaqueValue()
        )

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        is_or = isinstance(node.op, ast.Or)
        values = [self.visit(operand) for operand in node.values]
        candidates = [operand for operand in values if not is_constant(operand) or bool(operand) == is_or]
        if any(is_constant(operand) for operand in candidates) and not is_or:
            return False
        return candidates[0] if candidates else values[-1]

    def visit_IfExp(self, node: ast.IfExp) -> Value:
        if is_constant(test := self.visit(node.test)):
            return self.visit(node.body if test else node.orelse)
        return merge_branch_values(self.visit(node.body), self.visit(node.orelse))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Value:
        value = self.visit(node.value)
        self.assign_target(node.target, value)
        return value

    def visit_Await(self, node: ast.Await | ast.Expr) -> Value:
        return self.visit(node.value)

    visit_Expr = visit_Await

    def run_loop(self, target: ast.expr, iterable: Value, body: Callable[[], object]) -> None:
        """Bind `target` and call `body` for each known or representative item of `iterable`."""
        sequence = get_iteration_values(iterable)
        is_open_ended = not sequence.exact
        self.state.loop_depth += is_open_ended
        for value in list(sequence.items):
            self.assign_target(target, value)
            body()
            if self.node_budget < 0:
                break
        self.state.loop_depth -= is_open_ended
        self.state.is_augmenting &= self.state.loop_depth > 0

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
        result, enclosing, loop_depth = SequenceValue([]), self.scope, self.state.loop_depth
        conditions: list[Value] = []

        def visit_clauses(clauses: list[ast.comprehension]) -> None:
            if clauses:
                self.run_loop(clauses[0].target, self.visit(clauses[0].iter), lambda: apply_filters(clauses))
            elif isinstance(node, ast.DictComp):
                extend_sequence(
                    self.state,
                    result,
                    [SequenceValue([self.visit(node.key), self.visit(node.value)])],
                    exact=True,
                )
            else:
                extend_sequence(self.state, result, [self.visit(node.elt)], exact=not conditions)

        def apply_filters(clauses: list[ast.comprehension]) -> None:
            tests = [self.visit(condition) for condition in clauses[0].ifs]
            conditions.extend(test for test in tests if not is_constant(test))
            if all(test for test in tests if is_constant(test)):
                visit_clauses(clauses[1:])

        self.scope = LexicalScope({}, enclosing)
        visit_clauses(node.generators)
        self.scope, self.state.loop_depth = enclosing, loop_depth
        if isinstance(node, ast.DictComp):
            return DictValue(dict(pair.items for pair in result.items if isinstance(pair, SequenceValue)))
        if conditions:
            result.items = [
                take_unknown_rows(element) if isinstance(element, TableValue) else element
                for element in result.items
            ]
        if filter_provenance := collect_provenance(
            *(test for test in conditions if isinstance(test, OpaqueValue))
        ):
            result.items.append(OpaqueValue(filter_provenance))
        return result

    visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_ListComp
