"""Decide which calls are traced, run their hooks, and isolate the traced program from tracer errors."""

import inspect
import linecache
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from time import perf_counter
from types import FrameType
from typing import Any

import numpy as np

from truefold.checker.events import SourceLocation
from truefold.core.formatting import to_single_line
from truefold.estimators.user_code import is_user_file
from truefold.tracing.hooks.models import record_best_score_read
from truefold.tracing.hooks.splits import trace_splitter
from truefold.tracing.locations import get_user_call_stack
from truefold.tracing.patching import mark_frame_hidden
from truefold.tracing.state import MAX_CALLS_PER_SITE, CallStack, InterceptedCall, TraceState

_MAX_FOLD_INDICES = 1 << 23  # Limit on the training indices stored for the folds of one call.
_INPLACE_METHODS = {"fillna", "replace", "bfill", "interpolate"}


class TraceInterceptor:
    """Receiver of patched calls. It traces only the outermost call, and only if user code makes it."""

    def __init__(self, state: TraceState) -> None:
        self.state = state
        self.on_call: Callable[[dict[str, Any]], None] = lambda namespace: None
        self.is_enabled = False
        self._thread_id = threading.get_ident()
        self._active_call: InterceptedCall | None = None
        self._is_intercepting = False
        self._call_counts: dict[tuple[str, CallStack], int] = {}

    def enable(self) -> None:
        self.is_enabled, self._thread_id = True, threading.get_ident()

    def should_trace(self, name: str, subject: Any, frame: FrameType, is_callback: bool = False) -> bool:
        """Return whether to intercept the call of `name` from `frame`.

        During another traced call, only the first call of `split` is intercepted.
        """
        if self._is_intercepting:
            is_inner_split = (
                name == "split" and self._active_call is not None and self._active_call.splitter is None
            )
            return is_inner_split and threading.get_ident() == self._thread_id
        if not (self.is_enabled and (is_callback or is_user_file(frame.f_code.co_filename))):
            return False
        if threading.get_ident() != self._thread_id:
            self.state.record_untraced_code(None, "Calls in other threads were not traced.")
            return False
        return not (name in _INPLACE_METHODS and _is_chained_inplace_call(subject, frame))

    @mark_frame_hidden
    def intercept(
        self, hook: Any, name: str, subject: Any, function: Any, args: tuple, kwargs: dict, frame: FrameType
    ) -> Any:
        """Call `function` and return its result, running `hook` before and after the call."""
        if self._is_intercepting:
            assert self._active_call is not None
            self._active_call.splitter = subject
            return self._wrap_folds(function(*args, **kwargs), self._make_fold_collector(self._active_call))
        call_stack, is_pandas = get_user_call_stack(frame), type(subject).__module__.startswith("pandas")
        self._is_intercepting = True
        try:
            invocation = hook_generator = None
            if call_stack and self._count_call(name, call_stack, is_quiet=is_pandas):
                with self.capture_errors():
                    arguments = _bind_arguments(
                        subject if inspect.isfunction(subject) else function, args, kwargs
                    )
                    self.on_call(frame.f_globals)
                    invocation = InterceptedCall(
                        name,
                        subject,
                        arguments,
                        self.state.locations.resolve(call_stack[0]),
                        call_stack,
                        frame,
                    )
                    self.state.executed_lines.update(call_stack)
                    self.state.namespaces[frame.f_code.co_filename] = frame.f_globals
            elif "fit" in name:
                self.state.fit_records.discard(subject)
            if invocation:
                with self.capture_errors(invocation.location):
                    hook_generator = hook(self.state, invocation)
                    if hook is not trace_splitter and next(hook_generator, True):
                        hook_generator = None
            # pandas may call back into user code, as in `transform`; that call is then the outermost one.
            self._is_intercepting = bool(hook_generator) or not is_pandas
            self._active_call, start_time = invocation, perf_counter()
            result = function(*args, **kwargs)
            self._active_call, seconds = None, perf_counter() - start_time
            if invocation and hook_generator and hook is trace_splitter:
                return self._wrap_folds(result, self._make_fold_recorder(invocation, hook_generator))
            if invocation and hook_generator:
                with self.capture_errors(invocation.location):
                    _finish_hook(hook_generator, result)
                if invocation.recorded_call:
                    invocation.recorded_call.elapsed_seconds = seconds
            return result
        finally:
            self._is_intercepting, self._active_call = False, None

    def trace_best_score_read(self, search: Any, frame: FrameType) -> None:
        if self.should_trace("best_score_", search, frame):
            with self.capture_errors():
                if self._count_call("best_score_", call_stack := get_user_call_stack(frame)):
                    self.state.executed_lines.update(call_stack)
                    record_best_score_read(self.state, search, self.state.locations.resolve(call_stack[0]))

    @contextmanager
    def capture_errors(self, location: SourceLocation | None = None) -> Iterator[None]:
        """Report an exception in the block as untraced code at `location`, instead of raising it."""
        try:
            with np.errstate(all="ignore"):
                yield
        except Exception as error:
            self.state.record_untraced_code(
                location, f"Internal error in truefold: {type(error).__name__}: {to_single_line(error)[:120]}"
            )

    def _count_call(self, name: str, call_stack: CallStack, is_quiet: bool = False) -> bool:
        """Count a call from `call_stack`, and return whether it is within `MAX_CALLS_PER_SITE`."""
        call_count = self._call_counts[name, call_stack] = self._call_counts.get((name, call_stack), 0) + 1
        if call_count == MAX_CALLS_PER_SITE + 1 and not is_quiet:
            self.state.record_untraced_code(
                self.state.locations.resolve(call_stack[0]),
                f"Only the first {MAX_CALLS_PER_SITE} iterations were traced.",
            )
        return call_count <= MAX_CALLS_PER_SITE

    def _make_fold_collector(self, invocation: InterceptedCall) -> Callable[[Any], None]:
        """Return a callback that stores the folds of a splitter running inside `invocation`."""

        def collect_fold(pair: Any) -> None:
            if not invocation.splits or (
                self.state.keeps_copies and len(invocation.splits) * len(pair[0]) < _MAX_FOLD_INDICES
            ):
                invocation.splits.append(pair)

        return collect_fold

    def _make_fold_recorder(
        self, invocation: InterceptedCall, on_fold: Callable[[Any], None]
    ) -> Callable[[Any], None]:
        """Return `on_fold` with the call limit and error capture applied."""

        def record_fold(pair: Any) -> None:
            if self.is_enabled and self._count_call("fold", invocation.call_stack):
                with self.capture_errors(invocation.location):
                    on_fold(pair)

        return record_fold

    @staticmethod
    def _wrap_folds(pairs: Any, on_fold: Callable[[Any], None]) -> Any:
        """Return the (train, test) `pairs` and pass each to `on_fold`, lazily for a generator."""

        @mark_frame_hidden
        def split() -> Iterator[Any]:
            for pair in pairs:
                on_fold(pair)
                yield pair

        if inspect.isgenerator(pairs):
            return split()
        for pair in pairs if isinstance(pairs, list) else ():
            on_fold(pair)
        return pairs


