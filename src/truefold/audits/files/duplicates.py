"""Find and report files that are byte-for-byte duplicates, and images that are near-duplicates."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from truefold.audits.files.layout import PARTITION_NAMES, DiscoveryLog, FileRecord
from truefold.audits.files.metadata import IMAGE_SUFFIXES, WAV_SUFFIXES, read_wav_metadata
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import format_count

_PREFIX_BYTES = 1 << 16
_TEST_FRACTION = 0.2
_MAX_EXAMPLE_CLUSTERS, _MAX_EXAMPLE_FILES = 24, 4
_GROUPS_OUT_HINT = "--groups-out FILE writes a groups column for `truefold split` and `truefold evaluate`."
MISSING_IMAGE_EXTRA_MESSAGE = "augmented images need pip install pillow opencv-python-headless faiss-cpu"

FileCluster = list[FileRecord]  # ordered by partition, with the training set first


@dataclass(frozen=True)
class FileDuplicates:
    """The readable files. Exact duplicates share a content id, and all duplicates share a cluster id."""

    files: list[FileRecord]
    content_ids: list[int]
    cluster_ids: list[int]
    image_skip_reason: str | None  # why near-duplicate detection did not run


def find_duplicate_files(files: list[FileRecord], log: DiscoveryLog) -> FileDuplicates:
    """Cluster `files` by exact and near duplication, and record the unreadable ones in `log.skipped`."""
    content_ids = _find_exact_duplicates(files, log)
    unique_indices = [
        index
        for index, content_id in enumerate(content_ids)
        if content_id == index and files[index].path not in log.skipped
    ]
    read_errors = {
        index: "not a WAV file, or a damaged one"
        for index in unique_indices
        if files[index].suffix in WAV_SUFFIXES and not read_wav_metadata(files[index].path)
    }
    pairs, skip_reason = _find_near_duplicate_images(files, unique_indices, read_errors)
    log.skipped |= {
        file.path: read_errors[content_id]
        for file, content_id in zip(files, content_ids, strict=True)
        if content_id in read_errors
    }
    readable = [index for index, file in enumerate(files) if file.path not in log.skipped]
    cluster_ids = find_connected_components(len(files), [*enumerate(content_ids), *pairs])
    return FileDuplicates(
        [files[index] for index in readable],
        [content_ids[index] for index in readable],
        [cluster_ids[index] for index in readable],
        skip_reason,
    )


def find_connected_components(node_count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """Return, for each node, the lowest node in its connected component (union-find)."""
    parents = list(range(node_count))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for pair in pairs:
        low, high = sorted(map(find_root, pair))
        parents[high] = low
    return list(map(find_root, range(node_count)))


def group_by_shared_key(indices: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    """Return the groups of two or more `indices` that have the same `key`, ignoring keys of None."""
    groups = defaultdict(list)
    for index in indices:
        groups[key(index)].append(index)
    return [members for group_key, members in groups.items() if len(members) > 1 and group_key is not None]


def _find_exact_duplicates(files: list[FileRecord], log: DiscoveryLog) -> list[int]:
    """Return, for each file, the index of the first file with the same content.

    Files are compared by size, then by a hash of their prefix, and only then by a hash of all their content.
    """

    def compute_digest(index: int, *, full: bool) -> bytes | None:
        try:
            with open(files[index].path, "rb", buffering=0) as file:
                return (
                    hashlib.file_digest(file, "sha256") if full else hashlib.sha256(file.read(_PREFIX_BYTES))
                ).digest()
        except OSError as error:
            log.record_read_error(files[index].path, error)
            return None

    content_ids = list(range(len(files)))
    for same_size in group_by_shared_key(range(len(files)), lambda index: files[index].size):
        for same_prefix in group_by_shared_key(same_size, lambda index: compute_digest(index, full=False)):
            is_short = files[same_prefix[0]].size <= _PREFIX_BYTES
            for identical in (
                [same_prefix]
                if is_short
                else group_by_shared_key(same_prefix, lambda index: compute_digest(index, full=True))
            ):
                for index in identical:
                    content_ids[index] = identical[0]
    return content_ids


def _find_near_duplicate_images(
    files: list[FileRecord], unique_indices: list[int], read_errors: dict[int, str]
) -> tuple[list[tuple[int, int]], str | None]:
    """Return the near-duplicate pairs, and the reason if detection was skipped. Update `read_errors`."""
    if not any(files[index].suffix in IMAGE_SUFFIXES for index in unique_indices):
        return [], "near-duplicate detection applies only to images, and there are none"
    try:
        from truefold.audits.files.images import DECODABLE_SUFFIXES, find_duplicate_images
    except ImportError:
        return [], MISSING_IMAGE_EXTRA_MESSAGE
    images = [index for index in unique_indices if files[index].suffix in DECODABLE_SUFFIXES]
    matches = find_duplicate_images([Path(files[index].path) for index in images])
    read_errors |= {images[index]: reason for index, reason in matches.read_errors.items()}
    return [(images[a], images[b]) for a, b in matches.pairs.tolist()], None


def report_duplicate_files(duplicates: FileDuplicates) -> Iterator[Finding]:
    """Yield findings for exact duplicates and near-duplicates, across and within partitions."""
    indices = range(len(duplicates.files))
    exact = group_by_shared_key(indices, duplicates.content_ids.__getitem__)
    near = [
        members
        for members in group_by_shared_key(indices, duplicates.cluster_ids.__getitem__)
        if len({duplicates.content_ids[index] for index in members}) > 1
    ]
    for code, description, index_groups in (
        ("duplicates", "an exact duplicate", exact),
        ("near-duplicates", "a near-duplicate", near),
    ):
        clusters = [[duplicates.files[index] for index in members] for members in index_groups]
        if cross_partition := list(filter(_spans_partitions, clusters)):
            yield _make_cross_partition_finding(code, description, cross_partition, duplicates.files)
        if within_partition := [cluster for cluster in clusters if not _spans_partitions(cluster)]:
            yield _make_within_partition_finding(code, description, within_partition, duplicates.files)


def _spans_partitions(cluster: FileCluster) -> bool:
    return cluster[0].partition != cluster[-1].partition


def report_shared_file_groups(files: list[FileRecord]) -> Iterator[Finding]:
    """Yield a finding if the files of any user-defined group are in more than one partition."""
    index_groups = group_by_shared_key(range(len(files)), lambda index: files[index].group)
    clusters = [[files[index] for index in members] for members in index_groups]
    if cross_partition := list(filter(_spans_partitions, clusters)):
        message = f"Files of {format_count(len(cross_partition), 'group')} are in more than one partition."
        yield _make_cluster_finding(
            "shared-groups", Severity.ERROR, message, f"Split again: {_GROUPS_OUT_HINT}", cross_partition
        )


def has_conflicting_labels(cluster: FileCluster) -> bool:
    return len({file.label for file in cluster} - {None}) > 1


def _make_cross_partition_finding(
    code: str, description: str, clusters: list[FileCluster], files: list[FileRecord]
) -> Finding:
    partition_sizes = Counter(file.partition for file in files)
    overlap_counts = Counter(
        (file.partition, cluster[0].partition)
        for cluster in clusters
        for file in cluster
        if file.partition != cluster[0].partition
    )
    clauses = []
    for (partition, source), file_count in overlap_counts.most_common():
        total = format_count(partition_sizes[partition], f"{partition} file")
        percent = _format_percent(file_count / partition_sizes[partition])
        verb = "has" if file_count == 1 else "have"
        clauses.append(f"{file_count:,} of {total} ({percent}) {verb} {description} in {source}")
    conflicts = _describe_label_conflicts(clusters)
    message = f"{'; '.join(clauses)}. The model is scored on data that it has seen.{conflicts}"
    fix = f"Remove them from one partition, or split again by duplicate cluster: {_GROUPS_OUT_HINT}"
    return _make_cluster_finding(code, Severity.ERROR, message, fix, clusters)


def _make_within_partition_finding(
    code: str, description: str, clusters: list[FileCluster], files: list[FileRecord]
) -> Finding:
    partitions = [
        partition
        for partition in PARTITION_NAMES
        if any(cluster[0].partition == partition for cluster in clusters)
    ]
    file_count = sum(not partitions or file.partition in partitions for file in files)
    # A test file is unseen only if the rest of its cluster is in the test set too.
    leaked_fraction = (
        sum(len(cluster) * (1 - _TEST_FRACTION ** (len(cluster) - 1)) for cluster in clusters) / file_count
    )
    scope_text = " of those files" if partitions else ""
    location_text = f" within their own partition ({', '.join(partitions)})" if partitions else ""
    message = (
        f"{sum(map(len, clusters)):,} of {file_count:,} files have {description}{location_text}, in "
        f"{format_count(len(clusters), 'cluster')}. After a random 80/20 split{scope_text}, about "
        f"{_format_percent(leaked_fraction)} of the test files would have one in the training set."
        f"{_describe_label_conflicts(clusters)}"
    )
    fix = f"Keep each duplicate cluster in one partition of every split: {_GROUPS_OUT_HINT}"
    return _make_cluster_finding(
        code, Severity.NOTE if partitions else Severity.WARNING, message, fix, clusters
    )


def _describe_label_conflicts(clusters: list[FileCluster]) -> str:
    conflict_count = sum(map(has_conflicting_labels, clusters))
    return (
        f" In {format_count(conflict_count, 'cluster')}, the duplicates have different labels."
        if conflict_count
        else ""
    )


def _format_percent(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.01 else f"{100 * fraction:.1g}%"


def _make_cluster_finding(
    code: str, severity: Severity, message: str, fix: str, clusters: list[FileCluster]
) -> Finding:
    conflicts_first = sorted(clusters, key=lambda cluster: not has_conflicting_labels(cluster))
    evidence = tuple(
        {
            "family": cluster_index,
            "of": len(cluster),
            "path": file.path,
            "part": file.partition,
            "label": file.label,
        }
        for cluster_index, cluster in enumerate(conflicts_first[:_MAX_EXAMPLE_CLUSTERS])
        # Always include the last file, which is the one in another partition if there is any.
        for file in [*cluster[:-1][: _MAX_EXAMPLE_FILES - 1], cluster[-1]]
    )
    rows = tuple(dict.fromkeys(file.path for cluster in clusters for file in cluster))
    return Finding(code, severity, message, fix, rows=rows, evidence=evidence)
