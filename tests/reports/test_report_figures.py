"""The text and figures of reports match independently computed values."""

import html
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from leaky_tables import make_clean_table, make_drifting_table
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.datasets import make_blobs
from sklearn.dummy import DummyRegressor
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import truefold
from truefold.cli import main
from truefold.reports.figures.process import FIGURE_SPECS

FAST = {"checks": False, "cv": 3, "n_jobs": 1}
TABLE = make_clean_table(300).drop(columns="plan")


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<style.*?</style>|<[^>]+>", " ", page, flags=re.S)).split())


def get_points(figure):
    return figure.axes[0].lines[-1].get_xydata()


def is_clipped(figure):
    """Return whether any text extends beyond `figure`."""
    box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    return min(box.x0, box.y0, width - box.x1, height - box.y1) < -0.01


@pytest.mark.parametrize("weighted", [False, True])
def test_curves_match_scikit_learn(weighted):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(TABLE)) if weighted else None
    result = truefold.evaluate(LogisticRegression(), TABLE, "churned", sample_weight=weights, **FAST)
    figures, predictions = result.figures(), result.predictions
    is_positive, proba = predictions["truth"] == "yes", predictions["proba_yes"]
    false_rate, true_rate, _ = metrics.roc_curve(
        is_positive, proba, sample_weight=weights, drop_intermediate=False
    )
    precision, recall, _ = metrics.precision_recall_curve(is_positive, proba, sample_weight=weights)
    for name, expected in ("roc", (false_rate, true_rate)), ("precision_recall", (recall, precision)):
        plotted = get_points(figures[name])[1:]  # The first point only joins the curve to the axis.
        distances = np.abs(plotted[:, None] - np.column_stack(expected)).sum(axis=2)
        assert len(plotted) > 100 and distances.min(axis=1).max() < 1e-9
    area = metrics.auc(*get_points(figures["roc"]).T)
    assert area == pytest.approx(metrics.auc(false_rate, true_rate), abs=0.003)
    if not weighted:
        actual, predicted = calibration_curve(is_positive, proba, n_bins=10, strategy="quantile")
        assert get_points(figures["calibration"]) == pytest.approx(np.column_stack([predicted, actual]))
        cells = {
            text.get_position()[::-1]: int(text.get_text()) for text in figures["confusion"].axes[0].texts
        }
        assert cells == dict(
            np.ndenumerate(metrics.confusion_matrix(predictions["truth"], predictions["prediction"]))
        )


def test_time_series_regression_shows_residuals_and_folds():
    table = make_drifting_table(200).assign(sales=lambda table: table["sales"] * 1e6)
    result = truefold.evaluate(Ridge(), table, "sales", time="day", search={"alpha": [0.1, 1, 10]}, **FAST)
    figures, predictions = result.figures(), result.predictions
    residuals = figures["residuals"].axes[0].lines[0].get_ydata()
    assert np.sort(residuals) == pytest.approx(np.sort(predictions["truth"] - predictions["prediction"]))
    assert get_points(figures["fold_scores"])[:, 1] == pytest.approx(result.fold_scores)
    trained, tested = (collection.get_paths() for collection in figures["fold_rows"].axes[0].collections)
    assert len(tested) == 3
    for before, after in zip(trained, tested, strict=True):
        assert before.vertices[:, 0].max() <= after.vertices[:, 0].min()
    assert "over_time" in figures
    assert [name for name, figure in figures.items() if is_clipped(figure)] == []


def test_tuning_curve_matches_scikit_learn():
    X, y, folds, grid = TABLE[["age", "calls"]], TABLE["spend"], KFold(3), {"alpha": [1, 100, 10_000]}
    result = truefold.evaluate(Ridge(), X, y, search=grid, inner_cv=folds, **FAST)
    search = GridSearchCV(Ridge(), grid, cv=folds, scoring="neg_root_mean_squared_error").fit(X, y)
    axes = result.figures()["tuning"].axes[0]
    assert axes.lines[0].get_ydata() == pytest.approx(-search.cv_results_["mean_test_score"])
    assert sum(int(text.get_text()) for text in axes.texts) == len(result.fold_params)


