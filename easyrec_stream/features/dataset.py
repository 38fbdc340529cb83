"""An input's batches as a tf.data.Dataset."""

import itertools
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from easyrec_stream.features.parser import FeatureParser
from easyrec_stream.features.settings import DATA_OFFSET
from easyrec_stream.stream.batch import Batch

if TYPE_CHECKING:
    from easyrec_stream.inputs.base import Input

_PREFETCH = 2
# TensorFlow cannot interrupt Python, so on an idle stream its thread is let go this often.
_IDLE_SECS = 0.25


class _Prefetched:
    """The batches taken from an input that no iterator has handed out yet.

    An iterator that is dropped leaves its prefetched batches here for the next one.
    """

    def __init__(self) -> None:
        self._waiting: dict[int, Batch] = {}
        self._numbers = itertools.count()
        self._offset = ""
        self._drawing = threading.Lock()

    def numbered(self, source: "Input") -> Iterator[tuple[int, Batch]]:
        with self._drawing:
            if self._waiting and source.offset != self._offset:
                self._waiting.clear()  # The input has been restored to another position.
        batches, number = source.batches(idle_secs=_IDLE_SECS), -1
        while True:
            with self._drawing:
                later = [entry for entry in self._waiting.copy().items() if entry[0] > number]
                if later:
                    number, batch = later[0]
                elif (drawn := next(batches, None)) is not None:
                    number, batch, self._offset = next(self._numbers), drawn, drawn.offset
                    if len(batch):
                        self._waiting[number] = batch
                else:
                    return
            yield number, batch

    def claim(self, number: int) -> bool:
        """True once for each batch that has rows."""
        return self._waiting.pop(int(number), None) is not None


_prefetched: "weakref.WeakKeyDictionary[Input, _Prefetched]" = weakref.WeakKeyDictionary()


def make_dataset(source: "Input") -> tf.data.Dataset:
    """(features, labels) for each batch; features alone in "predict" mode."""
    parser = FeatureParser(source.config, source.mode)
    prefetched = _prefetched.setdefault(source, _Prefetched())
    unconverted = tf.autograph.experimental.do_not_convert

    def packed_batches() -> Iterator[tuple[Any, ...]]:
        for number, batch in prefetched.numbered(source):
            yield (number, batch.offset, *parser.pack(batch.table))

    @unconverted
    def parse(number: tf.Tensor, offset: tf.Tensor, *packed: tf.Tensor) -> Any:
        features, labels = parser.parse(parser.unpack(*packed))
        features[DATA_OFFSET] = offset
        return number, features if source.mode == "predict" else (features, labels)

    @unconverted
    def claim(number: tf.Tensor, _: Any) -> tf.Tensor:
        return tf.reshape(tf.numpy_function(prefetched.claim, [number], tf.bool), [])

    signature = (tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.string), *parser.signature)
    dataset = tf.data.Dataset.from_generator(packed_batches, output_signature=signature)
    # Empty batches are dropped after the prefetch, whose thread must come back to be stopped.
    dataset = dataset.map(parse).prefetch(_PREFETCH).filter(claim)
    dataset = dataset.map(unconverted(lambda _, element: element))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    # Each worker already reads its own shards; sharding its batches again would lose rows.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)
