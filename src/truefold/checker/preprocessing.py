"""Rewrite IPython, Python 2 and Python 3.12 source so that it parses as Python 3.11.

Line numbers are preserved. Strings, comments and statement ends are found with regular expressions, because
`tokenize` stops at the first token that is not valid Python 3.
"""

import re

# An unterminated string ends at the end of its line or of the text, so matching never backtracks.
STRING_LITERAL_REGEX = "|".join(
    [rf"{q * 3}(?:[^{q}\\]++|\\.|{q}(?!{q * 2}))*+(?:{q * 3})?" for q in "'\""]
    + [rf"{q}(?:[^{q}\\\n]++|\\.)*+{q}?" for q in "'\""]
)
_TOKEN_PATTERN = re.compile(rf"#[^\n]*|{STRING_LITERAL_REGEX}|\\\n|[][(){{}}\n]", re.DOTALL)


def find_statement_end(text: str, start: int) -> tuple[int, int]:
    """Return the end offsets of the logical line at `start`: without and with its trailing comment."""
    depth = 0
    for token in _TOKEN_PATTERN.finditer(text, start):
        first_character = text[token.start()]
        if first_character in "([{":
            depth += 1
        elif first_character in ")]}":
            depth -= 1
        elif first_character in "#\n" and depth <= 0:
            return token.start(), token.end() - (first_character == "\n")
    return len(text), len(text)


def extract_comments(text: str) -> list[str]:
    return [token for token in _TOKEN_PATTERN.findall(text) if token.startswith("#")]


_PRINT_STATEMENT_PATTERN = re.compile(
    r"(?:^|(?<=[:;]))(\s*+(?:print|exec))\b(?!\s*+[=.;]|\s*+$)(?:\s*+>>)?([^;]*)"
)
_SYNTAX_REWRITES = [
    (re.compile(old), new)
    for old, new in {
        r"^(except\b[^:]*),\s*+(\w+\s*+:)": r"\1 as \2",
        r"^raise\s+([\w.]+)\s*,(?s:(.*))": r"raise \1(\2)",
        r"\blambda *\(([\w, ]*)\) *:": r"lambda \1:",
        r"\b(\d+)L\b": r"\1",
        r"(?<![\w.])0++(\d+)": r"\1",
        r"\b[uU][rR](?=\0)": "r",
        r"`([^`]*)`": r"repr(\1)",
        r"<>": "!=",
        r"^((?:async +)?def +\w++|class +\w++|type +\w++)\[[^\n(=]*\](?= *[(:=])": r"\1",
        r"^type +(?=\w++ *=)": "",
    }.items()
]
_LITERAL_PATTERN = re.compile(rf"#[^\n]*|{STRING_LITERAL_REGEX}", re.DOTALL)
_ESCAPE_PATTERN = re.compile(r"(\\(?:\\|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}))|\\(?=[xuUN])")
_REPLACEMENT_FIELD_PATTERN = re.compile(r"\{(?:[^{}]++|\{[^{}]*+\})*+\}")
_F_STRING_PATTERN = re.compile(
    rf"""\b([rR]?[fF][rR]?)(['"])(?!\2)((?:\{{\{{|{_REPLACEMENT_FIELD_PATTERN.pattern}|\\.|(?!\2)[^{{\\\n])*+)\2"""
)


def rewrite_f_strings(text: str) -> str:
    """Rewrite Python 3.12 f-strings whose fields contain the enclosing quote, a newline or a backslash."""

    def convert_to_triple_quoted(match: re.Match[str]) -> str:
        prefix, quote, body = match.groups()
        if not any(
            character in field
            for field in _REPLACEMENT_FIELD_PATTERN.findall(body)
            for character in (quote, "\n", "\\")
        ):
            return match[0]
        return (
            prefix
            + quote * 3
            + _REPLACEMENT_FIELD_PATTERN.sub(lambda field: field[0].replace("\\", "/"), body)
            + quote * 3
        )

    return _F_STRING_PATTERN.sub(convert_to_triple_quoted, text)


def normalize_syntax(statement: str) -> str:
    r"""Rewrite Python 2 syntax, type parameters and invalid escapes ('C:\\Users') in one statement."""
    if "\0" in statement:
        return statement
    # Strings and comments are temporarily replaced by NUL, which valid source cannot contain.
    literals = iter(_LITERAL_PATTERN.findall(statement))
    code = _PRINT_STATEMENT_PATTERN.sub(_rewrite_statement_as_call, _LITERAL_PATTERN.sub("\0", statement))
    for pattern, replacement in _SYNTAX_REWRITES:
        code = pattern.sub(replacement, code)
    return re.sub("\0", lambda _: _ESCAPE_PATTERN.sub(lambda match: match[1] or r"\\", next(literals)), code)


