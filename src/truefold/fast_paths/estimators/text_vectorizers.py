"""Apply a text vectorizer, alone or in a short pipeline, tokenizing each text only once."""

from collections.abc import Iterator

from truefold.core import dataframes
from truefold.engine.fast_path import FastPath, StepOutput
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineStep
from truefold.fast_paths.arrays import make_transformed_fold_data
from truefold.fast_paths.reimplemented import encoders, transformer_chain, vectorizers


class TextVectorizerFastPath(FastPath):
    name = "words counted once"
    estimator_classes = (
        *(
            f"sklearn.feature_extraction.text.{vectorizer_class.__name__}"
            for vectorizer_class in vectorizers.VECTORIZERS
        ),
        "sklearn.pipeline.Pipeline",
    )
    varying_params = frozenset[str]()
    supported_params = None
    min_group_size = 1

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        step_classes = set(map(type, transformer_chain.list_transformers(step.estimator)))
        is_text_pipeline = not step_classes.isdisjoint(vectorizers.VECTORIZERS) and step_classes.isdisjoint(
            encoders.ENCODERS
        )
        is_supported = (
            is_text_pipeline
            and transformer_chain.is_supported_chain(step.estimator)
            and transformer_chain.has_default_output(step)
        )
        return None if is_supported else "it is not limited to supported text steps"

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        for step in steps:
            matrices = [dataframes.copy_features(X) for X in (fold_data.X, *fold_data.test_sets)]
            transformed = transformer_chain.apply_transformers(step.estimator, matrices, fold_data)
            yield step, make_transformed_fold_data(step, fold_data, transformed)


FAST_PATHS = (TextVectorizerFastPath(),)
