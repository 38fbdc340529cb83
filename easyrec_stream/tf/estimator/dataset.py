"""The dataset that one call of an input_fn returns. It lives and ends with its graph's session."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from easyrec_stream.run.prefetch import Prefetcher
from easyrec_stream.tf.dataset import BatchSupply, make_dataset
from easyrec_stream.tf.estimator.input_factory import InputFactory

_RUNNERS = tf.compat.v1.GraphKeys.QUEUE_RUNNERS
_POLL_SECS = 0.25


class SessionDataset(BatchSupply):
    """Supplies an input_fn's batches, and poses as a queue runner to TensorFlow.

    An input_fn cannot add hooks, but every monitored session starts its graph's queue runners,
    before any hook, and raises what they report to its coordinator.
    """

    name = "easyrec_stream_reading"
    enqueue_ops = _queue_closed_exception_types = ()

    def __init__(self, inputs: InputFactory, start: Callable[[], str | None]) -> None:
        super().__init__(inputs.config, inputs.mode)
        self.inputs = inputs
        #: The offset that the input_fn was restored to.
        self.start = start
        #: Called with each new session. It must call `open` or `draw_from`.
        self.on_session: Callable[[Any], object] = lambda session: self.open(start())
        self._coordinator: Any = None
        self._closer: threading.Thread | None = None
        self._closed = False

    @classmethod
    def in_graph(cls) -> list["SessionDataset"]:
        return [each for each in tf.compat.v1.get_collection(_RUNNERS) if isinstance(each, cls)]

    @property
    def drawn(self) -> int:
        """How many batches the last session has taken."""
        return self.prefetcher.next if self.prefetcher else 0

    def build(self) -> tf.data.Dataset:
        dataset = make_dataset(self)
        if tf.executing_eagerly():
            return dataset
        # A graph is saved with these parts of each queue runner, so this passes for an idle one.
        self.queue = self.close_op = self.cancel_op = tf.no_op(self.name)
        tf.compat.v1.add_to_collection(_RUNNERS, self)
        # A stage after the prefetch, so that an error waits for the batches before it.
        ending = tf.data.Dataset.from_generator(self._ending, output_signature=dataset.element_spec)
        return dataset.concatenate(ending)

    def open(self, offset: str | None) -> None:
        self.draw_from(Prefetcher(self.inputs.open(offset)), advance=True)

    def draw_from(self, prefetcher: Prefetcher, advance: bool) -> None:
        """With `advance`, a batch counts once it is handed out. Otherwise a hook counts it."""
        self.prefetcher, self.counts_batches = prefetcher, advance
        if self._closed:
            prefetcher.close()

    def close(self) -> None:
        self._closed = True
        super().close()
        if self._closer:
            self._closer.join()

    def begin_iteration(self) -> None:
        """Outside a monitored session, each iterator reads from the start."""
        if self._coordinator:
            return
        super().close()
        # The numbers go on, so that an earlier iterator's batches are not taken for new ones.
        first = self.prefetcher.next + self.prefetcher.ready if self.prefetcher else 0
        self.draw_from(Prefetcher(self.inputs.open(self.start()), first=first), advance=True)

    def end_iteration(self) -> None:
        if not self._coordinator:
            super().close()
            super().end_iteration()

    def create_threads(self, sess: Any, coord: Any = None, **_: Any) -> list[threading.Thread]:
        if coord is None:
            return []
        self._coordinator = coord
        self.on_session(sess)
        closer = threading.Thread(
            target=self._close_at_end,
            args=(self.prefetcher, coord),
            name="easyrec-stream-end",
            daemon=True,
        )
        coord.register_thread(closer)
        closer.start()
        self._closer = closer
        return [closer]

    def abort_session(self, why: str) -> None:
        """Fails the step that calls it. TensorFlow then makes a new session, and goes on."""
        error = tf.errors.AbortedError(None, None, why)
        self._coordinator.request_stop((type(error), error, None))
        raise error

    def _close_at_end(self, prefetcher: Prefetcher | None, coordinator: Any) -> None:
        # TensorFlow never stops a session whose hook raised as it was created.
        while not (self._closed or coordinator.wait_for_stop(_POLL_SECS)):
            pass
        if prefetcher:
            prefetcher.close()

    def _ending(self) -> Iterator[Any]:
        if self._coordinator and self.prefetcher and (error := self.prefetcher.error):
            # The session then raises the error itself, in place of TensorFlow's wrapping.
            self._coordinator.request_stop((type(error), error, error.__traceback__))
            raise error
        yield from ()
