"""The reader for Alibaba Cloud DataHub."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from easyrec_stream.errors import ExpiredError, SourceError
from easyrec_stream.inputs.base import Input
from easyrec_stream.inputs.datahub.cursors import Cursors, UnreadableError
from easyrec_stream.inputs.datahub.decoder import ShardContext, decode
from easyrec_stream.inputs.datahub.pages import Page
from easyrec_stream.inputs.datahub.paging import Pager, joined
from easyrec_stream.inputs.datahub.schema import WantedColumn
from easyrec_stream.inputs.datahub.spelling import NUMBER_TEXT
from easyrec_stream.inputs.datahub.states import GoneError
from easyrec_stream.inputs.datahub.topic import TopicState
from easyrec_stream.protos.source_pb2 import SKIP_TO_OLDEST
from easyrec_stream.rows.chunk import Chunk, Damage, Shard, Start
from easyrec_stream.rows.schema import Field, Schema

logger = logging.getLogger(__name__)


class DataHubInput(Input):
    endless = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        data = self.config.data_config
        wanted = _wanted(self._schema)
        self._datahub = TopicState(self.source, wanted, self.budget)
        self._join_bytes = min(data.buffer_size_mb / 160, 1.5) * 2**20
        self._decoders = ThreadPoolExecutor(self.budget.decoders, "easyrec-stream-unpack")

    @property
    def topic(self) -> str:
        return f"datahub:{self._datahub.service.name.lower()}"

    def list_shards(self) -> Sequence[Shard]:
        shards = self._datahub.shards()
        self.retention_secs = self._datahub.layout.description.retention_secs
        return shards

    def locate(self, shard: Shard, start: Start) -> int:
        try:
            sequence = Cursors(self._datahub, shard.id).locate(start)
        except GoneError:
            if start.kind == "cursor":
                raise
            sequence = self._datahub.last_known_end(shard.id).end
        self._datahub.check_identity()
        return sequence

    def read(self, shard: Shard, sequence: int) -> Iterator[Chunk]:
        datahub = self._datahub
        name = f"shard {shard.id} of {datahub.service.name}"
        context = ShardContext(name, self.budget, lambda: datahub.refresh(versioned=True))
        while True:
            pager = Pager(datahub, shard.id, sequence)
            try:
                yield from self._chunks(pager, context)
            except UnreadableError as error:
                where = f"The record at sequence {error.sequence} of {name}"
                sequence = error.sequence + 1
                damage = Damage(where, str(error), nbytes=error.size)
            except GoneError as error:
                datahub.check_identity()
                self._handle_gone(shard, pager.sequence, error)
                return
            else:
                datahub.check_identity()
                return
            yield Chunk(damage=damage, next_sequence=sequence)

    def clock_offset_ms(self) -> int | None:
        return self._datahub.service.clock_offset_ms

    def release(self) -> None:
        self._datahub.close()
        self._decoders.shutdown()

    def _chunks(self, pager: Pager, context: ShardContext) -> Iterator[Chunk]:
        for page in joined(pager, min(self._join_bytes, self.budget.fetch_bytes)):
            if page is not None:
                self._datahub.check_identity(page.times)
                yield from self._decode_page(page, context)
            elif (idle := pager.idle_reply) is not None and idle.latest_sequence is not None:
                yield Chunk(end_sequence=pager.sequence, end_time=idle.latest_time)
            else:
                yield Chunk()

    def _decode_page(self, page: Page, context: ShardContext) -> Iterator[Chunk]:
        """Yields the page's chunks without keeping them, since a shard may pause long at a yield.

        The page's records are freed before the last chunk is yielded.
        """
        chunks = decode(page, self._datahub.layout, context)
        is_last = False
        while not is_last and (ready := self.budget.decode(self._decoders, self._next_of, chunks)):
            if is_last := page.sequences[-1] in np.asarray(ready[0].sequences)[-1:]:
                ready += chunks
                page.records.clear()
            while ready:
                yield ready.pop(0)

    def _next_of(self, chunks: Iterator[Chunk]) -> list[Chunk]:
        ready = list(itertools.islice(chunks, 1))
        rows = ready[0].rows if ready else None
        if rows is not None and rows.get_total_buffer_size() > self.budget.fetch_bytes:
            # After an oversized record, the budget has no room for memory that Arrow would cache.
            pa.default_memory_pool().release_unused()
        return ready

    def _handle_gone(self, shard: Shard, sequence: int, gone: GoneError) -> None:
        """Applies on_expired to a shard that vanished while it was being read."""
        known = self._datahub.last_known_end(shard.id)
        if sequence < known.end:
            raise ExpiredError(f"{gone}.") from None
        if known.final:
            return
        problem = f"{gone}. Any records that it had from sequence {sequence} on are lost."
        if self.source.on_expired != SKIP_TO_OLDEST:
            raise SourceError(
                f"{problem} To accept the loss and continue, set on_expired: SKIP_TO_OLDEST."
            ) from None
        logger.warning("%s Continuing, because on_expired is SKIP_TO_OLDEST.", problem)


def _wanted(schema: Schema) -> list[WantedColumn]:
    def text_for(field: Field) -> str:
        return "STRING" if field.type_name == "STRING" and not field.is_quantity else NUMBER_TEXT

    types = {f.name: text_for(f) if f.type_name == "STRING" else f.type_name for f in schema.plain}
    types |= dict.fromkeys(schema.feature_columns, NUMBER_TEXT)
    fields = {field.name: field for field in schema.plain}
    if len(schema.feature_columns) == len(schema.joined):  # Each column then holds one field.
        types |= zip(schema.feature_columns, map(text_for, schema.joined), strict=True)
        fields |= zip(schema.feature_columns, schema.joined, strict=True)
    wanted = []
    for name in dict.fromkeys(schema.columns):
        field, optional = fields.get(name), name in schema.optional_columns
        may_be_absent = optional or bool(field and field.may_be_absent)
        is_exact = bool(field and field.is_exact)
        wanted.append(WantedColumn(name, types[name], optional, may_be_absent, is_exact))
    return wanted
