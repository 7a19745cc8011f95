"""`test` reports a model that was trained on the sealed rows, without false positives."""

import json

import numpy as np
import pandas as pd
import pytest
from leaky_tables import make_clean_table
from sklearn.naive_bayes import GaussianNB

import truefold
from truefold.cli import main


def list_overlap_messages(split_result, table, **options):
    result = truefold.evaluate(GaussianNB(), table, "y", cv=2, checks=False, n_jobs=1)
    holdout_result = truefold.test(split_result, result, **options)
    return [finding.message for finding in holdout_result.findings if finding.code == "train-test-overlap"]


def make_random_table(size, values, seed=0):
    cells = np.random.default_rng(seed).integers(values, size=(size, 4))
    return pd.DataFrame(cells, columns=list("abcy")).assign(y=cells[:, 3] % 2)


@pytest.mark.parametrize(("source", "status"), [("data.csv", 1), ("parts/train.csv", 0)])
def test_train_test_overlap_is_detected_for_saved_model(source, status, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_clean_table(200).assign(day=pd.date_range("2020", periods=200)).to_csv("data.csv", index=False)
    truefold.split("data.csv", "parts", target="churned")
    fast_options = "--target churned --model knn --no-checks --cv 2 --jobs 1"
    assert main(f"evaluate {source} {fast_options} --save-model model".split()) == 0
    capsys.readouterr()
    assert main(["test", "parts", "--model", "model", "--json"]) == status
    codes = [finding["code"] for finding in json.loads(capsys.readouterr().out)["findings"]]
    assert codes.count("train-test-overlap") == status


def test_overlap_fraction_is_reported(tmp_path):
    table = make_random_table(6000, 10_000)
    split_result = truefold.split(table, tmp_path / "parts", target="y")
    (message,) = list_overlap_messages(split_result, table[::2])
    assert int(message.partition("about ")[2][:2]) == pytest.approx(50, abs=10)
    both = pd.concat([pd.read_parquet(split_result.files[name]) for name in ("train", "validation")])
    assert not list_overlap_messages(split_result, both)
    assert (
        "all of the rows of the validation set"
        in list_overlap_messages(split_result, both, validation=True)[0]
    )


@pytest.mark.parametrize("values", [3, 10, 20, 50])
def test_chance_duplicates_are_not_reported(values, tmp_path):
    split_result = truefold.split(make_random_table(1000, values), tmp_path / "parts", target="y")
    assert not list_overlap_messages(split_result, make_random_table(20_000, values, seed=1))


def test_recurring_groups_are_not_reported(tmp_path):
    shops = make_random_table(100, 10_000)
    sales = np.random.default_rng(0).normal(size=500)
    table = pd.concat([shops.assign(year=year) for year in range(5)], ignore_index=True).assign(y=sales)
    split_result = truefold.split(table, tmp_path / "parts", target="y", time="year")
    train = pd.read_parquet(split_result.files["train"]).drop(columns="year")
    result = truefold.evaluate("linear", train, "y", cv=2, checks=False, n_jobs=1)
    assert not truefold.test(split_result, result).findings
