"""Saved models of format 1 predict as they did when they were written.

Each sample is named after the class or function of truefold that it holds. Commit b3a7df8 wrote all but
the weighted steps and `MissingLabelCheck`, which are newer.
"""

import inspect
import json
from pathlib import Path

import pandas as pd
import pytest

from truefold import steps
from truefold.cli import main

SAMPLES = Path(__file__).parents[1] / "samples" / "models-format1"
EXPECTED_PREDICTIONS = json.loads((SAMPLES / "predictions.json").read_text())


@pytest.mark.parametrize("name", EXPECTED_PREDICTIONS)
def test_saved_model_reproduces_stored_predictions(name, tmp_path):
    model_path, output_path = SAMPLES / f"{name}.model", tmp_path / "predictions.csv"
    assert name.encode() in model_path.read_bytes()
    assert main(["predict", str(model_path), str(SAMPLES / "table.csv"), "--out", str(output_path)]) == 0
    assert pd.read_csv(output_path).iloc[:5, -1].tolist() == pytest.approx(
        EXPECTED_PREDICTIONS[name], abs=1e-7
    )


def test_every_public_step_has_a_saved_model_sample():
    members = inspect.getmembers(steps, lambda member: getattr(member, "__module__", None) == steps.__name__)
    assert {name for name, _ in members if not name.startswith("_")} <= set(EXPECTED_PREDICTIONS)
