"""Measure the effect of leak candidates and of single features on a score.

One leak can mask another. The ablation therefore removes all candidates together, and then measures
each by restoring it alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from truefold.audits.candidates import LeakageFix, LeakCandidate, format_options
from truefold.audits.context import AuditContext, FeatureType
from truefold.audits.detectors.time_columns import find_time_columns
from truefold.audits.surrogate import SCREENING_CONFIG, SurrogateModel
from truefold.core.errors import InputError
from truefold.core.findings import Finding, Impact, ImportantFeatures, Severity
from truefold.core.formatting import quote_value
from truefold.metrics.comparison import PairedDifference, ScoredPredictions
from truefold.metrics.intervals import SamplingDesign

_MIN_Z_SCORE = 2.2
# Returns the score with the candidates of the first argument removed. The second is the restored candidate.
CandidateScorer = Callable[[list[LeakCandidate], LeakCandidate | None], ScoredPredictions]
_MAX_CANDIDATES, _MAX_REPORTED = 25, 3


class AblationResult(NamedTuple):
    """The scores with and without one leak candidate."""

    candidate: LeakCandidate
    before: ScoredPredictions  # with only this leak restored
    after: ScoredPredictions  # with all leaks removed

    def compute_difference(self, sampling: SamplingDesign) -> PairedDifference:
        return self.before.compute_difference(self.after, sampling)

    @property
    def score_inflation(self) -> float:
        """The score difference, on a scale whose maximum is 1.

        A 2% reduction of a loss is equivalent to a difference of 0.01.
        """
        before, after, metric = self.before.score, self.after.score, self.after.metric
        scale = 1 if metric.is_normalized else 2 * max(abs(before), abs(after)) or 1
        return metric.direction * (before - after) / scale

    @property
    def is_confirmed(self) -> bool:
        """Whether the score inflation exceeds the candidate's threshold and is statistically significant."""
        candidate, remaining_error = self.candidate, 1 - self.after.score
        if candidate.is_certain:
            return True
        # A nearly perfect score cannot increase by much, so the threshold is lowered for it.
        min_inflation = min(candidate.min_inflation, max(0.7 * remaining_error, candidate.min_inflation / 4))
        if self.score_inflation < max(min_inflation, candidate.min_error_fraction * remaining_error):
            return False
        # The id's association with the target is already significant, so less evidence is required.
        is_predictive_id = candidate.negligible_note and candidate.finding.code == "id-leak"
        min_z_score = _MIN_Z_SCORE / 2 if is_predictive_id else _MIN_Z_SCORE
        standard_error = self.compute_difference(SamplingDesign(inflation=1)).standard_error
        return self.score_inflation > min_z_score * standard_error

    def compute_impact(self) -> Impact:
        before, after = self.before, self.after
        return Impact(
            after.metric.name, before.score, after.score, self.compute_difference(after.sampling).interval
        )

    def to_finding(self) -> Finding:
        """Return the candidate's finding, with `impact` set from this ablation if it is not already set."""
        return replace(self.candidate.finding, impact=self.candidate.finding.impact or self.compute_impact())


class AblationSummary(NamedTuple):
    """The leak candidates, partitioned by the outcome of their ablation."""

    confirmed: list[AblationResult]
    negligible: list[AblationResult]
    unfixable: list[tuple[LeakCandidate, str]]  # with the reason why the fix cannot be evaluated


def run_ablation(
    candidates: list[LeakCandidate],
    score_without: CandidateScorer,
    is_significant: Callable[[AblationResult], bool],
) -> AblationSummary:
    """Partition `candidates` into confirmed, negligible and unfixable.

    Of two candidates whose fixes have the same effect, the later one is classed as negligible.
    """
    candidates, unfixable = _partition_by_fixability(candidates, score_without)

    def ablate_candidate(candidate: LeakCandidate) -> AblationResult:
        ablation = _ablate_candidate(candidate, candidates, score_without)
        non_temporal = [other for other in candidates if other.fix.time is None]
        # Walk-forward folds can mask group leakage, and the user may want grouped folds only. They also
        # test on the newest rows, in which an accumulating feature is still near its initial value.
        is_accumulating = (
            candidate.finding.code == "snapshot" and ablation.score_inflation < candidate.min_inflation
        )
        is_masked = is_accumulating or (candidate.fix.groups is not None and not is_significant(ablation))
        if not is_masked or len(non_temporal) == len(candidates):
            return ablation
        return _ablate_candidate(candidate, non_temporal, score_without)

    negligible = []
    for candidate in candidates[::-1]:
        if not is_significant(ablation := ablate_candidate(candidate)):
            negligible.append(ablation)
            candidates = [other for other in candidates if other is not candidate]
    return AblationSummary([ablate_candidate(candidate) for candidate in candidates], negligible, unfixable)


def _ablate_candidate(
    candidate: LeakCandidate, removed: list[LeakCandidate], score_without: CandidateScorer
) -> AblationResult:
    """Compare the score without all of `removed` with the score when `candidate` is restored."""
    others = [other for other in removed if other is not candidate]
    return AblationResult(candidate, score_without(others, candidate), score_without(removed, None))


