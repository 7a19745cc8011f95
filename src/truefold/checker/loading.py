"""Load scripts and Jupyter notebooks (formats 2 to 4) as parsed cells."""

import ast
import json
import re
import stat
import tokenize
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from truefold.checker.interpreter.source import SourceCell
from truefold.checker.preprocessing import convert_ipython_source, rewrite_f_strings
from truefold.core.errors import InputError
from truefold.core.formatting import quote_value

SOURCE_SUFFIXES = ".py", ".ipynb"
MAX_CODE_SIZE = 3_000_000
MAX_NOTEBOOK_BYTES = 200_000_000
MAX_AST_DEPTH = 200
_MAX_DEPTH_MESSAGE = f"it is nested more than {MAX_AST_DEPTH} levels deep"
_SOURCE_KEY_PATTERN = re.compile(rb'([ \t]+)"(?:source|input)": ?(\[\s*$)?')
_EXPORTED_MAGIC_TEMPLATES = {"run_cell_magic": "%%{} {}\n{}", "run_line_magic": "%{} {}", "magic": "%{}"}
_COMMENTED_MAGIC_PATTERN = re.compile(r"(?<=Python compatibility\.\n)# %%\w.*(?:\n#.*)*")
_WRITEFILE_PATTERN = re.compile(r"\s*+%%(?:write)?file .*\.py\b")
_CELL_MARKER_PATTERN = re.compile(r"# ?(?:In ?\[[ \d*]*\]|%%(?!\w)|<codecell>|COMMAND -{5})")

Program = list[SourceCell]


class UnsupportedLanguageError(InputError):
    """The notebook is valid, but its language is not Python."""


def read_code_cells(path: Path) -> dict[int, str]:
    """Return the source of each code cell, keyed by its 1-based number among cells of all types."""
    try:
        notebook = json.loads(path.read_bytes())
        language = _detect_foreign_language(notebook.get("metadata") or {})
        texts = {
            cell_number: _get_cell_source(cell)
            for cell_number, cell in enumerate(_list_cells(notebook), 1)
            if cell["cell_type"] == "code"
        }
    except json.JSONDecodeError as error:
        raise InputError(f"it is not a notebook: invalid JSON on line {error.lineno}") from None
    except UnicodeError:
        raise InputError("it is not encoded in UTF-8, which notebooks require") from None
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise InputError("it is not a notebook of format 2, 3 or 4") from None
    if language is not None:
        raise UnsupportedLanguageError(f"its language is {quote_value(language)}")
    return texts


def build_json_line_mapper(path: Path) -> Callable[[int, int], int]:
    """Return a function from (cell, line) to the line number in the notebook file, for CI annotations.

    The function always returns 1 if the JSON is not formatted as Jupyter saves it.
    """
    content = path.read_bytes()
    matches = [
        (line_number, match)
        for line_number, line in enumerate(content.splitlines(), 1)
        if (match := _SOURCE_KEY_PATTERN.match(line))
    ]
    # Metadata may have the same key, at another depth.
    for indent, match_count in Counter(match[1] for _, match in matches).items():
        if match_count == len(_list_cells(json.loads(content))):
            starts = [
                (line_number, match[2] is not None) for line_number, match in matches if match[1] == indent
            ]
            return lambda cell, line: starts[cell - 1][0] + line * starts[cell - 1][1]
    return lambda cell, line: 1


def _list_cells(notebook: dict[str, Any]) -> list[dict[str, Any]]:
    return [cell for sheet in notebook.get("worksheets") or [notebook] for cell in sheet["cells"]]


def _get_cell_source(cell: dict[str, Any]) -> str:
    lines = cell.get("source") or cell.get("input") or ""
    # The oldest formats store lines without line endings.
    lacks_line_endings = "input" in cell and isinstance(lines, list) and not lines[0].endswith(("\n", "\r"))
    text = ("\n" if lacks_line_endings else "").join(lines)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _detect_foreign_language(metadata: dict[str, Any]) -> str | None:
    """Return the notebook's language, or None if it is Python or unspecified."""
    kernel, info = metadata.get("kernelspec") or {}, metadata.get("language_info") or {}
    languages = [
        language
        for language in (kernel.get("language"), info.get("name"), metadata.get("language"))
        if language
    ]
    is_python = any(name in language.lower() for language in languages for name in ("python", "pyspark"))
    return languages[0] if languages and not is_python else None


def parse_source(text: str, *, is_cell: bool = True) -> ast.Module:
    """Parse Python or IPython source, preserving line numbers. Every failure raises SyntaxError."""
    try:
        tree = _parse_with_fallbacks(_COMMENTED_MAGIC_PATTERN.sub(_restore_commented_magic, text), is_cell)
    except (RecursionError, MemoryError):  # the parser raises these on stack overflow
        raise SyntaxError(_MAX_DEPTH_MESSAGE) from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None
    _validate_ast_depth(tree, text)
    if "get_ipython()" in text:
        tree.body = [unwrapped for statement in tree.body for unwrapped in _unwrap_exported_magic(statement)]
    return tree


def _parse_with_fallbacks(text: str, is_cell: bool) -> ast.Module:
    """Parse `text` as Python, then as IPython, then with Python 3.12 f-strings rewritten."""
    with suppress(SyntaxError):
        return ast.parse(text)
    with suppress(SyntaxError):
        return ast.parse(convert_ipython_source(text, is_cell=is_cell))
    return ast.parse(convert_ipython_source(rewrite_f_strings(text), is_cell=is_cell))


