"""Map stack frames to source locations in the user's scripts and notebooks."""

import linecache
import re
import sys
from functools import lru_cache
from types import FrameType
from typing import NamedTuple

from truefold.checker.events import SourceLocation
from truefold.estimators.user_code import is_user_file

LIVE_NOTEBOOK_PATH = "notebook"  # The path shown for cells of a running kernel, which have no file.


class FrameLocation(NamedTuple):
    file: str  # The code object's `co_filename`.
    lineno: int


def is_user_class(cls: type) -> bool:
    """Return whether user code defines `cls`. Unlike `is_user_code`, this never scans installed packages."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return is_user_file(file) if file else cls.__module__ not in sys.builtin_module_names


def get_user_call_stack(frame: FrameType | None) -> tuple[FrameLocation, ...]:
    """Return the user-code lines on the stack of `frame`, innermost first."""
    lines = []
    while frame:
        file = frame.f_code.co_filename
        if is_user_file(file) and not file.startswith("<timed"):  # IPython's %time keeps no source.
            lines.append(FrameLocation(file, frame.f_lineno))
        frame = frame.f_back
    return tuple(lines)


class PrecedingCode(NamedTuple):
    """The source up to `location`, searched for operations that no hook intercepts."""

    location: SourceLocation
    files: list[tuple[tuple[str, int | None], str]]

    def find_last_match(self, pattern: str) -> SourceLocation | None:
        """Return the last line that matches the regular expression `pattern`, ignoring comments."""
        for (path, cell), file in reversed(self.files):
            last_lineno = self.location.line if (path, cell) == self.location[:2] else None
            for lineno, code in reversed(_find_matching_lines("".join(linecache.getlines(file)), pattern)):
                if last_lineno is None or lineno <= last_lineno:
                    return SourceLocation(path, cell, lineno, code)
        return None


@lru_cache(maxsize=4096)
def _find_matching_lines(source: str, pattern: str) -> list[tuple[int, str]]:
    lines = enumerate(source.split("\n"), 1)
    return [(lineno, line.strip()) for lineno, line in lines if re.search(pattern, line.partition("#")[0])]


class LocationResolver:
    """Converts frame locations to the path, cell and line that findings show."""

    def __init__(self) -> None:
        self.display_names: dict[str, tuple[str, int | None]] = {}  # File name to (path, cell).
        self.files: dict[tuple[str, int | None], str] = {}

    def resolve(self, line: FrameLocation) -> SourceLocation:
        path, cell = self.display_names.get(line.file) or _find_notebook_cell(line.file) or (line.file, None)
        self.files[path, cell] = line.file
        return SourceLocation(path, cell, line.lineno, linecache.getline(*line).strip())

    def get_preceding_code(self, location: SourceLocation) -> PrecedingCode:
        """Return the source up to `location`, including the earlier cells of a notebook."""
        files = {display_name: file for file, display_name in self.display_names.items()} | self.files
        entries = sorted(entry for entry in files.items() if entry[0][0] == location.path)
        return PrecedingCode(
            location, [entry for entry in entries if (entry[0][1] or 0) <= (location.cell or 0)]
        )

    def list_cells(self, path: str) -> list[tuple[tuple[str, int | None], str]]:
        """Return every executed cell of `path`, including live notebook cells with no traced call."""
        cached_files = [*linecache.cache] if path == LIVE_NOTEBOOK_PATH else []
        for file in (*filter(_find_notebook_cell, cached_files), *self.display_names):
            self.resolve(FrameLocation(file, 1))
        return self.get_preceding_code(SourceLocation(path, sys.maxsize, 0, "")).files

    def get_source_lines(self, location: SourceLocation) -> list[str]:
        return linecache.getlines(self.files[location.path, location.cell])


def _find_notebook_cell(file: str) -> tuple[str, int] | None:
    """Return (path, cell) if `file` is a cell of a running kernel, where `cell` is its prompt number."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    label, name = (shell and shell.compile.format_code_name(file)) or ("", "")
    return (LIVE_NOTEBOOK_PATH, int(name.strip("In[]"))) if label == "Cell" else None
