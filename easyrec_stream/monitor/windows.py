"""A worker's statistics for each window of trained rows, and the drift between them.

A window is named by the count of rows that all workers had trained on when it began. The count is
in the checkpoint, so workers agree on it, and a restart continues the window that was open.
"""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pyarrow as pa

from easyrec_stream import storage
from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.config.fields import expand_names
from easyrec_stream.errors import ConfigError, MonitorError, first_few
from easyrec_stream.monitor.drift import DRIFTED, TOO_FEW, UNMATCHED, check_ignored, compare
from easyrec_stream.monitor.extractors import extractors
from easyrec_stream.monitor.folders import monitor_folder, numbered, remove_own_files, worker_files
from easyrec_stream.monitor.formats import write_json
from easyrec_stream.monitor.statistics import KIND, Statistics, load_statistics
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.stream.batch import Batch, decode_sample

log = logging.getLogger(__name__)

#: Logs and counts a failure of the named action, instead of raising it.
Guard = Callable[[str], AbstractContextManager[None]]

# Decoding has a fixed cost per field, so it waits until the sampled batches have this many rows.
_UNDECODED_ROWS = 16_384
# Summarising has a fixed cost per field, so samples are buffered up to one of these limits.
_HELD_BYTES = 16 << 20
_HELD_TABLES = 512
# Features named in one log message.
_NAMED = 5
# Without a salt, synthetic data made from the same small seed would correlate with the sampling.
_SALT = 0x5A4D504C


