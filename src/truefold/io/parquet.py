"""Read the cells of a Parquet file or an Arrow table."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from truefold.io.cells import RawTable, check_table_size
from truefold.io.text import is_arrow_text


def read_parquet_cells(path: Path) -> RawTable:
    from pyarrow.parquet import ParquetFile  # Slow to import, and most files are not Parquet.

    # In the default unit, nanoseconds, an INT96 timestamp after 2262 overflows.
    with pa.OSFile(bytes(path)) as stream, ParquetFile(stream, coerce_int96_timestamp_unit="us") as file:
        metadata = file.metadata
        stored_bytes = sum(
            metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups)
        )
        check_table_size(metadata.num_rows, max(stored_bytes, 12 * metadata.num_rows * metadata.num_columns))
        return convert_arrow_table(file.read())


def convert_arrow_table(table: pa.Table) -> RawTable:
    """Return `table` as a RawTable, without the unnamed index columns that pandas stores."""
    kept_indices = [
        index for index, name in enumerate(table.column_names) if not name.startswith("__index_level_")
    ]
    names, columns = (
        [table.column_names[index] for index in kept_indices],
        [_cast_to_supported_type(table[index]) for index in kept_indices],
    )
    categories = {
        table.column_names[index]: column_categories
        for index in kept_indices
        if (column_categories := _get_categories(table[index]))
    }
    return RawTable(names, columns, np.arange(len(table)) + 1, arrow=table, categories=categories)


def _get_categories(column: pa.ChunkedArray) -> tuple[str, ...]:
    if not pa.types.is_dictionary(column.type):
        return ()
    values = pa.chunked_array([chunk.dictionary for chunk in column.chunks], column.type.value_type)
    return tuple(values.unique().drop_null().to_pylist()) if is_arrow_text(values) else ()


def _cast_to_supported_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` as numbers, booleans, dates, durations or text."""
    data_type, types = column.type, pa.types
    if types.is_dictionary(data_type):
        return _cast_to_supported_type(column.cast(data_type.value_type))
    if types.is_float32(data_type) or types.is_decimal(data_type):  # Via text, 0.1 stays 0.1.
        return column.cast(pa.string()).cast(pa.float64())
    if types.is_floating(data_type):
        return column.cast(pa.float64())
    if types.is_primitive(data_type) and not (types.is_time(data_type) or types.is_null(data_type)):
        return column
    if not types.is_time(data_type) and not isinstance(data_type, pa.BaseExtensionType):
        try:
            return column.cast(pa.large_string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass  # Arrow cannot cast lists, structs and raw bytes to text, so use Python's `str`.
    values = column.to_pandas()
    return pa.chunked_array([pa.array(values.map(str).where(values.notna()), pa.string(), from_pandas=True)])
