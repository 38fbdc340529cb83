"""A user's model and optimizers in the trainer's checkpoint format."""

import logging
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.changes import Comparison
from easyrec_stream.run.session import WriteWeights
from easyrec_stream.tf.keras_compat import (
    build_optimizer,
    steps_per_execution_variable,
    tf_variable,
)
from easyrec_stream.tf.models.migration import Move
from easyrec_stream.tf.variables import named_variables
from easyrec_stream.tf.weights import SavedWeights, snapshot_weights

log = logging.getLogger(__name__)


class KerasState:
    """The session's `Weights`."""

    def __init__(self, config: EasyRecConfig, model: Any, optimizers: Sequence[Any]) -> None:
        self._config, self._model, self._optimizers = config, model, optimizers
        for optimizer in optimizers:
            build_optimizer(optimizer, model.trainable_variables)
        #: Some of these change in every step: `iterations` alone stands still while gradients
        #: accumulate, and when loss scaling skips an update.
        self._counters = [
            variable
            for variable in self._slots().values()
            if not variable.shape.rank and "learning_rate" not in variable.name
        ]

    def counters(self) -> list[Any]:
        """Values that change with every step of an optimizer."""
        return [variable.numpy() for variable in self._counters]

    def snapshot(self, step: int) -> WriteWeights:
        return snapshot_weights(step, self.variables() | self._slots())

    def resume(self, checkpoint: Checkpoint) -> int:
        saved = SavedWeights(checkpoint)
        saved.restore(self.variables(), "model/")
        self._restore_slots(saved, True)
        return saved.step

    def migrate(self, comparison: Comparison) -> int:
        saved, weights = SavedWeights(comparison.checkpoint), self.variables()
        moves = saved.carry_over(weights, comparison, self._config, False)
        # Keras's slots are saved by their index, so they fit only if no variable has moved.
        self._restore_slots(saved, all(move == Move(name) for name, move in moves.items()))
        return saved.step

    def fine_tune(self, comparison: Comparison) -> None:
        """Takes the weights alone."""
        SavedWeights(comparison.checkpoint).carry_over(
            self.variables(), comparison, self._config, True
        )

    def _restore_slots(self, saved: SavedWeights, in_place: bool) -> None:
        slots = self._slots()
        names = {name for name in saved.shapes if name.startswith("optimizer/")}
        if in_place and names == slots.keys() and all(saved.fits(*slot) for slot in slots.items()):
            saved.restore(slots, "optimizer/")
        else:
            log.warning(
                "The optimizer has changed since %s, so its state is reinitialized.",
                saved.checkpoint,
            )

    def variables(self) -> dict[str, tf.Variable]:
        setting = steps_per_execution_variable(self._model)
        return {
            f"model/{k}": v for k, v in named_variables(self._model).items() if v is not setting
        }

    def _slots(self) -> dict[str, tf.Variable]:
        slots = {}
        for number, optimizer in enumerate(self._optimizers):
            found = optimizer.variables
            for place, variable in enumerate(found if isinstance(found, list) else found()):
                name = f"optimizer/keras/{number}/{type(optimizer).__name__}/{place}"
                slots[name] = tf_variable(variable)
        return slots
