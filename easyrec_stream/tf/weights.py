"""Saves and loads variables by name, in TensorFlow's checkpoint format."""

import contextlib
import functools
import logging
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import MonitorError, TrainingError, first_few
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.changes import ChangedModelError, Comparison
from easyrec_stream.run.session import WriteWeights
from easyrec_stream.tf.models.migration import Migration, Move
from easyrec_stream.tf.variables import discard, is_large, refill

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

_VERSION, _STEP = "format_version", "global_step"
# A checkpoint of changed rows has these before a table's name, and a note under the name itself,
# so that another program fails to load the table instead of missing it or taking old rows.
_ROWS, _VALUES = "changed_rows/", "changed_values/"
_NOTE = (
    "This checkpoint holds only the changed rows of this table. Read it with easyrec-stream, or "
    "set train_config.incremental_checkpoints to false."
)
# Optimizer slots and moving averages are not trainable, but never recover from an infinity either.
_TRAINING_STATE = re.compile(r"^optimizer/|/moving_(mean|variance)$")


def snapshot_weights(
    step: int, values: Mapping[str, Any], changed: Mapping[str, np.ndarray] | None = None
) -> WriteWeights:
    """Copies variables and arrays, to be saved later. Refuses weights that have diverged.

    Of those in `changed`, it takes only the given rows.
    """
    tensors = {_VERSION: tf.constant(FORMAT_VERSION, tf.int64), _STEP: tf.constant(step, tf.int64)}
    for name, value in values.items():
        key = name
        if changed and name in changed:
            key, rows = _VALUES + name, changed[name]
            tensors[name] = tf.constant(_NOTE)
            row_type = np.int32 if rows.max(initial=0) < 2**31 else np.int64
            tensors[_ROWS + name] = tf.constant(rows.astype(row_type))
            # A gather from the variable itself would copy it, if the fused step has borrowed it.
            tensor = tf.gather(value.read_value_no_copy(), rows)
        else:
            # A tensor keeps its value when its variable changes, but may share an array's memory.
            tensor = tf.convert_to_tensor(value.copy() if isinstance(value, np.ndarray) else value)
        trained = getattr(value, "trainable", False) or _TRAINING_STATE.search(name) is not None
        if tensor.dtype.is_floating and not _is_valid(tensor, trained):
            raise diverged(f"{name} is no longer finite, so step {step} was not saved")
        with tf.device("CPU"):
            tensors[key] = tf.identity(tensor)
    return functools.partial(_write_tensors, tensors)


def _write_tensors(tensors: Mapping[str, tf.Tensor], checkpoint: Checkpoint) -> None:
    try:
        with storage.staging(checkpoint.folder) as folder:
            tf.raw_ops.SaveV2(
                prefix=os.path.join(folder, checkpoint.name),
                tensor_names=list(tensors),
                shape_and_slices=[""] * len(tensors),
                tensors=list(tensors.values()),
            )
    except tf.errors.OpError as error:
        raise OSError(op_message(error)) from None


def diverged(symptom: str, checkpoint: Checkpoint | None = None) -> TrainingError:
    return TrainingError(
        f"Training has diverged: {symptom}. If the cause is a huge label, weight or raw feature, "
        "it will recur at each restart: 'easyrec-stream stats' shows their ranges, and a "
        'data_config.filter such as "price < 1e6" drops those rows. Otherwise lower the learning '
        "rate or set gradient_clipping_by_norm. Then run the same command to resume from "
        f"{checkpoint or 'the last checkpoint'}. If that one diverges at once, go back to an "
        "earlier one with 'easyrec-stream rollback'."
    )


def _is_valid(tensor: tf.Tensor, trained: bool) -> bool:
    # A model may keep infinities on purpose, in a mask or a running minimum, but not train them.
    bad = ~tf.math.is_finite(tensor) if trained else tf.math.is_nan(tensor)
    return not tf.reduce_any(bad)


