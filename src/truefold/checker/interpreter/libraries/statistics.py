"""Handlers for statistics over rows, which count as preprocessing fits when they flow back into the data."""

from truefold.checker.events import PredictEvent, PreprocessingEvent, ScoreEvent
from truefold.checker.interpreter.fitting import record_prediction_scores
from truefold.checker.interpreter.rows import SymbolicRows
from truefold.checker.interpreter.selection import record_best_score_selection
from truefold.checker.interpreter.state import (
    FUNCTION_HANDLERS,
    TABLE_METHOD_HANDLERS,
    SymbolicCall,
    parse_name_set,
)
from truefold.checker.interpreter.tables import (
    clear_schema,
    combine_values_elementwise,
    find_tables,
    to_table_value,
)
from truefold.checker.interpreter.values import (
    UNKNOWN_NAME,
    ColumnLineage,
    ImportedName,
    OpaqueValue,
    SequenceValue,
    TableMode,
    TableValue,
    Value,
    ValueTag,
    collect_provenance,
    extend_provenance,
    filter_events,
    has_event,
)

_FITTED_STATISTICS = """mean median mode std var min max amin amax ptp quantile percentile average mad skew
    corr corrwith cov nanmean nanmedian nanstd nanvar nanmin nanmax nanpercentile nanquantile value_counts
    idxmax describe reduce_mean stdev"""
_UNTRACKED_REDUCTIONS = "sum count size nunique n_unique any all argmax argmin idxmin prod count_nonzero dot"
_EXTREMUM_FUNCTIONS = parse_name_set("min max amin amax nanmin nanmax argmax argmin idxmax idxmin")


def record_statistic(call: SymbolicCall, table: TableValue, *, supervised: bool = False) -> frozenset[object]:
    """Record a statistic of `table`, and return it with the table's earlier preprocessing events."""
    previous_events = frozenset(filter_events(PreprocessingEvent, table.full_provenance))
    return previous_events | {call.state.record_event(PreprocessingEvent, call.name, table.rows, supervised)}


@TABLE_METHOD_HANDLERS(f"{_FITTED_STATISTICS} {_UNTRACKED_REDUCTIONS} agg aggregate first last")
def _handle_reduction_method(table: TableValue, call: SymbolicCall) -> Value:
    provenance = table.full_provenance
    if table.mode is TableMode.WINDOW:
        return table.copy_with()
    if table.mode is TableMode.GROUPED:
        # The result has one row per group. It can leak only if it is joined back to the original rows.
        return TableValue(SymbolicRows.create_source(), record_statistic(call, table))
    if filter_events(ScoreEvent, provenance) and not filter_events(PredictEvent, provenance):
        return _reduce_scores(call, OpaqueValue(provenance))
    if table.is_single_row or call.is_across_columns or call.get_constant(0) in (1, -1):
        return clear_schema(table)
    if has_event(provenance, PredictEvent, ScoreEvent):
        return OpaqueValue(frozenset(filter_events(ScoreEvent, provenance)), is_number=True)
    if call.name in _UNTRACKED_REDUCTIONS.split():
        return OpaqueValue(is_number=call.name != "sum")
    return OpaqueValue(record_statistic(call, table, supervised=call.name.startswith("corr")))


@FUNCTION_HANDLERS(f"{_FITTED_STATISTICS} {_UNTRACKED_REDUCTIONS}")
def _handle_reduction_function(call: SymbolicCall) -> Value:
    operand = call.get_argument(0, "a", "x")
    if not call.path and len(call.args) > 1:  # the built-in min(a, b)
        return _reduce_scores(call, combine_values_elementwise(*call.args))
    tables = find_tables(operand)
    if not tables or (
        isinstance(operand, SequenceValue) and filter_events(ScoreEvent, collect_provenance(operand))
    ):
        return _reduce_scores(call, OpaqueValue(collect_provenance(operand), is_number=True))
    if call.name == "dot" or (isinstance(operand, SequenceValue) and operand.exact):
        return combine_values_elementwise(*call.args)
    remaining_args = [] if "percentile" in call.name or "quantile" in call.name else call.args[1:]
    return _handle_reduction_method(
        to_table_value(operand), SymbolicCall(call.state, call.name, remaining_args, call.keywords)
    )


def _reduce_scores(call: SymbolicCall, value: Value) -> Value:
    if call.name in _EXTREMUM_FUNCTIONS:
        record_best_score_selection(call.state, collect_provenance(value), call.name)
    return value


