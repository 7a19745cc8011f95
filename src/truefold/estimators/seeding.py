"""Give each unseeded part of a model a deterministic seed of its own."""

import copy
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from truefold.estimators.inspection import BOOSTING_LIBRARIES, get_libraries, get_params, get_parts


class Seeds(NamedTuple):
    """Assigns each parameter path, such as "vote__tree1__random_state", the same seed in all candidates."""

    seed: int
    # The path that gets `seed` itself: "" if the user already used `seed`, None if no part is unseeded.
    first_path: str | None

    @classmethod
    def from_model(cls, model: Any, seed: int) -> "Seeds":
        params = get_params(model)
        first_path = next(iter(_find_unseeded_paths(model, params)), None)
        if first_path is not None and _is_duplicate_seed(model, params, first_path, seed):
            first_path = ""
        return cls(seed, first_path)

    def get_params(self, estimator: Any, step_name: str = "", *, is_final: bool = True) -> dict[str, Any]:
        """Return the parameters that seed `estimator`: the whole model, or its step `step_name`."""
        params = get_params(estimator)
        prefix = f"{step_name}__" if step_name else ""
        paths, first_path = _find_unseeded_paths(estimator, params), self.first_path
        if first_path is None and is_final and paths:  # The search supplies the only unseeded parts.
            first_path = prefix + paths[0]
        seeded_params = {}
        for path in paths:
            seed = self.seed if prefix + path == first_path else self._derive_seed(prefix + path)
            seeded_params[path] = seed if params[path] is None else _copy_with_seed(params[path], seed)
        return seeded_params

    def _derive_seed(self, path: str) -> int:
        digest = blake2b(f"{self.seed} {path}".encode(), digest_size=4).digest()
        return int.from_bytes(digest, "big") >> 1  # Some libraries need a signed 32-bit integer.


def _find_unseeded_paths(estimator: Any, params: Mapping[str, Any]) -> list[str]:
    """Return the paths of each `random_state=None`, then those of each unseeded shuffling splitter."""
    estimator_paths = [
        path
        for prefix, part in get_parts(estimator, params).items()
        # For the boosting libraries, None selects a fixed default seed.
        if params.get(path := f"{prefix}random_state", 0) is None
        and not get_libraries(part) & BOOSTING_LIBRARIES
    ]
    return estimator_paths + [path for path, value in params.items() if _is_unseeded_splitter(value)]


def _is_unseeded_splitter(value: Any) -> bool:
    is_splitter = hasattr(value, "get_n_splits") and not hasattr(value, "get_params")
    return is_splitter and getattr(value, "random_state", 0) is None and getattr(value, "shuffle", True)


def _is_duplicate_seed(model: Any, params: Mapping[str, Any], path: str, seed: int) -> bool:
    """Return whether a sub-estimator of the same class as the one at `path` has `random_state=seed`."""
    parts = get_parts(model, params)
    part_class = type(parts.get(path.removesuffix("random_state")))
    return any(
        type(part) is part_class and params.get(f"{prefix}random_state") == seed
        for prefix, part in parts.items()
    )


def _copy_with_seed(splitter: Any, seed: int) -> Any:
    splitter = copy.copy(splitter)
    splitter.random_state = seed
    return splitter
