"""`truefold check` as a linter: its output, exit status, ignore comments and configuration."""

import gc
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from program_samples import (
    CLEAN,
    FIT,
    LEAK_LINE,
    LEAKY,
    PRELUDE,
    SCALE,
    SCORE,
    SPLIT,
    make_notebook,
    make_program,
)

import truefold
import truefold.checker.check
from truefold.cli import main

CODES = [
    "fit-before-split", "refit-on-test", "resample-before-split", "train-test-overlap", "test-reuse",
    "tuning-score", "target-in-features", "shuffled-time", "look-ahead",
]  # fmt: skip


@pytest.fixture(autouse=True)
def change_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_check(capfd):
    return lambda line: (main(["check", *shlex.split(line)]), *capfd.readouterr())


def write_file(name, text=LEAKY):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, "utf-8")


def list_finding_paths(*paths, **options):
    return [Path(finding.path).as_posix() for finding in truefold.check(*paths, **options).findings]


def test_text_output_includes_data_flow_trace_and_fix(run_check):
    name = "a directory with a long name/" * 5 + "train.py"
    write_file(name)
    status, out, err = run_check("")
    header, _, *trail, fix, _, summary = out.splitlines()
    assert (status, err) == (1, "")
    assert header == f"{Path(name)}:{LEAK_LINE}: error fit-before-split"
    trail_lines = [re.fullmatch(r" +line (\d+)  [a-z ]+  (.*)", line).groups() for line in trail]
    assert trail_lines == [
        (str(line_number), code) for line_number, code in enumerate([SCALE, SPLIT, FIT, SCORE], LEAK_LINE)
    ]
    assert fix.startswith("  Fix: Split first")
    assert summary == "1 error in 1 file."
    assert repr(truefold.check()).split() == out.split()


def test_json_output_matches_to_dict(run_check):
    write_file("a.ipynb", make_notebook(PRELUDE, SCALE, f"{SPLIT}\n{FIT}\n{SCORE}"))
    status, out, _ = run_check("a.ipynb --json")
    assert (status, json.loads(out)) == (1, truefold.check("a.ipynb").to_dict())
    (finding,) = json.loads(out)["findings"]
    assert [finding[key] for key in ("path", "cell", "line", "impact")] == ["a.ipynb", 3, 1, None]
    assert [(step["cell"], step["line"]) for step in finding["trail"]] == [(3, 1), (4, 1), (4, 2), (4, 3)]


@pytest.mark.parametrize("output_format", ["--json", "--format text", "--format sarif", "--format github"])
def test_exit_status_is_nonzero_only_for_error_findings(run_check, output_format):
    write_file("leaky.py")
    write_file("clean.py", CLEAN)
    write_file("warned.py", make_program("print(GridSearchCV(SVC(), {'C': [1, 2]}).fit(X, y).best_score_)"))
    assert [finding.severity for finding in truefold.check("warned.py").findings] == ["warning"]
    assert [run_check(f"{name}.py {output_format}")[0] for name in ("leaky", "clean", "warned")] == [1, 0, 0]


@pytest.mark.parametrize("line", ["a.py gone.py", "notes.txt", "--format xml", "--json --format sarif", "''"])
def test_invalid_input_exits_with_one_line_error(run_check, line):
    write_file("a.py")
    write_file("notes.txt")
    status, out, err = run_check(line)
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_list_of_paths_raises_input_error():
    with pytest.raises(truefold.InputError, match="separate argument"):
        truefold.check(["a.py"])


def test_an_empty_directory_is_not_reported_as_clean(run_check):
    assert run_check("") == (0, "No script or notebook was checked.\n", "")


@pytest.mark.parametrize("output_format", ["text", "sarif", "github"])
def test_no_scientific_library_is_imported(output_format):
    write_file("a.py")
    arguments = ["check", f"--format={output_format}"]
    script = f"import sys, truefold.cli; truefold.cli.main({arguments}); print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "fit-before-split" in out
    assert not {"sklearn", "numpy", "pandas", "scipy"} & set(out.splitlines()[-1].split())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file name that Windows rejects")
def test_user_text_is_escaped(run_check):
    write_file("a,b:\n::error::%0A.py", LEAKY.replace(SCALE, f"{SCALE}  # \x1b[2J [red]50%[/] \u202e"))
    out = run_check("")[1]
    assert "\\x1b[2J [red]50%[/] \\u202e" in out
    assert "\n::error" not in out
    (line,) = run_check("--format github")[1].splitlines()
    assert line.startswith(
        f"::error file=a%2Cb%3A\\n%3A%3Aerror%3A%3A%250A.py,line={LEAK_LINE},title=truefold fit-"
    )
    assert "\\x1b[2J [red]50%25[/]" in line


