"""Check the data of a `Result` for leakage, and evaluate the user's model again with the leaks removed."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.pipeline import Pipeline

from truefold.audits.ablation import AblationResult, run_ablation
from truefold.audits.candidates import LeakageFix, LeakCandidate, build_advice, convert_to_note
from truefold.audits.detection import (
    DetectionResult,
    detect_leaks,
    get_uncheckable_reason,
    make_audit_context,
)
from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.findings import Advice, Finding, Severity, sort_by_severity
from truefold.core.formatting import format_list, to_single_line
from truefold.evaluation.estimates import make_sampling_design
from truefold.evaluation.plan import Plan, build_plan
from truefold.evaluation.result import Result
from truefold.metrics.comparison import ScoredPredictions
from truefold.presets.base import AUTO_PRESET
from truefold.splits.duplicates import find_duplicates
from truefold.splits.nested import SplitOptions


def check_result_for_leaks(result: Result, run: Callable[[Plan], Result]) -> Result:
    """Return `result` with leakage findings and the corrected score. `run` evaluates a modified plan.

    A failure of the checks is recorded as a note, not raised.
    """
    if not (reason := get_uncheckable_reason(result._plan.dataset)):
        try:
            # The first run emitted the model's warnings. New ones would be caused by the masked columns.
            with warnings.catch_warnings(action="ignore"):
                return _apply_fixes(result, run)
        except Exception as error:  # a failed check must not discard a long evaluation
            prefix = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            reason = prefix + to_single_line(error).rstrip(".")
    note = f"The data was not checked for leaks: {reason}."
    return replace(result, notes=(*result.notes, note), skipped_checks={"leakage": reason})


def _apply_fixes(result: Result, run: Callable[[Plan], Result]) -> Result:
    """Detect leaks with the surrogate model, then measure each by ablation with the user's model."""
    plan, options = result._plan, result._plan.options
    metadata = replace(plan.splits.bound_splitter.metadata, time=make_sampling_design(plan).time)
    dataset = replace(plan.dataset, metadata=metadata)
    context = make_audit_context(
        dataset, options.allowed_columns, plan.seed, duplicates_checked=not options.splitting.has_explicit_cv
    )
    detection = detect_leaks(context, unused=(*plan.id_columns, *plan.masked_features))
    record_checks = partial(
        replace,
        checked=True,
        skipped_checks=detection.skipped_checks,
        important_features=detection.important_features,
    )
    detected = [ablation.candidate for ablation in detection.ablations.confirmed]
    # The user's model may depend on a predictive id that does not affect the surrogate's score.
    negligible_candidates = (ablation.candidate for ablation in detection.ablations.negligible)
    detected += [
        candidate
        for candidate in negligible_candidates
        if candidate.finding.code == "id-leak" and candidate.negligible_note
    ]
    satisfied = [candidate for candidate in detected if _is_satisfied_by_folds(candidate.fix, plan)]
    # The folds of a fix must also satisfy every constraint that the user's folds satisfied.
    dataset = LeakageFix.from_candidates(satisfied).apply_to_rows(dataset)
    score_cache = {frozenset[LeakCandidate](): _to_scored_predictions(result, plan)}

    def score_without(
        removed: list[LeakCandidate], restored: LeakCandidate | None = None
    ) -> ScoredPredictions:
        if (key := frozenset(removed)) not in score_cache:
            fix = LeakageFix.from_candidates(removed)
            corrected_plan = _make_corrected_plan(plan, dataset if fix.changes_folds else plan.dataset, fix)
            score_cache[key] = _to_scored_predictions(run(corrected_plan), plan)
        return score_cache[key]

    candidates = [
        _adapt_candidate_to_plan(candidate, plan) for candidate in detected if candidate not in satisfied
    ]
    try:
        confirmed, negligible, unfixable = run_ablation(candidates, score_without, _is_score_inflated)
    except InputError as error:  # some fixes cannot be evaluated without the others
        confirmed, negligible, unfixable = [], [], [(candidate, str(error)) for candidate in candidates]
    unfixable += [
        (candidate, reason)
        for candidate, reason in detection.ablations.unfixable
        if not _is_satisfied_by_folds(candidate.fix, plan)
    ]
    findings = [
        *(ablation.to_finding() for ablation in confirmed),
        *(candidate.to_unfixable_finding(reason) for candidate, reason in unfixable),
        *(
            convert_to_note(ablation.to_finding(), "This model gains nothing from it, but another model may.")
            for ablation in negligible
        ),
    ]
    findings += [*result.findings, *_select_notes(detection, plan)]
    result = record_checks(result, findings=sort_by_severity(findings))
    removed = [ablation.candidate for ablation in confirmed]
    unfixed = [candidate for candidate, _ in unfixable]
    if _filter_errors(removed) and not _filter_errors(unfixed):
        result = replace(result, without_errors=score_without(_filter_errors(removed)).result)
    if not removed or unfixed:
        return result  # A score with only some leaks removed would be mistaken for a leakage-free one.
    corrected = record_checks(score_without(removed).result)
    if _filter_errors(removed) == removed:
        result = replace(result, without_errors=corrected)
    return replace(result, remedied=corrected, remedy=_build_plan_advice(removed, plan, corrected._plan))


def _select_notes(detection: DetectionResult, plan: Plan) -> list[Finding]:
    """Return the notes of `detection` that are relevant to `plan`.

    Id-leak notes are always excluded. Shared-groups and time-order notes are excluded if the folds of `plan`
    already separate the groups.
    """
    candidates = (
        ablation.candidate for ablation in (*detection.ablations.confirmed, *detection.ablations.negligible)
    )
    are_groups_separated = any(
        candidate.group_key and _is_satisfied_by_folds(candidate.fix, plan) for candidate in candidates
    )
    # Id leaks are reported with the scores of the user's model instead.
    excluded_codes = ("id-leak", "shared-groups", "time-order") if are_groups_separated else ("id-leak",)
    return [note for note in detection.notes if note.code not in excluded_codes]


