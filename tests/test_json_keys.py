"""The JSON keys of every result and command, at any depth, are those of samples/json_keys.json."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from xgboost import XGBClassifier

import truefold
from truefold.cli import main

EXPECTED_PATH = Path(__file__).parent / "samples" / "json_keys.json"
STUDY_OPTIONS = "--target y --cv 3 --jobs 1"
COMMANDS = {
    "evaluate": f"evaluate leaky.csv {STUDY_OPTIONS} --model linear",
    "compare": f"compare clean.csv {STUDY_OPTIONS} --model linear --model knn --no-checks",
    "contrast": f"contrast clean.csv {STUDY_OPTIONS} --model linear --no-checks",
    "audit": "audit leaky.csv --target y",
    "audit of files": "audit files",
    "split": "split clean.csv --target y --out new_parts",
    "test": "test parts --model clean.model --predictions constant.csv --metric accuracy",
    "unseal": "unseal parts",
    "predict": "predict clean.model clean.csv --out predictions.csv",
    "check": "check .",
    "trace": "trace leaky.py",
    "explain": "explain target-leak",
}
LEAKY_SCRIPT = """
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

table = pd.read_csv("clean.csv")
X = StandardScaler().fit_transform(table[["a", "b"]])
X_train, X_test, y_train, y_test = train_test_split(X, table["y"], random_state=0)
print(LogisticRegression().fit(X_train, y_train).score(X_test, y_test))
"""
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(200, 2)), columns=["a", "b"])
TABLE["y"] = (TABLE["a"] + RNG.normal(size=200) > 0).astype(int)
OPTIONS = {"cv": 3, "checks": False, "n_jobs": 1}


def add_future_feature(table):
    return table.assign(next_a=table["a"].shift(-1))


RESULTS = {
    "Result": lambda: truefold.evaluate(
        XGBClassifier(n_estimators=5, early_stopping_rounds=2), TABLE, "y", **OPTIONS
    ).to_dict(),
    "Result.report_data": lambda: truefold.evaluate("linear", TABLE, "y", **OPTIONS).report_data(),
    "Result.report_data along time": lambda: truefold.evaluate(
        "linear", TABLE, "a", time=np.arange(200), **OPTIONS
    ).report_data(),
    "FeatureCheck": lambda: truefold.check_features(
        add_future_feature, TABLE.assign(day=np.arange(200)), time="day"
    ).to_dict(),
    "Criteria": lambda: vars(truefold.information_criteria(LinearRegression(), TABLE, "a")),
}


def list_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    nested_paths = (path for key, item in value.items() for path in list_key_paths(item, f"{prefix}{key}."))
    return {*(f"{prefix}{key}" for key in value), *nested_paths}


def assert_keys_match_snapshot(name, data):
    assert sorted(list_key_paths(data)) == json.loads(EXPECTED_PATH.read_text())[name].split()


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    TABLE.to_csv(directory / "clean.csv", index=False)
    TABLE.assign(refund=TABLE["y"] * 20).to_csv(directory / "leaky.csv", index=False)
    (directory / "leaky.py").write_text(LEAKY_SCRIPT)
    (directory / "broken.py").write_text("def (")
    for part in ("train", "test"):
        for label in ("cat", "dog"):
            (directory / "files" / part / label).mkdir(parents=True)
            for index in range(3):
                (directory / "files" / part / label / f"{index}.txt").write_text(f"{label} {index}")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        truefold.split("clean.csv", "parts", target="y")
        pd.read_csv("parts/test.csv").assign(prediction=1)["prediction"].to_csv("constant.csv", index=False)
        main(f"evaluate parts/train.csv {STUDY_OPTIONS} --no-checks --save-model clean.model".split())
    return directory


@pytest.mark.parametrize("name", COMMANDS)
def test_command_json_keys_match_snapshot(name, input_directory, monkeypatch, capsys):
    monkeypatch.chdir(input_directory)
    capsys.readouterr()
    main([*COMMANDS[name].split(), "--json"])
    assert_keys_match_snapshot(name, json.loads(capsys.readouterr().out))


@pytest.mark.parametrize("name", RESULTS)
def test_result_json_keys_match_snapshot(name):
    assert_keys_match_snapshot(name, RESULTS[name]())
