"""Open a text file as a UTF-8 stream after checking its size, and extract a table from a ZIP archive."""

import codecs
import io
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

import charset_normalizer
import numpy as np
import pyarrow as pa

from truefold.core.errors import InputError
from truefold.core.formatting import format_list
from truefold.io.cells import LONG_ROW_MESSAGE, MAX_BLOCK_BYTES, check_table_size

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_CONTROL_BYTES = bytes([*range(1, 9), *range(14, 26)])
_BLOCK_BYTES = 2**20
_BYTES_PER_CELL = 12  # An offset into the text, and a number.
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "xl/workbook.xml", "META-INF/manifest.xml"}
_TABLE_SUFFIXES = {
    ".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data", ".test", ".arff", ".gz", ".zst", ".parquet",
    ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods",
}  # fmt: skip
_DOCUMENTATION_PREFIXES = "readme", "read_me", "license", "licence", "citation", "changelog"


@dataclass(frozen=True)
class TextSource:
    """A UTF-8 stream that can be reopened, with statistics from one scan of it."""

    open: Callable[[], pa.NativeFile]
    size: int
    line_count: int
    has_quotes: bool  # whether quotes occur and may enclose cells
    is_ascii: bool
    notes: tuple[str, ...] = ()
    encoding: str = "utf-8"  # of the original file
    compression: str | None = None

    def open_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open(), encoding="utf-8", newline="")


def open_source(path: Path, encoding: str | None) -> TextSource:
    """Open `path`, which may be compressed. Without `encoding`, it is UTF-8, UTF-16 or Windows-1252."""
    with path.open("rb") as file:
        magic = file.read(8)
    compression = next(
        (name for signature, name in _COMPRESSIONS.items() if magic.startswith(signature)), None
    )

    def open_bytes(skip: int = 0) -> pa.NativeFile:
        stream = pa.input_stream(pa.OSFile(bytes(path)), compression=compression)
        stream.read(skip)
        return stream

    size = None if compression else path.stat().st_size
    source, sample = _scan_stream(open_bytes, size, check_binary=encoding is None)
    try:
        codec_name = codecs.lookup(encoding or _detect_encoding(sample)).name
        if codec_name in ("utf-8", "utf-8-sig"):
            bom_length = len(codecs.BOM_UTF8) if sample.startswith(codecs.BOM_UTF8) else 0
            return replace(
                source,
                open=partial(open_bytes, bom_length),
                size=source.size - bom_length,
                encoding="utf-8-sig" if bom_length else "utf-8",
                compression=compression,
            )
        with open_bytes() as stream:
            data = stream.read().decode(codec_name).encode().removeprefix(codecs.BOM_UTF8)
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a known encoding; try utf-8 or cp1252.") from None
    source, _ = _scan_stream(partial(pa.BufferReader, data), len(data), check_binary=True)
    source = replace(source, encoding=codec_name, compression=compression)
    if codec_name != "cp1252" or encoding:
        return source
    note = "The file was read as Windows-1252 text; if its characters are wrong, use --encoding."
    return replace(source, notes=(note,))


def _detect_encoding(sample: bytes) -> str:
    """Return the encoding of `sample`, one of _ENCODINGS."""
    # chunk_size=0 disables the heuristics for natural language, which misjudge tables.
    match = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, steps=1, chunk_size=0, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError("The file is not UTF-8, UTF-16 or Windows-1252 text; name its --encoding.")
    return match.encoding


