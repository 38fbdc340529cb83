"""A SavedModel in memory, whose variables deltas update in place.

The updates are made from Python. The export has no function for them, so no client can call one.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from easyrec_stream import storage
from easyrec_stream.errors import RequestError, ServingError
from easyrec_stream.run.deltas import WeightChange, find_change
from easyrec_stream.tf.variables import current_shape
from easyrec_stream.tf.weights import op_message


class LoadedSavedModel:
    def __init__(self, folder: str, record: Mapping[str, Any]) -> None:
        try:
            with storage.LocalCopy(folder) as local:
                self._root = tf.saved_model.load(local)
        except (OSError, ValueError, LookupError, DecodeError, tf.errors.OpError) as error:
            raise ServingError(f"Cannot load {folder}: {error}. Delete that export.") from error
        self._call = self._root.signatures["fields"]
        # `state` begins with the variables. An export from before deltas does not name them.
        names = record.get("weights", [])
        self._variables = {name: self._root.state[place] for place, name in enumerate(names)}

    def score(self, fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if not self._variables:
            # Such an export is also from before an input of length 1 could stand for all rows.
            fields = dict(zip(fields, np.broadcast_arrays(*fields.values()), strict=True))
        tensors = {
            name: tf.constant(values, tf.string if values.dtype == object else None)
            for name, values in fields.items()
        }
        try:
            outputs = self._call(**tensors)
        except tf.errors.InvalidArgumentError as error:
            raise RequestError(f"The model refused the request: {op_message(error)}.") from None
        return {name: output.numpy() for name, output in outputs.items()}

    def apply(self, changes: Mapping[str, WeightChange]) -> None:
        for name, change in changes.items():
            if not (name in self._variables and _fits(change, self._variables[name])):
                raise ServingError(f"A delta's values for {name} do not fit the export.")
        for name, (rows, values) in changes.items():
            variable = self._variables[name]
            if rows is None:
                variable.assign(values)
            else:
                variable.scatter_update(tf.IndexedSlices(tf.constant(values), tf.constant(rows)))

    def changes_to(
        self, variables: Mapping[str, tf.Variable], rows: Mapping[str, np.ndarray]
    ) -> dict[str, WeightChange] | None:
        """The changes that make it equal to `variables`, or None if no delta can hold them.

        Of the tables in `rows`, only those rows can differ.
        """
        if variables.keys() != self._variables.keys():
            return None
        changes = {}
        for name, variable in variables.items():
            old, new = _view(self._variables[name]), _view(variable)
            if new.dtype.kind not in "biuf":
                # The format holds only NumPy's own numbers.
                if not np.array_equal(old, new):
                    return None
            elif change := find_change(old, new, rows.get(name)):
                if not _fits(change, self._variables[name]):
                    return None
                changes[name] = change
        return changes


def _view(variable: tf.Variable) -> np.ndarray:
    """On a CPU, this shares the variable's memory. Drop it before the variable changes."""
    return np.asarray(variable.read_value_no_copy())


def _fits(change: WeightChange, variable: tf.Variable) -> bool:
    rows, values = change
    if values.dtype != variable.dtype.as_numpy_dtype:
        return False
    if rows is None:
        return bool(variable.shape.is_compatible_with(values.shape))
    height, *rest = current_shape(variable) or [0]
    is_within = rows.dtype == np.int64 and rows.min() >= 0 and rows.max() < height
    return bool(is_within and values.shape == (*rows.shape, *rest))
