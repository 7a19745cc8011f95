"""A random forest."""

from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from truefold.presets.base import PresetModel, ProblemSpec

_MAX_ROWS_PER_TREE = 10_000  # Limits the fit time and model size on large tables.


def build_model(problem: ProblemSpec) -> PresetModel:
    # Use a count: scikit-learn multiplies a fraction by the sum of the weights, which may be huge.
    max_samples = _MAX_ROWS_PER_TREE if problem.row_count > _MAX_ROWS_PER_TREE else None
    if problem.n_classes:
        forest = RandomForestClassifier(max_samples=max_samples)
    else:
        forest = RandomForestRegressor(max_samples=max_samples, max_features=1 / 3)
    return PresetModel(forest, {"min_samples_leaf": [5, 1]}, needs_scaling=False)