class _Bundle:
    """One checkpoint's own files, which stay readable even if it is pruned."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self._copy = checkpoint, checkpoint.local_copy()
        self._prefix = os.path.join(self._copy.folder, checkpoint.name)
        self._reader = tf.compat.v1.train.NewCheckpointReader(self._prefix)
        self.shapes = self._reader.get_variable_to_shape_map()
        self.types = self._reader.get_variable_to_dtype_map()

    def array(self, name: str) -> np.ndarray:
        return self._reader.get_tensor(name)

    def tensor(self, name: str) -> tf.Tensor:
        """Takes a third of the memory of converting `array`, but has to open the files again."""
        try:
            return tf.raw_ops.RestoreV2(
                prefix=self._prefix,
                tensor_names=[name],
                shape_and_slices=[""],
                dtypes=[self.types[name]],
            )[0]
        except tf.errors.NotFoundError:
            return tf.constant(self.array(name))


class TensorReader:
    """The tensors of a TensorFlow checkpoint, whatever program wrote it.

    For a checkpoint of changed rows, they are put together from its chain.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        if storage.exists(checkpoint.torch_path):
            raise TrainingError(
                f"{checkpoint} is a PyTorch checkpoint, and this needs a TensorFlow one. Read "
                f"it with torch.load('{checkpoint.torch_path}')."
            )
        if (bases := checkpoint.bases()) and (damage := checkpoint.damage()):
            raise self._unreadable(f"Cannot read {checkpoint}: {damage}")
        #: For each name: the last bundle that holds it whole, then those with its changed rows.
        self._sources: dict[str, list[_Bundle]] = {}
        for link in [*bases, checkpoint]:
            with self._reading(link):
                self._add(_Bundle(link))
        wholes = {name: bundles[0] for name, bundles in self._sources.items()}
        self.shapes: dict[str, tuple[int, ...]] = {k: tuple(v.shapes[k]) for k, v in wholes.items()}
        types = {name: bundle.types[name] for name, bundle in wholes.items()}
        self.numeric = {k for k, t in types.items() if t.is_floating or t.is_integer or t.is_bool}

    def read(self, name: str) -> np.ndarray:
        whole = self._sources[name][0]
        with self._reading(whole.checkpoint):
            value = whole.array(name)
        for rows, values in self._changes(name):
            value[rows] = values
        return value

    def read_into(self, variable: tf.Variable, name: str) -> None:
        """A large variable is filled without a second copy of it in memory."""
        if not is_large(variable, self.shapes[name]):
            variable.assign(self.read(name))
            return
        whole = self._sources[name][0]
        discard(variable)
        with self._reading(whole.checkpoint):
            refill(variable, whole.tensor(name))
        for rows, values in self._changes(name):
            variable.scatter_update(tf.IndexedSlices(tf.constant(values), tf.constant(rows)))

    def numbers(self, name: str) -> np.ndarray | None:
        """The tensor, or None if it is missing or not numeric."""
        return np.asarray(self.read(name)) if name in self.numeric else None

    def _add(self, bundle: _Bundle) -> None:
        earlier, self._sources = self._sources, {}
        for name in bundle.shapes:
            if _ROWS + name in bundle.shapes:
                if name not in earlier:
                    damage = self.checkpoint.damage() or f"{bundle.checkpoint}.chain is missing."
                    raise self._unreadable(f"Cannot read {self.checkpoint}: {damage}")
                self._sources[name] = [*earlier[name], bundle]
            elif not name.startswith((_ROWS, _VALUES)):
                self._sources[name] = [bundle]

    def _changes(self, name: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for bundle in self._sources[name][1:]:
            with self._reading(bundle.checkpoint):
                changed = bundle.array(_ROWS + name), bundle.array(_VALUES + name)
            yield changed

    @contextlib.contextmanager
    def _reading(self, link: Checkpoint) -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
            base = "" if link == self.checkpoint else f", which {self.checkpoint.name} builds on"
            raise self._unreadable(f"Cannot read {link}{base}: {op_message(error)}.") from None

    def _unreadable(self, cause: str) -> Exception:
        return MonitorError(f"{cause} Give another checkpoint.")


class SavedWeights(TensorReader):
    """A checkpoint of our trainer, in a format that this release reads."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        if _VERSION not in self.shapes:
            raise TrainingError(
                f"{checkpoint} was not written by 'easyrec-stream train', so its variables "
                "belong to other model code. Use it with that code. To train a new model from its "
                "position, choose a new model_dir and set offset_info to the text of "
                f"{checkpoint.offset_path}."
            )
        storage.check_version(int(self.read(_VERSION)), FORMAT_VERSION, checkpoint, TrainingError)

    @property
    def step(self) -> int:
        return int(self.read(_STEP))

    def fits(self, name: str, value: Any) -> bool:
        return name in self.shapes and tf.TensorShape(value.shape).is_compatible_with(
            self.shapes[name]
        )

    def restore(self, variables: Mapping[str, tf.Variable], scope: str) -> None:
        """Loads `variables`, which must match the saved ones whose names start with `scope`."""
        differences = [
            f"{name} is {self._describe(name)} in the checkpoint and {list(variable.shape)} in the "
            "model"
            for name, variable in variables.items()
            if not self.fits(name, variable)
        ]
        differences += [
            f"{name} is only in the checkpoint"
            for name in sorted(self.shapes)
            if name.startswith(scope) and name not in variables
        ]
        if differences:
            raise ChangedModelError(
                f"{self.checkpoint} holds a different model from the one in the config: "
                f"{first_few(differences)}. "
                "Undo the change, or keep the variables that still fit with "
                "'easyrec-stream train --migrate' (in Python, migrate=True)."
            )
        for name, variable in variables.items():
            self.read_into(variable, name)

    def carry_over(
        self,
        variables: Mapping[str, tf.Variable],
        comparison: Comparison,
        config: EasyRecConfig,
        fine_tuning: bool,
    ) -> dict[str, Move]:
        """Loads what `variables` can take from another model, and returns how each was filled."""
        filters = config.model_config.restore_filters if fine_tuning else ()
        migration = None
        if comparison.by_spec and comparison.old:
            migration = Migration(comparison.old, comparison.new)
            if config.train_config.force_restore_shape_compatible:
                log.warning(
                    "force_restore_shape_compatible has no effect: a built-in model's weights are "
                    "matched by feature."
                )
        moves = {}
        for name, variable in variables.items():
            if any(re.search(skip, name) or re.search(skip, variable.name) for skip in filters):
                moves[name] = Move()
            elif migration:
                moves[name] = migration.move(name)
            else:
                moves[name] = self._by_name(name, variable, config, fine_tuning)
        if variables and not any(move.source for move in moves.values()):
            raise TrainingError(
                f"{self.checkpoint} has none of this model's variables. Check model_class, "
                "fine_tune_checkpoint and restore_filters, or train into a new model_dir."
            )
        for name, move in moves.items():
            self.load(variables[name], move)
        if fresh := [name for name, move in moves.items() if not move.source]:
            log.warning(
                "These variables are not taken from %s, and are reinitialized: %s.",
                self.checkpoint,
                ", ".join(fresh),
            )
        return moves

    def load(self, variable: tf.Variable, move: Move) -> None:
        """What `move` does not fill keeps its value."""
        if move.zero:
            variable.assign(tf.zeros_like(variable))
        if not move.source:
            return
        # A dynamic table, which has no fixed height, takes all rows.
        takes_all = not move.rows or variable.shape[0] is None
        if takes_all and self.fits(move.source, variable):
            self.read_into(variable, move.source)
            return
        value = self.read(move.source)
        if move.rows:
            if len(value) != move.rows.old_count:
                raise TrainingError(
                    f"{move.source} has {len(value)} rows in {self.checkpoint}, not the "
                    f"{move.rows.old_count} that the pipeline.config beside it gives. Run 'train' "
                    "once with the config and vocabulary files as they were, and then change them."
                )
            value = value[move.rows.source]
            if (new := move.rows.source < 0).any():
                value[new] = variable.numpy()[new]
        else:
            value = _overlay(variable.numpy(), value)
        variable.assign(value)

    def _by_name(
        self, name: str, variable: tf.Variable, config: EasyRecConfig, fine_tuning: bool
    ) -> Move:
        if name not in self.shapes:
            return Move()
        resizable = config.train_config.force_restore_shape_compatible
        if self.fits(name, variable) or (
            resizable and len(self.shapes[name]) == variable.shape.rank
        ):
            return Move(name)
        if fine_tuning:
            raise TrainingError(
                f"{name} is {self._describe(name)} in {self.checkpoint} and {list(variable.shape)} "
                "in the model. Leave it out with model_config.restore_filters, or set "
                "train_config.force_restore_shape_compatible to copy the part that fits."
            )
        return Move()

    def _describe(self, name: str) -> str:
        return str(list(self.shapes[name])) if name in self.shapes else "missing"

    def _unreadable(self, cause: str) -> Exception:
        return TrainingError(f"{cause} {self.checkpoint.recovery_advice()}")


def _overlay(base: np.ndarray, top: np.ndarray) -> np.ndarray:
    common = tuple(slice(min(sizes)) for sizes in zip(base.shape, top.shape, strict=True))
    result = base.copy()
    result[common] = top[common]
    return result


def op_message(error: Exception) -> str:
    """A TensorFlow error's cause, without the graph details around it."""
    text = getattr(error, "message", str(error)).split("[[")[0].split(" [Op:")[0]
    lines = text.rsplit("}} ", 1)[-1].strip().splitlines()
    return lines[-1].strip().rstrip(".") if lines else type(error).__name__
