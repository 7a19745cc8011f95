"""File metadata that predicts the label is reported, and the patterns of ordinary datasets are not."""

import os
import wave
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import wavfile

import truefold

FILE_COUNT = 120
DAY = 86_400


@pytest.fixture(autouse=True)
def change_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_random_bytes(path, rng, size=None):
    path.write_bytes(rng.bytes(size or rng.integers(500, 900)))


def write_wav(path, rng, frames=None, rate=2_000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(rng.bytes(2 * (frames or rng.integers(800, 1_200))))


def write_image(path, rng, side=40, detail=6, **save_options):
    coarse = Image.fromarray(rng.integers(0, 256, (detail, detail, 3), np.uint8))
    coarse.resize((side, side), Image.Resampling.BICUBIC).save(path, **save_options)


def write_dated_file(path, rng, day):
    write_random_bytes(path, rng)
    os.utime(path, (0, 1.6e9 + DAY * (day + 40 * rng.random())))


def make_dataset(make_name, write_file, sizes=(FILE_COUNT // 2, FILE_COUNT // 2)):
    """Write one directory for each class, in class order, and return their parent directory."""
    rng = np.random.default_rng(0)
    for class_index, size in enumerate(sizes):
        label = ("cats", "dogs", "eels", "foxes", "gnus", "hens")[class_index]
        Path("d", label).mkdir(parents=True)
        for index in range(size):
            write_file(Path("d", label, make_name(class_index, index, rng)), rng, class_index)
    return "d"


def make_filename_factory(suffix):
    return lambda class_index, index, rng: f"{index}.{suffix}"


def write_default_file(path, rng, class_index):
    write_random_bytes(path, rng)


INJECTED_ARTIFACTS = {
    "size": (
        "warning",
        make_filename_factory("x"),
        lambda path, rng, k: write_random_bytes(path, rng, rng.integers(500, 900) + 250 * k),
    ),
    "width": ("error", make_filename_factory("png"), lambda path, rng, k: write_image(path, rng, 40 + 8 * k)),
    "compression": (
        "error",
        make_filename_factory("jpg"),
        lambda path, rng, k: write_image(path, rng, quality=70 + 20 * k),
    ),
    "duration": (
        "error",
        make_filename_factory("wav"),
        lambda path, rng, k: write_wav(path, rng, rng.integers(800, 900) + 99 * k),
    ),
    "rate": (
        "error",
        make_filename_factory("wav"),
        lambda path, rng, k: write_wav(path, rng, 1_000 + 1_000 * k, 1_000 + 1_000 * k),
    ),
    "date": ("warning", make_filename_factory("x"), lambda path, rng, k: write_dated_file(path, rng, 30 * k)),
    "name": ("warning", lambda k, n, rng: f"{('IMG', 'DSC')[k]}_{n}.x", write_default_file),
    "order": ("warning", lambda k, n, rng: f"{5_000 * k + 7 * n}.x", write_default_file),
}
CLEAN_DATASETS = {
    "names carry the class": (lambda k, n, rng: f"{('cat', 'dog')[k]}.{n}.x", write_default_file),
    "renamed class by class": (lambda k, n, rng: f"{('cat', 'dog')[k]}_{100 * k + n}.x", write_default_file),
    "hashes": (lambda k, n, rng: f"{rng.bytes(8).hex()}.x", write_default_file),
    "dates at random": (make_filename_factory("x"), lambda path, rng, k: write_dated_file(path, rng, 0)),
    "sounds": (make_filename_factory("wav"), lambda path, rng, k: write_wav(path, rng)),
    "detail": (
        make_filename_factory("jpg"),
        lambda path, rng, k: write_image(path, rng, detail=rng.integers(5, 12) + k),
    ),
}


@pytest.mark.parametrize("column", INJECTED_ARTIFACTS)
def test_an_injected_artifact_is_reported_with_its_impact(column):
    severity, make_name, write_file = INJECTED_ARTIFACTS[column]
    (finding,) = truefold.audit(make_dataset(make_name, write_file)).findings
    assert (finding.code, finding.severity, finding.columns[0]) == ("file-artefact", severity, column)
    assert finding.impact.before > 0.8
    assert finding.impact.after == 0.5
    assert all(map(os.path.isfile, finding.rows))


@pytest.mark.parametrize("sizes", [(60, 60), (20, 100)])
@pytest.mark.parametrize("case", CLEAN_DATASETS)
def test_a_clean_directory_has_no_findings(case, sizes):
    result = truefold.audit(make_dataset(*CLEAN_DATASETS[case], sizes))
    assert not result.findings
    assert "file-artefact" in result.sound


def test_one_outlier_class_among_many_is_reported():
    directory = make_dataset(
        make_filename_factory("wav"),
        lambda path, rng, k: write_wav(path, rng, 2_000 if k == 3 else None),
        [20] * 6,
    )
    (finding,) = truefold.audit(directory).findings
    assert "the class 'foxes'" in finding.message
    assert not truefold.audit(directory, allow=["duration"]).findings


def test_duration_is_read_from_floating_point_wav():
    def write_float_wav(path, rng, class_index):
        wavfile.write(path, 1_000, rng.random(500 + 1_000 * class_index, np.float32))

    (finding,) = truefold.audit(make_dataset(make_filename_factory("wav"), write_float_wav)).findings
    assert "'cats' 0.5 s; 'dogs' 1.5 s" in finding.message


@pytest.mark.parametrize(
    ("run_length", "severities"), [(0, []), (12, ["warning"]), (FILE_COUNT // 2, ["note"])]
)
def test_severity_depends_on_label_run_length(run_length, severities):
    rng = np.random.default_rng(0)
    paths = [Path(f"{rng.bytes(8).hex()}.x") for _ in range(FILE_COUNT)]
    for path in paths:
        write_random_bytes(path, rng)
    labels = np.arange(FILE_COUNT) // run_length % 2 if run_length else rng.integers(0, 2, FILE_COUNT)
    result = truefold.audit(pd.DataFrame({"path": paths, "y": labels}), "y")
    assert [finding.severity for finding in result.findings] == severities


@pytest.mark.parametrize(("growth", "columns"), [(0, []), (30, [("size",)])])
def test_a_numeric_target_is_split_at_its_median(growth, columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "path": [f"{index}.x" for index in range(FILE_COUNT)],
            "age": rng.uniform(1, 80, FILE_COUNT).round(1),
        }
    )
    for path, age in table.to_numpy():
        write_random_bytes(Path(path), rng, int(rng.integers(500, 900) + growth * age))
    assert [finding.columns for finding in truefold.audit(table, "age").findings] == columns
