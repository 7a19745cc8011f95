"""Abstract interpretation of Python statements.

All branches of an unknown condition are interpreted and merged. A loop is unrolled or interpreted once.
"""

import ast
from collections.abc import Iterable

from truefold.checker.events import PreprocessingEvent
from truefold.checker.interpreter import operators
from truefold.checker.interpreter.containers import extend_sequence, get_iteration_values
from truefold.checker.interpreter.expressions import ExpressionInterpreter
from truefold.checker.interpreter.tables import drop_columns, merge_branch_values, update_table_inplace
from truefold.checker.interpreter.values import (
    ImportedName,
    OpaqueValue,
    SequenceValue,
    TableValue,
    Value,
    collect_provenance,
    filter_events,
    is_constant,
)

_UNBOUND = object()
BLOCK_EXIT = object()  # returned by a statement after which the rest of its block is unreachable


class StatementInterpreter(ExpressionInterpreter):
    return_values: list[Value]
    _undo_log: "dict[str, Value] | None" = None  # the previous values of names that a branch binds
    _undo_log_scope: object = None

    def run_block(self, block: Iterable[ast.stmt]) -> object:
        for statement in block:
            if self.visit(statement) is BLOCK_EXIT:
                return BLOCK_EXIT
        return None

    def bind_name(self, name: str, value: Value) -> None:
        if self._undo_log is not None and self.scope is self._undo_log_scope:
            self._undo_log.setdefault(name, self.scope.names.get(name, _UNBOUND))
        super().bind_name(name, value)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign_target(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign_target(node.target, self.visit(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        current, operand = self.visit(node.target), self.visit(node.value)
        self.state.line = node.lineno
        if isinstance(current, SequenceValue) and isinstance(node.op, ast.Add):
            operand = operand if isinstance(operand, SequenceValue) else get_iteration_values(operand)
            return extend_sequence(self.state, current, operand.items, exact=operand.exact)
        result = operators.evaluate_binary_operation(self.state, node.op, current, operand)
        if (
            isinstance(current, TableValue)
            and current.is_data
            and isinstance(result, TableValue)
            and isinstance(node.target, ast.Name)
        ):
            return update_table_inplace(current, result, self.state.location)
        return self.assign_target(node.target, result)

    def visit_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript) and isinstance(
                table := self.visit(target.value), TableValue
            ):
                update_table_inplace(
                    table, drop_columns(table, self.visit(target.slice)), self.state.location
                )

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            package = alias.name.partition(".")[0]
            self.bind_name(alias.asname or package, ImportedName(alias.name if alias.asname else package))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            self.bind_name(alias.asname or alias.name, ImportedName(f"{node.module}.{alias.name}"))

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self.scope.nonlocal_names |= {*node.names}

    visit_Nonlocal = visit_Global

    def visit_If(self, node: ast.If) -> object:
        if is_constant(test := self.visit(node.test)):
            return self.run_block(node.body if test else node.orelse)
        outer_provenance = self.state.condition_provenance
        self.state.condition_provenance = frozenset(
            event for event in filter_events(PreprocessingEvent, collect_provenance(test)) if event.supervised
        )
        outcome = self._run_branches([node.body, node.orelse])
        self.state.condition_provenance = outer_provenance
        return outcome

    def visit_Match(self, node: ast.Match) -> object:
        self.visit(node.subject)
        return self._run_branches([*(case.body for case in node.cases), []])

    def _run_branches(self, blocks: list[list[ast.stmt]]) -> object:
        """Interpret each block from the same bindings, and merge the names that they assign."""
        names, outer_log = self.scope.names, (self._undo_log, self._undo_log_scope)
        outcomes = []
        for block in blocks:
            undo_log: dict[str, Value] = {}
            self._undo_log, self._undo_log_scope = undo_log, self.scope
            if self.run_block(block) is not BLOCK_EXIT:
                outcomes.append({name: names[name] for name in undo_log if name in names})
            for name, value in undo_log.items():
                if value is _UNBOUND:
                    names.pop(name, None)
                else:
                    names[name] = value
        self._undo_log, self._undo_log_scope = outer_log
        for name in dict.fromkeys(name for outcome in outcomes for name in outcome):
            changed = [outcome[name] for outcome in outcomes if name in outcome]
            unchanged = [names[name]] if name in names and len(changed) < len(outcomes) else []
            value = changed[0]
            for other in changed[1:] + unchanged:
                value = merge_branch_values(value, other)
            self.bind_name(name, value)
        return None if outcomes else BLOCK_EXIT

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        self.run_loop(node.target, self.visit(node.iter), lambda: self.run_block(node.body))
        self.run_block(node.orelse)

    visit_AsyncFor = visit_For

    def visit_While(self, node: ast.While) -> None:
        self.state.loop_depth += 1
        self.run_block(node.body)
        self.visit(node.test)
        self.state.loop_depth -= 1
        self.run_block(node.orelse)

    def visit_With(self, node: ast.With | ast.AsyncWith) -> object:
        for with_item in node.items:
            value = self.visit(with_item.context_expr)
            if with_item.optional_vars:
                self.assign_target(with_item.optional_vars, value)
        return self.run_block(node.body)

    visit_AsyncWith = visit_With

    def visit_Try(self, node: ast.Try | ast.TryStar) -> object:
        """Interpret only the path on which no exception is raised."""
        outcome = self.run_block([*node.body, *node.orelse])
        return self.run_block(node.finalbody) or outcome

    visit_TryStar = visit_Try

    def visit_Return(self, node: ast.Return) -> object:
        self.return_values.append(self.visit(node.value))
        return BLOCK_EXIT

    def visit_Yield(self, node: ast.Yield) -> Value:
        self.return_values.append(SequenceValue([self.visit(node.value)], exact=False))
        return OpaqueValue()

    def visit_Raise(self, node: ast.Raise | ast.Continue) -> object:
        return BLOCK_EXIT

    visit_Continue = visit_Raise
