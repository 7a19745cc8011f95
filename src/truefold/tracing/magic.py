"""The `truefold_trace` IPython magic, registered by `%load_ext truefold`."""

import ast
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class
from IPython.display import display

from truefold.tracing.locations import LIVE_NOTEBOOK_PATH
from truefold.tracing.tracer import Tracing

_USAGE = "Use %%truefold_trace on a cell, or %truefold_trace on, report or off. Each takes --no-replay."


@magics_class
class TraceMagics(Magics):
    _active_tracing: Tracing | None = None

    @line_cell_magic
    def truefold_trace(self, line: str, cell: str | None = None) -> Tracing | None:
        """Find the leaks in a cell (%%truefold_trace), or across cells (%truefold_trace on, report, off)."""
        arguments = [argument for argument in line.split() if argument != "--no-replay"]
        replay = "--no-replay" not in line.split()
        if cell is not None and not arguments:
            return self._trace_cell(cell, Tracing(replay=replay))
        if cell is not None or arguments not in (["on"], ["report"], ["off"]):
            raise UsageError(_USAGE)
        if arguments == ["on"]:
            self._active_tracing = self._active_tracing or Tracing(replay=replay).start()
            return None
        if not (tracing := self._active_tracing):
            raise UsageError("No trace is active: run %truefold_trace on first.")
        tracing.stop()
        if arguments == ["off"]:
            self._active_tracing = None
            return tracing
        print(tracing)
        tracing.start()
        return None

    def _trace_cell(self, cell: str, tracing: Tracing) -> Tracing:
        shell: Any = self.shell
        source = shell.transform_cell(f"#\n{cell}")  # The magic's own line keeps its number.
        file = shell.compile.cache(source, shell.execution_count)
        tracing.name(file, LIVE_NOTEBOOK_PATH, shell.execution_count - 1)
        tree = shell.compile.ast_parse(source, file)
        with tracing:
            _execute_cell(shell, tree, file)
        return tracing


def _execute_cell(shell: Any, tree: Any, file: str) -> None:
    """Execute `tree` as a normal cell: display a final expression's value, and propagate exceptions."""
    last_expression = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(shell.compile(tree, file, "exec"), shell.user_global_ns, shell.user_ns)
    if last_expression:
        value = eval(
            shell.compile(ast.Expression(last_expression.value), file, "eval"),
            shell.user_global_ns,
            shell.user_ns,
        )
        if value is not None:
            display(value)
