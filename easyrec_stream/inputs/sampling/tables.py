"""A sampler's tables in memory: shared by a process's inputs, and reloaded when they change."""

import logging
import os
import threading
import time
import weakref
from typing import Any

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.arrays import Bools, Int64s
from easyrec_stream.errors import SourceError, StreamError
from easyrec_stream.features.sampler import SamplerSettings, item_config, sampler_settings
from easyrec_stream.inputs.files.paths import stamp_of
from easyrec_stream.inputs.sampling import table_files
from easyrec_stream.inputs.sampling.attributes import Attributes
from easyrec_stream.inputs.sampling.ids import item_name
from easyrec_stream.inputs.sampling.pools import Pool
from easyrec_stream.inputs.sampling.table_files import TableFile, TableReader
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

log = logging.getLogger(__name__)

#: How often the files are checked. They are reloaded once they are unchanged between two checks.
CHECK_SECS = 2.0


class Edges:
    """Each user's rows of the item table, the heaviest edge first."""

    def __init__(self, users: Int64s, rows: Int64s, weights: np.ndarray) -> None:
        order = np.lexsort((-weights, users))
        self.rows = rows[order]
        self._users, self._starts, self._counts = np.unique(
            users[order], return_index=True, return_counts=True
        )

    def of(self, users: Int64s, limit: int | None = None) -> tuple[Int64s, Int64s, Int64s]:
        """For each edge of these users: the user's index, the edge's rank, and the item's row."""
        places, known = _look_up(self._users, users)
        counts = np.where(known, self._counts[places], 0).clip(0, limit)
        owners = np.repeat(np.arange(len(users)), counts)
        ranks = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        return owners, ranks, self.rows[self._starts[places][owners] + ranks]


class SamplerTables:
    """The contents of all of a sampler's files at one time. Immutable."""

    def __init__(self, settings: SamplerSettings, reader: TableReader) -> None:
        items = reader.read(settings.items, table_files.ITEMS)
        self.ids: Int64s = items.numbers["id"]
        #: The id fields for which some table has ids that are not whole numbers.
        self.text_fields = set(items.text_fields)
        order = np.argsort(self.ids, kind="stable")
        _require_distinct(items, order)
        self.attributes = Attributes(items.attributes)
        if settings.users:
            # As in EasyRec, this table does not affect the draws. It is only checked.
            reader.read(settings.users, table_files.USERS)
        self.positives, self.hard = (
            self._edges(reader.read(path, table_files.EDGES), order) if path else None
            for path in (settings.positive_edges, settings.hard_edges)
        )
        if self.positives:
            rows = np.unique(self.positives.rows)
            self.pool = Pool(rows, self.ids[rows])
        elif settings.in_memory:
            self.pool = Pool(np.arange(len(self.ids)), self.ids, replace=False)
            if len(self.ids) < settings.count:
                raise SourceError(
                    f"{settings.items!r} has {len(self.ids):,} items, too few for "
                    f"{settings.count:,} different negatives. Lower num_sample and "
                    "num_eval_sample, or use negative_sampler, which may draw an item twice."
                )
        else:
            rows = np.flatnonzero(weights := items.numbers["weight"])
            if not len(rows):
                raise SourceError(f"Every item of {settings.items!r} has the weight 0.")
            self.pool = Pool(rows, self.ids[rows], weights[rows])

    def _edges(self, edges: TableFile, order: Int64s) -> Edges:
        """`order` sorts the items by id."""
        self.text_fields |= edges.text_fields
        places, known = _look_up(self.ids[order], edges.numbers["item"])
        if not known.all():
            row = int(known.argmin())
            item = item_name(edges.numbers["item"][row])
            first = f"{edges.where(row)}: {item} is not in the item table"
            if not known.any():
                raise SourceError(f"{first}, and neither is the item of any other edge.")
            log.warning("%s. %d such edges are left out.", first, np.count_nonzero(~known))
        users, weights = edges.numbers["user"][known], edges.numbers["weight"][known]
        return Edges(users, order[places[known]], weights)


