"""Check scripts and notebooks for data leakage without running them.

A `# truefold: ignore` or `# truefold: ignore[code, ...]` comment on any statement of a finding's trail
suppresses that finding.
"""

import gc
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from traceback import extract_tb
from typing import Any

from truefold.checker.config import CheckerConfigCache, iter_source_files
from truefold.checker.interpreter.interpreter import analyze_program
from truefold.checker.leaks import CodeFinding, TrailStep, apply_leak_rules
from truefold.checker.loading import SOURCE_SUFFIXES, SkippedSource, UnsupportedLanguageError, load_programs
from truefold.checker.preprocessing import convert_ipython_source, extract_comments, find_statement_end
from truefold.core.errors import InputError
from truefold.core.formatting import quote_value
from truefold.reports.mixins import BaseReportMixin

_IGNORE_COMMENT_PATTERN = re.compile(r"#\s*+truefold:\s*+ignore(?:\s*+\[([^\]]*+)|(?![\w-]))", re.IGNORECASE)


def is_finding_silenced(finding: CodeFinding, get_statement_comments: Callable[[TrailStep], str]) -> bool:
    """Return whether an ignore comment on any step of `finding.trail` applies to `finding.code`.

    `get_statement_comments` returns the comments on the other lines of a step's statement.
    """
    return any(
        match[1] is None or finding.code in match[1].replace(",", " ").lower().split()
        for step in finding.trail
        for comment in (*extract_comments(step.code), *extract_comments(get_statement_comments(step)))
        for match in _IGNORE_COMMENT_PATTERN.finditer(comment)
    )


def map_ignore_comments_by_line(text: str) -> dict[int, str]:
    """Map each line number to the ignore comments of its statement, which may span several lines."""
    comments_by_line: dict[int, str] = {}
    code = convert_ipython_source(text, is_cell=False) if _IGNORE_COMMENT_PATTERN.search(text) else ""
    start, first_line = 0, 1
    while start < len(code):
        end = find_statement_end(code, start)[1]
        next_line = first_line + code.count("\n", start, end) + 1
        if ignore_comments := {
            comment
            for comment in extract_comments(code[start:end])
            if _IGNORE_COMMENT_PATTERN.search(comment)
        }:
            comments_by_line |= dict.fromkeys(range(first_line, next_line), "\n".join(ignore_comments))
        start, first_line = end + 1, next_line
    return comments_by_line


@dataclass(frozen=True, repr=False)
class Check(BaseReportMixin):
    """The result of :func:`check`.

    Attributes:
        findings: The leaks that were found, by file and then by position. Each has the fields of a
            ``Finding``, and a ``trail`` of the source lines from the leak to the affected score.
        files: The paths of the files that were checked, except for any parts listed in ``unread``.
        unread: The files and cells that could not be checked. Each has a ``path``, a ``reason``, and a
            ``cell`` and ``line`` that are None where they do not apply.
        silenced: The number of findings that an ignore comment or the configuration suppressed.
        failed: The paths in ``unread`` on which truefold had an internal error. Please report these.
    """

    view = "check"

    findings: tuple[CodeFinding, ...]
    files: tuple[str, ...]
    unread: tuple[SkippedSource, ...]
    silenced: int
    failed: tuple[str, ...]


