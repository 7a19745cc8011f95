"""Build the pipeline steps that turn each type of column into numbers."""

from collections import defaultdict
from collections.abc import Iterator
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)

from truefold import steps
from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.tokenization import get_unspaced_options
from truefold.io.column_inference import NON_NUMERIC_PATTERN, is_nearly_unique, sample_distinct_texts
from truefold.presets.column_types import (
    MAX_ONE_HOT_CATEGORIES,
    ColumnsByType,
    is_numeric_array,
    is_text_sequence,
)

_MAX_TARGET_ENCODER_CLASSES = 10
_SVD_COMPONENTS = 40
_MAX_VOCABULARY_SIZE = 50_000
_PADDED_INTEGER = r"^0*(\d+)(?:\.0)?$"


class _Branch(NamedTuple):
    """One transformer of the ColumnTransformer."""

    name: str
    steps: list[Any]
    columns: Any  # A list of names, or one name for steps that take a Series.


class _TextFormat(NamedTuple):
    """How a column is converted to strings with no missing values."""

    is_bytes: bool = False
    fill_value: str = ""
    is_missing_ambiguous: bool = False

    def build_steps(self, row_count: int) -> list[Any]:
        return [
            *([_make_method_step("map", repr, na_action="ignore")] if self.is_bytes else []),
            _make_method_step("astype", "string"),
            *([steps.MissingLabelCheck(min_rows=row_count)] if self.is_missing_ambiguous else []),
            _make_method_step("fillna", self.fill_value),
        ]


def build_preprocessing(
    dataset: Dataset, columns: ColumnsByType, *, scale: bool, dense: bool
) -> list[tuple[str, Any]]:
    """Build the steps before the model. With `dense`, text becomes SVD components, not sparse TF-IDF."""
    X = dataset.features
    if sparse.issparse(X):
        return [("scale", MaxAbsScaler())] if scale else []
    if is_text_sequence(X):
        texts = pd.Series(X)
        is_one_token = is_nearly_unique(texts) and texts.str.fullmatch(r"[!-~]*").all()
        vectorizer = _build_vectorizer(texts, by_character=is_one_token, dense=dense)
        conversion = _infer_text_format(texts).build_steps(len(dataset))
        return [("words", make_pipeline(FunctionTransformer(pd.Series), *conversion, *vectorizer))]
    if getattr(X, "ndim", 2) > 2:
        raise InputError(f"A preset needs a table, but X has {X.ndim} dimensions.")
    if is_numeric_array(X):
        cast = [("numbers", _make_method_step("astype", "float64"))] if X.dtype == bool else []
        return cast + list(zip(("impute", "scale"), _build_numeric_steps(scale), strict=False))
    table = dataframes.to_pandas(X)
    branches = [
        *_build_numeric_branches(columns, scale),
        *_build_categorical_branches(dataset, table, columns, scale),
        *_build_date_branches(columns, scale),
        *_build_text_branches(table, columns, dense),
    ]
    # ColumnTransformer reads any name that is not a string as a column index.
    by_name = all(isinstance(name, str) for name in table.columns)
    keys = {name: name if by_name else index for index, name in enumerate(table.columns)}
    transformers = [
        (name, make_pipeline(*parts), [keys[n] for n in names] if isinstance(names, list) else keys[names])
        for name, parts, names in branches
        if not isinstance(names, list) or names
    ]
    is_sparse = bool(columns.text or columns.strings) and not dense
    convert = [] if table is X else [("table", FunctionTransformer(steps.to_pandas))]
    # Set the transformers last, because set_output recurses into them and vectorizers lack it.
    prepare = ColumnTransformer([], sparse_threshold=int(is_sparse)).set_output(transform="default")
    return [*convert, ("prepare", prepare.set_params(transformers=transformers))]


def _make_method_step(method: str, *arguments: Any, **options: Any) -> FunctionTransformer:
    """Wrap a pandas method as a step that a saved model can load without truefold."""
    return FunctionTransformer(methodcaller(method, *arguments, **options), feature_names_out="one-to-one")


def _build_numeric_steps(scale: bool) -> list[Any]:
    imputer = SimpleImputer(add_indicator=True, keep_empty_features=True)
    return [imputer, StandardScaler()] if scale else [imputer]


def _build_numeric_branches(columns: ColumnsByType, scale: bool) -> Iterator[_Branch]:
    to_float = _make_method_step("astype", "float64")
    parse = [
        _make_method_step("apply", pd.to_numeric, errors="coerce"),
        to_float,
        _make_method_step("replace", [np.inf, -np.inf], np.nan),
    ]
    strip = [
        _make_method_step("astype", "string"),
        _make_method_step("replace", NON_NUMERIC_PATTERN, "", regex=True),
    ]
    to_days = [_make_method_step("apply", pd.to_timedelta), _make_method_step("div", pd.Timedelta(days=1))]
    numeric_steps = _build_numeric_steps(scale)
    yield _Branch("numbers", [to_float, *numeric_steps], columns.numeric)
    yield _Branch("rough_numbers", [*parse, *numeric_steps], columns.coercible_numeric)
    yield _Branch("quantities", [*strip, *parse, *numeric_steps], columns.quantities)
    yield _Branch("durations", [*to_days, *numeric_steps], columns.durations)


