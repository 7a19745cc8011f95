"""Restore the rows that an earlier truefold left out of the sealed labels of a split.

That version sealed one label per set of equal rows, whatever their time or group and without evidence of
oversampling. The three files and the sealed target cells hold the whole table, so the labels are derived
again in memory. Nothing in the directory changes.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from truefold.core.errors import InputError
from truefold.core.formatting import format_count
from truefold.holdout.directory import SplitDirectory
from truefold.holdout.source import SourceTable, read_source
from truefold.holdout.split import collect_labels
from truefold.io import RawTable, convert_table, find_column, read_raw_table
from truefold.io.dtypes import cast_to_text


def restore_unscored_rows(directory: SplitDirectory, partition: str) -> SplitDirectory:
    """Return `directory` with the rows of `partition` that an earlier version excluded from scoring restored.

    If there are such rows, the result is a copy with `original` set. Otherwise `directory` is returned
    unchanged.
    """
    sealed = directory.sealed_labels[partition]
    # Only the earlier version's sealed labels lack the key "families".
    if "families" in sealed or len(sealed["scored"]) == directory.metadata.partitions[partition].rows:
        return directory
    labeled_count = sum(cell is not None for cell in _read_target_cells(directory, partition))
    unscored_count = labeled_count - len(sealed["scored"])
    if not unscored_count:
        return directory
    try:
        source, rows = _rebuild_source(directory, partition)
    except InputError as error:
        raise InputError(
            f"{directory.path} was split by an earlier truefold, which excluded "
            f"{format_count(unscored_count, 'row')} of the {partition} set from the score. "
            f"They cannot be restored: {error}"
        ) from error
    labels = collect_labels(source, rows)
    if labels[partition]["scored"] == sealed["scored"]:
        return directory
    metadata = replace(directory.metadata, target_summary=source.summarize_target(rows["train"]))
    return replace(directory, metadata=metadata, original=directory, restored_labels=labels)


def _read_target_cells(directory: SplitDirectory, partition: str) -> list[str | None]:
    if partition == "test":
        return list(directory.sealed_labels[partition]["cells"])
    name = directory.target
    cells = read_raw_table(
        directory.verify_file(partition),
        expected_names=[name],
        encoding=directory.metadata.encoding,
        header=True,
    )
    return list(
        cast_to_text(cells.columns[cells.header.index(str(find_column(cells.header, name)))]).to_pylist()
    )


def _rebuild_source(directory: SplitDirectory, partition: str) -> tuple[SourceTable, dict[str, np.ndarray]]:
    """Return the partitions concatenated into one table, and the row indices of each partition in it."""
    metadata = directory.metadata
    features = pd.concat(
        {name: directory.read_partition(name, directory.feature_schema) for name in metadata.partitions}
    )
    rows = {name: np.flatnonzero(features.index.get_level_values(0) == name) for name in metadata.partitions}
    roles = {"target": metadata.target, "groups": metadata.groups, "time": metadata.time}
    task = "regression" if metadata.classes is None else "classification"
    for target in _parse_targets(directory):
        table = features.reset_index(drop=True).assign(**{directory.target: target})
        with suppress(InputError):
            source = read_source(table, roles, task=task, positive=None, read_options={})
            source = source.to_panel() if metadata.is_panel else source
            if _matches_sealed_labels(source, rows[partition], directory.sealed_labels[partition]):
                return source, rows
    raise InputError(
        "the target or the groups in its files do not match the sealed ones. Split the table again."
    )


def _parse_targets(directory: SplitDirectory) -> Iterator[pd.Series]:
    """Yield the target of all rows under each decimal mark, which `split.json` does not record."""
    name = directory.target
    texts = [
        cell
        for partition in directory.metadata.partitions
        for cell in _read_target_cells(directory, partition)
    ]
    for decimal in (None, ".", ","):
        column = pa.chunked_array([pa.array(texts, pa.large_string())])
        cells = RawTable(
            [name], [column], np.arange(len(texts)) + 1, separator=directory.metadata.separator or ","
        )
        with suppress(InputError):
            yield convert_table(directory.path, cells, expected_names=[name], decimal=decimal).frame[name]


def _matches_sealed_labels(source: SourceTable, rows: np.ndarray, sealed: dict[str, Any]) -> bool:
    """Return whether the target and groups of `source` in the scored `rows` match those in `sealed`."""
    dataset = source.dataset
    assert dataset is not None
    indices = pd.Index(dataset.source_rows).get_indexer(rows[sealed["scored"]])
    if (indices < 0).any() or not np.allclose(dataset.y_true[indices], sealed["truth"], rtol=1e-9, atol=0):
        return False
    groups = dataset.metadata.groups
    return groups is None or np.array_equal(
        *(pd.factorize(np.array(values))[0] for values in (groups[indices], sealed["groups"]))
    )
