"""Report which fit was running if this process dies, as after a segmentation fault or lack of memory."""

import subprocess
import sys
from contextlib import suppress

# The subprocess prints the last line of its input when the pipe closes.
_REPORTER_SOURCE = (
    "import sys\nlast = b''\nfor last in sys.stdin.buffer: pass\nsys.stderr.buffer.write(last.lstrip())"
)
_CRASH_MESSAGE = (
    "truefold: Python was terminated while it fitted {}. "
    "If you did not stop it, that fit crashes or needs more memory than is available."
)


class CrashReporter:
    """A small subprocess that is started when the first fit is recorded."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def record_current_fit(self, description: str | None) -> None:
        """Record the `description` of the running fit, or None if no fit is running."""
        with suppress(OSError):
            if description and not self._process:
                command = [sys.executable, "-I", "-S", "-c", _REPORTER_SOURCE]
                self._process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, start_new_session=True)
            if self._process and self._process.stdin:
                line = _CRASH_MESSAGE.format(description) if description else ""
                self._process.stdin.write(f"{line}\n".encode(errors="backslashreplace"))

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
