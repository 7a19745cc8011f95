"""A support vector machine with an RBF kernel."""

from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from truefold.presets.base import PresetModel, ProblemSpec
from truefold.steps import WeightedTargetScaler


def build_model(problem: ProblemSpec) -> PresetModel:
    # In regression, C and epsilon are in the target's units, so the target is standardized.
    if not problem.n_classes and problem.has_unequal_weights:
        model, key = WeightedTargetScaler(SVR()), "regressor__C"
    elif not problem.n_classes:
        model, key = TransformedTargetRegressor(SVR(), transformer=StandardScaler()), "regressor__C"
    elif problem.needs_proba:
        model, key = CalibratedClassifierCV(SVC(), cv=3), "estimator__C"
    else:
        model, key = SVC(), "C"
    # Regression is slower: it solves for two variables per row, and most rows are support vectors.
    return PresetModel(model, {key: [0.3, 1.0, 3.0, 10.0]}, max_rows=20_000 if problem.n_classes else 10_000)
