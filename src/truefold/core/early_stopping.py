"""The record of a fit that stopped early on a validation set."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EarlyStopping:
    """How the validation set was split from the training rows, and where boosting stopped."""

    split: str  # such as "stratified", "by group" or "latest rows"
    training_rows: int
    validation_rows: int
    best_iteration: int  # the number of boosting rounds that the model predicts with
