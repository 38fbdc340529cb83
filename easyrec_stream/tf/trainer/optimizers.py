"""Optimizers on TensorFlow's fused ops. A sparse gradient touches only its own rows.

They are our own because Keras 3's read and write the whole embedding table each step.
"""

import functools
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from easyrec_stream.config.schedules import make_schedule, optimizer_configs, optimizer_settings
from easyrec_stream.errors import ConfigError
from easyrec_stream.protos.train_pb2 import TrainConfig
from easyrec_stream.tf.variables import current_shape

log = logging.getLogger(__name__)

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices
_ADAM_EPSILON = 1e-8


class TableRule(NamedTuple):
    """How the compiled core updates one table."""

    #: Its row in what `Optimizers.apply` returns.
    optimizer: int
    code: int
    slots: list[tf.Variable]


class Optimizers:
    """Applies the optimizers of a validated `train_config`, each to its group of variables.

    Slot variables are created when `apply` is first traced, so trace it before restoring `state`.
    """

    def __init__(
        self,
        train: TrainConfig,
        variables: Mapping[str, tf.Variable],
        wide: Sequence[tf.Variable] = (),
        constraints: Mapping[str, Callable[[tf.Tensor], tf.Tensor]] | None = None,
    ) -> None:
        self._constraints = constraints or {}
        self._train = train
        configs = optimizer_configs(train)
        self._rules = [_update_rule(*optimizer_settings(config)) for config in configs]
        self._schedules = [make_schedule(rule.settings.learning_rate) for rule in self._rules]
        #: As in EasyRec, it scales the gradients of all embeddings, and not their learning rate.
        self._multiplier = 1.0
        if configs[0].HasField("embedding_learning_rate_multiplier"):
            self._multiplier = configs[0].embedding_learning_rate_multiplier
        #: The variables to train: all but the frozen ones.
        self.variables = _unfrozen(variables, list(train.freeze_gradient))
        self._wide = {id(variable) for variable in wide}
        #: The optimizers' own variables, by their names in a checkpoint. `apply` adds to them.
        self.state = {"optimizer/updates": tf.Variable(0, dtype=tf.int64, trainable=False)}
        #: For each variable, the names of its slots in `state`, and their initial values.
        self.initial_slots: dict[str, dict[str, float]] = {}

    def rates(self, step: int) -> np.ndarray:
        return np.array([schedule(step) for schedule in self._schedules], np.float32)

    @property
    def clips(self) -> bool:
        return self._train.gradient_clipping_by_norm > 0

    def apply(
        self, gradients: Mapping[str, Gradient], rates: tf.Tensor, other_squares: Any = 0.0
    ) -> tf.Tensor:
        """Returns a row of numbers for each optimizer, with which the core updates its tables.

        `other_squares` is the sum of the squares of those tables' gradients, for clipping.
        """
        merged = [self._multiplied(name, merge_repeats(each)) for name, each in gradients.items()]
        scale = 1.0
        if self.clips:
            other_squares *= self._multiplier**2
            scale = _clipping_scale(merged, other_squares, self._train.gradient_clipping_by_norm)
            merged = [tf.scalar_mul(tf.cast(scale, each.dtype), each) for each in merged]
        updates = self.state["optimizer/updates"].assign_add(1)
        for name, gradient in zip(gradients, merged, strict=True):
            variable = self.variables[name]
            place = self._group(variable, _is_embedding(variable, gradient))
            slots = self._slots(name, place)
            self._rules[place].apply(variable, gradient, slots, rates[place], updates)
            if constraint := self._constraints.get(name):
                variable.assign(constraint(variable.read_value()))
        scale *= self._multiplier
        return tf.stack([it.numbers(scale, rates[n], updates) for n, it in enumerate(self._rules)])

    def table_rule(self, name: str) -> TableRule:
        """The update rule of a table that the core updates. It creates the table's slots."""
        place = self._group(self.variables[name], True)
        return TableRule(place, self._rules[place].code, self._slots(name, place))

    def _multiplied(self, name: str, gradient: Gradient) -> Gradient:
        if self._multiplier == 1 or not _is_embedding(self.variables[name], gradient):
            return gradient
        return tf.scalar_mul(tf.cast(self._multiplier, gradient.dtype), gradient)

    def _group(self, variable: tf.Variable, embedding: bool) -> int:
        """As in EasyRec: embeddings, then the rest; WideAndDeep puts its wide part first."""
        last = len(self._rules) - 1
        if not self._wide:
            return 0 if embedding else last
        if id(variable) in self._wide:
            return 0
        return min(1, last) if embedding else last

    def _slots(self, name: str, optimizer: int) -> list[tf.Variable]:
        variable, slots = self.variables[name], []
        for _, slot, initial in self._rules[optimizer].slots:
            key = f"optimizer/{name}/{slot}"
            if key not in self.state:
                with tf.init_scope():
                    value = tf.fill(current_shape(variable), tf.cast(initial, variable.dtype))
                    self.state[key] = tf.Variable(value, trainable=False, shape=variable.shape)
                self.initial_slots.setdefault(name, {})[key] = initial
            slots.append(self.state[key])
        return slots


