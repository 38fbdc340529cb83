"""What a framework supplies so that its models can be checked, evaluated and exported."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.run.deltas import WeightChange

Floats = npt.NDArray[np.float32]
#: For each label, an array of [4, rows]: the true values, logits, predictions and row weights.
ScoredBatch = dict[str, Floats]


class Inspection(NamedTuple):
    """What the health check needs to know about one batch in inference mode."""

    #: Both are [rows, labels]. Unlike the results of `Model.score`, they may be NaN or infinite.
    logits: Floats
    labels: Floats
    #: The square root of the largest moving variance of a batch normalisation, or 0 without one.
    moving_deviation: float
    #: The size of the largest numbers among the features, apart from a few outliers. At least 1.
    input_scale: float


def input_scale(features: Mapping[str, Any]) -> float:
    """`Inspection.input_scale`, from dense or sparse features."""
    scale = 1.0
    for feature in features.values():
        values = np.ravel(getattr(feature, "values", feature))
        if values.dtype.kind == "f" and len(values):
            scale = max(scale, float(np.percentile(np.abs(values), 99.8, method="lower")))
    return scale


class Model(Protocol):
    """A model in inference mode. Its methods raise TrainingError if it fails on the rows."""

    @property
    def labels(self) -> list[str]:
        """The labels that it predicts. The gate judges the first."""

    @property
    def classification(self) -> bool: ...

    def load(self, checkpoint: Checkpoint) -> None: ...

    def spare(self) -> AbstractContextManager["Model"]:
        """Lends a model that may `load` other weights. Training's are the same afterwards."""

    def score(self, table: pa.Table) -> ScoredBatch: ...

    def inspect(self, table: pa.Table) -> Inspection: ...

    def mean_loss(self, logits: Floats, labels: Floats) -> float:
        """The loss of predictions that are given as [rows, labels]."""

    def prepare_export(self) -> None:
        """Raises ConfigError if the model cannot be exported, so that a job fails at its start."""

    def export(self, folder: str, checkpoint: Checkpoint) -> dict[str, Any]:
        """Writes the weights that it holds, which are those of `checkpoint`, for a server.

        Returns what the export's record should say about the requests that it takes.
        """

    def score_export(
        self, folder: str, tables: list[pa.Table], own: list[ScoredBatch], with_deltas: bool = False
    ) -> list[ScoredBatch] | None:
        """Scores the rows with an earlier export, for those labels of `own` that it predicts.

        Returns None if the export lacks the first label, or does not accept the rows' fields.
        """


class DeltaModel(Model, Protocol):
    """The model of an adapter that acts on `incr_save_config`."""

    def changes(self, export_dir: str) -> tuple[str, dict[str, WeightChange]] | None:
        """The id of the version that the folder serves, and how its own weights differ from those.

        Returns None if only a whole export can bring servers up to date.
        """
