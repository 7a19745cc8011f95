"""Property tests: no generated program crashes the checker, and an injected leak is always found."""

import ast
import json
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from program_samples import LEAKY, PRELUDE, make_notebook

import truefold
from truefold.checker.interpreter import calls

MANY_EXAMPLES = settings(max_examples=150)


def check_source(text, name="a.py"):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, name).write_bytes(text if isinstance(text, bytes) else text.encode())
        result = truefold.check(directory)
    assert result.files or result.unread
    assert not result.failed, result.unread
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert repr(result)
    return result


def sample_words(text):
    return st.sampled_from(text.split())


def fill_templates(templates, **parts):
    return st.builds(
        lambda template, **values: template.format(**values), st.sampled_from(templates), **parts
    )


NAMES = sample_words("X y df a b model step")
FUNCTIONS = sample_words("""
    train_test_split cross_val_score GridSearchCV KFold StandardScaler SelectKBest SMOTE SVC Pipeline
    make_pipeline accuracy_score pd.concat pd.DataFrame pd.get_dummies np.mean np.where np.vstack np.argmax
    len range zip enumerate max min dict list sorted map print getattr helper Thing
""") | st.sampled_from(sorted(calls.FUNCTION_HANDLERS))
METHODS = sample_words("""
    fit transform fit_transform fit_resample predict score split get_support drop pop fillna mean shift
    rolling sample groupby apply append items copy merge assign rename with_columns evaluate backward
""") | st.sampled_from(sorted(calls.TABLE_METHOD_HANDLERS | calls.INSTANCE_METHOD_HANDLERS))
ATTRIBUTES = sample_words(
    "values iloc loc columns index T shape label best_score_ best_estimator_ best_params_"
)
KEYWORDS = sample_words(
    "axis inplace cv columns shuffle replace eval_set validation_data callbacks y test_size"
)
CONSTANTS = sample_words(
    "0 1 -1 0.2 1e999 10**9 None True ... 'label' b'' [] {} () SVC() StandardScaler() KFold()"
)


def build_compound_expressions(inner):
    argument = fill_templates(["{a}", "{a}", "{a}", "*{a}"], a=inner)
    keyword = fill_templates(["{key}={a}", "**{a}"], key=KEYWORDS, a=inner)
    arguments = st.builds(
        lambda first, last: ", ".join(first + last),
        st.lists(argument, max_size=3),
        st.lists(keyword, max_size=1),
    )
    called = ["{function}({arguments})", "({a}).{method}({arguments})", "({a})({arguments})"]
    others = [
        "({a}).{attribute}", "({a})[{b}]", "({a})[{b}:]", "({a})[:{a}, {b}]", "({a} - {b})", "({a} / {b})",
        "({a} * {b})", "({a} < {b})", "(~{a})", "[{a}, {b}]", "({a}, *{b})", "{{{a}: {b}}}",
        "(lambda a: {a})", "[{a} for a in {b}]", "({a} if {b} else {a})", "({a} or {b})", "(b := {a})",
    ]  # fmt: skip
    return fill_templates(
        called, function=FUNCTIONS, method=METHODS, a=inner, arguments=arguments
    ) | fill_templates(others, a=inner, b=inner, attribute=ATTRIBUTES)


def indent_lines(lines):
    return "\n".join("    " + line for line in "\n".join(lines).split("\n"))


EXPRESSIONS = st.recursive(NAMES | CONSTANTS, build_compound_expressions, max_leaves=6)
SIMPLE = [
    "{name} = {a}", "{name} = {a}", "{a}", "{name}, b = {a}", "a, *{name} = {a}", "{name}[{a}] = {b}",
    "{name}.label = {a}", "{name} += {a}", "del {name}[{a}]", "del {name}", "return {a}", "break",
]  # fmt: skip
BLOCKS = [
    "for a in {a}:\n{body}", "for a, b in {a}:\n{body}", "while {a}:\n{body}",
    "if {a}:\n{body}\nelse:\n{body}",
    "with {a} as a:\n{body}", "try:\n{body}\nexcept Exception as b:\n{body}", "class Thing(SVC):\n{body}",
    "def helper(a, b={a}, *step, **model):\n{body}", "def fit(model, X):\n{body}\n    yield helper({a})",
]  # fmt: skip
STATEMENTS = st.recursive(
    fill_templates(SIMPLE, name=NAMES, a=EXPRESSIONS, b=EXPRESSIONS),
    lambda inner: fill_templates(
        BLOCKS, a=EXPRESSIONS, body=st.lists(inner, min_size=1, max_size=3).map(indent_lines)
    ),
    max_leaves=4,
)