def _unfrozen(variables: Mapping[str, tf.Variable], patterns: list[str]) -> dict[str, tf.Variable]:
    frozen: set[str] = set()
    for pattern in patterns:
        matches = {
            name
            for name, variable in variables.items()
            if re.search(pattern, name) or re.search(pattern, variable.name)
        }
        if not matches:
            raise ConfigError(
                f"freeze_gradient {pattern!r} matches none of the variables: "
                f"{', '.join(variables)}."
            )
        frozen |= matches
    if frozen:
        log.info("freeze_gradient freezes %d of %d variables.", len(frozen), len(variables))
    return {name: variable for name, variable in variables.items() if name not in frozen}


def _is_embedding(variable: tf.Variable, gradient: Gradient) -> bool:
    # A raw feature's embedding has a dense gradient.
    return isinstance(gradient, tf.IndexedSlices) or "embedding_weights" in variable.name


def merge_repeats(gradient: Gradient) -> Gradient:
    """Sums the slices of each row, as the sparse ops would otherwise update it once for each."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, places = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
    return tf.IndexedSlices(values, rows, gradient.dense_shape)


def _clipping_scale(gradients: list[Gradient], other_squares: Any, limit: float) -> tf.Tensor:
    """tf.clip_by_global_norm turns the largest gradients into NaN, as their squares overflow."""
    values = [each.values if isinstance(each, tf.IndexedSlices) else each for each in gradients]
    squares = (2 * tf.nn.l2_loss(tf.cast(each, tf.float64)) for each in values)
    return limit / tf.maximum(tf.sqrt(sum(squares, tf.cast(other_squares, tf.float64))), limit)


class _UpdateRule(NamedTuple):
    """An optimizer's update rule. columns/c/embeddings.c repeats the sparse op as rule `code`."""

    code: int
    settings: Any
    #: The dense and the sparse op, which take the same arguments.
    ops: tuple[Any, Any]
    #: For each slot: the ops' argument, its name in a checkpoint, and its initial value.
    slots: list[tuple[str, str, float]]
    #: The ops' other arguments, in the order in which the compiled core takes them.
    arguments: dict[str, float]

    @property
    def weight_decay(self) -> float:
        return getattr(self.settings, "weight_decay", 0.0)

    def numbers(self, scale: Any, rate: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
        """The seven numbers with which the compiled core applies the rule."""
        own = list(self.arguments.values())
        if powers := self._beta_powers(updates, tf.float32):
            own.insert(2, _bias_correction(**powers))
        numbers = [scale, rate, self.weight_decay, *own, *[0.0] * (4 - len(own))]
        return tf.stack([tf.cast(number, tf.float32) for number in numbers])

    def apply(
        self,
        variable: tf.Variable,
        gradient: Gradient,
        slots: list[tf.Variable],
        rate: tf.Tensor,
        updates: tf.Tensor,
    ) -> None:
        arguments = self.arguments | self._beta_powers(updates, variable.dtype)
        arguments |= {spec[0]: slot.handle for spec, slot in zip(self.slots, slots, strict=True)}
        arguments |= {"var": variable.handle, "lr": tf.cast(rate, variable.dtype)}
        (dense_op, sparse_op), decay = self.ops, self.weight_decay
        if isinstance(gradient, tf.IndexedSlices):
            rows = gradient.indices
            if decay:
                variable.scatter_sub(tf.IndexedSlices(decay * tf.gather(variable, rows), rows))
            sparse_op(grad=gradient.values, indices=rows, **arguments)
        else:
            if decay:
                variable.assign_sub(decay * variable)
            dense_op(grad=gradient, **arguments)

    def _beta_powers(self, updates: tf.Tensor, dtype: tf.DType) -> dict[str, tf.Tensor]:
        """The arguments of Adam's ops that change with each update. Other rules have none."""
        return {
            f"{name}_power": tf.cast(tf.pow(beta, tf.cast(updates, tf.float32)), dtype)
            for name, beta in self.arguments.items()
            if name in ("beta1", "beta2")
        }


def _update_rule(kind: str, settings: Any) -> _UpdateRule:
    raw = tf.raw_ops
    if kind == "adagrad_optimizer":
        ops = raw.ResourceApplyAdagrad, raw.ResourceSparseApplyAdagrad
        slots = [("accum", "adagrad", settings.initial_accumulator_value)]
        return _UpdateRule(0, settings, ops, slots, {})
    if kind in ("momentum_optimizer", "momentumw_optimizer"):
        ops = raw.ResourceApplyMomentum, raw.ResourceSparseApplyMomentum
        arguments = {"momentum": settings.momentum_optimizer_value}
        return _UpdateRule(1, settings, ops, [("accum", "momentum", 0)], arguments)
    if kind == "ftrl_optimizer":
        ops = raw.ResourceApplyFtrlV2, raw.ResourceSparseApplyFtrlV2
        initial = settings.initial_accumulator_value
        slots = [("accum", "ftrl_accumulator", initial), ("linear", "ftrl_linear", 0)]
        arguments = {
            "l1": settings.l1_reg,
            "l2": settings.l2_reg,
            "l2_shrinkage": settings.l2_shrinkage_reg,
            "lr_power": settings.learning_rate_power,
        }
        return _UpdateRule(2, settings, ops, slots, arguments)
    if kind == "rms_prop_optimizer":
        ops = raw.ResourceApplyRMSProp, raw.ResourceSparseApplyRMSProp
        slots = [("ms", "rms", 1), ("mom", "rms_momentum", 0)]
        momentum = settings.momentum_optimizer_value
        arguments = {"rho": settings.decay, "momentum": momentum, "epsilon": settings.epsilon}
        return _UpdateRule(3, settings, ops, slots, arguments)
    assert "adam" in kind, f"{kind} has no update rule"
    ops = raw.ResourceApplyAdam, _sparse_adam
    arguments = {"beta1": settings.beta1, "beta2": settings.beta2, "epsilon": _ADAM_EPSILON}
    return _UpdateRule(4, settings, ops, [("m", "adam_m", 0), ("v", "adam_v", 0)], arguments)


def _sparse_adam(
    var: tf.Tensor,
    m: tf.Tensor,
    v: tf.Tensor,
    lr: tf.Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: tf.Tensor,
    indices: tf.Tensor,
    **powers: tf.Tensor,
) -> None:
    """The op that TensorFlow lacks. It is lazy: a row's moments decay only in steps that use it."""
    read = functools.partial(tf.raw_ops.ResourceGather, indices=indices, dtype=grad.dtype)
    first = beta1 * read(resource=m) + (1 - beta1) * grad
    second = beta2 * read(resource=v) + (1 - beta2) * tf.square(grad)
    change = lr * _bias_correction(**powers) * first / (tf.sqrt(second) + epsilon)
    tf.raw_ops.ResourceScatterUpdate(resource=m, indices=indices, updates=first)
    tf.raw_ops.ResourceScatterUpdate(resource=v, indices=indices, updates=second)
    tf.raw_ops.ResourceScatterSub(resource=var, indices=indices, updates=change)


def _bias_correction(beta1_power: tf.Tensor, beta2_power: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(1 - beta2_power) / (1 - beta1_power)
