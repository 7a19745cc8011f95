"""AIC and BIC, against statsmodels and the trace formula."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import BaggingRegressor, RandomForestRegressor
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler, TargetEncoder

import truefold
from truefold import InputError, information_criteria

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 5))
Y = 1 + X[:, 1] - X[:, 3] + RNG.normal(size=150)
CLASSES = np.digitize(Y, [0, 2])
FOLDS = KFold(3, shuffle=True, random_state=0)


def make_unpenalized_logistic(**options):
    return LogisticRegression(C=np.inf, tol=1e-10, max_iter=1_000, **options)


def assert_aic_and_bic_equal(actual, expected):
    assert (actual.aic, actual.bic) == pytest.approx((expected.aic, expected.bic), rel=1e-6)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_matrix])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("statsmodels_class", "y"), [(sm.OLS, Y), (sm.Logit, CLASSES > 0), (sm.MNLogit, CLASSES)]
)
def test_aic_and_bic_match_statsmodels(statsmodels_class, y, intercept, container):
    model = (LinearRegression if statsmodels_class is sm.OLS else make_unpenalized_logistic)(
        fit_intercept=intercept
    )
    expected = statsmodels_class(y, sm.add_constant(X) if intercept else X).fit(disp=0)
    actual = information_criteria(model, container(X), y)
    if statsmodels_class is sm.MNLogit and not intercept:  # statsmodels assumes an intercept
        assert (actual.log_likelihood, actual.parameters) == pytest.approx(
            (expected.llf, expected.params.size)
        )
    else:
        assert_aic_and_bic_equal(actual, expected)


@pytest.mark.parametrize("is_classification", [False, True])
def test_redundant_columns_of_a_pipeline_are_not_counted(is_classification):
    table = pd.DataFrame({"x": X[:, 1], "kind": np.array(list("abc"))[np.arange(150) % 3]})
    curve = make_pipeline(PolynomialFeatures(2), StandardScaler())
    prepare = make_column_transformer((curve, ["x"]), (OneHotEncoder(), ["kind"]))
    design = np.column_stack([table["x"], table["x"] ** 2, pd.get_dummies(table["kind"], dtype=float)])
    model = make_pipeline(prepare, make_unpenalized_logistic() if is_classification else LinearRegression())
    actual = information_criteria(
        model, table.assign(y=np.where(Y > 1, "yes", "no") if is_classification else Y), "y"
    )
    assert_aic_and_bic_equal(
        actual, (sm.Logit(Y > 1, design) if is_classification else sm.OLS(Y, design)).fit(disp=0)
    )


def compute_effective_df(design, weights, penalty):
    design = sm.add_constant(design, prepend=False)
    hessian = design.T @ (design * np.reshape(weights, (-1, 1)))
    return np.trace(np.linalg.solve(hessian + np.diag([penalty] * (design.shape[1] - 1) + [0]), hessian))


@pytest.mark.parametrize(
    ("model", "ridge"), [(Ridge(40), 40), (Lasso(0.2), 0), (ElasticNet(0.4), 150 * 0.4 / 2)]
)
def test_penalized_regression_uses_effective_degrees_of_freedom(model, ridge):
    actual, fitted = information_criteria(model, X, Y), model.fit(X, Y)
    parameters = compute_effective_df(X[:, fitted.coef_ != 0], 1, ridge)
    deviance = 150 * (np.log(2 * np.pi * np.mean((Y - fitted.predict(X)) ** 2)) + 1)
    assert parameters < 5.5
    assert (actual.aic, actual.bic) == pytest.approx(
        (deviance + 2 * parameters, deviance + np.log(150) * parameters)
    )


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalized_classifier_uses_effective_degrees_of_freedom(l1_ratio):
    model = LogisticRegression(C=0.08, l1_ratio=l1_ratio, solver="saga", random_state=0).fit(X, Y > 1)
    proba = model.predict_proba(X)
    parameters = compute_effective_df(X[:, model.coef_[0] != 0], proba.prod(axis=1), (1 - l1_ratio) / 0.08)
    assert information_criteria(model, X, Y > 1).parameters == pytest.approx(parameters)


def test_multiclass_degrees_of_freedom_at_extreme_penalties():
    counts = [information_criteria(LogisticRegression(C=C), X, CLASSES).parameters for C in (1e-7, 1e5)]
    assert counts == pytest.approx([2, 12], abs=0.01)


def test_parameter_count_includes_only_selected_features():
    model = make_pipeline(SelectFromModel(Lasso(0.3)), LinearRegression())
    assert_aic_and_bic_equal(
        information_criteria(model, X, Y), sm.OLS(Y, sm.add_constant(X[:, [1, 3]])).fit()
    )


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (RandomForestRegressor(), Y, "RandomForestRegressor has no likelihood"),
        (BaggingRegressor(LinearRegression()), Y, "BaggingRegressor has no likelihood"),
        (RFE(LinearRegression()), Y, "RFE has no likelihood"),
        (TransformedTargetRegressor(Ridge()), Y, "TransformedTargetRegressor has no likelihood"),
        (LogisticRegression(class_weight="balanced"), CLASSES, "class_weight"),
        (make_pipeline(TargetEncoder(), Ridge()), Y, "TargetEncoder learns from the target"),
        (make_sampling_pipeline(RandomOverSampler(), LogisticRegression()), CLASSES, "RandomOverSampler"),
        (make_pipeline(PolynomialFeatures(6), LinearRegression()), Y, "as many parameters as rows"),
        ("linear", Y, "preset"),
    ],
)
def test_unsupported_model_is_rejected(model, y, message):
    with pytest.raises(InputError, match=message):
        information_criteria(model, X, y)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (RandomForestRegressor(), {"search": {"max_depth": [1, 2]}}, "no likelihood"),
        (Ridge(), {"search": {"alpha": [1, 2]}, "sample_weight": np.arange(1, 151)}, "weights"),
    ],
)
def test_unsupported_search_is_rejected(model, options, message):
    with pytest.raises(InputError, match=message):
        truefold.evaluate(model, X, Y, inner_cv="aic", checks=False, **options)


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_criterion_selects_the_degree_in_each_fold(criterion):
    x, degrees = X[:, :1], range(1, 7)
    y = x[:, 0] ** 3 - 2 * x[:, 0] + Y
    model, grid = (
        make_pipeline(PolynomialFeatures(), LinearRegression()),
        {"polynomialfeatures__degree": degrees},
    )
    result = truefold.evaluate(model, x, y, search=grid, cv=FOLDS, inner_cv=criterion, checks=False)

    def select_degree(rows):
        fits = {degree: sm.OLS(y[rows], np.vander(x[rows, 0], degree + 1)).fit() for degree in degrees}
        return {"polynomialfeatures__degree": min(fits, key=lambda degree: getattr(fits[degree], criterion))}

    assert list(result.fold_params) == [select_degree(train) for train, _ in FOLDS.split(x)]
    assert result.best_params == select_degree(slice(None))
    assert result.best_params["polynomialfeatures__degree"] >= 3


@pytest.mark.parametrize("search", [truefold.ForwardSelection(), truefold.BackwardSelection()])
@pytest.mark.parametrize(("model", "y"), [(LinearRegression(), Y), (make_unpenalized_logistic(), Y > 1)])
def test_bic_selects_the_informative_features(model, y, search):
    result = truefold.evaluate(model, X, y, search=search, cv=FOLDS, inner_cv="bic", checks=False)
    assert result.columns == [1, 3]


def test_search_skips_a_saturated_model():
    model, grid = (
        make_pipeline(PolynomialFeatures(), LinearRegression()),
        {"polynomialfeatures__degree": [1, 6]},
    )
    result = truefold.evaluate(model, X, Y, search=grid, cv=FOLDS, inner_cv="bic", checks=False)
    assert result.best_params == {"polynomialfeatures__degree": 1}
