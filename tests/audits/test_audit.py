"""`truefold.audit`, on one table and on two."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from leaky_tables import (
    add_duplicates,
    add_sorted_id,
    add_target_leak,
    get_severities,
    make_clean_table,
    make_grouped_table,
)

import truefold

TRAIN, TEST = make_clean_table(400), make_clean_table(200, seed=1)
NUMERIC_COLUMNS = ["age", "spend", "calls", "tenure"]


def run_audit(table=TRAIN, **options):
    return truefold.audit(table, "churned", **options)


def get_finding(result, code):
    (finding,) = [finding for finding in result.findings if finding.code == code]
    return finding


@pytest.fixture(scope="module")
def clean_audit():
    return run_audit()


def test_clean_table_lists_passed_and_skipped_checks(clean_audit):
    assert (get_severities(clean_audit), clean_audit.remedied) == ({}, None)
    assert not clean_audit.findings and next(iter(clean_audit.important_features.score_without)) == "age"
    assert {"duplicates", "id-leak", "target-leak"} <= set(clean_audit.sound)
    assert "distribution shift" in clean_audit.unchecked["shift"]
    assert json.loads(json.dumps(clean_audit.to_dict(), allow_nan=False))["score"] == clean_audit.score


def test_combined_leaks_are_all_reported_and_removed(clean_audit):
    result = run_audit(add_sorted_id(add_target_leak(add_duplicates(TRAIN))))
    assert get_severities(result) == {"duplicates": "error", "id-leak": "warning", "target-leak": "error"}
    assert result.remedied.score == pytest.approx(clean_audit.score, abs=0.05)
    for finding in result.findings[:3]:
        assert finding.evidence and finding.impact.interval[0] > 0
        assert finding.impact.after == result.remedied.score


@pytest.mark.parametrize("groups", ["visit:2", r"visit:_(S\d+)_"])
def test_groups_can_be_extracted_from_identifier_substring(groups):
    result = run_audit(make_grouped_table(60), groups=groups)
    assert get_severities(result) == {}
    assert get_finding(result, "shared-groups").impact.before > result.remedied.score + 0.1


def test_identically_distributed_test_table_passes():
    result = run_audit(test=TEST)
    assert get_severities(result) == {}
    assert "shift" in result.sound


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(("noise", "code"), [(0, "duplicates"), (0.005, "near-duplicates")])
def test_training_rows_in_test_table_are_reported_as_duplicates(noise, code, labelled):
    duplicates = TRAIN[:120].copy()
    duplicates[NUMERIC_COLUMNS] += np.random.default_rng(0).normal(scale=noise, size=(120, 4))
    test = pd.concat([TEST, duplicates])
    result = run_audit(test=test if labelled else test.drop(columns="churned"))
    finding = get_finding(result, code)
    assert get_severities(result) == {code: "error"}
    assert int(finding.message.split()[0]) == pytest.approx(120, abs=10 * bool(noise))
    assert min(finding.rows) >= len(TEST)
    assert finding.impact.before > finding.impact.after if labelled else finding.impact is None


def test_shared_groups_are_reported_and_new_groups_are_not_shift():
    table = make_grouped_table(120)
    is_new = table["visit"].str[4:7].astype(int) >= 80
    train, new = table[~is_new], table[is_new]
    disjoint, overlapping = (
        run_audit(train, test=new),
        run_audit(train[100:], test=pd.concat([new[:100], train[:100]])),
    )
    assert "shift" in disjoint.sound
    assert not any("test rows" in finding.message for finding in disjoint.findings)
    (shared,) = [
        finding for finding in overlapping.findings if finding.message.startswith("100 of 200 test rows")
    ]
    assert (shared.code, shared.severity) == ("shared-groups", "warning")


def test_shift_finding_reports_shifted_column():
    finding = get_finding(run_audit(test=TEST.assign(calls=TEST["calls"] + 3)), "shift")
    assert (finding.severity, finding.columns) == ("warning", ("calls",))
    assert "distribution shift" in finding.message


def test_all_missing_test_column_does_not_hide_duplicates():
    result = run_audit(test=pd.concat([TEST, TRAIN[:100]]).assign(plan=None))
    assert get_finding(result, "duplicates").message.startswith("100 of 300")
    assert get_finding(result, "shift").columns == ("plan",)


def test_test_table_may_lack_a_column_or_use_another_library():
    test = pl.from_pandas(TRAIN[:100].drop(columns=["tenure", "churned"]))
    result = run_audit(test=(test, TRAIN["churned"][:100]))
    assert get_finding(result, "duplicates").message.startswith("100 of 100")
    assert any("'tenure'" in note for note in result.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": TRAIN[:10]}, "fewer than 20 rows"),
        ({"table": TRAIN.assign(churned="no")}, "churned"),
        ({"groups": "plan:2"}, "parts 1 to 1"),
        ({"allow": ["agee"]}, "agee"),
        ({"test": TEST[["age"]]}, "lacks"),
        ({"test": TEST[:0]}, "must have rows"),
        ({"test": TEST.assign(age="old")}, "'age'"),
        ({"test": TEST.assign(churned=1)}, "target"),
        ({"test": (TEST, [1, 0])}, "2 values"),
        ({"test": 3}, "test must be"),
    ],
)
def test_invalid_input_raises_one_line_error(options, message):
    with pytest.raises(truefold.InputError, match=message) as exc_info:
        run_audit(**options)
    assert "\n" not in str(exc_info.value)


def test_fix_for_panel_data_suggests_time_split():
    rng = np.random.default_rng(0)
    shop, week = np.divmod(np.arange(20 * 30), 30)
    table = pd.DataFrame({"shop": shop, "date": pd.date_range("2020", periods=30, freq="W")[week]})
    table["price"] = rng.normal(size=600)
    table["sales"] = 10 * rng.normal(size=20)[shop] + table["price"] + rng.normal(size=600)
    result = truefold.audit(table, "sales")
    assert "--time date --allow shop" in get_finding(result, "shared-groups").fix
    assert get_finding(result, "time-order").impact and "time-order" not in result.sound


def test_group_id_column_without_score_inflation_has_note_severity():
    finding = get_finding(run_audit(TRAIN.assign(patient_id=np.arange(400) // 4)), "shared-groups")
    assert finding.severity == "note" and "--groups patient_id" in finding.fix


def test_leak_is_measured_with_hundreds_of_classes():
    rng = np.random.default_rng(0)
    labels = np.arange(1_500) % 250
    table = pd.DataFrame({"noise": rng.normal(size=1_500), "shelf": rng.permutation(250)[labels] * 2.5})
    result = truefold.audit(table.assign(kind=[f"k{label}" for label in labels]), "kind")
    assert result.findings[0].columns == ("shelf",) and result.findings[0].severity == "error"
    assert result.remedied.score < 0.05 and result.score > 0.3
