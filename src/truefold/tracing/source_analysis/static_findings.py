"""Find leaks in code that cannot be intercepted, such as NumPy arithmetic.

The static checker analyzes the source, pruned to the code that ran, and the trace must confirm each leak.
"""

import ast
import linecache
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from truefold.checker.events import (
    BestScoreEvent,
    Event,
    EventTrace,
    FitEvent,
    PredictEvent,
    PreprocessingEvent,
    ResampleEvent,
    ScoreEvent,
    SelectionEvent,
    SelectionMethod,
    TargetLeakEvent,
    WindowEvent,
)
from truefold.checker.interpreter.interpreter import analyze_program
from truefold.checker.interpreter.source import SourceCell
from truefold.checker.leaks import CodeFinding, Leak, apply_leak_rules
from truefold.tracing.lineage.fingerprints import TableFingerprint
from truefold.tracing.lineage.heuristics import has_train_test_duplicates
from truefold.tracing.source_analysis.syntax import (
    collect_names,
    contains_line,
    evaluate_safe_expression,
    get_callee_name,
    list_bound_names,
    parse_source_or_empty,
)
from truefold.tracing.state import TraceState

FindingWithLeak = tuple[CodeFinding, Leak]


def prune_unexecuted_code(
    trees: list[ast.Module],
    executed_lines: list[set[int]],
    namespace: Mapping[str, Any],
    default_condition: bool,
) -> bool:
    """Remove unexecuted code from `trees` in place. Return whether a branch needed `default_condition`."""
    rewriter = _BranchPruner(
        Counter(name for tree in trees for name in list_bound_names(tree)), namespace, default_condition
    )
    unreached: list[ast.FunctionDef] = []
    for tree, rewriter.executed_lines in zip(trees, executed_lines, strict=True):
        rewriter.scope = [*tree.body]
        ast.fix_missing_locations(rewriter.visit(tree))
        unreached += (
            statement
            for statement in tree.body
            if isinstance(statement, ast.FunctionDef) and not rewriter.has_executed([statement])
        )
    # A function with no traced call is kept only if reachable code calls it or passes it to a call.
    reachable: Sequence[ast.stmt] = [
        statement for tree in trees for statement in tree.body if statement not in unreached
    ]
    while reachable:
        called_names = collect_names(
            *(child for node in reachable for child in ast.walk(node) if isinstance(child, ast.Call))
        )
        reachable = [statement for statement in unreached if statement.name in called_names]
        unreached = [statement for statement in unreached if statement.name not in called_names]
    for tree in trees:
        tree.body = [statement for statement in tree.body if statement not in unreached]
    return rewriter.has_used_default


