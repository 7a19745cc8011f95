"""`check_features` on functions whose leaks are known."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import KFold

import truefold

LOOK_AHEAD, TARGET_IN_FEATURES = "look-ahead", "target-in-features"


def make_daily_table(rows=120, shops=1):
    rng = np.random.default_rng(0)
    step, shop = np.divmod(np.arange(rows), shops)
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(step, "D"),
            "shop": [f"s{index}" for index in shop],
            "x": rng.normal(50, 5, rows),
            "y": rng.normal(100, 9, rows),
        }
    )


def run_check(function, table, **options):
    return truefold.check_features(function, table, **{"time": "day", "target": "y"} | options)


def get_leak_codes(function, table, **options):
    """Map each leaky output column to its finding codes."""
    result, codes = run_check(function, table, **options), {}
    assert not result.unchecked
    for finding in result.findings:
        codes.setdefault(finding.columns[0], set()).add(finding.code)
    return codes


def add_lag_and_lead(df):
    by_shop = df.groupby("shop")
    return df.assign(lag=by_shop["y"].shift(), lead=by_shop["x"].shift(-1), own=df["y"] / df["x"])


LAG_AND_LEAD = {"lead": {LOOK_AHEAD}, "own": {TARGET_IN_FEATURES}}


@settings(max_examples=3, deadline=None, derandomize=True)
@given(st.integers(1, 20), st.integers(1, 9))
def test_look_ahead_distance_is_reported(lead, half_window):
    def build_features(df):
        return df.assign(
            a=df.x.shift(-lead), b=df.x.rolling(2 * half_window + 1, center=True).mean(), c=df.x.shift(lead)
        )

    a, b = run_check(build_features, make_daily_table(), target=None).findings
    assert (a.columns, a.ahead, b.columns, b.ahead) == (("a",), lead, ("b",), half_window)
    assert f"reads {lead} row" in a.message
    assert f"({lead} day" in a.message


def test_single_row_leaks_are_detected_in_large_table():
    table = make_daily_table(10_000).assign(gappy=lambda df: df.x, kind="usual")
    table.loc[7001:7003, "gappy"] = np.nan
    table.loc[[4000, 4002], "kind"] = "rare"

    def build_features(df):
        return df.assign(
            filled=df.gappy.bfill().ewm(span=5).mean(),
            carried=df.gappy.ffill(),
            rare=df.x.mask(df.kind == "rare", df.x[df.kind == "rare"].mean()),
            clipped=df.x.clip(upper=df.x.quantile(0.9999)),
            once=df.x.mask(df.day == "2040-05-05", df.x.shift(-1)),
            patched=df.gappy.fillna(df.y) + df.y.shift(),
        )

    result = run_check(build_features, table)
    findings = {finding.columns[0]: finding for finding in result.findings}
    assert set(findings) == {"filled", "rare", "clipped", "once", "patched"}
    assert (findings["filled"].rows, findings["filled"].ahead) == ((7001,), 3)
    assert (findings["rare"].rows, findings["patched"].code) == ((4000,), TARGET_IN_FEATURES)
    assert result.runs <= 60


def test_backward_fill_is_detected_in_each_of_many_columns():
    table = make_daily_table(1000).assign(
        **{f"g{n}": lambda df, n=n: df.x.mask(df.index == 100 + 29 * n) for n in range(24)}
    )
    incomplete_columns = list(table.columns[4:])

    def build_features(df):
        return (
            pd.concat([df[incomplete_columns[::2]].bfill(), df[incomplete_columns[1::2]].ffill()], axis=1)
            .expanding()
            .mean()
        )

    assert set(get_leak_codes(build_features, table, target=None)) == set(incomplete_columns[::2])


def test_same_timestamp_aggregates_leak_only_for_target():
    def build_features(df):
        today = df.groupby("day")
        return df.assign(
            market=today.x.transform("mean"),
            rank=today.x.rank(),
            yesterday=df.day.map(today.y.mean().shift()),
            total=today.y.transform("sum"),
            best=today.y.transform("max"),
            others=today.y.transform("sum") - df.y,
        )

    assert get_leak_codes(build_features, make_daily_table(200, 5)) == {
        "total": {TARGET_IN_FEATURES},
        "best": {TARGET_IN_FEATURES},
        "others": {LOOK_AHEAD},
    }


def test_target_encoding_leaks_unless_computed_from_past_rows():
    def build_features(df):
        groups, folded = df.groupby("shop").y, np.zeros(len(df))
        for train, test in KFold(5, shuffle=True, random_state=0).split(df):
            folded[test] = df.shop.iloc[test].map(df.iloc[train].groupby("shop").y.mean())
        return df.assign(
            plain=groups.transform("mean"),
            left_out=(groups.transform("sum") - df.y) / (groups.transform("size") - 1),
            folded=folded,
            so_far=(groups.cumsum() - df.y) / groups.cumcount(),
        )

    assert get_leak_codes(build_features, make_daily_table(120, 3)) == {
        "plain": {TARGET_IN_FEATURES, LOOK_AHEAD},
        "left_out": {LOOK_AHEAD},
        "folded": {LOOK_AHEAD},
    }


def add_features_in_place(df):
    df[["lag", "lead", "own"]] = add_lag_and_lead(df)[["lag", "lead", "own"]]
    del df["x"]


def add_features_to_full_table_only(df):
    assert len(df) == 120
    return add_lag_and_lead(df)


NEW_COLUMNS = ["lag", "lead", "own"]
FUNCTIONS_BY_OUTPUT_SHAPE = {
    "reversed": lambda df: add_lag_and_lead(df)[::-1],
    "shuffled": lambda df: add_lag_and_lead(df).sample(frac=1).reset_index(drop=True),
    "dropna": lambda df: add_lag_and_lead(df).dropna()[NEW_COLUMNS],
    "dropna and renumbered": lambda df: add_lag_and_lead(df).dropna().reset_index(drop=True),
    "renumbered and dropna": lambda df: add_lag_and_lead(
        df.sort_values(["shop", "day"], ignore_index=True)
    ).dropna(),
    "bare": lambda df: add_lag_and_lead(df.sort_values(["shop", "day"]))[NEW_COLUMNS].reset_index(drop=True),
    "time but no id": lambda df: add_lag_and_lead(df).sort_values(["shop", "day"], ignore_index=True)[
        ["day", *NEW_COLUMNS]
    ],
    "indexed": lambda df: add_lag_and_lead(df).set_index(["shop", "day"]).sort_index()[NEW_COLUMNS],
    "time renamed": lambda df: add_lag_and_lead(df).dropna(ignore_index=True).rename(columns={"day": "ds"}),
    "doubled": lambda df: add_lag_and_lead(df).merge(pd.DataFrame({"copy": [1, 2]}), how="cross"),
    "aggregated": lambda df: add_lag_and_lead(df).groupby("day")[NEW_COLUMNS].mean(),
    "with the target": lambda df: (add_lag_and_lead(df)[NEW_COLUMNS], df.y),
    "in place": add_features_in_place,
    "fails when short": add_features_to_full_table_only,
}


@pytest.mark.parametrize("shape", FUNCTIONS_BY_OUTPUT_SHAPE)
def test_leaks_are_detected_for_every_output_layout(shape):
    table = make_daily_table(120, 3)
    assert get_leak_codes(FUNCTIONS_BY_OUTPUT_SHAPE[shape], table) == LAG_AND_LEAD
    pd.testing.assert_frame_equal(table, make_daily_table(120, 3))


def test_series_and_array_outputs_are_supported():
    assert get_leak_codes(lambda df: df.x.shift(-1).rename("next"), make_daily_table()) == {
        "next": {LOOK_AHEAD}
    }
    assert get_leak_codes(lambda df: add_lag_and_lead(df)[NEW_COLUMNS].to_numpy(), make_daily_table()) == {
        "1": {LOOK_AHEAD},
        "2": {TARGET_IN_FEATURES},
    }


def test_lead_of_time_or_counter_is_detected_after_dropna():
    def build_features(df):
        return df.assign(until=df.day.shift(-1) - df.day, next=df.n.shift(-1), since=df.day.diff()).dropna()

    assert get_leak_codes(build_features, make_daily_table().assign(n=range(120))) == {
        "until": {LOOK_AHEAD},
        "next": {LOOK_AHEAD},
    }


def test_distance_to_maximum_is_reported_and_category_codes_are_not():
    def build_features(df):
        return df.assign(
            days_left=(df.day.max() - df.day).dt.days,
            rows_left=df.groupby("shop").cumcount(ascending=False),
            below_top=df.n.max() - df.n,
            days_gone=(df.day - df.day.min()).dt.days,
            era_code=df.era.astype("category").cat.codes,
        )

    table = make_daily_table(120, 3).assign(n=np.arange(120) % 7, era=np.repeat(["pre", "post"], 60))
    assert get_leak_codes(build_features, table) == {
        name: {LOOK_AHEAD} for name in ("days_left", "rows_left", "below_top")
    }


def test_unmatchable_output_rows_raise_input_error():
    def build_leaky_features(df):
        return pd.DataFrame({"a": df.x.shift(-1), "b": df.x.shift(1)}).dropna(ignore_index=True)

    def build_clean_features(df):
        return pd.DataFrame({"a": df.x, "b": df.x.shift(2)}).dropna(ignore_index=True)

    pd.testing.assert_frame_equal(
        build_leaky_features(make_daily_table()), build_clean_features(make_daily_table())
    )
    with pytest.raises(truefold.InputError, match="keep the index"):
        run_check(build_leaky_features, make_daily_table())


def test_look_ahead_is_detected_in_upsampled_rows():
    def build_features(df):
        x = df.set_index("day").x.asfreq("D")
        return pd.DataFrame({"carried": x.ffill(), "between": x.interpolate()})

    assert get_leak_codes(build_features, make_daily_table(600).drop(index=[333])) == {
        "between": {LOOK_AHEAD}
    }


@pytest.mark.parametrize(
    ("table", "time"),
    [
        (make_daily_table().assign(day=lambda df: df.day.dt.strftime("%d/%m/%Y")), "day"),
        (make_daily_table().assign(day=np.arange(120) / 4), "day"),
        (make_daily_table().assign(day=lambda df: df.day.dt.tz_localize("Europe/Paris")), "day"),
        (make_daily_table().set_index("day"), "day"),
        (
            make_daily_table(120, 3)
            .set_index(["shop", "day"], drop=False)
            .drop(columns="day")
            .rename_axis(["s", "day"]),
            "day",
        ),
        (
            make_daily_table().set_index("day").rename_axis(None),
            pd.DatetimeIndex(make_daily_table().day).rename(None),
        ),
        (make_daily_table(120, 3).set_axis([0, 1, 2] * 40), "day"),
        (make_daily_table(), list(range(120))),
    ],
)
def test_leaks_are_detected_for_every_time_format(table, time):
    assert get_leak_codes(lambda df: add_lag_and_lead(df).dropna(), table, time=time) == LAG_AND_LEAD


def test_unsorted_rows_leak_unless_the_function_sorts():
    table = make_daily_table().sample(frac=1, random_state=0)
    assert get_leak_codes(lambda df: add_lag_and_lead(df.sort_values("day")), table) == LAG_AND_LEAD
    result = run_check(lambda df: df.assign(lag=df.x.shift()), table)
    assert [finding.columns for finding in result.findings] == [("lag",)]
    assert "not in time order" in str(result)


def test_unstable_sort_of_tied_timestamps_is_not_reported():
    table = make_daily_table(600, 20).assign(shop=lambda df: df.shop.str[-1]).sample(frac=1, random_state=0)

    def build_features(df):
        df = df.sort_values("day", kind="quicksort")
        by_shop = df.groupby("shop")
        return df.assign(
            spent=by_shop.x.cumsum(), nth=by_shop.cumcount(), left=by_shop.cumcount(ascending=False)
        ).assign(until=by_shop.day.shift(-1) - df.day)

    assert get_leak_codes(build_features, table) == {"left": {LOOK_AHEAD}, "until": {LOOK_AHEAD}}


@pytest.mark.parametrize("convert", [pl.from_pandas, lambda table: pl.from_pandas(table).lazy()])
def test_polars_input_is_supported(convert):
    table = convert(make_daily_table(120, 3).assign(n=np.arange(120, dtype="int8") % 7))

    def build_features(df):
        assert type(df) is type(table)
        return df.sort("shop", "day").with_columns(
            lag=pl.col("y").shift().rolling_std(3).over("shop"),
            lead=pl.col("n").shift(-1).over("shop"),
            own=pl.col("y") / pl.col("x"),
            code=pl.col("shop").cast(pl.Categorical),
        )

    assert get_leak_codes(lambda df: build_features(df).drop_nulls(), table) == LAG_AND_LEAD


def test_arrow_and_csv_inputs_are_supported(tmp_path):
    make_daily_table().to_csv(tmp_path / "days.csv", index=False)
    assert get_leak_codes(add_lag_and_lead, tmp_path / "days.csv") == LAG_AND_LEAD
    assert (
        get_leak_codes(lambda df: pa.table(add_lag_and_lead(df.to_pandas())), pa.table(make_daily_table()))
        == LAG_AND_LEAD
    )


def test_small_leaks_are_distinguished_from_rounding_error():
    table = (
        make_daily_table(900, 3)
        .sort_values(["shop", "day"])
        .assign(level=lambda df: df.x + 1e8, flat=lambda df: df.x // 9 / 7)
    )

    def build_features(df):
        has_full_window = df.groupby("shop").cumcount() >= 5
        return pd.DataFrame(
            {
                "summed": df.x.cumsum().diff(5),
                "gap": df.level - df.level.cumsum().diff(5) / 5,
                "spread": df.flat.rolling(3).std(),
                "single": df.x.rolling(4).mean().astype("float32"),
                "tiny": df.x + 1e-9 * df.groupby("shop").x.shift(-1).fillna(0),
                "small": 1e-20 * df.groupby("shop").x.shift(-1).fillna(50),
            }
        ).where(has_full_window)

    assert set(get_leak_codes(build_features, table)) == {"tiny", "small"}


def test_leaks_are_detected_for_every_output_dtype():
    table = make_daily_table().assign(
        sky=np.random.default_rng(1).choice(["rain", "sun", None], 120), y=lambda df: df.y > 100
    )

    def build_features(df):
        kinds = {
            "text": df.sky,
            "class": df.sky.astype("category"),
            "flag": df.x > 50,
            "whole": df.x.round().astype("Int64"),
        }
        kinds |= {"list": df.x.map(lambda x: [x]), "band": pd.cut(df.x, [0, 50, 99]), "date": df.day}
        built = {f"{name} {lag}": column.shift(lag) for name, column in kinds.items() for lag in (1, -1)}
        return pd.DataFrame(built).assign(own=~df.y, before=df.y.shift())

    leads = ["text", "class", "flag", "whole", "list", "band", "date"]
    assert get_leak_codes(build_features, table) == {f"{name} -1": {LOOK_AHEAD} for name in leads} | {
        "own": {TARGET_IN_FEATURES}
    }


def test_ranks_and_counts_are_reported_and_category_encodings_are_not():
    table = make_daily_table().assign(shop=["m", "z"] * 40 + ["a", "m", "m", "m"] * 10)

    def build_features(df):
        return df.assign(
            code=df.shop.astype("category").cat.codes,
            size=df.groupby("shop").x.transform("size"),
            rank=df.x.rank(method="dense"),
            fifth=pd.qcut(df.x, 5, labels=False),
        ).join(pd.get_dummies(df.shop, drop_first=True))

    assert set(get_leak_codes(build_features, table)) == {"size", "rank", "fifth"}


@pytest.mark.parametrize("horizon", [7, "7D", pd.Timedelta(weeks=1)])
def test_target_lags_shorter_than_horizon_are_reported(horizon):
    def build_features(df):
        return df.assign(**{f"lag{lag}": df.groupby("shop").y.shift(lag) for lag in (0, 1, 6, 7, 8)})

    findings = [
        (*finding.columns, finding.code, finding.ahead)
        for finding in run_check(build_features, make_daily_table(120, 2), horizon=horizon).findings
    ]
    assert findings == [("lag0", TARGET_IN_FEATURES, 0), ("lag1", LOOK_AHEAD, 6), ("lag6", LOOK_AHEAD, 1)]


def test_lags_shorter_than_column_delay_are_reported():
    def build_features(df):
        return df.assign(soon=df.x.shift(1), fair=df.x.shift(2).rolling(3).mean())

    findings = run_check(build_features, make_daily_table(), delays={"x": "2D"}).findings
    assert [(*finding.columns, finding.ahead) for finding in findings] == [("x", 2), ("soon", 1)]


def test_derived_target_and_allowed_columns_are_not_reported():
    def build_features(df):
        return df.assign(label=df.y.shift(-1), planned=df.x.shift(-1), peek=df.x.shift(-2)).dropna()

    assert get_leak_codes(build_features, make_daily_table(), target="label", allow="planned") == {
        "peek": {LOOK_AHEAD}
    }


def test_nondeterministic_column_is_unchecked_and_the_rest_are_checked():
    result = run_check(
        lambda df: add_lag_and_lead(df).assign(noise=np.random.default_rng().random(len(df))),
        make_daily_table(),
    )
    assert [finding.columns[0] for finding in result.findings] == ["lead", "own"]
    assert (result.deterministic, list(result.unchecked)) == (False, ["noise"])
    assert "not deterministic" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["findings"][0]["ahead"] == 1


def test_assert_no_leaks_raises_for_leaky_or_unchecked_columns():
    table = make_daily_table()
    truefold.assert_no_leaks(lambda df: df.assign(lag=df.y.shift()), table, time="day", target="y")
    with pytest.raises(AssertionError, match=r"(?s)Leaks in 'lead' and 'own'.*reads 1 row \(1 day\) ahead"):
        truefold.assert_no_leaks(add_lag_and_lead, table, time="day", target="y")

    def require_original_table(df):
        pd.testing.assert_frame_equal(df, table)
        return df

    with pytest.raises(AssertionError, match="Could not check"):
        truefold.assert_no_leaks(require_original_table, table, time="day")


@pytest.mark.parametrize(
    ("function", "table", "options", "message"),
    [
        (make_daily_table(), add_lag_and_lead, {}, "first argument"),
        (add_lag_and_lead, np.ones((9, 2)), {}, "must be a pandas"),
        (add_lag_and_lead, make_daily_table(), {"time": "dya"}, "dya"),
        (add_lag_and_lead, make_daily_table(), {"target": "z"}, "'z'"),
        (add_lag_and_lead, make_daily_table(), {"time": [1, 2]}, "2 values"),
        (add_lag_and_lead, make_daily_table(3, 3), {}, "two distinct times"),
        (add_lag_and_lead, make_daily_table().assign(day=lambda df: df.day.shift()), {}, "missing in 1 row"),
        (add_lag_and_lead, make_daily_table(), {"horizon": -1}, "number of rows or a duration"),
        (add_lag_and_lead, make_daily_table(), {"horizon": "7"}, "number of rows or a duration"),
        (add_lag_and_lead, make_daily_table(), {"horizon": 2, "target": None}, "requires a target"),
        (add_lag_and_lead, make_daily_table().assign(day=range(120)), {"delays": {"x": "1D"}}, "not dates"),
        (lambda df: df.missing, make_daily_table(), {}, "fails on the original table: AttributeError"),
        (lambda df: None, make_daily_table(), {}, "returns None"),
        (lambda df: 3, make_daily_table(), {}, "not int"),
        (lambda df: df.x.shift(-1).dropna().to_numpy(), make_daily_table(), {}, "keep the index"),
        (lambda df: df.x.sort_values().to_numpy(), make_daily_table(), {}, "keep the index"),
        (lambda df: add_lag_and_lead(make_daily_table()), make_daily_table(), {}, "use its argument"),
    ],
)
def test_invalid_input_raises(function, table, options, message):
    with pytest.raises(truefold.InputError, match=message):
        run_check(function, table, **options)
