"""Map a formula such as `(y_pred == y).mean()` to the equivalent metric function, for the replay."""

import ast
import copy
import linecache
import re
from collections import ChainMap
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from sklearn import metrics

from truefold.tracing.lineage.fingerprints import compute_fingerprint, is_table
from truefold.tracing.recording import RecordedCall
from truefold.tracing.source_analysis.syntax import (
    collect_names,
    evaluate_safe_expression,
    find_method_calls,
    get_callee_name,
    list_bound_names,
    list_statements_from,
)
from truefold.tracing.state import InterceptedCall, TraceState

# E is the comparison or the difference, as `ast.unparse` writes it.
_MSE_PATTERN = r"(np\.mean\(\(E\) \*\* 2\)|(?<!\w)\(\(E\) \*\* 2\)\.mean\(\))"
_FRACTION_PATTERN = r"\bmean\(E\)|(?<!\w)\(E\)\.mean\(\)|(\bsum\(E\)|(?<!\w)\(E\)\.sum\(\)) / len\("
_FORMULAS = [
    (ast.Eq, _FRACTION_PATTERN, metrics.accuracy_score),
    (ast.NotEq, _FRACTION_PATTERN, metrics.zero_one_loss),
    (ast.Sub, rf"sqrt\({_MSE_PATTERN}\)|{_MSE_PATTERN} \*\* 0\.5", metrics.root_mean_squared_error),
    (ast.Sub, _MSE_PATTERN, metrics.mean_squared_error),
    (ast.Sub, r"\bmean\((np\.)?abs\(E\)\)|\babs\(E\)\.mean\(\)", metrics.mean_absolute_error),
]


def infer_metric_call(
    state: TraceState, invocation: InterceptedCall, predict_call: RecordedCall, output: Any
) -> RecordedCall | None:
    """Return a metric call equal to the formula that the program is about to apply to `output`, if any."""
    file, line = invocation.call_stack[0]
    formula = _find_metric_formula("".join(linecache.getlines(file)), line, invocation.name)
    if not formula or invocation.frame.f_code.co_filename != file:
        return None
    function = formula[0]
    y_true = evaluate_safe_expression(
        formula[1], ChainMap(invocation.frame.f_locals, invocation.frame.f_globals)
    )
    if not is_table(y_true) or np.shape(y_true) != np.shape(output) or np.ndim(y_true) != 1:
        return None
    if compute_fingerprint(y_true).key in {prediction.fingerprint.key for prediction in state.predictions}:
        return None  # The formula measures the agreement of two models.
    call = RecordedCall(
        function.__name__,
        invocation.location,
        function,
        predicted_by=predict_call,
        row_ids=predict_call.row_ids,
    )
    with suppress(ValueError, TypeError):  # The metric rejects these values.
        call.y = copy.copy(y_true)
        call.predictions = predict_call.output
        call.output = function(y_true, output)
        return call
    return None


@lru_cache(maxsize=256)
def _find_metric_formula(source: str, line: int, method: str) -> tuple[Any, ast.expr] | None:
    """Return (metric, y_true expression), unless an earlier statement may modify one of the operands."""
    statements = list_statements_from(source, line, method)
    if (
        not statements
        or len(predict_calls := find_method_calls(method, first_statement := statements[0])) != 1
    ):
        return None
    if not (isinstance(first_statement, ast.Assign) and first_statement.value is predict_calls[0]):
        return _match_formula(first_statement, ast.unparse(predict_calls[0]))
    modified_names = set[str]()
    for statement in statements[1:]:
        modified_names.update(list_bound_names(statement))
        if formula := _match_formula(statement, ast.unparse(first_statement.targets[0])):
            stale_predictions = modified_names & collect_names(first_statement.targets[0])
            stale_targets = {*modified_names, *list_bound_names(first_statement)} & collect_names(formula[1])
            is_stale = stale_predictions or stale_targets
            return None if is_stale else formula
        if isinstance(statement, ast.Expr) and get_callee_name(statement.value) != "print":
            modified_names |= collect_names(statement)  # The call may modify its arguments in place.
    return None


def _match_formula(statement: ast.stmt, prediction_source: str) -> tuple[Any, ast.expr] | None:
    for node in () if hasattr(statement, "body") else ast.walk(statement):
        if isinstance(node, ast.Compare | ast.BinOp):
            operator = node.ops[0] if isinstance(node, ast.Compare) else node.op
            operands = [operand for operand in ast.iter_child_nodes(node) if isinstance(operand, ast.expr)]
            other_operands = [operand for operand in operands if ast.unparse(operand) != prediction_source]
            for operator_type, pattern, function in _FORMULAS if len(other_operands) == 1 else ():
                if type(operator) is operator_type and re.search(
                    pattern, ast.unparse(statement).replace(ast.unparse(node), "E")
                ):
                    return function, other_operands[0]
    return None
