"""Infer manual scoring and model selection from the source, since plain Python cannot be intercepted."""

import ast
import linecache
from collections.abc import Callable, Iterator

from truefold.checker.events import BestScoreEvent, Event, EventTrace, SelectionEvent, SelectionMethod
from truefold.tracing.locations import FrameLocation
from truefold.tracing.source_analysis.syntax import (
    collect_names,
    contains_line,
    get_callee_name,
    get_root_node,
    list_statements_from,
)
from truefold.tracing.state import CallStack, ScoreRecord, TraceState

MAX_FUNCTIONS = {"max", "argmax", "idxmax", "nanargmax"}
_MIN_FUNCTIONS = {"min", "argmin", "idxmin", "nanargmin"}
_AGGREGATE_FUNCTIONS = {"mean", "average", "median", "sum", "std"}
_COLLECTION_METHODS = {"append", "extend", "add", "insert", "update"}

TaintPredicate = Callable[[ast.AST], bool]  # Whether an expression contains the tracked value.


def build_trace(state: TraceState) -> EventTrace:
    """Return the recorded events, with the inferred manual scores and selections inserted in order."""
    derived_events: dict[Event, list[Event]] = {}
    scores_by_stack: dict[CallStack, list[ScoreRecord]] = {}
    for scored in state.scores:
        scores_by_stack.setdefault(scored.call_stack, []).append(scored)
    prediction_by_score: dict[Event, Event] = {}
    for predict_event, call_stack in state.unscored_predictions.items():
        if line := _find_comparison_line(call_stack, predict_event.name):
            score = state.make_score_event(
                state.locations.resolve(line),
                "a manually computed score",
                predict_event,
                is_cv=predict_event.name == "cross_val_predict",
            )
            derived_events[predict_event], prediction_by_score[score] = [score], predict_event
            if call := state.inferred_metric_calls.get(predict_event):
                state.recording.call_by_event[score] = call
            scores_by_stack.setdefault(call_stack, []).append(
                ScoreRecord(score, call.output if call else None, call_stack)
            )
    for call_stack, scores in scores_by_stack.items():
        test_scores = [scored for scored in scores if scored.event.is_held_out]
        if len(test_scores) > 1:
            last_score = test_scores[-1].event
            derived_events.setdefault(prediction_by_score.get(last_score, last_score), []).extend(
                _infer_selection_events(state, call_stack, test_scores)
            )
    trace = EventTrace()
    for event in state.events:
        for trace_event in (event, *derived_events.get(event, ())):
            trace.add_event(trace_event)
    return trace


def _infer_selection_events(
    state: TraceState, call_stack: CallStack, test_scores: list[ScoreRecord]
) -> list[Event]:
    """Return the events of selecting the best of `test_scores`, if the code after `call_stack` does so."""
    line_by_function: dict[str, FrameLocation] = {}
    for line, node, is_tainted in _iter_result_uses(call_stack):
        if isinstance(node, ast.Call) and is_tainted(node):
            line_by_function.setdefault(get_callee_name(node), line)
        elif isinstance(node, ast.If) and (function_name := _detect_running_best(node, is_tainted)):
            line_by_function.setdefault(function_name, line)
    max_functions = line_by_function.keys() & MAX_FUNCTIONS
    min_functions = line_by_function.keys() & _MIN_FUNCTIONS
    is_one_model = len({(scored.event.fit.name, scored.event.fit.params) for scored in test_scores}) == 1
    is_cv = test_scores[-1].event.is_cv
    # Both min and max, or either with a mean over splits, are summary statistics and not a selection.
    if bool(max_functions) == bool(min_functions) or (
        is_one_model and (is_cv or line_by_function.keys() & _AGGREGATE_FUNCTIONS)
    ):
        return []
    name = min(max_functions or min_functions)
    location = state.locations.resolve(line_by_function[name])
    best = (max if max_functions else min)(test_scores, key=lambda scored: scored.value or 0).event
    if not is_cv:
        return [SelectionEvent(location, name, SelectionMethod.BEST_SCORE, best.data.rows, best.fit)]
    rows = best.data.rows | best.fit.data.rows  # type: ignore[operator]
    selection = SelectionEvent(location, name, SelectionMethod.SEARCH, rows, best.fit)
    return [selection, BestScoreEvent(location, name, selection)]


def _detect_running_best(node: ast.If, is_tainted: TaintPredicate) -> str | None:
    """Return "max" or "min" if `node` has the form `if score > best: best = score`."""
    test = node.test
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Gt | ast.GtE | ast.Lt | ast.LtE)):
        return None
    assigned_names = {
        name
        for statement in node.body
        if isinstance(statement, ast.Assign)
        for name in collect_names(*statement.targets)
    }
    left, right = test.left, test.comparators[0]
    for score, best_so_far, is_left in (left, right, True), (right, left, False):
        if is_tainted(score) and collect_names(best_so_far) & assigned_names:
            return "max" if isinstance(test.ops[0], ast.Gt | ast.GtE) == is_left else "min"
    return None


def _find_comparison_line(call_stack: CallStack, method: str) -> FrameLocation | None:
    """Return the line that compares predictions with a non-constant, as in `(y == y_pred).mean()`."""
    for line, node, is_tainted in _iter_result_uses(call_stack, method):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            operands = node.left, node.comparators[0]
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
            operands = node.left, node.right
        else:
            continue
        if sum(map(is_tainted, operands)) == 1 and all(map(collect_names, operands)):
            return line
    return None


def _iter_result_uses(
    call_stack: CallStack, method: str = ""
) -> Iterator[tuple[FrameLocation, ast.AST, TaintPredicate]]:
    """Yield (location, node, is_tainted) for the syntax nodes after the innermost call of `call_stack`.

    `is_tainted` tests whether a node depends on the result of the call. If the function returns that result,
    the iteration continues in its caller.
    """
    for file, start_line in call_stack:
        tainted_names: set[str] = set()

        def is_tainted(
            node: ast.AST, tainted_names: set[str] = tainted_names, start_line: int = start_line
        ) -> bool:
            return any(
                child.id in tainted_names
                if isinstance(child, ast.Name)
                else isinstance(child, ast.Call) and contains_line(child, start_line)
                for child in ast.walk(node)
            )

        is_returned = False
        for statement in list_statements_from("".join(linecache.getlines(file)), start_line, method):
            line = FrameLocation(file, statement.lineno)
            if isinstance(statement, ast.If):
                yield line, statement, is_tainted
            if hasattr(statement, "body"):
                continue
            yield from ((line, node, is_tainted) for node in ast.walk(statement))
            is_returned |= isinstance(statement, ast.Return) and is_tainted(statement)
            _propagate_taint(statement, tainted_names, is_tainted)
        if not is_returned and not _has_lambda(file, start_line):
            return


def _propagate_taint(statement: ast.stmt, tainted_names: set[str], is_tainted: TaintPredicate) -> None:
    """Update `tainted_names` for an assignment, or for an insertion into a collection."""
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Assign) and value:
        if is_tainted(value):
            tainted_names |= {
                name for target in statement.targets for name in collect_names(get_root_node(target))
            }
        else:
            tainted_names -= {target.id for target in statement.targets if isinstance(target, ast.Name)}
    elif (
        isinstance(value, ast.Call)
        and get_callee_name(value) in _COLLECTION_METHODS
        and any(map(is_tainted, value.args))
    ):
        tainted_names |= collect_names(get_root_node(value.func))


def _has_lambda(file: str, start_line: int) -> bool:
    return "lambda" in linecache.getline(file, start_line)
