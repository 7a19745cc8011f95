"""Recognise and parse a manifest: a table of file paths, with optional labels, partitions and groups."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from truefold.audits.files.layout import FileRecord, parse_partition_name
from truefold.audits.files.metadata import IMAGE_SUFFIXES, WAV_SUFFIXES
from truefold.core import dataframes
from truefold.core.errors import InputError
from truefold.io import TypedTable, find_column
from truefold.io.column_names import normalize_column_name

PathResolver = Callable[[str], str | None]  # maps a cell to the path of an existing file
_CELL_SAMPLE_SIZE, _MAX_SEARCH_DIRECTORIES = 20, 30
_MAX_OTHER_COLUMNS = 3  # a table with more columns is tabular data
_FILE_NAME_PATTERN = re.compile(r"[^\0\n]*\.[A-Za-z][A-Za-z0-9]{0,6}")
_IMPLICIT_SUFFIXES = ".jpg", ".png", ".jpeg", ".tif", ".wav"  # competitions often omit the suffix
_LABEL_COLUMN_NAMES = (
    "label",
    "labels",
    "class",
    "classname",
    "target",
    "y",
    "category",
    "species",
    "diagnosis",
)


class ManifestRow(NamedTuple):
    cell: str | None
    path: str | None
    label: str | None
    partition: str | None
    group: str | None


def to_manifest_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, list | tuple):
        return pd.DataFrame({"path": pd.Series(table, dtype=object)})
    return table.frame if isinstance(table, TypedTable) else dataframes.to_pandas(table)


def is_manifest(table: Any, base_directory: str, roles: list[Any]) -> bool:
    """Return whether `table` is mainly a list of files. Columns named in `roles` are not counted."""
    table = table.frame if isinstance(table, TypedTable) else table
    if dataframes.is_table(table):
        if dataframes.count_columns(table) > 1 + len(roles) + _MAX_OTHER_COLUMNS:
            return False
    elif not isinstance(table, list | tuple | pd.Series) or not isinstance(
        next(iter(table), None), str | os.PathLike
    ):
        return False
    frame = to_manifest_frame(table)
    role_keys = {normalize_column_name(role) for role in roles if isinstance(role, str)}
    other_columns = [name for name in frame.columns if normalize_column_name(name) not in role_keys]
    if not frame.columns.is_unique or len(other_columns) > 1 + _MAX_OTHER_COLUMNS:
        return False
    if len(other_columns) == 1 and {
        os.path.splitext(cell)[1].lower() for cell in _sample_cells(frame[other_columns[0]])
    } & (IMAGE_SUFFIXES | WAV_SUFFIXES):
        return True  # even if the files are missing, so that this is reported
    return find_path_column(frame[other_columns], base_directory, "train") is not None


def find_path_column(
    frame: pd.DataFrame, base_directory: str, partition: str | None = None
) -> tuple[Any, PathResolver] | None:
    """Return the name of the path column and its resolver, or None.

    Paths may be relative to `base_directory`, the working directory, or a subdirectory of `base_directory`.
    """
    cell_samples = {
        name: _sample_cells(values) for name, values in frame.items() if values.dtype.kind in "OU"
    }
    subdirectories = _list_subdirectories(base_directory) if cell_samples else []
    partition_directories = [
        directory
        for directory in subdirectories
        if partition and parse_partition_name(os.path.basename(directory)) == partition
    ]

    def resolve_path(suffix: str, cell: str) -> str | None:
        for variant in dict.fromkeys([os.path.expanduser(cell), cell.replace("\\", "/")]):
            # The partition's own directories take precedence: train/1.jpg and test/1.jpg may both exist.
            for bases in ([base_directory], [""], partition_directories, subdirectories):
                paths = (os.path.normpath(os.path.join(base, variant + suffix)) for base in bases)
                if matches := set(filter(os.path.lexists, paths)):
                    return matches.pop() if len(matches) == 1 else None
        return None

    for name, cells in sorted(cell_samples.items(), key=lambda item: not _contains_file_names(item[1])):
        for suffix in [""] if _contains_file_names(cells) else _IMPLICIT_SUFFIXES:
            if _is_path_column(cells, resolver := partial(resolve_path, suffix)):
                return name, resolver
    return None


def _contains_file_names(cells: list[str]) -> bool:
    return sum(bool(_FILE_NAME_PATTERN.fullmatch(cell)) for cell in cells) > len(cells) / 2


def match_path_column(
    frame: pd.DataFrame, files: list[FileRecord], table_path: str
) -> tuple[Any, PathResolver] | None:
    """Return the column that matches trailing components of the paths of `files`, and its resolver.

    The file suffix is optional. Return None if no column matches.
    """
    by_name = defaultdict(list)
    for file in files:
        for name in {os.path.basename(file.path), file.stem}:
            by_name[name].append(file)
    base_directory = os.path.dirname(table_path)
    partition = parse_partition_name(os.path.basename(table_path))
    by_path = {os.path.abspath(file.path): file.path for file in files}

    def resolve_path(cell: str) -> str | None:
        cell = cell.replace("\\", "/")
        if exact_match := by_path.get(os.path.abspath(os.path.join(base_directory, cell))) or by_path.get(
            os.path.abspath(cell)
        ):
            return exact_match
        matches = by_name.get(cell.rpartition("/")[2], [])
        for predicate in (
            lambda file: file.path.replace(os.sep, "/").endswith(f"/{cell}"),
            lambda file: file.path.startswith(os.path.join(base_directory, "")),
            lambda file: file.partition == partition,
        ):
            matches = list(filter(predicate, matches)) or matches
        return matches[0].path if len(matches) == 1 else None

    # A column of row numbers could match numbered files, so text columns are tried first.
    names = sorted(frame.columns, key=lambda name: frame[name].dtype.kind not in "OU")
    return next(
        ((name, resolve_path) for name in names if _is_path_column(_sample_cells(frame[name]), resolve_path)),
        None,
    )


def parse_manifest_rows(
    frame: pd.DataFrame, column: Any, resolve_path: PathResolver, y: Any, groups: Any
) -> list[ManifestRow]:
    """Return the rows of a manifest. `y` and `groups` are each a column name, a sequence or None."""
    partitions = _parse_partition_column(frame, column, y)
    cells = _to_strings(frame[column])
    labels = _resolve_role_values(frame, y, "target")
    # An ambiguous file name may be resolved by its label or its partition.
    paths = [
        cell
        and (resolve_path(cell) or resolve_path(f"{label}/{cell}") or resolve_path(f"{partition}/{cell}"))
        for cell, label, partition in zip(cells, labels, partitions, strict=True)
    ]
    return list(
        map(ManifestRow, cells, paths, labels, partitions, _resolve_role_values(frame, groups, "groups"))
    )


def _parse_partition_column(frame: pd.DataFrame, path_column: Any, y: Any) -> list[str | None]:
    """Return each row's partition, from the last text column that contains only partition names."""
    partitions: list[str | None] = [None] * len(frame)
    for name, values in frame.items():
        is_target = isinstance(y, str) and normalize_column_name(y) == normalize_column_name(name)
        if name == path_column or is_target or values.dtype.kind not in "OU":
            continue
        partition_by_cell = {
            cell: parse_partition_name(cell) for cell in _to_strings(values.drop_duplicates()[:9]) if cell
        }
        names = set(partition_by_cell.values())
        if len(partition_by_cell) < 9 and None not in names and len(names) > 1:
            partitions = [partition_by_cell.get(cell or "") for cell in _to_strings(values)]
    return partitions


