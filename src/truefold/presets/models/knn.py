"""Nearest neighbours."""

from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from truefold.presets.base import PresetModel, ProblemSpec
from truefold.steps import WeightedNeighborsClassifier, WeightedNeighborsRegressor


def build_model(problem: ProblemSpec) -> PresetModel:
    neighbor_counts = [k for k in (51, 25, 11, 5, 3) if 2 * k <= problem.min_training_rows] or [1]
    if problem.is_weighted:  # scikit-learn's k-NN estimators do not accept sample_weight.
        estimator_class = WeightedNeighborsClassifier if problem.n_classes else WeightedNeighborsRegressor
    else:
        estimator_class = KNeighborsClassifier if problem.n_classes else KNeighborsRegressor
    return PresetModel(
        estimator_class(n_neighbors=min(5, neighbor_counts[0])),
        {"n_neighbors": neighbor_counts},
        max_rows=200_000,
    )
