"""Pickle tasks for a worker process, and their results for the calling process."""

import io
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

from truefold.core.formatting import to_single_line
from truefold.estimators.user_code import is_user_code, is_user_source_module

UserCodeById = dict[int, Any]  # The user's classes and functions, by their `id` in the calling process.
_originals: WeakValueDictionary[int, Any] = WeakValueDictionary()
_registry_lock = threading.Lock()  # cloudpickle's registry of modules to pickle by value is global.


class SerializationError(Exception):
    """A value cannot be pickled by the sender or unpickled by the receiver."""


def serialize_payload(value: Any, *, same_process: bool = False) -> bytes:
    """Pickle `value`, serializing user code by value because a worker's copy may be missing or stale.

    With `same_process`, user code is pickled by reference to the original objects.
    """
    with _registry_lock:
        if same_process:
            return _pickle_value(value, id)[0]
        # If a module holds a value that cannot be pickled, the worker must import that module instead.
        with suppress(SerializationError):
            return _pickle_value(value, embed_modules=True)[0]
        return _pickle_value(value)[0]


def serialize_reply(value: Any, code: UserCodeById) -> bytes:
    """Pickle `value`, serializing user classes by reference so that the originals are not overwritten."""
    original_ids = {id(copy): original_id for original_id, copy in dict(code).items()}
    return _pickle_value(value, lambda copy: original_ids.get(id(copy)), is_reply=True)[0]


def deserialize_payload(payload: bytes) -> tuple[Any, UserCodeById]:
    """Return the pickled value, and the user's classes and functions that it contains."""
    try:
        unpickler = pickle.Unpickler(io.BytesIO(payload))
        return unpickler.load(), unpickler.load()
    except MemoryError:
        raise
    except Exception as error:
        raise SerializationError(f"{type(error).__name__}: {to_single_line(error)[:200]}") from error


def contains_user_code(value: Any) -> bool:
    try:
        return bool(_pickle_value(value, id)[1])
    except SerializationError:  # Library estimators can always be pickled.
        return True


class _UserCodePickler(cloudpickle.Pickler):
    """Records the user code that it pickles, either by reference or by embedding its module."""

    def __init__(
        self, file: io.BytesIO, get_original_id: Callable[[Any], int | None], embed_modules: bool
    ) -> None:
        super().__init__(file)
        self._get_original_id, self._embed_modules = get_original_id, embed_modules
        self.user_code: UserCodeById = {}
        self.embedded_modules: list[ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType) and is_user_code(value):
            self.user_code[id(value)] = value
            if (original_id := self._get_original_id(value)) is not None:
                return _get_original, (original_id,)
            if self._embed_modules:
                self._embed_module(
                    value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
                )
        return super().reducer_override(value)

    def _embed_module(self, module: Any) -> None:
        if (
            is_user_source_module(module)
            and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self.embedded_modules.append(module)


def _pickle_value(
    value: Any,
    get_original_id: Callable[[Any], int | None] = lambda code: None,
    *,
    embed_modules: bool = False,
    is_reply: bool = False,
) -> tuple[bytes, UserCodeById]:
    """Pickle `value` followed by the user code that it references. Return the bytes and that code by id."""
    file = io.BytesIO()
    pickler = _UserCodePickler(file, get_original_id, embed_modules)
    try:
        pickler.dump(value)
        pickler.dump({} if is_reply else dict(pickler.user_code))
    except MemoryError:
        raise
    except Exception as error:
        raise SerializationError(to_single_line(error)[:200]) from error
    finally:
        for module in pickler.embedded_modules:
            cloudpickle.unregister_pickle_by_value(module)
    _originals.update(pickler.user_code)
    return file.getvalue(), pickler.user_code


def _get_original(original_id: int) -> Any:
    return _originals[original_id]
