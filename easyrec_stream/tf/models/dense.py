"""Fully connected layers, with batch normalisation, activations and dropout."""

import random
from collections.abc import Sequence
from contextvars import ContextVar

import keras
import tensorflow as tf

from easyrec_stream.errors import ConfigError
from easyrec_stream.protos.feature_pb2 import MLP
from easyrec_stream.protos.model_pb2 import DNN
from easyrec_stream.tf.features.calls import load_function
from easyrec_stream.tf.keras_compat import tf_variable
from easyrec_stream.tf.models.block import Block, CallContext
from easyrec_stream.validation.model import ACTIVATIONS

_TRAINABLE = ("dice", "prelu")
_AVERAGED_BATCHES = 100.0
_EPSILON = 1e-3
#: While our trainer's step is traced: the int64 count of the updates so far, over all runs.
update_count: ContextVar[tf.Variable | None] = ContextVar("update_count", default=None)


class BatchNorm(Block):
    """Unlike Keras's, it accepts empty batches, and its averages are right from the first one."""

    def __init__(self, scope: Sequence[str], width: int, affine: bool = True) -> None:
        super().__init__(scope)
        self.gamma = self.weight("gamma", [width], "ones") if affine else None
        self.beta = self.weight("beta", [width], "zeros") if affine else None
        self.moving_mean = self.statistic("moving_mean", [width], "zeros")
        self.moving_variance = self.statistic("moving_variance", [width], "ones")
        self.batches = self.statistic("batches", [], "zeros")

    def forward(self, values: tf.Tensor, context: CallContext) -> tf.Tensor:
        mean = tf.identity(tf_variable(self.moving_mean))
        variance = tf.identity(tf_variable(self.moving_variance))
        if context.training:
            mean, variance = self._learn(values, mean, variance)
        scale = tf.math.rsqrt(variance + _EPSILON)
        if self.gamma is None:
            return (values - mean) * scale
        scale *= tf_variable(self.gamma)
        return values * scale + (tf_variable(self.beta) - mean * scale)

    def _learn(
        self, values: tf.Tensor, old_mean: tf.Tensor, old_variance: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The batch's mean and variance; with fewer than two rows, the moving averages."""
        rows = tf.cast(tf.shape(values)[0], tf.float32)
        divisor = tf.maximum(rows, 1.0)
        mean = tf.reduce_sum(values, 0) / divisor
        squares = tf.math.squared_difference(values, tf.stop_gradient(mean))
        mean = tf.where(rows > 1, mean, old_mean)
        variance = tf.where(rows > 1, tf.reduce_sum(squares, 0) / divisor, old_variance)
        seen = tf.identity(tf_variable(self.batches))
        count = tf.minimum(seen + 1, _AVERAGED_BATCHES)
        changes = [
            (self.moving_mean, (mean - old_mean) / count),
            (self.moving_variance, (variance - old_variance) / count),
            (self.batches, tf.where(rows > 1, count - seen, 0.0)),
        ]
        updates = [tf_variable(v).assign_add(tf.stop_gradient(change)) for v, change in changes]
        with tf.control_dependencies(updates):
            return tf.identity(mean), tf.identity(variance)


class Activation(Block):
    def __init__(self, scope: Sequence[str], name: str, width: int) -> None:
        super().__init__(scope)
        kind = name.lower() or "linear"
        self.alpha = self.weight("alpha", [width], "zeros") if kind in _TRAINABLE else None
        self.norm = BatchNorm([*scope, "bn"], width, affine=False) if kind == "dice" else None
        if kind not in ACTIVATIONS:
            self._function = load_function(name, "activation")
        else:
            self._function = (
                tf.identity if kind in (*_TRAINABLE, "linear") else getattr(tf.nn, kind)
            )

    def forward(self, values: tf.Tensor, context: CallContext) -> tf.Tensor:
        if self.alpha is None:
            return self._function(values)
        if self.norm is None:
            gate = tf.cast(values > 0, tf.float32)
        else:
            gate = tf.sigmoid(self.norm.forward(values, context))
        return values * (gate + (1 - gate) * tf_variable(self.alpha))


class Linear(Block):
    def __init__(
        self,
        scope: Sequence[str],
        inputs: int,
        units: int,
        bias: bool = True,
        initializer: str = "glorot_uniform",
    ) -> None:
        super().__init__(scope)
        try:
            first = keras.initializers.get(initializer)
        except (ValueError, TypeError) as error:
            raise ConfigError(f"initializer {initializer!r} is not a Keras initializer.") from error
        self.kernel = self.weight("kernel", [inputs, units], first)
        self.bias = self.weight("bias", [units], "zeros") if bias else None

    def forward(self, values: tf.Tensor, context: CallContext) -> tf.Tensor:
        kernel = tf.identity(tf_variable(self.kernel))
        context.kernels.append(kernel)
        values = tf.matmul(values, kernel)
        return values if self.bias is None else tf.nn.bias_add(values, tf_variable(self.bias))


class Hidden(Linear):
    """Layer `index` of a stack."""

    def __init__(self, scope: Sequence[str], inputs: int, stack: DNN | MLP, index: int) -> None:
        units = stack.hidden_units[index]
        norm, activation, bias, initializer = stack.use_bn, stack.activation, True, "glorot_uniform"
        if isinstance(stack, MLP):
            bias, initializer = stack.use_bias, stack.initializer
            if index == len(stack.hidden_units) - 1:
                norm, activation = stack.use_final_bn, stack.final_activation
                bias = stack.use_final_bias
        super().__init__(scope, inputs, units, bias, initializer)
        self.bn = BatchNorm([*scope, "bn"], units) if norm else None
        self.activation = Activation([*scope, "activation"], activation, units)
        self._norm_last = isinstance(stack, MLP) and stack.use_bn_after_activation
        self._dropout = stack.dropout_ratio[index] if stack.dropout_ratio else 0.0

    def forward(self, values: tf.Tensor, context: CallContext) -> tf.Tensor:
        values = super().forward(values, context)
        stages = (self.activation, self.bn) if self._norm_last else (self.bn, self.activation)
        for stage in stages:
            values = values if stage is None else stage.forward(values, context)
        return _dropout(values, self._dropout) if context.training and self._dropout else values


def _dropout(values: tf.Tensor, rate: float) -> tf.Tensor:
    """In our trainer, the mask follows from the step, because XLA ignores a random op's seed."""
    if (count := update_count.get()) is None:
        return tf.nn.dropout(values, rate)
    # Of the stateless ops, only this one gives the same numbers with XLA as without it.
    numbers = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=tf.shape(values),
        # `train_config.random_seed` seeds Python's generator too.
        key=tf.constant([random.getrandbits(63)], tf.uint64),
        counter=tf.cast(tf.stack([0, count]), tf.uint64),
        alg=tf.random.Algorithm.PHILOX.value,
        dtype=tf.int32,
    )
    is_kept = numbers >= int(rate * 2**32) - 2**31
    return tf.where(is_kept, values / (1 - rate), tf.zeros([], values.dtype))


class Stack(Block):
    def __init__(self, scope: Sequence[str], inputs: int, stack: DNN | MLP) -> None:
        super().__init__(scope)
        widths = [inputs, *stack.hidden_units]
        self.hidden = [
            Hidden([*scope, f"dnn_{index}"], width, stack, index)
            for index, width in enumerate(widths[:-1])
        ]
        self.width = widths[-1]

    def forward(self, values: tf.Tensor, context: CallContext) -> tf.Tensor:
        for layer in self.hidden:
            values = layer.forward(values, context)
        return values