def check(*paths: str | os.PathLike[str], force_exclude: bool = False) -> Check:
    """Find data leakage in Python scripts and Jupyter notebooks, without running them.

    A ``# truefold: ignore`` or ``# truefold: ignore[code]`` comment on any line of a finding's trail
    suppresses it. The configuration is read from ``[tool.truefold]`` in the nearest ``pyproject.toml``.

    Args:
        *paths: Scripts (``.py``), notebooks (``.ipynb``) and directories. The default is the working
            directory. Directories are searched recursively, except for hidden files, virtual
            environments and files that Git ignores.
        force_exclude: Whether to apply the ``exclude`` setting to files that are named in ``paths``
            too. By default, a named file is always checked.

    Returns:
        A :class:`Check` with the findings. A file in a directory that cannot be read is listed in its
        ``unread``.

    Raises:
        InputError: If a path does not exist, a file that is named in ``paths`` cannot be read or parsed,
            or the configuration is invalid.
    """
    config_cache = CheckerConfigCache()
    findings, files, unread, failed, silenced = [], [], [], [], 0
    for path, is_named in _collect_targets(paths or (".",), config_cache).values():
        if isinstance(path, SkippedSource):
            unread.append(path)
            continue
        file = Path(os.path.abspath(path))
        config = config_cache.get_config(file.parent)
        if force_exclude and config.is_excluded(file):
            continue
        try:
            file_findings, silenced_count, skipped_sources = _check_file(path, config.get_ignored_codes(file))
        except Exception as error:  # an internal error in one file must not lose the other files' findings
            if is_named and not isinstance(error, UnsupportedLanguageError):
                raise InputError(f"Cannot check {path}: {_describe_error(error)}.") from error
            unread.append(SkippedSource(path, _describe_error(error)))
            if not isinstance(error, InputError):
                failed.append(path)
            continue
        findings += file_findings
        silenced += silenced_count
        files.append(path)
        unread += skipped_sources
    return Check(tuple(findings), tuple(files), tuple(unread), silenced, tuple(failed))


def _collect_targets(
    paths: tuple[Any, ...], config_cache: CheckerConfigCache
) -> dict[object, tuple[str | SkippedSource, bool]]:
    """Return (path, whether it was named explicitly) for each distinct file, keyed by its real path."""
    targets: dict[object, tuple[str | SkippedSource, bool]] = {}
    for path_argument in paths:
        for path, is_named in _expand_path(path_argument, config_cache):
            key = os.path.realpath(path) if isinstance(path, str) else path
            if is_named or key not in targets:
                targets[key] = path, is_named
    return targets


def _expand_path(
    path_argument: Any, config_cache: CheckerConfigCache
) -> Iterator[tuple[str | SkippedSource, bool]]:
    """Yield (path, whether it was named explicitly) for a file, or for each source file in a directory."""
    if not isinstance(path_argument, str | os.PathLike):
        raise InputError(f"check takes each path as a separate argument; got {quote_value(path_argument)}.")
    path = os.path.expanduser(path_argument)
    if os.path.isdir(path):
        yield from ((source_path, False) for source_path in iter_source_files(path, config_cache))
    elif not os.path.exists(path):
        raise InputError(f"There is no file or directory {path!r}.")
    elif not path.lower().endswith(SOURCE_SUFFIXES):
        raise InputError(f"Cannot check {path}: it is neither a .py script nor an .ipynb notebook.")
    else:
        yield path, True


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Disable garbage collection in the block: traversing the growing syntax tree doubles the run time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_disable_garbage_collection()
def _check_file(
    path: str, ignored_codes: frozenset[str]
) -> tuple[list[CodeFinding], int, list[SkippedSource]]:
    """Return a file's findings in source order, the number suppressed, and the parts that were skipped."""
    programs, unread = load_programs(path)
    try:
        traces = [analyze_program(path, cells) for cells in programs]
    except RecursionError:
        raise InputError("it is nested too deeply to analyse") from None
    unread += (SkippedSource(path, reason) for trace in traces for reason in trace.skip_reasons)
    findings = [finding for trace in traces for finding, _ in apply_leak_rules(trace)]
    lines_by_cell = {cell.number: cell.lines for cells in programs for cell in cells}
    get_cell_comments = cache(lambda cell: map_ignore_comments_by_line("\n".join(lines_by_cell[cell])))

    def get_statement_comments(step: TrailStep) -> str:
        return get_cell_comments(step.cell).get(step.line, "")

    reported = [
        finding
        for finding in findings
        if finding.code not in ignored_codes and not is_finding_silenced(finding, get_statement_comments)
    ]
    reported.sort(key=lambda finding: (finding.cell or 0, finding.line or 0))
    return reported, len(findings) - len(reported), unread


def _describe_error(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    frame = extract_tb(error.__traceback__)[-1]
    error_summary = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    return f"truefold had an internal error ({error_summary}); please report it"
