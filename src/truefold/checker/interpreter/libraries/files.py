"""Handlers for loading and saving. A path that is read twice, or written and read, has the same rows."""

from truefold.checker.interpreter.state import FUNCTION_HANDLERS, TABLE_METHOD_HANDLERS, SymbolicCall
from truefold.checker.interpreter.tables import drop_columns, make_source_table, take_columns
from truefold.checker.interpreter.values import (
    DictValue,
    SequenceValue,
    TableValue,
    Value,
    ValueTag,
    copy_value,
)

_PARTIAL_READ_PARAMETERS = {"nrows", "skiprows", "sheet_name", "key", "usecols", "columns", "names"}


@FUNCTION_HANDLERS("""read_csv read_excel read_parquet read_table read_json read_sql read_sql_query
    read_pickle read_hdf read_feather read_stata scan_csv scan_parquet loadtxt genfromtxt DataReader download
    load load_dataset""")
def _handle_load(call: SymbolicCall) -> Value:
    path, files = call.get_argument(0), call.state.files
    is_full_read = (
        isinstance(path, str) and len(call.args) == 1 and not _PARTIAL_READ_PARAMETERS & call.keywords.keys()
    )
    if is_full_read and path in files:
        return files[path].copy_with() if isinstance(files[path], TableValue) else copy_value(files[path])
    is_time_ordered = call.name == "DataReader" or {"parse_dates", "index_col"} <= call.keywords.keys()
    table = make_source_table(
        frozenset([ValueTag.TIME_ORDERED] * is_time_ordered), is_data=call.name != "load"
    )
    if is_full_read and call.name != "download":
        files[path] = table.copy_with()
    return table


def handle_sklearn_dataset(call: SymbolicCall) -> Value:
    """Return a scikit-learn dataset as one table, or as features and labels of the same rows."""
    table = make_source_table()
    if call.name.startswith("make_") or call.keywords.get("return_X_y") is True:
        return SequenceValue([drop_columns(table, "target"), take_columns(table, ["target"])])
    return table


@FUNCTION_HANDLERS("open")
def _handle_open(call: SymbolicCall) -> Value:
    return path if isinstance(path := call.get_argument(0), str) else make_source_table(is_data=False)


@FUNCTION_HANDLERS("save savetxt dump")
def _handle_save(call: SymbolicCall) -> Value:
    if len(call.args) > 1:
        path, value = call.args[:2] if isinstance(call.args[0], str) else call.args[1::-1]
        if isinstance(path, str):
            call.state.files[path] = value.copy_with() if isinstance(value, TableValue) else copy_value(value)


@FUNCTION_HANDLERS("savez savez_compressed")
def _handle_savez(call: SymbolicCall) -> Value:
    if isinstance(path := call.get_argument(0), str):
        call.state.files[path] = DictValue(dict(call.keywords))


@TABLE_METHOD_HANDLERS("to_csv to_parquet to_pickle to_excel to_feather write_csv write_parquet")
def _handle_table_write(table: TableValue, call: SymbolicCall) -> Value:
    if isinstance(path := call.get_argument(0), str):
        call.state.files[path] = table.copy_with()
