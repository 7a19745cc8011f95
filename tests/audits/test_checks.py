"""Each check detects a synthetic leak, and reports nothing for similar leakage-free data."""

import importlib
import pkgutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imblearn.over_sampling import SMOTE
from sklearn.datasets import make_moons, make_regression

import truefold
from truefold.audits import checks, target_leakage

N_ROWS = 400


def make_rng(seed=1):
    return np.random.default_rng(seed)


def make_regression_table(size=N_ROWS):
    """Return a table of `size` rows with four features and a positive target `y` linear in `a` and `b`."""
    rng = make_rng(0)
    table = pd.DataFrame(rng.normal(size=(size, 4)).round(3), columns=list("abcd"))
    return table.assign(y=(100 + 12 * table.a + 8 * table.b + 15 * rng.normal(size=size)).round(1))


def make_classification_table(size=N_ROWS, fraction=0.4):
    table = make_regression_table(size)
    return table.assign(y=(table.y > table.y.quantile(1 - fraction)).astype(int))


def make_table_with_fee():
    return make_regression_table().assign(fee=make_rng().uniform(10, 90, N_ROWS).round(1))


def make_texts(table, is_mentioned):
    filler = make_rng().choice(["call", "about", "bill", "plan", "slow", "asked", "line"], (len(table), 5))
    return [
        " ".join(tokens) + " refunded" * bool(word) for tokens, word in zip(filler, is_mentioned, strict=True)
    ]


def list_errors_and_warnings(table):
    return [finding for finding in truefold.audit(table, "y").findings if finding.severity != "note"]


def make_noise(size=N_ROWS):
    return make_rng().normal(size=size)


def make_amounts():
    return make_rng().lognormal(4, 1, N_ROWS).round(2)


def make_random_mask(fraction):
    return make_rng(2).random(N_ROWS) < fraction


TARGET_LEAKS_BY_DETECTOR = {
    "functions": [
        ("itself", make_classification_table, lambda t: t.y, "error"),
        ("recoding", make_classification_table, lambda t: t.y.map({0: "open", 1: "closed"}), "error"),
        ("log", make_regression_table, lambda t: np.log(t.y).round(4), "error"),
        ("times twelve", make_regression_table, lambda t: (t.y * 12).round(-1), "error"),
        ("bands", make_regression_table, lambda t: pd.qcut(t.y, 3, list("zxq")).astype(str), "error"),
        ("threshold", make_classification_table, lambda t: make_regression_table().y, "error"),
    ],
    "formulas": [
        ("sum", make_table_with_fee, lambda t: t.y - t.fee, "error"),
        ("difference", make_table_with_fee, lambda t: t.y + t.fee, "error"),
        ("ratio", make_table_with_fee, lambda t: t.y / t.fee, "error"),
    ],
    "missingness": [
        ("missing", make_classification_table, lambda t: np.where(t.y, make_amounts(), np.nan), "error"),
        (
            "mostly missing",
            make_classification_table,
            lambda t: np.where(t.y & make_random_mask(0.7), make_amounts(), np.nan),
            "warning",
        ),
        (
            "most zeros",
            make_classification_table,
            lambda t: np.where(t.y & make_random_mask(0.8), make_amounts(), 0),
            "warning",
        ),
        (
            "low end",
            make_regression_table,
            lambda t: np.where((t.y > 105) & make_random_mask(0.8), make_amounts(), np.nan),
            "warning",
        ),
    ],
    "mentions": [
        ("word", make_classification_table, lambda t: make_texts(t, t.y), "error"),
        (
            "word in most",
            make_classification_table,
            lambda t: make_texts(t, t.y & make_random_mask(0.7)),
            "warning",
        ),
    ],
    "proxies": [
        ("noisy class", make_classification_table, lambda t: t.y + 0.3 * make_noise(), "warning"),
        ("noisy number", make_regression_table, lambda t: t.y + 8 * make_noise(), "warning"),
    ],
    "flags": [("one way", make_classification_table, lambda t: t.y & make_random_mask(0.8), "warning")],
}
LEAKY_COLUMNS = [
    pytest.param(*case[1:], id=case[0]) for cases in TARGET_LEAKS_BY_DETECTOR.values() for case in cases
]


def import_modules(package):
    names = (module.name for module in pkgutil.iter_modules(package.__path__))
    return {name: importlib.import_module(f"{package.__name__}.{name}") for name in names}


