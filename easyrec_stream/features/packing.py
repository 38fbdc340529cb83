"""Hands a table to TensorFlow as one array for each type, and all text as one buffer."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import tensorflow as tf

from easyrec_stream.features.cells import column
from easyrec_stream.protos.dataset_pb2 import DatasetConfig

DTYPES = {
    DatasetConfig.INT32: tf.int32,
    DatasetConfig.INT64: tf.int64,
    DatasetConfig.FLOAT: tf.float32,
    DatasetConfig.DOUBLE: tf.float64,
    DatasetConfig.BOOL: tf.bool,
    DatasetConfig.STRING: tf.string,
}


class Packer:
    def __init__(self, fields: Mapping[str, tf.DType]) -> None:
        self._numbers: dict[tf.DType, list[str]] = {}
        for name, dtype in fields.items():
            self._numbers.setdefault(dtype, []).append(name)
        self._text = self._numbers.pop(tf.string, [])
        specs = [tf.TensorSpec([len(names), None], dtype) for dtype, names in self._numbers.items()]
        if self._text:
            specs += [
                tf.TensorSpec([], tf.string),
                tf.TensorSpec([len(self._text), None], tf.int64),
            ]
        self.signature = tuple(specs)

    def pack(self, table: pa.Table) -> tuple[np.ndarray | bytes, ...]:
        packed: list[np.ndarray | bytes] = []
        for dtype, names in self._numbers.items():
            joined = pa.concat_arrays([column(table, name) for name in names])
            array = joined.to_numpy(zero_copy_only=False).astype(dtype.as_numpy_dtype, copy=False)
            packed.append(array.reshape(len(names), table.num_rows))
        if self._text:
            packed += self._pack_text(table)
        return tuple(packed)

    def _pack_text(self, table: pa.Table) -> tuple[bytes, np.ndarray]:
        """The bytes of all cells, and for each column where each cell starts and the last ends."""
        rows = table.num_rows
        edges = np.zeros((len(self._text), rows + 1), np.int64)
        if not rows:
            return b"", edges
        parts = []
        for index, name in enumerate(self._text):
            cells = column(table, name)
            _, offsets, data = cells.buffers()
            width = np.int64 if pa.types.is_large_string(cells.type) else np.int32
            edges[index] = np.frombuffer(offsets, width, cells.offset + rows + 1)[cells.offset :]
            parts.append(memoryview(data or b"")[edges[index, 0] : edges[index, -1]])
        ends = np.cumsum(edges[:, -1] - edges[:, 0])
        edges += (ends - edges[:, -1])[:, None]
        return b"".join(parts), edges

    def unpack(self, *packed: tf.Tensor) -> dict[str, tf.Tensor]:
        fields: dict[str, tf.Tensor] = {}
        for names, array in zip(self._numbers.values(), packed, strict=False):
            fields.update(zip(names, tf.unstack(array, len(names)), strict=True))
        if self._text:
            data, edges = packed[-2:]
            cells = tf.strings.substr(data, edges[:, :-1], edges[:, 1:] - edges[:, :-1])
            columns = tf.unstack(tf.ensure_shape(cells, [len(self._text), None]))
            fields.update(zip(self._text, columns, strict=True))
        return fields
