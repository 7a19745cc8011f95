"""`drop` works on any input, and with a pipeline that selects the column by name."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import truefold


@pytest.fixture
def leaky_data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 2)), columns=["a", "b"])
    y = (table.a + rng.normal(size=120)).to_numpy()
    return table.assign(leak=12 * y), y


def test_dropped_column_is_masked_when_pipeline_selects_it_by_name(leaky_data):
    table, y = leaky_data
    pipeline = make_pipeline(make_column_transformer((StandardScaler(), ["a", "b", "leak"])), Ridge())
    result = truefold.evaluate(pipeline, table, y, drop=["leak"])
    clean = truefold.evaluate(make_pipeline(StandardScaler(), Ridge()), table[["a", "b"]], y, checks=False)
    assert result.fold_scores == pytest.approx(clean.fold_scores)
    assert result.remedied is None
    assert result.model.predict(table[["a", "b"]]) == pytest.approx(clean.model.predict(table[["a", "b"]]))


def test_array_columns_are_dropped_by_index(leaky_data):
    X, y = leaky_data[0].to_numpy(), leaky_data[1]
    dropped = truefold.evaluate(Ridge(), X, y, drop=[2], checks=False)
    assert dropped.fold_scores == pytest.approx(
        truefold.evaluate(Ridge(), X[:, :2], y, checks=False).fold_scores
    )
