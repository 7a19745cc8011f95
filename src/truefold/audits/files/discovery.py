"""List the files to audit, with labels and partitions, from directories and manifests (tables of paths)."""

import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from truefold.audits.files.layout import (
    PARTITION_NAMES,
    DiscoveryLog,
    FileRecord,
    assign_partitions_and_labels,
    drop_annotation_files,
    load_file_record,
    parse_partition_name,
    walk_directory,
)
from truefold.core.errors import InputError
from truefold.core.formatting import format_count, format_list, quote_value

if TYPE_CHECKING:
    from truefold.audits.files.manifest import ManifestRow

_TABLE_SUFFIXES = ".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet"
_TABULAR_ONLY_OPTIONS = "time", "earlier", "recorded"
_MAX_MANIFESTS = 8  # with more tables than this, the tables are the data


@dataclass(frozen=True)
class ManifestOptions:
    """How to read a manifest. `target` and `groups` are column names or sequences of values."""

    target: Any = None
    paths: Any = None
    groups: Any = None
    reader_kwargs: dict[str, Any] = field(default_factory=dict)  # for `read_table`

    def get_read_options(self) -> dict[str, Any]:
        """Return `reader_kwargs`, with `target` and `groups` if they are column names."""
        roles = {"target": self.target, "groups": self.groups}
        return self.reader_kwargs | {role: name for role, name in roles.items() if isinstance(name, str)}


def normalize_source_path(source: Any) -> str | None:
    """Return `source` as a normalised path, or None if it is not a path."""
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        return None
    return os.path.normpath(os.path.expanduser(os.fsdecode(source)))


def is_directory(source: Any) -> bool:
    return os.path.isdir(normalize_source_path(source) or "")


def load_if_path(X: Any, y: Any, time: Any, groups: Any = None, task: str | None = None) -> Any:
    """Return the table read from `X` if `X` is a path, and otherwise `X` unchanged."""
    from truefold.io import read_table

    if not isinstance(X, str | os.PathLike):
        return X
    target, times = ([name] if isinstance(name, str) else [] for name in (y, time))
    roles = ManifestOptions(target=y, groups=groups).get_read_options()
    return read_table(X, expected_names=target + times, times=times, task=task, **roles)


def should_audit_as_files(table: Any, source: Any, y: Any, options: dict[str, Any]) -> bool:
    """Return whether `table` is a manifest, and no option requires a tabular audit."""
    from truefold.audits.files.manifest import is_manifest

    if any(is_option_set(options.get(name)) for name in _TABULAR_ONLY_OPTIONS):
        return False
    drop = options.get("drop", ())
    roles = [y, options.get("groups"), *(drop if isinstance(drop, list | tuple | set) else [drop])]
    return is_manifest(table, os.path.dirname(normalize_source_path(source) or ""), roles)


def is_option_set(option: Any) -> bool:
    return option is not None and not (isinstance(option, list | tuple | dict) and not option)


def discover_files(source: Any, test: Any, options: ManifestOptions, log: DiscoveryLog) -> list[FileRecord]:
    """Return the files of `source` and `test`, ordered by partition with the training set first."""
    source_path, test_path = normalize_source_path(source), normalize_source_path(test)
    if test_path and not os.path.exists(test_path):
        raise InputError(f"{test_path}: There is no such file or directory.")
    if source_path and test_path and os.path.samefile(source_path, test_path):
        raise InputError(f"{test_path} is both the training data and the test data.")
    files = _collect_files(source, options, log, exclude=test_path, is_test=False)
    if test is not None:
        test_files = _collect_files(test, options, log, exclude=source_path, is_test=True)
        for file in files:
            file.partition = file.partition or "train"
        files += [replace(file, partition="test") for file in test_files]
    if any(file.partition for file in files):
        log.skipped |= {
            file.path: "not in any partition of the split" for file in files if not file.partition
        }
        files = [file for partition in PARTITION_NAMES for file in files if file.partition == partition]
    return files


