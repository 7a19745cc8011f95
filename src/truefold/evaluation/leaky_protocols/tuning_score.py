"""Report the best score of the search, which has selection bias."""

from collections.abc import Iterator

from truefold.evaluation.contrast import LeakyProtocol, ReferenceEvaluation
from truefold.evaluation.estimates import score_fit_results

ORDER = 4


def iter_protocols(reference: ReferenceEvaluation) -> Iterator[LeakyProtocol]:
    plan, cv_result = reference.plan, reference.result._outcome
    if cv_result.tuning_results:
        search = "search" if cv_result.best_candidate.columns is None else "selection"
        yield LeakyProtocol(
            "tuning-score",
            f"reporting the {search}'s own best score",
            lambda: score_fit_results(plan, plan.splits.inner[-1], cv_result.tuning_results),
        )
