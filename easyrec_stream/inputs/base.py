"""The base class of all readers."""

import copy
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.config.load import expand_fg_json
from easyrec_stream.config.scope import Scope, topic_names
from easyrec_stream.errors import ConfigError
from easyrec_stream.features.encoding import EncodedBatch, Encoding
from easyrec_stream.inputs import registry
from easyrec_stream.inputs.runner import ReadRunner
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.protos.source_pb2 import CustomSource
from easyrec_stream.rows.chunk import Chunk, Shard, Start
from easyrec_stream.rows.schema import Schema
from easyrec_stream.rows.shard_ids import split_id
from easyrec_stream.stream.batch import Batch
from easyrec_stream.stream.budget import Budget
from easyrec_stream.stream.progress import ShardProgress
from easyrec_stream.stream.reader import Reader, topics_read_by
from easyrec_stream.stream.topics import adopt_positions, first_owner, named, of_topic, unnamed
from easyrec_stream.validation.validate import (
    require_valid_features,
    require_valid_sampler,
    validate,
)

log = logging.getLogger(__name__)

_MODES = ("train", "eval", "predict")


class Input(ABC):
    """One worker's share of a source, as batches that carry their position.

    A reader writes `list_shards`, `locate` and `read`, and keeps no progress. The methods are
    called from several threads. They raise `TransientError` for a temporary failure, and are
    then called again.

    The other methods are for the input's user. They delegate to a `ReadRunner`, whose pipeline
    calls those three methods.
    """

    #: The key of a batch's offset in `features`. EasyRec's estimator looks it up here.
    DATA_OFFSET = "DATA_OFFSET"
    #: New shards can appear even when all listed ones are closed, so the read does not end there.
    endless = False
    #: Read this many shards at a time, in listed order and strict turn, for a repeatable order.
    interleave: int | None = None
    #: `num_epochs` applies: each shard is read again from sequence 0.
    repeatable = False
    #: How long the source keeps a record, once known. Monitoring shows the time that is left.
    retention_secs: float | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        registry.DEFINED[cls.__name__] = cls

    def __init__(
        self,
        config: EasyRecConfig,
        mode: str = "train",
        task_index: int = 0,
        task_num: int = 1,
        check_mode: bool = False,
    ) -> None:
        if mode not in _MODES:
            raise ConfigError(f"mode is {mode!r}; use 'train', 'eval' or 'predict'.")
        if not 0 <= task_index < task_num:
            raise ConfigError(f"task_index {task_index} must be from 0 to task_num {task_num} - 1.")
        expand_fg_json(config)
        self.config = config
        self.mode = mode
        self.task_index = task_index
        self.task_num = task_num
        #: The config's source for this mode: a message, or a path.
        self.source: Any = _source(config, mode)
        #: If true, the first bad record stops the read.
        self.check_mode = check_mode
        self._dataset_supply: Any = None
        self._encoding: Encoding | None = None
        #: Its `from_config` opens this input again, for an adapter that needs one for each session.
        self.reader_class: type[Input] = type(self)
        #: With several topics, the reader of each by its name.
        self.topic_readers: dict[str, Reader] = {}
        self._schema = Schema(config, mode)
        #: The columns that a chunk's table needs, and those of them that may be absent.
        self.columns = self._schema.columns
        self.optional_columns = self._schema.optional_columns
        #: How many decoded bytes the reader may fetch at a time, and hold between fetches.
        self.budget = Budget(config.data_config.buffer_size_mb)
        self._runner = ReadRunner(self)

    @classmethod
    def from_config(
        cls,
        config: EasyRecConfig,
        mode: str = "train",
        task_index: int = 0,
        task_num: int = 1,
        *,
        check_mode: bool = False,
    ) -> "Input":
        """The reader that the config names. Nothing is read before the first batch."""
        if mode in _MODES:
            validate(config, "read", mode, own_reader=cls is not Input)
        data = config.data_config
        name = data.input_class or DatasetConfig.InputType.Name(data.input_type)
        reader = reader_class_named(name) if cls is Input else cls
        source = _open(reader, config, mode, task_index, task_num, check_mode)
        if not data.snapshot.path or mode == "predict":
            return source
        # Imported here because it loads Parquet, which a stream does not need otherwise.
        from easyrec_stream.inputs.snapshot.read_through import SnapshotTarget

        target = SnapshotTarget(source, lambda own: _open(reader, own, mode, task_index, task_num))
        if not (replay_config := target.replay_config()):
            source._runner.snapshot_target = target
            return source
        snapshot = reader_class_named("SnapshotInput")(
            replay_config, mode, task_index, task_num, check_mode
        )
        return _ReplayingInput(source, snapshot)

    @staticmethod
    def create_class(name: str) -> type[Any]:
        """The reader of this name, as a class that takes the arguments that EasyRec passes."""
        from easyrec_stream.tf.easyrec.inputs import create_class

        return create_class(name)

    @abstractmethod
    def list_shards(self) -> Sequence[Shard]:
        """All workers' shards. It is called again every few seconds while new ones may appear."""

    @abstractmethod
    def locate(self, shard: Shard, start: Start) -> int:
        """The sequence at `start`."""

    @abstractmethod
    def read(self, shard: Shard, sequence: int) -> Iterator[Chunk]:
        """The records from `sequence` on.

        Yield `Chunk()` while the shard is idle, and return when it is closed and fully read. Raise
        `ExpiredError` if the records at `sequence` are no longer kept. Yield a chunk with
        `damage` for a stretch that cannot be read.
        """

    def list_shards_at_start(self, start: Offset) -> tuple[Sequence[Shard], Offset]:
        """A read's first listing, and the offset to read from. A reader may revise `start`."""
        return list(self.list_shards()), start

    def clock_offset_ms(self) -> int | None:
        """How far the clock that stamps the records is ahead of this machine's; None if unknown.

        A live read's end_time is judged by that clock. It must answer without a request.
        """
        return None

    def release(self) -> None:  # noqa: B027 - optional
        """Closes connections and cancels blocked requests. It is called more than once."""

    def on_checkpoint(self, offset: str) -> None:  # noqa: B027 - optional
        """Called after a checkpoint is saved, with its offset, which covers all workers."""

    @property
    def row_schema(self) -> Schema:
        return self._schema

    @property
    def reads_files(self) -> bool:
        """Whether the source is a path. Files have no record times, `offset_time` or `end_time`."""
        return isinstance(self.source, str)

    @property
    def stream_settings(self) -> Any:
        """The source's message, with `offset_time` and the like. Files get the defaults."""
        return CustomSource() if self.reads_files else self.source

    @property
    def topic(self) -> str:
        """Saved in each position, so that another topic's positions are refused."""
        name = self.source if self.reads_files else self.source.topic
        return f"{type(self).__name__}:{name}"

    @property
    def position_topics(self) -> set[str]:
        """The topics that this input's positions name."""
        return topics_read_by(self._runner.reader)

    def adopt_positions(self, offset: Offset) -> Offset:
        """The offset under the shard ids that the config's list of topics gives."""
        return adopt_positions(self._runner.reader, offset)

    def restore(self, checkpoint: str | os.PathLike[str] | None) -> None:
        """Resumes from `<checkpoint>.offset`, whatever start the config gives."""
        if checkpoint is not None:
            self.seek(Checkpoint.at(checkpoint).offset())

    def seek(self, offset: str | bytes | Offset) -> None:
        """Like `restore`, for an offset that you keep yourself.

        What was read ahead is dropped, and an iteration under way ends: call `batches` again.
        """
        self._runner.seek(offset if isinstance(offset, Offset) else Offset.parse(offset))

    @property
    def offset(self) -> str:
        """Covers all rows that were handed over. Before the first batch, it is the start."""
        return self._runner.offset

    def known_offset(self) -> str | None:
        """Like `offset`, but makes no request. It is None until the input is restored or read."""
        return self._runner.known_offset()

    def progress(self) -> dict[str, ShardProgress]:
        return self._runner.progress()

    def batches(self, idle_secs: float | None = None) -> Iterator[Batch]:
        """Yields batches until a bounded read ends or the input is closed.

        With `idle_secs`, it also yields an empty batch whenever that long passes without rows,
        and at the end if the position has moved since the last rows.
        """
        return self._runner.batches(idle_secs)

    def encoded(self, idle_secs: float | None = None) -> Iterator[EncodedBatch]:
        """Like `batches`, with features as embedding rows and numbers. It imports no framework."""
        require_valid_features(self.config)
        require_valid_sampler(self.config, self.mode)
        encoding = self._encoding = self._encoding or Encoding(self.config, self.mode)
        self.encode_ahead(encoding)
        return (EncodedBatch(encoding, batch) for batch in self.batches(idle_secs))

    def encode_ahead(self, encoding: Encoding, fields: Iterable[str] | None = ()) -> None:
        """Has rows encoded as they are decoded, for a consumer that makes `EncodedBatch`es.

        Only `fields` then become columns at once, or all if it is None. The others are decoded
        again if a batch is asked for them.
        """
        self._runner.encode_ahead(encoding, fields)

    def dataset(self) -> Any:
        """A `tf.data.Dataset` of (features, labels), or of features alone when predicting."""
        from easyrec_stream.tf.dataset import BatchSupply, make_dataset

        self._dataset_supply = self._dataset_supply or BatchSupply(self.config, self.mode, self)
        return make_dataset(self._dataset_supply)

    def create_input(self, export_config: Any = None) -> Callable[..., Any]:
        """An Estimator `input_fn`."""
        from easyrec_stream.tf.estimator.input_fn import make_input_fn

        return make_input_fn(self, export_config)

    def close(self) -> None:
        """Ends all threads and connections. Any thread may call it."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _TopicsInput(Input):
    """For a config that lists several topics. Each call goes to the reader of the shard's topic."""

    endless = True

    def __init__(self, reader_class: type[Input], *args: Any) -> None:
        super().__init__(*args)
        self.reader_class = reader_class
        names = topic_names(self.source)
        for place, name in enumerate(names):
            own = copy.deepcopy(self.config)
            Scope(own, "read", self.mode).source.topic = name
            own.data_config.buffer_size_mb /= len(names)
            first = first_owner(place, len(names), self.task_num)
            index = (self.task_index - first) % self.task_num
            self.topic_readers[name] = reader_class(
                own, self.mode, index, self.task_num, self.check_mode
            )

    @property
    def topic(self) -> str:
        return ", ".join(sorted(topics_read_by(self)))

    def list_shards(self) -> Sequence[Shard]:
        readers = self.topic_readers.items()
        return [named(name, shard) for name, reader in readers for shard in reader.list_shards()]

    def locate(self, shard: Shard, start: Start) -> int:
        return self._reader_of(shard).locate(unnamed(shard), start)

    def read(self, shard: Shard, sequence: int) -> Iterator[Chunk]:
        retentions = (reader.retention_secs for reader in self.topic_readers.values())
        self.retention_secs = min(filter(None, retentions), default=None)
        return self._reader_of(shard).read(unnamed(shard), sequence)

    def clock_offset_ms(self) -> int | None:
        """All the topics are on one service."""
        return next(iter(self.topic_readers.values())).clock_offset_ms()

    def on_checkpoint(self, offset: str) -> None:
        saved = Offset.parse(offset)
        for name, reader in self.topic_readers.items():
            reader.on_checkpoint(of_topic(saved, name).text)

    def release(self) -> None:
        for reader in self.topic_readers.values():
            reader.release()

    def _reader_of(self, shard: Shard) -> Reader:
        for reader in self.topic_readers.values():
            # Each has an equal part of the buffer, so a shard gets what it would in one topic.
            reader.budget.shards = -(-self.budget.shards // len(self.topic_readers))
            reader.budget.holds_every_shard = self.budget.holds_every_shard
        return self.topic_readers[split_id(shard.id)[0]]


class _ReplayingInput(Input):
    """Reads a snapshot in place of its source, unless it resumes from a position in the source."""

    def __init__(self, live: Input, snapshot: Input) -> None:
        super().__init__(live.config, live.mode, live.task_index, live.task_num, live.check_mode)
        self.reader_class, self._snapshot = live.reader_class, snapshot
        self._runner = ReadRunner(live, snapshot)

    def list_shards(self) -> Sequence[Shard]:
        return self._runner.reader.list_shards()

    def locate(self, shard: Shard, start: Start) -> int:
        return self._runner.reader.locate(shard, start)

    def read(self, shard: Shard, sequence: int) -> Iterator[Chunk]:
        return self._runner.reader.read(shard, sequence)

    def on_checkpoint(self, offset: str) -> None:
        self._runner.reader.on_checkpoint(offset)

    @property
    def topic(self) -> str:
        return self._runner.reader.topic

    def progress(self) -> dict[str, ShardProgress]:
        self.retention_secs = self._runner.reader.retention_secs
        return super().progress()

    def close(self) -> None:
        super().close()
        self._snapshot.close()


def reader_class_named(name: str) -> type[Input]:
    reader = registry.find(name)
    if not (isinstance(reader, type) and issubclass(reader, Input)):
        raise ConfigError(f"input_class {name!r} is not a subclass of easyrec_stream.Input.")
    return reader


def _open(
    reader: type[Input],
    config: EasyRecConfig,
    mode: str,
    task_index: int,
    task_num: int,
    check_mode: bool = False,
) -> Input:
    if len(topic_names(Scope(config, "read", mode).source)) <= 1:
        return reader(config, mode, task_index, task_num, check_mode)
    return _TopicsInput(reader, config, mode, task_index, task_num, check_mode)


def _source(config: EasyRecConfig, mode: str) -> Any:
    train, other = config.WhichOneof("train_path"), config.WhichOneof("eval_path")
    if mode != "train" and not other and train:
        log.info("The config has no source for evaluation, so %s is read.", train)
    field = train if mode == "train" else other or train
    return getattr(config, field) if field else CustomSource()