class _BranchPruner(ast.NodeTransformer):
    """Replaces each conditional with the branch that ran, as far as `executed_lines` shows it."""

    def __init__(
        self, binding_counts: Counter[str], namespace: Mapping[str, Any], default_condition: bool
    ) -> None:
        self.executed_lines: set[int] = set()
        self.has_used_default = False
        self._binding_counts = binding_counts
        self._namespace = namespace
        self._default_condition = default_condition
        self._traced_functions: set[str] = set()  # Functions that contain a traced call.
        self.scope: Sequence[ast.stmt] = []

    def has_executed(self, block: Sequence[ast.stmt | ast.expr], after_line: int = 0) -> bool:
        return any(
            line > after_line and contains_line(node, line) for node in block for line in self.executed_lines
        )

    def visit_If(self, node: ast.If) -> Any:
        executed_branches = [
            block
            for block in ("body", "orelse")
            if self.has_executed(getattr(node, block), node.test.end_lineno or 0)
        ]
        last_statement = node.body[-1]
        self.generic_visit(node)
        if len(executed_branches) == 2:
            return node
        if not executed_branches and self._is_skipped_guard_clause(last_statement):
            executed_branches = ["orelse"]
        if executed_branches:
            (branch,) = executed_branches
        else:
            branch = "body" if self._evaluate_condition(node.test) else "orelse"
        return [ast.copy_location(ast.Expr(node.test), node.test), *getattr(node, branch)]

    def _is_skipped_guard_clause(self, last_statement: ast.stmt) -> bool:
        is_exit = (
            isinstance(last_statement, ast.Return | ast.Continue | ast.Break)
            or get_callee_name(getattr(last_statement, "value", last_statement)) == "exit"
        )
        return isinstance(last_statement, ast.Raise) or (
            is_exit and self.has_executed(self.scope, last_statement.lineno)
        )

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        if self.has_executed([node]):
            self._traced_functions.add(node.name)
        outer_scope, self.scope = self.scope, [node]
        self.generic_visit(node)
        self.scope = outer_scope
        return node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        return node.body if self._evaluate_condition(node.test) else node.orelse

    def visit_Try(self, node: ast.Try) -> Any:
        keeps_try_block = not node.handlers or self.has_executed([*node.body, *node.orelse])
        self.generic_visit(node)
        return (
            node
            if keeps_try_block or self._evaluate_condition(None)
            else [*node.handlers[0].body, *node.finalbody]
        )

    def visit_Match(self, node: ast.Match) -> Any:
        executed_cases = [case for case in node.cases if self.has_executed(case.body)]
        self.generic_visit(node)
        if len(executed_cases) == 1:
            return executed_cases[0].body
        return node if self._evaluate_condition(None) else []

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        """Remove a user-defined estimator with no traced call inside, since hooks record its fits."""
        is_estimator = any(getattr(member, "name", "") == "fit" for member in node.body)
        return [] if is_estimator and not self.has_executed([node]) else self.generic_visit(node)

    def _evaluate_condition(self, test: ast.expr | None) -> bool:
        """Return the value of `test` if its names are bound only once, or else the default condition."""
        if test and all(self._binding_counts[name] <= 1 for name in collect_names(test)):
            value = evaluate_safe_expression(test, self._namespace)
            if isinstance(value, int | str | None):
                return bool(value)
        self.has_used_default = True
        return self._default_condition

    def visit_Call(self, node: ast.Call) -> Any:
        if getattr(node.func, "id", "") in self._traced_functions and not self.has_executed([node]):
            return ast.Constant(None)  # This call ran outside the trace, or not at all.
        return self.generic_visit(node)


def find_static_leaks(state: TraceState, trace: EventTrace) -> list[FindingWithLeak]:
    """Return the leaks from static analysis that `trace` confirms but does not contain.

    A selection that only static analysis finds is added to `trace` instead, so that the rules are applied to
    its traced rows.
    """
    scores: dict[tuple, list[ScoreEvent]] = {}
    for score in trace.get_events(ScoreEvent):
        scores.setdefault(score.location[:3], []).append(score)
    traced_events = {
        (type(event), event.location[:3]) for event in (*state.events, *trace.get_events(SelectionEvent))
    }
    known_leaks = [
        leak for _, leak in apply_leak_rules(trace) if leak.start not in state.recording.call_by_event
    ]
    confirmed = []
    for finding, leak, is_certain in (
        static_leak
        for path in sorted({key[0] for key in scores})
        for static_leak in _analyze_source(state, path)
    ):
        source, sink = leak.start, leak.end
        if (type(source), source.location[:3]) in traced_events or _is_covered_by_hooks(state, source):
            continue
        if isinstance(sink, BestScoreEvent):
            if is_certain:
                _add_best_score_event(state, trace, sink)
            continue
        matching_scores = [
            score for score in scores.get(sink.location[:3], ()) if score.is_held_out == sink.is_held_out
        ]
        if any(
            known_leak.end in matching_scores and _has_same_source_type(known_leak, source)
            for known_leak in known_leaks
        ):
            continue
        if isinstance(source, ResampleEvent):
            matching_scores = [
                score for score in matching_scores[-3:] if _has_duplicate_rows(state, trace, score)
            ]
            finding = replace(finding, message=finding.message.replace(source.name, "This line", 1))
            leak = replace(leak, start=replace(source, name="the row duplication"))
        if matching_scores and not is_certain:
            state.record_untraced_code(
                source.location,
                f"The trace cannot tell which branch ran. One branch has a {finding.code} leak.",
            )
        elif matching_scores and isinstance(source, SelectionEvent):
            selected_fits = {selection.fit.location for selection in trace.get_events(SelectionEvent)}
            if (
                source.method is SelectionMethod.BEST_SCORE
                and matching_scores[-1].fit.location not in selected_fits
            ):
                trace.add_event(
                    replace(source, rows=matching_scores[-1].data.rows, fit=matching_scores[-1].fit)
                )
        elif matching_scores:
            confirmed.append((finding, leak := replace(leak, end=matching_scores[0])))
            if isinstance(source, ResampleEvent):
                known_leaks.append(leak)
    return confirmed


