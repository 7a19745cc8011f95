"""Report the number of planned and completed fits to a callback."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ProgressCallback = Callable[[int, int], None]  # Receives the increments (planned, completed).
_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def register_callback(callback: ProgressCallback) -> Iterator[None]:
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def report_progress(*, planned: int = 0, completed: int = 0) -> None:
    if callback := _callback.get():
        callback(planned, completed)
