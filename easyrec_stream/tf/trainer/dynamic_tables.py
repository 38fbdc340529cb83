"""Admits and evicts the ids of dynamic tables before each step, in the model's own variables.

What only training needs is kept as optimizer slots of the map's `keys`, so it is saved, compared
between workers and restored as all slots are.
"""

import logging
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.columns.compiled import core
from easyrec_stream.features.id_map import ARRAYS, FIRST_HEIGHT, Admission, links_of
from easyrec_stream.features.parts import hashed_words
from easyrec_stream.run.model_spec import ModelSpec
from easyrec_stream.tf.keras_compat import tf_variable
from easyrec_stream.tf.models.embeddings import initializer
from easyrec_stream.tf.models.encoder import FeatureVector
from easyrec_stream.tf.models.migration import Move
from easyrec_stream.tf.trainer import memory
from easyrec_stream.tf.trainer.lookups import BatchLookups, LookupPlan
from easyrec_stream.tf.trainer.optimizers import Optimizers
from easyrec_stream.tf.trainer.tables import FusedTables
from easyrec_stream.tf.variables import current_shape
from easyrec_stream.tf.weights import SavedWeights

log = logging.getLogger(__name__)

#: Given this worker's keys for each table, or None if it has no rows, returns all workers' keys.
#: It returns None if no worker has rows.
GatherKeys = Callable[[Sequence[Int64s] | None], Sequence[Int64s] | None]

#: A new id starts as one of this many vectors, chosen by its key, so all workers agree on it.
_INITIAL_VECTORS = 4096
_TABLE_NAME = re.compile(r"(.*?)(?:wide|deep)/tables/(.*)/embedding_weights")


class _Array(NamedTuple):
    """A variable that grows, and its name in a checkpoint."""

    name: str
    variable: tf.Variable
    #: The value of its unused rows.
    fill: float


class _Embeddings(NamedTuple):
    """The wide or the deep table behind a map."""

    table: _Array
    slots: list[_Array]
    initial_vectors: np.ndarray


class _RowVariables:
    """The `RowArrays` of a map."""

    def __init__(
        self, tables: FusedTables, own: dict[str, _Array], embeddings: Sequence[_Embeddings] = ()
    ) -> None:
        self._tables, self.own, self.embeddings = tables, own, embeddings

    def __getitem__(self, name: str) -> np.ndarray:
        return self._tables.array(self.own[name].variable)

    @property
    def height(self) -> int:
        return current_shape(self.own["keys"].variable)[0]

    def grow(self, height: int) -> None:
        others = [array for each in self.embeddings for array in (each.table, *each.slots)]
        self._tables.while_borrowed.pop(self, None)
        for _, variable, fill in [*self.own.values(), *others]:
            self._tables.give_back([variable])
            memory.grow(variable, height, fill)
        self.track()

    def track(self) -> None:
        """Call it whenever the height may have changed."""
        self._tables.while_borrowed.pop(self, None)
        changed_rows, height = self._tables.changed_rows, self.height
        changed_rows.track(self.own["keys"].name, height, [each.name for each in self.own.values()])
        for each in self.embeddings:
            changed_rows.track(each.table.name, height)

    def for_core(self, usage: Any) -> object:
        if self not in self._tables.while_borrowed:
            array, marks = self._tables.array, self._tables.changed_rows.marks
            fills = []
            for table, slots, initial_vectors in self.embeddings:
                fills += [(array(table.variable), initial_vectors), (marks[table.name], b"\xff")]
                for _, variable, fill in slots:
                    fills.append((array(variable), np.full_like(initial_vectors[0], fill)))
            own_marks, own = marks[self.own["keys"].name], map(self.__getitem__, self.own)
            id_map = core.open_map((usage, own_marks, *own), tuple(fills))
            self._tables.while_borrowed[self] = id_map
        return self._tables.while_borrowed[self]


