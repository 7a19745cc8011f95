"""Hash any value so that the hash is equal in every process and changes with the code that it refers to.

A hash of a pickle is unsuitable: a pickle names a class without its code, and depends on which equal
objects are identical. A function's hash covers the globals, modules and constants that it references.
"""

import copyreg
import dis
import io
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from hashlib import sha256
from itertools import dropwhile
from pathlib import Path
from types import CodeType, FunctionType, GetSetDescriptorType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from truefold.core import dataframes
from truefold.estimators.user_code import get_library_version, is_user_code

_DYNAMIC_LOOKUP_NAMES = {"__dict__", "eval", "exec", "getattr", "globals", "vars"}
_NAME_OPCODES = *dis.hasname, *dis.hasfree
_WRITE_ONLY_METHODS = "add", "append", "extend"
_CONSTANT_OPNAMES = "LOAD_CONST", "LOAD_SMALL_INT"
_ACCUMULATOR_OPNAMES = *_CONSTANT_OPNAMES, "BINARY_SUBSCR", "COPY"
_ATOMIC_TYPES = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})
_STATELESS_TYPES = type(threading.Lock()), type(threading.RLock()), io.TextIOWrapper, GetSetDescriptorType
# Python adds these to a class, some of them only on first use.
_IGNORED_CLASS_ATTRIBUTES = (
    "__annotations__", "__annotations_cache__", "__doc__", "__firstlineno__", "__module__", "__slotnames__",
    "_abc_impl",
)  # fmt: skip
_CHUNK_ROWS = 50_000


class ReferencedNames(NamedTuple):
    """The names that some code reads, and those that it appends to or increments."""

    read: set[str]
    accumulated: set[str]

    @classmethod
    def from_code(cls, *codes: CodeType) -> "ReferencedNames":
        names = cls(set(), set())
        for instructions in (instructions for code in codes for instructions in _iter_instructions(code)):
            for index, instruction in enumerate(instructions):
                if (
                    instruction.opname.startswith(("LOAD_", "IMPORT_"))
                    and instruction.opcode in _NAME_OPCODES
                ):
                    # `self.count += 1` reads the class attribute and does not modify it.
                    is_instance_attribute = (
                        instructions[index - 1].opname == "COPY" and "FAST" in instructions[index - 2].opname
                    )
                    is_accumulation = not is_instance_attribute and _is_accumulation(
                        instructions[index + 1 : index + 8]
                    )
                    (names.accumulated if is_accumulation else names.read).add(instruction.argval)
        return names

    def is_accumulator(self, name: str, value: Any) -> bool:
        """Return whether `name` is a write-only counter or log, which cannot affect a result."""
        is_builtin = isinstance(value, int | float | list | set | dict)
        return is_builtin and name in self.accumulated and name not in self.read

    def is_dependency(self, name: str, value: Any) -> bool:
        return name in self.read or (name in self.accumulated and not self.is_accumulator(name, value))


def collect_dependencies(function: FunctionType) -> dict[str, Any]:
    """Return the globals, closure variables and imports that `function` references, by name."""
    names = ReferencedNames.from_code(function.__code__)
    has_dynamic_lookup = not names.read.isdisjoint({"eval", "exec", "globals"})
    dependencies = {
        key: value
        for key, value in filter_namespace(function.__globals__).items()
        if has_dynamic_lookup or names.is_dependency(key, value)
    }
    dependencies |= {
        f"free {name}": value
        for name, value in get_closure_variables(function).items()
        if names.is_dependency(name, value)
    }
    dependencies |= {f"import {name}": module for name, module in _iter_imports(function)}
    return _expand_user_modules(dependencies, names, ())


