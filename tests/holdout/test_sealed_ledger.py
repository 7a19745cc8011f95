"""Ledger integrity under concurrency, killed processes, full disks, corruption, moves and git."""

import errno
import io
import itertools
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
from synthetic_data import get_finding_codes, make_classification_data

import truefold
from truefold.cli import main

SAMPLE = Path(__file__).parents[1] / "samples" / "split-format1"
LEDGER = Path("parts/ledger.jsonl")


@pytest.fixture(autouse=True)
def create_split(tmp_path, monkeypatch):
    """Create a split with one test-set evaluation in a new working directory."""
    monkeypatch.chdir(tmp_path)
    X, y = make_classification_data(300, labels=("no", "yes"))
    X.round(3).assign(y=y).to_csv("data.csv", index=False)
    truefold.split("data.csv", "parts", target="y")
    score_predictions(0)


@pytest.fixture(scope="module")
def processes():
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "truefold.evaluation.run", "truefold.holdout.scoring"])
    return context


def make_predictions(number):
    return ["yes"] * number + ["no"] * (60 - number)


def score_predictions(*numbers, directory="parts"):
    return truefold.test(
        directory, predictions={f"try {number}": make_predictions(number) for number in numbers}
    )


def read_files(directory):
    """Return {name: bytes} for `directory`, excluding lock and hidden files, or None if it is missing."""
    if not Path(directory).exists():
        return None
    kept = (path for path in Path(directory).iterdir() if path.name[0] != "." and path.suffix != ".lock")
    return {path.name: path.read_bytes() for path in kept}


def list_events(directory="parts"):
    lines = Path(directory, LEDGER.name).read_text().splitlines()[1:]
    return [json.loads(line).get("what") or json.loads(line)["event"] for line in lines]


def score_concurrently(numbers, barrier, count_queue):
    for number in numbers:
        barrier.wait(120)
        count_queue.put(score_predictions(number).looks)


def test_concurrent_evaluations_are_all_counted(processes):
    barrier, count_queue = processes.Barrier(4), processes.Queue()
    rounds = [(1 + index, 5 + index, 9 + index, 50) for index in range(4)]  # all workers submit 50
    workers = [
        processes.Process(target=score_concurrently, args=(numbers, barrier, count_queue))
        for numbers in rounds
    ]
    for worker in workers:
        worker.start()
    counts = sorted(count_queue.get(timeout=120) for _ in range(16))
    for worker in workers:
        worker.join()
    assert counts == [*range(2, 14), 14, 14, 14, 14]
    assert sorted(list_events()) == sorted(["split", *(f"try {number}" for number in (*range(13), 50))])


ACTIONS = {
    "split": lambda: truefold.split("data.csv", "copy/new", target="y"),
    "test": lambda: score_predictions(1, 2, directory="copy"),
    "unseal": lambda: truefold.unseal("copy"),
}


def reset_copy():
    shutil.rmtree("copy", ignore_errors=True)
    shutil.copytree("parts", "copy")


def get_state_after(action):
    """Return "old" or "new", the state on disk after `action`. Fail on any other state."""
    old, now = read_files("parts"), read_files("copy/new" if action == "split" else "copy")
    if action == "split":
        if now is None:
            return "old"
        assert now.keys() == old.keys() and all(now[name] == old[name] for name in old if name != LEDGER.name)
        assert score_predictions(0, directory="copy/new").looks == 1
        return "new"
    if now == old:
        assert not any(b"\nyes" in path.read_bytes() for path in Path("copy").glob(".*labels*"))
        return "old"
    assert list_events("copy") == [
        "split",
        "try 0",
        *(["unseal"] if action == "unseal" else ["try 1", "try 2"]),
    ]
    assert score_predictions(0, directory="copy").looks == (1 if action == "unseal" else 3)
    if action == "unseal":
        # Labels are never written before the ledger entry. If only the entry exists, a retry writes them.
        path = Path("copy/test-labels.csv")
        assert len(pd.read_csv(path if path.exists() else truefold.unseal("copy"))) == 60
    return "new"


def run_with_fault(number, inject_fault, action):
    """Run `action` and call `inject_fault` before write `number`. Return whether that write was reached."""
    calls = itertools.count()
    changes = os.mkdir, os.rmdir, os.rename, os.replace, os.fsync

    def profile_call(_frame, event, function):
        if event == "c_call":
            is_file = isinstance(function.__self__, io.BufferedWriter | io.BufferedRandom)
            if (function in changes or (is_file and function.__name__ == "write")) and next(calls) == number:
                inject_fault()

    sys.setprofile(profile_call)
    try:
        ACTIONS[action]()
    finally:
        sys.setprofile(None)
    return next(calls) > number


