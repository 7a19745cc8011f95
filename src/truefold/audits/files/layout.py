"""List the files in a directory tree, and infer their partitions and labels from the directory names."""

import os
import re
import stat
from collections import Counter
from dataclasses import dataclass, field

from truefold.core.errors import InputError

MAX_FILES, MAX_FILE_BYTES = 1_000_000, 1_000_000_000
_MAX_DIRECTORY_VISITS = 8  # of one directory, through symbolic links
_SYSTEM_FILE_NAMES = {
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "icon\r",
    "__macosx",
    "__pycache__",
    "@eadir",
}
_DOCUMENTATION_FILE_NAMES = {
    name + suffix
    for name in ("readme", "license", "licence", "copying", "classes")
    for suffix in ("", ".txt", ".md")
}
PARTITION_NAMES = "train", "validation", "test"
_PARTITION_ALIASES = {"train": "train", "training": "train"}
_PARTITION_ALIASES |= dict.fromkeys(("val", "valid", "validation", "dev"), "validation")
_PARTITION_ALIASES |= dict.fromkeys(("test", "testing", "holdout", "eval"), "test")
_GENERIC_DIRECTORY_NAMES = {
    "images",
    "imgs",
    "img",
    "masks",
    "labels",
    "annotations",
    "audio",
    "files",
    "data",
}
_ANNOTATION_SUFFIXES = {".txt", ".xml", ".json", ".xmp", ".lab"}


@dataclass(slots=True)
class FileRecord:
    path: str  # absolute, or relative to the working directory
    stem: str
    suffix: str  # in lower case
    size: int
    modified_time: float
    label: str | None = None
    partition: str | None = None  # "train", "validation" or "test"
    group: str | None = None  # from the `groups` argument
    row_index: int | None = None  # in the manifest


@dataclass
class DiscoveryLog:
    """The paths that file discovery excluded, and its notes. `FolderAudit` has fields of the same names."""

    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by path, for files that may be data
    ignored: list[str] = field(default_factory=list)  # not data, such as hidden files and annotations
    tables: list[str] = field(default_factory=list)  # the manifests that were used
    notes: list[str] = field(default_factory=list)

    def record_read_error(self, path: str, error: OSError) -> None:
        self.skipped[path] = f"cannot be read: {(error.strerror or str(error)).lower()}"


def load_file_record(path: str, log: DiscoveryLog) -> FileRecord | None:
    """Return the record of the file at `path`, or None after recording in `log` why it is skipped."""
    try:
        stat_result = os.stat(path)
    except OSError as error:
        log.record_read_error(path, error)
        return None
    if not stat.S_ISREG(stat_result.st_mode):
        log.skipped[path] = "not a regular file"
    elif not stat_result.st_size:
        log.skipped[path] = "empty"
    elif stat_result.st_size > MAX_FILE_BYTES:
        log.skipped[path] = f"too large: over {MAX_FILE_BYTES / 1e9:g} GB"
    elif not os.access(path, os.R_OK):
        log.skipped[path] = "cannot be read: permission denied"
    else:
        stem, suffix = os.path.splitext(os.path.basename(path))
        return FileRecord(path, stem, suffix.lower(), stat_result.st_size, stat_result.st_mtime)
    return None


def walk_directory(root: str, log: DiscoveryLog, *, exclude: str | None = None) -> list[FileRecord]:
    """Return the files under `root` but not under `exclude`, in name order.

    Symbolic links are followed unless they form a cycle.
    """
    files: list[FileRecord] = []
    excluded_path, visit_counts = exclude and os.path.realpath(exclude), Counter[str]()
    stack: list[tuple[str, tuple[str, ...]]] = [(root, ())]
    while stack:
        directory, ancestors = stack.pop()
        real_path = os.path.realpath(directory)
        visit_counts[real_path] += 1
        if real_path == excluded_path and not os.path.islink(directory):
            continue
        if any(os.path.join(ancestor, "").startswith(os.path.join(real_path, "")) for ancestor in ancestors):
            log.skipped[directory] = "a symbolic link to a parent directory"
        elif visit_counts[real_path] > _MAX_DIRECTORY_VISITS:
            log.skipped[directory] = f"already reached {_MAX_DIRECTORY_VISITS} times through symbolic links"
        else:
            subdirectories = _scan_directory(directory, files, log)
            stack += [(child, (*ancestors, real_path)) for child in reversed(subdirectories)]
        if len(files) > MAX_FILES:
            raise InputError(f"{root} contains more than {MAX_FILES:,} files: audit a subset of them.")
    return files