class LiveTables:
    """Holds the last valid `SamplerTables`, and reloads them when the files change. Thread-safe."""

    def __init__(self, settings: SamplerSettings, items: EasyRecConfig) -> None:
        """The settings' `count` is the most that any mode draws."""
        self._settings = settings
        self._reader = TableReader(settings, items)
        #: The samplers of open inputs. Without any, nothing keeps the tables up to date.
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._tables: SamplerTables | None = None
        #: The files' stamps at the last load (even a failed one), and at the last check.
        self._loaded_stamps: Any = None
        self._last_stamps: Any = None
        self._next_check = 0.0
        self._checking: threading.Thread | None = None

    def current(self) -> SamplerTables:
        """The first call reads the files. Later readings run in a thread, and delay no batch."""
        with self._lock:
            if self._tables is None:
                self._loaded_stamps = self._last_stamps = self._stamps()
                self._tables = self._read()
            elif time.monotonic() >= self._next_check and not (
                self._checking and self._checking.is_alive()
            ):
                checking = threading.Thread(target=self._refresh, name="easyrec-stream-tables")
                checking.start()
                self._checking = checking
            return self._tables

    def release(self, user: object) -> None:
        self.users.discard(user)
        if checking := self._checking:
            checking.join()

    def _refresh(self) -> None:
        before, self._last_stamps = self._last_stamps, self._stamps()
        if self._loaded_stamps != self._last_stamps == before:
            self._loaded_stamps = self._last_stamps
            try:
                tables = self._read()
            except (StreamError, MemoryError) as error:
                log.warning("The sampler keeps its old tables; the new ones are invalid: %s", error)
            else:
                # A file that changed meanwhile may have been read half old and half new.
                self._tables = tables if self._stamps() == self._last_stamps else self._tables
        self._next_check = time.monotonic() + CHECK_SECS

    def _read(self) -> SamplerTables:
        tables = SamplerTables(self._settings, self._reader)
        pa.default_memory_pool().release_unused()  # Parsing takes as much again as the tables.
        log.info("The sampler draws from %d items of %s.", len(tables.pool), self._settings.items)
        return tables

    def _stamps(self) -> Any:
        settings = self._settings
        tables = (settings.items, settings.users, settings.positive_edges, settings.hard_edges)
        try:
            paths = (path for each in tables if each for path in self._reader.paths(each))
            return {path: stamp_of(path) for path in paths}
        except (StreamError, OSError) as error:
            return str(error)  # Treated as a change, so the next load reports the error.


_shared: "weakref.WeakValueDictionary[Any, LiveTables]" = weakref.WeakValueDictionary()


def shared_tables(config: EasyRecConfig) -> LiveTables:
    """Shares the tables, so that evaluating while training does not load a second copy."""
    of_modes = filter(None, (sampler_settings(config, mode) for mode in ("train", "eval")))
    settings = max(of_modes, key=lambda each: each.count)
    items = item_config(config, settings)
    key = settings, items.SerializeToString(), os.getcwd()
    tables = _shared.get(key)
    if not (tables and tables.users):
        tables = _shared[key] = LiveTables(settings, items)
    return tables


def _look_up(rising: Int64s, wanted: Int64s) -> tuple[Int64s, Bools]:
    """The place of each wanted value, and whether it is really there."""
    places = np.searchsorted(rising, wanted).clip(0, len(rising) - 1)
    return places, rising[places] == wanted


def _require_distinct(items: TableFile, order: Int64s) -> None:
    ids = items.numbers["id"][order]
    if len(repeats := np.flatnonzero(ids[1:] == ids[:-1])):
        at = repeats[order[repeats + 1].argmin()]
        raise SourceError(
            f"{items.where(order[at + 1])}: {item_name(ids[at])} is also at "
            f"{items.where(order[at])}. Keep one row for each item."
        )
