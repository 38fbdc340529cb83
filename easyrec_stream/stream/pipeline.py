"""Puts the shared stages together for one run of one worker."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

from easyrec_stream.columns.memory import reuse_large_blocks
from easyrec_stream.errors import ConfigError
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import Position
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.rows.checks import Checker
from easyrec_stream.rows.schema import Schema
from easyrec_stream.rows.spellings import Spellings
from easyrec_stream.storage.retry import Retrier, StoppedError
from easyrec_stream.stream.batch import Batch
from easyrec_stream.stream.batcher import Batcher, BatchSettings
from easyrec_stream.stream.dead_letters import open_letters
from easyrec_stream.stream.fetch import Fetcher
from easyrec_stream.stream.id_ranges import IdRangeLimit
from easyrec_stream.stream.progress import ShardProgress
from easyrec_stream.stream.read_ahead import ReadAhead
from easyrec_stream.stream.reader import Reader, SourceSettings
from easyrec_stream.stream.rejects import RejectPolicy
from easyrec_stream.stream.shard_fetch import FetchContext
from easyrec_stream.stream.topics import make_planner

#: Without shuffle_buffer_size, the window has this many batches. On a live stream it waits only
#: briefly for them, so that the model stays fresh.
_SHUFFLED_BATCHES = 8
_FILL_SECS = 1.0


class Pipeline:
    """One pass from a start position: threads fetch and decode, and `next` makes the batches.

    Nothing is asked of the source until `next` or `offset`. After an error, `next` raises it again.
    Any thread may call `stop` and then `join`. An input that seeks makes a new pipeline.
    """

    def __init__(self, reader: Reader, start: Offset) -> None:
        config, mode, schema = reader.config, reader.mode, reader.row_schema
        data, source = config.data_config, SourceSettings.of(reader.stream_settings)
        self.checker = checker = Checker(config, mode, schema, reader.topic)
        positions = (at for at in start.values() if isinstance(at, Position))
        self._spellings = Spellings(at.spellings for at in positions)
        self._settings = _batch_settings(reader, data, mode, schema)
        reuse_large_blocks()
        self._stopped = threading.Event()
        retrier = Retrier(source.max_outage_secs, self._stopped)
        epochs = (data.num_epochs if mode == "train" else 1) if reader.repeatable else 0
        skip_damaged = data.on_damaged == DatasetConfig.SKIP
        reader.budget.shuffle_rows = self._settings.shuffle_rows
        reader.budget.holds_every_shard = source.max_skew_ms is not None
        read_ahead = ReadAhead(
            max_bytes=reader.budget.queue_bytes,
            max_rows=data.prefetch_size * self._settings.batch_size,
            max_pause_secs=min(max(data.flush_secs, 0.1), 1.0),
            max_skew_ms=source.max_skew_ms,
        )
        decoders = ThreadPoolExecutor(reader.budget.decoders, "easyrec-stream-decode")
        self._fetcher = Fetcher(
            make_planner(reader, source, retrier, start),
            FetchContext(reader, source, retrier, checker, epochs, skip_damaged, decoders),
            read_ahead,
            self._stopped,
        )
        letters = open_letters(config, mode, reader)
        self._reject_policy = RejectPolicy(
            data.max_bad_record_ratio, data.known_bad_records, reader.check_mode, letters
        )
        # In evaluation and prediction, ids of new users or items are expected, so no limit applies.
        self._id_ranges = IdRangeLimit(data.max_bad_record_ratio if mode == "train" else 1)
        self._batcher: Batcher | None = None
        self._consuming = threading.Lock()
        self._failure: BaseException | None = None
        self._stop_requested = False

    @property
    def offset(self) -> str:
        if self._batcher is None:
            with self._consuming:
                return self._start().offset
        return self._batcher.offset

    def progress(self) -> dict[str, ShardProgress]:
        return self._batcher.progress() if self._batcher else {}

    def next(self, idle_secs: float | None) -> Batch | None:
        """Returns None at the end of the read, and after `stop`."""
        with self._consuming:
            if self._failure:
                raise self._failure
            try:
                self._fetcher.check()
                batch = self._start().next(idle_secs)
            except StoppedError:
                return None
            except BaseException as error:
                # The stages may be half way through a chunk, so the read cannot continue.
                self._failure = error
                self._shut_down()
                raise
            if batch is None:
                self._shut_down()
            return batch

    def stop(self) -> None:
        self._stop_requested = True
        self._fetcher.stop()

    def join(self) -> None:
        self._fetcher.join()

    def _start(self) -> Batcher:
        if self._failure:
            raise self._failure
        if self._batcher is None:
            try:
                self._batcher = Batcher(
                    self._fetcher,
                    self._reject_policy,
                    self._id_ranges,
                    self._spellings,
                    self._settings,
                )
            except BaseException as error:
                if self._stop_requested and isinstance(error, Exception):
                    raise StoppedError from error
                self._failure = error
                self.stop()
                raise
        return self._batcher

    def _shut_down(self) -> None:
        self.stop()
        # A thread stuck in a request must not delay an error; closing the input ends it.
        self._fetcher.join(timeout=1)


def _shuffle_seed(reader: Reader) -> list[int] | None:
    data, train = reader.config.data_config, reader.config.train_config
    if data.HasField("shuffle_seed"):
        return [data.shuffle_seed, reader.task_index]
    return [train.random_seed, reader.task_index] if train.HasField("random_seed") else None


def _batch_settings(
    reader: Reader, data: DatasetConfig, mode: str, schema: Schema
) -> BatchSettings:
    training = mode == "train"
    uses_eval_size = not training and data.HasField("eval_batch_size")
    # Flushing by the clock would make the batches of a repeatable read depend on timing.
    flushing = reader.endless or not reader.interleave
    is_window_configured = data.HasField("shuffle_buffer_size")
    window = (
        data.shuffle_buffer_size if is_window_configured else _SHUFFLED_BATCHES * data.batch_size
    )
    return BatchSettings(
        schema=schema.of_batch,
        batch_size=data.eval_batch_size if uses_eval_size else data.batch_size,
        shuffle_rows=max(window, 0) if training and data.shuffle else 0,
        seed=_shuffle_seed(reader),
        drop_remainder=training and data.drop_remainder,
        flush_secs=data.flush_secs if flushing else math.inf,
        fill_secs=_FILL_SECS if flushing and not is_window_configured else math.inf,
        is_window_configured=is_window_configured,
        max_window_bytes=reader.budget.window_bytes,
        max_rows=_max_rows(data) if training else data.max_records or math.inf,
        repeatable=reader.repeatable,
    )


def _max_rows(data: DatasetConfig) -> float:
    """How many rows to train on. It leaves out a remainder that would be dropped."""
    if not (data.max_records and data.drop_remainder):
        return data.max_records or math.inf
    if data.max_records < data.batch_size:
        raise ConfigError(
            f"max_records ({data.max_records}) is less than a batch ({data.batch_size}), so with "
            "drop_remainder nothing would be read. Raise max_records, or turn drop_remainder off."
        )
    return data.max_records - data.max_records % data.batch_size
