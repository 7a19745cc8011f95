"""Logistic or ridge regression."""

from sklearn.linear_model import LogisticRegression, Ridge

from truefold.presets.base import PresetModel, ProblemSpec


def build_model(problem: ProblemSpec) -> PresetModel:
    if problem.n_classes:
        return PresetModel(
            LogisticRegression(max_iter=2_000), {"C": [0.01, 0.1, 1.0, 10.0, 100.0]}, needs_dense=False
        )
    return PresetModel(Ridge(), {"alpha": [1_000.0, 100.0, 10.0, 1.0, 0.1, 0.01]}, needs_dense=False)