def raise_disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def kill_process():
    psutil.Process().kill()


@pytest.mark.parametrize("action", ACTIONS)
def test_update_is_atomic_when_disk_is_full(action):
    failure_count = 0
    for number in itertools.count():
        reset_copy()
        try:
            was_reached = run_with_fault(number, raise_disk_full, action)
        except truefold.InputError as error:
            assert os.strerror(errno.ENOSPC) in str(error)
            assert get_state_after(action) == "old" or action == "unseal"
            assert {path.name for path in Path("copy").glob(".*")} == {".gitattributes", ".gitignore"}
            failure_count += 1
        else:
            assert get_state_after(action) == "new"
            if not was_reached:
                break
    assert failure_count >= 3


@pytest.mark.parametrize("action", ACTIONS)
def test_update_is_atomic_when_process_is_killed(processes, action):
    states = []
    for number in itertools.count():
        reset_copy()
        worker = processes.Process(target=run_with_fault, args=(number, kill_process, action))
        worker.start()
        worker.join()
        assert worker.exitcode != 1, "it failed by itself"
        states.append(get_state_after(action))
        if worker.exitcode == 0:
            break
        if states[-1] == "old" and number % 4 == 1:  # no stale lock or temporary file blocks a retry
            ACTIONS[action]()
            assert get_state_after(action) == "new"
    assert states.count("old") >= 3 and states[-1] == "new"


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"split data.{suffix} --target y --out parts/new"
            for suffix in ("csv", "csv.gz", "parquet", "xlsx")
        ),
        "test parts --predictions predicted.csv",
        "unseal parts",
    ],
)
def test_file_size_limit_fails_without_output(capsys, command):
    resource = pytest.importorskip("resource")
    table = pd.read_csv("data.csv")
    table.to_csv("data.csv.gz", index=False)
    table.to_parquet("data.parquet")
    table.to_excel("data.xlsx", index=False)
    pd.DataFrame({"prediction": make_predictions(1)}).to_csv("predicted.csv", index=False)
    before, limits = read_files("parts"), resource.getrlimit(resource.RLIMIT_FSIZE)
    for size_limit in (0, *(4**power for power in range(3, 10))):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
        try:
            status = main(command.split())
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        printed = capsys.readouterr()
        if status == 0:
            break
        assert (status, printed.out) == (2, "") and "Cannot write" in printed.err
        assert read_files("parts") == before and not list(Path("parts").glob(".new*"))
    assert status == 0 and size_limit > 0


