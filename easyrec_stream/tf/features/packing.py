"""Hands a table to TensorFlow as one array for each type, and all text as one buffer."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import tensorflow as tf

from easyrec_stream.columns.arrays import contiguous, text_buffers, to_numpy
from easyrec_stream.errors import ConfigError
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
    """`pack` runs in Python, and `unpack` undoes it in a graph whose inputs are `signature`."""

    def __init__(self, fields: Mapping[str, tf.DType]) -> None:
        self._numbers: dict[tf.DType, list[str]] = {}
        for name, dtype in fields.items():
            self._numbers.setdefault(dtype, []).append(name)
        self._text = self._numbers.pop(tf.string, [])
        specs = [tf.TensorSpec([len(names), None], dtype) for dtype, names in self._numbers.items()]
        if self._text:
            specs += [tf.TensorSpec([], tf.string), tf.TensorSpec([None], tf.int32)]
        self.signature = tuple(specs)

    def pack(self, table: pa.Table) -> tuple[np.ndarray | bytes, ...]:
        columns = _columns(table)
        arrays: list[np.ndarray | bytes] = []
        for dtype, names in self._numbers.items():
            joined = pa.concat_arrays([columns[name] for name in names])
            array = to_numpy(joined).astype(dtype.as_numpy_dtype, copy=False)
            arrays.append(array.reshape(len(names), table.num_rows))
        if self._text and table.num_rows:
            edges, data = text_buffers(_joined_text([columns[name] for name in self._text]))
            arrays += data.tobytes(), edges
        elif self._text:
            arrays += b"", np.zeros(1, np.int32)
        return tuple(arrays)

    # AutoGraph has nothing to convert here, and takes seconds to find that out.
    @tf.autograph.experimental.do_not_convert
    def unpack(self, *arrays: tf.Tensor) -> dict[str, tf.Tensor]:
        arrays = tuple(map(tf.convert_to_tensor, arrays))
        fields: dict[str, tf.Tensor] = {}
        for names, array in zip(self._numbers.values(), arrays, strict=False):
            fields.update(zip(names, tf.unstack(array, len(names)), strict=True))
        if self._text:
            data, edges = arrays[-2:]
            cells = tf.strings.substr(data, edges[:-1], edges[1:] - edges[:-1])
            columns = tf.unstack(tf.reshape(cells, [len(self._text), -1]))
            fields.update(zip(self._text, columns, strict=True))
        return fields


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    batches = table.to_batches()
    columns = batches[0].columns if len(batches) == 1 else map(contiguous, table.columns)
    return dict(zip(table.schema.names, columns, strict=True))


def _joined_text(columns: list[pa.Array]) -> pa.Array:
    try:
        joined = pa.concat_arrays(columns)
        return joined if joined.type == pa.string() else joined.cast(pa.string())
    except pa.ArrowInvalid as error:
        if "overflow" not in str(error):
            raise
        raise ConfigError("A batch holds over 2 GB of text. Lower batch_size.") from error
