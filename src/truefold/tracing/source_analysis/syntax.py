"""AST helpers for the source of the traced program."""

import ast
import warnings
from argparse import Namespace
from collections.abc import Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from truefold.checker.loading import parse_source
from truefold.tracing.lineage.fingerprints import is_table

_SAFE_TYPES = bool, int, float, str, range, slice, type(None), dict, Namespace, SimpleNamespace


def get_callee_name(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def collect_names(*nodes: ast.AST) -> set[str]:
    return {child.id for node in nodes for child in ast.walk(node) if isinstance(child, ast.Name)}


def get_root_node(node: ast.AST) -> ast.AST:
    """Return the base of an attribute or subscript chain: `a` in `a.b[c]`."""
    return get_root_node(node.value) if isinstance(node, ast.Subscript | ast.Attribute) else node


def list_bound_names(node: ast.AST) -> list[str]:
    """Return a name once for each parameter and each assignment to it, its items or its attributes."""
    targets = (child for child in ast.walk(node) if isinstance(getattr(child, "ctx", None), ast.Store))
    parameters = [child.arg for child in ast.walk(node) if isinstance(child, ast.arg)]
    return [getattr(get_root_node(child), "id", "") for child in targets] + parameters


def evaluate_safe_expression(node: ast.expr, namespace: Mapping[str, Any]) -> Any:
    """Return the value of `node` if it only reads plain data, and otherwise `NotImplemented`."""
    values = {name: namespace.get(name, NotImplemented) for name in collect_names(node)}
    is_safe = all(type(value) in _SAFE_TYPES or is_table(value) for value in values.values())
    if not is_safe or any(isinstance(child, ast.Call | ast.NamedExpr) for child in ast.walk(node)):
        return NotImplemented
    try:
        return eval(compile(ast.Expression(node), "<truefold>", "eval"), values)
    except Exception:  # The program may never have evaluated this expression.
        return NotImplemented


def contains_line(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


@lru_cache(maxsize=256)
def list_statements_from(source: str, start_line: int, method: str = "") -> list[ast.stmt]:
    """Return the statements from `start_line` to the end of the enclosing function or file.

    If that line has several statements, start at the one that calls `method`.
    """
    scope = _parse_source_cached(source)
    for node in ast.walk(scope):
        if isinstance(node, ast.FunctionDef) and contains_line(node, start_line):
            scope = node
    statements, pending = [], list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        if not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.expr):
            pending += ast.iter_child_nodes(node)
            if isinstance(node, ast.stmt) and (node.end_lineno or 0) >= start_line:
                statements.append(node)
    statements.sort(key=lambda statement: (statement.lineno, statement.col_offset))
    start_indices = (
        index
        for index, statement in enumerate(statements)
        if contains_line(statement, start_line) and find_method_calls(method, statement)
    )
    return statements[next(start_indices, 0) :]


def find_method_calls(method: str, statement: ast.stmt) -> list[ast.AST]:
    nodes = ast.walk(statement) if method and not hasattr(statement, "body") else ()
    return [node for node in nodes if get_callee_name(node) == method]


@lru_cache(maxsize=16)
def _parse_source_cached(source: str) -> ast.AST:
    return parse_source_or_empty(source)


def parse_source_or_empty(source: str) -> ast.Module:
    """Parse `source` with warnings suppressed. Return an empty module if it has a syntax error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return parse_source(source)
    except SyntaxError:
        return ast.Module([], [])
