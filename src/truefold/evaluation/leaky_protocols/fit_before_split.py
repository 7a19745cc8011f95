"""Fit a transformer on all rows before the split."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from sklearn.base import OneToOneFeatureMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures

from truefold.estimators.inspection import is_stateless
from truefold.evaluation.contrast import LeakyProtocol, ReferenceEvaluation, TransformersByPath
from truefold.evaluation.report_data.pipeline_diagram import LeakLocation

ORDER = 1
# Their output columns have the same meaning in every fold, or else differ in number, which raises an error.
_STABLE_OUTPUT_TRANSFORMERS = SimpleImputer | KNNImputer | OneHotEncoder


def iter_protocols(reference: ReferenceEvaluation) -> Iterator[LeakyProtocol]:
    """Yield a protocol for each stateful transformer."""
    transformers = reference.transformers
    stateful = {path: fitted for path, fitted in transformers.items() if _is_stateful(fitted.estimator)}
    names = _make_display_names(stateful, is_preset=reference.plan.preset_name is not None)

    def make_protocol(paths: list[str], fallback: LeakyProtocol | None = None) -> LeakyProtocol:
        named_paths = [path for path in paths if path in names]
        steps = " and ".join(dict.fromkeys(names[path] for path in named_paths))
        return LeakyProtocol(
            "fit-before-split",
            f"fitting {steps} before the split",
            partial(reference.score_with_replacements, paths, FrozenEstimator),
            fallback=fallback,
            location=LeakLocation.from_steps(transformers[path].estimator for path in named_paths),
        )

    steps = defaultdict(list)
    for path, name in names.items():
        steps[name].append(path)
    for paths in steps.values():
        upstream = (upstream_path for path in paths for upstream_path in transformers[path].upstream_paths)
        reshaping = [
            path for path in upstream if not isinstance(transformers[path].estimator, OneToOneFeatureMixin)
        ]
        combined = make_protocol([*reshaping, *paths])
        # After a selector or a PCA, the columns differ between folds, so one fit cannot serve all of them.
        is_separable = all(
            path not in names or isinstance(transformers[path].estimator, _STABLE_OUTPUT_TRANSFORMERS)
            for path in reshaping
        )
        yield make_protocol(paths, combined if reshaping else None) if is_separable else combined


def _make_display_names(transformers: TransformersByPath, is_preset: bool) -> dict[str, str]:
    """Return the display name of each transformer, by path.

    In a preset, transformers of one class share a name, and therefore a protocol. In a user's pipeline,
    the name includes the path.
    """
    class_names = {path: type(transformer.estimator).__name__ for path, transformer in transformers.items()}
    if is_preset:
        return {
            path: name
            for path, name in class_names.items()
            if not _is_unused_imputer(transformers[path].estimator)
        }
    return {
        path: f"{name} ({path.removesuffix(f'__{name.lower()}')})"
        if [*class_names.values()].count(name) > 1
        else name
        for path, name in class_names.items()
    }


def _is_unused_imputer(transformer: Any) -> bool:
    return isinstance(transformer, SimpleImputer) and not len(transformer.indicator_.features_)


def _is_stateful(transformer: Any) -> bool:
    if isinstance(transformer, FrozenEstimator | FunctionTransformer | PolynomialFeatures):
        return False
    return not is_stateless(transformer)
