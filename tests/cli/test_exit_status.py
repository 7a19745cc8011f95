"""Status 1 means a finding. A failure of the command or of its output has status 2, and no traceback."""

import os
import subprocess
import sys

import pytest

from truefold.cli import main

COMMAND = [sys.executable, "-m", "truefold", "explain", "target-leak"]


@pytest.mark.parametrize("error", [KeyError("name"), SystemExit(1), OSError(5, "Input/output error")])
def test_unexpected_exception_prints_one_line_error(monkeypatch, capsys, error):
    def raise_error(options):
        raise error

    monkeypatch.setattr("truefold.cli.commands.explain.run_command", raise_error)
    assert main(COMMAND[3:]) == 2
    message = capsys.readouterr().err
    assert message.startswith("truefold: ")
    assert message.count("\n") == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_reported():
    with open("/dev/full", "w") as full:
        process = subprocess.run(COMMAND, stdout=full, stderr=subprocess.PIPE, text=True)
        assert subprocess.run(COMMAND, stdout=full, stderr=full).returncode == 2
    assert process.returncode == 2
    assert process.stderr == "truefold: Input or output failed: No space left on device.\n"


@pytest.mark.skipif(os.name != "posix", reason="needs EPIPE")
def test_broken_pipe_exits_with_status_2_and_empty_stderr():
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = subprocess.run(COMMAND, stdout=write_end, stderr=subprocess.PIPE, text=True)
    os.close(write_end)
    assert (process.returncode, process.stderr) == (2, "")