def test_every_target_leakage_detector_has_a_test_case():
    assert set(TARGET_LEAKS_BY_DETECTOR) == set(import_modules(target_leakage))


@pytest.mark.parametrize(("make_table", "make_leak", "severity"), LEAKY_COLUMNS)
def test_target_leak_is_detected(make_table, make_leak, severity):
    (finding,) = list_errors_and_warnings(make_table().assign(leak=make_leak))
    assert (finding.code, finding.severity) == ("target-leak", severity)
    assert "leak" in finding.columns
    assert not {"a", "b", "d"} & set(finding.columns)
    assert finding.impact.before > finding.impact.after


@pytest.mark.parametrize(
    ("make_leak", "severity"),
    [
        (lambda t: t.y, "error"),
        (lambda t: 0.2 * t.y, "error"),
        (lambda t: np.log1p(t.y), "error"),
        (lambda t: t.y / t.fee, "error"),
        (lambda t: np.where(t.y > 0, make_amounts(), 0), "warning"),
    ],
)
def test_zeros_in_the_target_do_not_downgrade_an_exact_leak(make_leak, severity):
    table = make_table_with_fee().assign(y=lambda t: t.y.mask(make_random_mask(0.3), 0), leak=make_leak)
    (finding,) = list_errors_and_warnings(table)
    assert (finding.code, finding.severity, finding.columns) == ("target-leak", severity, ("leak",))


def test_redundant_leaks_form_one_finding():
    table = make_regression_table().assign(yearly=lambda t: t.y * 12, log=lambda t: np.log(t.y))
    (finding,) = list_errors_and_warnings(table)
    assert set(finding.columns) == {"yearly", "log"}


def test_evidence_shows_missing_and_non_missing_rows():
    table = make_classification_table().assign(
        boat=lambda t: np.where(t.y & make_random_mask(0.6), make_amounts(), np.nan)
    )
    (finding,) = list_errors_and_warnings(table)
    assert {(row["boat"] is None, row["y"]) for row in finding.evidence} == {(False, 1), (True, 0)}


def add_sorted_ids(ids, table=None):
    table = (make_classification_table() if table is None else table).sort_values("y", ignore_index=True)
    return table.assign(leak=ids).sample(frac=1, random_state=0)


def duplicate_rows(table, noise_scale=0.0):
    duplicates = table.copy()
    duplicates[list("abcd")] += noise_scale * make_rng().normal(size=(len(table), 4))
    return pd.concat([table, duplicates], ignore_index=True)


def make_oversampled_table(scales=1):
    table = make_classification_table(fraction=0.15)
    X, y = SMOTE(random_state=0).fit_resample(table[list("abcd")] * scales, table.y)
    return X.assign(y=y)


def make_grouped_table(format_ids):
    group_ids = np.repeat(np.arange(80), 5)
    table = make_classification_table(80).iloc[group_ids].reset_index(drop=True)
    table[list("abcd")] += 0.3 * make_rng().normal(size=(N_ROWS, 4))
    return table.assign(leak=format_ids(group_ids)).sample(frac=1, random_state=0)


def make_panel_table():
    """Return panel data of 16 groups observed on the same 10 days, with a random intercept per group."""
    group_ids, day = np.divmod(np.arange(160), 10)
    y = day + 3 * make_noise(16)[group_ids] + make_rng(2).normal(size=160)
    return pd.DataFrame({"leak": group_ids + 300, "days": day, "y": y})


def make_drifting_table(time):
    level = 30 * np.sin(np.arange(N_ROWS) / 30) + np.arange(N_ROWS) / 5
    return make_regression_table().assign(leak=time, y=lambda t: t.y + level)


def make_dates():
    return pd.date_range("2020", periods=N_ROWS)


def format_visit_codes(group_ids):
    return [f"R{row % 2}_S{group_id:02}_{row % 5}" for row, group_id in enumerate(group_ids)]


def make_accumulating_table():
    table = make_classification_table(1_000).assign(opened=pd.date_range("2020-01-01", periods=1_000))
    return table.assign(leak=make_rng().poisson(np.linspace(1, 0, 1_000) * (2 + 5 * table.y)))


