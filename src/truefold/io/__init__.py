"""Read and write files. A table is first split into cells, and then each column's type is inferred."""

from truefold.io.cells import MAX_ROWS, RawTable, get_available_memory
from truefold.io.column_names import find_column, find_columns
from truefold.io.datetimes import to_times, try_parse_dates
from truefold.io.read import (
    TypedTable,
    convert_table,
    read_model_input,
    read_predictions,
    read_raw_table,
    read_table,
)
from truefold.io.schema import ColumnSchema, Schema

__all__ = [
    "MAX_ROWS",
    "ColumnSchema",
    "RawTable",
    "Schema",
    "TypedTable",
    "convert_table",
    "find_column",
    "find_columns",
    "get_available_memory",
    "read_model_input",
    "read_predictions",
    "read_raw_table",
    "read_table",
    "to_times",
    "try_parse_dates",
]
