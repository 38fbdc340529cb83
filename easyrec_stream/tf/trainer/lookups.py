"""Plans the fused step: what the compiled core looks up, and what the graph is fed.

Neighbouring features of a group whose vectors are weighted sums of table rows share one matrix,
which the core fills and the graph takes whole. For any other feature the core only gathers a
vector for each id, and the feature's own ops join them.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from easyrec_stream.features.encoding import EncodedRows, Encoding
from easyrec_stream.features.feature import Feature
from easyrec_stream.features.id_layout import EncodedIds
from easyrec_stream.tf.keras_compat import tf_variable
from easyrec_stream.tf.models.block import CallContext
from easyrec_stream.tf.models.encoder import FeatureVector
from easyrec_stream.tf.models.groups import Group, Vectors
from easyrec_stream.tf.models.sequences import max_steps

#: The combiners that the core applies, in the order of its enum.
COMBINERS = ("sum", "mean", "sqrtn")
#: A projection of more numbers is faster as a matrix product.
_MAX_PROJECTED = 4

#: (ids, offsets, weights, combiner, matrix, first column), as `core.pool_rows` takes it.
Lookup = tuple[Any, ...]


class BatchLookups(NamedTuple):
    """The embedding lookups of one batch."""

    #: The lookups in each table.
    lookups: tuple[tuple[Lookup, ...], ...]
    #: The rows of each matrix.
    heights: list[int]
    #: What the graph takes besides the matrices.
    arrays: list[np.ndarray]
    #: The batch's keys for each dynamic table. Until a step admits them, its lookups hold keys too.
    keys: list[np.ndarray]


class GraphInputs(NamedTuple):
    """The graph's inputs, while it is traced."""

    matrices: Sequence[tf.Tensor]
    arrays: Sequence[tf.Tensor]
    rows: tf.Tensor


class _Pooled(NamedTuple):
    name: str
    table: int
    combiner: int
    matrix: int
    column: int


class _Unpooled(NamedTuple):
    name: str
    #: Sequences are cut to this length, unless it is 0.
    steps: int
    #: None where the graph looks the ids up.
    table: int | None
    matrix: int
    fed: tuple[str, ...]


_Part = Callable[[GraphInputs, CallContext], Vectors]


