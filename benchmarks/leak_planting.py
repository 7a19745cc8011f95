"""Inject leakage into clean tables. An injector maps `(table, rng)` to a leaky table with target `y`."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from zlib import crc32

import numpy as np
import pandas as pd
from imblearn.over_sampling import ADASYN, SMOTE, SMOTENC, BorderlineSMOTE
from leak_tables import Case, load_real_table

BINARY = (
    "MASS/Pima.te type",
    "modeldata/credit_data Status",
    "AER/SwissLabor participation",
    "carData/Wells switch",
    "modeldata/attrition Attrition",
    "AER/HMDA deny",
)
MULTICLASS = "carData/BEPS vote", "MASS/fgl type", "AER/NMES1988 health"
NUMERIC = (
    "sklearn/diabetes target",
    "mosaicData/SaratogaHouses price",
    "ISLR/Carseats Sales",
    "AER/CPS1985 wage",
)
SKEWED = BINARY[0], BINARY[4], MULTICLASS[1], BINARY[5], BINARY[1]
CLASSES = BINARY + MULTICLASS
_MAX_ROWS = 1_200


def load_clean_table(base: str) -> pd.DataFrame:
    source, target = base.split()
    table = load_real_table(source).rename(columns={target: "y"})
    return table.sample(min(len(table), _MAX_ROWS), random_state=0).reset_index(drop=True)


def has_classes(table):
    return table.y.dtype.kind not in "iuf"


def encode_target(table):
    return pd.factorize(table.y, sort=True)[0] if has_classes(table) else table.y.to_numpy()


def find_rare_rows(table):
    """Return a boolean mask of the rows in the minority class, or in the top third of a numeric target."""
    if has_classes(table):
        return table.y == table.y.value_counts().idxmin()
    return table.y > table.y.quantile(2 / 3)


def list_numeric_columns(table):
    return [name for name in table.select_dtypes("number") if name != "y" and table[name].nunique() > 10]


def make_column_injector(values):
    return lambda table, rng: table.assign(leak=values(table, rng))


def make_noisy_proxy_injector(strength):
    def make_values(table, rng):
        exact = encode_target(table)
        return (exact + strength * exact.std() * rng.normal(size=len(table))).round(3)

    return make_column_injector(make_values)


def make_relabeled_target_injector(fraction):
    """Return an injector that adds a recoded target column, randomized in `fraction` of the rows."""

    def make_values(table, rng):
        mixed = np.where(
            rng.random(len(table)) < fraction, rng.permutation(encode_target(table)), encode_target(table)
        )
        return [f"status {chr(97 + code)}" for code in mixed]

    return make_column_injector(make_values)


def make_post_outcome_injector(empty, cover=1.0, noise_rate=0.0):
    def make_values(table, rng):
        filled = rng.random(len(table)) < np.where(find_rare_rows(table), cover, noise_rate)
        if isinstance(empty, str):
            return np.where(filled, rng.choice(["price", "moved", "service"], len(table)), empty)
        return np.where(filled, rng.lognormal(4, 1, len(table)).round(2), empty)

    return make_column_injector(make_values)


def make_keyword_injector(cover):
    def make_values(table, rng):
        filler = [f"{a}{b}" for a in ("ca", "re", "mo", "pla", "in", "su") for b in ("ll", "nt", "ve", "st")]
        told = find_rare_rows(table) & (rng.random(len(table)) < cover)
        return [" ".join([*rng.choice(filler, 6), *["refunded"][: int(has_keyword)]]) for has_keyword in told]

    return make_column_injector(make_values)


def make_formula_injector(solve):
    """Return an injector that adds a random column `other` and the column `leak = solve(y, other)`."""

    def inject_leak(table, rng):
        first = (rng.uniform(0.2, 3, len(table)) * table.y.std()).round(2)
        return table.assign(other=first, leak=solve(table.y, first))

    return inject_leak


def make_sorted_id_injector(spell):
    def inject_leak(table, rng):
        table = table.sort_values("y", kind="stable")
        return table.assign(leak=spell(np.arange(len(table)), rng)).sample(frac=1, random_state=1)

    return inject_leak


def make_duplicate_injector(fraction):
    return lambda table, rng: pd.concat([table, table.sample(frac=fraction, random_state=rng)])


def oversample_rare_rows(table, rng):
    extra = table[find_rare_rows(table)].sample(len(table) // 2, replace=True, random_state=rng)
    return pd.concat([table, extra]).sample(frac=1, random_state=rng)


def make_jitter_injector(noise, times=2):
    def inject_leak(table, rng):
        copies, names = pd.concat([table] * times, ignore_index=True), list_numeric_columns(table)
        copies[names] = copies[names] + noise * table[names].std().to_numpy() * rng.normal(
            size=copies[names].shape
        )
        return pd.concat([table, copies]).sample(frac=1, random_state=rng)

    return inject_leak


def make_synthetic_row_injector(sampler, cast=None):
    def inject_leak(table, rng):
        table = table.dropna()
        X = table.drop(columns="y")
        if sampler is SMOTENC:
            made = SMOTENC(list(X.select_dtypes(exclude="number")) or [0], random_state=0)
        else:
            X, made = X.select_dtypes("number").astype(cast or {}), sampler(random_state=0)
        X, y = made.fit_resample(X, table.y)
        return X.assign(y=y).sample(frac=1, random_state=rng)

    return inject_leak


def make_group_injector(spell, noise=0.3, uneven=False):
    """Return an injector that expands rows into groups of noisy repeats, with ids formatted by `spell`."""

    def inject_leak(table, rng):
        table, names = table.head(300), list_numeric_columns(table)
        visits = rng.geometric(0.25, len(table)) if uneven else np.full(len(table), 4)
        who = np.repeat(np.arange(len(table)), visits)
        seen = table.iloc[who].reset_index(drop=True)
        seen[names] = seen[names] + noise * table[names].std().to_numpy() * rng.normal(size=seen[names].shape)
        if not has_classes(table):
            seen["y"] = seen.y + 0.2 * table.y.std() * rng.normal(size=len(seen))
        visit = seen.groupby(who).cumcount().to_numpy()
        return seen.assign(leak=spell(who, visit, rng)).sample(frac=1, random_state=rng)

    return inject_leak


def make_drift_injector(spell, shuffled):
    """Return an injector that adds temporal drift to the target, and a time column formatted by `spell`."""

    def inject_leak(table, rng):
        steps = np.arange(len(table))
        wander = np.sin(steps / len(table) * 14) + 2 * steps / len(table)
        standard = (encode_target(table) - encode_target(table).mean()) / encode_target(table).std()
        y = standard + 1.2 * wander + 0.3 * rng.normal(size=len(table))
        table = table.assign(y=np.where(y > np.median(y), "up", "down") if has_classes(table) else y)
        table = table.assign(leak=spell(steps))
        return table.sample(frac=1, random_state=rng) if shuffled else table

    return inject_leak


def to_dates(steps):
    return pd.Timestamp("2019") + pd.to_timedelta(steps, "D")


def format_patient_ids(who, visit, rng):
    return [f"P{patient:03}" for patient in who]


TIMES = {
    "dates": to_dates,
    "dates as text": lambda steps: to_dates(steps // 3).strftime("%d/%m/%Y"),
    "years": lambda steps: 1985 + steps * 30 // len(steps),
    "seconds": lambda steps: 1_600_000_000 + steps * 3_607,
    "steps": lambda steps: steps * 100 // len(steps),
}
ANY = tuple(base for bases in zip(BINARY, cycle(NUMERIC), cycle(MULTICLASS)) for base in bases)
PLANTERS = {
    "target-leak": {
        "itself": (make_column_injector(lambda table, rng: table.y), ANY),
        "recoded": (make_relabeled_target_injector(0), CLASSES),
        "log": (make_column_injector(lambda table, rng: np.log1p(table.y).round(3)), NUMERIC),
        "times 12": (make_column_injector(lambda table, rng: (table.y * 12).round(-1)), NUMERIC),
        "threshold": (
            make_column_injector(lambda table, rng: (table.y > table.y.median()).astype(int)),
            NUMERIC,
        ),
        "bands": (
            make_column_injector(lambda table, rng: pd.qcut(table.y, 4, list("dbca")).astype(str)),
            NUMERIC,
        ),
        "sum": (make_formula_injector(lambda y, first: y - first), NUMERIC),
        "difference": (make_formula_injector(lambda y, first: y + first), NUMERIC),
        "ratio": (make_formula_injector(lambda y, first: (y * first).round(2)), NUMERIC),
        "blanks": (make_post_outcome_injector(np.nan), ANY),
        "most blanks": (make_post_outcome_injector(np.nan, 0.7), ANY),
        "untidy blanks": (make_post_outcome_injector(np.nan, 0.9, 0.03), BINARY),
        "zeros": (make_post_outcome_injector(0), ANY),
        "most zeros": (make_post_outcome_injector(0, 0.8, 0.01), BINARY),
        "reason": (make_post_outcome_injector("still open", 0.9), BINARY),
        "proxy 0.1": (make_noisy_proxy_injector(0.1), ANY),
        "proxy 0.3": (make_noisy_proxy_injector(0.3), ANY),
        "proxy 0.6": (make_noisy_proxy_injector(0.6), ANY),
        "relabelled 5%": (make_relabeled_target_injector(0.05), CLASSES),
        "relabelled 20%": (make_relabeled_target_injector(0.2), CLASSES),
        "word": (make_keyword_injector(1), ANY),
        "word in most": (make_keyword_injector(0.7), CLASSES),
    },
    "id-leak": {
        "row number": (make_sorted_id_injector(lambda rows, rng: rows), ANY),
        "text id": (make_sorted_id_injector(lambda rows, rng: [f"C-{row}" for row in rows]), ANY),
        "id with gaps": (
            make_sorted_id_injector(lambda rows, rng: 5_000_000 + rng.integers(1, 60, len(rows)).cumsum()),
            ANY,
        ),
    },
    "duplicates": {
        "oversampled": (oversample_rare_rows, SKEWED),
        "bootstrapped": (lambda table, rng: table.sample(frac=1.5, replace=True, random_state=rng), ANY),
        "half copied": (make_duplicate_injector(0.5), ANY),
    },
    "near-duplicates": {
        **{f"jitter {noise}": (make_jitter_injector(noise), ANY) for noise in (0.001, 0.02, 0.05, 0.1)},
        "one jittered copy": (make_jitter_injector(0.03, 1), ANY),
        "SMOTE on floats": (make_synthetic_row_injector(SMOTE, float), SKEWED),
        "SMOTE on integers": (make_synthetic_row_injector(SMOTE), SKEWED),
        "ADASYN": (make_synthetic_row_injector(ADASYN), BINARY[:2] + BINARY[4:]),
        "borderline SMOTE": (make_synthetic_row_injector(BorderlineSMOTE, float), SKEWED),
        "SMOTENC": (make_synthetic_row_injector(SMOTENC), SKEWED),
    },
    "shared-groups": {
        "subject": (make_group_injector(format_patient_ids), ANY),
        "uneven subjects": (make_group_injector(format_patient_ids, uneven=True), ANY),
        "close subjects": (make_group_injector(format_patient_ids, noise=0.05), ANY),
        "numbered subject": (make_group_injector(lambda who, visit, rng: rng.permutation(9_000)[who]), ANY),
        "uneven numbered subjects": (make_group_injector(lambda who, visit, rng: who + 1, uneven=True), ANY),
        "part of a code": (
            make_group_injector(
                lambda who, visit, rng: [f"R{a % 3}_S{a}_{b}" for a, b in zip(who, visit, strict=True)]
            ),
            ANY,
        ),
    },
    "time-order": {
        f"{name}, {'shuffled' if shuffled else 'sorted'}": (
            make_drift_injector(spell, shuffled),
            NUMERIC + BINARY,
        )
        for name, spell in TIMES.items()
        for shuffled in (False, True)
    },
}
TOGETHER = (
    ("blanks", "row number", "half copied"),
    ("proxy 0.3", "text id", "oversampled"),
    ("itself", "most blanks", "row number", "bootstrapped"),
    ("subject", "zeros", "half copied"),
    ("jitter 0.02", "proxy 0.1", "word", "row number"),
    ("numbered subject", "blanks", "proxy 0.3", "half copied"),
    ("SMOTE on floats", "recoded", "row number"),
)


def _load_table_with_leak(base: str, planter) -> pd.DataFrame:
    return planter(load_clean_table(base), np.random.default_rng(0)).reset_index(drop=True)


def _load_table_with_leaks(base: str, names: tuple[str, ...]) -> pd.DataFrame:
    planters = {name: planter for kinds in PLANTERS.values() for name, (planter, _) in kinds.items()}
    table, rng = load_clean_table(base), np.random.default_rng(0)
    for index, name in enumerate(names):
        table = planters[name](table, rng).rename(columns={"leak": f"extra{index}"}).reset_index(drop=True)
    return table


def _load_reference_table(base: str, names: tuple[str, ...]) -> pd.DataFrame:
    """Return the leakage-free reference for the table `base` with the leaks `names` injected."""
    table = load_clean_table(base)
    if "SMOTE" in names[0]:
        return table.dropna().select_dtypes("number").assign(y=table.y)
    if "subject" in names[0]:  # Keep one row per subject: measurement noise is not leakage.
        return _load_table_with_leaks(base, names[:1]).drop_duplicates("extra0").drop(columns="extra0")
    return table


def _select_three_datasets(bases: tuple[str, ...], name: str) -> Iterator[str]:
    start = crc32(name.encode()) % len(bases)
    return islice(cycle(bases), start, start + 3)


def generate_planted_cases() -> Iterator[Case]:
    for code, kinds in PLANTERS.items():
        columns = () if "duplicates" in code else ("leak",)
        for name, (planter, bases) in kinds.items():
            for base in _select_three_datasets(bases, name):
                load = partial(_load_table_with_leak, base, planter)
                yield Case(f"{name} in {base}", f"planted {code}", load, "y", (code,), columns)
    for names in TOGETHER:
        for base in _select_three_datasets(SKEWED if "SMOTE" in names[0] else BINARY + NUMERIC, names[0]):
            load, clean = (
                partial(_load_table_with_leaks, base, names),
                partial(_load_reference_table, base, names),
            )
            yield Case(f"{' + '.join(names)} in {base}", "planted together", load, "y", clean=clean)