def _collect_files(
    source: Any, options: ManifestOptions, log: DiscoveryLog, *, exclude: str | None, is_test: bool
) -> list[FileRecord]:
    path = normalize_source_path(source)
    if path and os.path.isdir(path):
        files = _collect_from_directory(path, options, log, exclude, is_test)
    else:
        files = _collect_from_manifest(source, options, log, is_test)
    if not files:
        detail = "".join(f" {name} is skipped: {reason}." for name, reason in list(log.skipped.items())[-1:])
        raise InputError(f"There is no file to audit in {path or 'the table'}.{detail}")
    return files


def _collect_from_directory(
    root: str, options: ManifestOptions, log: DiscoveryLog, exclude: str | None, is_test: bool
) -> list[FileRecord]:
    """Return the files under `root`, labelled by its subdirectories and by any manifests in it."""
    files = drop_annotation_files(walk_directory(root, log, exclude=exclude), log)
    table_paths = [file.path for file in files if file.suffix in _TABLE_SUFFIXES]
    if len(table_paths) > _MAX_MANIFESTS:
        table_paths = [path for path in table_paths if os.path.dirname(path) == root]
    table_paths = table_paths if len(table_paths) <= _MAX_MANIFESTS else []
    assign_partitions_and_labels(files, root)
    data_files = [file for file in files if file.path not in table_paths]
    manifests = {
        path: rows
        for path in table_paths
        if data_files and (rows := _read_manifest_rows(path, data_files, options, log))
    }
    if not is_test:
        _validate_manifest_columns(options, root, [row for rows in manifests.values() for row in rows])
    if not manifests:
        return files
    log.ignored += [path for path in table_paths if path not in manifests]
    return _apply_manifests(data_files, manifests, log)


def _read_manifest_rows(
    path: str, files: list[FileRecord], options: ManifestOptions, log: DiscoveryLog
) -> list["ManifestRow"]:
    """Return the rows of the table at `path` if it lists some of `files`, else an empty list."""
    from truefold.audits.files import manifest
    from truefold.io import find_column, read_table

    if "submission" in os.path.basename(path).lower():  # a competition's template, with placeholder labels
        return []
    try:
        frame = read_table(path, **options.get_read_options()).frame
    except InputError as error:
        log.notes.append(f"No labels were taken from {error}")
        return []
    has_paths = manifest.has_column(frame, options.paths)
    resolved = manifest.match_path_column(
        frame[[find_column(list(frame), options.paths)]] if has_paths else frame, files, path
    )
    if resolved is None:
        return []
    inferred_target = manifest.infer_label_column(frame, resolved[0]) if options.target is None else None
    target, groups = (
        name if manifest.has_column(frame, name) else None for name in (options.target, options.groups)
    )
    log.tables.append(path)
    if (target := target or inferred_target) is not None:
        log.notes.append(f"Labels are from the column {quote_value(target)} of {path}.")
    elif frame.shape[1] > 1:
        log.notes.append(
            f"To use labels from {path}, pass one of {format_list(frame.columns, 9)} as --target."
        )
    return manifest.parse_manifest_rows(frame, *resolved, target, groups)


def _validate_manifest_columns(options: ManifestOptions, root: str, rows: list["ManifestRow"]) -> None:
    for name, is_present in (
        (options.target, any(row.label for row in rows)),
        (options.groups, any(row.group for row in rows)),
        (options.paths, bool(rows)),
    ):
        if name is not None and not isinstance(name, str):
            raise InputError(
                "For a directory, target, groups and paths must be column names of a table in it. "
                "To give values, pass a table of paths instead."
            )
        if name is not None and not is_present:
            raise InputError(
                f"No table in {root} lists its files and has a column {quote_value(name)}. "
                "With one directory for each class, no column name is needed."
            )


