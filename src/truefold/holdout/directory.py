"""The output directory of `split`: its metadata, partition files and sealed labels."""

import base64
import gzip
import hashlib
import json
import os
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from truefold.core.dataset import Dataset, SampleMetadata
from truefold.core.errors import InputError
from truefold.core.serialization import to_jsonable
from truefold.holdout.ledger import FORMAT_VERSION, compute_checksum
from truefold.io import Schema, read_table

METADATA_FILENAME, SEALED_FILENAME, LABELS_FILENAME = "split.json", "sealed.txt", "test-labels.csv"
_SEALED_HEADER = (
    "# Sealed by truefold, against accidents only. To take the labels out: truefold unseal FOLDER\n"
)
# The key in split.json of each field of `SplitMetadata`, in the order of the file.
_STORED_KEYS = {
    "format_version": "format", "truefold_version": "truefold", "seed": "seed", "sealed_checksum": "sealed",
    "target": "target", "groups": "groups", "time": "time", "is_panel": "panel", "classes": "classes",
    "positive": "positive", "target_summary": "guess", "file_format": "kind", "separator": "separator",
    "encoding": "encoding", "schema": "schema", "partitions": "parts",
}  # fmt: skip


class PartitionFile(NamedTuple):
    """An entry of "parts" in split.json. The field names are the stored keys."""

    file: str
    rows: int
    fingerprint: str  # from `hash_partition_file`


@dataclass(frozen=True, kw_only=True)
class SplitMetadata:
    """The content of split.json."""

    format_version: int
    truefold_version: str
    seed: int
    sealed_checksum: str | None  # of the sealed labels; None without a target
    target: str | None  # a column name, as are `groups` and `time`
    groups: str | None
    time: str | None
    is_panel: bool  # whether the groups overlap in time, so that the split is by time alone
    classes: list[Any] | None
    positive: int | None  # an index into `classes`
    target_summary: list[float] | float | None  # the class prior or the mean of the training set
    file_format: str  # "delimited", "parquet" or "workbook"
    separator: str | None
    encoding: str | None
    schema: dict[str, Any]  # `Schema.to_dict()` of all columns but the target
    partitions: dict[str, PartitionFile]

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "SplitMetadata":
        stored = {"panel": False} | stored  # The earliest directories lack this key.
        values = {name: stored[key] for name, key in _STORED_KEYS.items()}
        values["partitions"] = {name: PartitionFile(**entry) for name, entry in dict(stored["parts"]).items()}
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        stored = {key: getattr(self, name) for name, key in _STORED_KEYS.items()}
        return to_jsonable(
            stored | {"parts": {name: entry._asdict() for name, entry in self.partitions.items()}}
        )


