"""An input's batches as a tf.data.Dataset."""

import atexit
import math
import threading
import time
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from easyrec_stream.features.settings import DATA_OFFSET
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.prefetch import IDLE_SECS, OnDemandPrefetcher, Prefetched, Prefetcher
from easyrec_stream.stream.batch_source import SeekableSource
from easyrec_stream.tf.features.batches import BatchParser

_PREFETCH = 2
_QUIET_SECS, _EXIT_WAIT_SECS = 0.5, 10
#: What an iterator holds in place of a batch's number.
_BEFORE_FIRST, _END, _IDLE = -1, -2, -3

_supplies: "weakref.WeakSet[BatchSupply]" = weakref.WeakSet()


class BatchSupply:
    """Gives a Prefetcher's batches to the iterators of datasets.

    A batch stays in the Prefetcher until an iterator hands it out, so an iterator that is dropped
    leaves what it has prefetched to the next one.
    """

    def __init__(
        self, config: EasyRecConfig, mode: str, source: SeekableSource | None = None
    ) -> None:
        """Without a `source`, a subclass sets `prefetcher`."""
        self.config, self.mode = config, mode
        self.prefetcher: Prefetcher | None = OnDemandPrefetcher(source) if source else None
        #: Whether a batch counts once it is handed out. Otherwise a training hook counts it.
        self.counts_batches = True
        self._drawing, self._claiming = threading.Lock(), threading.Lock()
        self._drawn_at = -math.inf
        _supplies.add(self)

    def begin_iteration(self) -> None:
        """Makes `prefetcher` ready for a new iterator."""
        assert isinstance(self.prefetcher, OnDemandPrefetcher)
        with self._claiming:
            self.prefetcher.restart()

    def end_iteration(self) -> None:
        if self.prefetcher and self.prefetcher.failure:
            raise self.prefetcher.failure

    def close(self) -> None:
        if self.prefetcher:
            self.prefetcher.close()

    def draw(self, wanted: int) -> tuple[int, Prefetched | None]:
        """The number to ask for next, and the first batch from `wanted` on, if one comes in time.

        TensorFlow cannot interrupt Python, so on an idle stream this returns without a batch.
        """
        with self._drawing:
            try:
                if wanted == _BEFORE_FIRST:
                    self.begin_iteration()
                if wanted == _END or (prefetcher := self.prefetcher) is None:
                    return _END, None
                number, has_ended = max(wanted, prefetcher.next), prefetcher.ended
                if found := prefetcher.get(number, IDLE_SECS):
                    return number + 1, found
                # Another iterator may have handed that batch out meanwhile.
                if not has_ended or number < prefetcher.next:
                    return number, None
                self.end_iteration()
                return _END, None
            finally:
                self._drawn_at = time.monotonic()

    def claim(self, number: int) -> bool:
        """Whether this iterator is the one to hand the batch out."""
        with self._claiming:
            if self.prefetcher is None or number < self.prefetcher.next:
                return False
            if self.counts_batches:
                self.prefetcher.advance()
            return True

    def wait_for_quiet(self) -> None:
        deadline = time.monotonic() + _EXIT_WAIT_SECS
        while (now := time.monotonic()) < deadline and (
            self._drawing.locked() or now < self._drawn_at + _QUIET_SECS
        ):
            time.sleep(0.02)


@atexit.register
def _stop_prefetching() -> None:
    # A TensorFlow thread that calls into Python while the interpreter ends hangs the process.
    for supply in list(_supplies):
        supply.close()
        supply.wait_for_quiet()


def make_dataset(supply: BatchSupply) -> tf.data.Dataset:
    """(features, labels) for each batch; features alone in "predict" mode."""
    parser = BatchParser(supply.config, supply.mode)
    integer = tf.TensorSpec([], tf.int64)
    specs = (integer, integer, tf.TensorSpec([], tf.string), *parser.signature)
    unconverted = tf.autograph.experimental.do_not_convert

    def draw(wanted: np.ndarray) -> list[Any]:
        following, found = supply.draw(int(wanted))
        number, batch = (found.number, found.batch) if found else (_IDLE, None)
        offset = "" if batch is None else batch.offset
        values = [np.int64(following), np.int64(number), offset.encode(), *parser.pack(batch)]
        return [np.array(value, object) if isinstance(value, bytes) else value for value in values]

    @unconverted
    def advance(wanted: tf.Tensor, _: tf.Tensor) -> Any:
        drawn = tf.numpy_function(draw, [wanted], [spec.dtype for spec in specs])
        following, number, offset, *arrays = map(
            tf.ensure_shape, drawn, [spec.shape for spec in specs]
        )
        features, labels = parser.parse(*arrays)
        features[DATA_OFFSET] = offset
        element = features if supply.mode == "predict" else (features, labels)
        return following, (tf.not_equal(following, _END), number, element)

    @unconverted
    def claim(_: tf.Tensor, number: tf.Tensor, element: Any) -> tf.Tensor:
        return tf.reshape(tf.numpy_function(supply.claim, [number], tf.bool), [])

    # Not from_generator: recent ones retune the whole process's malloc, which slows every stage.
    dataset = tf.data.Dataset.from_tensors(0).repeat().scan(np.int64(_BEFORE_FIRST), advance)
    # A function that only picks among its arguments is never run, which saves two thread switches.
    dataset = dataset.take_while(unconverted(lambda goes_on, *_: goes_on))
    # Empty batches are dropped after the prefetch, whose thread must come back to be stopped.
    dataset = dataset.prefetch(_PREFETCH).filter(claim)
    dataset = dataset.map(unconverted(lambda *parts: parts[-1]))
    options = tf.data.Options()
    # There is nothing to tune, and the end of the data would wait up to a minute for the tuner.
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    # Each worker already reads its own shards; sharding its batches again would lose rows.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)
