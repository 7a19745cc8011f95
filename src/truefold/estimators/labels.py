"""Keep parameters that name class labels correct when the labels are encoded as 0, 1, 2..."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier

from truefold.estimators.inspection import get_params, get_parts

_KEYED_BY_LABEL = "class_weight", "sampling_strategy"


def encode_label_params(estimator: Any, classes: np.ndarray, training_classes: np.ndarray) -> None:
    """Replace each label in the parameters of `estimator` by its index in `training_classes`, in place.

    A value that is not one of `classes` is left for the estimator to interpret or reject.
    """
    labels = set(classes.tolist())
    indices = {label: index for index, label in enumerate(training_classes.tolist())}
    params, encoded_params = get_params(estimator), dict[str, Any]()
    for prefix, part in get_parts(estimator, params).items():
        for name in _KEYED_BY_LABEL:
            value = params.get(prefix + name)
            if isinstance(value, Mapping) and labels.issuperset(value):
                encoded_params[prefix + name] = {indices[key]: value[key] for key in value if key in indices}
        name = "constant" if isinstance(part, DummyClassifier) else "pos_label"
        if np.isscalar(value := params.get(prefix + name)) and value in indices:
            encoded_params[prefix + name] = indices[value]
    if encoded_params:
        estimator.set_params(**encoded_params)
