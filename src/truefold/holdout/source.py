"""Load the table to split: its raw cells, its typed columns and the metadata of its rows."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from truefold.core import dataframes
from truefold.core.dataset import Dataset, SampleMetadata
from truefold.core.errors import InputError
from truefold.core.formatting import to_single_line
from truefold.evaluation.inputs import (
    assign_positive_class,
    build_dataset,
    separate_inputs,
    validate_role_values,
)
from truefold.io import RawTable, TypedTable, convert_table, read_raw_table
from truefold.io.copy_rows import RowCopier, make_row_copier
from truefold.io.header import find_empty_rows
from truefold.io.parquet import convert_arrow_table
from truefold.splits.duplicates import (
    RowMatches,
    find_duplicate_clusters,
    get_row_keys,
    match_rows,
    record_matches,
)


@dataclass(frozen=True, eq=False)
class SourceTable:
    cells: RawTable
    copier: RowCopier
    table: TypedTable
    names: dict[str, Any]
    metadata: SampleMetadata  # of every row
    dataset: Dataset | None  # of the rows that have a target
    panel_groups: np.ndarray | None = None  # groups that overlap in time, and so are in every partition
    link_ids: np.ndarray | None = None  # an id shared by rows that are equal except for their group

    def to_panel(self) -> "SourceTable":
        """Return a copy with the groups moved to `panel_groups`, so that it is split by time only.

        Every partition contains the same groups, so confidence intervals do not resample them.
        """
        dataset = self.dataset
        if dataset is not None:
            dataset = replace(dataset, metadata=replace(dataset.metadata, groups=None))
        metadata = replace(self.metadata, groups=None)
        return replace(self, metadata=metadata, dataset=dataset, panel_groups=self.metadata.groups)

    @property
    def target_index(self) -> int | None:
        return self.table.schema.names.index(self.names["target"]) if self.dataset else None

    @cached_property
    def featureless_rows(self) -> np.ndarray:
        """The rows in which every column but the target is missing."""
        target = self.target_index
        return find_empty_rows(
            (column for index, column in enumerate(self.cells.columns) if index != target), self.metadata.size
        )

    @cached_property
    def _dataset_indices(self) -> np.ndarray:
        """Each row's index in `dataset`; -1 for an oversampled copy or a row without a target."""
        assert self.dataset is not None
        representatives = self.dataset.metadata.scored_rows
        indices = np.full(self.metadata.size, -1)
        indices[self.dataset.source_rows[representatives]] = representatives
        return indices

    def select_scored_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the indices in `dataset` of the `rows` that have a target and are not oversampled copies."""
        indices = self._dataset_indices[rows]
        return indices[indices >= 0]

    def serialize_labels(self, rows: np.ndarray) -> dict[str, Any]:
        """Return the targets and the metadata that `test` needs to score `rows`, as lists."""
        assert self.dataset is not None
        indices = self.select_scored_rows(rows)
        metadata = self.dataset.metadata.take(indices)
        return {
            "scored": np.flatnonzero(self._dataset_indices[rows] >= 0).tolist(),
            "truth": self.dataset.y_true[indices].tolist(),
            "groups": _compute_dense_ranks(metadata.groups),
            "time": _compute_dense_ranks(metadata.time),
            "families": _compute_dense_ranks(metadata.families),
        }

    def read_target_cells(self, rows: np.ndarray) -> list[str | None]:
        assert self.target_index is not None
        return self.copier.get_cell_texts(self.target_index, rows)

    def summarize_target(self, rows: np.ndarray) -> list[float] | float | None:
        """Return the class frequencies or the mean of the target in `rows`; None without a target."""
        if (dataset := self.dataset) is None:
            return None
        y_true = dataset.y_true[self.select_scored_rows(rows)]
        if dataset.n_classes:
            return (np.bincount(y_true, minlength=dataset.n_classes) / len(y_true)).tolist()
        return float(y_true.mean())


def _compute_dense_ranks(values: np.ndarray | None) -> list[int] | None:
    return None if values is None else np.unique(values, return_inverse=True)[1].tolist()


def read_source(
    data: Any, roles: dict[str, str | None], *, task: str | None, positive: Any, read_options: dict[str, Any]
) -> SourceTable:
    """Load `data`, a path or a table. `roles` maps "target", "groups" and "time" to column names."""
    if not all(column is None or isinstance(column, str) for column in roles.values()):
        raise InputError("To split a table, give the target, groups and time as the names of its columns.")
    cells, copier, table = _load_table(data, roles, task, **read_options)
    inputs, row_count = separate_inputs(table, roles), len(table.frame)
    groups, time = (
        validate_role_values(role, inputs.values[role], np.arange(row_count), inputs.names)
        if role in inputs.values
        else None
        for role in ("groups", "time")
    )
    metadata = SampleMetadata(row_count, None, groups, time)
    dataset = None if roles["target"] is None else build_dataset(inputs, task=task, known_task=None)[0]
    y_encoded = (
        np.zeros(row_count) if dataset is None else _expand_to_all_rows(dataset.y_true, dataset, row_count)
    )
    strata = None
    if dataset is not None and dataset.metadata.strata is not None:
        strata = _expand_to_all_rows(dataset.metadata.strata, dataset, row_count)
    metadata = replace(metadata, strata=strata)
    classes = strata if dataset is not None and dataset.n_classes else None
    # Rows without a target are matched too, so that their copies stay in one partition.
    matches = match_rows(inputs.features, y_encoded, classes, get_row_keys(metadata))
    if matches is not None:
        metadata = replace(metadata, families=matches.duplicate_ids)
        if dataset is not None:
            dataset = record_matches(dataset, RowMatches(*(ids[dataset.source_rows] for ids in matches)))
    link_ids = None
    if groups is not None and time is None:
        link_ids = find_duplicate_clusters(inputs.features, y_encoded, classes)
    dataset = None if dataset is None else assign_positive_class(dataset, positive)
    return SourceTable(cells, copier, table, inputs.names, metadata, dataset, link_ids=link_ids)


def _load_table(
    data: Any,
    roles: dict[str, str | None],
    task: str | None,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    **parse_options: Any,
) -> tuple[RawTable, RowCopier, TypedTable]:
    target, time = roles["target"], roles["time"]
    expected_columns, time_columns = [target] if target else [], [time] if time else []
    if isinstance(data, str | os.PathLike):
        name, expected_names = data, [*expected_columns, *time_columns]
        cells = read_raw_table(
            data, expected_names=expected_names, encoding=encoding, sheet=sheet, header=header
        )
    else:
        name, cells = "data", convert_arrow_table(_convert_to_arrow(data))
    cells_copy = replace(cells, columns=list(cells.columns))  # `convert_table` empties the list
    table = convert_table(
        name,
        cells_copy,
        expected_names=expected_columns,
        times=time_columns,
        target=target,
        groups=roles["groups"],
        task=task,
        **parse_options,
    )
    return cells, make_row_copier(cells, name), table


def _convert_to_arrow(data: Any) -> pa.Table:
    if not dataframes.is_table(data):
        raise InputError(f"data must be a file or a table, not {type(data).__name__}.")
    try:
        renamed = data.rename(columns=str) if isinstance(data, pd.DataFrame) else data
        table = nw.from_native(renamed).to_arrow()
    except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
        raise InputError(f"The table cannot be stored as Parquet: {to_single_line(error)[:300]}") from error
    if not table.num_rows:
        raise InputError("The table has no rows.")
    return table


def _expand_to_all_rows(values: np.ndarray, dataset: Dataset, row_count: int) -> np.ndarray:
    """Return `values` for every row of the table. Rows without a target share a new value."""
    expanded = np.full(row_count, values.max() + 1)
    expanded[dataset.source_rows] = values
    return expanded
