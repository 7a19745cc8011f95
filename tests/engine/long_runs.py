"""A model that logs each fit to a directory and can kill its process, with data and assertions."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge

_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(60, 4))
Y = X @ [2, -1, 0.5, 0] + _RNG.normal(size=60)
GRID = {"alpha": [0.1, 3, 30]}
FIT_COUNT = 3 * (3 + 3)  # 3 candidates x (3 distinct inner + 3 outer training sets).
FAST_OPTIONS = {"cv": 3, "checks": False}


class LoggedRidge(RegressorMixin, BaseEstimator):
    """Ridge regressor that logs each fit to `directory`, and crashes or sleeps on a trigger file there.

    Triggers are files so that injecting a fault does not change the estimator's parameters.
    """

    def __init__(self, directory=None, alpha=1.0):
        self.directory, self.alpha = directory, alpha

    def fit(self, X, y):
        directory = Path(self.directory)
        if (directory / f"always {self.alpha} {len(X)}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        for trigger in directory.glob(f"* after {len(read_fit_pids(directory))}"):
            try:
                trigger.unlink()  # Only one process acts on a trigger.
            except FileNotFoundError:
                break
            if trigger.name.startswith("die"):
                os.kill(os.getpid(), signal.SIGKILL)
            (directory / "waiting").write_text(str(os.getpid()))
            time.sleep(60)
        self.ridge_ = Ridge(self.alpha).fit(X, y)
        with (directory / "fits").open("a") as log:
            print(os.getpid(), file=log)
        return self

    def predict(self, X):
        return self.ridge_.predict(X)


def read_fit_pids(directory):
    """Return the process id of each logged fit."""
    log = Path(directory, "fits")
    return [int(pid) for pid in log.read_text().split()] if log.exists() else []


def pop_fit_count(directory):
    """Return the number of logged fits, and clear the log."""
    count = len(read_fit_pids(directory))
    Path(directory, "fits").unlink(missing_ok=True)
    return count


class TrackedString(str):
    """Path of a log file to which each process appends its process id when it unpickles this string."""

    def __reduce__(self):
        return _log_unpickling, (str(self),)


def _log_unpickling(path):
    with open(path, "a") as log:
        print(os.getpid(), file=log)
    return TrackedString(path)


def make_leaky_table(tracked_string):
    """Return a table with target leakage and a text column that contains `tracked_string`."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(240, 3)), columns=["a", "b", "c"])
    table["y"] = (table["a"] + rng.normal(size=240) > 0).astype(int)
    table["leak"] = table["y"] + rng.normal(size=240) / 100
    table["town"] = pd.Series(rng.choice(["Ayr", "Bath", "Cork"], 240).tolist(), dtype=object)
    table.loc[0, "town"] = tracked_string
    return table


def assert_same_result(result, expected):
    assert result.to_dict() == expected.to_dict()
    pd.testing.assert_frame_equal(result.predictions, expected.predictions, check_exact=True)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
