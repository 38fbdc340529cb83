"""Features whose settings are valid, but do not suit the values in a sample."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from easyrec_stream.config.problems import Problem
from easyrec_stream.config.syntax import quoted
from easyrec_stream.features import cells
from easyrec_stream.features.feature import Feature
from easyrec_stream.features.kinds import resolve_features
from easyrec_stream.features.lists import example_list, unused_separator
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

#: Layers and embeddings are initialized for inputs with a magnitude of about 1.
_LARGEST_INPUT = 30


def value_warnings(config: EasyRecConfig, table: pa.Table) -> Iterator[Problem]:
    for feature in resolve_features(config):
        values = cells.column(table, feature.input_names[0])
        warn = _unscaled if feature.is_raw else _unsplit
        if text := warn(feature, values):
            yield Problem(f"Feature {feature.name!r} {text}", feature.path)


def _unscaled(feature: Feature, values: pa.Array) -> str | None:
    if feature.boundaries or feature.config.normalizer_fn:
        return None
    if values.type == pa.string():
        separators = feature.config.separator + feature.config.seq_multi_sep
        values = cells.split(values, separators or "|").values
    numbers = cells.floats(values, np.float64)
    if not len(numbers := numbers[np.isfinite(numbers)]):
        return None
    scale = feature.scale
    inputs = (numbers - scale.low) / scale.span if scale else numbers
    if np.abs(inputs).max() <= _LARGEST_INPUT:
        return None
    fault = "far beyond min_val and max_val" if scale else "and is not scaled"
    return (
        f"runs from {numbers.min():g} to {numbers.max():g} in the sample, {fault}. Such large "
        "numbers drown out other features and make the loss diverge. Give it boundaries, a "
        'min_val and max_val that cover it, or normalizer_fn: "tf.math.log1p".'
    )


def _unsplit(feature: Feature, values: pa.Array) -> str | None:
    if values.type != pa.string() or not (feature.is_id_list or feature.inputs[0].is_one_id):
        return None
    if not (found := unused_separator(feature, values)):
        return None
    example = example_list(values, found)
    if feature.is_id_list:
        cause, fix = f"its separator {quoted(feature.config.separator)} splits none", "Set"
    elif found == " ":
        return None  # Several words can be one name.
    else:
        cause, fix = "an IdFeature splits none", "If that is unintended, make it a TagFeature with"
    return (
        f"holds lists such as {example!r}, but {cause}, so each whole list is one id. "
        f"{fix} separator: {quoted(found)}."
    )
