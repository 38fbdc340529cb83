"""A config's model with its feature parsing: what training, scoring and export all run."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import tensorflow as tf

from easyrec_stream.config.scope import is_classification, is_plug_in
from easyrec_stream.errors import ConfigError, TrainingError, suggest
from easyrec_stream.features import settings
from easyrec_stream.features.settings import SAMPLE_WEIGHT
from easyrec_stream.protos.model_pb2 import LossType
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release.export_scores import named_outputs
from easyrec_stream.tf.features.parser import FeatureParser
from easyrec_stream.tf.keras_compat import all_layers, has_plain_table, is_seed_state, tf_variable
from easyrec_stream.tf.models import build_model
from easyrec_stream.tf.models.id_maps import IdMap, is_only_traced
from easyrec_stream.tf.tracing import setting, trace
from easyrec_stream.tf.variables import named_variables
from easyrec_stream.tf.weights import SavedWeights

_SCOPE = "model/"
_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
_TABLE_WRITES = ("LookupTableInsert", "LookupTableRemove")


class InferenceNetwork:
    """Any Keras model behind the config's features: the part that scoring and export run."""

    def __init__(
        self, config: EasyRecConfig, parser: FeatureParser, model: Any, call: Callable[..., Any]
    ) -> None:
        """`call(model, features, training)` returns the logits, or a dict of them by label."""
        self._config, self.parser, self.model, self._call = config, parser, model, call
        self.classification = is_classification(config)
        self._ends_in_sigmoid = config.model_config.loss_type != LossType.L2_LOSS
        self._late_positives = config.train_config.late_positives
        #: The labels that the model predicts.
        self.labels: list[str] = []
        #: The model's variables, by their names in a checkpoint.
        self.variables: dict[str, tf.Variable] = {}

    def parse(self, *tensors: tf.Tensor) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
        """The features and labels of `parser.pack(table)`."""
        return self.parser.parse(self.parser.unpack(*tensors))

    def logits(self, features: Mapping[str, Any], training: bool = False) -> dict[str, tf.Tensor]:
        """A float32 [rows] for each of `labels`."""
        return self._by_label(self._call(self.model, dict(features), training))

    def predictions(self, logits: tf.Tensor) -> tf.Tensor:
        """Probabilities, or values for regression."""
        return tf.sigmoid(logits) if self._ends_in_sigmoid else logits

    def outputs(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """What an export returns."""
        return named_outputs(self.logits(features), self.predictions, self.classification)

    def row_losses(self, logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """The training loss. All three are [rows, labels]."""
        if self._late_positives:
            return _late_positive_losses(logits, labels)
        if self.classification:
            return tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
        return tf.square(self.predictions(logits) - labels)

    def row_weights(self, features: Mapping[str, Any], rows: tf.Tensor) -> tf.Tensor:
        if SAMPLE_WEIGHT not in features:
            return tf.ones([rows])
        return tf.reshape(tf.cast(features[SAMPLE_WEIGHT], tf.float32), [rows])

    def restore(self, saved: SavedWeights) -> None:
        saved.restore(self.variables, _SCOPE)

    def _trace(self, training: bool) -> tf.Graph:
        def forward(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            return self.logits(self.parse(*tensors)[0], training)

        with setting(is_only_traced, True):
            traced = trace(forward, *self.parser.signature)
        self.labels = [name for name in self._label_names() if name in traced.structured_outputs]
        return traced.graph

    def _label_names(self) -> list[str]:
        data = self._config.data_config
        names = [*data.label_fields, *(extra.label_name for extra in data.extra_label_func)]
        first = self._config.model_config.label_name
        return sorted(names, key=lambda name: name != first)

    def _by_label(self, output: Any) -> dict[str, tf.Tensor]:
        names = self._label_names()
        outputs = dict(output) if isinstance(output, Mapping) else {names[0]: output}
        model = f"The model {self._config.model_config.model_class}".rstrip()
        for name, logits in outputs.items():
            if name not in names:
                raise ConfigError(
                    f"{model} returns logits for {name!r}, which is not in "
                    f"label_fields.{suggest(str(name), names)}"
                )
            if not tf.is_tensor(logits) or not one_per_row(logits):
                found = logits.shape if tf.is_tensor(logits) else type(logits).__name__
                raise ConfigError(
                    f"{model} must return one logit a row, as [rows] or [rows, 1], not {found}."
                )
        return {k: tf.reshape(tf.cast(outputs[k], tf.float32), [-1]) for k in names if k in outputs}


class Network(InferenceNetwork):
    """The model of a validated config, with fresh weights and all that our trainer needs."""

    def __init__(self, config: EasyRecConfig, mode: str = "train") -> None:
        # Only a plug-in's call gets AutoGraph, which is slow and rewrites error messages.
        is_built_in = not is_plug_in(config.model_config.model_class)
        call = _call if is_built_in else tf.autograph.to_graph(_call)
        super().__init__(config, FeatureParser(config, mode), build_model(config), call)
        # A built-in model needs no trace to make its weights, and one takes seconds.
        graph = None if is_built_in else self._trace(training=mode == "train")
        if is_built_in:
            self.labels = self._label_names()[:1]
        #: Whether a plug-in supplies the training loss.
        self.has_own_loss = callable(getattr(self.model, "row_losses", None))
        if self._late_positives and mode == "train":
            self._require_all_labels()
            if self.has_own_loss:
                raise ConfigError(
                    "late_positives corrects only the built-in loss, but the model has its own "
                    "row_losses. Remove one of the two."
                )
        self.variables = {_SCOPE + k: v for k, v in named_variables(self.model).items()}
        maps = [layer for layer in all_layers(self.model) if isinstance(layer, IdMap)]
        in_maps = {id(tf_variable(weight)) for each in maps for weight in each.weights}
        #: The variables that are not part of a dynamic table's id map.
        self.weights = {k: v for k, v in self.variables.items() if id(v) not in in_maps}
        #: Those that the forward pass itself writes, such as batch normalisation's averages.
        self.state = self._written_variables(graph) if graph else self._untrained_variables()
        self._gather_in_place()

    def checked_targets(self, labels: tf.Tensor) -> tf.Tensor:
        """Stops the step at a label that our loss cannot take, and that no row check knew of.

        Those are a plug-in's further labels, and what a user's function computes.
        """
        if not settings.needs_binary_labels(self._config):
            return labels
        known = settings.binary_labels(self._config) & {
            label.field.input_name
            for label in settings.labels(self._config.data_config)
            if not label.field.user_define_fn
        }
        checks = [
            tf.debugging.Assert(
                tf.reduce_all((labels[:, at] >= 0) & (labels[:, at] <= 1)),
                [
                    f"The label {name} is not from 0 to 1, as the loss_type needs. Map it to "
                    "that range, or name it in data_config.binary_labels to reject such rows"
                ],
            )
            for at, name in enumerate(self.labels)
            if name not in known
        ]
        with tf.control_dependencies(checks):
            return tf.identity(labels)

    def own_losses(
        self, labels: Mapping[str, tf.Tensor], logits: Mapping[str, tf.Tensor]
    ) -> tf.Tensor:
        """The float32 [rows] that a plug-in trains on in place of `row_losses`."""
        as_floats = {name: tf.cast(label, tf.float32) for name, label in labels.items()}
        losses = self.model.row_losses(as_floats, dict(logits))
        if not tf.is_tensor(losses) or not one_per_row(losses):
            found = losses.shape if tf.is_tensor(losses) else type(losses).__name__
            raise ConfigError(
                f"The model's row_losses must return one loss a row, as [rows], not {found}. "
                "The trainer applies the sample weights and takes the mean."
            )
        return tf.reshape(tf.cast(losses, tf.float32), tf.shape(next(iter(logits.values()))))

    def penalties(self) -> list[tf.Tensor]:
        """The regularisation of the last call."""
        return [tf.cast(tf.reduce_sum(loss), tf.float32) for loss in self.model.losses]

    def trainable_variables(self) -> dict[str, tf.Variable]:
        fixed = {id(tf_variable(v)) for v in self.model.non_trainable_variables}
        return {k: v for k, v in self.variables.items() if v.trainable and id(v) not in fixed}

    def constraints(self) -> dict[str, Callable[[tf.Tensor], tf.Tensor]]:
        """By variable name. Keras expects the optimizer to apply them after each update."""
        found = {id(tf_variable(each)): each.constraint for each in self.model.weights}
        every = {k: found.get(id(v)) or v.constraint for k, v in self.variables.items()}
        return {name: constraint for name, constraint in every.items() if constraint}

    def _require_all_labels(self) -> None:
        if unused := [n for n in self._config.data_config.label_fields if n not in self.labels]:
            raise ConfigError(
                f"The model does not predict the label {unused[0]!r}, so late_positives would "
                "count its positives as extra impressions. Remove it from label_fields, and drop "
                "the rows in which it alone is positive with a filter."
            )

    def _written_variables(self, graph: tf.Graph) -> dict[str, tf.Variable]:
        """The untrained variables that `graph` writes. Refuses state that checkpoints miss."""
        names = {id(variable.handle): name for name, variable in self.variables.items()}
        random = {id(v.value.handle) for v in self.model.variables if is_seed_state(v)}
        for variable in graph.variables:
            if id(variable.handle) not in names.keys() | random:
                raise TrainingError(
                    f"The model uses the variable {variable.name!r}, which checkpoints would not "
                    "save. Keep it in an attribute of the model or of one of its layers."
                )
        if any(op.type.startswith(_TABLE_WRITES) for op in graph.get_operations()):
            raise TrainingError(
                "The model writes to a lookup table, which checkpoints would not save. Keep what "
                "it learns in variables."
            )
        written = {
            names[id(outer)]
            for outer, inner in graph.captures
            if id(outer) in names and any(op.type not in _READS for op in inner.consumers())
        }
        return {k: v for k, v in self._untrained_variables().items() if k in written}

    def _untrained_variables(self) -> dict[str, tf.Variable]:
        names = sorted(self.weights.keys() - self.trainable_variables().keys())
        return {name: self.variables[name] for name in names}

    def _gather_in_place(self) -> None:
        """Keras 3's Embedding reads its whole table before gathering, which copies it each step."""
        for layer in all_layers(self.model):
            if type(layer) is tf.keras.layers.Embedding and has_plain_table(layer):
                layer.call = partial(_gather, layer)


def one_per_row(tensor: tf.Tensor) -> bool:
    shape = tensor.shape
    return shape.is_compatible_with([None]) or shape.is_compatible_with([None, 1])


def _late_positive_losses(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """For each impression the stream has one negative and p positives, so its odds are p.

    Training on log(p) as the logit therefore leaves p = sigmoid(logits) as the true probability.
    """
    losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, tf.math.log_sigmoid(logits))
    # A row that repeats an impression for one label is not a negative for the others.
    is_repeat = tf.reduce_any(labels > 0, axis=1, keepdims=True)
    return tf.where(is_repeat & (labels <= 0), 0.0, losses)


def _call(model: Any, features: dict[str, Any], training: bool) -> Any:
    return model(features, training=training)


def _gather(layer: Any, inputs: tf.Tensor) -> tf.Tensor:
    ids = tf.cast(inputs, tf.int64)
    rows = tf.gather(layer.embeddings.value, tf.where(ids < 0, ids + layer.input_dim, ids))
    return tf.cast(rows, layer.compute_dtype)
