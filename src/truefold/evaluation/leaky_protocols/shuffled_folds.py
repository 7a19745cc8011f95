"""Assign rows to folds at random, ignoring their time order, groups or duplicates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from truefold.evaluation.contrast import LeakyProtocol, ReferenceEvaluation
from truefold.metrics.comparison import ScoredPredictions

ORDER = 5


def iter_protocols(reference: ReferenceEvaluation) -> Iterator[LeakyProtocol]:
    """Yield a protocol for each constraint that the reference folds respect."""
    dataset = reference.plan.dataset

    def score_with_metadata_overrides(**overrides: Any) -> ScoredPredictions:
        return reference.score_plan(
            reference.resplit_dataset(replace(dataset, metadata=replace(dataset.metadata, **overrides)))
        )

    if reference.plan.splits.bound_splitter.is_walk_forward:
        yield LeakyProtocol(
            "shuffled-time",
            "shuffling time",
            partial(score_with_metadata_overrides, time=None, outcome_end=None),
        )
    if dataset.metadata.groups is not None:
        yield LeakyProtocol(
            "shared-groups", "ignoring the groups", partial(score_with_metadata_overrides, groups=None)
        )
    if dataset.metadata.families is not None:
        scoring = "" if dataset.metadata.copy_ids is None else ", and scoring each"
        yield LeakyProtocol(
            "duplicates",
            f"splitting copied rows{scoring}",
            partial(score_with_metadata_overrides, families=None),
        )
