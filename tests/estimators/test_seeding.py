"""Unseeded sub-estimators are assigned distinct, reproducible seeds."""

import pytest
from sklearn.datasets import make_regression
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.random_projection import GaussianRandomProjection
from sklearn.tree import ExtraTreeRegressor

import truefold

X, Y = make_regression(90, 5, noise=10, random_state=1)
CV = KFold(3, shuffle=True, random_state=0)


def evaluate(model, **options):
    return truefold.evaluate(model, X, Y, cv=CV, metric="r2", checks=False, n_jobs=1, **options)


@pytest.mark.parametrize("last_seed", [None, 7])
def test_ensemble_members_have_distinct_seeds(last_seed):
    seeds = [None, None, None, last_seed]
    model = VotingRegressor([(f"tree{i}", ExtraTreeRegressor(random_state=s)) for i, s in enumerate(seeds)])
    result = evaluate(model, seed=7)
    assert len({tree.random_state for tree in result.model.estimators_}) == 4
    assert result.fold_scores == pytest.approx(cross_val_score(result.model, X, Y, cv=CV))
    assert evaluate(model, seed=7).fold_scores == result.fold_scores
    assert model.estimators[0][1].random_state is None


def test_random_state_of_single_estimator_equals_seed():
    expected = cross_val_score(ExtraTreeRegressor(random_state=5), X, Y, cv=CV)
    assert evaluate(ExtraTreeRegressor(), seed=5).fold_scores == pytest.approx(expected)


def test_step_seed_is_constant_across_candidates():
    model = Pipeline([("project", GaussianRandomProjection(3)), ("tree", ExtraTreeRegressor())])
    projected = evaluate(model, seed=5).model
    unprojected = evaluate(model, seed=5, search={"project": ["passthrough"]}).model
    assert projected[0].random_state == 5
    assert projected[1].random_state == unprojected[1].random_state != 5


def test_an_unseeded_splitter_is_seeded():
    model = RidgeCV(cv=ShuffleSplit(2))
    assert evaluate(model).model.best_score_ == evaluate(model).model.best_score_
    assert model.cv.random_state is None
