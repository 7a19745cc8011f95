"""Score the model on its training rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from truefold.core.folds import Fold
from truefold.engine.tasks import FitRequest
from truefold.evaluation.contrast import LeakyProtocol, ReferenceEvaluation
from truefold.evaluation.estimates import score_fit_results
from truefold.metrics.comparison import ScoredPredictions

ORDER = 0


def iter_protocols(reference: ReferenceEvaluation) -> Iterator[LeakyProtocol]:
    def score_training_rows() -> ScoredPredictions:
        plan, row_count = reference.plan, len(reference.plan.dataset)
        fold = replace(Fold.from_all_rows(row_count), test=np.arange(row_count))
        request = FitRequest(reference.result._outcome.best_candidate, fold, keep_predictions=True)
        return score_fit_results(plan, [fold], reference.make_engine(plan).run_requests([request]))

    yield LeakyProtocol("train-test-overlap", "scoring on the training rows", score_training_rows)
