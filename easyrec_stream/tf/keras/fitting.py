"""Tells how many batches `model.fit` has trained on, which is not how many it has drawn."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from easyrec_stream.errors import TrainingError

_OWN_DATA = "The batches come from the config's input. Change them with prepare=."
_REFUSED = {
    "x": _OWN_DATA,
    "y": _OWN_DATA,
    "batch_size": "Set data_config.batch_size.",
    "sample_weight": "Set data_config.sample_weight.",
    "class_weight": "Return a weight for each row from prepare=, after the inputs and targets.",
    "validation_split": "Pass validation_data instead.",
}


def check_arguments(arguments: Mapping[str, Any]) -> None:
    if name := min(arguments.keys() & _REFUSED, default=None):
        raise TrainingError(f"Training.fit does not accept {name}. {_REFUSED[name]}")
    for callback in arguments.get("callbacks") or ():
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            raise TrainingError(
                "BackupAndRestore would restore weights without their position. Remove it: "
                "Training resumes from model_dir by itself."
            )
        if getattr(callback, "restore_best_weights", False):
            raise TrainingError(
                "restore_best_weights would undo training on records that are not read again. "
                "Remove it, and keep the best weights with ModelCheckpoint(save_best_only=True)."
            )


class StepCounter:
    """Counts the runs of the model's `train_step`, inside the graph, until it is removed."""

    def __init__(self, model: Any, step: int) -> None:
        self._model = model
        self._own = vars(model).get("train_step")
        self.steps = steps = tf.Variable(step, trainable=False, dtype=tf.int64)
        train_step = model.train_step

        def counted(data: Any) -> Any:
            # Keras 2 draws inside the graph, where a step must not begin if the draw fails.
            tensors = tf.nest.flatten(data, expand_composites=True)
            with tf.control_dependencies([each for each in tensors if tf.is_tensor(each)]):
                logs = train_step(data)
                steps.assign_add(1)
            return logs

        model.train_step, model.train_function = counted, None

    def remove(self) -> None:
        del self._model.train_step
        if self._own:
            self._model.train_step = self._own
        self._model.train_function = None


class StepCallback(keras.callbacks.Callback):
    """`wait(batches)` returns how many of those are ready, which is fewer only at the end.

    `count()` records the steps that were taken, and returns whether to stop.
    """

    def __init__(self, wait: Callable[[int], int], count: Callable[[], bool]) -> None:
        super().__init__()
        self._wait, self._count = wait, count

    def on_train_begin(self, logs: Any = None) -> None:
        self._usual = int(self.model.steps_per_execution)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Waiting here, and not inside TensorFlow, lets signals and timed saves through.
        ready = self._wait(int(self.model.steps_per_execution))
        self._set_execution(max(ready, 1))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._count():
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_train_batch_end(0)

    def on_train_end(self, logs: Any = None) -> None:
        self._set_execution(self._usual)

    def _set_execution(self, steps: int) -> None:
        """Keras 2 raises at the end of its input, which may interrupt the step before."""
        setting = self.model.steps_per_execution
        if isinstance(setting, tf.Variable) and int(setting) != steps:
            setting.assign(steps)
