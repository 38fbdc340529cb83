"""A user's Keras model as the `Model` that release/ checks and exports."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import ConfigError
from easyrec_stream.features.settings import SAMPLE_WEIGHT
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release.observers import own_model_observers
from easyrec_stream.run.session import Observer
from easyrec_stream.tf.features.parser import FeatureParser
from easyrec_stream.tf.network import InferenceNetwork
from easyrec_stream.tf.serving.model import TensorFlowModel
from easyrec_stream.tf.tracing import op_types

#: Keras's own limit for a probability's distance from 0 and 1.
_EPSILON = 1e-7
_RESHAPING_OPS = ("Identity", "Reshape", "Squeeze", "ExpandDims", "Cast", "StridedSlice")
_WRITING_OPS = ("Assign", "ResourceScatter", "LookupTableInsert", "LookupTableRemove")
_BINARY_LOSS = re.compile("binary.*crossentropy|bce")
_REGRESSION_LOSS = re.compile("mean.*error|m(s|a|ap|sl)e|huber|log_?cosh|poisson")


def keras_observers(
    config: EasyRecConfig, model: Any, variables: dict[str, tf.Variable], has_prepare: bool
) -> list[Observer]:
    """The health check and the exports, for a model that scores each row from its features."""

    def make_model() -> KerasModel:
        if has_prepare:
            raise ConfigError("prepare needs labels, which requests lack. Move it into the model.")
        return KerasModel(config, network=_OwnNetwork(config, model, variables))

    # A user's model may fail in any way when it is traced.
    return own_model_observers(config, make_model, Exception)


class KerasModel(TensorFlowModel):
    @contextlib.contextmanager
    def spare(self) -> Iterator[TensorFlowModel]:
        # Not every Keras model can be cloned, so this one is used, and restored afterwards.
        values = [(variable, variable.numpy()) for variable in self._network.variables.values()]
        try:
            yield self
        finally:
            for variable, value in values:
                variable.assign(value)

    def export(self, folder: str, checkpoint: Checkpoint) -> dict[str, Any]:
        # The user's code, or an interrupted step, may have changed the weights since.
        with self.spare():
            self.load(checkpoint)
            return super().export(folder, checkpoint)


class _OwnNetwork(InferenceNetwork):
    """The compiled loss says what each output means. Without one, `loss_type` does."""

    def __init__(
        self, config: EasyRecConfig, model: Any, variables: dict[str, tf.Variable]
    ) -> None:
        super().__init__(config, FeatureParser(config, "train"), model, self._logits_of)
        self.variables = variables
        #: For each label, whether the model's output is a probability instead of a logit.
        self._is_probability: dict[str, bool] = {}
        self._is_regression: set[bool] = set()
        if any(op.startswith(_WRITING_OPS) for op in op_types(self._trace(training=False))):
            raise ConfigError(
                "It changes its state with training=False, so scoring would alter it."
            )
        if len(self._is_regression) > 1:
            raise ConfigError("Its losses mix classification and regression.")
        if self._is_regression:
            self.classification = self._ends_in_sigmoid = not self._is_regression.pop()

    def _logits_of(self, model: Any, features: dict[str, Any], training: bool) -> Any:
        features.pop(SAMPLE_WEIGHT, None)
        logits = {}
        output = model(features, training=training)
        by_label = dict(output) if isinstance(output, Mapping) else {self._label_names()[0]: output}
        for label, values in self._by_label(by_label).items():
            if label not in self._is_probability:
                self._is_probability[label] = self._gives_probabilities(label, values)
            logits[label] = values
            if self._is_probability[label]:
                chance = tf.clip_by_value(values, _EPSILON, 1 - _EPSILON)
                logits[label] = tf.math.log(chance) - tf.math.log1p(-chance)
        return logits

    def _gives_probabilities(self, label: str, output: tf.Tensor) -> bool:
        loss = getattr(self.model, "loss", None)
        loss = loss.get(label) if isinstance(loss, Mapping) else loss
        name = str(getattr(loss, "__name__", None) or getattr(loss, "name", loss)).lower()
        if _REGRESSION_LOSS.fullmatch(name.removesuffix("_loss")):
            self._is_regression.add(True)
            return False
        if _BINARY_LOSS.fullmatch(name):
            self._is_regression.add(False)
            settings: dict[str, Any] = getattr(loss, "get_config", dict)()
            if not settings.get("from_logits"):
                return True
        op = output.op
        while op.type in _RESHAPING_OPS:
            op = op.inputs[0].op
        return op.type == "Sigmoid" and (self.classification or False in self._is_regression)