def _build_date_branches(columns: ColumnsByType, scale: bool) -> Iterator[_Branch]:
    for ordinal, (name, date_format) in enumerate(columns.dates.items(), 1):
        dates = FunctionTransformer(steps.date_parts, kw_args={"spelling": date_format})
        yield _Branch(f"date{ordinal}", [dates, *_build_numeric_steps(scale)], name)


def _build_categorical_branches(
    dataset: Dataset, table: pd.DataFrame, columns: ColumnsByType, scale: bool
) -> Iterator[_Branch]:
    one_hot = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=MAX_ONE_HOT_CATEGORIES + 1, sparse_output=False
    )
    target_encoding = [_build_target_encoder(dataset), *([StandardScaler()] if scale else [])]
    for prefix, names, encoding in (
        ("labels", columns.low_cardinality, [one_hot]),
        ("many_labels", columns.high_cardinality, target_encoding),
    ):
        names_by_format = defaultdict(list)
        for name in names:
            names_by_format[_infer_text_format(table[name])].append(name)
        for ordinal, (text_format, group) in enumerate(names_by_format.items(), 1):
            unpadding = [] if text_format.is_bytes else _build_integer_label_steps(table[group])
            parts = [*text_format.build_steps(len(table)), *unpadding, *encoding]
            yield _Branch(prefix if ordinal == 1 else f"{prefix}{ordinal}", parts, group)


def _build_text_branches(table: pd.DataFrame, columns: ColumnsByType, dense: bool) -> Iterator[_Branch]:
    for ordinal, name in enumerate([*columns.text, *columns.strings], 1):
        conversion = _infer_text_format(table[name]).build_steps(len(table))
        vectorizer = _build_vectorizer(table[name], by_character=name in columns.strings, dense=dense)
        yield _Branch(f"text{ordinal}", [*conversion, *vectorizer], name)


def _infer_text_format(values: pd.Series) -> _TextFormat:
    """Infer the format with which to convert `values` to strings.

    `pandas.read_csv` parses a label such as "NA" as a missing value. The label is restored if it is
    unambiguous.
    """
    if pd.api.types.infer_dtype(values) == "bytes":
        return _TextFormat(is_bytes=True)
    labels = pd.Series(values.astype("string").unique()).fillna("")
    missing_labels = set(labels[labels.isin(["", *steps.PANDAS_NA_LABELS])])
    if len(missing_labels) > 1:
        return _TextFormat(is_missing_ambiguous=True)
    return _TextFormat(fill_value=next(iter(missing_labels), ""))


def _build_integer_label_steps(labels: pd.DataFrame) -> list[Any]:
    """Return steps that normalize integer `labels` ("07", "7.0") to "7", unless distinct labels would merge.

    pandas may parse the label "07" in new rows as 7 or 7.0.
    """
    levels = [pd.Series(values.astype(str).unique(), dtype="string") for _, values in labels.items()]
    if any(column.str.match(_PADDED_INTEGER).any() for column in levels) and all(
        column.replace(_PADDED_INTEGER, r"\1", regex=True).is_unique for column in levels
    ):
        return [_make_method_step("replace", _PADDED_INTEGER, r"\1", regex=True)]
    return []


def has_unequal_weights(dataset: Dataset) -> bool:
    return dataset.weights is not None and bool(np.ptp(dataset.weights) > 0)


def _build_target_encoder(dataset: Dataset) -> Any:
    """Return a TargetEncoder, or a WeightedTargetEncoder if `dataset` has weights, time or many classes.

    TargetEncoder is preferred because it can be unpickled without truefold.
    """
    class_count = dataset.n_classes
    is_timed = dataset.metadata.time is not None
    if has_unequal_weights(dataset) or is_timed or class_count > _MAX_TARGET_ENCODER_CLASSES:
        return steps.WeightedTargetEncoder(is_classification=class_count > 0)
    return TargetEncoder(target_type={0: "continuous", 2: "binary"}.get(class_count, "multiclass"))


def _build_vectorizer(texts: pd.Series, *, by_character: bool, dense: bool) -> list[Any]:
    """Build the steps that vectorize `texts`. They also accept a fold with few or no tokens."""
    options: dict[str, Any]
    if by_character:
        options = {"analyzer": "char_wb", "ngram_range": (1, 4)}
    else:
        options = get_unspaced_options(sample_distinct_texts(texts))
    if dense:
        counts = HashingVectorizer(n_features=2**14, alternate_sign=False, norm=None, **options)
        return [counts, TfidfTransformer(sublinear_tf=True), TruncatedSVD(_SVD_COMPONENTS)]
    if not by_character:  # Count the end of the text as a token, so the vocabulary is never empty.
        options["token_pattern"] = options.get("token_pattern", r"\w+") + "|$"
    return [TfidfVectorizer(sublinear_tf=True, max_features=_MAX_VOCABULARY_SIZE, **options)]
