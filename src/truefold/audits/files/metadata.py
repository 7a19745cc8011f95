"""Collect the metadata of files (size, date, name, and image or audio headers) without decoding content."""

import os
import struct
import warnings
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

import numpy as np

from truefold.audits.files import file_names
from truefold.audits.files.layout import FileRecord

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm", ".apng", ".jp2"}
WAV_SUFFIXES = {".wav", ".wave"}
# Only these decoders are allowed, because some of Pillow's others run external programs.
_IMAGE_FORMATS = "JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF"
_MAX_WAV_CHUNKS = 64
_EXIF_IFD_TAG, _DATETIME_ORIGINAL_TAG, _DATETIME_TAG = 0x8769, 0x9003, 0x0132
_FILE_SAMPLE_SIZE, _MAX_CLASSES, _MIN_CLASS_SIZE = 2_000, 30, 5
_BULK_WRITE_SECONDS = 1_800  # files written within this time, plus 1 s per file, were copied in one batch


def read_wav_metadata(path: str) -> dict[str, Any]:
    """Return the rate, channels, bits and duration of a WAV file, or {} if it is damaged.

    The header is parsed here because the `wave` module rejects floating-point samples.
    """
    try:
        with open(path, "rb") as file:
            header, metadata, byte_rate = file.read(12), {}, 0
            byte_order = ">" if header[:4] == b"RIFX" else "<"
            for _ in range(_MAX_WAV_CHUNKS if header[8:] == b"WAVE" else 0):
                chunk_id, chunk_size = struct.unpack(f"{byte_order}4sI", file.read(8))
                start = file.tell()
                if chunk_id == b"fmt ":
                    _, channels, sample_rate, byte_rate, _, bits = struct.unpack(
                        f"{byte_order}HHIIHH", file.read(16)
                    )
                    metadata = {"rate": sample_rate, "channels": channels, "bits": bits}
                elif chunk_id == b"data" and byte_rate:
                    return metadata | {"duration": min(chunk_size, os.path.getsize(path) - start) / byte_rate}
                file.seek(start + chunk_size + chunk_size % 2)
    except (OSError, struct.error):
        pass
    return {}


def read_image_metadata(path: str) -> dict[str, Any]:
    """Return the header fields of an image without decoding its pixels, or {} if it is damaged."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_IMAGE_FORMATS) as image:
            metadata: dict[str, Any] = {
                "width": image.width,
                "height": image.height,
                "format": image.format,
                "mode": image.mode,
            }
            if tables := getattr(image, "quantization", None):
                metadata["compression"] = sum(next(iter(tables.values()))) / 64
            return metadata | (_parse_capture_time(image.getexif()) if "exif" in image.info else {})
    except Exception:  # Pillow's decoders raise errors of many kinds
        return {}


def _parse_capture_time(exif: Any) -> dict[str, float]:
    date_text = exif.get_ifd(_EXIF_IFD_TAG).get(_DATETIME_ORIGINAL_TAG) or exif.get(_DATETIME_TAG)
    try:
        return {"taken": datetime.strptime(f"{date_text}Z", "%Y:%m:%d %H:%M:%S%z").timestamp()}
    except ValueError:
        return {}


@dataclass(frozen=True)
class FileMetadata:
    files: list[FileRecord]
    labels: list[str]
    columns: dict[str, list[Any]]  # None where a file has no such value
    intentional_columns: set[str]  # predictive only because files were named or sorted by label
    notes: list[str]


def group_files_by_label(files: list[FileRecord]) -> dict[str, list[FileRecord]]:
    """Return the files of the largest classes, by label. A numeric target is split at its median."""
    classes = defaultdict(list)
    for file in files:
        if file.label is not None:
            classes[file.label].append(file)
    if len(classes) > 10 and all(
        members[0].row_index is not None and _is_finite_number(label) for label, members in classes.items()
    ):
        values = [float(label) for label, members in classes.items() for _ in members]
        if len(classes) > len(values) / 10 or any(value % 1 for value in values):
            median, halves = np.median(values), defaultdict[str, list[FileRecord]](list)
            for label, members in classes.items():
                halves[f"{'over' if float(label) > median else 'up to'} {median:g}"] += members
            classes = halves
    largest = sorted(classes, key=lambda label: -len(classes[label]))[:_MAX_CLASSES]
    return {label: classes[label] for label in largest if len(classes[label]) >= _MIN_CLASS_SIZE}


def collect_file_metadata(classes: dict[str, list[FileRecord]], n_files: int, seed: int) -> FileMetadata:
    """Return the metadata table of the files in `classes`, or of a sample if there are many."""
    files = [file for members in classes.values() for file in members]
    labels = [label for label, members in classes.items() for _ in members]
    class_sizes = np.array([len(members) for members in classes.values()])
    sampling_rates = np.repeat(np.maximum(_FILE_SAMPLE_SIZE / len(files), 40 / class_sizes), class_sizes)
    sampled = np.flatnonzero(np.random.default_rng(seed).random(len(files)) < sampling_rates).tolist()
    # Use all names, because a sample would not show that numbering restarts in each class.
    token_lists, has_label_in_name = file_names.tokenize_file_names([file.stem for file in files], labels)
    # Names that contain the label were probably numbered class by class too, so their order is ignored.
    name_ranks = None if has_label_in_name else file_names.rank_file_names(token_lists, labels)
    is_sorted, time_span = _is_sorted_by_label(files), np.ptp([file.modified_time for file in files])
    files, labels = [files[index] for index in sampled], [labels[index] for index in sampled]
    rows = [_read_file_metadata(file) for file in files]
    columns: dict[str, list[Any]] = {
        name: [row.get(name) for row in rows] for name in dict.fromkeys(key for row in rows for key in row)
    }
    columns["name"] = file_names.extract_name_patterns(
        [token_lists[index] for index in sampled], len(classes)
    )
    if name_ranks is not None:
        columns["order"] = [name_ranks[index] for index in sampled]
    notes, intentional_columns = [], {"row"} if is_sorted else set()
    if time_span < _BULK_WRITE_SECONDS + n_files:
        del columns["date"]
        notes.append("The files were written in one batch, so their dates do not indicate their origin.")
    in_class_directories = all(file.label in os.path.dirname(file.path).split(os.sep) for file in files)
    if in_class_directories and is_sorted:
        del columns["row"]
    if has_label_in_name and in_class_directories:
        notes.append("File and directory names contain the class: do not use them as features.")
    elif has_label_in_name:
        columns["name"] = [
            f"{label} {pattern}" for label, pattern in zip(labels, columns["name"], strict=True)
        ]
        intentional_columns.add("name")
    return FileMetadata(files, labels, columns, intentional_columns, notes)


def _read_file_metadata(file: FileRecord) -> dict[str, Any]:
    suffix = file.suffix
    metadata = {
        "size": file.size,
        "date": file.modified_time,
        "row": file.row_index,
        "format": suffix[1:].upper(),
    }
    if suffix in IMAGE_SUFFIXES:
        return metadata | read_image_metadata(file.path)
    return metadata | read_wav_metadata(file.path) if suffix in WAV_SUFFIXES else metadata


def _is_sorted_by_label(files: list[FileRecord]) -> bool:
    """Return whether the manifest lists each class contiguously within each partition."""
    sorted_files = sorted(files, key=lambda file: (file.partition or "", file.row_index or 0))
    runs = [key for key, _ in groupby((file.partition, file.label) for file in sorted_files)]
    return len(runs) == len(set(runs))


def _is_finite_number(label: str) -> bool:
    try:
        return bool(np.isfinite(float(label)))
    except ValueError:
        return False
