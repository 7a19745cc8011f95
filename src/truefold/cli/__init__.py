"""The command line. Heavy libraries are imported only when a command runs, so that `--help` is fast."""

import argparse
import os
import shlex
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn, TextIO

from truefold import __version__
from truefold.cli.options import validate_html_path
from truefold.core.discovery import import_submodules
from truefold.core.errors import InputError
from truefold.reports.formatting import escape_unprintable

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, 1 if a finding is an error, or 2 for any failure."""
    try:
        if sys.stdout is None:
            raise InputError("Standard output is closed.")
        try:
            return _run_command(arguments)
        finally:
            sys.stdout.flush()  # A full disk may only show here.
    except InputError as error:
        _report_failure(str(error))
    except MemoryError:
        _report_failure("The job does not fit in memory: use fewer rows, columns or --jobs.")
    except BrokenPipeError:  # The reader, such as head, has exited.
        _discard_pending_output(sys.stdout)
    except OSError as error:
        prefix = f"Cannot access {error.filename}" if error.filename else "Input or output failed"
        _report_failure(f"{prefix}: {error.strerror or error}.")
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        _report_failure(f"Unexpected {type(error).__name__} at {location}: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        _exit_on_interrupt()
    return EXIT_BAD_INPUT


def _run_command(arguments: Sequence[str] | None) -> int:
    parser = _Parser(prog="truefold", description="Can I trust this model's score?")
    parser.add_argument("--version", action="version", version=f"truefold {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for name, module in import_submodules("truefold.cli.commands").items():
        description = module.__doc__ or ""
        command = commands.add_parser(name, help=description.partition("\n")[0], description=description)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as one JSON object")
        command.set_defaults(run_command=module.run_command)
    options, unknown = parser.parse_known_args(arguments)
    if unknown:  # the command's own help lists its options
        commands.choices[options.command].error(f"unrecognized arguments: {' '.join(unknown)}")
    options.command_line = shlex.join(["truefold", *(sys.argv[1:] if arguments is None else arguments)])
    validate_html_path(options)
    try:
        return int(options.run_command(options))
    except SystemExit as error:  # Its status could be mistaken for one of truefold's.
        raise InputError(f"Code that the command ran called sys.exit({error.code!r}).") from None


def _report_failure(message: str) -> None:
    with suppress(OSError):
        print(f"truefold: {escape_unprintable(message)}", file=sys.stderr)
    _discard_pending_output(sys.stdout)
    _discard_pending_output(sys.stderr)


def _discard_pending_output(stream: TextIO | None) -> None:
    """Redirect a stream that cannot be flushed, or the interpreter would report it again at exit."""
    if stream is None:
        return
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _exit_on_interrupt() -> NoReturn:
    """Terminate the workers and exit at once, since a normal exit would wait for running fits."""
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.terminate()
    print("truefold: interrupted", file=sys.stderr, flush=True)
    os._exit(EXIT_INTERRUPTED)