@dataclass(frozen=True, eq=False)
class SplitDirectory:
    """Read access to the output directory of `split`."""

    path: Path
    metadata: SplitMetadata
    checksum: str  # of split.json as it was read, which binds the ledger to this split
    # Set by `restore_unscored_rows`: the directory as it was written, and the labels that replace its own.
    original: "SplitDirectory | None" = None
    restored_labels: dict[str, Any] | None = None

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> "SplitDirectory":
        """Open the split at `path`. Raise InputError if it is corrupt, of a newer format or has no target."""
        directory = Path(path).expanduser()
        try:
            stored = json.loads((directory / METADATA_FILENAME).read_text("utf-8-sig"))
            metadata = None if stored["format"] > FORMAT_VERSION else SplitMetadata.from_dict(stored)
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{directory} is not an output directory of split: it has no {METADATA_FILENAME}."
            ) from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{directory / METADATA_FILENAME} is damaged: restore it from a copy."
            ) from error
        if metadata is None:
            raise InputError(
                f"{directory} was made by a later truefold (format {stored['format']}): upgrade to open it."
            )
        if metadata.target is None or metadata.sealed_checksum is None:
            raise InputError(f"{directory} was split without a target, so it has no sealed labels.")
        return cls(directory, metadata, compute_checksum(stored))

    @property
    def target(self) -> str:
        """The name of the target column, which `from_path` requires."""
        assert self.metadata.target is not None
        return self.metadata.target

    @cached_property
    def sealed_labels(self) -> dict[str, Any]:
        """The output of `collect_labels`, which maps each held-out partition to its per-row lists."""
        if self.restored_labels is not None:
            return self.restored_labels
        path = self.path / SEALED_FILENAME
        try:
            payload = gzip.decompress(base64.b64decode(path.read_bytes().partition(b"\n")[2]))
        except (OSError, ValueError, EOFError, zlib.error) as error:
            raise InputError(f"{path} is missing or damaged: restore it from a copy.") from error
        if hashlib.sha256(payload).hexdigest() != self.metadata.sealed_checksum:
            raise InputError(f"{path} belongs to another split: restore it from a copy.")
        return dict(json.loads(payload))

    def verify_file(self, partition: str) -> Path:
        """Return the path of the file of `partition`. Raise InputError if it is missing or was modified."""
        if partition not in self.metadata.partitions:
            raise InputError(f"{self.path} has no {partition} set.")
        entry = self.metadata.partitions[partition]
        path = self.path / Path(entry.file).name
        try:
            is_unchanged = hash_partition_file(path) == entry.fingerprint
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Restore it from a copy.") from error
        if not is_unchanged:
            raise InputError(
                f"{path} has changed since the split, so its rows may no longer match the sealed labels. "
                "Restore it, and make any changes in a copy."
            )
        return path

    @property
    def feature_schema(self) -> Schema:
        return Schema.from_dict(self.metadata.schema)

    def read_partition(self, partition: str, schema: Schema | None) -> pd.DataFrame:
        """Read the feature columns of `partition` with `schema`.

        If `schema` is None, use the dtypes stored in the file if it has any, and otherwise `feature_schema`.
        """
        path = self.verify_file(partition)
        if schema is None and self.has_stored_types:
            return pd.read_parquet(path).drop(columns=self.target, errors="ignore")
        schema = schema or self.feature_schema
        return read_table(path, training_schema=schema, header=True, encoding=self.metadata.encoding).frame[
            list(schema.names)
        ]

    @property
    def has_stored_types(self) -> bool:
        return self.metadata.file_format == "parquet"

    def load_labels(self, partition: str) -> Dataset:
        """Return the scored rows of `partition`, as a dataset without features."""
        sealed, class_names = self.sealed_labels[partition], self.metadata.classes
        rows = np.array(sealed["scored"], int)
        if class_names is None:
            classes = None
            target = y_encoded = np.array(sealed["truth"], float)
        else:
            classes = np.array(class_names, object if isinstance(class_names[0], str) else None)
            y_encoded = np.array(sealed["truth"], int)
            target = classes[y_encoded]
        keys = {name: np.array(sealed[name]) for name in ("groups", "time", "families") if sealed.get(name)}
        metadata, no_features = SampleMetadata(len(rows), **keys), np.empty((len(rows), 0))
        return Dataset(
            no_features, target, y_encoded, classes, self.metadata.positive, metadata, None, rows, {}
        )


def write_sealed_labels(path: Path, labels: dict[str, Any]) -> str:
    """Write `labels` in an encoding that prevents accidental reading, and return their checksum."""
    payload = json.dumps(labels, separators=(",", ":")).encode()
    path.write_bytes(_SEALED_HEADER.encode() + base64.encodebytes(gzip.compress(payload, 1, mtime=0)))
    return hashlib.sha256(payload).hexdigest()


def hash_partition_file(path: Path) -> str:
    """Return a SHA-256 digest that ignores carriage returns, since a Git checkout may change line endings."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**22):
            digest.update(block.replace(b"\r", b""))
    return digest.hexdigest()