def infer_label_column(frame: pd.DataFrame, path_column: Any) -> Any:
    """Return the column with a typical label name, else the only column besides `path_column`, else None."""
    other_columns = {normalize_column_name(name): name for name in frame.columns if name != path_column}
    fallback = next(iter(other_columns.values())) if len(other_columns) == 1 else None
    return next((other_columns[key] for key in _LABEL_COLUMN_NAMES if key in other_columns), fallback)


def has_column(frame: pd.DataFrame, name: Any) -> bool:
    return isinstance(name, str) and normalize_column_name(name) in map(normalize_column_name, frame.columns)


def _resolve_role_values(frame: pd.DataFrame, source: Any, role: str) -> list[str | None]:
    if source is None:
        return [None] * len(frame)
    if np.isscalar(source):
        return _to_strings(frame[find_column(list(frame.columns), source)])
    values = np.asarray(source, object).reshape(-1)
    if len(values) != len(frame):
        raise InputError(f"There are {len(frame):,} paths, but the {role} has {len(values):,} values.")
    return _to_strings(pd.Series(values))


def _to_strings(values: pd.Series) -> list[str | None]:
    cells = (int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in values.tolist())
    return [
        None if is_missing else str(cell).strip() or None
        for cell, is_missing in zip(cells, values.isna(), strict=True)
    ]


def _sample_cells(values: pd.Series) -> list[str]:
    return [cell for cell in _to_strings(values.iloc[:: len(values) // _CELL_SAMPLE_SIZE + 1]) if cell]


def _is_path_column(cells: list[str], resolve_path: PathResolver) -> bool:
    """Return whether over a third of `cells` resolve to distinct files. The rest are reported as missing."""
    return len(set(map(resolve_path, cells)) - {None}) > len(cells) / 3


def _list_subdirectories(base_directory: str) -> list[str]:
    try:
        names = sorted(os.listdir(base_directory or "."))
    except OSError:
        return []
    paths = (os.path.join(base_directory, name) for name in names if "." not in name)
    return list(islice(filter(os.path.isdir, paths), _MAX_SEARCH_DIRECTORIES))
