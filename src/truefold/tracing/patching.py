"""Monkeypatch library functions, methods and attributes, and restore them exactly."""

import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType, FunctionType
from typing import Any, Protocol, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
# The `warnings` module skips frames whose file name contains "importlib" and "_bootstrap".
HIDDEN_FILENAME = "<truefold importlib._bootstrap>"
_MISSING = object()


def mark_frame_hidden(function: F) -> F:
    """Exclude the frames of `function` from warning locations and printed tracebacks."""
    function.__code__ = function.__code__.replace(co_filename=HIDDEN_FILENAME)
    return function


class Interceptor(Protocol):
    def should_trace(self, name: str, subject: Any, frame: FrameType, is_callback: bool = False) -> bool:
        """Return whether to trace a call from `frame`.

        `is_callback` is True for a method that user code looked up, and may have passed to a library.
        """

    def intercept(
        self, hook: Any, name: str, subject: Any, function: Any, args: tuple, kwargs: dict, frame: FrameType
    ) -> Any:
        """Call `function` under `hook`, and return its result."""


class PatchStack(ExitStack):
    """A set of installed patches. Closing it removes them all."""

    def __init__(self, interceptor: Interceptor) -> None:
        super().__init__()
        self._interceptor = interceptor
        self._patched_functions: set[FunctionType] = set()

    def patch_function(self, function: Any, hook: Any) -> None:
        """Replace the code object of `function`, so that existing references to it are intercepted too."""
        if not isinstance(function, FunctionType) or function in self._patched_functions:
            return
        self._patched_functions.add(function)
        self.callback(self._patched_functions.remove, function)
        interceptor, code, name = self._interceptor, function.__code__, function.__name__
        original = FunctionType(code, function.__globals__, name, function.__defaults__, function.__closure__)
        original.__kwdefaults__, original.__qualname__ = function.__kwdefaults__, function.__qualname__

        @mark_frame_hidden
        def dispatch(args: tuple, kwargs: dict) -> Any:
            if interceptor.should_trace(name, function, sys._getframe(2)):
                return interceptor.intercept(hook, name, function, original, args, kwargs, sys._getframe(2))
            return original(*args, **kwargs)

        self.replace_attribute(function, "__signature__", inspect.signature(function))
        self.callback(setattr, function, "__code__", code)
        function.__code__ = _build_trampoline_code(dispatch, len(code.co_freevars)).replace(
            co_name=code.co_name
        )

    def patch_method(self, cls: type, name: str, hook: Any) -> None:
        """Patch method `name` in the class that defines it, which covers all subclasses."""
        owner = next((base for base in cls.__mro__ if name in vars(base)), None)
        method = owner and vars(owner)[name]
        if hasattr(type(method), "__get__") and not isinstance(method, _MethodPatch | property):
            self.replace_attribute(owner, name, _MethodPatch(method, name, hook, self._interceptor))

    def patch_attribute(self, cls: type, name: str, on_read: Callable[[Any, FrameType], None]) -> None:
        """Call `on_read` whenever the instance attribute `name` is read."""
        self.replace_attribute(cls, name, _AttributePatch(name, on_read))

    def patch_init_subclass(self, base: type, on_subclass: Callable[[type], None]) -> None:
        """Call `on_subclass` with each subclass of `base` that is defined later."""

        @mark_frame_hidden
        def notify_subclass(cls: Any, **options: Any) -> None:
            super(base, cls).__init_subclass__(**options)  # type: ignore[arg-type]
            on_subclass(cls)

        self.replace_attribute(base, "__init_subclass__", classmethod(notify_subclass))

    def replace_attribute(self, owner: Any, name: str, value: Any) -> None:
        original = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)
        self.callback(_restore_attribute, owner, name, value, original)


def _restore_attribute(owner: Any, name: str, replacement: Any, original: Any) -> None:
    if vars(owner).get(name) is not replacement:  # The traced program has replaced it since.
        return
    if original is _MISSING:
        delattr(owner, name)
    else:
        setattr(owner, name, original)


def _build_trampoline_code(dispatch: Callable[[tuple, dict], Any], free_variable_count: int) -> Any:
    """Return a code object that passes its arguments to `dispatch`.

    Python requires a replacement code object to have as many free variables as the original.
    """
    free_variables = ", ".join(f"free{index}" for index in range(free_variable_count))
    source = f"""
def outer({free_variables}):
    def trampoline(*args, **kwargs):
        {f"nonlocal {free_variables}" if free_variables else ""}
        dispatch = ...
        return dispatch(args, kwargs)
"""
    code = compile(source, HIDDEN_FILENAME, "exec")
    for _ in ("outer", "trampoline"):
        code = next(filter(inspect.iscode, code.co_consts))
    return code.replace(
        co_consts=tuple(dispatch if constant is ... else constant for constant in code.co_consts)
    )


def _make_passthrough_reducer(value: Any) -> tuple:
    """Return a `__reduce__` result that unpickles as `value`, without importing truefold."""
    return list.pop, ([value],)


class _MethodPatch:
    """Descriptor that gives user code a traced method, and library code the original."""

    def __init__(self, method: Any, name: str, hook: Any, interceptor: Interceptor) -> None:
        self._method, self._name, self._hook, self._interceptor = method, name, hook, interceptor

    def __get__(self, subject: Any, cls: type | None = None) -> Any:
        bound = self._method.__get__(subject, cls)
        if subject is None or not self._interceptor.should_trace(self._name, subject, sys._getframe(1)):
            return bound
        return _TracedMethod(bound, self._interceptor, self._hook, self._name, subject)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._method, name)

    def __reduce__(self) -> tuple:
        return _make_passthrough_reducer(self._method)


class _TracedMethod:
    """A bound method whose calls go through the interceptor."""

    def __init__(self, bound: Any, interceptor: Interceptor, hook: Any, name: str, subject: Any) -> None:
        self.__wrapped__, self.__doc__ = bound, bound.__doc__
        self._patch_context = interceptor, hook, name, subject

    @mark_frame_hidden
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        (interceptor, hook, name, subject), frame = self._patch_context, sys._getframe(1)
        if interceptor.should_trace(name, subject, frame, is_callback=True):
            return interceptor.intercept(hook, name, subject, self.__wrapped__, args, kwargs, frame)
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple:
        return _make_passthrough_reducer(self.__wrapped__)


class _AttributePatch:
    """Data descriptor that reports each read of an instance attribute."""

    def __init__(self, name: str, on_read: Callable[[Any, FrameType], None]) -> None:
        self._name, self._on_read = name, on_read

    def __get__(self, subject: Any, cls: type) -> Any:
        if subject is None or self._name not in vars(subject):
            raise AttributeError(f"{cls.__name__!r} object has no attribute {self._name!r}")
        self._on_read(subject, sys._getframe(1))
        return vars(subject)[self._name]

    def __set__(self, subject: Any, value: Any) -> None:
        vars(subject)[self._name] = value

    def __delete__(self, subject: Any) -> None:
        del vars(subject)[self._name]
