"""Each leaky program gives its finding when traced, and its leakage-free variant gives none.

The cases are in samples/traced.txt. A line that starts with "- " is in the leaky program alone, and one that
starts with "+ " in the clean one alone.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from traced_programs import PRELUDE, get_finding_codes, trace_program

from truefold.checker.leaks import list_rule_codes

CASES_TEXT = (Path(__file__).parents[1] / "samples" / "traced.txt").read_text("utf-8")
CASES = dict(re.findall(r"^=== (.*?)\n(.*?)(?=^===|\Z)", CASES_TEXT, re.M | re.S))
pytestmark = pytest.mark.filterwarnings("ignore")


def select_variant(case, line_prefix):
    lines = [line.removeprefix(line_prefix) for line in CASES[case].split("\n")]
    return "\n".join(line for line in lines if not line.startswith(("- ", "+ ")))


@pytest.mark.parametrize("case", CASES)
def test_leaky_variant_reports_expected_finding(case):
    assert get_finding_codes(trace_program(select_variant(case, "- "))) == {case.partition(":")[0]}


@pytest.mark.parametrize("case", CASES)
def test_clean_variant_has_no_findings(case):
    tracing = trace_program(select_variant(case, "+ "))
    assert tracing.scores and not tracing.findings


def test_every_rule_code_has_a_test_case():
    assert {case.partition(":")[0] for case in CASES} == set(list_rule_codes())


def test_finding_trail_lists_leak_split_and_score_lines():
    (finding,) = trace_program("X = scale(X)\nSPLIT\nSCORE").findings
    first_line = PRELUDE.count("\n") + 1
    assert [step.line for step in finding.trail] == [first_line, first_line + 1, first_line + 2]
    assert (finding.line, finding.trail[0].code) == (first_line, "X = scale(X)")


def test_separately_scaled_columns_produce_separate_findings():
    steps = "".join(f"X['{name}'] = scale(X['{name}'].to_numpy())\n" for name in ("age", "pay", "rent"))
    assert len(trace_program(f"{steps}SPLIT\nSCORE").findings) == 3


def test_ignore_comment_suppresses_a_finding():
    tracing = trace_program("X = scale(\n    X,  # truefold: ignore[fit-before-split]\n)\nSPLIT\nSCORE")
    assert (tracing.findings, tracing.silenced) == ((), 1)


@settings(max_examples=12)
@given(st.integers(20, 400), st.integers(1, 4), st.integers(2, 12), st.integers(0, 99), st.booleans())
def test_coincidentally_equal_rows_are_not_reported_as_overlap(
    row_count, width, value_count, seed, is_manual_split
):
    table = np.random.default_rng(seed).integers(value_count, size=(row_count, width))
    body = """
y = rng.integers(2, size=len(table))
for repeat in range(3):
    if is_manual_split:
        i, j = np.split(rng.permutation(len(y)), [len(y) * 2 // 3])
        a, b, c, d = table[i], table[j], y[i], y[j]
    else:
        a, b, c, d = train_test_split(table, y)
    scaler = StandardScaler().fit(a)
    Ridge().fit(scaler.transform(a), c).score(scaler.transform(b), d)
"""
    tracing = trace_program(body, table=table, is_manual_split=is_manual_split)
    assert tracing.scores == 3 and not tracing.findings


PROGRAM_BY_UNTRACED_REASON = {
    "No score was traced": "Bayes().fit(X, y)",
    "The fit of GaussianNB was not traced": "make_pipeline(StandardScaler(), Bayes()).fit(X, y)"
    "[-1].predict(X.values)",
    "could not be matched to a model's predictions": "accuracy_score(y, X.age > 40)",
    "generator cannot be read": "from sklearn.feature_extraction.text import CountVectorizer\n"
    "CountVectorizer().fit(str(age) for age in X.age)",
    "first 100 iterations": "model = Ridge().fit(X.values, y)\nfor row in X.values: model.predict([row])",
    "cannot tell which branch ran": "if X.age.sum() < 0:\n    X = X.values - X.values.mean(0)\nSPLIT\nSCORE",
    "other threads": "from threading import Thread\n"
    "t = Thread(target=lambda: Bayes().fit(X, y))\nt.start(); t.join()",
}


@pytest.mark.parametrize("reason", PROGRAM_BY_UNTRACED_REASON)
def test_untraced_code_is_reported(reason):
    assert reason in " ".join(str(trace_program(PROGRAM_BY_UNTRACED_REASON[reason])).split())
