"""Split a table into training, validation and test files, and seal the test labels."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from truefold import __version__
from truefold.core.errors import InputError
from truefold.core.findings import Finding
from truefold.core.serialization import to_jsonable
from truefold.core.validation import validate_seed
from truefold.holdout import ledger
from truefold.holdout.assignment import (
    PARTITIONS,
    assign_rows,
    is_panel,
    merge_linked_groups,
    parse_fractions,
)
from truefold.holdout.diagnostics import diagnose_split, iter_split_notes, validate_partition_sizes
from truefold.holdout.directory import (
    LABELS_FILENAME,
    METADATA_FILENAME,
    SEALED_FILENAME,
    PartitionFile,
    SplitMetadata,
    hash_partition_file,
    write_sealed_labels,
)
from truefold.holdout.margin import Margin, estimate_margin
from truefold.holdout.source import SourceTable, read_source
from truefold.io.write import sync_file
from truefold.reports import terminal
from truefold.reports.schema import SplitData

# Git must preserve line endings, merge the ledger by union, and ignore temporary files and exported labels.
_GIT_FILES = {
    ".gitattributes": f"* -text\n{ledger.LEDGER_FILENAME} merge=union\n",
    ".gitignore": f"{ledger.LOCK_FILENAME}\n.*.{ledger.LEDGER_FILENAME}\n{LABELS_FILENAME}\n",
}


@dataclass(frozen=True, repr=False)
class Split:
    """The result of `split`. It is path-like, so it can be passed to `test` and `unseal`.

    Attributes:
        folder: The output directory.
        files: The path of each partition's file, by "train", "validation" and "test". There is no
            "validation" key if that partition's size is 0.
        rows: The number of rows in each partition, with the same keys.
        margin: The expected half-width of the test score's 95% confidence interval. `margin.metric` is
            "accuracy", "roc_auc" or "rmse"; for RMSE, `margin.size` is a fraction of the score.
        findings: Problems with the split, such as a test set that is too small, most severe first.
        notes: Remarks about how the table was read and its rows were assigned.
    """

    folder: str
    files: dict[str, str]
    rows: dict[str, int]
    margin: Margin
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible data, as `--json` prints it."""
        return to_jsonable(self)

    def __fspath__(self) -> str:
        return self.folder

    def __repr__(self) -> str:
        return terminal.render_to_string(terminal.render_split(cast(SplitData, self.to_dict())))


def split(
    data: Any,
    out: str | os.PathLike[str],
    *,
    target: Any = None,
    groups: Any = None,
    time: Any = None,
    sizes: Any = (60, 20, 20),
    task: str | None = None,
    positive: Any = None,
    seed: int = 0,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    header: bool | None = None,
) -> Split:
    """Write `train`, `validation` and `test` files to a new directory, and seal the test labels.

    The split is stratified by the target, and each group and each set of duplicate rows stays in one
    partition. With `time`, the latest rows form the test set. If the groups overlap in time, as stores do
    in a sales forecast, the split is by time alone.

    The test file has no target column. Sealing prevents accidental use of the labels; it is not encryption.

    Args:
        data: The path of a file, whose format the partitions keep; or a table, whose partitions are
            written as Parquet.
        out: The output directory, which must be new or empty.
        target: The name of the target column. If None, no labels are sealed.
        groups: The name of a column of group ids.
        time: The name of a column with the time of each row.
        sizes: The relative sizes of the training, validation and test sets, as numbers or a string such
            as "60,20,20". If the second is 0, or only two are given, there is no validation set.
        task: "classification" or "regression". By default it is inferred from the target.
        positive: The positive class in binary classification. The default is as for `evaluate`.
        seed: The random seed of the assignment.
        sheet: The worksheet of an Excel file.
        encoding: The text encoding of the file. By default it is detected.
        decimal: The decimal mark, "." or ",". By default it is detected.
        date_format: The format of dates, such as "%d/%m/%y". By default it is detected.
        header: Whether the file's first row holds the column names. By default it is detected.

    Returns:
        A `Split` with the paths, the row counts and the findings.

    Raises:
        InputError: If an argument or the table is invalid, or `out` cannot be written. No partial
            directory is left behind.
    """
    validate_seed(seed)
    fractions, output_directory = parse_fractions(sizes), Path(out).expanduser()
    _validate_output_directory(output_directory)
    roles = {"target": target, "groups": groups, "time": time}
    read_options = {
        "header": header,
        "sheet": sheet,
        "encoding": encoding,
        "decimal": decimal,
        "date_format": date_format,
    }
    source = read_source(data, roles, task=task, positive=positive, read_options=read_options)
    if is_panel(source.metadata, fractions):
        source = source.to_panel()
    partitions = assign_rows(merge_linked_groups(source.metadata, source.link_ids), fractions, seed)
    partitions[source.featureless_rows] = 0  # in the test file, such a row would be an empty line
    rows = {
        name: np.flatnonzero(partitions == index) for index, name in enumerate(PARTITIONS) if fractions[index]
    }
    validate_partition_sizes(source, rows)
    margin = estimate_margin(source, rows)
    findings, notes = diagnose_split(source, rows, margin), tuple(iter_split_notes(source, rows))
    with _create_directory_atomically(output_directory) as temporary_directory:
        files = _write_split_files(temporary_directory, source, rows, seed)
    paths = {name: str(output_directory / file) for name, file in files.items()}
    sizes = {name: len(indices) for name, indices in rows.items()}
    return Split(str(output_directory), paths, sizes, margin, findings, notes)