def _validate_ast_depth(tree: ast.Module, text: str) -> None:
    """Raise SyntaxError if `tree` is deeper than MAX_AST_DEPTH."""
    line_offsets = [0, 0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    stack: list[tuple[ast.AST, int]] = [(tree, 0)]
    while stack:
        node, depth = stack.pop()
        if isinstance(node, ast.stmt | ast.expr):
            if depth > MAX_AST_DEPTH:
                raise SyntaxError(_MAX_DEPTH_MESSAGE, ("", node.lineno, 0, ""))
            end = line_offsets[node.end_lineno or 0] + (node.end_col_offset or 0)
            # Each level needs at least one character, so short nodes need not be traversed.
            if depth + end - line_offsets[node.lineno] - node.col_offset < MAX_AST_DEPTH:
                continue
        stack += ((child, depth + 1) for child in ast.iter_child_nodes(node))


def _restore_commented_magic(match: re.Match[str]) -> str:
    """Return the code of a cell that Colab exported as a comment because it starts with a magic."""
    code = convert_ipython_source(re.sub(r"(?m)^# ?", "", match[0]))
    try:
        ast.parse(code)
    except SyntaxError:
        return match[0]
    return code + "\n" * (match[0].count("\n") - code.count("\n"))


def _unwrap_exported_magic(statement: ast.stmt) -> list[ast.stmt]:
    """Return the statements inside a magic that Jupyter exported as a `get_ipython()` call."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), name), args)):
            constants = [argument.value for argument in args if isinstance(argument, ast.Constant)]
            template = _EXPORTED_MAGIC_TEMPLATES.get(name)
            if template and len(constants) == template.count("{}"):
                try:
                    inner = parse_source(template.format(*constants).replace("\r", "\n"))
                except SyntaxError:
                    return [statement]
                for node in ast.walk(inner):
                    ast.copy_location(node, statement)
                return inner.body
    return [statement]


@dataclass(frozen=True)
class SkippedSource:
    """A file, or a part of one, that was not checked."""

    path: str
    reason: str
    cell: int | None = None
    line: int | None = None


def load_programs(path: str) -> tuple[list[Program], list[SkippedSource]]:
    """Return the programs in a file (its own, and any `%%writefile` scripts) and the unparsable cells.

    Raise InputError if the file cannot be read.
    """
    file = Path(path)
    try:
        if not stat.S_ISREG(file.stat().st_mode):  # reading a pipe could block forever
            raise InputError("it is not a regular file")
        # Invalid escape sequences in the user's strings must not warn, or raise under `-W error`.
        with warnings.catch_warnings(action="ignore"):
            return _load_notebook(path) if file.suffix.lower() == ".ipynb" else _load_script(path)
    except OSError as error:
        raise InputError(f"it cannot be opened ({error.strerror})") from None


def _load_notebook(path: str) -> tuple[list[Program], list[SkippedSource]]:
    _validate_size(MAX_NOTEBOOK_BYTES, Path(path).stat().st_size, "it")
    texts = read_code_cells(Path(path))
    _validate_size(MAX_CODE_SIZE, sum(map(len, texts.values())), "its code")
    cells, embedded_scripts, unread = [], [], []
    for cell_number, text in texts.items():
        try:
            if _WRITEFILE_PATTERN.match(text):
                embedded_scripts.append(
                    [SourceCell(cell_number, text.split("\n"), parse_source(text.replace("%%", "#", 1)))]
                )
            else:
                cells.append(SourceCell(cell_number, text.split("\n"), parse_source(text)))
        except SyntaxError as error:
            unread.append(
                SkippedSource(path, f"this cell does not parse: {error.msg}", cell_number, error.lineno)
            )
    return [cells, *embedded_scripts], unread


def _load_script(path: str) -> tuple[list[Program], list[SkippedSource]]:
    _validate_size(MAX_CODE_SIZE, Path(path).stat().st_size, "it")
    try:
        with tokenize.open(path) as file:
            text = file.read()
    except (SyntaxError, LookupError, UnicodeError):
        raise InputError("it is not encoded in UTF-8 or in the encoding that it declares") from None
    lines = text.split("\n")
    marker_indices = [index for index, line in enumerate(lines) if _CELL_MARKER_PATTERN.match(line)]
    try:
        # A cell magic extends only to the next cell marker.
        if not (marker_indices and "\n%%" in text):
            return [[SourceCell(None, lines, parse_source(text, is_cell=False))]], []
    except SyntaxError as error:
        if not marker_indices:
            location = f"line {error.lineno}" if error.lineno else "it"
            raise InputError(f"{location} does not parse: {error.msg}") from None
    return _load_exported_notebook(path, lines, marker_indices)


def _load_exported_notebook(
    path: str, lines: list[str], marker_indices: list[int]
) -> tuple[list[Program], list[SkippedSource]]:
    """Parse each cell of a notebook that was exported as a script."""
    body, unread = [], []
    for start, end in pairwise([0, *marker_indices, len(lines)]):
        try:
            body += ast.increment_lineno(parse_source("\n".join(lines[start:end])), start).body
        except SyntaxError as error:
            reason = f"this cell does not parse: {error.msg}"
            unread.append(SkippedSource(path, reason, line=start + (error.lineno or 1)))
    return [[SourceCell(None, lines, ast.Module(body, []))]], unread


def _validate_size(limit: int, size: int, description: str) -> None:
    if size > limit:
        raise InputError(f"{description} is larger than the limit of {limit // 1_000_000} MB")
