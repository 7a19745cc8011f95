"""One combination of hyperparameters and features that a search can select."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from truefold.core.hashing import make_params_key


@dataclass(frozen=True, eq=False)
class Candidate:
    params: Mapping[str, Any] = field(default_factory=dict)
    masked_features: tuple[Any, ...] = ()  # columns that are replaced by a constant
    columns: tuple[int, ...] | None = None  # indices of the columns that feature selection kept

    @cached_property
    def _key(self) -> Hashable:
        return make_params_key(self.params), self.masked_features, self.columns

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Candidate) and self._key == other._key
