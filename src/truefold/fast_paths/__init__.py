"""Exact results for many candidates from shared work. `engine.fast_path` defines the interface."""

from functools import cache

from truefold.core.discovery import import_submodules
from truefold.engine.fast_path import FastPath


@cache
def list_fast_paths() -> tuple[FastPath, ...]:
    """Return the `FAST_PATHS` of every module in `fast_paths.estimators`."""
    return tuple(
        fast_path
        for module in import_submodules("truefold.fast_paths.estimators").values()
        for fast_path in module.FAST_PATHS
    )