@FUNCTION_HANDLERS("""scale minmax_scale robust_scale maxabs_scale quantile_transform power_transform zscore
    qcut winsorize rankdata minmax_scaling standardize""")
def _handle_scaling_function(call: SymbolicCall) -> Value:
    return _handle_statistic_transform(to_table_value(call.get_argument(0, "X", "x", "a")), call)


@FUNCTION_HANDLERS("boxcox yeojohnson")
def _handle_power_transform(call: SymbolicCall) -> Value:
    if call.get_argument(1, "lmbda") is not None:
        return combine_values_elementwise(*call.values)
    return SequenceValue(
        [
            transformed := _handle_scaling_function(call),
            OpaqueValue(frozenset(filter_events(PreprocessingEvent, collect_provenance(transformed)))),
        ]
    )


@TABLE_METHOD_HANDLERS("rank qcut")
def _handle_statistic_transform(table: TableValue, call: SymbolicCall) -> Value:
    if table.is_single_row or call.is_across_columns:
        return table.copy_with()
    return combine_values_elementwise(table, OpaqueValue(record_statistic(call, table)))


@FUNCTION_HANDLERS("normalize")
def _handle_normalize(call: SymbolicCall) -> Value:
    return (
        _handle_scaling_function(call)
        if call.get_constant(None, "axis") == 0
        else to_table_value(call.get_argument(0, "X")).copy_with()
    )


@FUNCTION_HANDLERS("""chi2 f_classif f_regression mutual_info_classif mutual_info_regression r_regression
    variance_inflation_factor pearsonr spearmanr corrcoef""")
def _handle_feature_scoring(call: SymbolicCall) -> Value:
    if score := record_prediction_scores(call.state, call.name, *call.args):
        return score
    return OpaqueValue(record_statistic(call, to_table_value(call.get_argument(0, "X")), supervised=True))


@TABLE_METHOD_HANDLERS("groupby group_by resample")
def _handle_groupby(table: TableValue, call: SymbolicCall) -> Value:
    return table.copy_with(
        mode=TableMode.GROUPED,
        provenance=extend_provenance(table.provenance, [ValueTag.TIME_ORDERED] * (call.name == "resample")),
    )


@TABLE_METHOD_HANDLERS("pivot_table pivot")
def _handle_pivot(table: TableValue, call: SymbolicCall) -> Value:
    return TableValue(SymbolicRows.create_source())


@TABLE_METHOD_HANDLERS("apply transform map applymap progress_apply map_elements pipe")
def _handle_apply(table: TableValue, call: SymbolicCall) -> Value:
    function = call.get_argument(0, "func", "arg")
    if isinstance(function, str):
        function = ImportedName(function)
    if not call.state.is_callable(function):
        return combine_values_elementwise(table, OpaqueValue(collect_provenance(function)))  # a mapping
    is_grouped = table.mode is TableMode.GROUPED
    by_row = call.is_across_columns or call.name not in ("apply", "transform", "pipe") or table.is_column
    by_row = by_row and not is_grouped and call.name != "pipe"
    if isinstance(args_keyword := call.keywords.get("args"), SequenceValue):
        extra_args = args_keyword.items
    else:
        extra_args = call.args[1:] if call.name == "pipe" else []
    result = call.state.invoke(
        function, table.copy_with(is_single_row=by_row or table.is_single_row), *extra_args
    )
    if table.mode is TableMode.WINDOW:
        return table.copy_with()
    if isinstance(result, TableValue) and result.rows == table.rows and not (by_row and result.is_column):
        return result.copy_with(is_single_row=table.is_single_row)
    if isinstance(result, OpaqueValue) and not by_row and call.name != "transform":
        return TableValue(SymbolicRows.create_source(), result.provenance) if is_grouped else result
    if isinstance(result, TableValue) and not by_row:
        return result
    return _clear_source_columns(
        combine_values_elementwise(table, OpaqueValue(collect_provenance(result))),
        keep_sources=table.is_column and not is_grouped,
    )


def _clear_source_columns(table: Value, *, keep_sources: bool) -> Value:
    """Return `table` with the source columns of each column marked as unknown, unless `keep_sources`.

    A group statistic depends on several rows, and a row-wise function may read any column.
    """
    if keep_sources or not isinstance(table, TableValue):
        return table
    return table.copy_with(
        columns={
            name: ColumnLineage(column.provenance, frozenset([UNKNOWN_NAME]))
            for name, column in table.columns.items()
        }
    )
