"""One training step, traced once. It is fused or plain, as its `Feed` is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from easyrec_stream.errors import ConfigError
from easyrec_stream.metrics.progressive import Scores
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.tf.models.dense import update_count
from easyrec_stream.tf.network import Network, one_per_row
from easyrec_stream.tf.tracing import setting, trace
from easyrec_stream.tf.trainer.changed_rows import ChangedRows
from easyrec_stream.tf.trainer.feeds import choose_feed
from easyrec_stream.tf.trainer.optimizers import Gradient, Optimizers
from easyrec_stream.tf.trainer.xla import IS_FASTER, CompilingGraph


class Backprop(NamedTuple):
    """The result of a batch's forward and backward pass."""

    gradients: dict[str, Gradient]
    #: For each row: its weighted loss, its weight, a logit for each label, and the labels.
    scores: tf.Tensor
    #: The gradient of each matrix that the feed looked up, or None.
    matrices: list[tf.Tensor | None]


def backprop(learner: "Learner", tensors: Sequence[tf.Tensor]) -> Backprop:
    network, variables = learner.network, learner.optimizers.variables
    with learner.feed.inputs(tensors) as (features, labels, matrices), tf.GradientTape() as tape:
        tape.watch(matrices)
        with setting(update_count, learner.optimizers.state["optimizer/updates"]):
            by_label = network.logits(features, training=True)
        logits = tf.stack([by_label[name] for name in network.labels], axis=1)
        targets = tf.stack([_target(name, labels[name]) for name in network.labels], axis=1)
        logits = tf.reshape(logits, tf.shape(targets))
        weights = network.row_weights(features, tf.shape(targets)[0])
        if network.has_own_loss:
            losses = weights * network.own_losses(labels, by_label)
        else:
            targets = network.checked_targets(targets)
            losses = weights * tf.reduce_sum(network.row_losses(logits, targets), axis=1)
        objective = tf.add_n([tf.reduce_mean(losses), *network.penalties()])
    found, looked_up = tape.gradient(objective, [list(variables.values()), list(matrices)])
    if tables := learner.feed.tables:
        tables.train(looked_up)
    pairs = zip(variables, found, strict=True)
    return Backprop(
        {name: gradient for name, gradient in pairs if gradient is not None},
        tf.concat([losses[:, None], weights[:, None], logits, targets], axis=1),
        [None if each is None else tf.convert_to_tensor(each) for each in looked_up],
    )


def _target(name: str, label: tf.Tensor) -> tf.Tensor:
    if not one_per_row(label):
        raise ConfigError(
            f"The label {name!r} has {label.shape[-1]} values a row, and the model gives one "
            "logit. Train on a label whose label_dim is 1."
        )
    return tf.reshape(tf.cast(label, tf.float32), [-1])


def to_scores(scores: tf.Tensor) -> Scores:
    table = scores.numpy()
    labels = table.shape[1] // 2 - 1
    return Scores(
        loss=float(table[:, 0].mean(dtype="float64")),
        weights=table[:, 1],
        logits=table[:, 2:-labels],
        labels=table[:, -labels:],
        row_losses=table[:, 0],
    )


class Learner:
    """A network with its optimizers: all that a step changes."""

    def __init__(self, config: EasyRecConfig, may_fuse: bool = False) -> None:
        """`may_fuse` says that the variables are on this machine's CPU."""
        self._config = config
        self.network = network = Network(config)
        has_wide_part = config.model_config.model_class == "WideAndDeep"
        wide = network.model.wide_variables() if has_wide_part else ()
        self.optimizers = Optimizers(
            config.train_config, network.trainable_variables(), wide, network.constraints()
        )
        self.feed = choose_feed(config, network, self.optimizers, may_fuse)
        #: The plain step tracks no table.
        self.changed_rows = self.feed.tables.changed_rows if self.feed.tables else ChangedRows()

    def compiling(self, graph: Any) -> Any:
        """Lets XLA take over a graph whose last arguments are the feed's tensors, if it may."""
        signature = self.feed.signature
        has_text = any(spec.dtype == tf.string for spec in signature)
        if has_text or not (IS_FASTER and self.feed.tables and self._config.train_config.use_xla):
            return graph
        return CompilingGraph(graph, len(signature), self._config.data_config.batch_size)

    def settle(self) -> None:
        """Call it between a step and any other use of the variables."""
        if self.feed.tables:
            self.feed.tables.give_back()


class Step:
    """The step of a worker that trains alone. Making it also makes the optimizers' variables."""

    def __init__(self, learner: Learner) -> None:
        self._optimizers, self._feed = learner.optimizers, learner.feed
        self._step = learner.compiling(trace_step(learner))

    def __call__(self, step: int, prepared: Sequence[Any]) -> Scores:
        rates, prepared = tf.constant(self._optimizers.rates(step)), self._feed.admit(prepared)
        scores, numbers, matrices = self._step(rates, *self._feed.tensors(prepared))
        if tables := self._feed.tables:
            tables.update(tables.gradients(prepared[0], matrices), numbers.numpy())
        return to_scores(scores)


def trace_step(learner: Learner) -> Any:
    """A graph that takes the learning rates and the feed's tensors, and trains.

    It returns the scores, and then what the feed's tables need for their update.
    """

    def step(rates: tf.Tensor, *tensors: tf.Tensor) -> tuple[Any, ...]:
        gradients, scores, matrices = backprop(learner, tensors)
        return scores, learner.optimizers.apply(gradients, rates), matrices

    return trace(step, tf.TensorSpec([None]), *learner.feed.signature)