class _DynamicTable:
    def __init__(
        self,
        columns: Sequence[FeatureVector],
        tables: FusedTables,
        optimizers: Optimizers,
        names: Mapping[int, str],
    ) -> None:
        """`columns` share one map. `names` has each variable's name in a checkpoint, by its id."""
        id_map, self._optimizers = columns[0].id_map, optimizers
        assert id_map is not None and id_map.feature.ev_params is not None
        self.name, self._params = id_map.feature.table_name, id_map.feature.ev_params

        def of_model(weight: tf.Variable, fill: int) -> _Array:
            return _Array(names[id(tf_variable(weight))], tf_variable(weight), fill)

        keys, links = of_model(id_map.keys, -1), of_model(id_map.links, -1)

        def slot(name: str, height: int = FIRST_HEIGHT) -> _Array:
            dtype, width, fill = ARRAYS.get(name.removeprefix("counted_"), ("int64", 3, 0))
            value = np.full((height, width), fill, dtype)
            variable = tf.Variable(value, trainable=False, shape=[None, width])
            optimizers.state[f"optimizer/{keys.name}/{name}"] = variable
            return _Array(f"optimizer/{keys.name}/{name}", variable, fill)

        embeddings: dict[str, _Embeddings] = {}
        for column in columns:
            assert column.matrix is not None
            table, width = of_model(column.matrix.embedding_weights, 0), column.step_width
            if table.name not in embeddings:
                make = initializer(column.feature, _INITIAL_VECTORS, width, _seed(table.name))
                vectors = np.array(make((_INITIAL_VECTORS, width)), np.float32, order="C")
                embeddings[table.name] = _Embeddings(table, [], vectors)
        own = {"keys": keys, "links": links, "last_steps": slot("last_steps")}
        self.admitted = _RowVariables(tables, own, list(embeddings.values()))
        self._counted = _RowVariables(tables, {name: slot(f"counted_{name}") for name in ARRAYS})
        #: How many ids were admitted, have expired and were evicted for room, in all runs.
        self.totals = slot("totals", 1).variable
        self.is_frozen = not embeddings.keys() & optimizers.variables.keys()
        self._admission: Admission | None = None
        self.after_restore()

    @property
    def admission(self) -> Admission:
        if not self._admission:
            self._find_slots()
            self._admission = Admission(self._params, self.admitted, self._counted)
        return self._admission

    def carry_over(
        self, saved: SavedWeights, moves: dict[str, Move], old: ModelSpec | None, step: int
    ) -> None:
        """Loads the map that fits the tables in `moves`, and adds its own move there."""
        keys, links, last_steps = self.admitted.own.values()
        tables = [each.table for each in self.admitted.embeddings]
        origins = {each.name: _origin(moves[each.name]) for each in tables}
        origin = next(filter(None, origins.values()), None)
        moves[keys.name] = Move()
        if origin and (source := "{}deep/id_maps/{}/keys".format(*origin)) in saved.shapes:
            moves[keys.name] = Move(source)
            known = saved.read(source)
        elif origin and old and (words := _words(old, origin[1])):
            hashes, rows = hashed_words(words)
            known = np.full((len(words), 1), -1, np.int64)
            known[rows, 0] = hashes
            last_steps.variable.assign(np.full_like(known, step))
            self.totals.assign([[len(rows), 0, 0]])
        else:
            log.warning(
                "No ids can be carried over, so the dynamic table %r starts empty.", self.name
            )
            origin, known = None, keys.variable.numpy()
        keys.variable.assign(known)
        links.variable.assign(links_of(known))
        for table, _, initial_vectors in self.admitted.embeddings:
            fits = current_shape(table.variable)[0] == len(known)
            if not (origin and origins[table.name] == origin and fits):
                vectors = initial_vectors[known[:, 0] % len(initial_vectors)]
                table.variable.assign(np.zeros_like(vectors) if moves[table.name].zero else vectors)
                moves[table.name] = Move()

    def after_restore(self) -> None:
        """Starts from the variables, and gives slots that were not saved their table's height."""
        self._admission = None
        self._find_slots()
        self.admitted.track()
        self._counted.track()
        height = self.admitted.height
        for each in self.admitted.embeddings:
            for _, variable, fill in each.slots:
                if current_shape(variable)[0] != height:
                    variable.assign(tf.fill([height, variable.shape[1]], float(fill)))

    def _find_slots(self) -> None:
        """They exist only once the step has been traced."""
        for table, slots, _ in self.admitted.embeddings:
            slots[:] = [
                _Array(name, self._optimizers.state[name], fill)
                for name, fill in self._optimizers.initial_slots.get(table.name, {}).items()
            ]


