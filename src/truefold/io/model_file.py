"""Save and load models. A file is an ordinary pickle followed by one line of JSON, which pickle ignores.

So `joblib.load` returns the estimator, and the versions are readable even if the pickle fails to load.
"""

import base64
import json
import pickle
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import numpy as np
import pandas as pd

from truefold.core.errors import InputError
from truefold.core.formatting import to_single_line
from truefold.core.hashing import TrainingRowSketch
from truefold.core.serialization import to_jsonable
from truefold.io import Schema, find_columns
from truefold.io.column_inference import is_free_text, is_text
from truefold.io.write import write_atomically

MODEL_FORMAT_VERSION = 1
_TRAILER_PREFIX = b"\ntruefold-model "


@dataclass(frozen=True)
class ScoringSpec:
    """How a model was evaluated, so that `truefold.test` can score it in the same way."""

    metric_name: str  # as it was reported
    metric: Any  # a name or a scorer; None for a scorer that could not be saved or loaded
    positive: Any  # the label of the positive class; None unless there are two classes
    weighted: bool
    weight_column: Any  # None where the score was unweighted, or weighted by values
    baseline_name: str | None = None  # of the user's `baseline`
    baseline_column: Any = None  # None where that was an estimator or values
    gap: int | str = 0
    group_column: Any = None
    is_forward: bool = False  # whether the folds trained on earlier rows only

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-compatible dict.

        The scorer is pickled separately, so that a failure to unpickle it does not prevent loading the model.
        """
        is_named = isinstance(self.metric, str)
        stored: dict[str, Any] = to_jsonable(vars(self) | {"metric": self.metric if is_named else None})
        if not is_named:
            with suppress(Exception):  # `test` then asks for a metric
                stored["scorer"] = base64.b64encode(cloudpickle.dumps(self.metric)).decode()
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "ScoringSpec":
        """Deserialize `stored`, the output of `to_dict`. Unpickling its scorer can run arbitrary code."""
        metric = stored["metric"]
        if "scorer" in stored:
            with suppress(Exception):  # `test` then asks for a metric
                metric = pickle.loads(base64.b64decode(stored["scorer"]))
        return cls(**{field.name: stored[field.name] for field in fields(cls)} | {"metric": metric})


@dataclass(frozen=True)
class SavedModel:
    """An estimator with the metadata of its file."""

    estimator: Any
    schema: Schema | None  # None for a pickle that truefold did not write
    notes: tuple[str, ...] = ()
    training_rows: TrainingRowSketch | None = None
    scoring: ScoringSpec | None = None  # None for a file that does not record its evaluation

    def select_features(self, table: pd.DataFrame) -> pd.DataFrame | pd.Series:
        """Return the estimator's input from `table`: its named columns, or one text column."""
        names = self.schema.names if self.schema else getattr(self.estimator, "feature_names_in_", None)
        if names is not None:
            return table[find_columns(table.columns, names)].set_axis(list(names), axis=1)
        if not _accepts_raw_text(self.estimator):
            return table
        text_columns = [name for name, values in table.items() if is_text(values)]
        text_columns = [name for name in text_columns if is_free_text(table[name])] or text_columns
        if len(text_columns) != 1:
            raise InputError(
                f"The model takes one column of texts, and the table has {len(text_columns)}: "
                "name the column in a ColumnTransformer."
            )
        return table[text_columns[0]].astype("string").fillna("")

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a `prediction` column, and a `proba_CLASS` column per class if the model has them."""
        X = self.select_features(table)
        try:
            columns = {"prediction": np.ravel(self.estimator.predict(X))}
            if hasattr(self.estimator, "predict_proba"):
                proba = np.transpose(self.estimator.predict_proba(X))
                columns |= {
                    f"proba_{label}": class_proba
                    for label, class_proba in zip(self.estimator.classes_, proba, strict=True)
                }
        except Exception as error:
            raise InputError(f"The model cannot predict these rows: {to_single_line(error)[:300]}") from error
        predictions = pd.DataFrame(columns)
        if (is_missing := predictions.isna().any(axis=1)).any():
            raise InputError(f"The model gave no prediction for row {is_missing.argmax()}.")
        return predictions


def _accepts_raw_text(estimator: Any) -> bool:
    """Return whether the first step is a text vectorizer, which would read only a table's header."""
    if hasattr(estimator, "best_estimator_"):
        return _accepts_raw_text(estimator.best_estimator_)
    if steps := getattr(estimator, "steps", None) or getattr(estimator, "transformer_list", None):
        return _accepts_raw_text(next((step for _, step in steps if not hasattr(step, "func")), None))
    return hasattr(estimator, "build_analyzer")


def save_model(
    path: Path,
    estimator: Any,
    schema: Schema,
    target: str,
    training_rows: TrainingRowSketch,
    scoring: ScoringSpec,
) -> None:
    """Write `estimator` and its metadata to `path` atomically."""
    versions = {name: version(name) for name in ("truefold", "scikit-learn")} | {
        "python": platform.python_version()
    }
    metadata = {
        "format": MODEL_FORMAT_VERSION,
        "versions": versions,
        "target": target,
        "schema": schema.to_dict(),
    }
    metadata |= {"trained": asdict(training_rows), "scoring": scoring.to_dict()}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        try:
            cloudpickle.dump(estimator, file)
        except OSError:
            raise
        except Exception as error:
            raise InputError(f"The model cannot be saved: {to_single_line(error)}") from error
        file.write(_TRAILER_PREFIX + json.dumps(metadata).encode() + b"\n")


def load_model(path: Path) -> SavedModel:
    """Load a saved model or any pickled estimator. Unpickling runs code from the file."""
    metadata = _read_trailer(path)
    saved_version, installed_version = (
        metadata.get("versions", {}).get("scikit-learn"),
        version("scikit-learn"),
    )
    version_note = ""
    if saved_version not in (None, installed_version):
        version_note = f"{path} was saved with scikit-learn {saved_version}, and this is {installed_version}."
    try:
        estimator = joblib.load(path)
    except Exception as error:
        problem = "cannot be opened here" if metadata else "is not a model that can be opened here"
        reason = f"{type(error).__name__}: {to_single_line(error)[:200]}"
        raise InputError(f"{path} {problem} ({reason}). {version_note}".strip()) from error
    if not hasattr(estimator, "predict"):
        raise InputError(f"{path} holds a {type(estimator).__name__}, which cannot predict.")
    schema = Schema.from_dict(metadata["schema"]) if metadata else None
    training_rows = TrainingRowSketch(**metadata["trained"]) if metadata.get("trained") else None
    scoring = ScoringSpec.from_dict(metadata["scoring"]) if metadata.get("scoring") else None
    return SavedModel(estimator, schema, (version_note,) if version_note else (), training_rows, scoring)


def _read_trailer(path: Path) -> dict[str, Any]:
    """Return the JSON metadata after the pickle, or {} if there is none."""
    try:
        _, prefix, line = path.read_bytes().rpartition(_TRAILER_PREFIX)
        metadata = json.loads(line) if prefix else {}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is damaged: its last line is truncated or modified.") from error
    if metadata.get("format", MODEL_FORMAT_VERSION) > MODEL_FORMAT_VERSION:
        raise InputError(
            f"{path} was saved by a later truefold (format {metadata['format']}): upgrade to open it."
        )
    return metadata
