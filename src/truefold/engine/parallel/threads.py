"""Limit the threads of BLAS and OpenMP."""

import sys
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

from truefold.core import dataframes
from truefold.core.dataset import Dataset

_MIN_CELLS_FOR_THREADS = 1_000_000


def count_dataset_cells(dataset: Dataset) -> int:
    return len(dataset) * dataframes.count_columns(dataset.features)


def choose_thread_count(dataset: Dataset, core_count: int) -> int:
    """Return `core_count`, or 1 if `dataset` is too small to amortize the threading overhead."""
    return core_count if count_dataset_cells(dataset) >= _MIN_CELLS_FOR_THREADS else 1


def limit_library_threads(max_threads: int) -> AbstractContextManager[Any]:
    """Return a context manager that caps each thread pool at `max_threads`, keeping lower limits."""
    controller = _get_threadpool_controller(len(sys.modules))
    paths_over_limit = [
        library.filepath for library in controller.lib_controllers if library.num_threads > max_threads
    ]
    return controller.select(filepath=paths_over_limit).limit(limits=max_threads)


@lru_cache(maxsize=1)
def _get_threadpool_controller(module_count: int) -> ThreadpoolController:
    """Return a ThreadpoolController, cached by `module_count` because only imports add thread pools."""
    return ThreadpoolController()