def _validate_output_directory(output_directory: Path) -> None:
    """Raise InputError unless `output_directory` is absent or empty, and is not the working directory."""
    try:
        is_occupied = output_directory.exists() and (
            not output_directory.is_dir() or any(output_directory.iterdir())
        )
    except OSError as error:
        raise InputError(f"Cannot write {output_directory}: {error.strerror}.") from error
    if is_occupied:
        raise InputError(
            f"{output_directory} exists and is not an empty directory. A split never overwrites."
        )
    # The directory is replaced by a rename, which would delete the shell's working directory.
    if output_directory.resolve() == Path.cwd():
        raise InputError(f"{output_directory} is the working directory: use a subdirectory.")


@contextmanager
def _create_directory_atomically(output_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `output_directory` once it is complete."""
    destination = output_directory.resolve()
    temporary_directory = destination.with_name(f".{destination.name}.{secrets.token_hex(4)}.partial")
    try:
        temporary_directory.mkdir(parents=True)
        yield temporary_directory
        for file in temporary_directory.iterdir():
            sync_file(file)
        if destination.exists():
            destination.rmdir()  # fails if files were added meanwhile
        temporary_directory.rename(destination)
    except OSError as error:
        raise InputError(f"Cannot write {output_directory}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def collect_labels(source: SourceTable, rows: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return the data to seal for each held-out partition."""
    held_out = {name: source.serialize_labels(indices) for name, indices in rows.items() if name != "train"}
    held_out["test"]["cells"] = source.read_target_cells(rows["test"])
    return held_out


def _write_split_files(
    directory: Path, source: SourceTable, rows: dict[str, np.ndarray], seed: int
) -> dict[str, str]:
    """Write the partitions, sealed labels, ledger and metadata, and return each partition's file name."""
    files = {name: name + source.copier.suffix for name in rows}
    for name, indices in rows.items():
        source.copier.write(directory / files[name], indices, source.target_index if name == "test" else None)
    sealed_checksum = None
    if source.dataset is not None:
        sealed_checksum = write_sealed_labels(directory / SEALED_FILENAME, collect_labels(source, rows))
    partitions = {
        name: PartitionFile(file, len(rows[name]), hash_partition_file(directory / file))
        for name, file in files.items()
    }
    metadata = _build_metadata(source, rows["train"], seed, sealed_checksum, partitions).to_dict()
    if sealed_checksum is not None:
        test_ledger = ledger.Ledger(directory / ledger.LEDGER_FILENAME, ledger.compute_checksum(metadata), [])
        test_ledger.append_entries([{"event": "split"}])
    for name, text in {METADATA_FILENAME: json.dumps(metadata, indent=1) + "\n", **_GIT_FILES}.items():
        (directory / name).write_bytes(text.encode())
    return files


def _build_metadata(
    source: SourceTable,
    train_rows: np.ndarray,
    seed: int,
    sealed_checksum: str | None,
    partitions: dict[str, PartitionFile],
) -> SplitMetadata:
    dataset, schema, target = source.dataset, source.table.schema, source.names.get("target")
    return SplitMetadata(
        format_version=ledger.FORMAT_VERSION,
        truefold_version=__version__,
        seed=int(seed),
        sealed_checksum=sealed_checksum,
        target=target,
        groups=source.names.get("groups"),
        time=source.names.get("time"),
        is_panel=source.panel_groups is not None,
        classes=None if dataset is None or dataset.classes is None else dataset.classes.tolist(),
        positive=None if dataset is None else dataset.positive,
        target_summary=source.summarize_target(train_rows),
        file_format=source.copier.file_format,
        separator=source.cells.separator,
        encoding=source.cells.encoding if source.cells.separator else None,
        schema=schema.select_columns(set(schema.names) - {target}).to_dict(),
        partitions=partitions,
    )
