"""Use the splitter of a search object for both loops, unless the arguments of `evaluate` override it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from truefold.core.dataset import Dataset, SampleMetadata
from truefold.core.errors import InputError
from truefold.core.folds import Fold
from truefold.core.formatting import format_list
from truefold.splits.external import (
    describe_cv,
    infer_walk_forward,
    is_forward,
    is_structured,
    make_external_folds,
    requires_groups,
)
from truefold.splits.nested import SplitOptions
from truefold.splits.rules.walk_forward import WalkForward


def select_search_cv(cvs: Sequence[Any], *, is_overridden: bool) -> Any:
    """Return the splitter to inherit from the models' `cvs`, or None if there is no unique one.

    Raise InputError if structured splitters conflict, unless `is_overridden` is True.
    """
    splitters = [cv for cv in cvs if is_structured(cv)] or [cv for cv in cvs if hasattr(cv, "get_n_splits")]
    distinct_splitters = list({repr(cv): cv for cv in splitters}.values())
    if len(distinct_splitters) > 1 and is_structured(distinct_splitters[0]):
        have_same_structure = len({(type(cv), getattr(cv, "gap", 0)) for cv in splitters}) == 1
        if have_same_structure and hasattr(splitters[0], "n_splits"):
            return splitters[0]  # They differ only in the number of folds.
        if not is_overridden:
            names = format_list(map(describe_cv, distinct_splitters))
            raise InputError(f"The models split their rows in different ways ({names}): pass one as cv.")
    return distinct_splitters[0] if len(distinct_splitters) == 1 else None


def inherit_split_options(
    split_options: SplitOptions, search_cv: Any, dataset: Dataset
) -> tuple[SplitOptions, list[str]]:
    """Return `split_options` with `search_cv` as the default outer and inner CV, and explanatory notes."""
    if search_cv is None or (split_options.has_explicit_cv and split_options.inner_cv is not None):
        return split_options, []
    name = describe_cv(search_cv)
    if not is_structured(search_cv):
        if split_options.inner_cv is not None:
            return split_options, []
        return split_options, [
            f"The search uses the default inner folds. To use its {name}, pass it as inner_cv."
        ]
    if requires_groups(search_cv) and dataset.metadata.groups is None:
        raise InputError(f"The model's {name} needs each row's group: pass groups.")
    is_walk_forward = isinstance(search_cv, WalkForward)
    folds = [] if is_walk_forward else make_external_folds(search_cv, dataset, split_options.input_row_count)
    is_followed = not split_options.gap and all(
        _satisfies_split_constraints(fold, dataset.metadata) for fold in folds
    )
    if is_followed:
        split_options = replace(split_options, search_cv=search_cv)
    if split_options.has_explicit_cv:
        return split_options, []
    if is_followed and split_options.cv is None:
        return replace(split_options, cv=search_cv), [f"The folds follow the model's {name}."]
    forward_splitter = (
        search_cv if is_walk_forward else infer_walk_forward(folds, search_cv, np.arange(len(dataset)))
    )
    if forward_splitter is None:
        return split_options, [f"The outer folds follow the arguments, and not the model's {name}."]
    cv = _resize_walk_forward(forward_splitter, split_options)
    return replace(split_options, cv=cv, gap=0), [f"The folds walk forward, as the model's {name} does."]


def _satisfies_split_constraints(fold: Fold, metadata: SampleMetadata) -> bool:
    """Return whether `fold` has disjoint training and test groups, and trains only on earlier times."""
    groups, time = metadata.groups, metadata.time
    if groups is not None and np.isin(groups[fold.test], groups[fold.train]).any():
        return False
    return time is None or is_forward(fold, time)


def _resize_walk_forward(splitter: WalkForward, split_options: SplitOptions) -> WalkForward:
    """Return `splitter` with the fold count and the gap of `split_options`."""
    splitter = replace(splitter, gap=split_options.gap or splitter.gap, seed=split_options.seed)
    if split_options.cv is None:
        return splitter
    if isinstance(split_options.cv, int | np.integer):
        return splitter.resize(int(split_options.cv))
    if split_options.cv.strip().lower() == "holdout":
        return replace(splitter, n_splits=1, test_share=0.2)
    raise InputError(
        f"cv={split_options.cv!r} cannot walk forward as the model's splitter does: give a number."
    )