def get_closure_variables(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable is not yet assigned.
            variables[name] = cell.cell_contents
    return variables


def filter_namespace(namespace: dict[str, Any]) -> dict[str, Any]:
    """Return `namespace` without its dunder names, sorted by name."""
    return {name: namespace[name] for name in sorted(namespace) if not name.startswith("__")}


def _is_accumulation(following: list[dis.Instruction]) -> bool:
    """Return whether the instructions `following` a load apply `.append(...)`, `+= 1` or `[key] += 1`."""
    if following[0].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return following[0].argval in _WRITE_ONLY_METHODS
    rest = list(dropwhile(lambda instruction: instruction.opname in _ACCUMULATOR_OPNAMES, following))
    operands = following[: len(following) - len(rest)]
    return bool(rest and operands) and rest[0].argrepr == "+=" and operands[-1].opname in _CONSTANT_OPNAMES


def _iter_instructions(code: CodeType) -> Iterator[list[dis.Instruction]]:
    """Yield the instructions of `code` and of each nested code object, one list at a time."""
    yield [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def _iter_imports(function: FunctionType) -> Iterator[tuple[str, ModuleType]]:
    """Yield a key and the module for each import statement inside `function`."""
    for instructions in _iter_instructions(function.__code__):
        for level, from_list, instruction in zip(
            instructions, instructions[1:], instructions[2:], strict=False
        ):
            if instruction.opname == "IMPORT_NAME":
                with suppress(Exception):  # The import fails in the same way when the function runs.
                    module = __import__(
                        instruction.argval, function.__globals__, {}, from_list.argval, level.argval
                    )
                    yield f"{instruction.argval} {from_list.argval}", module


def _expand_user_modules(
    dependencies: dict[str, Any], names: ReferencedNames, ancestors: tuple[ModuleType, ...]
) -> dict[str, Any]:
    """Replace each user module in `dependencies` by those of its members that `names` references."""
    expanded = dict(dependencies)
    for name, value in dependencies.items():
        if (
            isinstance(value, ModuleType)
            and is_user_code(value)
            and names.read.isdisjoint(_DYNAMIC_LOOKUP_NAMES)
        ):
            members = {
                key: member
                for key, member in filter_namespace(vars(value)).items()
                if names.is_dependency(key, member)
            }
            if value in ancestors:
                expanded[name] = None
            elif members:  # Otherwise the module is used as a value, and is hashed whole.
                expanded[name] = _expand_user_modules(members, names, (*ancestors, value))
    return expanded


class ContentHashError(Exception):
    """The content of a value, such as a connection, cannot be read."""


class ContentHasher:
    """Caches the hash of each class and function, so that it stays constant during a run."""

    def __init__(self) -> None:
        self._code_hashes: dict[Any, bytes] = {}
        # The names in all code that the class or function being hashed can reach.
        self._names = ReferencedNames.from_code()

    def compute_hash(self, value: Any) -> bytes:
        """Return the SHA-256 content hash of `value`, or raise ContentHashError."""
        try:
            return self._hash_value(value, {}, None)
        except Exception as error:
            raise ContentHashError(str(error)) from error

    def _hash_value(self, value: Any, ancestors: dict[int, int], visited: dict[Any, int] | None) -> bytes:
        """Hash `value` recursively.

        To break reference cycles, `ancestors` indexes the enclosing containers, and `visited` indexes the
        modules, classes and functions that are already hashed.
        """
        value_type = type(value)
        if value_type in _ATOMIC_TYPES:
            return _hash_bytes(_serialize_atoms(value))
        if isinstance(value, type | FunctionType | ModuleType):
            return self._hash_code(value, visited)
        if id(value) in ancestors:
            return _hash_bytes(b"around %d" % ancestors[id(value)])
        ancestors[id(value)] = len(ancestors)
        if value_type in (set, frozenset):
            parts = sorted(self._hash_value(item, ancestors, visited and dict(visited)) for item in value)
        else:
            parts = [self._hash_value(item, ancestors, visited) for item in _iter_components(value)]
        del ancestors[id(value)]
        return _hash_bytes(b"".join([self._hash_code(value_type, visited), *parts]))

    def _hash_code(self, code: Any, visited: dict[Any, int] | None) -> bytes:
        if visited is not None and _needs_content_hash(code):
            if code in visited:
                return _hash_bytes(b"met %d" % visited[code])
            visited[code] = len(visited)
            return self._hash_value(_extract_definition(code, self._names), {}, visited)
        if code not in self._code_hashes:
            self._code_hashes[code] = (
                self._hash_with_dependencies(code)
                if _needs_content_hash(code)
                else _hash_bytes(_serialize_atoms(_identify_library_code(code)))
            )
        return self._code_hashes[code]

    def _hash_with_dependencies(self, code: Any) -> bytes:
        """Hash `code` in two passes. The first finds the class attributes that are only accumulators."""
        visited: dict[Any, int] = {}
        self._names = ReferencedNames.from_code()
        self._hash_code(code, visited)
        self._names = ReferencedNames.from_code(
            *(definition.__code__ for definition in visited if isinstance(definition, FunctionType))
        )
        return self._hash_code(code, {})


def _needs_content_hash(code: Any) -> bool:
    """Return whether `code` is user code, or a library closure, which may capture user values."""
    return is_user_code(code) or "<" in _get_qualified_name(code)[1]


def _identify_library_code(code: Any) -> tuple[Any, ...]:
    module, name = _get_qualified_name(code)
    return module, name, _identify_module_version(module)


def _get_qualified_name(code: type | FunctionType | ModuleType) -> tuple[str, str]:
    if isinstance(code, FunctionType):
        return code.__globals__["__name__"], code.__code__.co_qualname
    return (code.__module__, code.__qualname__) if isinstance(code, type) else (code.__name__, "")


def _extract_definition(code: type | FunctionType | ModuleType, names: ReferencedNames) -> tuple[Any, ...]:
    """Return the values that define a module, class or function."""
    if isinstance(code, ModuleType):
        return (filter_namespace(vars(code)),)
    if isinstance(code, type):
        attributes = {
            key: value
            for key, value in vars(code).items()
            if not (key in _IGNORED_CLASS_ATTRIBUTES or names.is_accumulator(key, value))
        }
        return code.__name__, type(code), code.__bases__, dict(sorted(attributes.items()))
    dependencies = (
        collect_dependencies(code)
        if is_user_code(code)
        else (_identify_library_code(code), get_closure_variables(code))
    )
    return code.__code__, code.__defaults__, code.__kwdefaults__, vars(code), dependencies


def _iter_components(value: Any) -> Iterator[Any]:
    """Yield the values that, together with its type, determine `value`."""
    if type(value) in (list, tuple):
        yield from [_serialize_atoms(value)] if _ATOMIC_TYPES.issuperset(map(type, value)) else [None, *value]
    elif type(value) in (dict, MappingProxyType):
        yield from (list(value), list(value.values()))
    elif isinstance(value, np.ndarray | pd.Series | pd.Index) and not np.ma.isMaskedArray(value):
        yield from _iter_array_components(value)
    elif isinstance(value, pd.DataFrame):
        yield from (value.columns, value.index, value.attrs, *(column for _, column in value.items()))
    elif nw.dependencies.is_polars_dataframe(value) or nw.dependencies.is_pyarrow_table(value):
        yield from (str(nw.from_native(value).schema), dataframes.to_pandas(value))
    elif sparse.issparse(value):
        rows = value.tocsr()
        yield from (rows.shape, rows.data, rows.indices, rows.indptr)
    elif isinstance(value, CodeType):  # The file name and line numbers are omitted: notebooks change them.
        yield from (
            value.co_code,
            value.co_consts,
            value.co_names,
            value.co_varnames,
            value.co_exceptiontable,
        )
        yield from (value.co_argcount, value.co_kwonlyargcount, value.co_freevars)
    elif isinstance(value, property):
        yield from (value.fget, value.fset)
    elif isinstance(value, cached_property):
        yield value.func
    elif isinstance(value, staticmethod | classmethod) or _is_compiled(value):
        yield value.__wrapped__
    elif not isinstance(value, _STATELESS_TYPES):
        yield from _iter_pickle_state(value)


def _is_compiled(value: Any) -> bool:
    """Return whether `value` is a function wrapped by a functools cache or by Numba."""
    return type(value).__module__.startswith(("functools", "numba")) and hasattr(value, "__wrapped__")


def _iter_array_components(values: Any) -> Iterator[Any]:
    dtype = values.dtype
    yield from (str(dtype), values.shape)
    if isinstance(values, pd.Series):
        yield values.name
    if isinstance(dtype, pd.CategoricalDtype):
        yield from (dtype.categories, dtype.ordered, values.array.codes)
        return
    if isinstance(values, pd.Series | pd.Index):
        values = values.array.tz_convert(None) if isinstance(dtype, pd.DatetimeTZDtype) else values.array
        values = np.asarray(values) if isinstance(dtype, np.dtype | pd.DatetimeTZDtype) else values
    if fields := getattr(dtype, "names", None):  # The padding between fields holds arbitrary bytes.
        yield from (values[name] for name in fields)
        return
    for start in range(0, len(values) if values.ndim else 1, _CHUNK_ROWS):
        chunk = values[start : start + _CHUNK_ROWS] if values.ndim else values.reshape(1)
        if not isinstance(chunk, np.ndarray):
            yield from (pd.isna(chunk), chunk.to_numpy(object, na_value=None).tolist())
        elif chunk.dtype.hasobject:
            yield chunk.ravel().tolist()
        else:
            yield sha256(np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data).digest()


def _iter_pickle_state(value: Any) -> Iterator[Any]:
    """Yield the pickle state of `value`, excluding its cached properties."""
    value_type = type(value)
    reduced: Any = (
        copyreg.dispatch_table[value_type](value)
        if value_type in copyreg.dispatch_table
        else value.__reduce_ex__(4)
    )
    if isinstance(reduced, str):
        module = getattr(value, "__module__", None) or value_type.__module__
        yield from (reduced, module, _identify_module_version(module))
        return
    constructor, arguments, state, items, pairs = [*reduced, None, None, None][:5]
    if type(state) is dict:
        state_keys = (
            key for key in state if not isinstance(getattr(value_type, str(key), None), cached_property)
        )
        state = {key: state[key] for key in sorted(state_keys, key=str)}
    yield from (constructor, arguments, state, items and list(items), pairs and list(pairs))


def _identify_module_version(module: str) -> tuple[str, bytes]:
    """Return the version and file hash of `module`. The hash detects changes within one version."""
    file = getattr(sys.modules.get(module), "__file__", None)
    is_stdlib = module.partition(".")[0] in sys.stdlib_module_names
    return get_library_version(module), _hash_file(file) if file and not is_stdlib else b""


@cache
def _hash_file(file: str) -> bytes:
    with suppress(OSError):
        return _hash_bytes(Path(file).read_bytes())
    return b""


def _serialize_atoms(atoms: Any) -> bytes:
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, 4)
    pickler.fast = True  # Without the memo, equal strings serialize equally whatever their identity.
    pickler.dump(atoms)
    return stream.getvalue()


def _hash_bytes(data: bytes) -> bytes:
    return sha256(data).digest()