class DynamicTables:
    """All of a fused step's dynamic tables, of which there may be none."""

    def __init__(
        self,
        plan: LookupPlan,
        tables: FusedTables,
        optimizers: Optimizers,
        variables: Mapping[str, tf.Variable],
    ) -> None:
        names = {id(variable): name for name, variable in variables.items()}
        self._all = [_DynamicTable(each, tables, optimizers, names) for each in plan.dynamic]
        by_embeddings = {
            id(each.table.variable): table
            for table in self._all
            for each in table.admitted.embeddings
        }
        #: For each of the plan's tables, its map, if it has one.
        self._by_place = [by_embeddings.get(id(variable)) for variable in plan.tables]
        self._tables = tables

    def __len__(self) -> int:
        return len(self._all)

    def admit(self, planned: BatchLookups | None, gather: GatherKeys | None) -> BatchLookups | None:
        """Returns the batch's lookups with rows in place of keys.

        Every worker calls it before each step, with its own batch if it has one.
        """
        own = planned.keys if planned else None
        if not (all_keys := gather(own) if gather else own):
            return None
        # Unlike the step, this count goes on when a model is fine-tuned.
        step = self._tables.update_count()
        found = {}
        for table, keys in zip(self._all, all_keys, strict=True):
            if not table.is_frozen:
                found[id(table), id(keys)], counts = table.admission.observe(keys, step)
                for column, count in enumerate(counts):
                    if count:
                        self._tables.array(table.totals)[0, column] += count
        return planned and self._with_rows(planned, found)

    def _with_rows(
        self, planned: BatchLookups, found: dict[tuple[int, int], Int64s]
    ) -> BatchLookups:
        """`found` has the rows of the arrays of keys that were looked up, by table and array."""
        lookups = list(planned.lookups)
        for place, table in enumerate(self._by_place):
            if table:
                resolved = []
                for keys, *rest in lookups[place]:
                    if (which := (id(table), id(keys))) not in found:
                        found[which] = table.admission.admitted.find(keys)
                    resolved.append((found[which], *rest))
                lookups[place] = tuple(resolved)
        return planned._replace(lookups=tuple(lookups))

    def counts(self) -> dict[str, dict[str, int]]:
        """By table: the ids that it holds, and those admitted and evicted in all runs."""
        counts = {}
        for table in self._all:
            admitted, expired, displaced = self._tables.read(table.totals)[0].tolist()
            counts[table.name] = {
                "live": admitted - expired - displaced,
                "admitted": admitted,
                "evicted": expired + displaced,
                "evicted_at_capacity": displaced,
            }
        return counts

    def carry_over(
        self, saved: SavedWeights, moves: dict[str, Move], old: ModelSpec | None
    ) -> None:
        """Call it once the other variables have been filled from another model by `moves`."""
        step = int(saved.read("optimizer/updates")) if "optimizer/updates" in saved.shapes else 0
        for table in self._all:
            table.carry_over(saved, moves, old, step)

    def after_restore(self) -> None:
        for table in self._all:
            table.after_restore()


def _seed(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1


def _origin(move: Move) -> tuple[str, ...] | None:
    """The path of the saved layer that a table comes from, and the table's name there."""
    found = _TABLE_NAME.fullmatch(move.source or "")
    return found.groups() if found else None


def _words(old: ModelSpec, table: str) -> list[bytes]:
    """The id that each row of a saved table stood for; empty if that is not known."""
    features = [each for each in old.features.values() if each.table_name == table]
    if len({(each.id_source, each.config.vocab_file) for each in features}) != 1:
        return []
    if features[0].has_integer_ids:
        return [b"%d" % row for row in range(features[0].table_rows())]
    words = old.words(features[0].name) if features[0].has_vocabulary else []
    return [word.encode(errors="surrogateescape") for word in words]
