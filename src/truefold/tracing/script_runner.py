"""Run a script or notebook as `__main__`, under a trace."""

import builtins
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from types import ModuleType

from truefold.core.errors import InputError
from truefold.tracing.patching import HIDDEN_FILENAME
from truefold.tracing.tracer import Tracing

# Runs a program, and returns the exception that stopped it, if any.
_ProgramRunner = Callable[[Tracing], BaseException | None]
_retained_streams: list[object] = []  # A garbage-collected wrapper would close its underlying stream.


def run_program(path: str, arguments: list[str], tracing: Tracing) -> int:
    """Run the script or notebook at `path` with `arguments` in `sys.argv`, and return its exit status."""
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        raise InputError(f"Cannot trace {path}: it is not an existing file.")
    program = _load_notebook(file, path) if file.suffix.lower() == ".ipynb" else _load_script(file, path)
    with _replace_main_module([path, *arguments], file.resolve().parent), tracing, chdir(os.getcwd()):
        threads = set(threading.enumerate())
        status = _report_exit(program(tracing))
        for thread in set(threading.enumerate()) - threads:
            if type(thread).__module__ in ("threading", "__main__") and _should_join_thread(thread):
                thread.join()
    return status


def _should_join_thread(thread: threading.Thread) -> bool:
    """Return whether to wait for `thread`, as Python does at exit. Idle pool threads would never finish."""
    target = getattr(thread, "_target", None)
    return not thread.daemon and not getattr(target, "__module__", "").startswith("concurrent.")


@contextmanager
def _replace_main_module(argv: list[str], directory: Path) -> Iterator[None]:
    """Temporarily replace `__main__`, set `sys.argv` to `argv`, and prepend `directory` to `sys.path`."""
    saved_state = sys.argv, sys.path[:], sys.modules["__main__"]
    sys.argv, sys.modules["__main__"] = argv, ModuleType("__main__")
    sys.path.insert(0, str(directory))
    try:
        with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):  # The program may replace them.
            yield
            for stream in sys.stdout, sys.stderr:
                with suppress(AttributeError, ValueError):  # The stream is None or closed.
                    stream.flush()
                _retained_streams.append(stream)
    finally:
        sys.argv, sys.path[:], sys.modules["__main__"] = saved_state


def _load_notebook(file: Path, path: str) -> _ProgramRunner:
    from truefold.checker.loading import read_code_cells

    try:
        cells = read_code_cells(file)
        from truefold.tracing.notebook_runner import run_cells
    except (InputError, OSError) as error:
        raise InputError(f"Cannot trace {path}: {error}.") from None
    except ImportError:
        raise InputError("Tracing a notebook requires IPython: pip install ipython.") from None
    return partial(run_cells, cells, file, path)


def _load_script(file: Path, path: str) -> _ProgramRunner:
    try:
        code = compile(file.read_bytes(), file, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(
            f"Cannot trace {path}: syntax error on line {error.lineno or 1}: {error.msg}."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot trace {path}: {error}.") from None

    def run_script(tracing: Tracing) -> BaseException | None:
        tracing.name(str(file), path)
        namespace = vars(sys.modules["__main__"])
        namespace |= {"__file__": str(file), "__cached__": None, "__builtins__": builtins}
        try:
            exec(code, namespace)
        except (SystemExit, Exception) as error:
            return error
        return None

    return run_script


def _report_exit(error: BaseException | None) -> int:
    """Print the interpreter's message or traceback for `error`, and return the exit status."""
    if error is None:
        return 0
    if not isinstance(error, SystemExit):
        _print_traceback(error)
    elif error.code is None or isinstance(error.code, int):
        return error.code or 0
    else:
        print(error.code, file=sys.stderr)
    return 1


def _print_traceback(error: BaseException) -> None:
    """Print the traceback of `error` without the tracer's frames."""
    exception_info = traceback.TracebackException.from_exception(error)
    exception_info.stack[:] = [
        frame for frame in exception_info.stack[1:] if frame.filename != HIDDEN_FILENAME
    ]
    print(*exception_info.format(), sep="", end="", file=sys.stderr)
