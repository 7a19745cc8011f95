"""Score file metadata with the surrogate model of the tabular audit."""

import warnings

import numpy as np
import pandas as pd

from truefold.audits.candidates import LeakageFix
from truefold.audits.detection import make_audit_context
from truefold.audits.surrogate import FULL_CONFIG, SurrogateModel
from truefold.core.findings import Impact
from truefold.evaluation.estimates import compare_surrogate_with_baseline
from truefold.evaluation.inputs import assign_positive_class, build_dataset, separate_inputs
from truefold.metrics.intervals import compute_interval


def score_against_baseline(columns: dict[str, np.ndarray], y_true: np.ndarray, seed: int) -> Impact:
    """Return the cross-validated score of `columns` alone, compared with the dummy baseline."""
    features = pd.DataFrame(columns, dtype=float) + 0.5  # non-integers, so that none is inferred to be an id
    inputs = separate_inputs(features, {"target": y_true})
    dataset = assign_positive_class(build_dataset(inputs, task="classification", known_task=None)[0], None)
    with warnings.catch_warnings(action="ignore"):
        scored = SurrogateModel(make_audit_context(dataset, (), seed), FULL_CONFIG).evaluate_fix(LeakageFix())
        low, high = compute_interval(scored.metric, scored.repeats, scored.sampling)
    baseline = compare_surrogate_with_baseline(dataset, scored).score
    assert baseline is not None
    return Impact(scored.metric.name, scored.score, baseline, (low - baseline, high - baseline))
