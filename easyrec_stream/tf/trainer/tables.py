"""The fused step's embedding tables, which the compiled core reads and updates in place.

They stay the model's own variables, so checkpoints and exports are as the plain step leaves them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from easyrec_stream.columns.compiled import core
from easyrec_stream.errors import TrainingError
from easyrec_stream.tf.trainer import memory
from easyrec_stream.tf.trainer.changed_rows import ChangedRows
from easyrec_stream.tf.trainer.lookups import BatchLookups, Lookup, LookupPlan
from easyrec_stream.tf.trainer.optimizers import Optimizers, TableRule
from easyrec_stream.tf.variables import current_shape


class Gradients(NamedTuple):
    """The gradient of the trained tables: that of some matrices, and the lookups behind those."""

    lookups: tuple[tuple[Lookup, ...], ...]
    matrices: tuple[np.ndarray | None, ...]


class FusedTables:
    def __init__(
        self, plan: LookupPlan, optimizers: Optimizers, variables: Mapping[str, tf.Variable]
    ) -> None:
        """`variables` are all of the model's, by their names in a checkpoint."""
        self._plan, self._optimizers = plan, optimizers
        names = {id(variable): name for name, variable in variables.items()}
        self._names = [names[id(table)] for table in plan.tables]
        self.changed_rows = ChangedRows()
        self._heights = [current_shape(table)[0] for table in plan.tables]
        for name, height in zip(self._names, self._heights, strict=True):
            self.changed_rows.track(name, height)
        #: The tables, by their index in the plan.
        self._rules: dict[int, TableRule] = {}
        #: By the id of the variable.
        self._borrowed: dict[int, memory.Borrowed] = {}
        #: While borrowed: the arrays of all tables, of the trained ones, and of their slots.
        self._all: tuple[np.ndarray, ...] = ()
        self._trained: tuple[np.ndarray, ...] = ()
        self._slots: tuple[tuple[np.ndarray, ...], ...] = ()
        #: Where others may keep what `array` and the marks give, until that becomes invalid.
        self.while_borrowed: dict[object, object] = {}
        self._update_count: int | None = None

    @property
    def widths(self) -> list[int]:
        """Of the trained tables."""
        return [self._plan.tables[place].shape[1] for place in self._rules]

    def train(self, gradients: Sequence[tf.Tensor | None]) -> None:
        """Creates slots for the tables behind the matrices that have a gradient, unless frozen."""
        pairs = zip(self._plan.readers, gradients, strict=True)
        for place in sorted({t for tables, found in pairs if found is not None for t in tables}):
            if (name := self._names[place]) in self._optimizers.variables:
                self._rules[place] = self._optimizers.table_rule(name)
                owned = f"optimizer/{name}/"
                slots = [each for each in self._optimizers.state if each.startswith(owned)]
                self.changed_rows.track(name, self._heights[place], also=slots)
        self.while_borrowed.clear()

    def update_count(self) -> int:
        """`optimizer/updates`. Reading a variable is slow, so it is counted until `give_back`."""
        if self._update_count is None:
            self._update_count = int(self._optimizers.state["optimizer/updates"].numpy())
        return self._update_count

    def look_up(self, planned: BatchLookups) -> list[tf.Tensor]:
        self._borrow()
        matrices = tuple(map(memory.empty, zip(planned.heights, self._plan.widths, strict=True)))
        core.pool_rows(self._all, planned.lookups, matrices)
        return list(map(memory.as_tensor, matrices))

    def gradients(self, planned: BatchLookups, matrices: Sequence[tf.Tensor | None]) -> Gradients:
        return Gradients(
            tuple(planned.lookups[place] for place in self._rules),
            tuple(None if each is None else memory.as_array(each) for each in matrices),
        )

    def merge(self, gradients: Gradients) -> tuple[np.ndarray, ...]:
        """Each trained table's count of rows with a gradient, those rows, and their values."""
        self._borrow()
        merged = core.merge_gradients(self._trained, *gradients)
        return tuple(map(np.frombuffer, merged, (np.int64, np.int64, np.float32)))

    def update(self, gradients: Gradients, numbers: np.ndarray) -> None:
        """`numbers` is what `Optimizers.apply` gave in this step."""
        self._borrow()
        by_optimizer = numbers.tolist()
        optimizers = tuple(
            (rule.code, slots, by_optimizer[rule.optimizer])
            for rule, slots in zip(self._rules.values(), self._slots, strict=True)
        )
        core.update_rows(self._trained, *gradients, optimizers)
        if self._update_count is not None:
            self._update_count += 1
        for place, lookups in zip(self._rules, gradients.lookups, strict=True):
            # An unknown id of a dynamic table, -1, needlessly marks the last row.
            for ids, *_ in lookups:
                self.changed_rows.mark(self._names[place], ids)

    def give_back(self, only: Sequence[tf.Variable] | None = None) -> None:
        """Call it between a step and any other use of the variables.

        With `only`, the caller must first remove what holds those from `while_borrowed`.
        """
        returned = self._borrowed.keys() & (self._borrowed if only is None else map(id, only))
        is_intact = all(self._borrowed[each].is_intact() for each in returned)
        for each in returned:
            del self._borrowed[each]
        self._all = self._trained = self._slots = ()
        if only is None:
            self._update_count = None
            self.while_borrowed.clear()
        if not is_intact:
            raise TrainingError(
                "An embedding table was used outside the training step, and has not been updated "
                "since, so no checkpoint was saved. Set train_config.fused_step to false."
            )

    def array(self, variable: tf.Variable) -> np.ndarray:
        """The variable's own memory, until `give_back`."""
        if id(variable) not in self._borrowed:
            self._borrowed[id(variable)] = memory.Borrowed(variable)
        return self._borrowed[id(variable)].array

    def read(self, variable: tf.Variable) -> np.ndarray:
        """Its current value. Unlike a gather, this leaves a borrowed variable where it is."""
        if borrowed := self._borrowed.get(id(variable)):
            return borrowed.array
        return memory.as_array(variable.read_value_no_copy())

    def _borrow(self) -> None:
        if not self._all:
            self._all = tuple(map(self.array, self._plan.tables))
            self._trained = tuple(self._all[place] for place in self._rules)
            self._slots = tuple(tuple(map(self.array, rule.slots)) for rule in self._rules.values())
