"""Apply a ColumnTransformer of common steps without its validation, copies and string lookups."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from truefold.engine.fast_path import FastPath, FastPathNotApplicable, StepOutput, is_nonnegative_number
from truefold.engine.fold_data import FoldData
from truefold.engine.internal_cv import make_internal_cv_params
from truefold.engine.pipeline_spec import PipelineStep
from truefold.fast_paths.arrays import make_transformed_fold_data
from truefold.fast_paths.reimplemented import encoders, transformer_chain


class ColumnTransformerFastPath(FastPath):
    name = "direct encoding"
    estimator_classes = ("sklearn.compose.ColumnTransformer",)
    varying_params = frozenset[str]()
    supported_params = None
    min_group_size = 1

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        params = step.params
        is_supported = (
            params["remainder"] == "drop"
            and not (params["transformer_weights"] or params["verbose"])
            and is_nonnegative_number(params["sparse_threshold"])
            and 0 < len({name for name, *_ in params["transformers"]}) == len(params["transformers"])
            and all(
                _is_explicit_column_spec(columns) and transformer_chain.is_supported_chain(transformer)
                for _, transformer, columns in params["transformers"]
            )
            and transformer_chain.has_default_output(step)
        )
        return (
            None
            if is_supported
            else "it is not limited to supported imputers, scalers, encoders and vectorizers"
        )

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        return (
            (step, make_transformed_fold_data(step, fold_data, _transform_columns(step, fold_data)))
            for step in steps
        )


def _transform_columns(step: PipelineStep, fold_data: FoldData) -> list[Any]:
    """Return the transformed training set, followed by each transformed test set."""
    cv_params = make_internal_cv_params(step, fold_data.rows, fold_data.splitter)
    column_transformer = clone(step.estimator).set_params(**cv_params) if cv_params else step.estimator
    transformed = [
        transformer_chain.apply_transformers(
            transformer, [_select_columns(X, columns) for X in (fold_data.X, *fold_data.test_sets)], fold_data
        )
        for _, transformer, columns in column_transformer.transformers
    ]
    train_blocks = [blocks[0] for blocks in transformed]
    density = sum(block.size for block in train_blocks) / sum(np.prod(block.shape) for block in train_blocks)
    is_sparse_output = any(map(sparse.issparse, train_blocks)) and density < step.params["sparse_threshold"]
    return list(map(_stack_sparse if is_sparse_output else _stack_dense, zip(*transformed, strict=True)))


def _is_explicit_column_spec(columns: Any) -> bool:
    return type(columns) in (str, int) or (isinstance(columns, list) and bool(columns))


def _select_columns(X: Any, columns: Any) -> Any:
    """Return a copy of `columns`, which is one name or index, or a list of them."""
    key_types = set(map(type, columns if isinstance(columns, list) else [columns]))
    is_dataframe = isinstance(X, pd.DataFrame)
    if is_dataframe and key_types == {str} and X.columns.is_unique and X.columns.inferred_type == "string":
        return X[columns].copy()
    if (is_dataframe or isinstance(X, np.ndarray)) and key_types == {int}:
        return X.iloc[:, columns].copy() if is_dataframe else X[:, columns].copy("K")
    raise FastPathNotApplicable("its columns are not names or indices in a DataFrame or an array")


def _stack_sparse(blocks: tuple[Any, ...]) -> Any:
    sparse_blocks = [
        block
        if sparse.issparse(block)
        else encoders.make_csr_from_rows(block, np.indices(block.shape)[1], block.shape[1])
        for block in blocks
    ]
    stacked = sparse.hstack(sparse_blocks, "csr")
    if not all(map(sparse.issparse, blocks)):
        stacked.sort_indices()  # Stacking with dense blocks sorts the indices in scikit-learn.
    return stacked


def _stack_dense(blocks: tuple[Any, ...]) -> np.ndarray:
    return np.hstack([block.toarray() if sparse.issparse(block) else block for block in blocks])


FAST_PATHS = (ColumnTransformerFastPath(),)
