"""Find the graph of recorded steps that produced a table from raw columns, and compile it to steps."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

from truefold.tracing.recording import RecordedCall
from truefold.tracing.replay.column_usage import StepApplication, is_columnwise, is_derived_from
from truefold.tracing.replay.errors import ReplayUnsupportedError
from truefold.tracing.replay.row_alignment import HashedTable, RowHints, iter_row_alignments

_STABLE_OUTPUT_MODULES = ("sklearn.decomposition", "sklearn.discriminant_analysis", "sklearn.impute")


@dataclass(frozen=True, eq=False)
class InputNode:
    """Raw columns."""

    table: HashedTable


@dataclass(frozen=True, eq=False)
class TransformNode:
    """The output of `step` applied to `child`."""

    step: Any
    child: "GraphNode"
    fit_call: Any = None  # The recorded fit of `step`.


@dataclass(frozen=True, eq=False)
class ConcatNode:
    """The columns of `children`, side by side."""

    children: tuple["GraphNode", ...]


GraphNode = InputNode | TransformNode | ConcatNode


def iter_nodes(node: GraphNode) -> Iterator[GraphNode]:
    yield node
    if isinstance(node, TransformNode):
        yield from iter_nodes(node.child)
    elif isinstance(node, ConcatNode):
        for child in node.children:
            yield from iter_nodes(child)


def compile_graph(graph: GraphNode) -> tuple[list[Any], HashedTable]:
    """Return the scikit-learn steps that compute `graph`, and the table of raw columns that they take."""
    leaves = [node for node in iter_nodes(graph) if isinstance(node, InputNode)]
    if len(leaves) == 1:
        return _GraphCompiler({}).compile_steps(graph, []), leaves[0].table
    columns: dict[Any, tuple[int, pd.Series]] = {}
    labels: dict[GraphNode, list[Any]] = {}
    for leaf in leaves:
        for position, (label, key) in enumerate(
            zip(leaf.table.labels, leaf.table.hash_columns(), strict=True)
        ):
            while columns.setdefault(label, (key, leaf.table.get_column(position)))[0] != key:
                label = f"{label}_" if isinstance(label, str) else len(columns) + int(label) + 1
            labels.setdefault(leaf, []).append(label)
    order = [*columns] if any(isinstance(label, str) for label in columns) else sorted(columns)
    has_column_names = all(isinstance(label, str) for label in order)
    table = pd.DataFrame(
        {label if has_column_names else index: columns[label][1] for index, label in enumerate(order)}
    )
    return _GraphCompiler(labels, has_column_names).compile_steps(graph, order), HashedTable(table, order)


@dataclass(frozen=True)
class _GraphCompiler:
    """Converts a graph to steps. `labels` gives the raw column labels of each input node."""

    labels: dict[GraphNode, list[Any]]
    has_column_names: bool = False

    def compile_steps(self, node: GraphNode, input_labels: list[Any]) -> list[Any]:
        if isinstance(node, InputNode):
            return []
        if isinstance(node, TransformNode):
            return [*self.compile_steps(node.child, input_labels), node.step]
        *children, last = node.children
        used_labels = {label for child in children for label in self._list_input_labels(child)}
        has_remainder = isinstance(last, InputNode) and self._list_input_labels(last) == [
            label for label in input_labels if label not in used_labels
        ]
        branches: list[tuple[Any, Any]] = []
        for child in children if has_remainder else node.children:
            step, columns = self._compile_branch(child, input_labels)
            if branches and is_columnwise(step) and repr(step) == repr(branches[-1][0]):
                columns = branches.pop()[1] + columns
            branches.append((step, columns))
        if (
            len(branches) == 1
            and not has_remainder
            and is_columnwise(branches[0][0])
            and self._list_input_labels(node) == input_labels
        ):
            return [branches[0][0]]
        return [make_column_transformer(*branches, remainder="passthrough" if has_remainder else "drop")]

    def _compile_branch(self, branch: GraphNode, input_labels: list[Any]) -> tuple[Any, Any]:
        required_labels = self._list_input_labels(branch)
        steps = self.compile_steps(branch, required_labels)
        step = make_pipeline(*steps) if len(steps) > 1 else steps[0] if steps else "passthrough"
        columns = required_labels if self.has_column_names else [*map(input_labels.index, required_labels)]
        leaves = [node for node in iter_nodes(branch) if isinstance(node, InputNode)]
        is_text = steps and len(leaves) == 1 and leaves[0].table.data.ndim == 1
        return step, columns[0] if is_text else columns

    def _list_input_labels(self, root: GraphNode) -> list[Any]:
        return [*dict.fromkeys(label for node in iter_nodes(root) for label in self.labels.get(node, ()))]


class _ColumnBlock(NamedTuple):
    column_indices: list[int]  # In the table that is being resolved.
    node: GraphNode


@dataclass(frozen=True)
class ColumnResolver:
    """Finds the recorded steps that produced each column of a table, by comparing values."""

    applications: list[StepApplication]  # Those that may have affected the table, in execution order.
    confirmed_fits: Collection[RecordedCall]  # Fits in the table's provenance.
    candidate_fits: Collection[RecordedCall]  # Other fits, which count only if a column they changed matches.
    row_hints: RowHints
    split_call_index: int  # The output of a stateless step before this call is treated as raw data.

    def build_graph(self, table: HashedTable, start_index: int, end_index: float) -> GraphNode:
        """Return the graph that produces `table`, from the calls between `start_index` and `end_index`."""
        blocks = sorted(
            self._split_into_blocks(table, start_index, end_index),
            key=lambda block: min(block.column_indices),
        )
        return blocks[0].node if len(blocks) == 1 else ConcatNode(tuple(block.node for block in blocks))

    def _split_into_blocks(
        self, table: HashedTable, start_index: int, end_index: float
    ) -> list[_ColumnBlock]:
        """Partition the columns of `table` by the last step that produced them, if any."""
        blocks, remaining = [], [*range(table.width)]
        for application in reversed(self.applications):
            is_applicable = (
                remaining
                and application.step is not None
                and start_index < application.call_index < end_index
            )
            if is_applicable and (
                matched_block := self._match_block(table.take_columns(remaining), application, start_index)
            ):
                column_indices = [remaining[index] for index in matched_block.column_indices]
                blocks.append(_ColumnBlock(column_indices, matched_block.node))
                remaining = sorted({*remaining} - {*column_indices})
        if remaining:
            self._require_raw_columns(table.take_columns(remaining), start_index, end_index)
        # Unchanged columns keep their positions, because a forest's feature sampling depends on column order.
        starts = [min(block.column_indices) for block in blocks]
        segments = (
            [*segment]
            for _, segment in groupby(remaining, lambda index: sum(start < index for start in starts))
        )
        return [
            *blocks,
            *(_ColumnBlock(segment, InputNode(table.take_columns(segment))) for segment in segments),
        ]

    def _require_raw_columns(self, table: HashedTable, start_index: int, end_index: float) -> None:
        """Raise ReplayUnsupportedError if a column of `table` was derived manually from a step's output."""
        keys, input_keys = table.hash_columns(), set[int]()
        for application in self.applications:
            preserves_rows = len(application.output_table) == len(application.input_table)
            if application.call_index >= end_index or not preserves_rows:
                continue
            alignments = [
                *iter_row_alignments(
                    table, self.row_hints, application.call, application.input_table, application.output_table
                )
            ]
            input_keys.update(
                key for rows in alignments for key in application.input_table.hash_columns(rows)
            )
            new_columns = [index for index, key in enumerate(keys) if key not in input_keys]
            if not new_columns:
                return
            if application.call_index <= start_index or not (
                application.step is None or self._is_stateful_fit(application.fit_call)
            ):
                continue
            # A column that a step left unchanged carries no leak, unless the step selected it.
            outputs = (
                application.output_table
                if application.output_table.width < application.input_table.width
                else application.output_table.take_columns(sorted(application.changed_columns))
            )
            if outputs.width and any(
                is_derived_from(table.take_columns(new_columns), outputs.take_rows(rows))
                for rows in alignments
            ):
                if application.step is None:
                    raise ReplayUnsupportedError("another model's predictions are among the features")
                raise ReplayUnsupportedError(
                    f"the data was modified manually between {type(application.step).__name__} and the model"
                )

    def _match_block(
        self, table: HashedTable, application: StepApplication, start_index: int
    ) -> _ColumnBlock | None:
        """Return the columns of `table` that `application` produced, with their graph, or None."""
        rows, column_map = self._align_output(table, application)
        if application.fit_call in self.candidate_fits and not application.changed_columns & {*column_map}:
            return None
        output_columns, column_indices = [*column_map], [*column_map.values()]
        is_per_column = (
            is_columnwise(application.step)
            and application.output_table.width == application.input_table.width
        )
        is_subset = len(output_columns) < application.output_table.width
        can_select = self._is_stateful_fit(application.fit_call) and (
            is_per_column or _has_stable_columns(application.step)
        )
        if not output_columns or (is_subset and not can_select):
            return None
        inputs = application.input_table.take_rows(rows)
        if is_per_column:
            inputs = inputs.take_columns(output_columns)
        if inputs.width == len(column_indices) and not inputs.has_column_names:
            inputs = HashedTable(inputs.data, [table.labels[index] for index in column_indices])
        if is_per_column and inputs.data.ndim == 1:
            inputs = HashedTable(np.asarray(inputs.data)[:, None], inputs.labels)
        node: GraphNode = TransformNode(
            clone(application.step),
            self.build_graph(inputs, start_index, application.call_index),
            application.fit_call,
        )
        has_fitted_step = any(
            isinstance(descendant, TransformNode) and self._is_stateful_fit(descendant.fit_call)
            for descendant in iter_nodes(node)
        )
        if not has_fitted_step and application.call_index < self.split_call_index:
            return None
        if application.output_table.is_sparse and not table.is_sparse:
            node = TransformNode(preprocessing.FunctionTransformer(methodcaller("toarray")), node)
        if is_subset and not is_per_column:
            node = TransformNode(make_column_transformer(("passthrough", output_columns)), node)
        return _ColumnBlock(column_indices, node)

    def _is_stateful_fit(self, fit_call: RecordedCall) -> bool:
        return fit_call in self.confirmed_fits or fit_call in self.candidate_fits

    def _align_output(
        self, table: HashedTable, application: StepApplication
    ) -> tuple[np.ndarray, dict[int, int]]:
        """Return the output rows that match `table`, and a map from output columns to columns of `table`."""
        best: tuple[np.ndarray, dict[int, int]] = np.arange(0), {}
        if len(application.output_table) != len(application.input_table):
            return best
        keys = table.hash_columns()
        for rows in iter_row_alignments(
            table, self.row_hints, application.call, application.input_table, application.output_table
        ):
            column_map = match_keys(application.output_table.hash_columns(rows), keys)
            if len(column_map) == min(application.output_table.width, table.width):
                return rows, column_map
            # Constant columns would match under any row alignment.
            if (
                len(column_map) > len(best[1])
                and table.take_columns([*column_map.values()]).has_distinct_rows
            ):
                best = rows, column_map
        return best


def match_keys(query_keys: list[int], reference_keys: list[int]) -> dict[int, int]:
    """Map query indices to the reference indices of equal keys, one to one, in reference order."""
    unmatched = defaultdict(list)
    for query_index, key in reversed([*enumerate(query_keys)]):
        unmatched[key].append(query_index)
    return {unmatched[key].pop(): index for index, key in enumerate(reference_keys) if unmatched.get(key)}


def _has_stable_columns(step: Any) -> bool:
    """Return whether each output column of `step` has the same meaning in every fold."""
    return type(step).__module__.startswith(_STABLE_OUTPUT_MODULES)
