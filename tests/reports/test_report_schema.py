"""The TypedDicts of `reports.schema` declare the pinned JSON keys, and every view has a renderer."""

import json
from pathlib import Path
from typing import get_args

import pytest

from truefold.reports import schema, terminal

PINNED_KEYS = json.loads((Path(__file__).parents[1] / "samples" / "json_keys.json").read_text())
RESULT_TYPES = {
    "evaluate": schema.EvaluationData,
    "compare": schema.ComparisonData,
    "contrast": schema.ContrastData,
    "audit": schema.AuditData,
    "audit of files": schema.FileAuditData,
    "split": schema.SplitData,
    "test": schema.HoldoutTestData,
    "check": schema.CheckData,
    "trace": schema.TraceData,
    "FeatureCheck": schema.FeatureCheckData,
}


@pytest.mark.parametrize("name", RESULT_TYPES)
def test_schema_declares_the_pinned_keys(name):
    expected = {key for key in PINNED_KEYS[name].split() if "." not in key}
    assert set(RESULT_TYPES[name].__annotations__) == expected


def test_every_view_has_a_terminal_renderer():
    assert set(terminal.RENDERERS) == set(get_args(schema.View))