def _scan_stream(
    open_bytes: Callable[[], pa.NativeFile], size: int | None, check_binary: bool
) -> tuple[TextSource, bytes]:
    """Return the stream's statistics and first non-ASCII block. Raise InputError once it is too large."""
    bytes_read = lf_count = cr_count = next_check = line_bytes = 0
    has_quotes, cells_per_byte, last_byte, sample = False, 0.0, b"\n", b""
    with open_bytes() as stream:
        while block := stream.read(_BLOCK_BYTES):
            if not sample and not block.isascii():
                # Do not end within a multibyte character.
                while not block[-1:].isascii() and (extra_bytes := stream.read(256)):
                    block += extra_bytes
                sample = block
            if not bytes_read:
                if check_binary:
                    _reject_binary(block[:8192])
                cells_per_byte = max(map(block.count, b",;\t|\n")) / len(block)
            bytes_read += len(block)
            codes = np.frombuffer(block, np.uint8)
            lf_count += int(np.count_nonzero(codes == ord("\n")))
            cr_count += int(np.count_nonzero(codes == ord("\r"))) if b"\r" in block else 0
            line_bytes = 0 if b"\n" in block or b"\r" in block else line_bytes + len(block)
            if line_bytes > MAX_BLOCK_BYTES:
                raise InputError(LONG_ROW_MESSAGE)
            has_quotes = has_quotes or b'"' in block
            last_byte = block[-1:]
            if bytes_read >= next_check or bytes_read == size:
                # Later rows may be longer, so the estimate of the unread rows is discounted.
                extrapolation = max(1, 0.8 * (size or 0) / bytes_read)
                next_check = bytes_read + bytes_read // 4
                required_bytes = (
                    max(bytes_read, size or 0) + _BYTES_PER_CELL * cells_per_byte * bytes_read * extrapolation
                )
                check_table_size((max(lf_count, cr_count) - 1) * extrapolation, required_bytes)
    line_count = max(lf_count, cr_count) + (last_byte not in b"\r\n")
    return TextSource(open_bytes, bytes_read, line_count, has_quotes, is_ascii=not sample), sample


def _reject_binary(head: bytes) -> None:
    """Raise InputError if `head`, the start of a file, is not text."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return
    control_count = len(head) - len(head.translate(None, _CONTROL_BYTES))
    if head.startswith(b"%PDF") or control_count > 0.01 * len(head) or head.count(0) > 0.25 * len(head):
        raise InputError("The file is not CSV, Excel or Parquet; if it is text, name its --encoding.")


def is_archive(path: Path) -> bool:
    """Return whether `path` is a ZIP file other than a workbook."""
    with path.open("rb") as file:
        if file.read(4) not in (b"PK\x03\x04", b"PK\x05\x06"):
            return False
    with _open_archive(path) as archive:
        return _WORKBOOK_MEMBERS.isdisjoint(archive.namelist())


@contextmanager
def extract_table(path: Path) -> Iterator[Path]:
    """Yield a temporary copy of the archive's table, with the suffixes of the member's name."""
    with tempfile.TemporaryDirectory() as directory:
        with _open_archive(path) as archive:
            member = _find_table_member(archive)
            check_table_size(0, member.file_size)  # `zipfile` never reads beyond the declared size.
            if member.flag_bits & 1:
                raise InputError("The ZIP archive is encrypted; extract the table first.")
            suffixes = PurePosixPath(member.filename.lower()).suffixes
            table_path = Path(directory, "table" + "".join(filter(_TABLE_SUFFIXES.__contains__, suffixes)))
            with archive.open(member) as source, table_path.open("wb") as destination:
                shutil.copyfileobj(source, destination)
        if is_archive(table_path):
            raise InputError("The ZIP archive holds another archive; extract the table first.")
        yield table_path


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise InputError(f"The ZIP archive or workbook is damaged ({error}).") from None
    except NotImplementedError as error:
        raise InputError(f"The ZIP archive cannot be read ({error}); extract the table first.") from None


def _find_table_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Return the only table in `archive`, ignoring hidden files and documentation."""
    paths = {member: PurePosixPath(member.filename.lower()) for member in archive.infolist()}
    files = [
        member
        for member, path in paths.items()
        if not member.is_dir() and not path.name.startswith(".") and "__macosx" not in path.parts
    ]
    tables = [
        member
        for member in files
        if paths[member].suffix in _TABLE_SUFFIXES
        and not (paths[member].suffix == ".txt" and paths[member].name.startswith(_DOCUMENTATION_PREFIXES))
    ]
    if len(tables) > 1:
        names = format_list((member.filename for member in tables), 9)
        raise InputError(f"The ZIP archive holds {len(tables):,} tables, {names}; extract the one to read.")
    if not tables and len(files) != 1:
        contents = format_list(member.filename for member in files) or "no file"
        raise InputError(f"The ZIP archive holds no table: it has {contents}.")
    return (tables or files)[0]