LEAKY_TABLES = {
    "target-leak": {"copy": lambda: make_classification_table().assign(leak=lambda t: t.y)},
    "id-leak": {
        "row number": lambda: add_sorted_ids(range(N_ROWS)),
        "text": lambda: add_sorted_ids([f"C{index}" for index in range(N_ROWS)]),
        "with gaps": lambda: add_sorted_ids(make_rng().integers(1, 15, N_ROWS).cumsum()),
    },
    "duplicates": {
        "doubled": lambda: duplicate_rows(make_classification_table()),
        "written out and read back": lambda: pd.concat(
            [make_classification_table(), make_classification_table() * [1 + 2e-16, 1, 1, 1, 1]]
        ),
    },
    "near-duplicates": {
        "jitter": lambda: duplicate_rows(make_classification_table(), 0.01),
        "SMOTE": make_oversampled_table,
        "SMOTE with different scales": lambda: make_oversampled_table([1, 1, 1_000, 1]),
    },
    "shared-groups": {
        "names": lambda: make_grouped_table(lambda group_ids: [f"P{group_id}" for group_id in group_ids]),
        "shuffled numbers": lambda: make_grouped_table(
            lambda group_ids: make_rng().permutation(5_000)[group_ids]
        ),
        "part of a code": lambda: make_grouped_table(format_visit_codes),
        "panel": make_panel_table,
    },
    "snapshot": {"count": make_accumulating_table},
    "time-order": {
        "shuffled dates": lambda: make_drifting_table(make_dates()).sample(frac=1, random_state=0),
        "dates as numbers": lambda: make_drifting_table(make_dates().strftime("%y%m%d").astype(int)),
        "years": lambda: make_drifting_table(1990 + np.arange(N_ROWS) // 16),
        "steps": lambda: make_drifting_table(np.arange(N_ROWS) // 5),
        "random walk": lambda: make_regression_table().assign(leak=make_dates(), y=make_noise().cumsum()),
    },
}
CHECKS = {name.replace("_", "-"): module for name, module in import_modules(checks).items()}


@pytest.mark.parametrize("code", CHECKS)
def test_every_check_has_an_explanation(code):
    _, *paragraphs = CHECKS[code].__doc__.split("\n\n")
    headings = [paragraph.split(":")[0] for paragraph in paragraphs]
    assert headings == ["What it finds", "Why it inflates the score", "How to fix"]


def iter_leaky_tables():
    """Yield the test cases of each check. A new check fails until it has an entry in `LEAKY_TABLES`."""
    for code in (code for code, module in CHECKS.items() if hasattr(module, "check")):
        yield from (
            pytest.param(code, make_table, id=f"{code}: {name}")
            for name, make_table in LEAKY_TABLES[code].items()
        )


@pytest.mark.parametrize(("code", "make_table"), list(iter_leaky_tables()))
def test_every_check_reports_evidence_impact_and_fix(code, make_table):
    table = make_table().reset_index(drop=True)
    original = table.copy()
    audit = truefold.audit(table, "y")
    (finding,) = [finding for finding in audit.findings if finding.severity != "note"]
    assert finding.code == code
    is_numeric_id = code == "id-leak" and table["leak"].dtype.kind == "i"
    is_uncertain = is_numeric_id or code in ("shared-groups", "snapshot", "time-order")
    assert finding.severity == ("warning" if is_uncertain else "error")
    assert finding.columns == (("leak",) if "leak" in table else ())
    assert all(name in finding.fix for name in finding.columns)
    assert finding.evidence
    assert all(row["y"] == table.y[row["row"]] for row in finding.evidence)
    assert finding.impact.before > finding.impact.after
    assert audit.remedied.score < audit.score
    assert code not in audit.sound
    pd.testing.assert_frame_equal(table, original)


def make_town_table():
    town = make_rng().integers(45, size=1_500)
    names = [f"{'BCDFG'[index // 9]}{'aeiouyrlh'[index % 9]}ton" for index in town]
    return make_regression_table(1_500).assign(
        town=names, y=lambda t: t.y + 15 * make_rng(2).normal(size=45)[town]
    )


def make_table_from_arrays(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def make_survey_table():
    table = pd.DataFrame(make_rng().integers(3, size=(N_ROWS, 3)), columns=list("abc"))
    return table.assign(y=table.a + make_noise() > 1)


CLEAN_TABLES = {
    "a strong cause": lambda: make_regression_table().assign(
        y=lambda t: t.a + 0.3 * t.b + 0.3 * make_noise()
    ),
    "arbitrary exact weights": lambda: make_table_from_arrays(*make_regression(200, 5, random_state=0)),
    "two moons": lambda: make_table_from_arrays(*make_moons(300, noise=0.1, random_state=0)),
    "missing at random": lambda: make_classification_table().assign(
        a=lambda t: t.a.mask(make_random_mask(0.4))
    ),
    "words at random": lambda: make_classification_table().assign(
        note=lambda t: make_texts(t, make_random_mask(0.4))
    ),
    "a weak flag": lambda: make_classification_table().assign(flag=lambda t: t.a > 0),
    "sorted without an id": lambda: make_classification_table().sort_values("y"),
    "an id in no order": lambda: make_classification_table().assign(id=range(N_ROWS)),
    "repeats by chance": make_survey_table,
    "a few duplicates": lambda: pd.concat([make_classification_table(), make_classification_table().head(5)]),
    "towns": make_town_table,
    "ages": lambda: make_regression_table().assign(
        age=make_rng().integers(18, 80, N_ROWS), y=lambda t: t.y + t.age
    ),
    "dates without drift": lambda: make_regression_table().assign(day=make_dates()),
}


@pytest.mark.parametrize("name", CLEAN_TABLES)
def test_clean_table_has_no_false_positive(name):
    assert list_errors_and_warnings(CLEAN_TABLES[name]()) == []


def test_leaks_that_mask_each_other_are_all_removed():
    clean = make_classification_table(600)
    table = add_sorted_ids([f"C{finding}" for finding in range(600)], clean)
    table = duplicate_rows(
        table.assign(proxy=table.y + 0.3 * make_noise(600), paid=np.where(table.y, 9.5, np.nan))
    )
    audit = truefold.audit(table, "y")
    findings = [finding for finding in audit.findings if finding.severity != "note"]
    assert {finding.code for finding in findings} == {"id-leak", "target-leak", "duplicates"}
    assert {name for finding in findings for name in finding.columns} == {"leak", "proxy", "paid"}
    assert audit.remedied.score == pytest.approx(truefold.audit(clean, "y").score, abs=0.05)


EDGE_CASE_COLUMNS = [
    lambda rng, n: np.zeros(n),
    lambda rng, n: np.full(n, np.nan),
    lambda rng, n: rng.choice([np.inf, -np.inf, 1e308, 1e-310, 0], n),
    lambda rng, n: rng.normal(size=n) * 1e300,
    lambda rng, n: np.where(rng.random(n) < 0.9, np.nan, rng.normal(size=n)),
    lambda rng, n: rng.normal(size=n),
    lambda rng, n: np.arange(n),
    lambda rng, n: np.arange(n) // 4,
    lambda rng, n: 1990 + np.arange(n) % 9,
    lambda rng, n: rng.random(n) < 0.5,
    lambda rng, n: pd.Series(rng.integers(12, size=n), dtype="Int64").mask(rng.random(n) < 0.1),
    lambda rng, n: pd.Categorical(rng.integers(10, size=n)),
    lambda rng, n: pd.Series([[1, "a", None, 2.5][index] for index in rng.integers(4, size=n)], dtype=object),
    lambda rng, n: [f"é{index // 3}-{index % 3}" for index in range(n)],
    lambda rng, n: [" ".join(rng.choice(list("abcdefg"), 4)) for _ in range(n)],
    lambda rng, n: pd.date_range("2020", periods=n, tz="Asia/Tokyo"),
    lambda rng, n: pd.to_timedelta(rng.integers(99, size=n), "h"),
]
EDGE_CASE_TARGETS = [
    lambda rng, n: np.arange(n) % 2,
    lambda rng, n: np.arange(n) * 3 // n,
    lambda rng, n: np.arange(n) < 6,
    lambda rng, n: np.arange(n) / 7,
    lambda rng, n: rng.normal(size=n).clip(0),
]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(EDGE_CASE_COLUMNS), min_size=1, max_size=6),
    st.sampled_from(EDGE_CASE_TARGETS),
    st.sampled_from([20, 45, 130]),
)
def test_score_is_finite_for_edge_case_tables(columns, target, size):
    rng = make_rng()
    table = pd.DataFrame({f"c{index}": make_column(rng, size) for index, make_column in enumerate(columns)})
    assert np.isfinite(truefold.audit(table.assign(y=target(rng, size)), "y").score)
