"""A step that several workers take together.

Each runs the model on its own rows, with plain variables, and only the results are added up. So a
worker without rows never runs the model, which might fail or yield NaN on an empty batch. All apply
the same total with the same ops, so on CPUs their variables stay identical.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from easyrec_stream.metrics.progressive import Scores
from easyrec_stream.tf.tracing import trace
from easyrec_stream.tf.trainer.dynamic_tables import GatherKeys
from easyrec_stream.tf.trainer.lookups import BatchLookups, Lookup
from easyrec_stream.tf.trainer.memory import as_array
from easyrec_stream.tf.trainer.optimizers import Gradient, merge_repeats
from easyrec_stream.tf.trainer.step import Learner, backprop, to_scores
from easyrec_stream.tf.trainer.tables import FusedTables, Gradients

# A sparse gradient travels as float32 rows: the table's number, the embedding row's index as two
# digits in base 2**24 (a float32 holds no larger integer exactly), and then the values.
_HEAD = 3
_BASE = 1 << 24


class Contribution(NamedTuple):
    """One worker's part of a step, weighted by its rows; or the total of all workers' parts."""

    #: Summed across workers: the dense gradients, then the forward pass's changes to model state.
    added: Any
    #: Concatenated across workers: the scores, then the gradient slices of each width.
    gathered: list[Any]


class JointStep:
    """Each worker calls `contribute`, the caller combines the results, and each calls `apply`."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._feed = learner, learner.feed
        self._network, self._optimizers = learner.network, learner.optimizers
        self._state = list(self._network.state.values())
        self._dense: dict[str, tf.Variable] = {}
        self._tables: dict[int, list[str]] = defaultdict(list)
        contribute = trace(self._make_contribution, *self._feed.signature)
        self._contribute = learner.compiling(contribute)
        own, _ = contribute.structured_outputs
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, own)
        self._nothing = tf.nest.map_structure(_zeros, specs)
        self._graph_matrices = len(own.gathered)
        self._fused = _FusedSlices(self._feed.tables) if self._feed.tables else None
        if self._fused:
            self._nothing.gathered.extend(self._fused.nothing)
        scalars = tf.TensorSpec([None]), tf.TensorSpec([], tf.float64)
        self._apply = trace(self._make_apply, *scalars, *tf.nest.flatten(specs))

    def contribute(
        self, prepared: Sequence[Any] | None, gather: GatherKeys | None = None
    ) -> Contribution:
        """This worker's part, as NumPy arrays. None means no rows.

        It changes no variable, except that all workers admit the same ids to dynamic tables.
        """
        prepared = self._feed.admit(prepared, gather)
        if prepared is None:
            return self._nothing
        own, matrices = self._contribute(*self._feed.tensors(prepared))
        added, gathered = as_array(own.added), list(map(as_array, own.gathered))
        if self._fused:
            gathered += self._fused.to_matrices(prepared[0], matrices, rows=len(gathered[0]))
        return Contribution(added, gathered)

    def apply(self, step: int, total: Contribution) -> Scores:
        gathered, squares = total.gathered[: self._graph_matrices], 0.0
        if self._fused:
            tables, rows = self._fused.tables, len(gathered[0])
            gradients = self._fused.from_matrices(total.gathered[self._graph_matrices :], rows)
            if self._optimizers.clips:
                squares = np.square(tables.merge(gradients)[2], dtype=np.float64).sum()
        arrays = self._optimizers.rates(step), np.float64(squares), total.added, *gathered
        scores, numbers = self._apply(*map(tf.constant, arrays))
        if self._fused:
            tables.update(gradients, numbers.numpy())
        return to_scores(scores)

    def alone(self, step: int, prepared: Sequence[Any]) -> Scores:
        return self.apply(step, self.contribute(prepared))

    def _make_contribution(self, *tensors: tf.Tensor) -> tuple[Contribution, list[Any]]:
        before = [variable.read_value() for variable in self._state]
        gradients, scores, matrices = backprop(self._learner, tensors)
        rows = tf.cast(tf.shape(scores)[0], tf.float32)
        added = []
        slices: dict[int, list[tf.Tensor]] = defaultdict(list)
        for name, gradient in gradients.items():
            variable = self._optimizers.variables[name]
            if isinstance(gradient, tf.IndexedSlices):
                width = variable.shape[1:].num_elements()
                slices[width].append(_to_matrix(gradient, len(slices[width]), width, rows))
                self._tables[width].append(name)
            else:
                added.append(_flat(gradient, variable) * rows)
                self._dense[name] = variable
        for variable, old in zip(self._state, before, strict=True):
            change = _flat(tf.cast(variable, tf.float64) - tf.cast(old, tf.float64), variable)
            added.append(change if _is_count(variable) else change * rows)
            variable.assign(old)
        scores = tf.ensure_shape(scores, [None, 2 + 2 * len(self._network.labels)])
        gathered = [scores, *(tf.concat(parts, axis=0) for parts in slices.values())]
        return Contribution(tf.concat([tf.zeros([0]), *added], axis=0), gathered), matrices

    def _make_apply(
        self, rates: tf.Tensor, squares: tf.Tensor, added: tf.Tensor, *gathered: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        scores, *slices = gathered
        sizes = [each.shape.num_elements() for each in (*self._dense.values(), *self._state)]
        rows = tf.cast(tf.shape(scores)[0], tf.float32)
        sums = iter(tf.split(added, [*sizes, 0]))
        gradients: dict[str, Gradient] = {
            name: _shaped(next(sums) / rows, variable) for name, variable in self._dense.items()
        }
        for variable in self._state:
            change = next(sums) / (1 if _is_count(variable) else rows)
            if variable.dtype == tf.bool:
                # A flag flips if any worker has flipped it.
                variable.assign(tf.math.logical_xor(variable, _shaped(change, variable)))
            else:
                variable.assign_add(_shaped(change, variable))
        for names, matrix in zip(self._tables.values(), slices, strict=True):
            by_table = tf.dynamic_partition(matrix, tf.cast(matrix[:, 0], tf.int32), len(names))
            for name, part in zip(names, by_table, strict=True):
                gradients[name] = _from_matrix(part, self._optimizers.variables[name], rows)
        return scores, self._optimizers.apply(gradients, rates, squares)


class _FusedSlices:
    """The gradients of the fused step's tables, as a matrix of slices for each width."""

    def __init__(self, tables: FusedTables) -> None:
        self.tables, self._widths = tables, tables.widths
        self._distinct = sorted(set(self._widths))
        self.nothing = [np.zeros((0, _HEAD + width), np.float32) for width in self._distinct]

    def to_matrices(
        self, planned: BatchLookups, matrices: list[Any], rows: int
    ) -> list[np.ndarray]:
        counts, places, values = self.tables.merge(self.tables.gradients(planned, matrices))
        head = np.stack([np.repeat(np.arange(len(counts)), counts), *divmod(places, _BASE)], 1)
        heights = dict.fromkeys(self._distinct, 0)
        by_width = {
            width: np.empty(
                (counts[np.equal(self._widths, width)].sum(), _HEAD + width), np.float32
            )
            for width in heights
        }
        for count, width in zip(counts.tolist(), self._widths, strict=True):
            part = by_width[width][heights[width] :][:count]
            part[:, :_HEAD], head = head[:count], head[count:]
            np.multiply(values[: count * width].reshape(count, width), rows, out=part[:, _HEAD:])
            values, heights[width] = values[count * width :], heights[width] + count
        return list(by_width.values())

    def from_matrices(self, gathered: list[np.ndarray], rows: int) -> Gradients:
        """Each run of one table's slices becomes a lookup that takes one id for each slice."""
        lookups: list[list[Lookup]] = [[] for _ in self._widths]
        matrices: list[np.ndarray] = []
        for matrix in filter(len, gathered):
            table, high, low = matrix[:, :_HEAD].astype(np.int64).T
            places, offsets = high * _BASE + low, np.arange(len(matrix) + 1)
            shares = np.full(len(matrix), 1 / rows, np.float32)
            edges = [0, *(np.flatnonzero(np.diff(table)) + 1).tolist(), len(matrix)]
            for start, end in itertools.pairwise(edges):
                one_each = places[start:end], offsets[: end - start + 1], shares[start:end]
                lookups[table[start]].append((*one_each, 0, len(matrices), _HEAD))
                matrices.append(matrix[start:end])
        return Gradients(tuple(map(tuple, lookups)), tuple(matrices))


def _is_count(variable: tf.Variable) -> bool:
    """The workers' changes to a count add up. Those to anything else are averaged."""
    return variable.aggregation == tf.VariableAggregation.SUM or variable.dtype.is_integer


def _to_matrix(gradient: tf.IndexedSlices, table: int, width: int, rows: tf.Tensor) -> tf.Tensor:
    merged = merge_repeats(gradient)
    places = tf.cast(tf.reshape(merged.indices, [-1]), tf.int64)
    head = tf.stack([tf.zeros_like(places) + table, places // _BASE, places % _BASE], axis=1)
    values = tf.reshape(tf.cast(merged.values, tf.float32), [-1, width])
    return tf.concat([tf.cast(head, tf.float32), values * rows], axis=1)


def _from_matrix(matrix: tf.Tensor, variable: tf.Variable, rows: tf.Tensor) -> tf.IndexedSlices:
    _, high, low = tf.unstack(tf.cast(matrix[:, :_HEAD], tf.int64), _HEAD, axis=1)
    values = tf.reshape(matrix[:, _HEAD:] / rows, [-1, *variable.shape[1:]])
    return tf.IndexedSlices(tf.cast(values, variable.dtype), high * _BASE + low)


def _flat(tensor: tf.Tensor, like: tf.Variable) -> tf.Tensor:
    return tf.reshape(tf.cast(tensor, tf.float32), [like.shape.num_elements()])


def _shaped(vector: tf.Tensor, like: tf.Variable) -> tf.Tensor:
    return tf.reshape(tf.cast(vector, like.dtype), like.shape)


def _zeros(spec: tf.TensorSpec) -> np.ndarray:
    return np.zeros([size or 0 for size in spec.shape], np.float32)
