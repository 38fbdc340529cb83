"""A network as the `Model` that release/ checks, evaluates and exports."""

import contextlib
import functools
import gc
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import ServingError, TrainingError
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release.export import publishes_deltas
from easyrec_stream.release.export_scores import score_served
from easyrec_stream.release.follower import ExportFollower
from easyrec_stream.release.model import Floats, Inspection, ScoredBatch, input_scale
from easyrec_stream.run.deltas import WeightChange
from easyrec_stream.tf.models.block import will_load
from easyrec_stream.tf.network import InferenceNetwork, Network
from easyrec_stream.tf.serving.loaded import LoadedSavedModel
from easyrec_stream.tf.serving.servable import Servable
from easyrec_stream.tf.tracing import setting, trace
from easyrec_stream.tf.variables import current_shape, discard, is_large
from easyrec_stream.tf.weights import SavedWeights, op_message


class TensorFlowModel:
    """Wraps `network`. Without one, it builds the config's model for `mode` on first use.

    `rows_since(step)` gives the rows that training may have changed, for the tables that it knows.
    """

    def __init__(
        self,
        config: EasyRecConfig,
        mode: str = "eval",
        network: InferenceNetwork | None = None,
        rows_since: Callable[[int], Mapping[str, np.ndarray]] = lambda step: {},
    ) -> None:
        self._rows_since = rows_since
        self._config, self._mode, self._given = config, mode, network
        self._spare: TensorFlowModel | None = None
        #: What `load` has filled the network from.
        self._loaded: SavedWeights | None = None
        self._followers: dict[tuple[str, bool], ExportFollower] = {}

    @functools.cached_property
    def _network(self) -> InferenceNetwork:
        return self._given or Network(self._config, self._mode)

    @functools.cached_property
    def _servable(self) -> Servable:
        return Servable(self._config, self._network)

    @property
    def labels(self) -> list[str]:
        return self._network.labels

    @property
    def classification(self) -> bool:
        return self._network.classification

    def load(self, checkpoint: Checkpoint) -> None:
        # Opened first, because a running trainer may prune it while the network is being built.
        saved = SavedWeights(checkpoint)
        with setting(will_load, True):
            network = self._network
        network.restore(saved)
        self._loaded = None if self._given else saved

    @contextlib.contextmanager
    def spare(self) -> Iterator["TensorFlowModel"]:
        # A second network, because nothing may assign to the tables of the fused step.
        self._spare = self._spare or TensorFlowModel(self._config, rows_since=self._rows_since)
        self._spare._followers = self._followers
        try:
            yield self._spare
        finally:
            self._spare._discard_tables()
            self._spare._loaded = None

    def score(self, table: pa.Table) -> ScoredBatch:
        return self._run(self._scoring, table)

    def predict(self, table: pa.Table) -> dict[str, Floats]:
        """The outputs that an export gives. The rows need no labels."""
        return self._run(self._predicting, table)

    def inspect(self, table: pa.Table) -> Inspection:
        # This runs eagerly, because one batch for each checkpoint costs less than a trace.
        network = self._network
        try:
            features, labels = network.parse(*network.parser.pack(table))
            logits = network.logits(features)
        except tf.errors.OpError as error:
            raise TrainingError(op_message(error)) from error
        variances = [v for name, v in network.variables.items() if name.endswith("moving_variance")]
        variance = max((float(np.max(each.numpy(), initial=0)) for each in variances), default=0)
        return Inspection(
            np.stack([logits[name] for name in self.labels], axis=1),
            np.stack([np.ravel(labels[name]) for name in self.labels], axis=1),
            variance**0.5,
            input_scale(features),
        )

    def mean_loss(self, logits: Floats, labels: Floats) -> float:
        targets = tf.constant(np.asarray(labels, np.float32))
        return float(np.mean(self._network.row_losses(tf.constant(logits), targets)))

    def prepare_export(self) -> None:
        _ = self._servable  # Tracing it raises if the model cannot be exported.

    def export(self, folder: str, checkpoint: Checkpoint) -> dict[str, Any]:
        return self._servable.write(folder, checkpoint.step or 0, checkpoint.offset().text)

    def changes(self, export_dir: str) -> tuple[str, dict[str, WeightChange]] | None:
        follower = self._follow(export_dir, with_deltas=True)
        assert isinstance(follower.model, LoadedSavedModel)
        if follower.problem:
            return None
        changes = follower.model.changes_to(self._servable.weights, self._rows_since(follower.step))
        return None if changes is None else (follower.record["id"], changes)

    def score_export(
        self, folder: str, tables: list[pa.Table], own: list[ScoredBatch], with_deltas: bool = False
    ) -> list[ScoredBatch] | None:
        export_dir = os.path.dirname(folder)
        if publishes_deltas(self._config):
            return score_served(self, self._follow(export_dir, with_deltas), tables, own)
        # The export takes the place of loaded tables in memory, as they can be read again.
        discarded = self._discard_tables()
        try:
            return score_served(self, self._follow(export_dir, with_deltas), tables, own)
        finally:
            # A loaded SavedModel has reference cycles, which would keep its tables for long.
            gc.collect()
            for name, variable in discarded.items():
                assert self._loaded is not None
                self._loaded.read_into(variable, name)

    def _discard_tables(self) -> dict[str, tf.Variable]:
        """Frees the large variables that `load` has filled, and returns them."""
        variables = self._network.variables if self._loaded else {}
        large = {
            name: each for name, each in variables.items() if is_large(each, current_shape(each))
        }
        for variable in large.values():
            discard(variable)
        return large

    def _follow(self, export_dir: str, with_deltas: bool) -> ExportFollower:
        """The newest export. It stays in memory only if the job publishes deltas."""
        if follower := self._followers.get((export_dir, with_deltas)):
            follower.refresh()
            return follower
        try:
            follower = ExportFollower(export_dir, LoadedSavedModel, with_deltas)
        except ServingError as error:
            raise TrainingError(str(error)) from error
        if publishes_deltas(self._config):
            self._followers[export_dir, with_deltas] = follower
        return follower

    @functools.cached_property
    def _scoring(self) -> Any:
        network = self._network

        def score(features: dict[str, Any], labels: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            logits, scores = network.logits(features), {}
            for label in network.labels:
                truth, logit = tf.reshape(tf.cast(labels[label], tf.float32), [-1]), logits[label]
                weights = network.row_weights(features, tf.size(truth))
                scores[label] = tf.stack([truth, logit, network.predictions(logit), weights])
            return scores

        return self._trace(score)

    @functools.cached_property
    def _predicting(self) -> Any:
        return self._trace(lambda features, labels: self._network.outputs(features))

    def _trace(self, function: Callable[..., Any]) -> Any:
        network = self._network
        return trace(lambda *tensors: function(*network.parse(*tensors)), *network.parser.signature)

    def _run(self, traced: Any, table: pa.Table) -> dict[str, Floats]:
        try:
            results = traced(*map(tf.constant, self._network.parser.pack(table)))
        except tf.errors.OpError as error:
            raise TrainingError(f"The model failed on a batch: {op_message(error)}.") from error
        arrays = {name: result.numpy() for name, result in results.items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise TrainingError(
                "The model gives a score that is not finite. Scale or filter the raw features "
                "that are far outside their range in training, or use an earlier checkpoint."
            )
        return arrays
