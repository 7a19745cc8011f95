"""The snapshot check reports values recorded after the prediction time, and does not report drift."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import truefold
from truefold.audits.snapshots.matching import compare_column_versions, match_records
from truefold.audits.surrogate import FULL_CONFIG
from truefold.cli import main

N_ROWS = 900
AGE = np.random.default_rng(0).uniform(0, 5, N_ROWS)
RISK, KNOWN, NOISE = np.random.default_rng(1).normal(size=(3, N_ROWS))


@pytest.fixture(autouse=True)
def shrink_surrogate(monkeypatch):
    """Reduce `n_splits`, `n_estimators` and `max_bins` of the surrogate model to shorten the run time."""
    for name, value in {"n_splits": 3, "n_estimators": 10, "max_bins": 32}.items():
        monkeypatch.setitem(vars(FULL_CONFIG), name, value)


def make_event_counts(rate):
    return np.random.default_rng(2).poisson(rate * np.exp(0.9 * RISK))


def make_loans(**columns):
    return pd.DataFrame(
        {
            "loan_id": np.random.default_rng(3).permutation(N_ROWS) + 1,
            "opened": pd.Timestamp("2024-06-30") - pd.to_timedelta((365 * AGE).round(), "D"),
            "bureau": (680 - 40 * KNOWN).round(1),
            "region": np.random.default_rng(4).choice(["North", "South"], N_ROWS),
            "default": (RISK + 0.5 * KNOWN + 0.5 * NOISE > 0.5).astype(int),
            **columns,
        }
    )


def make_exports():
    late = make_loans(x=make_event_counts(AGE))
    return late, late.assign(x=make_event_counts(AGE / 50))


def get_snapshot_findings(report):
    return [finding for finding in report.findings if finding.code == "snapshot"]


@pytest.mark.parametrize(
    "x",
    [make_event_counts(AGE), make_event_counts(AGE / 2) > 0, make_event_counts((1 + AGE) / 2)],
    ids=["count", "flag", "a year old"],
)
def test_only_the_predictive_accumulating_column_is_reported(x):
    idle = np.random.default_rng(5).poisson(4 * AGE)
    report = truefold.audit(make_loans(x=x, idle=idle, tenure=(12 * AGE).round()), "default", time="opened")
    (finding,) = get_snapshot_findings(report)
    assert (finding.severity, finding.columns) == ("warning", ("x",))
    assert finding.impact.before > finding.impact.after
    assert "--drop x" in report.remedy.options


def test_predictive_drifting_columns_pass():
    table = make_loans(
        rate=3 + AGE + RISK / 2, income=np.exp(10 - AGE / 8 - RISK / 3), branch=AGE + 2 * RISK > 3
    )
    assert "snapshot" in truefold.audit(table, "default", time="opened").sound


def test_allowed_column_is_not_reported():
    assert not get_snapshot_findings(
        truefold.audit(make_loans(x=make_event_counts(AGE)), "default", allow=["x"])
    )


def test_evaluate_scores_the_model_without_the_column():
    table, options = make_loans(x=make_event_counts(AGE)), {"time": "opened", "cv": 3, "n_jobs": 1}
    result = truefold.evaluate("linear", table, "default", **options)
    without = truefold.evaluate("linear", table, "default", drop=["x"], checks=False, **options)
    (finding,) = get_snapshot_findings(result)
    assert finding.impact.after == result.remedied.score == pytest.approx(without.score)


def test_corrected_score_uses_values_of_earlier_export():
    late, early = make_exports()
    reformatted = early.assign(default=None, region=early.region.str[0], bureau=early.bureau.astype(str))
    reformatted = pd.concat(
        [reformatted[100:], reformatted[-5:], reformatted[:3].assign(loan_id=[-1, -2, -3])]
    )
    report = truefold.audit(
        late, "default", earlier=reformatted.sample(frac=1, random_state=0), key="loan_id"
    )
    (finding,) = get_snapshot_findings(report)
    assert (finding.severity, finding.columns) == ("error", ("x",))
    assert finding.rows == tuple(row for row in range(100, N_ROWS) if late.x[row] != early.x[row])
    assert all(
        (record["early"], record["late"]) == (early.x[record["row"]], late.x[record["row"]])
        for record in finding.evidence
    )
    assert "100 rows only in the table; 3 rows only in the other export" in " ".join(report.notes)
    features = ["bureau", "x"]
    model = HistGradientBoostingClassifier(max_iter=20).fit(late[features][:500], late.default[:500])
    expected_scores = [
        roc_auc_score(late.default[500:], model.predict_proba(export[features][500:])[:, 1])
        for export in (late, early)
    ]
    assert [finding.impact.before, finding.impact.after] == pytest.approx(expected_scores, abs=0.07)


def test_exports_are_matched_by_dropped_id_column():
    late, early = (export[:25] for export in make_exports())
    (finding,) = get_snapshot_findings(truefold.audit(late, "default", earlier=early, drop=["loan_id"]))
    assert (finding.severity, finding.columns) == ("warning", ("x",))
    assert "at least 30 records" in finding.message


def test_change_with_negligible_effect_is_a_note():
    late = make_loans()
    early = late.assign(region=late.region.where(late.index >= 20, "West"))
    report = truefold.audit(pl.from_pandas(late), "default", earlier=pl.from_pandas(early))
    assert [(finding.severity, len(finding.rows)) for finding in get_snapshot_findings(report)] == [
        ("note", 20)
    ]
    assert report.remedied is None


def test_change_with_uncertain_effect_is_a_warning():
    late = make_loans(x=np.random.default_rng(5).poisson(4 * AGE))[:200]
    report = truefold.audit(late, "default", earlier=late.assign(x=0), key="loan_id")
    (finding,) = get_snapshot_findings(report)
    assert (finding.severity, finding.columns) == ("warning", ("x",))
    assert finding.impact.interval[0] < 0 < finding.impact.interval[1]
    assert report.remedied is None


@pytest.mark.parametrize(("order", "severity"), [(1, "error"), (-1, "warning")], ids=["earlier", "later"])
def test_test_table_with_same_records_is_compared_as_export(order, severity):
    table, test = make_exports()[::order]
    findings = [
        finding
        for finding in truefold.audit(table, "default", test=test).findings
        if finding.severity != "note"
    ]
    assert [(finding.code, finding.severity, finding.columns) for finding in findings] == [
        ("snapshot", severity, ("x",))
    ]
    assert findings[0].impact.before > findings[0].impact.after


def test_reused_ids_do_not_trigger_snapshot_finding():
    table, test = (part.assign(loan_id=range(300)) for part in (make_loans()[:300], make_loans()[300:600]))
    report = truefold.audit(table, "default", test=test)
    assert not get_snapshot_findings(report)
    assert "shift" in report.sound


@pytest.mark.parametrize(("recorded_column", "severity"), [("seen", "error"), ("x_recorded_at", "warning")])
def test_values_recorded_after_prediction_time_are_reported(recorded_column, severity):
    table = make_loans(x=np.where(NOISE > -0.5, RISK, KNOWN))
    table[recorded_column] = table.opened + pd.to_timedelta(np.where(NOISE > -0.5, 30, 0.5), "D")
    recorded = {"x": recorded_column} if recorded_column == "seen" else None
    (finding,) = get_snapshot_findings(truefold.audit(table, "default", time="opened", recorded=recorded))
    assert (finding.severity, finding.columns) == (severity, ("x",))
    assert finding.rows == tuple(np.flatnonzero(NOISE > -0.5))  # A same-day timestamp is not late.
    assert finding.impact.before > finding.impact.after + 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "loan_id"}, "--earlier"),
        ({"earlier": make_loans().drop(columns="loan_id")}, "--key"),
        ({"earlier": make_loans().drop(columns="loan_id"), "key": "loan_id"}, "lacks the key"),
        ({"earlier": make_loans(loan_id=-1), "key": "loan_id"}, "No record"),
        ({"earlier": 3}, "earlier must be a table"),
        ({"recorded": {"bureau": "opened"}}, "--time"),
        ({"recorded": ["bureau"], "time": "opened"}, "must map"),
        ({"recorded": {"burau": "opened"}, "time": "opened"}, "Did you mean 'bureau'"),
        ({"recorded": {"bureau": "loan_id"}, "time": "opened"}, "both be dates"),
    ],
)
def test_invalid_input_raises(options, message):
    with pytest.raises(truefold.InputError, match=message):
        truefold.audit(make_loans(), "default", **options)


def test_command_prints_the_fix_options(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    late, early = make_exports()
    late.assign(seen=late.opened).to_csv("late.csv", index=False)
    early.rename(columns=str.upper).to_csv("early.csv", index=False, sep=";", decimal=",")
    command = "audit late.csv --target default --time opened --earlier early.csv --key loan_id --json"
    assert main([*command.split(), "--recorded", "bureau=seen"]) == 1
    output = json.loads(capsys.readouterr().out)
    assert output["findings"][0]["columns"] == ["x"]
    assert all(
        option in output["remedy"]["command"] for option in ("--drop x", "--drop=seen", "--drop=loan_id")
    )


DAYS = pd.Series(pd.date_range("2024-01-20 09:30", periods=20))
FRACTIONS = pd.Series(np.arange(1, 21) / 7)


@pytest.mark.parametrize(
    ("late", "early"),
    [
        (FRACTIONS, FRACTIONS.round(2)),
        (FRACTIONS, FRACTIONS.astype("float32")),
        (FRACTIONS, 100 * FRACTIONS),
        (range(1_000, 1_020), [f"${amount:,}.00" for amount in range(1_000, 1_020)]),
        (DAYS, DAYS.dt.strftime("%d/%m/%Y")),
        (DAYS, DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        (DAYS, range(45_311, 45_331)),
        (DAYS, DAYS.dt.strftime("%Y%m%d").astype(int)),
        (["Zürich", "Bern"], ["ZURICH", "Bern"]),
        ([True, False] * 10, ["Y", "N"] * 10),
        ([36, 60] * 10, ["36 months", "60 months"] * 10),
        (["New York", None] * 10, [" new_york", ""] * 10),
        ([0, 2] * 10, [None, 2] * 10),
    ],
)
def test_different_format_is_not_a_change(late, early):
    assert not compare_column_versions(pd.Series(late), pd.Series(early)).is_changed.any()


@pytest.mark.parametrize(
    ("late", "early"),
    [
        ([0.3, 0], [0, 0]),
        (["closed", "new"], ["open", "new"]),
        (["A-", "A"], ["A", "A"]),
        (["lost", None], [None, None]),
    ],
)
def test_different_value_is_a_change(late, early):
    assert (
        compare_column_versions(pd.Series(late * 10), pd.Series(early * 10)).is_changed.tolist()
        == [True, False] * 10
    )


RECORDS = st.lists(st.tuples(st.integers(0, 8), st.integers(0, 3)), min_size=1, max_size=20, unique=True)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(RECORDS, st.data())
def test_repeated_keys_are_matched_by_unchanged_columns(records, data):
    left = pd.DataFrame(records, columns=["customer", "product"])
    order = data.draw(st.permutations(range(len(left))))
    right = left.iloc[order]
    match = match_records(
        [(left.customer, right.customer.map("{:03}".format))], [(left["product"], right["product"])]
    )
    assert match.left_rows.tolist() == [order[row] for row in match.right_rows] == list(range(len(left)))
