"""Audit a dataset of files for duplicates, shared groups and metadata that predicts the label."""

import hashlib
import os
import platform
import warnings
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from truefold import __version__
from truefold.audits.files.artifacts import ARTIFACT_CHECKS, detect_artifacts
from truefold.audits.files.discovery import ManifestOptions, discover_files, is_option_set
from truefold.audits.files.duplicates import (
    FileDuplicates,
    find_connected_components,
    find_duplicate_files,
    group_by_shared_key,
    has_conflicting_labels,
    report_duplicate_files,
    report_shared_file_groups,
)
from truefold.audits.files.layout import PARTITION_NAMES, DiscoveryLog, FileRecord
from truefold.audits.files.metadata import collect_file_metadata, group_files_by_label
from truefold.core.errors import InputError
from truefold.core.findings import Finding, sort_by_severity
from truefold.core.formatting import format_count, format_list
from truefold.core.serialization import to_jsonable
from truefold.core.validation import validate_seed
from truefold.reports.mixins import ReportMixin

if TYPE_CHECKING:
    import pandas as pd

_MAX_THUMBNAIL_BYTES = 2_000_000
_MIN_FILES = 20
_IGNORED_OPTIONS = "task", "positive", "drop"  # accepted with a manifest, but without effect
_PASSED_MESSAGES = {
    "duplicates": "no exact duplicate files detected",
    "near-duplicates": "no near-duplicate images detected",
    "file-artefact": "no predictive size, dimension, duration, format, date, name or order detected",
}


