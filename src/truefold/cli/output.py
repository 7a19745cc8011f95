"""Run work under a progress bar, and print results as text, JSON, SARIF or annotations."""

import json
import os
import sys
import threading
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console, RenderableType

from truefold.checker.config import find_repository_root
from truefold.checker.leaks import list_rule_codes
from truefold.checker.loading import build_json_line_mapper
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import to_single_line
from truefold.engine import progress
from truefold.reports import terminal
from truefold.reports.ci import LocationMapper, build_sarif, iter_github_annotations
from truefold.reports.formatting import escape_unprintable
from truefold.reports.mixins import BaseReportMixin, write_html_report
from truefold.reports.schema import CheckData, LocationData

T = TypeVar("T")
_MAX_WARNINGS = 3
_MAX_WIDTH = 110


def run_with_progress(function: Callable[[], T]) -> T:
    """Call `function` in a thread, so that the main thread handles Ctrl-C even during a long fit.

    Output of the user's model goes to standard error, and each distinct warning is printed once.
    """
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("Fitting"),
        BarColumn(),
        TextColumn("{task.completed}/{task.total}"),
        TimeRemainingColumn(),
    )
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    display = bar if sys.stderr.isatty() else nullcontext()
    task = bar.add_task("", total=0, visible=False)
    future: Future[T] = Future()

    def update_progress(planned: int, completed: int) -> None:
        bar.update(task, total=(bar.tasks[0].total or 0) + planned, advance=completed, visible=True)

    def run_function() -> None:
        try:
            with progress.register_callback(update_progress):
                future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    with warnings.catch_warnings(record=True) as caught_warnings, redirect_stdout_to_stderr(), display:
        threading.Thread(target=run_function, daemon=True).start()
        result = future.result()
    messages = dict.fromkeys(
        f"{warning.category.__name__}: {to_single_line(warning.message)[:160]}" for warning in caught_warnings
    )
    for line in list(messages)[:_MAX_WARNINGS]:
        print(escape_unprintable(line), file=sys.stderr)
    if len(messages) > _MAX_WARNINGS:
        print(f"There were {len(messages) - _MAX_WARNINGS} more warnings.", file=sys.stderr)
    return result


@contextmanager
def redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect `sys.stdout` and file descriptor 1 to stderr, including for C code and subprocesses."""
    sys.stdout.flush()
    saved_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)


def report_result(
    result: Any, options: Namespace, *, notes: Sequence[str] = (), fix_command: str | None = None
) -> int:
    """Print `result`, write its HTML report if `--html` is set, and return the exit status.

    `notes` follow the result's own. `fix_command` is the command line that applies its `remedy`.
    """
    data = result.to_dict()
    data["notes"] += notes
    if fix_command:
        data["remedy"]["command"] = fix_command
    if options.html:
        report_data = run_with_progress(result.report_data) | data
        report_data["details"]["repeat"] |= {"command": options.command_line, "arguments": {}}
        run_with_progress(lambda: write_html_report(result.view, report_data, options.html))
        data["notes"].append(f"Wrote the report to {options.html}.")
    print_result(data, terminal.RENDERERS[result.view], as_json=options.json)
    if fix_command and not options.json:  # It is never wrapped or truncated, so that it can be pasted.
        print(f"\nRun: {escape_unprintable(fix_command)}")
    return get_exit_status(result.findings)


def print_result(data: Mapping[str, Any], render: Callable[[Any], RenderableType], *, as_json: bool) -> None:
    """Print `data` as JSON if `as_json` is true, and otherwise as the text formatted by `render`."""
    if as_json:
        print(json.dumps(data, allow_nan=False))
        return
    console = Console(highlight=False)
    console.width = min(console.width, _MAX_WIDTH) if console.is_terminal else _MAX_WIDTH
    with console.capture() as captured:
        console.print(render(data), crop=False)
    print_escaped_text("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_escaped_text(text: str) -> None:
    """Print `text`, with backslash escapes for characters that the terminal's encoding lacks."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(text)


def get_exit_status(findings: Iterable[Finding]) -> int:
    """Return 1 if any of `findings` is an error, otherwise 0."""
    return int(any(finding.severity == Severity.ERROR for finding in findings))


def write_code_report(result: BaseReportMixin, path: Path | None, **extra_data: Any) -> None:
    """Write the HTML report of `check` or `trace`, unless `path` is None.

    The confirmation goes to standard error, since standard output may hold SARIF or the program's output.
    """
    if path:
        write_html_report(result.view, result.report_data() | extra_data, path)
        print(escape_unprintable(f"Wrote the report to {path}."), file=sys.stderr)


def print_sarif(data: CheckData) -> None:
    from truefold.audits.explanations import load_explanations

    explanations = load_explanations()
    rules = {code: explanations[code] for code in list_rule_codes()}
    print(json.dumps(build_sarif(data, rules, _make_location_mapper()), indent=1))


def print_annotations(data: CheckData) -> None:
    for line in iter_github_annotations(data, _make_location_mapper()):
        print_escaped_text(line)


def _make_location_mapper() -> LocationMapper:
    """Return a function that maps a location to a repository-relative path and a line number.

    For a notebook, the line number refers to its JSON file.
    """
    get_line_mapper, root = cache(build_json_line_mapper), find_repository_root(Path.cwd()) or Path.cwd()

    def map_location(location: LocationData) -> tuple[str, int]:
        file, line = Path(os.path.abspath(location["path"] or "")), location["line"] or 1
        path = file.relative_to(root) if file.is_relative_to(root) else file
        return path.as_posix(), get_line_mapper(file)(location["cell"], line) if location["cell"] else line

    return map_location
