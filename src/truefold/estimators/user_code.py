"""Distinguish user code from installed libraries, which are identified by their versions."""

import os
import platform
import sys
import sysconfig
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

_CORE_LIBRARIES = "numpy", "pandas", "scipy", "sklearn", "truefold"
_CLASS_FACTORIES = "abc", "types"  # Classes that these create dynamically get them as `__module__`.
_INTERNAL_FILE_PREFIXES = "<frozen", "<truefold", os.path.join(Path(__file__).parents[1], "")


def is_user_code(code: Any) -> bool:
    """Return whether `code` is a module, class or function from a script, notebook or user file."""
    if isinstance(code, FunctionType):  # A decorator may have overwritten `__module__`.
        return _is_user_namespace(code.__globals__)
    if isinstance(code, type):
        module = sys.modules.get(code.__module__)
        if code.__module__ in _CLASS_FACTORIES:
            return getattr(module, code.__name__, None) is not code
        return (
            is_user_code(module)
            if module
            else code.__module__.partition(".")[0] not in _list_installed_packages()
        )
    return isinstance(code, ModuleType) and _is_user_namespace(vars(code))


def is_user_source_module(module: Any) -> bool:
    """Return whether `module` is user code that was loaded from a .py file."""
    return is_user_code(module) and str(vars(module).get("__file__")).endswith(".py")


def _is_user_namespace(namespace: dict[str, Any]) -> bool:
    name, file = namespace.get("__name__") or "", namespace.get("__file__")
    if name == "__main__" or name not in sys.modules:
        return True
    if name.partition(".")[0] in (*_CORE_LIBRARIES, "builtins") or name in sys.builtin_module_names:
        return False
    if location := file or next(iter(namespace.get("__path__", ())), None):
        return is_user_file(location)
    return name.partition(".")[0] not in _list_installed_packages()


@cache
def is_user_file(file: str) -> bool:
    """Return whether `file`, a path or a `co_filename`, is outside truefold and all installed libraries."""
    path = Path(file)
    return not (
        file.startswith(_INTERNAL_FILE_PREFIXES)
        or {"site-packages", "dist-packages"} & set(path.parts)
        or path.is_relative_to(sysconfig.get_path("stdlib"))
        or any(
            _contains_distributions(directory)
            for directory in path.parents[1:-1]
            if str(directory) in sys.path
        )
    )


@cache
def _contains_distributions(directory: Path) -> bool:
    """Return whether packages were installed into `directory`, as by `pip install --target`."""
    return any(directory.glob("*.dist-info"))


def _list_installed_packages() -> set[str]:
    return {*sys.stdlib_module_names, *_get_distributions()}


@cache
def _get_distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


def get_library_version(module: str) -> str:
    """Return the version of the library that contains `module`; "" for the standard library."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return ""
    declared_version = getattr(sys.modules.get(package), "__version__", None)
    return str(declared_version or " ".join(map(metadata.version, _get_distributions().get(package, ()))))


def get_core_versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that affect every result."""
    libraries = {name: str(import_module(name).__version__) for name in _CORE_LIBRARIES}
    return {"Python": ".".join(platform.python_version_tuple()[:2]), **libraries}
