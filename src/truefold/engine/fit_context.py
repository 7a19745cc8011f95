"""The data and settings that all fits of an engine share."""

from dataclasses import dataclass
from typing import Any

from truefold.core.dataset import Dataset
from truefold.engine.fast_path import FastPath
from truefold.metrics.base import Metric
from truefold.splits.nested import BoundSplitter


@dataclass(frozen=True, eq=False)
class FitContext:
    """The inputs of every task. It must not contain caches, because it is hashed and sent to workers."""

    dataset: Dataset
    model: Any
    metrics: tuple[Metric, ...]  # The metrics that are reported.
    selection_metrics: tuple[Metric, ...]  # The metrics that a search reads.
    splitter: BoundSplitter
    fast_paths: tuple[FastPath, ...]
    is_preset: bool
    is_routing_enabled: bool
    seed: int

    @property
    def follows_requests(self) -> bool:
        """Whether the model's metadata requests determine which sub-estimators receive sample weights."""
        return self.is_routing_enabled and not self.is_preset