def _rewrite_statement_as_call(match: re.Match[str]) -> str:
    keyword, arguments = match.groups()
    return match[0] if arguments.lstrip().startswith("(") else f"{keyword}({arguments})"


_CODE_MAGICS_REGEX = "time|timeit|prun|memit|lprun|mprun|debug"
_MAGIC_OPTIONS_REGEX = r"(?:[ \t]++(?:-[nrpfslTD][ \t]*+\S++|--?[a-z][\w-]*+))*+"
_NON_PYTHON_MAGICS_REGEX = (
    "bash|sh|shell|sx|system|cmd|script|writefile|file|html|HTML|javascript|js|svg|SVG|latex|markdown|"
    "sql|bigquery|R|ruby|perl|julia|octave|cython|python|python2|python3|pypy|skip"
)
# IPython accepts these without a leading %.
_AUTOMAGICS_REGEX = (
    "pip|pip3|conda|mamba|apt|git|wget|unzip|python|ls|ll|cd|pwd|cat|cp|mv|rm|mkdir|rmdir|less|more|man|env|"
    "run|load|load_ext|reload_ext|autoreload|matplotlib|pylab|config|store|reset|who|whos|history|pinfo"
)
_ASSIGNMENT_TARGET_REGEX = r"(?P<target>[\w.,()\[\]'\" *]++=[ \t]*+)?"
_LINE_PATTERN = re.compile(r"(?:[^\\\n]++|\\\n?)*+")
_PARAGRAPH_PATTERN = re.compile(r".*+(?:\n.++)*+")
_INDENT_PATTERN = re.compile(r"[ \t\f]*+")
_PROMPT_PATTERN = re.compile(r"^(?:>>>|\.\.\.|In \[\d*\]:| {3,8}\.\.\.:)(?: |$)", re.MULTILINE)
_DATABRICKS_MAGIC_REGEX = r"%(?:md\b|(?:sql|sh|fs|scala|r)[ \t]*+\n)"  # cell magics with a single %
_NON_PYTHON_CELL_PATTERN = re.compile(rf"%%(?:(?:{_NON_PYTHON_MAGICS_REGEX})\b|!)|{_DATABRICKS_MAGIC_REGEX}")
_WRAPPER_MAGIC_PATTERN = re.compile(
    rf"{_ASSIGNMENT_TARGET_REGEX}(?:%(?:{_CODE_MAGICS_REGEX})|^time(?:it)?(?= +\w))"
    rf"{_MAGIC_OPTIONS_REGEX}[ \t]++(?=[^\s#])"
)
_MAGIC_PATTERN = re.compile(
    rf"{_ASSIGNMENT_TARGET_REGEX}(?:!|%)|\?|[\w.*]++\?\??[ \t]*+$"
    rf"|(?:{_AUTOMAGICS_REGEX})[ \t]++(?![-+*/|&]?=|[(\[,:#])",
    re.MULTILINE,
)


def convert_ipython_source(text: str, *, is_cell: bool = True) -> str:
    """Return `text` as plain Python, with magics, shell commands and prompts removed.

    A cell magic for another language extends to the end of the text if `is_cell`, else to an empty line.
    """
    text = _remove_indent(_PROMPT_PATTERN.sub("", text) if _PROMPT_PATTERN.match(text.lstrip()) else text)
    statements, start, opens_block = [], 0, False
    while start <= len(text):
        indent_end = _find_match_end(_INDENT_PATTERN, text, start)
        indent, start = text[start:indent_end].expandtabs(), indent_end
        if (non_python_magic := _NON_PYTHON_CELL_PATTERN.match(text, start)) and is_cell:
            break
        target = ""
        if wrapper := _WRAPPER_MAGIC_PATTERN.match(text, start):
            target, start = wrapper["target"] or "", wrapper.end()
        if magic := _MAGIC_PATTERN.match(text, start):
            end = _find_match_end(_PARAGRAPH_PATTERN if non_python_magic else _LINE_PATTERN, text, start)
            code = f"{magic['target']}get_ipython()" if magic["target"] else "pass" * opens_block
            comment = "\n" * text.count("\n", start, end)
        else:
            stop, end = find_statement_end(text, start)
            code, comment = target + normalize_syntax(text[start:stop]), text[stop:end]
        opens_block = code.rstrip().endswith(":") if code else opens_block
        statements.append(indent + code + comment)
        start = end + 1
    return "\n".join(statements)


def _find_match_end(pattern: re.Pattern[str], text: str, start: int) -> int:
    return match.end() if (match := pattern.match(text, start)) else start


def _remove_indent(text: str) -> str:
    """Remove the first statement's indentation from every line that has it, as IPython does."""
    lines = text.split("\n")
    first_statement = next((line for line in lines if line.strip()[:1] not in ("", "#", "%", "!")), "")
    indent = first_statement[: len(first_statement) - len(first_statement.lstrip())]
    return "\n".join(line.removeprefix(indent) for line in lines) if indent else text