class LookupPlan:
    """For `groups`, whose features are encoded if they are among `features` and `encoding`'s."""

    def __init__(
        self, groups: Sequence[Group], features: Mapping[str, Feature], encoding: Encoding
    ) -> None:
        self._features, self._encoding = features, encoding
        columns = [column for group in groups for column in group.columns]
        #: The names of the features that the graph must parse.
        self.parsed = {each.feature.name for each in columns if not self._is_encoded(each)}
        # A table is either the core's or the graph's, so that one optimizer sees all its gradient.
        in_graph = {id(each.matrix) for each in columns if not self._suits_core(each)}
        ours = {
            id(c.matrix): c.matrix for c in columns if c.matrix and id(c.matrix) not in in_graph
        }
        self._table_places = {key: place for place, key in enumerate(ours)}
        #: The tables that the core reads.
        self.tables = [tf_variable(matrix.embedding_weights) for matrix in ours.values()]
        by_map: dict[int, list[FeatureVector]] = {}
        for column in columns:
            if column.id_map:
                by_map.setdefault(id(column.id_map), []).append(column)
        #: The columns of each dynamic table.
        self.dynamic = list(by_map.values())
        # A sighting counts once, however many groups have the feature.
        self._key_sources = [{each.feature.name for each in table} for table in self.dynamic]
        #: The widths of the matrices, and the tables that each one reads.
        self.widths: list[int] = []
        self.readers: list[set[int]] = []
        self.specs: list[tf.TensorSpec] = []
        self._pooled: list[_Pooled] = []
        #: In the order of `specs`; a name alone stands for that feature's numbers.
        self._unpooled: list[_Unpooled | str] = []
        self._parts = {id(group): self._plan_group(group) for group in groups}

    def lay_out(self, batch: EncodedRows) -> BatchLookups:
        lookups: list[list[Lookup]] = [[] for _ in self.tables]
        heights, arrays = [len(batch)] * len(self.widths), []
        ids, dense = batch.ids, batch.dense
        for name, table, *place in self._pooled:
            found = ids[name][:3] if name in ids else _as_weighted_ids(dense[name])
            lookups[table].append((*found, *place))
        for each in self._unpooled:
            if isinstance(each, str):
                arrays.append(dense[each])
                continue
            fields = _by_id(ids[each.name], each.steps)
            arrays += [fields[name] for name in each.fed]
            if each.table is not None:
                heights[each.matrix] = count = len(fields["values"])
                one_each = fields["values"], np.arange(count + 1), None
                lookups[each.table].append((*one_each, 0, each.matrix, 0))
        parts = ([ids[name].values for name in names] for names in self._key_sources)
        # A lone feature's array is kept, so that the step finds its rows only once.
        keys = [np.concatenate(each) if len(each) > 1 else each[0] for each in parts]
        return BatchLookups(tuple(map(tuple, lookups)), heights, arrays, keys)

    def vectors(self, group: Group, fed: GraphInputs, context: CallContext) -> list[Vectors] | None:
        """None for a group that is not in the plan."""
        parts = self._parts.get(id(group))
        return None if parts is None else [part(fed, context) for part in parts]

    def is_in_core(self, column: FeatureVector) -> bool:
        return id(column.matrix) in self._table_places

    def _is_encoded(self, column: FeatureVector) -> bool:
        name = column.feature.name
        return name not in self._encoding.refused and self._features.get(name) == column.feature

    def _suits_core(self, column: FeatureVector) -> bool:
        if not self._is_encoded(column):
            return False
        count = self._encoding.widths.get(column.feature.name)
        return count is None or (count <= _MAX_PROJECTED and not column.combiner)

    def _is_pooled(self, column: FeatureVector) -> bool:
        return self.is_in_core(column) and not column.combiner and column.pooling in COMBINERS

    def _plan_group(self, group: Group) -> list[_Part]:
        parts: list[_Part] = []
        for is_pooled, run in itertools.groupby(group.columns, self._is_pooled):
            columns = list(run)
            parts += [self._plan_run(columns)] if is_pooled else map(self._plan_one, columns)
        return parts

    def _plan_run(self, columns: list[FeatureVector]) -> _Part:
        matrix, start = self._add_matrix(columns), 0
        for column in columns:
            table, combiner = self._table_places[id(column.matrix)], COMBINERS.index(column.pooling)
            self._pooled.append(_Pooled(column.feature.name, table, combiner, matrix, start))
            start += column.step_width
        return lambda fed, _: Vectors(fed.matrices[matrix], True)

    def _plan_one(self, column: FeatureVector) -> _Part:
        name, first, learnt = column.feature.name, len(self.specs), bool(column.matrix)
        if not self._is_encoded(column):
            return lambda _, context: Vectors(column.forward(context), learnt)
        if not column.ids:
            self._unpooled.append(name)
            self.specs.append(tf.TensorSpec([None, self._encoding.widths[name]]))
            return lambda fed, context: Vectors(column.project(fed.arrays[first], context), learnt)
        table = self._table_places.get(id(column.matrix))
        matrix = -1 if table is None else self._add_matrix([column])
        wanted = {
            "values": table is None,
            "rows": True,
            "steps": bool(column.combiner),
            "weights": column.feature.has_weights,
        }
        fields = tuple(field for field, is_wanted in wanted.items() if is_wanted)
        steps = max_steps(column.feature) if column.combiner else 0
        self._unpooled.append(_Unpooled(name, steps, table, matrix, fields))
        self.specs += [
            tf.TensorSpec([None], tf.float32 if f == "weights" else tf.int64) for f in fields
        ]

        def part(fed: GraphInputs, context: CallContext) -> Vectors:
            given = dict(zip(fields, fed.arrays[first:], strict=False))
            vectors = column.embed(given.pop("values")) if table is None else fed.matrices[matrix]
            return Vectors(column.join(vectors, fed.rows, context, **given), learnt)

        return part

    def _add_matrix(self, columns: list[FeatureVector]) -> int:
        self.widths.append(sum(column.step_width for column in columns))
        self.readers.append({self._table_places[id(column.matrix)] for column in columns})
        return len(self.widths) - 1


def _as_weighted_ids(numbers: np.ndarray) -> tuple[np.ndarray, ...]:
    """A projection is the sum of all its table's rows, each weighted by a number."""
    return *_all_rows(*numbers.shape), numbers.reshape(-1)


@functools.lru_cache(2 * _MAX_PROJECTED)
def _all_rows(rows: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.tile(np.arange(count), rows), np.arange(rows + 1) * count


def _by_id(ids: EncodedIds, steps: int) -> dict[str, Any]:
    rows = np.repeat(np.arange(len(ids.offsets) - 1), np.diff(ids.offsets))
    fields = {"values": ids.values, "rows": rows, "steps": ids.steps, "weights": ids.weights}
    if steps and ids.steps is not None and not (kept := ids.steps < steps).all():
        return {name: array[kept] for name, array in fields.items() if array is not None}
    return fields