@MANY_EXAMPLES
@given(st.lists(STATEMENTS, min_size=1, max_size=5))
def test_checker_does_not_crash_on_generated_programs(statements):
    text = "\n".join([LEAKY, *statements, "print(model.fit(a, b).score(X, y))"])
    ast.parse(text)
    result = check_source(text)
    assert result.files, result.unread


FRAGMENTS = st.sampled_from(
    [
        *"\n\n \t\\'\"()[]{}%!?#=:`;\0\r\f",
        "'''",
        "f'",
        "%%time",
        "%time ",
        "print ",
        "if a:",
        "ls ",
        "é",
        "# %%",
    ]
)


@MANY_EXAMPLES
@given(st.lists(FRAGMENTS | st.text(max_size=2), max_size=12).map("".join))
def test_invalid_cell_does_not_affect_next_cell(text):
    assert [finding.cell for finding in check_source(make_notebook(text, LEAKY), "a.ipynb").findings] == [3]
    check_source(text)


KEYS = sample_words("cells worksheets metadata kernelspec language cell_type source input code")
JSON = st.recursive(
    st.none() | st.integers() | KEYS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)
)


@given(st.binary() | JSON.map(json.dumps), sample_words("a.py a.ipynb"))
def test_checker_does_not_crash_on_arbitrary_bytes(content, name):
    assert check_source(content, name).findings == ()


# Statements that preserve the rows and values of `{v}`.
IDENTITY_STATEMENTS = [
    "{v} = {v}.copy()",
    "{v} = np.asarray({v}).astype(float)",
    "{v} = pd.DataFrame({v})",
    "box = dict(rows={v}); {v} = None; {v} = box['rows']",
    "box = []\nbox.append({v})\n{v} = box[0]",
    "{v}, other = {v}, 1",
    "def same(rows):\n    return rows\n{v} = same(rows={v})",
    "{v} = (lambda rows: rows)({v})",
    "for _ in range(3):\n    {v} = {v} * 1",
    "if verbose:\n    print({v}.mean())",
    "try:\n    {v} = {v}[:]\nexcept KeyError:\n    pass",
    "plt.plot(PCA(2).fit_transform({v}))",
    "%time {v} = {v} + 0",
]
# Pairs of templates that fit a preprocessing step and apply it.
PREPROCESSORS = [
    ("step = StandardScaler().fit({})", "step.transform({})"),
    ("step = SimpleImputer(); step.fit(X={})", "step.transform({})"),
    ("step = make_pipeline(MinMaxScaler(), PCA()).fit({})", "step.transform({})"),
    ("centre = {}.mean(axis=0)", "{} - centre"),
    ("top = np.max({})", "{} / top"),
]
SCORES = [
    "print(model.score({}, y_true))",
    "y_pred = model.predict({})\nprint(accuracy_score(y_true, y_pred))",
    "print(roc_auc_score(y_true=y_true, y_score=model.predict_proba({})[:, 1]))",
]


@MANY_EXAMPLES
@given(st.data(), st.sampled_from([None, "fit-before-split", "refit-on-test", "train-test-overlap"]))
def test_the_injected_leak_is_found(data, expected_code):
    def draw_choice(options):
        return data.draw(st.sampled_from(options))

    def draw_identity_statements(name):
        return [
            template.format(v=name)
            for template in data.draw(st.lists(st.sampled_from(IDENTITY_STATEMENTS), max_size=2))
        ]

    def inject_leak(code, line):
        return [f"{line}  # injected"] if expected_code == code else []

    all_rows, train, test = data.draw(st.permutations(["train", "test", "rows_2"]))  # names may mislead
    fit_template, transform_template = draw_choice(PREPROCESSORS)
    steps = [
        f"{all_rows} = X",
        *draw_identity_statements(all_rows),
        f"{train}, {test}, labels, y_true = train_test_split({all_rows}, y)",
        *draw_identity_statements(train),
        *(inject_leak("fit-before-split", fit_template.format(all_rows)) or [fit_template.format(train)]),
        f"{train} = {transform_template.format(train)}",
        *draw_identity_statements(test),
        *inject_leak("refit-on-test", fit_template.format(test)),
        f"{test} = {transform_template.format(test)}",
        f"model = {draw_choice(['SVC', 'LogisticRegression', 'RandomForestClassifier'])}()",
        *(
            inject_leak("train-test-overlap", f"model.fit({transform_template.format(all_rows)}, y)")
            or [f"model.fit({train}, labels)"]
        ),
        draw_choice(SCORES).format(test),
    ]
    in_cells = check_source(make_notebook(PRELUDE, *steps), "a.ipynb")
    in_a_function = check_source(f"{PRELUDE}def main():\n{indent_lines(steps)}\nmain()")
    for result in (in_cells, in_a_function):
        assert {finding.code for finding in result.findings} == {expected_code} - {None}
        assert all(any("# injected" in step.code for step in finding.trail) for finding in result.findings)
