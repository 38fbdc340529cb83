"""Gives each batch its negatives."""

import logging
import zlib

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.arrays import Int64s, contiguous, to_bools, to_numpy
from easyrec_stream.columns.values import convert
from easyrec_stream.errors import SourceError
from easyrec_stream.features.sampler import SamplerSettings
from easyrec_stream.inputs.sampling.ids import keys_of
from easyrec_stream.inputs.sampling.tables import SamplerTables, shared_tables
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.rows.once import WarnOnce
from easyrec_stream.stream.batch import Batch

log = logging.getLogger(__name__)

_NO_ROWS = np.empty(0, np.int64)


class Sampler:
    """Draws negatives for one input. A batch already has its offset, which negatives never move."""

    def __init__(self, config: EasyRecConfig, settings: SamplerSettings, task_index: int) -> None:
        self._settings = settings
        self._seed = [config.data_config.shuffle_seed, task_index]
        self._rng: np.random.Generator | None = None
        self.tables = shared_tables(config)
        self.tables.users.add(self)
        self._warn_once = WarnOnce(log)

    def close(self) -> None:
        self.tables.release(self)

    def add_negatives(self, batch: Batch) -> None:
        settings, tables = self._settings, self.tables.current()
        rows = owners = ranks = _NO_ROWS
        if len(batch):
            if self._rng is None:
                # With the position in the seed, a resumed run does not replay earlier draws.
                self._rng = np.random.default_rng([*self._seed, zlib.crc32(batch.offset.encode())])
            items, _ = self._ids(tables, batch, settings.item_id_field)
            users, places = self._ids(tables, batch, settings.user_id_field)
            rows = self._draw(tables, self._rng, items, users)
            if tables.hard:
                owners, ranks, hard_rows = tables.hard.of(users, settings.hard_count)
                rows, owners = np.concatenate([rows, hard_rows]), places[owners]
        batch.negatives = tables.attributes.take(rows)
        if tables.hard:
            batch.hard_neg_indices = np.stack([owners, ranks], axis=1)

    def _draw(
        self, tables: SamplerTables, rng: np.random.Generator, items: Int64s, users: Int64s
    ) -> Int64s:
        """Excludes the batch's items and its users' positives."""
        excluded, what, other_fix = items, "own items", ""
        if tables.positives:
            positives = tables.ids[tables.positives.of(np.unique(users))[2]]
            excluded, what = np.concatenate([items, positives]), "items and its users' positives"
            other_fix = " A sampler without _v2 excludes only the batch's items."
        elif self._settings.in_memory:
            other_fix = " Or lower num_sample and num_eval_sample."
        rows = tables.pool.draw(rng, self._settings.count, excluded)
        if rows is None:
            raise SourceError(
                f"A batch's {what} leave too few of the sampler's {len(tables.pool):,} items to "
                "draw negatives from, and the model would learn to rank a row's own item low. Use "
                f"a larger table or a smaller batch_size.{other_fix}"
            )
        return rows

    def _ids(self, tables: SamplerTables, batch: Batch, field: str) -> tuple[Int64s, Int64s]:
        """The field's ids that can be in a table, and the rows that they are from."""
        if not field:
            return _NO_ROWS, _NO_ROWS
        if field in tables.text_fields:
            return keys_of(contiguous(batch.select([field])[field]))[0], np.arange(len(batch))
        ids, unfit = convert(contiguous(batch.select([field])[field]), pa.int64())
        if unfit is not None and unfit.any():
            self._warn_once(
                ("not whole numbers", field),
                f"Some values of {field!r} are not whole numbers, so they match no id in the "
                "sampler's tables: they exclude no item, and get no hard negatives.",
            )
        if not ids.null_count:
            return to_numpy(ids), np.arange(len(ids))
        return to_numpy(ids.drop_null()), np.flatnonzero(to_bools(ids.is_valid()))
