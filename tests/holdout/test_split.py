"""How `split` assigns rows, and its findings, notes and input validation."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_data import get_finding_codes

import truefold
from truefold.cli import main


def make_patients(size=200, seed=0, fractions=(0.7, 0.3)):
    rng = np.random.default_rng(seed)
    labels = np.repeat(
        list("abcd")[: len(fractions)], np.diff(np.round(np.cumsum([0, *fractions]) * size)).astype(int)
    )
    return pd.DataFrame({"x": rng.permutation(size) + 0.5, "z": rng.normal(size=size), "y": labels})


def split_and_read_partitions(table, directory, **options):
    """Split `table` and return each partition as read back, with the test labels restored."""
    result = truefold.split(table, directory, target="y", **options)
    partitions = {name: pd.read_parquet(file).reset_index(drop=True) for name, file in result.files.items()}
    assert "y" not in partitions["test"]
    labels = pd.read_csv(truefold.unseal(directory), skip_blank_lines=False, dtype=str)
    partitions["test"]["y"] = labels["y"].astype(table["y"].dtype)
    assert result.rows == {name: len(partition) for name, partition in partitions.items()}
    combined, columns = pd.concat(partitions.values()), list(table.columns)
    pd.testing.assert_frame_equal(
        *(frame[columns].sort_values(columns, ignore_index=True) for frame in (combined, table))
    )
    return partitions


def is_disjoint(partitions, column):
    return (
        sum(partition[column].nunique() for partition in partitions.values())
        == pd.concat(partitions.values())[column].nunique()
    )


SEEDS = st.integers(0, 2**31)
SIZES = st.sampled_from([(60, 20, 20), (80, 0, 20), (1, 1, 1), (0.5, 0.1, 0.4)])


@settings(max_examples=15)
@given(st.integers(60, 300), st.sampled_from([(0.5, 0.5), (0.9, 0.1), (0.5, 0.3, 0.2)]), SIZES, SEEDS)
def test_sizes_and_classes_are_balanced(tmp_path_factory, size, fractions, sizes, seed):
    table = make_patients(size, seed, fractions)
    partitions = split_and_read_partitions(table, tmp_path_factory.mktemp("parts"), sizes=sizes, seed=seed)
    expected_fractions = {
        name: weight / sum(sizes)
        for name, weight in zip(("train", "validation", "test"), sizes, strict=True)
        if weight
    }
    assert partitions.keys() == expected_fractions.keys()
    for name, fraction in expected_fractions.items():
        assert abs(len(partitions[name]) - fraction * size) <= 1
        class_counts = partitions[name]["y"].value_counts()
        assert class_counts.sub(fraction * table["y"].value_counts(), fill_value=0).abs().max() < 2


@settings(max_examples=15)
@given(st.integers(12, 60), st.booleans(), st.booleans(), st.booleans(), SEEDS)
def test_groups_and_duplicates_stay_in_one_partition(
    tmp_path_factory, n_groups, grouped, has_missing, numeric, seed
):
    rng = np.random.default_rng(seed)
    table = make_patients(150, seed).assign(who=rng.integers(n_groups, size=150))
    if numeric:
        table["y"] = rng.normal(size=150)
    if has_missing:
        table.loc[rng.choice(150, 15), "y"] = np.nan
    table = pd.concat([table, table.sample(70, replace=True, random_state=seed)], ignore_index=True)
    partitions = split_and_read_partitions(
        table, tmp_path_factory.mktemp("parts"), groups="who" if grouped else None, seed=seed
    )
    assert is_disjoint(partitions, "x")
    assert is_disjoint(partitions, "who") or not grouped


def test_duplicate_row_merges_two_groups(tmp_path):
    table = make_patients(200).assign(who=np.arange(200) // 2)
    table = pd.concat([table, table[::4].assign(who=table["who"] + 1)], ignore_index=True)
    partitions = split_and_read_partitions(table, tmp_path, groups="who")
    assert is_disjoint(partitions, "x") and is_disjoint(partitions, "who")


@settings(max_examples=15)
@given(st.integers(10, 400), st.booleans(), SIZES, SEEDS)
def test_partitions_are_in_chronological_order(tmp_path_factory, n_days, grouped, sizes, seed):
    day = np.random.default_rng(seed).integers(n_days, size=200)
    table = make_patients(200, seed).assign(
        day=np.datetime64("2020-01-01", "us") + day * np.timedelta64(1, "D")
    )
    table["visit"] = day // 2
    roles = {"time": "day", "groups": "visit" if grouped else None}
    partitions = split_and_read_partitions(table, tmp_path_factory.mktemp("parts"), sizes=sizes, **roles)
    ends = [
        end for partition in partitions.values() for end in (partition["day"].min(), partition["day"].max())
    ]
    assert all(last < first for last, first in zip(ends[1::2], ends[2::2], strict=False))
    assert is_disjoint(partitions, "visit") or not grouped
    largest_step = table["visit"].value_counts().max()
    assert abs(len(partitions["test"]) - 200 * sizes[2] / sum(sizes)) <= largest_step


def test_time_overlap_is_reported(tmp_path):
    table = make_patients(200).assign(day=np.arange(200), who=np.arange(200) // 2)
    table.loc[199, "who"] = 0
    assert "time-order" in get_finding_codes(
        truefold.split(table, tmp_path / "a", target="y", groups="who", time="day")
    )


@pytest.mark.parametrize("has_late_groups", [False, True])
def test_panel_is_split_by_time_with_a_finding(tmp_path, has_late_groups):
    table = make_patients(400).sample(frac=1, random_state=0, ignore_index=True)
    table = table.assign(day=table.index // 8, shop=table.index % 8)
    if has_late_groups:  # a group-wise split is then possible, but with two rows per partition
        table.loc[[390, 391, 398, 399], "shop"] = [8, 8, 9, 9]
    panel_split = truefold.split(table, tmp_path / "a", target="y", groups="shop", time="day")
    by_time = truefold.split(table, tmp_path / "b", target="y", time="day")
    tested = pd.read_parquet(panel_split.files["test"])
    assert tested["day"].min() == 40 and len(tested) == 80
    assert "shared-groups" in get_finding_codes(panel_split) and "shared-groups" not in get_finding_codes(
        by_time
    )
    holdout_result, same = (
        truefold.test(result, predictions=["a", "b"] * 40) for result in (panel_split, by_time)
    )
    assert holdout_result.interval == same.interval and "not for new ones" in holdout_result.notes[0]


def test_undeclared_groups_and_dates_are_reported(tmp_path):
    table = make_patients(400).assign(patient_id=np.arange(400) // 5, seen=pd.date_range("2020", periods=400))
    undeclared = truefold.split(table, tmp_path / "a", target="y")
    assert {"shared-groups", "time-order"} <= set(get_finding_codes(undeclared))
    declared = truefold.split(table, tmp_path / "b", target="y", groups="patient_id", time="seen")
    assert not {"shared-groups", "time-order"} & set(get_finding_codes(declared))


def test_seed_determines_the_split(tmp_path):
    first, same, other = (
        split_and_read_partitions(make_patients(), tmp_path / name, seed=seed)["test"]
        for name, seed in zip("abc", (1, 1, 2), strict=True)
    )
    assert first.equals(same) and not first.equals(other)


def test_margin_matches_normal_approximation(tmp_path):
    result = truefold.split(make_patients(1925, fractions=(0.4, 0.3, 0.3)), tmp_path, target="y")
    assert result.rows["test"] == 385
    assert result.margin.size == pytest.approx(0.05, abs=1e-4)
    assert "±0.050" in str(result) and "not encryption" in " ".join(result.notes)
    assert not result.findings


@pytest.mark.parametrize("size, groups", [(100, None), (2000, "who")])
def test_small_test_set_recommends_cross_validation(tmp_path, size, groups):
    table = make_patients(size).assign(who=np.arange(size) % 10)
    (finding,) = truefold.split(table, tmp_path, target="y", groups=groups).findings
    assert finding.code == "small-sample" and "Cross-validate instead" in finding.fix


@pytest.mark.parametrize("sizes, is_noted", [("40,30,30", True), ("49,1,50", True), ("50,25,25", False)])
def test_small_training_set_is_reported_in_notes(tmp_path, sizes, is_noted):
    notes = truefold.split(make_patients(201), tmp_path, target="y", sizes=sizes).notes
    assert any("less than half" in note for note in notes) == is_noted


def test_split_without_target_does_not_seal_labels(tmp_path):
    result = truefold.split(make_patients(), tmp_path)
    assert "y" in pd.read_parquet(result.files["test"])
    with pytest.raises(truefold.InputError, match="without a target"):
        truefold.test(tmp_path, predictions=["a"] * 40)


@pytest.mark.parametrize("out", ["parts", "data.csv", "."])
def test_existing_output_path_is_not_overwritten(tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    make_patients().to_csv("data.csv", index=False)
    truefold.split("data.csv", "parts", target="y")
    before = {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(truefold.InputError, match="never overwrites"):
        truefold.split("data.csv", out, target="y", seed=1)
    assert before == {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")}


def test_working_directory_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(truefold.InputError, match="working directory"):
        truefold.split(make_patients(), ".", target="y")


INVALID_OPTIONS = [
    *(
        ({"sizes": sizes}, "60,20,20")
        for sizes in ("60", "1,2,3,4", "0,5,5", "5,5,0", "9,-1,2", "a,b,c", "nan,1,1", 3)
    ),
    ({"sizes": "998,1,1"}, "too few rows"),
    ({"sizes": "99,0,0.5"}, "1 usable row"),
    ({"target": "w"}, "no column 'w'"),
    ({"target": [0, 1]}, "names of its columns"),
    ({"groups": "y"}, "both"),
    ({"seed": -1}, "seed"),
    ({"data": np.zeros((9, 2))}, "file or a table"),
    ({"data": "absent.csv"}, "no such file"),
    ({"data": make_patients()[:0]}, "no rows"),
    ({"data": make_patients().assign(x=[1, "a"] * 100)}, "column x"),
    ({"data": make_patients().set_axis(["x", "x", "y"], axis=1)}, "'x'"),
    ({"data": make_patients().assign(day=[1, 2] * 100), "time": "day"}, "distinct times"),
    ({"data": make_patients().assign(who=[1, 2] * 100), "groups": "who"}, "2 groups"),
    ({"data": make_patients().assign(who=[1, None] * 100), "groups": "who"}, "is missing"),
]


@pytest.mark.parametrize("options, message", INVALID_OPTIONS)
def test_invalid_input_raises_input_error_and_writes_no_files(tmp_path, options, message):
    with pytest.raises(truefold.InputError, match=message):
        truefold.split(**{"data": make_patients(), "out": tmp_path / "parts", "target": "y"} | options)
    assert not list(tmp_path.iterdir())


def test_split_command_writes_partitions_and_does_not_overwrite(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_patients().to_csv("data.csv", index=False)
    command = ["split", "data.csv", "--target", "y", "--out", "new/parts", "--sizes", "75,0,25", "--json"]
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == {"train": 150, "test": 50}
    assert {path.name for path in tmp_path.glob("new/parts/*.csv")} == {"train.csv", "test.csv"}
    assert main(command) == 2
    assert not capsys.readouterr().out
