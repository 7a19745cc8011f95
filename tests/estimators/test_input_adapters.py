"""String columns are converted to the input type that the estimator requires."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from xgboost import XGBRegressor

from truefold import InputError, contrast, evaluate

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"town": RNG.choice(["old Ayr", "old Bath", "new Cork"], 150), "size": RNG.random(150)})
Y = TABLE["town"].str.len() + TABLE["size"]
OPTIONS = {"cv": KFold(3), "metric": "r2", "checks": False, "n_jobs": 1}


@pytest.mark.parametrize(
    "model",
    [
        LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1),
        XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1),
        HistGradientBoostingRegressor(max_iter=5),
    ],
    ids=lambda model: type(model).__name__,
)
def test_string_columns_are_converted_to_categorical_for_boosting(model):
    result, typed = evaluate(model, TABLE, Y, **OPTIONS), TABLE.astype({"town": "category"})
    assert result.fold_scores == pytest.approx(cross_val_score(model, typed, Y, cv=KFold(3)))
    rows = TABLE["town"] == "old Bath"  # Encoded on their own, these rows would get other category codes.
    assert result.model.predict(TABLE[rows]) == pytest.approx(model.fit(typed, Y).predict(typed)[rows])


def test_lightgbm_is_silent_unless_verbosity_is_set(capfd):
    for params, is_verbose in (({"verbosity": 1}, True), ({}, False)):
        evaluate(LGBMRegressor(n_estimators=2, **params), TABLE, Y, **OPTIONS)
        assert ("[LightGBM]" in capfd.readouterr().out) == is_verbose


def test_single_column_table_is_passed_to_vectorizer_as_1d_input():
    model, texts = make_pipeline(TfidfVectorizer(), Ridge()), TABLE[["town"]]
    result = evaluate(model, texts, Y, **OPTIONS)
    assert result.fold_scores == pytest.approx(cross_val_score(model, TABLE["town"], Y, cv=KFold(3)))
    assert len(result.model.predict(texts)) == len(texts)
    assert "fit-before-split" in [row.mistake for row in contrast(model, texts, Y, **OPTIONS).rows]
    with pytest.raises(InputError, match="ColumnTransformer"):
        evaluate(model, TABLE, Y, **OPTIONS)