@pytest.mark.parametrize("name", ["sub/a #1.py", "sub/é.ipynb"])
def test_sarif_locations_match_source_lines(run_check, name):
    write_file(
        name,
        LEAKY
        if name.endswith(".py")
        else make_notebook(PRELUDE, "", f"#\n{SCALE}\n{SPLIT}", f"{FIT}\n{SCORE}"),
    )
    write_file("broken.py", "(")
    log = json.loads(run_check(f"{shlex.quote(str(Path.cwd()))} --format sarif")[1])
    (sarif_run,) = log["runs"]
    (result,) = sarif_run["results"]
    assert (log["version"], result["level"]) == ("2.1.0", "error")
    assert (
        sarif_run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"]
        == result["ruleId"]
        == "fit-before-split"
    )
    steps = [step["location"] for step in result["codeFlows"][0]["threadFlows"][0]["locations"]]
    for location, code in zip([*result["locations"], *steps], [SCALE, SCALE, SPLIT, FIT, SCORE], strict=True):
        uri, region = (
            location["physicalLocation"]["artifactLocation"]["uri"],
            location["physicalLocation"]["region"],
        )
        assert re.fullmatch(r"[\w/%.]+", uri, re.ASCII)
        assert unquote(uri) == name
        assert code in Path(name).read_text("utf-8").splitlines()[region["startLine"] - 1]
    (notification,) = sarif_run["invocations"][0]["toolExecutionNotifications"]
    assert notification["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "broken.py"


def test_annotation_of_minified_notebook_includes_cell_number(run_check):
    write_file("a.ipynb", json.dumps(json.loads(make_notebook(LEAKY))))
    out = run_check("--format github")[1]
    assert out.startswith("::error file=a.ipynb,line=1,")
    assert f"cell 2, line {LEAK_LINE}" in out


@pytest.mark.parametrize("line", [SCALE, SPLIT, FIT, SCORE])
@pytest.mark.parametrize(
    ("ending", "silenced"),
    [
        ("  # truefold: ignore", True),
        ("  # noqa  #truefold:ignore since this is a demonstration", True),
        ("  # truefold: ignore[test-reuse, fit-before-split]", True),
        ("  # truefold: ignore[test-reuse]", False),
        ("  # truefold: ignore[]", False),
        ("  # truefold: ignored", False),
        ("; note = '# truefold: ignore'", False),
        ("\n# truefold: ignore", False),
    ],
)
def test_ignore_comment_applies_on_any_line_of_data_flow_trace(line, ending, silenced):
    write_file("a.py", LEAKY.replace(line, line + ending))
    result = truefold.check()
    assert (len(result.findings), result.silenced) == (1 - silenced, silenced)


@pytest.mark.parametrize("comment_index", range(7))
def test_ignore_comment_applies_on_any_line_of_multiline_statement(comment_index):
    lines = ["rows = 1", "X = (", "    StandardScaler()", "    .fit_transform(X)", "    * 2", ")", "rows = 2"]
    lines[comment_index] += "  # truefold: ignore"
    write_file("a.ipynb", make_notebook(LEAKY.replace(SCALE, "\n".join(["!echo ( it's", *lines]))))
    assert truefold.check().silenced == (0 < comment_index < 6)


def test_internal_error_exits_with_nonzero_status(run_check, monkeypatch):
    def analyze_or_fail(path, cells):
        return {}[path] if path == "odd.py" else analyze_program(path, cells)

    analyze_program = truefold.checker.check.analyze_program
    monkeypatch.setattr("truefold.checker.check.analyze_program", analyze_or_fail)
    write_file("odd.py", CLEAN)
    write_file("clean.py", CLEAN)
    status, out, err = run_check("odd.py")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "truefold had an internal error (KeyError" in err
    status, out, err = run_check("--json")
    assert (status, json.loads(out)["files"], json.loads(out)["failed"]) == (2, ["clean.py"], ["odd.py"])
    assert "odd.py" in err
    assert not json.loads(run_check("--format sarif")[1])["runs"][0]["invocations"][0]["executionSuccessful"]
    assert gc.isenabled()
    write_file("z.py")
    assert (run_check("")[0], list_finding_paths()) == (1, ["z.py"])


def test_annotation_paths_are_relative_to_repository_root(run_check, monkeypatch):
    write_file(".git/HEAD", "")
    write_file("study/a.py")
    monkeypatch.chdir("study")
    assert run_check("--format github")[1].startswith("::error file=study/a.py,")


@pytest.mark.parametrize("code", CODES)
def test_each_code_has_exactly_one_explanation(capfd, code):
    assert main(["explain", code, "--json"]) == 0
    openings = [paragraph.split()[0] for paragraph in json.loads(capfd.readouterr().out)["paragraphs"]]
    assert openings[:3] == ["What", "Why", "How"]
    package, name = Path(truefold.__file__).parent, f"{code.replace('-', '_')}.py"
    assert [(package / subpackage / name).exists() for subpackage in ("checker/rules", "audits/checks")] == [
        True,
        False,
    ]


def test_the_nearest_configuration_applies(monkeypatch):
    for name in ("a.py", "old/b.py", "demo/c.py", "demo/keep.py", "own/d.py", "other/e.py"):
        write_file(name)
    write_file(
        "pyproject.toml",
        """[tool.truefold]
        ignore = ["test-reuse"]
        exclude = ["old/"]
        per-file-ignores = {"demo/c*" = ["fit-before-split"], "other" = ["fit-before-split"]}""",
    )
    write_file("own/pyproject.toml", '[tool.truefold]\nignore = ["fit-before-split"]')
    write_file("other/pyproject.toml", '[project]\ndependencies = ["truefold"]')
    assert list_finding_paths() == ["a.py", "demo/keep.py"]
    assert list_finding_paths("old") == list_finding_paths("old/b.py") == ["old/b.py"]
    assert list_finding_paths("old/b.py", "a.py", force_exclude=True) == ["a.py"]
    monkeypatch.chdir("demo")
    assert list_finding_paths() == ["keep.py"]


@pytest.mark.parametrize(
    ("setting", "expected_text"),
    [
        ("ignores = []", "'ignores'"),
        ('ignore = ["leek"]', "'leek'"),
        ('ignore = "test-reuse"', "list of strings"),
        ("exclude = [1]", "list of strings"),
        ("per-file-ignores = []", "table"),
        ("ignore = [", "pyproject.toml"),
    ],
)
def test_invalid_configuration_is_rejected(run_check, setting, expected_text):
    write_file("a.py")
    write_file("pyproject.toml", f"[tool.truefold]\n{setting}")
    status, out, err = run_check("")
    assert (status, out) == (2, "")
    assert expected_text in err


def test_hidden_and_dependency_directories_are_skipped():
    skipped = [".ipynb_checkpoints/a.py", ".hidden.py", "any/lib/a.py", "conda/a.py", "node_modules/a.py"]
    for name in [*skipped, "any/pyvenv.cfg", "conda/conda-meta/history", "env/mine.py"]:
        write_file(name)
    assert list_finding_paths() == ["env/mine.py"]
    assert list_finding_paths(".ipynb_checkpoints", ".hidden.py") == skipped[:2]


def test_gitignore_handling_matches_git_ls_files():
    subprocess.run(["git", "init", "-q"], check=True)
    write_file(".gitignore", "build/\n/top.py\ntry_*.py\n!\n\\\n**/out/**\n!build/a.py\nall/*\n!all/sub\n")
    write_file("src/.gitignore", "!try_kept.py\n/local.py\n")
    write_file(".git/info/exclude", "mine.py\n")
    for directory in (".", "build", "src", "src/deep", "src/out", "src/build", "all", "all/sub"):
        for name in ("a", "top", "try_1", "try_kept", "local", "mine"):
            write_file(f"{directory}/{name}.py", "")
    for directory in (".", "src", "src/deep"):
        command = ["git", "ls-files", "--others", "--exclude-standard", f"{directory}/*.py"]
        expected = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
        assert sorted(map(Path, truefold.check(directory).files)) == sorted(map(Path, expected))
    assert truefold.check("build").files


def test_duplicate_paths_are_checked_once():
    write_file("a.py")
    assert len(list_finding_paths(".", "a.py", Path("a.py").resolve())) == 1


def test_pre_commit_hook_checks_staged_files_and_respects_exclude(run_check):
    hook = (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text("utf-8")
    options, files = re.search(r"entry: truefold check(.*)", hook)[1], re.search(r"files: (.*)", hook)[1]
    write_file("a.py")
    write_file("old.ipynb", make_notebook(LEAKY))
    write_file("pyproject.toml", '[tool.truefold]\nexclude = ["old.*"]')
    staged = sorted(path.name for path in Path().iterdir() if re.search(files, path.name))
    assert [run_check(f"{options} {name}")[0] for name in staged] == [1, 0]
