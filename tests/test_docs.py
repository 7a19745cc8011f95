"""The code examples of each documentation page run in order and print the documented output."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import truefold
from truefold.cli import main

ROOT = Path(__file__).parent.parent
README, CONTRIBUTING = ROOT / "README.md", ROOT / "docs" / "contributing.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


def list_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def assert_output_contains(quoted, printed):
    """Assert that `printed` contains `quoted`, with whitespace normalized and "..." as a wildcard."""
    parts = (re.escape(" ".join(part.split())) for part in quoted.split("..."))
    pattern = rf"(?<!\S){'.*?'.join(parts)}(?!\S)"
    assert re.search(pattern, " ".join(printed.split())), f"The page has:\n{quoted}\nIt prints:\n{printed}"


def run_shell_line(line, namespace):
    """Run `line` if it calls truefold or python. An "exit status 1" comment sets the expected status."""
    match shlex.split(line, comments=True):
        case ["truefold", *arguments]:
            assert main(arguments) == ("exit status 1" in line), line
        case ["python", "-c", code]:
            exec(code, namespace)
        case ["python", script] if script.startswith("examples/"):
            runpy.run_path(str(ROOT / script), run_name="__main__")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if list_code_blocks(page) and page != CONTRIBUTING],
    ids=lambda page: page.name,
)
def test_examples_print_documented_output(page, tmp_path, monkeypatch, capsys):
    """Run the code blocks of `page`, and compare each text block with the most recent output, if any."""
    monkeypatch.chdir(tmp_path)
    namespace, printed = {"__name__": "__main__"}, ""
    for language, block in list_code_blocks(page):
        if language == "python":
            exec(compile(block, page.name, "exec"), namespace)
        elif language == "sh":
            for line in block.replace("\\\n", "").splitlines():
                run_shell_line(line, namespace)
        elif language == "text" and printed:
            assert_output_contains(block, printed)
        printed = capsys.readouterr().out or printed


def test_contributing_guide_extension_examples_run(tmp_path):
    shutil.copytree(Path(truefold.__file__).parent, tmp_path / "src" / "truefold")
    program, quoted = [], []
    for language, block in list_code_blocks(CONTRIBUTING):
        if path := re.match(r"# (src/\S+)", block):
            (tmp_path / path[1]).write_text(block, "utf-8")
        else:
            (program if language == "python" else quoted).append(block)
    run = subprocess.run(
        [sys.executable, "-c", "\n".join(program)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": "src"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert_output_contains("...".join(quoted), run.stdout)


@pytest.mark.parametrize("quoted", ["AUC 0.77", "UC 0.775", "wide ... AUC", "AUC 0x775"])
def test_mismatched_output_raises_assertion_error(quoted):
    assert_output_contains("AUC\n0.775 ... wide", "ROC AUC  0.775 and wide")
    with pytest.raises(AssertionError):
        assert_output_contains(quoted, "ROC AUC  0.775 and wide")


def test_readme_links_every_documentation_page():
    table = README.read_text("utf-8").partition("\n## Documentation\n")[2]
    linked = re.findall(r"\]\((docs/[^)#]+\.md)", table)
    assert sorted(linked) == [f"docs/{page.name}" for page in PAGES[1:]]


def test_api_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert sorted(re.findall(r"^\.\. auto\w+:: (\w+)", reference, re.M)) == sorted(truefold.__all__)
