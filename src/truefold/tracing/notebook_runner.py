"""Run a notebook's cells in order, in the notebook's directory, as Jupyter would."""

import os
import re
import sys
from contextlib import chdir
from pathlib import Path
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.inputtransformer2 import leading_empty_lines
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from truefold.tracing.tracer import Tracing

_TIME_MAGIC_PATTERN = re.compile(r"\A(\s*)%%time\b")


class _CellCompiler(CachingCompiler):
    file = ""

    def get_code_name(self, *_: Any) -> str:
        return self.file


class _HeadlessShell(InteractiveShell):
    def enable_gui(self, gui: Any = None) -> None:
        """Do nothing, because there is no display."""

    def showtraceback(self, *_: Any, **__: Any) -> None:
        """Do nothing, because `run_program` prints the traceback to standard error."""

    showsyntaxerror = showtraceback


def run_cells(cells: dict[int, str], file: Path, path: str, tracing: Tracing) -> BaseException | None:
    """Run `cells`, keyed by cell number, and return the exception that stops them, if any."""
    os.environ.setdefault("MPLBACKEND", "agg")  # An interactive backend would block until its window closes.
    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
    shell = _HeadlessShell.instance(
        config=config, compiler_class=_CellCompiler, user_module=sys.modules["__main__"]
    )
    try:
        with chdir(file.parent):
            for cell_number, text in cells.items():
                shell.compile.file = f"<{file.name}, cell {cell_number}>"
                tracing.name(shell.compile.file, path, cell_number)
                if (error := _run_cell(shell, text)) is not None:
                    return error
        return None
    finally:
        _HeadlessShell.clear_instance()


def _run_cell(shell: InteractiveShell, text: str) -> BaseException | None:
    """Run one cell, and return the exception that it raised, if any.

    Line numbers are preserved: IPython would drop leading empty lines and hide a `%%time` cell's source.
    """
    text = _TIME_MAGIC_PATTERN.sub(r"\1#", text)
    code = "".join(leading_empty_lines(text.splitlines(keepends=True)))
    padding = "" if code.startswith("%%") else "#\n" * (text.count("\n") - code.count("\n"))
    result = shell.run_cell(padding + code, store_history=True)
    error = result.error_before_exec or result.error_in_exec
    if isinstance(error, KeyboardInterrupt):
        raise error
    return error