def _apply_manifests(
    files: list[FileRecord], manifests: dict[str, list["ManifestRow"]], log: DiscoveryLog
) -> list[FileRecord]:
    """Return `files` with the labels, partitions and groups of their manifest rows.

    A file that is listed in two partitions is returned twice.
    """
    partitions = {path: parse_partition_name(os.path.basename(path)) for path in manifests}
    is_split = len(set(partitions.values()) - {None}) > 1
    if labels := {row.label for rows in manifests.values() for row in rows} - {None}:
        files = [file if file.label in labels else replace(file, label=None) for file in files]
    by_path = {file.path: file for file in files}
    listed_files: dict[tuple[str, str | None], FileRecord] = {}
    repeated_files = []
    skipped_names = {
        os.path.basename(name) for path in log.skipped for name in (path, os.path.splitext(path)[0])
    }
    # Manifests with a partition name or with labels take precedence over the others.
    for table in sorted(
        manifests, key=lambda path: (not partitions[path], not any(entry.label for entry in manifests[path]))
    ):
        seen_keys = set()
        for row_index, row in enumerate(manifests[table]):
            if row.path is None:
                if os.path.basename(row.cell or "") not in skipped_names:
                    _log_missing_file(row, row_index, table, log)
                continue
            file = by_path[row.path]
            partition = row.partition or (partitions[table] if is_split else None) or file.partition
            file = replace(
                file, label=row.label or file.label, partition=partition, group=row.group, row_index=row_index
            )
            if (key := (row.path, partition)) in seen_keys:
                repeated_files.append(file)
            listed_files.setdefault(key, file)
            seen_keys.add(key)
    partitioned_paths = {path for path, partition in listed_files if partition}
    listed_paths = {path for path, _ in listed_files}
    if unlisted_files := [file for file in files if file.path not in listed_paths]:
        log.notes.append(
            f"No table lists {format_count(len(unlisted_files), 'file')}, such as {unlisted_files[0].path}."
        )
    return [
        *(file for file in listed_files.values() if file.partition or file.path not in partitioned_paths),
        *repeated_files,
        *unlisted_files,
    ]


def _collect_from_manifest(
    source: Any, options: ManifestOptions, log: DiscoveryLog, is_test: bool
) -> list[FileRecord]:
    """Return the files that the manifest `source` lists. For a test set, it may be a (paths, labels) pair."""
    from truefold.audits.files import manifest
    from truefold.io import find_column, read_table

    target, groups, path = options.target, options.groups, normalize_source_path(source)
    if is_test and isinstance(source, tuple) and len(source) == 2 and not normalize_source_path(source[0]):
        source, target = source
    elif is_test:
        target = target if isinstance(target, str) else None
    if path:
        expected_columns = [target] if isinstance(target, str) and not is_test else []
        source = read_table(path, expected_names=expected_columns, **options.get_read_options())
        log.notes += source.notes
        log.tables.append(path)
    frame, base_directory = manifest.to_manifest_frame(source), os.path.dirname(path or "")
    candidate_columns = frame if options.paths is None else frame[[find_column(list(frame), options.paths)]]
    resolved = manifest.find_path_column(candidate_columns, base_directory, "test" if is_test else "train")
    if resolved is None and options.paths is not None:
        resolved = manifest.match_path_column(
            candidate_columns, walk_directory(base_directory or ".", DiscoveryLog()), path or ""
        )
    if resolved is None:
        raise InputError(
            f"{path or 'The table'}: No column names files that exist relative to the table or the working "
            "directory."
        )
    if is_test:
        target = target if not isinstance(target, str) or manifest.has_column(frame, target) else None
        groups = groups if manifest.has_column(frame, groups) else None
    elif target is None:
        target = manifest.infer_label_column(frame, resolved[0])
    if not is_test and frame.shape[1] > 2:
        log.notes.append(
            f"The files in {quote_value(resolved[0])} were audited. Drop it to audit the other columns."
        )
    files = []
    for row_index, row in enumerate(manifest.parse_manifest_rows(frame, *resolved, target, groups)):
        if row.path is None:
            _log_missing_file(row, row_index, path or "the table", log)
        elif file := load_file_record(row.path, log):
            files.append(
                replace(file, label=row.label, partition=row.partition, group=row.group, row_index=row_index)
            )
    return files


def _log_missing_file(row: "ManifestRow", row_index: int, table: str, log: DiscoveryLog) -> None:
    if row.cell:
        log.skipped[row.cell] = f"listed in {table}, but matches no file or several files"
    else:
        log.skipped[f"row {row_index} of {table}"] = "has no file path"
