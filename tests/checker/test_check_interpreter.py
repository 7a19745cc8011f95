"""The checker finds an injected leak on the right line, in every file format and syntax variant."""

import json
import os
import warnings
from pathlib import Path

import pytest
from program_samples import FIT, LEAK_LINE, LEAKY, PRELUDE, SCALE, SCORE, SPLIT, make_notebook

import truefold

EVALUATION = f"{SPLIT}\n{FIT}\n{SCORE}"


@pytest.fixture(autouse=True)
def change_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_source(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return truefold.check(name)


def list_locations(result):
    return [(finding.cell, finding.line) for finding in result.findings]


NONSTANDARD_SOURCES = [
    "%matplotlib inline",
    "!pip install it's-odd (really \\\n    more",
    "files = !ls *.csv",
    "a, b = %who_ls",
    "df.head?\n??pd.read_csv\nnp.*load*?",
    "pip install -U scikit-learn==1.9",
    "ls\ncd ../data\nls -la ~/\ncat notes.txt",
    "for name in names:\n    # a comment\n    !cp {name} /data\nelse:\n    %cd ..",
    " !unzip rows.zip",
    "rows = await fetch()",
    "%%capture out",
    "%%timeit -n 1 -r 1",
    "#@title Scale\n%%time",
    "path = 'C:\\Users\\new\\x.csv'; other = \"\\d+\\N\"",
    "print 'rows; more', len(df),  # of all\nprint >>log, 'a'\nprint\nif df: print \"%d\" % (\n1)",
    "try:\n\tsize = 10L <> 0777\n        raise ValueError, `size`\nexcept ValueError, error:\n\texec 'pass'",
    "print(f'{df['age']}' f\"{'\\n'.join(\nnames)}\")",
    "%pwd\nleft = (7\n% 2\n!= 1)\nright = 7 \\\n% 2",
    "%pwd\nhelp = '''\n%%bash\n!ls'''",
    "%pwd\ncat = [1,\n2]\nrun += 1\ntime = 3\nenv ['a'] = 1",
    "type Rows = list[int]\ntype Pair[T] = tuple[T, T]",
    "def first[T: list[int]](rows: T): pass\nclass Box[T]: pass",
    "word = 'a\x0cb\u2028c\x85'",
]


@pytest.mark.parametrize("snippet", NONSTANDARD_SOURCES)
def test_nonstandard_syntax_preserves_line_numbers(snippet):
    line_count = snippet.count("\n") + 1
    with warnings.catch_warnings(action="error"):
        cells = check_source("a.ipynb", make_notebook(PRELUDE, f"{snippet}\n{SCALE}", EVALUATION))
        script = check_source("a.py", LEAKY.replace(SCALE, f"{snippet}\n{SCALE}"))
    assert (list_locations(cells), cells.unread) == ([(3, line_count + 1)], ())
    assert (list_locations(script), script.unread) == ([(None, LEAK_LINE + line_count)], ())
    assert cells.findings[0].trail[0].code == SCALE


WRAPPED_CELLS = {
    f"%time {SCALE}": 1,
    f"time {SCALE}": 1,
    f"%prun -l 5 -q {SCALE}": 1,
    "X = %time StandardScaler().fit_transform(X)": 1,
    "%time X = StandardScaler().fit_transform(\n    X)": 1,
    f"if True:\n    %time {SCALE}": 2,
    f"\n    rows = 1\n    {SCALE}": 3,
    f">>> rows = 1\n>>> {SCALE}": 2,
    f"get_ipython().run_cell_magic('time', '', '!ls\\n{SCALE}')": 1,
    f"get_ipython().run_line_magic('time', '{SCALE}')": 1,
    f"get_ipython().magic(u'time {SCALE}')": 1,
    f"# Commented out IPython magic to ensure Python compatibility.\n# %%time\n# \n# {SCALE}": 4,
}


@pytest.mark.parametrize("cell", WRAPPED_CELLS)
def test_code_inside_a_magic_is_checked(cell):
    assert list_locations(check_source("a.ipynb", make_notebook(PRELUDE, cell, EVALUATION))) == [
        (3, WRAPPED_CELLS[cell])
    ]


@pytest.mark.parametrize(
    "magic",
    [
        "%%bash",
        "%%writefile other.py",
        "%%sql\nselect 'a",
        "%%R -i df",
        "%sql\nselect a b",
        "%md # A b",
        "!echo \\",
    ],
)
def test_a_non_python_cell_is_skipped(magic):
    result = check_source("a.ipynb", make_notebook(PRELUDE, f"{magic}\n{SCALE}", EVALUATION))
    assert (result.findings, result.unread) == ((), ())


def test_writefile_cell_is_checked_as_separate_script():
    assert list_locations(check_source("a.ipynb", make_notebook(f"%%writefile train.py\n{LEAKY}"))) == [
        (2, LEAK_LINE + 1)
    ]


def test_a_shell_cell_in_a_script_ends_at_an_empty_line():
    assert list_locations(check_source("a.py", f"%%bash\necho it's\n\n{LEAKY}")) == [(None, LEAK_LINE + 3)]


def test_score_in_python_2_print_statement_is_detected():
    assert list_locations(
        check_source("a.py", LEAKY.replace(SCORE, "print 'Score: %s' % model.score(X_test, y_test)"))
    )


@pytest.mark.parametrize("broken", ["a = 1\nfor b in", "a = 1\nb = (", "a = 1\nb = '''", "a = 1\n  b = 2"])
def test_unparsable_cell_is_reported_and_other_cells_are_checked(broken):
    result = check_source("a.ipynb", make_notebook(PRELUDE, SCALE, broken, EVALUATION))
    assert list_locations(result) == [(3, 1)]
    assert [(skipped.path, skipped.cell, skipped.line) for skipped in result.unread] == [("a.ipynb", 4, 2)]
    assert "Not read: a.ipynb:cell 4:2: this cell does not parse" in repr(result)


@pytest.mark.parametrize("marker", ["# In[7]:", "# %%"])
def test_an_exported_notebook_is_read_cell_by_cell(marker):
    cells = [PRELUDE, "%%bash\necho it's", "a stray note", SCALE, EVALUATION]
    text = "".join(f"{marker}\n{cell}\n" for cell in cells)
    result, lines = check_source("a.py", text), text.split("\n")
    assert [lines[entry.line - 1] for entry in (*result.findings, *result.unread)] == [SCALE, "a stray note"]


@pytest.mark.parametrize(
    "source", [LEAKY, LEAKY.splitlines(True), LEAKY.splitlines()], ids=["text", "3", "2"]
)
def test_legacy_notebook_formats_are_supported(source):
    cells = [{"cell_type": "heading", "source": ["Study"]}, {"cell_type": "code", "input": source}]
    result = check_source("a.ipynb", json.dumps({"nbformat": 3, "worksheets": [{"cells": cells}]}))
    assert list_locations(result) == [(2, LEAK_LINE)]


def test_non_python_notebook_is_reported_as_skipped():
    result = check_source("a.ipynb", make_notebook(LEAKY, language="R"))
    assert (result.findings, result.files) == ((), ())
    assert "'R'" in result.unread[0].reason


@pytest.mark.parametrize(
    "content",
    [
        f"# é\n{LEAKY}".encode("utf-8-sig"),
        f"# coding: latin-1\n{LEAKY}# é".encode("latin-1"),
        f"#\n{LEAKY}".replace("\n", "\r\n"),
        f"#\n{LEAKY}".replace("\n", "\r"),
    ],
    ids=["mark", "declared", "windows", "mac"],
)
def test_encodings_and_line_endings_preserve_line_numbers(content):
    assert list_locations(check_source("a.py", content)) == [(None, LEAK_LINE + 1)]


INVALID_FILES = {
    "syntax.py": ("a = 1\nb = (", "line 2 does not parse"),
    "latin.py": ("\n\n# é".encode("latin-1"), "UTF-8"),
    "codec.py": ("# coding: rot13\n", "UTF-8"),
    "null.py": ("a = 1\0", "does not parse"),
    "large.py": ("a = 1\n" * 500_001, "limit of 3 MB"),
    "sum.py": ("a = " + "b + " * 250 + "b", "200 levels"),
    "longer_sum.py": ("a = " + "b + " * 100_000 + "b", "200 levels"),
    "signs.py": ("a = " + "-" * 100_000 + "b", "200 levels"),
    "brackets.py": ("a = " + "[" * 1000 + "]" * 1000, "nested"),
    "empty.ipynb": ("", "not a notebook"),
    "cut.ipynb": (make_notebook(LEAKY)[:200], "not a notebook"),
    "list.ipynb": ("[1]", "not a notebook"),
    "source.ipynb": ('{"cells": [{"cell_type": "code", "source": [1]}]}', "not a notebook"),
    "number.ipynb": ("1" * 5000, "not a notebook"),
    "deep.ipynb": ("[" * 100_000, "not a notebook"),
    "large.ipynb": (make_notebook("#" * 3_000_001), "limit of 3 MB"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_raises_as_argument_and_is_skipped_in_directory(name):
    content, expected_text = INVALID_FILES[name]
    with pytest.raises(truefold.InputError, match=f"{name}.*{expected_text}"):
        check_source(name, content)
    Path("z.py").write_text(LEAKY)
    result = truefold.check()
    assert [finding.path for finding in result.findings] == ["z.py"] == list(result.files)
    assert [(skipped.path, expected_text in skipped.reason) for skipped in result.unread] == [(name, True)]


@pytest.mark.parametrize(
    "nested_code",
    ["X = " + "X + " * 190 + "X", "X = X" + ".copy()" * 95, "if a: pass\n" + "elif a: X = X\n" * 190],
    ids=["sum", "calls", "branches"],
)
def test_nesting_within_the_limit_is_analysed(nested_code):
    assert list_locations(check_source("a.py", LEAKY.replace(SPLIT, f"{nested_code}\n{SPLIT}"))) == [
        (None, LEAK_LINE)
    ]


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and links")
def test_fifos_and_broken_symlinks_are_reported():
    os.mkfifo("pipe.py")
    os.symlink("loop.py", "loop.py")
    os.symlink(".", "again")
    Path("z.py").write_text(LEAKY)
    result = truefold.check()
    assert ([skipped.path for skipped in result.unread], result.files) == (["loop.py", "pipe.py"], ("z.py",))


def test_checked_code_is_not_executed():
    assert check_source("a.py", "open('ran', 'w').close()").files == ("a.py",)
    assert not Path("ran").exists()
