"""The ledger of every use of the test labels: a header, then one line of JSON per event.

The header holds the minimum number of entries and each line has a checksum, so that truncation and corruption
are detected. The ledgers of two Git branches are merged by keeping the lines of both.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from truefold.core.errors import InputError
from truefold.io.write import write_atomically

FORMAT_VERSION = 1
LEDGER_FILENAME, LOCK_FILENAME = "ledger.jsonl", "ledger.lock"
_VERSION_KEY = "truefold_ledger"
LedgerEntry = dict[str, Any]


class CorruptLedgerError(InputError):
    def __init__(self, path: Path, problem: str, fix: str = "Restore it from version control or a copy"):
        super().__init__(
            f"The ledger {path} {problem}, so the test-set evaluations cannot be counted. "
            f"{fix}; it is never reset automatically."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args  # so that it can be pickled


@dataclass
class Ledger:
    path: Path
    split_checksum: str  # of the split.json that it belongs to
    entries: list[LedgerEntry]

    @classmethod
    def from_directory(cls, directory: Path, split_checksum: str) -> "Ledger":
        path = directory / LEDGER_FILENAME
        try:
            lines = [line for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
        except FileNotFoundError:
            raise CorruptLedgerError(path, "is missing") from None
        except (OSError, UnicodeError) as error:
            raise CorruptLedgerError(path, "cannot be read") from error
        records = [_parse_line(line, line_number, path) for line_number, line in enumerate(lines, 1)]
        # A merge may leave a header from each branch.
        headers = [record for record in records if _VERSION_KEY in record]
        entries = [record for record in records if _VERSION_KEY not in record]
        if not headers:
            raise CorruptLedgerError(path, "has no header")
        if len(entries) < (expected_count := max(header["entries"] for header in headers)):
            raise CorruptLedgerError(path, f"has {len(entries)} of its {expected_count} entries")
        if any(header["split"] != split_checksum for header in headers):
            raise CorruptLedgerError(path, "belongs to another split, or split.json was edited")
        return cls(path, split_checksum, entries)

    def filter_entries(self, event: str) -> list[LedgerEntry]:
        return [entry for entry in self.entries if entry["event"] == event]

    @property
    def evaluations(self) -> list[LedgerEntry]:
        """The test-set evaluations in chronological order, without duplicates from merged Git branches."""
        distinct: list[LedgerEntry] = []
        for entry in self.filter_entries("look"):
            if not any(has_same_predictions(entry, earlier) for earlier in distinct):
                distinct.append(entry)
        return sorted(distinct, key=lambda entry: entry["when"])

    def append_entries(self, entries: list[LedgerEntry]) -> None:
        """Append `entries` atomically: if the process is killed, the file has all of them or none."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        all_entries = self.entries + [{"when": now, **entry} for entry in entries]
        header = {_VERSION_KEY: FORMAT_VERSION, "split": self.split_checksum, "entries": len(all_entries)}
        lines = (
            json.dumps(record | {"check": compute_checksum(record)}, allow_nan=False)
            for record in (header, *all_entries)
        )
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes("".join(f"{line}\n" for line in lines).encode())
        self.entries = all_entries


@contextmanager
def lock_ledger(directory: Path, split_checksum: str) -> Iterator[Ledger]:
    """Yield the ledger of `directory`, under a lock that excludes other processes."""
    lock = FileLock(directory / LOCK_FILENAME)
    try:
        lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write the ledger in {directory}: {error.strerror or error}.") from error
    try:
        yield Ledger.from_directory(directory, split_checksum)
    finally:
        lock.release()


def has_same_predictions(digests: LedgerEntry, earlier: LedgerEntry) -> bool:
    """Return whether `digests` identify the same predictions as `earlier`, with or without probabilities."""
    if "all_rows" in digests and "all_rows" in earlier:  # digests of a directory with restored rows
        digests, earlier = digests["all_rows"], earlier["all_rows"]
    return digests["predicted"] == earlier["predicted"] and digests["confidence"] in (
        None,
        earlier["confidence"],
    )


def compute_checksum(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def _parse_line(line: str, line_number: int, path: Path) -> LedgerEntry:
    if line.startswith("<<<<<<<"):
        raise CorruptLedgerError(
            path, f"has a merge conflict on line {line_number}", "Keep the lines of both sides"
        )
    try:
        entry = dict(json.loads(line))
    except (ValueError, TypeError):
        raise CorruptLedgerError(path, f"is damaged on line {line_number}") from None
    if isinstance(version := entry.get(_VERSION_KEY), int) and version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later truefold (format {version}): upgrade to open it.")
    if entry.pop("check", None) != compute_checksum(entry):
        raise CorruptLedgerError(path, f"is damaged on line {line_number}")
    return entry
