"""The runs of a model_dir. Each has a numbered folder, to which every worker writes."""

import os
from typing import Any

from easyrec_stream import storage
from easyrec_stream.monitor.folders import monitor_folder, numbered, remove_own_files, worker_files
from easyrec_stream.monitor.live import (
    SHARD_METRICS,
    WORKER_METRICS,
    LiveMetrics,
    MetricSpec,
    metric_values,
)
from easyrec_stream.monitor.record import Metric, Node, load_record, save_record

KEEP_RUNS = 100
MAX_POINTS = 512

_RECORD = "run.h5"


def load_runs(model_dir: str | os.PathLike[str]) -> list[Node]:
    """The record of each run that is still kept, the oldest first."""
    runs = []
    for folder in numbered(monitor_folder(os.fspath(model_dir), "runs")).values():
        if storage.exists(f"{folder}/{_RECORD}"):
            runs.append(run := load_record(f"{folder}/{_RECORD}"))
            # A worker may have written again since the chief did.
            run.children |= _other_workers(folder)
    return runs


class Recorder:
    """Keeps one worker's part of the record, in a bounded number of points."""

    def __init__(self, model_dir: str, worker: int, about: dict[str, Any]) -> None:
        self._runs = monitor_folder(model_dir, "runs")
        self._index = worker
        self._folder: str | None = None
        self._worker = Node({"pid": os.getpid()})
        self.record = Node(about, children={str(worker): self._worker})
        #: The least seconds between points, the last excepted. It grows to bound their number.
        self._spacing = 0.0

    def add(self, live: LiveMetrics) -> None:
        worker, now = self._worker, live["time_ms"] / 1000
        shards = live["shards"]
        worker.children = {name: worker.children.get(name) or Node() for name in shards}
        self._add(worker, now, live, WORKER_METRICS)
        worker.metadata["drifted"] = live["drifted"]
        if live.get("tables"):
            worker.metadata["tables"] = live["tables"]
        for name, node in worker.children.items():
            self._add(node, now, shards[name], SHARD_METRICS)
        if len(worker.times) > MAX_POINTS:
            self._spacing = 2 * (now - worker.times[0]) / MAX_POINTS
            for node in (worker, *worker.children.values()):
                del node.times[1:-1:2]
                for metric in node.metrics.values():
                    del metric.series[1:-1:2]

    def save(self) -> None:
        folder = self.folder()
        if self._index:
            save_record(self.record, f"{folder}/worker-{self._index}.h5")
            return
        try:
            self.record.children |= _other_workers(folder)
        finally:
            save_record(self.record, f"{folder}/{_RECORD}")

    def folder(self) -> str:
        """This run's folder. The chief makes it before any step; other workers take the latest."""
        if self._folder is None or self._index:
            runs = numbered(self._runs)
            number = max(runs, default=1) if self._index else max(runs, default=0) + 1
            self._folder = f"{self._runs}/{number}"
            for old in [] if self._index else list(runs.values())[: 1 - KEEP_RUNS]:
                remove_own_files(old)
        storage.make_folder(self._folder)
        return self._folder

    def _add(self, node: Node, now: float, live: LiveMetrics, known: dict[str, MetricSpec]) -> None:
        times = node.times
        # Always store the newest point. It replaces the previous one if that broke the spacing.
        kept = len(times) - (len(times) > 1 and times[-1] - times[-2] < self._spacing)
        times[kept:] = [now]
        for name, value in metric_values(live, known).items():
            metric = node.metrics.setdefault(name, Metric(known[name].unit))
            metric.series[kept:] = [None if value is None else float(value)]
        node.metadata |= {outcome: dict(live[outcome]) for outcome in ("filtered", "rejected")}


def _other_workers(folder: str) -> dict[str, Node]:
    paths = worker_files(folder, ".h5").values()
    return {name: node for path in paths for name, node in load_record(path).children.items()}