def test_fingerprint_depends_on_values_not_file_format(tmp_path):
    def get_fingerprint(table):
        page = truefold.evaluate(DummyRegressor(), table, "age", **FAST).to_html()
        return re.search(r"fingerprint (\w+)", extract_text(page))[1]

    table = TABLE[:30].assign(day=pd.date_range("2020-01-01", periods=30, tz="Asia/Tokyo"))
    table.to_parquet(tmp_path / "same.parquet")
    changed = table.assign(day=table["day"] + pd.Timedelta("1s"))
    assert get_fingerprint(tmp_path / "same.parquet") == get_fingerprint(table) != get_fingerprint(changed)


def test_figures_with_long_labels_and_many_classes_are_not_clipped():
    X, y = make_blobs(300, 3, centers=35, random_state=0)
    table = pd.DataFrame(X).add_prefix("W" * 60)
    labels = [f"{'W' * 60}{label}" for label in y]
    search = truefold.ForwardSelection(n_features=2)
    figures = truefold.evaluate(GaussianNB(), table, labels, search=search, **FAST).figures()
    assert "30 commonest of 35" in figures["confusion"].axes[0].get_ylabel()
    assert len({tick.get_text() for tick in figures["confusion"].axes[0].get_yticklabels()}) == 30
    assert "columns" in figures
    assert [name for name, figure in figures.items() if is_clipped(figure)] == []


def test_user_text_is_not_parsed_as_mathtext():
    labels = {"no": r"$\nosuch$", "yes": "_x\x00\x1b $^$ да"}
    result = truefold.evaluate(GaussianNB(), TABLE.replace({"churned": labels}), "churned", **FAST)
    for figure in result.figures().values():
        figure.savefig(saved := io.BytesIO(), format="png", dpi=30)  # Invalid mathtext would raise.
        assert saved.getvalue().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("model", "metric", "expected"),
    [
        (LinearRegression(), "rmse", "In part."),
        (LinearRegression(), "r2", "In part."),
        (DummyRegressor(), "rmse", "The model cannot be distinguished from the baseline"),
        (DummyRegressor(strategy="constant", constant=9), "rmse", "The model is worse than the baseline"),
        (DummyRegressor(strategy="constant", constant=9), "r2", "The model is worse than the baseline"),
    ],
)
def test_verdict_compares_score_with_baseline(model, metric, expected):
    target = TABLE["age"] + TABLE["spend"] / 2
    page = truefold.evaluate(model, TABLE[["age"]], target, metric=metric, **FAST).to_html()
    assert expected in extract_text(page)
    assert ('"verdict warning"' in page) == ("baseline" in expected)


def test_leaky_diagram_marks_the_leaky_step():
    model = make_pipeline(StandardScaler(), SelectKBest(k=2), LogisticRegression())
    result = truefold.contrast(model, TABLE, "churned", **FAST)
    flows = {}
    for row, stages in zip(result.rows, result._leaky_diagrams, strict=True):
        flows[row.description] = FIGURE_SPECS[0].draw(None, {"wrong_flow": stages}).get_label()
    assert "Fit StandardScaler. Test set: LEAKY" in flows["refitting the scaler on the test set"]
    selected_first = flows["fitting SelectKBest before the split"]
    assert selected_first.index("LEAKY") < selected_first.index("Split:")
    assert "Fit SelectKBest" not in selected_first and "Fit StandardScaler" in selected_first
    assert "Test set" not in flows["scoring on the training rows"]


@pytest.mark.parametrize(
    "command",
    [
        "evaluate data.csv --target churned --model linear --cv 3 --jobs 1",
        "compare data.csv --target churned --model linear --model knn --cv 3 --jobs 1",
        "contrast data.csv --target churned --model linear --cv 3 --jobs 1",
        "audit data.csv --target churned",
        "test parts --predictions predicted.csv",
    ],
    ids=lambda command: command.split()[0],
)
def test_command_writes_html_report_with_json(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE[:100].to_csv("data.csv", index=False)
    truefold.split("data.csv", "parts", target="churned")
    predictions = np.where(pd.read_csv("parts/test.csv")["age"] > 0, "yes", "no")
    pd.DataFrame({"prediction": predictions}).to_csv("predicted.csv", index=False)
    assert main([*command.split(), "--html", "report.html", "--json"]) == 0
    data, page = json.loads(capsys.readouterr().out), extract_text(Path("report.html").read_text("utf-8"))
    assert "{:.3f} 95% CI {:.3f} to {:.3f}".format(data["score"], *data["interval"]) in page
    assert f"truefold {command}" in page
