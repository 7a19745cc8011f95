"""The explanation of each finding code: the docstring of its check or rule, read without importing it."""

import ast
from importlib.resources import files

from truefold.core.errors import InputError
from truefold.core.formatting import format_list, to_single_line

_PACKAGES = "truefold.audits.checks", "truefold.checker.rules"


def load_explanations() -> dict[str, list[str]]:
    """Map each finding code to its title followed by its paragraphs."""
    paragraphs_by_code = {}
    sources = [source for package in _PACKAGES for source in files(package).iterdir()]
    for source in sorted(sources, key=lambda source: source.name):
        if source.name.endswith(".py") and not source.name.startswith("_"):
            text = ast.get_docstring(ast.parse(source.read_text("utf-8"))) or ""
            paragraphs_by_code[source.name.removesuffix(".py").replace("_", "-")] = [
                *map(to_single_line, text.split("\n\n"))
            ]
    return paragraphs_by_code


def get_explanation(code: str) -> tuple[str, list[str]]:
    """Return the normalized `code`, and its title and paragraphs. Raise InputError for an unknown code."""
    paragraphs_by_code, code = load_explanations(), "-".join(code.lower().replace("_", " ").split())
    if code not in paragraphs_by_code:
        valid_codes = format_list(paragraphs_by_code, len(paragraphs_by_code))
        raise InputError(f"Unknown finding code {code!r}. The valid codes are {valid_codes}.")
    return code, paragraphs_by_code[code]
