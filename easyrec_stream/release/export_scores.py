"""Scores labelled rows with the export that is being served, to compare a checkpoint with it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from easyrec_stream.errors import RequestError
from easyrec_stream.features.settings import ARROW_TYPES
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.release.follower import ExportFollower
from easyrec_stream.release.model import Floats, Model, ScoredBatch


def named_outputs(
    logits: Mapping[str, Any], predict: Callable[[Any], Any], classification: bool
) -> dict[str, Any]:
    """An export's outputs, under EasyRec's names. With several labels, each ends in its label."""
    outputs = {}
    for label, values in logits.items():
        suffix = f"_{label}" if len(logits) > 1 else ""
        if classification:
            outputs[f"probs{suffix}"], outputs[f"logits{suffix}"] = predict(values), values
        else:
            outputs[f"y{suffix}"] = predict(values)
    return outputs


def outputs_by_label(model: Model, outputs: Mapping[str, Floats]) -> dict[str, list[Floats]]:
    """The logits and the predictions among an export's outputs, for the model's labels."""
    logits, predictions = ("logits", "probs") if model.classification else ("y", "y")
    suffixes = {label: f"_{label}" for label in model.labels}
    if logits in outputs:
        suffixes = {model.labels[0]: ""}
    return {
        label: [outputs[logits + suffix], outputs[predictions + suffix]]
        for label, suffix in suffixes.items()
        if logits + suffix in outputs
    }


def score_served(
    model: Model, served: ExportFollower, tables: list[pa.Table], own: list[ScoredBatch]
) -> list[ScoredBatch] | None:
    """What `Model.score_export` returns."""
    inputs, scored = served.record["inputs"], []
    types = {each["name"]: ARROW_TYPES[getattr(DatasetConfig, each["type"])] for each in inputs}
    for table, own_scores in zip(tables, own, strict=True):
        if not types.items() <= {field.name: field.type for field in table.schema}.items():
            return None
        try:
            outputs = served.score(**{name: table[name].to_numpy() for name in types})
        except RequestError:
            return None
        by_label = {}
        for label, results in outputs_by_label(model, outputs).items():
            truth, _, _, weights = own_scores[label]
            by_label[label] = np.stack([truth, *results, weights])
        if model.labels[0] not in by_label:
            return None
        scored.append(by_label)
    return scored
