"""Audits of files: directory layouts, invalid files, duplicates and reports."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.io import wavfile
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import truefold
from truefold.audits.files.duplicates import find_connected_components
from truefold.cli import main


@pytest.fixture(autouse=True)
def change_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_cli(capfd):
    return lambda line: (main(shlex.split(line)), *capfd.readouterr())


def write_files(*paths, content=None):
    """Write `content` to each path, or by default distinct contents of equal size."""
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(path).ljust(99) if content is None else content)


def write_image(path, seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    image = Image.fromarray(coarse).resize((96, 96), Image.Resampling.BICUBIC)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return image


def map_partitions_and_labels(result):
    return {file["path"]: (file["part"], file["label"]) for file in result.files}


LAYOUTS = {
    "classes": {"d/cat/1.x": (None, "cat"), "d/dog/1.x": (None, "dog")},
    "nested": {"d/z/cat/a/1.x": (None, "cat"), "d/z/cat/b/1.x": (None, "cat"), "d/z/dog/1.x": (None, "dog")},
    "flat": {"d/1.x": (None, None), "d/2.x": (None, None)},
    "split": {"d/Train/a/1.x": ("train", "a"), "d/val/a/1.x": ("validation", "a"),
              "d/test/1.x": ("test", None)},
    "split last": {"d/a/train/1.x": ("train", "a"), "d/b/train/1.x": ("train", "b"),
                   "d/a/test/1.x": ("test", "a")},
    "twice": {"d/seg_train/seg_train/a/1.x": ("train", "a"), "d/seg_test/seg_test/b/1.x": ("test", "b")},
    "no classes": {"d/images/train/1.x": ("train", None), "d/images/val/1.x": ("validation", None)},
    "vehicles": {"d/train/1.x": (None, "train"), "d/bus/1.x": (None, "bus")},
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_partitions_and_labels_are_inferred_from_directory_layout(layout):
    write_files(*layout)
    result = truefold.audit("d")
    assert map_partitions_and_labels(result) == layout
    assert not result.findings


@pytest.mark.parametrize("cell", ["{}.x", "{}", "pics/{}.x", "pics\\{}.x"])
def test_labels_are_read_from_manifest_in_directory(cell):
    write_files("d/pics/a.x", "d/pics/b.x", "d/pics/c.x")
    table = pd.DataFrame({"file": map(cell.format, "abz"), "label": ["cat", "dog", "cat"], "age": [1, 2, 3]})
    table.to_csv("d/labels.csv", index=False)
    result = truefold.audit("d")
    assert map_partitions_and_labels(result) == {
        "d/pics/a.x": (None, "cat"),
        "d/pics/b.x": (None, "dog"),
        "d/pics/c.x": (None, None),
    }
    assert list(result.skipped) == [cell.format("z")]
    assert truefold.audit("d", "age").classes == {"1": 1, "2": 1}


@pytest.mark.parametrize("cell", ["d/train/{}.wav", "train/{}.wav", "{}.wav", "{}"])
def test_manifest_paths_are_resolved_to_files(run_cli, cell):
    for directory, name in ("train", "a"), ("train", "b"), ("test", "a"):
        Path("d", directory).mkdir(parents=True, exist_ok=True)
        wavfile.write(f"d/{directory}/{name}.wav", 100, np.full(9, ord(name), np.int16))
    Path("d/t.csv").write_text(f"id,kind\n{cell.format('a')},u\n{cell.format('b')},v\n")
    status, out, _ = run_cli("audit d/t.csv --target kind --test d/test --json")
    assert status == 1
    assert json.loads(out)["families"] == [["d/train/a.wav", "d/test/a.wav"]]


def test_file_in_train_and_test_manifests_is_reported_as_duplicate():
    write_files("d/a.x", "d/b.x", "d/c.x")
    Path("d/train.csv").write_text("file,label\na.x,u\nb.x,v\n")
    Path("d/test.csv").write_text("file\nb.x\nc.x\n")
    for result in truefold.audit("d"), truefold.audit("d/train.csv", "label", test="d/test.csv"):
        assert [(finding.code, finding.severity, finding.rows) for finding in result.findings] == [
            ("duplicates", "error", ("d/b.x",))
        ]


def test_partitions_and_groups_are_read_from_dataframe_manifest():
    paths = ["a.x", "b.x", "c.x"]
    write_files(*paths)
    table = pd.DataFrame({"f": paths, "y": [0, 1, 0], "set": ["train", "train", "test"], "who": [7, 8, 7]})
    result = truefold.audit(table, "y", groups="who")
    assert map_partitions_and_labels(result) == {
        "a.x": ("train", "0"),
        "b.x": ("train", "1"),
        "c.x": ("test", "0"),
    }
    assert [(finding.code, finding.rows) for finding in result.findings] == [
        ("shared-groups", ("a.x", "c.x"))
    ]
    assert result.to_table().group.tolist() == [0, 1, 0]
    assert truefold.audit(list(map(Path, paths)), [0, 1, 0]).classes == {"0": 2, "1": 1}


def test_a_wide_table_with_a_path_column_is_audited_as_tabular():
    paths = [f"{index}.x" for index in range(40)]
    write_files(*paths)
    table = pd.DataFrame(np.random.default_rng(0).random((40, 5)), columns=[*"abcde"]).assign(
        f=paths, y=[0, 1] * 20
    )
    assert isinstance(truefold.audit(table, "y"), truefold.Audit)
    assert isinstance(truefold.audit(table, "y", paths="f"), truefold.FolderAudit)


def test_invalid_files_are_reported_and_skipped(run_cli):
    non_utf8_path = os.fsdecode(b"d/a/caf\xe9 \x1b[31m.x")
    write_files("d/a/1.x", non_utf8_path, content=b"same")
    write_files(
        "d/a/.DS_Store", "d/b/Thumbs.db", "d/.git/x", "d/b/broken.png", "d/b/broken.wav", "d/b/huge.x"
    )
    write_files("d/a/empty.x", "d/b/empty.x", content=b"")
    os.truncate("d/b/huge.x", 2 * 10**9)
    os.symlink("..", "d/a/loop")
    os.symlink("gone", "d/a/dangling")
    os.symlink("itself", "d/a/itself")
    os.mkfifo("d/a/pipe")
    status, out, err = run_cli("audit d --json --html r.html --groups-out g.csv")
    assert "not UTF-8" in err
    result = json.loads(out)
    assert status == 0
    assert result["families"] == [["d/a/1.x", non_utf8_path]]
    assert sorted(result["ignored"]) == ["d/.git", "d/a/.DS_Store", "d/b/Thumbs.db"]
    assert {Path(path).stem for path in result["skipped"]} == {
        "broken", "huge", "empty", "loop", "dangling", "itself", "pipe"
    }  # fmt: skip
    output = run_cli("audit d")[1]
    assert all(path in output for path in result["skipped"])
    assert "\x1b" not in output + Path("r.html").read_text("utf-8")


def test_identical_annotations_are_not_duplicates():
    write_files("d/train/images/1.x", "d/test/images/2.x")
    write_files("d/train/labels/1.txt", "d/test/labels/2.txt", content=b"0 0.5 0.5 1 1")
    assert not truefold.audit("d").findings


@pytest.mark.parametrize("line", ["audit d", "audit d/train --test d/test", "audit d --test d/test"])
def test_duplicates_across_a_split_are_errors(run_cli, line):
    images = [write_image(f"d/train/{'ab'[index % 2]}/{index}.png", index) for index in range(6)]
    write_image("d/test/a/new.png", 9)
    shutil.copy("d/train/b/1.png", "d/test/a/copy.png")
    ImageOps.mirror(images[2]).save("d/test/a/mirror.png")
    status, out, _ = run_cli(f"{line} --json")
    result = json.loads(out)
    assert status == 1
    assert [(finding["code"], finding["severity"], finding["rows"]) for finding in result["findings"]] == [
        ("duplicates", "error", ["d/train/b/1.png", "d/test/a/copy.png"]),
        ("near-duplicates", "error", ["d/train/a/2.png", "d/test/a/mirror.png"]),
    ]
    assert result["conflicts"] == [["d/train/b/1.png", "d/test/a/copy.png"]]
    assert "different labels" in result["findings"][0]["message"]


def test_files_in_symlinked_directory_are_reported_as_duplicates():
    write_files("d/train/a/1.x", "d/test/b/2.x")
    os.symlink("../train/a", "d/test/a")
    assert truefold.audit("d").findings[0].rows == ("d/train/a/1.x", "d/test/a/1.x")


def test_large_files_are_compared_by_full_content():
    write_files("d/1.x", "d/2.x", content=bytes(200_000) + b"a")
    write_files("d/3.x", content=bytes(200_000) + b"b")
    assert truefold.audit("d").families == (("d/1.x", "d/2.x"),)


def test_unsplit_duplicates_report_the_overlap_of_a_random_split():
    write_files(*(f"d/{index}.x" for index in range(10)))
    for index in range(5):
        write_files(f"d/a{index}.x", f"d/b{index}.x", content=b"%d" % index)
    (finding,) = truefold.audit("d").findings
    assert finding.severity == "warning"
    assert "about 40% of the test files" in finding.message  # 50% are duplicated, times 80% in training


def test_groups_output_is_valid_input_for_split_and_evaluate(run_cli):
    for index in range(40):
        write_files(*(f"d/{'ab'[index % 2]}/{index // 2}_{copy}.x" for copy in "uv"), content=b"%9d" % index)
    before = sorted(Path("d").rglob("*"))
    assert run_cli("audit d --groups-out g.csv")[0] == 0
    assert sorted(Path("d").rglob("*")) == before
    assert run_cli("split g.csv --target label --groups group --out parts")[0] == 0
    contents = [
        {Path(path).read_bytes() for path in pd.read_csv(f"parts/{partition}.csv").path}
        for partition in ("train", "validation", "test")
    ]
    assert sum(map(len, contents)) == len(set.union(*contents)) == 40
    status, out, _ = run_cli(
        "evaluate g.csv --target label --groups group --model linear --cv 3 --no-checks --json"
    )
    assert status == 0
    assert 0 <= json.loads(out)["score"] <= 1


def test_the_html_report_shows_duplicates_and_escapes_names():
    write_image("d/<b>/<img src=x onerror=1>.png", 0)
    write_image("d/a/1.png", 0)
    html = truefold.audit("d").to_html()
    assert html.count('src="data:image/jpeg') == html.count("<img") == 2
    assert "<b>" not in html
    assert "&lt;img src=x" in html


def test_exact_duplicates_are_found_without_the_images_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "truefold.audits.files.images", None)
    write_image("d/1.png", 0)
    write_image("d/2.png", 0)
    result = truefold.audit("d")
    assert result.families == (("d/1.png", "d/2.png"),)
    assert "pip install pillow" in result.unchecked["near-duplicates"]
    assert "d/2.png" in result.to_html()


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("audit empty", "no file to audit"),
        ("audit d --test d/", "both"),
        ("audit d --test gone", "no such file or directory"),
        ("audit d --target kind", "No table in d"),
        ("audit d --time t", "'time'"),
        ("audit d --allow colour", "'colour'"),
        ("audit d --groups-out d/labels.csv", "one of the audited files"),
        ("audit data.csv", "--target"),
        ("audit gone.csv --target label", "No column names files"),
    ],
)
def test_invalid_input_exits_with_one_line_error(run_cli, line, expected_text):
    write_files("d/a.x", "d/b.x")
    os.mkdir("empty")
    Path("d/labels.csv").write_text("file,label\na.x,u\nb.x,v\n")
    Path("gone.csv").write_text("file,label\na.jpg,u\nb.jpg,v\n")
    Path("data.csv").write_text("x,y\n1,2\n3,4\n")
    status, out, err = run_cli(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert expected_text in err


def test_a_clean_directory_imports_neither_pandas_nor_scikit_learn():
    write_files(*(f"d/{label}/{index}.x" for label in "ab" for index in range(20)))
    program = (
        "import sys, truefold.cli; truefold.cli.main(['audit', 'd']); truefold.audit('d');"
        "assert not {'pandas', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), min_size=1))
def test_connected_components_match_scipy(pairs):
    graph = coo_array((np.ones(len(pairs)), np.transpose(pairs)), shape=(20, 20))
    assert (
        pd.factorize(np.array(find_connected_components(20, pairs)))[0].tolist()
        == connected_components(graph, False)[1].tolist()
    )
