"""Each leaky program gives exactly its finding, and its clean counterpart gives none.

The cases are in samples/leaks/, one file for each code. A line that starts with "- " is only in the leaky
program, and one that starts with "+ " is only in the clean one.
"""

import re
from pathlib import Path

import pytest
from program_samples import make_program

import truefold

CASES = {
    f"{file.stem}: {title}": body
    for file in sorted((Path(__file__).parents[1] / "samples" / "leaks").glob("*.txt"))
    for title, body in re.findall(r"^=== (.*?)\n(.*?)(?=^===|\Z)", file.read_text("utf-8"), re.M | re.S)
}


def select_variant(case, prefix):
    lines = [line.removeprefix(prefix) for line in CASES[case].split("\n")]
    return "\n".join(line for line in lines if not line.startswith(("- ", "+ ")))


@pytest.fixture
def collect_findings(tmp_path):
    def check_body(body):
        (tmp_path / "study.py").write_text(make_program(body), "utf-8")
        result = truefold.check(tmp_path / "study.py")
        assert not result.unread
        return result.findings

    return check_body


@pytest.mark.parametrize("case", CASES)
def test_leaky_variant_reports_expected_code(case, collect_findings):
    codes = {
        finding.code for finding in collect_findings(select_variant(case, "- ")) if finding.severity != "note"
    }
    assert codes == {case.partition(":")[0]}


@pytest.mark.parametrize("case", CASES)
def test_clean_variant_has_no_findings(case, collect_findings):
    assert [(finding.code, finding.message) for finding in collect_findings(select_variant(case, "+ "))] == []


def test_every_rule_has_test_cases():
    rules = Path(truefold.__file__).parent.glob("checker/rules/[a-z]*.py")
    assert {case.partition(":")[0] for case in CASES} == {rule.stem.replace("_", "-") for rule in rules}


AMBIGUOUS_CASES = {
    "estimators compared without selection": """
SPLIT
for model in (SVC(), LogisticRegression(), RandomForestClassifier()):
    print(model.fit(X_train, y_train).score(X_test, y_test))
""",
    "outliers trimmed by quantiles of all rows": """
df = df[df["income"] < df["income"].quantile(0.99)]
X, y = df.drop(columns="label"), df["label"]
SPLIT
FIT_AND_SCORE
""",
    "a score over both partitions": """
SPLIT
FIT_AND_SCORE
print(model.score(X, y))
""",
}


@pytest.mark.parametrize("case", AMBIGUOUS_CASES)
def test_an_ambiguous_case_is_not_an_error(case, collect_findings):
    assert "error" not in [finding.severity for finding in collect_findings(AMBIGUOUS_CASES[case])]


def test_scaling_the_training_set_affects_its_folds_and_not_the_test_score(collect_findings):
    (finding,) = collect_findings("""
SPLIT
scaler = StandardScaler()
X_train, X_test = scaler.fit_transform(X_train), scaler.transform(X_test)
FIT_AND_SCORE
print(cross_val_score(SVC(), X_train, y_train))
""")
    assert "cross_val_score" in finding.trail[-1].code
    assert not any("accuracy_score" in step.code for step in finding.trail)


def test_leak_does_not_propagate_to_reassigned_variables(collect_findings):
    (finding,) = collect_findings("""
X = PCA(3).fit_transform(X)  # first
SPLIT  # first
print(SVC().fit(X_train, y_train).score(X_test, y_test))  # first
X = df.drop(columns="label")
SPLIT
FIT_AND_SCORE
""")
    assert [step.code.endswith("# first") for step in finding.trail] == [True] * 3
    assert "PCA" in finding.trail[0].code
    assert finding.line == finding.trail[0].line