class Windows:
    def __init__(self, config: EasyRecConfig, guard: Guard) -> None:
        #: At the last comparison: the highest PSI, and the drifted features in order.
        self.psi: float | None = None
        self.drifted: list[str] = []
        self._settings = settings = config.monitor_config
        self._guard = guard
        self._folder = monitor_folder(config.model_dir, "windows")
        self._extractors = extractors(config)
        self.ignore = expand_names(settings.drift_ignore)
        check_ignored(self.ignore, list(self._extractors), "monitor_config.drift_ignore")
        self._baseline: Statistics | None = None
        if settings.drift_reference:
            try:
                self._baseline = load_statistics(settings.drift_reference)
            except MonitorError as error:
                raise ConfigError(f"monitor_config.drift_reference: {error}") from None
        #: Batches, each with the numbers of its sampled rows.
        self._undecoded: list[tuple[Batch, Int64s]] = []
        self._undecoded_rows = 0
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._saved_rows = 0
        self._copy: dict[str, Any] | None = None
        self._logged_verdicts: set[str] = set()

    def start(self, worker: int, workers: int, step: int, rows: int) -> None:
        settings = self._settings
        self._worker, self._rows = worker, rows
        self._share = settings.sample_rows * workers / settings.window_rows
        self._random = np.random.default_rng([worker, step, _SALT])
        self._begin()
        with self._guard("read the earlier statistics"):
            self._resume(workers, step)

    def add(self, batch: Batch | None, step: int, rows: int) -> None:
        """`batch` holds this worker's rows of a step, which has brought the count to `rows`."""
        self._rows = rows
        self._current.step = step
        if batch is not None:
            self._current.rows += len(batch)
            self._sample(batch)
        if self._rows >= self._first + self._settings.window_rows:
            self._close()

    def take_copy(self) -> None:
        """Copies the open window for the next `save`, so that it matches the checkpoint."""
        self._decode()
        self._summarise()
        self._copy = None
        if self._current.rows > self._saved_rows:
            with self._guard("write statistics"):
                self._copy = self._current.to_entry()

    def save(self) -> None:
        """Writes the copy, as a resume discards statistics that are ahead of its checkpoint."""
        entry, self._copy = self._copy, None
        if entry:
            with self._guard("write statistics"):
                storage.make_folder(folder := f"{self._folder}/{self._first}")
                write_json(KIND, f"{folder}/worker-{self._worker}.json", entry)
                self._saved_rows = entry["rows"]

    def _begin(self) -> None:
        self._first = self._rows - self._rows % self._settings.window_rows
        self._current = Statistics()
        self._saved_rows = 0

    def _resume(self, workers: int, step: int) -> None:
        for first, folder in reversed(numbered(self._folder).items()):
            for worker, path in worker_files(folder).items():
                # Each worker handles its own file; the chief also those of workers that are gone.
                if worker != self._worker and (self._worker or worker < workers):
                    continue
                saved = load_statistics(path)
                if saved.step > step:
                    storage.remove(path)  # Those rows are about to be trained on again.
                elif worker == self._worker and first == self._first:
                    self._current, self._saved_rows = saved, saved.rows
                elif worker == self._worker and first < self._first:
                    self._baseline = self._baseline or saved
            if first < self._first:
                return

    def _sample(self, batch: Batch) -> None:
        # Sample rows, not batches: a batch tends to come from one shard, and shards may differ.
        chosen = np.flatnonzero(self._random.random(len(batch)) < self._share)
        if len(chosen):
            self._undecoded.append((batch, chosen))
        # Batches without a sampled row count too, so that no shuffle window is kept for long.
        self._undecoded_rows += len(batch)
        if self._undecoded_rows >= _UNDECODED_ROWS:
            self._decode()

    def _decode(self) -> None:
        undecoded, self._undecoded, self._undecoded_rows = self._undecoded, [], 0
        if undecoded:
            with self._guard("decode its sample"):
                self._held.append(sample := decode_sample(undecoded))
                self._held_bytes += sample.get_total_buffer_size()
        if self._held_bytes >= _HELD_BYTES or len(self._held) >= _HELD_TABLES:
            self._summarise()

    def _summarise(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        if held:
            with self._guard("compute statistics"):
                self._current.add(self._extractors, pa.concat_tables(held).combine_chunks())

    def _close(self) -> None:
        self.take_copy()
        self.save()
        closed, first = self._current, self._first
        self._begin()
        baseline = self._baseline
        if closed.rows and not self._settings.drift_reference:
            self._baseline = closed
        if baseline and closed.rows:
            self._compare(baseline, closed, first)
        with self._guard("remove old statistics"):
            for folder in list(numbered(self._folder).values())[: -self._settings.keep_windows]:
                if not self._holds_reference(folder):
                    remove_own_files(folder)

    def _holds_reference(self, folder: str) -> bool:
        """Each restart reads drift_reference, which may be one of the job's own windows."""
        reference = self._settings.drift_reference
        start = f"{storage.real_path(folder)}/"
        return bool(reference) and f"{storage.real_path(reference)}/".startswith(start)

    def _compare(self, before: Statistics, after: Statistics, first: int) -> None:
        settings = self._settings
        drifts = compare(before, after, settings.drift_tolerance, self.ignore)
        drifted = [drift for drift in drifts if drift.verdict == DRIFTED]
        self.psi = max((drift.psi for drift in drifts if drift.psi is not None), default=None)
        self.drifted = [drift.name for drift in drifted]
        if drifted:
            named = [f"{d.name} (PSI {d.psi:.2f}; {d.change})" for d in drifted]
            log.warning(
                "Drift in %s/%d against %s: %s.",
                self._folder,
                first,
                settings.drift_reference or "the window before",
                first_few(named, _NAMED, ", "),
            )
        advice = {
            TOO_FEW: "too few rows. Raise window_rows or sample_rows in monitor_config.",
            UNMATCHED: "the statistics to compare with come from another config.",
        }
        for verdict, text in advice.items():
            names = [drift.name for drift in drifts if drift.verdict == verdict]
            if names and verdict not in self._logged_verdicts:
                self._logged_verdicts.add(verdict)
                log.info("Drift in %s cannot be judged: %s", first_few(names, _NAMED, ", "), text)