@dataclass(frozen=True, repr=False)
class FolderAudit(ReportMixin):
    """The result of :func:`audit` for a directory of files or a table of file paths.

    Paths keep the form in which the input was given, so they can be opened from the same working directory.

    Attributes:
        findings: The problems that were found, most severe first.
        files: One dictionary for each audited file, with its ``path``, ``label``, ``part`` (``"train"``,
            ``"validation"``, ``"test"`` or None) and ``group``. Duplicates have the same ``group`` number,
            as do files with the same value of ``groups``.
        families: The duplicate clusters. Each holds the paths of files that are exact duplicates or
            near-duplicates of one another.
        conflicts: The clusters in ``families`` whose files have different labels.
        parts: The number of files in each partition. It is empty if the files are not split.
        classes: The number of files with each label. It is empty if there are no labels.
        skipped: The reason why each file that may be data was not audited, by path.
        ignored: The paths that are not data, such as hidden files, documentation and annotations.
        tables: The paths of the tables from which file paths and labels were read.
        sound: A message for each check that ran and found nothing, by finding code.
        unchecked: The reason why each of the other checks could not run, by finding code.
        notes: Remarks on how the files were read and sampled.
        repeat: What is needed to reproduce the audit: the ``seed``, the software ``versions``, and a
            ``fingerprint`` of the files' names, sizes, labels and partitions.
    """

    view = "folder"

    findings: tuple[Finding, ...]
    files: tuple[dict[str, Any], ...]
    families: tuple[tuple[str, ...], ...]
    conflicts: tuple[tuple[str, ...], ...]
    parts: dict[str, int]
    classes: dict[str, int]
    skipped: dict[str, str]
    ignored: tuple[str, ...]
    tables: tuple[str, ...]
    sound: dict[str, str]
    unchecked: dict[str, str]
    notes: tuple[str, ...]
    repeat: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as a dictionary of JSON types."""
        # `files` can be large and already holds JSON types, so it bypasses `to_jsonable`.
        return to_jsonable(vars(self) | {"files": ()}) | {"files": [dict(file) for file in self.files]}

    def to_table(self, path: str | os.PathLike[str] | None = None) -> "pd.DataFrame":
        """Return a table with one row for each file, to split or evaluate without separating duplicates.

        Args:
            path: A file to which the table is also written.

        Returns:
            A data frame with the columns ``path`` and ``group``, and ``label`` and ``part`` if the files
            have them.

        Raises:
            InputError: If ``path`` is one of the audited files.
        """
        import pandas as pd

        column_names = ["path", *["label"] * bool(self.classes), "group", *["part"] * bool(self.parts)]
        if path is not None:
            self._write_table(Path(path).expanduser(), column_names)
        return pd.DataFrame(list(self.files), columns=column_names, dtype=object).astype({"group": int})

    def _write_table(self, output_path: Path, column_names: list[str]) -> None:
        import pandas as pd

        from truefold.io.write import write_table

        file_paths = [file["path"] for file in self.files]
        if output_path.exists() and any(
            os.path.exists(input_path) and output_path.samefile(input_path)
            for input_path in (*self.tables, *self.skipped, *file_paths)
        ):
            raise InputError(f"{output_path} is one of the audited files: choose another output file.")
        if invalid_paths := [path for path in file_paths if _escape_invalid_utf8(path) != path]:
            warnings.warn(
                f"Bytes that are not UTF-8 are written as \\xNN in {format_count(len(invalid_paths), 'name')}"
                f", such as {_escape_invalid_utf8(invalid_paths[0])}.",
                stacklevel=3,
            )
        escaped_files = ({**file, "path": _escape_formula(file["path"])} for file in self.files)
        rows = [[_escape_invalid_utf8(file[name]) for name in column_names] for file in escaped_files]
        write_table(pd.DataFrame(rows, columns=column_names), output_path)

    def figures(self) -> dict[str, Any]:
        """Return an empty dictionary, because an audit of files has no figures."""
        return {}

    def details(self) -> dict[str, Any]:
        """Return the extra data of the HTML report: ``repeat``, and base64 JPEG ``thumbnails`` by path."""
        return {"repeat": self.repeat, "thumbnails": self._encode_thumbnails()}

    def _encode_thumbnails(self) -> dict[str, str]:
        try:
            from truefold.audits.files.images import DECODABLE_SUFFIXES, UnreadableImageError, make_thumbnail
        except ImportError:
            return {}
        thumbnails, available_bytes = {}, _MAX_THUMBNAIL_BYTES
        for path in dict.fromkeys(row["path"] for finding in self.findings for row in finding.evidence):
            if available_bytes > 0 and os.path.splitext(path)[1].lower() in DECODABLE_SUFFIXES:
                with suppress(UnreadableImageError):  # if it was deleted, the report shows only its name
                    thumbnails[path] = b64encode(make_thumbnail(Path(path))).decode()
                    available_bytes -= len(thumbnails[path])
        return thumbnails


def _escape_formula(path: str) -> str:
    """Prefix "./" to `path` if a spreadsheet would evaluate it as a formula.

    The usual escape, a leading quote, would make the path invalid.
    """
    return os.path.join(".", path) if path.lstrip().startswith(("=", "@", "+", "-")) else path


def _escape_invalid_utf8(cell: Any) -> Any:
    r"""Return `cell` with bytes that are not valid UTF-8 written as escapes, such as \xe9."""
    return os.fsencode(cell).decode(errors="backslashreplace") if isinstance(cell, str) else cell


def audit_files(
    source: Any,
    columns: ManifestOptions,
    *,
    test: Any = None,
    allow: Sequence[str] = (),
    seed: int = 0,
    **other_options: Any,
) -> FolderAudit:
    """Audit the files of `source` and `test`, each of which is a directory or a manifest (a table of paths).

    `other_options` are the arguments of `audit` for tabular data. Setting one raises InputError, unless it is
    in _IGNORED_OPTIONS.
    """
    allow = [allow] if isinstance(allow, str) else list(allow or ())
    _validate_options(allow, seed, other_options)
    log = DiscoveryLog()
    duplicates = find_duplicate_files(discover_files(source, test, columns, log), log)
    if not (files := duplicates.files):
        path, reason = next(iter(log.skipped.items()))
        raise InputError(f"No file can be read. {path}: {reason}.")
    artifact_findings, artifact_skip_reason = _check_artifacts(duplicates, allow, seed, log)
    findings = sort_by_severity(
        [*report_duplicate_files(duplicates), *report_shared_file_groups(files), *artifact_findings]
    )
    clusters = [
        [files[index] for index in indices]
        for indices in group_by_shared_key(range(len(files)), duplicates.cluster_ids.__getitem__)
    ]
    unchecked = {"near-duplicates": duplicates.image_skip_reason, "file-artefact": artifact_skip_reason}
    failed_codes = {finding.code for finding in findings}
    partition_sizes = Counter(file.partition for file in files)
    return FolderAudit(
        findings=findings,
        files=tuple(
            {"path": file.path, "label": file.label, "part": file.partition, "group": group}
            for file, group in zip(files, _assign_group_ids(duplicates), strict=True)
        ),
        families=tuple(tuple(file.path for file in cluster) for cluster in clusters),
        conflicts=tuple(
            tuple(file.path for file in cluster) for cluster in clusters if has_conflicting_labels(cluster)
        ),
        parts={
            partition: partition_sizes[partition]
            for partition in PARTITION_NAMES
            if partition in partition_sizes
        },
        classes=dict(Counter(file.label for file in files if file.label is not None)),
        skipped=log.skipped,
        ignored=tuple(log.ignored),
        tables=tuple(log.tables),
        sound={
            code: message
            for code, message in _PASSED_MESSAGES.items()
            if code not in failed_codes and not unchecked.get(code)
        },
        unchecked={code: skip_reason for code, skip_reason in unchecked.items() if skip_reason},
        notes=tuple(log.notes),
        repeat=_make_reproducibility_record(files, seed),
    )


def _validate_options(allow: list[str], seed: Any, other_options: dict[str, Any]) -> None:
    if unsupported := [
        name for name, value in other_options.items() if is_option_set(value) and name not in _IGNORED_OPTIONS
    ]:
        raise InputError(
            f"An audit of files does not take {format_list(unsupported)}, which is for tabular data only."
        )
    valid_names = [name for check in ARTIFACT_CHECKS for name in (check.name, *check.columns)]
    if invalid_names := [name for name in allow if name not in valid_names]:
        names = format_list((check.name for check in ARTIFACT_CHECKS), len(ARTIFACT_CHECKS))
        raise InputError(
            f"allow cannot contain {format_list(invalid_names)} for files. Valid values are {names}."
        )
    validate_seed(seed)


def _check_artifacts(
    duplicates: FileDuplicates, allow: list[str], seed: int, log: DiscoveryLog
) -> tuple[list[Finding], str | None]:
    """Return the artefact findings, and the reason if the check was skipped.

    Each duplicate cluster counts as one file, because duplicates would overstate statistical significance.
    """
    representatives: dict[int, FileRecord] = {}
    for file, cluster_id in zip(duplicates.files, duplicates.cluster_ids, strict=True):
        if file.label is not None:
            representatives.setdefault(cluster_id, file)
    if not representatives:
        return [], "there are no labels: use one directory for each class, or a table of paths and labels"
    classes = group_files_by_label(list(representatives.values()))
    if len(classes) < 2 or sum(map(len, classes.values())) < _MIN_FILES:
        return [], f"it needs {_MIN_FILES} distinct files, in two or more classes of at least five files"
    metadata = collect_file_metadata(classes, len(duplicates.files), seed)
    log.notes += metadata.notes
    if len(metadata.files) < len(representatives):
        sample_text = (
            f"{format_count(len(metadata.files), 'file')} in {format_count(len(classes), 'class', 'classes')}"
        )
        log.notes.append(f"File metadata was checked on a sample of {sample_text}.")
    try:
        return list(detect_artifacts(metadata, allow, seed)), None
    except InputError as error:
        return [], str(error).rstrip(".")


def _assign_group_ids(duplicates: FileDuplicates) -> list[int]:
    """Return a group id for each file, shared by files that are duplicates or are in the same user group."""
    indices = range(len(duplicates.files))
    linked_groups = [
        *group_by_shared_key(indices, duplicates.cluster_ids.__getitem__),
        *group_by_shared_key(indices, lambda index: duplicates.files[index].group),
    ]
    group_ids: dict[int, int] = {}
    roots = find_connected_components(
        len(indices), ((members[0], index) for members in linked_groups for index in members)
    )
    return [group_ids.setdefault(root, len(group_ids)) for root in roots]


def _make_reproducibility_record(files: list[FileRecord], seed: int) -> dict[str, Any]:
    listing = ascii([(file.stem, file.size, file.label, file.partition) for file in files])
    versions = {"truefold": __version__, "Python": platform.python_version()}
    return {
        "seed": seed,
        "versions": versions,
        "fingerprint": hashlib.sha256(listing.encode()).hexdigest()[:16],
    }
