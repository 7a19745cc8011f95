"""The same group is in both the training and the test set.

What it finds: a column, or a part of a code such as R01_S07_3, that identifies a patient, customer or
device with several rows. Unlike an ordinary category, it has many values of similar frequency whose rows
share their target and other features, or it has one row for each value and occasion.

Why it inflates the score: the model recognizes the groups that it was trained on, even without the column,
so the score overestimates its performance on new groups.

How to fix: hold out whole groups with --groups COLUMN, or --groups COLUMN:2 for the second part of a code.
If the model will only predict for groups that are in the table, declare that with --allow, and add --time
to forecast their later rows.
"""

from collections.abc import Iterator

import numpy as np

from truefold.audits.ablation import find_panel_time_column, format_forecast_options
from truefold.audits.candidates import LeakageFix, LeakCandidate, convert_to_note, format_options
from truefold.audits.context import AuditContext
from truefold.audits.detectors.groups import GroupKey, iter_scored_group_keys
from truefold.audits.detectors.time_columns import find_time_columns, is_year_column
from truefold.core.findings import Severity
from truefold.core.formatting import quote_value
from truefold.io.column_inference import has_entity_name

ORDER = 4
PASSED_MESSAGE = "no group leakage detected"


def check(context: AuditContext) -> Iterator[LeakCandidate]:
    if context.metadata.groups is not None:
        return
    candidates = [
        candidate
        for candidate in iter_scored_group_keys(context)
        if candidate.key.part or not is_year_column(context, candidate.key.name)
    ]
    time_columns = find_time_columns(context) if candidates else []
    if not (candidates := [candidate for candidate in candidates if candidate.key.name not in time_columns]):
        return
    best = max(candidates, key=lambda candidate: round(candidate.evidence_score, 6))
    # For nested groups, such as the sessions of a patient, the outermost level must be held out.
    top_keys = [
        candidate.key for candidate in candidates if candidate.evidence_score > 0.75 * best.evidence_score
    ]
    enclosing_keys = [key for key in top_keys if _contains_groups(key.groups, best.key.groups)]
    yield _build_candidate(context, min(enclosing_keys, key=lambda key: len(key.sizes)))


def _build_candidate(context: AuditContext, key: GroupKey) -> LeakCandidate:
    name, part, groups = key.name, key.part, key.to_group_ids()
    group_spec = f"{name}:{part}" if part else name
    column = quote_value(name)
    description = f"Part {part} of column {column}" if part else f"Column {column}"
    groups_option, allow_option = format_options("--groups", [group_spec]), format_options("--allow", [name])
    example_groups = np.flatnonzero(np.bincount(groups) > 1)[:2]
    groups_advice = f"{groups_option[0]} (groups={group_spec!r})"
    fix_message = f"If so, use {groups_advice}. If not, use {allow_option[0]}."
    if context.metadata.time is None and (time_column := find_panel_time_column(context, groups)) is not None:
        fix_message = (
            f"To forecast for the same groups, use {format_forecast_options(time_column, name)}. "
            f"For new groups, use {groups_advice}."
        )
    fold_type = "shuffled" if context.metadata.time is None else "walk-forward"
    finding = context.make_finding(
        "shared-groups",
        Severity.WARNING,
        f"{description} has {len(key.sizes):,} groups with {round(key.sizes.mean(), 1):g} rows each on "
        f"average, and {fold_type} folds put the same group in the training and the test set. "
        "Will the model predict for new groups?",
        fix_message,
        columns=[name],
        rows=[row for group in example_groups for row in np.flatnonzero(groups == group)[:2]],
    )
    action = f"whole groups of {column} are held out"
    note = None
    if not part and has_entity_name(name):  # another model may recognize groups that the surrogate does not
        note = convert_to_note(finding, "The surrogate model gains little from this, but another model may.")
    fix = LeakageFix((name,), groups)
    return LeakCandidate(
        finding, fix, action, groups_option, min_inflation=0.03, negligible_note=note, group_key=(name, part)
    )


def _contains_groups(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Return whether each group of `inner` lies within a single group of `outer`."""
    outer_by_inner = np.zeros(inner.max() + 1, int)
    outer_by_inner[inner] = outer
    return bool((outer_by_inner[inner] == outer).all())