def _finish_hook(hook_generator: Any, result: Any) -> None:
    try:
        hook_generator.send(result)
    except StopIteration:
        return


def _is_chained_inplace_call(frame_or_column: Any, frame: FrameType) -> bool:
    """Return whether the call has the form `df["a"].fillna(..., inplace=True)`.

    pandas warns about this form by counting references, and interception would add a reference.
    """
    lines = linecache.getlines(frame.f_code.co_filename)[frame.f_lineno - 1 :][:4]
    if not any("inplace" in line for line in lines):
        return False
    return not any(
        value is frame_or_column
        for namespace in (frame.f_locals, frame.f_globals)
        for value in namespace.values()
    )


def _bind_arguments(function: Any, args: tuple, kwargs: dict) -> dict[str, Any]:
    """Return the arguments by name, in signature order.

    An omitted `y` is included as None, so that hooks can find the data arguments by position.
    """
    is_bound = inspect.ismethod(function)
    names, varargs_name = _get_positional_names(function.__func__ if is_bound else function)
    names = names[is_bound:]
    positional = dict(zip(names, args, strict=False))
    if len(args) > len(names):
        positional[varargs_name or "args"] = args[len(names) :]
    keywords = {name: kwargs[name] for name in names if name in kwargs}
    if "y" in names and "y" not in positional and "y" not in keywords and (positional or keywords):
        positional = (
            positional
            | {name: keywords[name] for name in names[: names.index("y")] if name in keywords}
            | {"y": None}
        )
    return positional | keywords | kwargs


@lru_cache(maxsize=1024)
def _get_positional_names(function: Any) -> tuple[list[str], str | None]:
    """Return the names of the positional parameters, and the name of `*args` if there is one."""
    parameters = inspect.signature(function).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    return names, next(
        (parameter.name for parameter in parameters if parameter.kind is parameter.VAR_POSITIONAL), None
    )