def _scan_directory(directory: str, files: list[FileRecord], log: DiscoveryLog) -> list[str]:
    """Append the files directly in `directory` to `files`, and return its subdirectories."""
    try:
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=lambda entry: entry.name)
    except OSError as error:
        log.record_read_error(directory, error)
        return []
    subdirectories = []
    for entry in entries:
        name = entry.name.lower()
        if name.startswith((".", "~$")) or name in _SYSTEM_FILE_NAMES:
            log.ignored.append(entry.path)
        elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            subdirectories.append(entry.path)
        elif name in _DOCUMENTATION_FILE_NAMES:
            log.ignored.append(entry.path)
        elif file := load_file_record(entry.path, log):
            files.append(file)
    return subdirectories


def parse_partition_name(name: str) -> str | None:
    """Return the partition that a name such as "Train", "val2017" or "seg_test" denotes, or None."""
    words = (word.removesuffix("set") for word in re.findall("[a-z]+", name.lower()))
    partitions = {_PARTITION_ALIASES[word] for word in words if word in _PARTITION_ALIASES}
    return partitions.pop() if len(partitions) == 1 else None


def drop_annotation_files(files: list[FileRecord], log: DiscoveryLog) -> list[FileRecord]:
    """Remove sidecar text files that share a data file's stem. Identical annotations are not duplicates."""
    text_files = [file for file in files if file.suffix in _ANNOTATION_SUFFIXES]
    stems = {file.stem for file in files if file.suffix not in _ANNOTATION_SUFFIXES} if text_files else set()
    sidecar_paths = [file.path for file in text_files if file.stem in stems]
    if len(sidecar_paths) <= max(len(text_files), len(stems)) / 2:
        return files
    log.ignored += sidecar_paths
    dropped_paths = set(sidecar_paths)
    return [file for file in files if file.path not in dropped_paths]


def assign_partitions_and_labels(files: list[FileRecord], root: str) -> None:
    """Set each file's partition and label. The label is the first directory that varies in a partition."""
    file_counts = Counter(os.path.dirname(file.path) for file in files)
    components = {
        directory: [name for name in os.path.relpath(directory, root).split(os.sep) if name != "."]
        for directory in file_counts
    }
    partitions = _infer_partitions(components, file_counts)
    for directory, path in components.items():
        components[directory] = [
            name
            for name in path
            if name.lower() not in _GENERIC_DIRECTORY_NAMES
            and not (directory in partitions and parse_partition_name(name) == partitions[directory])
        ]
    depths = {
        partition: _find_class_depth(
            [path for directory, path in components.items() if partitions.get(directory) == partition]
        )
        for partition in (None, *PARTITION_NAMES)
    }
    for file in files:
        directory = os.path.dirname(file.path)
        file.partition = partitions.get(directory)
        path, depth = components[directory], depths[file.partition]
        file.label = path[depth] if depth < len(path) else None


def _infer_partitions(components: dict[str, list[str]], file_counts: Counter[str]) -> dict[str, str]:
    """Return the partition of each directory, or an empty dictionary if the tree is not split.

    A class may be named "train", so a split needs two partition names, which either are "train" and "test"
    or contain most of the files.
    """
    for depth in range(max(map(len, components.values()), default=0)):
        parsed = {
            directory: parse_partition_name(path[depth])
            for directory, path in components.items()
            if depth < len(path)
        }
        partitions = {directory: partition for directory, partition in parsed.items() if partition}
        has_standard_names = {"train", "test"} <= {
            components[directory][depth].lower() for directory in partitions
        }
        if len(set(partitions.values())) > 1 and (
            has_standard_names or sum(map(file_counts.__getitem__, partitions)) > file_counts.total() / 2
        ):
            return partitions
    return {}


def _find_class_depth(paths: list[list[str]]) -> int:
    """Return the first depth at which `paths` differ, or else the last depth."""
    for depth in range(max_depth := max(map(len, paths), default=0)):
        if len({path[depth] for path in paths if depth < len(path)}) > 1:
            return depth
    return max(max_depth - 1, 0)