DAMAGES = {
    "cut in a line": lambda lines: [*lines[:-1], lines[-1][:40]],
    "cut at a line": lambda lines: lines[:-1],
    "only the header": lambda lines: lines[:1],
    "no header": lambda lines: lines[1:],
    "a line lost": lambda lines: [*lines[:2], lines[3]],
    "a score edited": lambda lines: [line.replace(b'"score": 0.', b'"score": 0.9') for line in lines],
    "a count edited": lambda lines: [line.replace(b'"entries": 3', b'"entries": 2') for line in lines[:-1]],
    "garbled": lambda lines: [*lines[:2], b"\xff\x00\xfe\n", lines[3]],
    "zeroed": lambda lines: [bytes(len(b"".join(lines)))],
    "other JSON": lambda lines: [*lines, b"[]\n"],
    "emptied": lambda lines: [],
    "deleted": lambda lines: None,
    "conflict": lambda lines: [
        *lines[:2],
        b"<<<<<<< HEAD\n",
        lines[2],
        b"=======\n",
        lines[3],
        b">>>>>>> b\n",
    ],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_corrupt_ledger_raises_input_error_and_is_not_reset(damage):
    score_predictions(1)
    lines = DAMAGES[damage](LEDGER.read_bytes().splitlines(keepends=True))
    LEDGER.unlink()
    if lines is not None:
        LEDGER.write_bytes(b"".join(lines))
    before = read_files("parts")
    for number in (0, 2):
        with pytest.raises(truefold.InputError, match=r"The ledger .* never reset automatically"):
            score_predictions(number)
    with pytest.warns(UserWarning, match="not recorded"):
        assert len(pd.read_csv(truefold.unseal("parts", "labels.csv"))) == 60
    assert read_files("parts") == before


@pytest.mark.parametrize("name", ["ledger.jsonl", "sealed.txt", "split.json", "test.csv"])
@pytest.mark.parametrize("damage", ["cut", "deleted", "of another split"])
def test_every_split_file_is_verified(name, damage):
    path = Path("parts", name)
    if damage == "of another split":
        truefold.split("data.csv", "other", target="y", seed=1)
        shutil.copy(Path("other", name), path)
    elif damage == "cut":
        path.write_bytes(path.read_bytes()[:-20])
    else:
        path.unlink()
    with pytest.raises(truefold.InputError, match=name):
        score_predictions(1)


@pytest.mark.parametrize("name, key", [("split.json", '"format"'), ("ledger.jsonl", '"truefold_ledger"')])
def test_newer_format_version_raises_upgrade_error(name, key):
    path = Path("parts", name)
    path.write_text(path.read_text().replace(f"{key}: 1", f"{key}: 2"))
    with pytest.raises(truefold.InputError, match="upgrade"):
        score_predictions(1)


def test_split_directory_is_relocatable(tmp_path):
    Path("data.csv").unlink()
    shutil.move("parts", "déplacé [2]")
    assert score_predictions(1, directory="déplacé [2]").looks == 2
    assert not any(tmp_path.name.encode() in content for content in read_files("déplacé [2]").values())


def run_git(directory, *arguments):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    unconfigured = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(
        ["git", *identity, *arguments], cwd=directory, env=unconfigured, check=True, capture_output=True
    )


def commit_directory(directory):
    run_git(directory, "init")
    run_git(directory, "add", ".")
    run_git(directory, "commit", "-m", "Look")


@pytest.mark.parametrize("has_attributes", [True, False])
def test_git_clone_is_readable_with_lf_or_crlf_line_endings(has_attributes):
    if not has_attributes:
        Path("parts/.gitattributes").unlink()
    commit_directory("parts")
    run_git(".", "clone", "-c", "core.autocrlf=true", "parts", "clone")
    assert (b"\r\n" in Path("clone/test.csv").read_bytes()) != has_attributes
    assert not Path("clone/ledger.lock").exists()
    assert score_predictions(0, 1, directory="clone").looks == 2
    assert truefold.unseal("clone").read_bytes() == truefold.unseal("parts").read_bytes()


def test_git_merge_sums_evaluation_counts():
    commit_directory("parts")
    run_git(".", "clone", "parts", "clone")
    score_predictions(1, 2)
    score_predictions(3, 2, 4, directory="clone")
    commit_directory("parts")
    commit_directory("clone")
    run_git("clone", "pull", "--no-rebase", "--no-edit")
    assert score_predictions(0, directory="clone").looks == 5
    assert score_predictions(5, directory="clone").looks == 6
    assert Path("clone", LEDGER.name).read_text().count("truefold_ledger") == 1


def test_format_version_1_is_backward_compatible():
    """Check that the format 1 split in `SAMPLE` is readable. Do not regenerate that sample."""
    shutil.copytree(SAMPLE, "sample")
    test, valid = pd.read_csv("sample/test.csv"), pd.read_csv("sample/validation.csv")
    y_true = test["dose"].gt(5).map({True: "yes", False: "no"})
    first = pd.DataFrame({"prediction": "yes", "proba_yes": test["dose"] / 10})
    known = truefold.test("sample", predictions=first)
    assert (known.looks, known.score, known.results["predictions"].is_new) == (2, 1, False)
    assert truefold.test("sample", predictions=["no"] * len(test)).looks == 2
    assert truefold.test("sample", predictions=valid["cured"], validation=True).score == 1
    new = truefold.test("sample", predictions=y_true)
    assert (new.looks, new.score, new.first_look["what"]) == (3, 1, "by dose")
    assert "test-reuse" in get_finding_codes(new)
    assert pd.read_csv(truefold.unseal("sample"))["cured"].equals(y_true)

    class Threshold:
        def predict(self, table):
            assert table["clinic"].str.startswith("0").all() and table["day"].dtype.kind == "M"
            return table["dose"].gt(5).map({True: "yes", False: "no"})

    after = truefold.test("sample", Threshold())
    assert (after.looks, after.findings[0].severity) == (3, "error")
