"""Run a script or a notebook, detect its leaks, and report each score without them."""

import atexit
import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext

from truefold.cli.options import add_report_argument


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] SCRIPT|NOTEBOOK [-- ARGS]"
    add = parser.add_argument
    add("program", metavar="SCRIPT|NOTEBOOK", help="the program to run; trace only code that you trust")
    # With "*", Python 3.11 would match no arguments as soon as an option follows the program.
    add(
        "arguments", metavar="-- ARGS", nargs="+", default=[], help="the program's arguments"
    ).required = False
    add("--no-replay", dest="replay", action="store_false", help="do not compute leakage-free scores")
    add_report_argument(parser)


def run_command(options: Namespace) -> int:
    from truefold.cli.output import (
        get_exit_status,
        print_result,
        redirect_stdout_to_stderr,
        write_code_report,
    )
    from truefold.reports import terminal
    from truefold.tracing.script_runner import run_program
    from truefold.tracing.tracer import Tracing

    tracing = Tracing(replay=options.replay)
    with redirect_stdout_to_stderr() if options.json else nullcontext():
        status = run_program(options.program, options.arguments, tracing)
    write_code_report(tracing, options.html, status=status)
    print_result(
        tracing.to_dict() | {"status": status}, terminal.RENDERERS[tracing.view], as_json=options.json
    )
    if options.json:  # The program's exit handlers may print, which would corrupt the JSON.
        sys.stdout.flush()
        atexit.register(os.dup2, 2, 1)
    return status or get_exit_status(tracing.findings)
