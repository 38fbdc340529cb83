"""Turns each feature of a group into one vector for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from easyrec_stream.features.feature import Feature
from easyrec_stream.tf.features.ids import EmbeddingIds
from easyrec_stream.tf.features.kinds import pool
from easyrec_stream.tf.models.block import Block, CallContext
from easyrec_stream.tf.models.embeddings import GrowingTable, Projection, Table
from easyrec_stream.tf.models.id_maps import IdMap
from easyrec_stream.tf.models.sequences import Combiner, make_combiner, max_steps


@dataclass(eq=False)
class FeatureVector:
    """Computes one feature's vector. The `Encoder` owns the weights."""

    feature: Feature
    ids: EmbeddingIds | None
    matrix: Table | Projection | None
    step_width: int
    combiner: Combiner | None = None
    #: For a dynamic table, what turns its keys into rows.
    id_map: IdMap | None = None

    @property
    def width(self) -> int:
        return self.combiner.width if self.combiner else self.step_width

    @property
    def pooling(self) -> str:
        """How the vectors of a row's ids, or of a step's, are pooled."""
        is_pooled = self.ids and not self.feature.is_single_valued
        return self.feature.config.combiner if is_pooled else "sum"

    def forward(self, context: CallContext) -> tf.Tensor:
        return self._from_ids(self.ids, context) if self.ids else self._from_numbers(context)

    def embed(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(ids, self.step_width) if self.matrix is None else self.matrix.forward(ids)

    def join(
        self,
        vectors: tf.Tensor,
        row_count: tf.Tensor,
        context: CallContext,
        rows: tf.Tensor,
        steps: tf.Tensor | None = None,
        weights: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """The feature's vector from those of its ids, each of which has a row, step and weight."""
        if self.combiner is None:
            return self._sized(_combine(vectors, weights, rows, row_count, self.pooling))
        length = tf.maximum(tf.reduce_max(steps), 0) + 1
        slots, slot_count = rows * length + steps, row_count * length
        by_step = _combine(vectors, None, slots, slot_count, self.pooling)
        filled = tf.math.unsorted_segment_sum(tf.ones_like(slots, tf.float32), slots, slot_count)
        mask = tf.reshape(tf.minimum(filled, 1.0), [-1, length])
        by_step = tf.reshape(by_step, [-1, length, self.step_width])
        return self._sized(self.combiner.forward(by_step, mask, context))

    def project(self, numbers: tf.Tensor, context: CallContext) -> tf.Tensor:
        """The feature's vector from its numbers."""
        numbers = tf.reshape(numbers, [-1, self.feature.number_count(self.combiner is not None)])
        vectors = numbers if self.matrix is None else self.matrix.forward(numbers)
        if self.combiner is None:
            return vectors
        steps = tf.reshape(vectors, [-1, self.feature.max_steps, self.step_width])
        return self._sized(self.combiner.forward(steps, tf.ones(tf.shape(steps)[:2]), context))

    def _sized(self, vectors: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(vectors, [None, self.width])

    def _rows(self, ids: tf.Tensor, context: CallContext) -> tf.Tensor:
        return self.id_map.find(ids, context.training) if self.id_map else ids

    def _from_ids(self, ids: EmbeddingIds, context: CallContext) -> tf.Tensor:
        feature, name, features = self.feature, self.feature.name, context.features
        # Masking is cheaper, but in training its zero gradient would move row 0 by its momentum.
        is_masked = feature.is_single_valued and not context.training
        if name not in context.ids:
            if is_masked:
                context.ids[name] = _masked(self._rows(ids.dense(features), context))
            else:
                found = ids(features)
                context.ids[name] = found.with_values(self._rows(found.values, context))
        if is_masked:
            found, mask = context.ids[name]
            return self._sized(self.embed(found) * mask)
        found = context.ids[name]
        limit = max_steps(feature) if self.combiner else feature.max_steps
        if limit:
            found = tf.sparse.retain(found, found.indices[:, 1] < limit)
        steps = found.indices[:, 1] if self.combiner else None
        weights = features[feature.weight_key].values if feature.has_weights else None
        vectors, rows = self.embed(found.values), found.indices[:, 0]
        return self.join(vectors, found.dense_shape[0], context, rows, steps, weights)

    def _from_numbers(self, context: CallContext) -> tf.Tensor:
        feature = self.feature
        values = tf.stack([tf.cast(context.features[key], tf.float32) for key in feature.keys], -1)
        if feature.is_sequence:
            values = values[:, : feature.max_steps]
        return self.project(values, context)


class Encoder(Block):
    """The weights of a model's wide or deep side, by `embedding_name` or else feature name."""

    def __init__(self, scope: str, wide_width: int = 0, deep: "Encoder | None" = None) -> None:
        """A wide side uses the id maps of its `deep` side."""
        super().__init__([scope])
        self.id_maps: dict[str, IdMap] = {}
        self._id_map = (deep or self)._own_id_map
        self._wide_width = wide_width
        self.tables: dict[str, Table] = {}
        self.projections: dict[str, Projection] = {}
        self.combiners: dict[str, Combiner] = {}
        #: Each `Group` that reads these weights.
        self.groups: list[Any] = []

    def column(self, feature: Feature) -> FeatureVector:
        name = feature.name
        combined = feature.config.HasField("sequence_combiner") and not self._wide_width
        ids = EmbeddingIds(feature) if feature.is_categorical else None
        rows = ids.size if ids else feature.number_count(combined)
        width = self._wide_width or feature.config.embedding_dim
        matrix = self._matrix(feature, ids is not None, rows, width) if width else None
        column = FeatureVector(feature, ids, matrix, width or rows)
        if feature.ev_params:
            column.id_map = self._id_map(feature)
        if combined:
            if name not in self.combiners:
                scope = [self.name, name, "combiner"]
                self.combiners[name] = make_combiner(scope, feature, column.step_width)
            column.combiner = self.combiners[name]
        return column

    def _own_id_map(self, feature: Feature) -> IdMap:
        if (name := feature.table_name) not in self.id_maps:
            self.id_maps[name] = IdMap([self.name, name, "id_map"], feature)
        return self.id_maps[name]

    def _matrix(self, feature: Feature, has_ids: bool, rows: int, width: int) -> Table | Projection:
        name = feature.table_name
        scope: Sequence[str] = [self.name, name]
        if name not in self.tables and name not in self.projections:
            if feature.ev_params:
                self.tables[name] = GrowingTable(scope, feature, width)
            elif has_ids:
                self.tables[name] = Table(scope, feature, rows, width)
            else:
                self.projections[name] = Projection(scope, feature, rows, width)
        return self.tables[name] if name in self.tables else self.projections[name]


def _masked(ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.maximum(ids, 0), tf.cast(ids >= 0, tf.float32)[:, None]


def _combine(
    vectors: tf.Tensor, weights: tf.Tensor | None, rows: tf.Tensor, count: tf.Tensor, combiner: str
) -> tf.Tensor:
    if combiner not in ("mean", "sqrtn"):
        return pool(
            vectors if weights is None else vectors * weights[:, None], rows, count, combiner
        )
    # As in EasyRec, weights below 0 are left out; they could cancel the divisor.
    weights = tf.ones_like(rows, tf.float32) if weights is None else tf.nn.relu(weights)
    if combiner == "mean":
        divisors = pool(weights, rows, count, "sum")
    else:
        divisors = tf.sqrt(pool(tf.square(weights), rows, count, "sum"))
    shares = tf.math.divide_no_nan(weights, tf.gather(divisors, rows))
    return pool(vectors * shares[:, None], rows, count, "sum")
