"""Decide whether compiled code saves more time than it takes to load. Results are the same either way."""

import sys
from collections import defaultdict

# Twice the load time of Numba and its cached code, because only part of a fit's time is saved.
_LOAD_THRESHOLD_SECONDS = 1.5
_EXPECTED_FITS_WITHOUT_SEARCH, _EXPECTED_FITS_WITH_SEARCH = 5, 15  # Assuming five folds.
_uncompiled_seconds: defaultdict[str, float] = defaultdict(float)


def should_load_compiled_module(module: str, seconds_per_fit: float, sizes: list[int]) -> bool:
    """Return whether `module` is already loaded, or its estimated time saving exceeds its load time.

    `seconds_per_fit` is added to a running total. The number of future fits is unknown, so that total also
    counts towards the threshold.
    """
    fit_count = _EXPECTED_FITS_WITH_SEARCH if len(sizes) > 1 else _EXPECTED_FITS_WITHOUT_SEARCH
    expected_seconds = _uncompiled_seconds[module] + seconds_per_fit * fit_count
    _uncompiled_seconds[module] += seconds_per_fit
    return f"{__package__}.{module}" in sys.modules or expected_seconds > _LOAD_THRESHOLD_SECONDS