def _partition_by_fixability(
    candidates: list[LeakCandidate], score_without: CandidateScorer
) -> tuple[list[LeakCandidate], list[tuple[LeakCandidate, str]]]:
    """Return the candidates whose fixes can be evaluated together, and the others with their errors."""
    try:
        if candidates:
            score_without(candidates, None)
        return candidates, []
    except InputError:
        fixable: list[LeakCandidate] = []
    unfixable = []
    for candidate in candidates:
        try:
            score_without([*fixable, candidate], None)
            fixable.append(candidate)
        except InputError as error:
            unfixable.append((candidate, str(error)))
    return fixable, unfixable


def find_important_features(context: AuditContext, unused: Sequence[Any]) -> ImportantFeatures | None:
    """Rank the features that remain after `context.fix`. Return None if there are too few to rank.

    The ranking is reported because some leaks cannot be distinguished from a strong feature.
    """
    fix = context.fix.drop_columns(*unused)
    sample = context.sample.drop_columns([*context.allowed_columns, *unused])
    names = [sample.names[index] for index in sample.select_top_columns(_MAX_CANDIDATES, -np.inf)]
    text_names = [
        name
        for name, column_type in zip(sample.names, sample.types, strict=True)
        if column_type == FeatureType.TEXT
    ]
    names = list(dict.fromkeys(names + text_names))
    feature_count = context.table.shape[1] - len(fix.drop)
    if not names or feature_count < 2:
        return None
    surrogate = SurrogateModel(context, SCREENING_CONFIG)
    try:
        importances = surrogate.compute_permutation_importance(fix.drop, names)
        order = np.argsort(-importances, kind="stable")[:_MAX_REPORTED]
        score = surrogate.evaluate_fix(fix).score
        scores = {
            names[index]: surrogate.evaluate_fix(fix.drop_columns(names[index])).score for index in order
        }
        names = sorted(scores, key=scores.__getitem__)
        # The first is kept even if the score is unchanged without it: a redundant feature may replace it.
        names = [name for name in names if scores[name] < score or name == names[0]]
        # Dropping one feature at a time would hide a redundant pair.
        joint_score = (
            surrogate.evaluate_fix(fix.drop_columns(*names)).score
            if 1 < len(names) < feature_count
            else np.inf
        )
    except InputError:  # too few rows for the surrogate's folds
        return None
    return ImportantFeatures(
        surrogate.metric.name,
        score,
        {str(name): scores[name] for name in names},
        joint_score if joint_score < scores[names[0]] else None,
    )


def find_panel_time_column(context: AuditContext, groups: np.ndarray) -> Any:
    """Return a time column that forms a mostly complete panel with `groups`, or None."""
    for name in find_time_columns(context):
        time_indices = pd.factorize(context.table[name])[0]
        time_count = time_indices.max() + 1
        if len(pd.unique(groups * time_count + time_indices)) >= 0.5 * time_count * (groups.max() + 1):
            return name
    return None


def format_forecast_options(time_column: Any, group_column: Any) -> str:
    """Format the command-line options and Python arguments that evaluate a forecast for known groups."""
    cli_options = " ".join(
        [*format_options("--time", [time_column]), *format_options("--allow", [group_column])]
    )
    return f"{cli_options} (time={time_column!r}, allow={[group_column]!r})"


def iter_forecast_findings(
    context: AuditContext, surrogate: SurrogateModel, confirmed: list[LeakCandidate], unused: Sequence[Any]
) -> Iterator[Finding]:
    """Yield a note with the score inflation that results from shuffling panel data in time.

    The grouped folds of the `confirmed` candidates would mask this inflation.
    """
    fix = LeakageFix.from_candidates(confirmed)
    group_candidate = next((candidate for candidate in confirmed if candidate.group_key), None)
    if not (group_candidate and group_candidate.group_key and fix.groups is not None):
        return
    has_time = fix.time is not None or context.metadata.time is not None
    if has_time or (time_column := find_panel_time_column(context, fix.groups)) is None:
        return
    group_column = group_candidate.group_key[0]
    base_fix = LeakageFix.from_candidates(
        candidate for candidate in confirmed if candidate is not group_candidate
    ).drop_columns(*unused)
    forward_fix = replace(
        base_fix, time=context.column_types.encode_column(time_column, context.table[time_column])
    )
    note = Finding(
        "time-order",
        Severity.NOTE,
        f"The groups in {quote_value(group_column)} are observed repeatedly along "
        f"{quote_value(time_column)}. A forecast for them needs walk-forward folds, because shuffled "
        "folds train on later rows.",
        f"For a forecast, use {format_forecast_options(time_column, group_column)}.",
        (str(time_column),),
    )
    with suppress(InputError):  # too few distinct times for walk-forward folds
        before = surrogate.evaluate_fix(base_fix, forward_fix)
        after = surrogate.evaluate_fix(forward_fix.drop_columns(time_column))
        note = AblationResult(LeakCandidate(note, forward_fix, ""), before, after).to_finding()
    yield note