def _is_covered_by_hooks(state: TraceState, source: Event) -> bool:
    """Return whether runtime hooks detect events like `source`, so that the static event is redundant.

    Hooks cover estimators, pandas window operations and exact copies of the target.
    """
    if isinstance(source, WindowEvent):
        return any(state.locations.resolve(line)[:3] == source.location[:3] for line in state.executed_lines)
    if isinstance(source, TargetLeakEvent):
        return source.name == source.target
    is_estimator_class = source.name[0].isupper()  # `name` is the identifier in the user's source.
    return isinstance(source, FitEvent) or (
        isinstance(source, PreprocessingEvent | ResampleEvent) and is_estimator_class
    )


def _add_best_score_event(state: TraceState, trace: EventTrace, report: BestScoreEvent) -> None:
    """Add `report` to `trace` if it reads a test score from the `cv_results_` of a traced search."""
    call_by_event = state.recording.call_by_event
    searches = [
        selection
        for selection in trace.get_events(SelectionEvent)
        if selection.location[:3] == report.selection.location[:3] and selection in call_by_event
    ]
    if searches and report.name == "cv_results_" and not re.search("train_score|_time", report.location.code):
        call_by_event[trace.add_event(replace(report, selection=searches[-1]))] = call_by_event[searches[-1]]


def _has_same_source_type(traced_leak: Leak, static_event: Event) -> bool:
    """Return whether `traced_leak.start` and `static_event` have the same type and `supervised` flag.

    If so, they may be one step that the value heuristics attributed to a different line.
    """
    return type(traced_leak.start) is type(static_event) and (
        getattr(traced_leak.start, "supervised", False) == getattr(static_event, "supervised", False)
    )


def _analyze_source(state: TraceState, path: str) -> Iterator[tuple[CodeFinding, Leak, bool]]:
    """Yield (finding, leak, is_certain) for each leak that static analysis finds in `path`.

    `is_certain` is True if the leak is found with unresolved conditions assumed both True and False.
    """
    files = state.locations.list_cells(path)
    texts = ["".join(linecache.getlines(file)) for _, file in files]
    lines = [{line.lineno for line in state.executed_lines if line.file == file} for _, file in files]
    namespace = next((state.namespaces[file] for _, file in files if file in state.namespaces), {})
    analyses = []
    for default_condition in True, False:
        trees = list(map(parse_source_or_empty, texts))
        has_used_default = prune_unexecuted_code(trees, lines, namespace, default_condition)
        cells = [
            SourceCell(display_name[1], text.split("\n"), tree)
            for (display_name, _), text, tree in zip(files, texts, trees, strict=True)
        ]
        leaks = apply_leak_rules(analyze_program(path, cells))
        analyses.append({(finding.code, leak.start.location): (finding, leak) for finding, leak in leaks})
        if not has_used_default:
            break
    for key, (finding, leak) in (analyses[-1] | analyses[0]).items():
        yield finding, leak, key in analyses[0] and key in analyses[-1]


def _has_duplicate_rows(state: TraceState, trace: EventTrace, score: ScoreEvent) -> bool:
    """Return whether the test rows of `score` have exact or near duplicates among its training rows."""
    call_by_event = state.recording.call_by_event
    predict_event: Event = next(
        (
            event
            for event in trace.get_events(PredictEvent)
            if event.fit is score.fit and event.data == score.data
        ),
        score,
    )
    fit_call, score_call = call_by_event.get(score.fit), call_by_event.get(predict_event)
    if not (
        fit_call
        and score_call
        and (train := fit_call.fingerprint_ref())
        and (test := score_call.fingerprint_ref())
    ):
        return False
    if fit_call is score_call and fit_call.splits:
        train, test = (TableFingerprint(test.cells[side]) for side in fit_call.splits[0])
    return has_train_test_duplicates(train, test)
