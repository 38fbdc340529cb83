"""NumPy arrays and TensorFlow's CPU tensors that share their memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from easyrec_stream.columns.compiled import core

# TensorFlow aborts on a tensor that is aligned to fewer bytes.
_ALIGNMENT = 64


def empty(shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
    """An array that `as_tensor` need not copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -_address(block) % _ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


def as_tensor(array: np.ndarray) -> tf.Tensor:
    """Nothing may write to `array` afterwards."""
    if not array.size or _address(array) % _ALIGNMENT:
        return tf.constant(array)
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def as_array(tensor: tf.Tensor) -> np.ndarray:
    """Read-only."""
    return np.asarray(memoryview(tensor))


class _Writable:
    """Lets NumPy write to a tensor's memory, and keeps the tensor alive."""

    def __init__(self, tensor: tf.Tensor) -> None:
        self._shared = as_array(tensor)
        self.__array_interface__ = self._shared.__array_interface__ | {
            "data": (_address(self._shared), False)
        }


def grow(variable: tf.Variable, height: int, fill: float) -> None:
    """Adds rows of `fill`. Unlike `tf.pad`, it writes to huge pages, which saves a second copy."""
    old = as_array(variable.read_value_no_copy())
    grown = tf.raw_ops.Empty(shape=[height, old.shape[1]], dtype=variable.dtype)
    rows = np.asarray(_Writable(grown))
    core.use_huge_pages(rows)
    rows[: len(old)], rows[len(old) :] = old, fill
    variable.assign(grown)


class Borrowed:
    """A variable's own memory as a writable `array`.

    That holds only until TensorFlow assigns to the variable or gathers from it. It then sees that
    the memory is shared, and moves the variable to a copy.
    """

    def __init__(self, variable: tf.Variable) -> None:
        # Gathering thus separates it from any other tensor that shares its memory.
        variable.sparse_read(tf.zeros([0], tf.int64))
        self._variable, self.array = variable, np.asarray(_Writable(variable.read_value_no_copy()))
        core.use_huge_pages(self.array)

    def is_intact(self) -> bool:
        return _address(as_array(self._variable.read_value_no_copy())) == _address(self.array)


def can_borrow() -> bool:
    """Whether this TensorFlow still lends a variable's memory, and not a copy of it."""
    variable = tf.Variable(tf.zeros([2, 2]))
    Borrowed(variable).array[...] = 1
    return bool(variable.numpy().all())


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
