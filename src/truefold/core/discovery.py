"""Discover the modules of a package, so that no registry is maintained manually."""

import importlib
import pkgutil
from functools import cache
from types import ModuleType


@cache
def import_submodules(package: str) -> dict[str, ModuleType]:
    """Import the modules of `package`, and return them by unqualified name in alphabetical order."""
    module_infos = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return {
        module_info.name: importlib.import_module(f"{package}.{module_info.name}")
        for module_info in module_infos
    }
