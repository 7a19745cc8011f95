"""The parsed source that the interpreter takes as input."""

import ast
from dataclasses import dataclass


@dataclass(frozen=True)
class SourceCell:
    """A notebook cell, or a whole script if `number` is None. Line numbers in `tree` refer to `lines`."""

    number: int | None
    lines: list[str]
    tree: ast.Module
