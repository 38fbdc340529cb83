"""A step that several workers take together.

Each runs the model on its own rows, outside the strategy; only the sums go through its collectives.
So a worker without rows never runs the model, which might fail or yield NaN on an empty batch. All
apply the same sums with the same ops, so their variables stay identical.

A step needs one all-reduce. What is to be gathered rather than added (embedding gradients, scores)
rides in it too: each worker fills its own stretch of the vector, and leaves the others' at zero.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from easyrec_stream.training.optimizers import Gradient, merge_repeats
from easyrec_stream.training.progressive import Scores
from easyrec_stream.training.step import Learner, outcome, to_scores, trace

# Before its values, a slice has its table's number, and its row as two digits that fit a float32.
_HEAD = 3
_BASE = 1 << 24


class Share(NamedTuple):
    """One worker's part of a step, weighted by its rows."""

    #: The dense gradients, then what the forward pass added to the model's own state.
    added: tf.Tensor
    #: Matrices: the scores, then the gradient slices of each width.
    gathered: list[tf.Tensor]

    def lengths(self) -> list[int]:
        return [matrix.shape[0] for matrix in self.gathered]


class JointStep:
    def __init__(self, learner: Learner, strategy: tf.distribute.Strategy) -> None:
        self._network, self._optimizers = learner.network, learner.optimizers
        self._strategy = strategy
        self._state = [each for each in self._network.state.values() if each.dtype != tf.bool]
        self._dense: dict[str, tf.Variable] = {}
        self._tables: dict[int, list[str]] = defaultdict(list)
        self._share = trace(self._make_share, *self._network.parser.signature)
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, self._share.structured_outputs)
        self._nothing = tf.nest.map_structure(_zeros, specs)
        margins = tf.TensorSpec([len(specs.gathered), 2], tf.int32)
        self._combine = trace(
            self._make_combine, tf.TensorSpec([None]), margins, specs.added, *specs.gathered
        )

    def share(self, packed: Sequence[tf.Tensor] | None) -> Share:
        """Leaves all variables as they were, and talks to nobody."""
        return self._nothing if packed is None else self._share(*packed)

    def combine(self, step: int, share: Share, lengths: np.ndarray, index: int) -> Scores:
        """Every worker calls this if any has rows. `lengths` has each one's `Share.lengths()`."""
        margins = np.stack([lengths[:index].sum(0), lengths[index + 1 :].sum(0)], axis=1)
        inputs = tf.constant(self._optimizers.rates(step)), tf.constant(margins.astype(np.int32))
        return to_scores(self._combine(*inputs, share.added, *share.gathered))

    def _make_share(self, *packed: tf.Tensor) -> Share:
        before = [variable.read_value() for variable in self._state]
        gradients, scores = outcome(self._network, self._optimizers, packed)
        rows = tf.cast(tf.shape(scores)[0], tf.float32)
        added = []
        slices: dict[int, list[tf.Tensor]] = defaultdict(list)
        for name, gradient in gradients.items():
            variable = self._optimizers.variables[name]
            if isinstance(gradient, tf.IndexedSlices):
                width = variable.shape[1:].num_elements()
                slices[width].append(_pack(gradient, len(slices[width]), width, rows))
                self._tables[width].append(name)
            else:
                added.append(_flat(gradient, variable) * rows)
                self._dense[name] = variable
        for variable, old in zip(self._state, before, strict=True):
            change = _flat(tf.cast(variable, tf.float64) - tf.cast(old, tf.float64), variable)
            added.append(change if _is_count(variable) else change * rows)
            variable.assign(old)
        scores = tf.ensure_shape(scores, [None, 2 + 2 * len(self._network.labels)])
        return Share(
            tf.concat([tf.zeros([0]), *added], axis=0),
            [scores, *(tf.concat(parts, axis=0) for parts in slices.values())],
        )

    def _make_combine(
        self, rates: tf.Tensor, margins: tf.Tensor, added: tf.Tensor, *gathered: tf.Tensor
    ) -> tf.Tensor:
        padded = [
            tf.pad(matrix, tf.stack([margins[place], [0, 0]]))
            for place, matrix in enumerate(gathered)
        ]
        vector = tf.concat([added, *(tf.reshape(matrix, [-1]) for matrix in padded)], axis=0)
        sizes = [each.shape.num_elements() for each in (*self._dense.values(), *self._state)]
        parts = tf.split(all_add(self._strategy, vector), [*sizes, *map(tf.size, padded)])
        scores, *slices = [
            tf.reshape(part, [-1, matrix.shape[1]])
            for part, matrix in zip(parts[len(sizes) :], gathered, strict=True)
        ]
        rows = tf.cast(tf.shape(scores)[0], tf.float32)
        sums = iter(parts)
        gradients: dict[str, Gradient] = {
            name: _shaped(next(sums) / rows, variable) for name, variable in self._dense.items()
        }
        for variable in self._state:
            variable.assign_add(
                _shaped(next(sums) / (1 if _is_count(variable) else rows), variable)
            )
        for names, matrix in zip(self._tables.values(), slices, strict=True):
            by_table = tf.dynamic_partition(matrix, tf.cast(matrix[:, 0], tf.int32), len(names))
            for name, part in zip(names, by_table, strict=True):
                gradients[name] = _unpack(part, self._optimizers.variables[name], rows)
        self._optimizers.apply(gradients, rates)
        return scores


def all_add(strategy: tf.distribute.Strategy, tensor: tf.Tensor) -> tf.Tensor:
    # A collective needs to know its input's device, which tf.identity gives it here.
    return strategy.run(lambda: _replica().all_reduce("SUM", tf.identity(tensor)))


def all_gather(strategy: tf.distribute.Strategy, tensor: tf.Tensor) -> tf.Tensor:
    return strategy.run(lambda: _replica().all_gather(tf.identity(tensor), axis=0))


def _replica() -> tf.distribute.ReplicaContext:
    return tf.distribute.get_replica_context()


def _is_count(variable: tf.Variable) -> bool:
    """The workers' changes to a count add up. Those to anything else are averaged."""
    return variable.aggregation == tf.VariableAggregation.SUM or variable.dtype.is_integer


def _pack(gradient: tf.IndexedSlices, table: int, width: int, rows: tf.Tensor) -> tf.Tensor:
    merged = merge_repeats(gradient)
    places = tf.cast(tf.reshape(merged.indices, [-1]), tf.int64)
    head = tf.stack([tf.zeros_like(places) + table, places // _BASE, places % _BASE], axis=1)
    values = tf.reshape(tf.cast(merged.values, tf.float32), [-1, width])
    return tf.concat([tf.cast(head, tf.float32), values * rows], axis=1)


def _unpack(matrix: tf.Tensor, variable: tf.Variable, rows: tf.Tensor) -> tf.IndexedSlices:
    _, high, low = tf.unstack(tf.cast(matrix[:, :_HEAD], tf.int64), _HEAD, axis=1)
    values = tf.reshape(matrix[:, _HEAD:] / rows, [-1, *variable.shape[1:]])
    return tf.IndexedSlices(tf.cast(values, variable.dtype), high * _BASE + low)


def _flat(tensor: tf.Tensor, like: tf.Variable) -> tf.Tensor:
    return tf.reshape(tf.cast(tensor, tf.float32), [like.shape.num_elements()])


def _shaped(vector: tf.Tensor, like: tf.Variable) -> tf.Tensor:
    return tf.reshape(tf.cast(vector, like.dtype), like.shape)


def _zeros(spec: tf.TensorSpec) -> tf.Tensor:
    return tf.zeros([size or 0 for size in spec.shape], spec.dtype)
