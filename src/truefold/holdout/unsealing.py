"""Export the sealed test labels, so that they are always recoverable."""

import csv
import io
import os
import warnings
from pathlib import Path

from truefold.core.errors import InputError
from truefold.holdout import ledger
from truefold.holdout.directory import LABELS_FILENAME, SplitDirectory
from truefold.io.write import escape_formula, sync_file, write_atomically


def unseal(folder: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Write the sealed test labels to a CSV file, in the order of the test file.

    The ledger records the export, and every later `test` on the test set reports it as an error finding.
    Labels are written as they were read, except that one which a spreadsheet would run as a formula gets
    a leading apostrophe.

    Args:
        folder: The output directory of `split`, or the `Split` that it returned.
        out: The path of a new `.csv` file. The default is `test-labels.csv` in `folder`.

    Returns:
        The path of the file.

    Raises:
        InputError: If `out` exists or cannot be written, or `folder` has no readable sealed labels.
    """
    directory = SplitDirectory.from_path(folder)
    path = directory.path / LABELS_FILENAME if out is None else Path(out).expanduser()
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and is never overwritten: choose another file.")
    if path.suffix.lower() != ".csv":
        raise InputError(f"The labels are written as CSV, so {path} must end in .csv.")
    labels = _encode_csv([directory.target, *directory.sealed_labels["test"]["cells"]])
    with write_atomically(path) as temporary_path:
        # Reserve the space, record the export, then write the labels. A full disk then records nothing,
        # and a killed process leaves no unrecorded labels.
        temporary_path.write_bytes(bytes(len(labels)))
        sync_file(temporary_path)
        _record_unsealing(directory)
        with temporary_path.open("rb+") as file:
            file.write(labels)
    return path


def _encode_csv(cells: list[str | None]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([escape_formula(cell)] for cell in cells)
    return text.getvalue().encode()


def _record_unsealing(directory: SplitDirectory) -> None:
    try:
        with ledger.lock_ledger(directory.path, directory.checksum) as test_ledger:
            test_ledger.append_entries([{"event": "unseal"}])
    except ledger.CorruptLedgerError as error:
        # A damaged ledger already blocks every test, and the labels must remain recoverable.
        warnings.warn(f"The ledger is damaged, so the unsealing is not recorded. {error}", stacklevel=3)