def _adapt_candidate_to_plan(candidate: LeakCandidate, plan: Plan) -> LeakCandidate:
    """Return `candidate` with the surrogate's impact removed, or with its advice adapted to `plan`.

    The default advice drops a column by name, but an array has no column names and a pipeline may require
    that column.
    """
    finding, fix = candidate.finding, candidate.fix
    if finding.impact:  # measured with the surrogate model
        return replace(candidate, finding=replace(finding, impact=None))
    if not (fix.drop and fix.changes_folds):
        return candidate
    if not dataframes.is_table(plan.dataset.features):
        role, columns = "groups" if fix.groups is not None else "time", list(fix.drop)
        fix_message = (
            f"Pass column {format_list(columns[:1])} of X as {role}, with drop={columns}. "
            f"Otherwise, pass allow={columns}."
        )
    elif isinstance(plan.model, Pipeline) and plan.preset_name is None:
        fix_message = f"{finding.fix} Also update a pipeline that selects columns by name or position."
    else:
        return candidate
    return replace(candidate, finding=replace(finding, fix=fix_message))


def _filter_errors(candidates: list[LeakCandidate]) -> list[LeakCandidate]:
    return [candidate for candidate in candidates if candidate.finding.severity is Severity.ERROR]


def _is_satisfied_by_folds(fix: LeakageFix, plan: Plan) -> bool:
    """Return whether the outer folds of `plan` already respect the groups, duplicates or time of `fix`."""
    cluster_ids = fix.duplicate_ids if fix.groups is None else fix.groups
    time, folds = fix.time, plan.splits.outer
    if cluster_ids is not None and plan.options.splitting.has_explicit_cv:
        return not any(np.isin(cluster_ids[fold.test], cluster_ids[fold.train]).any() for fold in folds)
    return time is not None and all(time[fold.train].max() <= time[fold.test].min() for fold in folds)


def _is_score_inflated(ablation: AblationResult) -> bool:
    """Return whether `ablation` shows that a leak confirmed by the surrogate affects the user's model."""
    if not ablation.candidate.is_certain:
        return ablation.score_inflation >= ablation.candidate.min_inflation / 4
    before, after = (
        np.concatenate([array.ravel() for array in scores.repeats[0] if array is not None])
        for scores in (ablation.before, ablation.after)
    )
    return before.shape != after.shape or not np.allclose(before, after, 1e-6, 1e-9)


def _make_corrected_plan(plan: Plan, dataset: Dataset, fix: LeakageFix) -> Plan:
    """Return `plan` rebuilt on `dataset` with `fix` applied."""
    options, dataset, masked_features = plan.options, fix.apply_to_rows(dataset), fix.drop
    if len({*masked_features, *plan.id_columns}) >= dataframes.count_columns(dataset.features):
        raise InputError("no feature column would remain")
    if plan.preset_name is not None:
        # Keep the resolved preset, so that only the leak differs. A preset accepts any subset of columns.
        options = replace(options, model=plan.preset_name)
        if dataframes.is_table(dataset.features):
            dataset = replace(
                dataset, features=dataframes.remove_columns(dataset.features, list(masked_features))
            )
            masked_features = ()
    if not fix.changes_folds:
        return build_plan(options, dataset, masked_features)
    split_options = options.splitting
    if not split_options.has_explicit_cv:
        inner_cv = split_options.inner_cv if isinstance(split_options.inner_cv, int) else None
        with suppress(InputError):  # there may be fewer groups or times than the requested folds
            return build_plan(
                replace(options, splitting=replace(split_options, inner_cv=inner_cv)),
                dataset,
                masked_features,
            )
    elif dataset.metadata.families is None:
        dataset = find_duplicates(dataset)
    return build_plan(
        replace(options, splitting=SplitOptions(gap=split_options.gap, seed=plan.seed)),
        dataset,
        masked_features,
    )


def _build_plan_advice(removed: list[LeakCandidate], plan: Plan, corrected_plan: Plan) -> Advice:
    """Return the `Advice` for the `removed` candidates.

    Their command-line options are listed only if `plan` uses a preset and `corrected_plan` has the same `cv`.
    Those options do not override `cv`, and drop columns that a custom estimator may require.
    """
    has_same_folds = corrected_plan.options.splitting.cv is plan.options.splitting.cv
    advice = build_advice(removed, use_options=plan.preset_name is not None and has_same_folds)
    if advice.options and plan.options.model == AUTO_PRESET:  # "auto" may differ with fewer columns
        return replace(advice, options=(*advice.options, f"--model {plan.preset_name}"))
    return advice


def _to_scored_predictions(result: Result, original: Plan) -> ScoredPredictions:
    """Return the predictions of `result` with the row indices of `original`, for paired comparisons."""
    result_rows, all_rows = result._plan.dataset.source_rows, original.dataset.source_rows
    indices = np.searchsorted(all_rows, result_rows)
    scored = [predictions._replace(rows=indices[predictions.rows]) for predictions in result._scored]
    sampling = make_sampling_design(result._plan)
    expanded_arrays = {
        name: array[np.minimum(np.searchsorted(result_rows, all_rows), len(result_rows) - 1)]
        for name in ("groups", "time")
        if (array := getattr(sampling, name)) is not None
    }
    return ScoredPredictions(
        result.score,
        result._plan.metrics[0],
        scored,
        replace(sampling, **expanded_arrays),
        result.fold_scores,
        result,
    )
