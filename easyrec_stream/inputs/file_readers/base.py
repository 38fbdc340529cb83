"""What the file readers share: files become shards, and a changed file is noticed."""

import copy
import itertools
import logging
import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from easyrec_stream.config.fields import input_fields
from easyrec_stream.errors import ConfigError, PositionError, TransientError
from easyrec_stream.inputs.base import Input
from easyrec_stream.inputs.files.catalog import Catalog, unreadable
from easyrec_stream.inputs.files.columns import parse_renames, partition_values
from easyrec_stream.inputs.files.moves import Missing, in_other_partition
from easyrec_stream.inputs.files.object_paths import ObjectPaths
from easyrec_stream.inputs.files.parts import FilePart
from easyrec_stream.inputs.files.paths import Paths, full_path, is_on_disk, paths_of
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import Position
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.protos.source_pb2 import CustomSource
from easyrec_stream.rows.chunk import Chunk, Damage, Shard, Start
from easyrec_stream.rows.once import WarnOnce

log = logging.getLogger(__name__)

_SHUFFLED_SHARDS = 4
_DEFAULT_PART_MB = 32


class FileInput(Input):
    """A reader of one file format adds `can_split` and `read_part`."""

    #: What a sequence counts, in messages.
    unit = "record"

    def __init__(self, config: EasyRecConfig, *args: Any, **kwargs: Any) -> None:
        if config.data_config.feature_fields:
            # As in EasyRec, so that one data_config serves a topic and last night's files.
            log.info("Files hold a column for each input field; feature_fields is for topics.")
            config = copy.deepcopy(config)
            config.data_config.ClearField("feature_fields")
        super().__init__(config, *args, **kwargs)
        data = self.config.data_config
        if not data.file_part_mb > 0:
            raise ConfigError(f"data_config.file_part_mb must be above 0, not {data.file_part_mb}.")
        self.renames = parse_renames(data.rename_columns)
        self.endless = data.follow_files and self.mode == "train"
        self.repeatable = not self.endless
        self.interleave = _SHUFFLED_SHARDS if data.shuffle and self.mode == "train" else 1
        if is_on_disk(str(self.source)):
            # Reading a disk is mostly decoding, so more threads than cores only evict each other.
            self.budget.fetch_threads = max(os.cpu_count() or 1, 2)
        self.warn_once = WarnOnce(log)
        self._catalog: Catalog | None = None
        #: The backfills' positions by the file's full path, and their names by its fingerprint.
        self._backfilled: Mapping[str, Position] = {}
        self._backfilled_names: dict[str | None, list[str]] = defaultdict(list)

    @abstractmethod
    def can_split(self, path: str) -> bool:
        """Whether reading can begin in the middle of this file."""

    @abstractmethod
    def read_part(self, part: FilePart, sequence: int) -> Iterator[Chunk]:
        """The part's records from `sequence` on."""

    @cached_property
    def _paths(self) -> Paths | ObjectPaths:
        return paths_of(str(self.source), self.config.data_config.object_storage)

    @property
    def stream_settings(self) -> Any:
        return CustomSource(max_outage_secs=self.config.data_config.object_storage.max_outage_secs)

    @cached_property
    def numbers(self) -> set[str]:
        """The fields that do not hold text."""
        fields = input_fields(self.config.data_config)
        return {f.input_name for f in fields if f.input_type != DatasetConfig.STRING}

    @property
    def topic(self) -> str:
        # With another part size, the same positions would refer to other records.
        part_mb = self.config.data_config.file_part_mb
        cut = "" if part_mb == _DEFAULT_PART_MB else f" (file_part_mb: {part_mb})"
        return f"files:{self._paths.root}{cut}"

    def list_shards(self) -> Sequence[Shard]:
        return self._catalog_for(self._catalog.start if self._catalog else Offset()).scan()

    def list_shards_at_start(self, start: Offset) -> tuple[Sequence[Shard], Offset]:
        catalog = self._catalog_for(start)
        return list(self.list_shards()), catalog.revised_start()

    def _catalog_for(self, start: Offset) -> Catalog:
        catalog = self._catalog
        if catalog is None or (catalog.start is not start and (catalog.start or start)):
            data = self.config.data_config
            catalog = self._catalog = Catalog(
                self._paths, data, self.endless, self.can_split, start
            )
        return catalog

    def locate(self, shard: Shard, start: Start) -> int:
        if start.kind != "earliest":
            raise ConfigError("Files have no record times or cursors: they start at `earliest`.")
        return 0

    def leave_out(self, backfilled: Mapping[str, Position]) -> None:
        """Treats the files that these backfills have trained on as empty, whenever they appear."""
        self._backfilled, self._backfilled_names = backfilled, defaultdict(list)
        for name, at in backfilled.items():
            self._backfilled_names[at.fingerprint].append(name)

    def _was_backfilled(self, shard: Shard, path: str) -> bool:
        # A file that has changed since is still known by its path.
        namesake = self._backfilled.get(full_path(path))
        names = self._backfilled_names.get(namesake.fingerprint if namesake else shard.fingerprint)
        parts = [self._backfilled[n] for n in names or () if not in_other_partition(n, path)]
        if not any(at.counts.trained for at in parts):
            return False
        if self.mode == "train" and parts[0].fingerprint != shard.fingerprint:
            raise PositionError(
                f"{path!r} has changed since it was backfilled, so it is unknown which of its rows "
                "were trained on. Move it away, and put the new rows in a file with another name."
            )
        if self.mode == "train" and not all(at.epoch or at.closed for at in parts):
            raise PositionError(
                f"{path!r} is partly backfilled, so rows would be trained on twice. First finish "
                f"with 'easyrec-stream backfill CONFIG {parts[0].topic}', or undo it by a rollback."
            )
        message = f"The files of the backfill of {parts[0].topic}, such as {path!r}, are left out"
        advice = "" if self.mode == "train" else " --start earliest scores them too."
        self.warn_once(parts[0].topic, f"{message}: the model has trained on them.{advice}")
        return True

    def read(self, shard: Shard, sequence: int) -> Iterator[Chunk]:
        catalog = self._catalog
        assert catalog is not None
        while isinstance(part := catalog.find(shard), Missing):
            if not catalog.may_return(part):
                where, why = f"The file {part.name}", "it had not been read to its end"
                yield Chunk(damage=Damage(where, why, nbytes=part.nbytes, state="gone"))
                return
            yield Chunk()
        partitions = self.partitions(part.path)
        if self._backfilled and self._was_backfilled(shard, part.path):
            yield Chunk(last=True, token=catalog.versions.token(shard.id, part, is_last=False))
            return
        try:
            catalog.check_unchanged(part.path)
            # One chunk ahead, so that the checkpoint with the last row says that the file is done.
            noted = replace(part, on_read=partial(catalog.versions.note_read, shard.id, part))
            chunks = itertools.chain(self.read_part(noted, sequence), [None])
            for chunk, following in itertools.pairwise(chunks):
                token = catalog.versions.token(shard.id, part, is_last=following is None)
                catalog.check_unchanged(part.path)
                assert chunk is not None
                chunk = _with_partitions(chunk, partitions)
                yield replace(chunk, last=following is None, token=token)
        except FileNotFoundError as error:
            if catalog.find(shard) == part:
                catalog.scan()
            raise TransientError(f"{part.path!r} has been moved or deleted.") from error
        except OSError as error:
            raise unreadable(part.path, error) from error

    def partitions(self, path: str) -> dict[str, bytes | None]:
        """The columns that `read_part` may leave out or empty, since the folders give them."""
        return partition_values(path, self.columns, self.renames)


def _with_partitions(chunk: Chunk, partitions: dict[str, bytes | None]) -> Chunk:
    if not partitions or not isinstance(chunk.rows, pa.Table):
        return chunk
    columns = dict(zip(chunk.rows.column_names, chunk.rows.columns, strict=True))
    for name, value in partitions.items():
        if name not in columns or columns[name].null_count == len(chunk.rows):
            columns[name] = pa.repeat(pa.scalar(value, pa.binary()), len(chunk.rows))
    return replace(chunk, rows=pa.table(columns))
