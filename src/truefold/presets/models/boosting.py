"""Gradient-boosted trees."""

from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from truefold.presets.base import PresetModel, ProblemSpec


def build_model(problem: ProblemSpec) -> PresetModel:
    estimator_class = HistGradientBoostingClassifier if problem.n_classes else HistGradientBoostingRegressor
    # `max_iter` is searched, because the built-in early stopping splits across groups and time.
    model = estimator_class(
        early_stopping=False,
        l2_regularization=1.0,
        min_samples_leaf=max(2, min(20, problem.min_training_rows // 10)),
    )
    return PresetModel(model, {"max_iter": [30, 75, 150], "max_leaf_nodes": [6, 24]}, needs_scaling=False)
