"""Serves a worker's latest metrics to Prometheus."""

import logging
import time
from collections.abc import Iterator
from typing import Any

from easyrec_stream.errors import ConfigError
from easyrec_stream.logs import printable
from easyrec_stream.monitor.live import (
    EVENTS,
    SHARD_METRICS,
    TABLE_METRICS,
    WORKER_METRICS,
    LiveMetrics,
    MetricSpec,
)
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import Counts

log = logging.getLogger(__name__)

# These are kept with the position, so they go back after a crash. A counter may fall only to 0.
_SAVED_COUNTS = [name for name in Counts.total([]).as_dict() if name in SHARD_METRICS]


class Endpoint:
    def __init__(self, host: str, port: int) -> None:
        try:
            from prometheus_client import CollectorRegistry, start_http_server
        except ImportError:
            raise ConfigError(
                "monitor_config.prometheus_port needs prometheus-client: pip install "
                "prometheus-client, or this package with its 'prometheus' extra."
            ) from None
        #: Replaced whole by the trainer, and read by the server's threads.
        self._shown: LiveMetrics | None = None
        self._last: LiveMetrics | None = None
        registry = CollectorRegistry()
        registry.register(self)
        try:
            # An empty host would mean every interface, which has to be asked for by name.
            self._server, self._thread = start_http_server(port, host or "127.0.0.1", registry)
        except (OSError, OverflowError, UnicodeError) as error:
            raise ConfigError(
                f"Cannot serve metrics on {host}:{port}: {error}. Change prometheus_port or "
                "prometheus_host in monitor_config."
            ) from None
        log.info("Metrics are at http://%s:%d/metrics", *self._server.server_address[:2])

    def update(self, live: LiveMetrics, start_offset: Offset) -> None:
        """Counts from the run's start, since even its first metrics may include expired records."""
        last, shown = self._last or _counts_at(start_offset), self._shown if self._last else None
        shards = {
            name: _counted(shard, last["shards"].get(name), shown and shown["shards"].get(name))
            for name, shard in live["shards"].items()
        }
        lifetime = {name: live[name] for name in _SAVED_COUNTS}
        self._shown = _counted(live, last, shown) | {"shards": shards, "lifetime": lifetime}
        self._last = live if live["shards"] else self._last

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def collect(self) -> Iterator[Any]:
        if not (live := self._shown):
            return
        worker = {"worker": str(live["worker"])}
        updated = MetricSpec("s", "The Unix time of the last update; it stops if a step hangs")
        yield _family("updated_secs", updated, [(worker, live["time_ms"] / 1000)])
        started = MetricSpec("s", "The Unix time at which this run started")
        yield _family("started_secs", started, [(worker, live["started_ms"] / 1000)])
        for name, spec in WORKER_METRICS.items():
            yield _family(name, spec, [(worker, live[name])])
        for name, value in live["lifetime"].items():
            spec = MetricSpec("", "Over all runs. A crash resets it to the checkpoint's value")
            yield _family(f"{name}_lifetime", spec, [(worker, value)])
        for event in EVENTS:
            # Worked out for each scrape, so that an age grows while a step hangs.
            then = live[f"last_{event}_ms"]
            if event != "export":
                then = then or live["started_ms"]  # A new job may never get a row.
            spec = MetricSpec("s", f"Time since the last {event}")
            yield _family(f"{event}_age_secs", spec, [(worker, then and time.time() - then / 1000)])
        for name, spec in SHARD_METRICS.items():
            shards = live["shards"].items()
            values = [(worker | {"shard": shard}, source[name]) for shard, source in shards]
            yield _family(f"shard_{name}", spec, values)
        for name, spec in TABLE_METRICS.items():
            tables = live.get("tables", {}).items()
            values = [(worker | {"table": table}, counts[name]) for table, counts in tables]
            yield _family(f"table_{name}_ids", spec, values)
        drifted = [(worker | {"feature": name}, 1) for name in live["drifted"]]
        yield _family("drifted", MetricSpec("", "1 for a feature that has just drifted"), drifted)


def _counts_at(offset: Offset) -> LiveMetrics:
    shards = {name: position.counts.as_dict() for name, position in offset.positions.items()}
    return offset.counts.as_dict() | {"shards": shards}


def _counted(now: LiveMetrics, last: LiveMetrics | None, shown: LiveMetrics | None) -> LiveMetrics:
    """`now`, with each saved count replaced by what was `shown` plus its rise since `last`."""

    def risen(now: Any, last: Any, shown: Any) -> Any:
        if isinstance(now, dict):
            shown = shown or {}
            return shown | {key: risen(now[key], last.get(key, 0), shown.get(key)) for key in now}
        return (shown or 0) + max((now or 0) - (last or 0), 0)

    return now | {
        name: risen(now[name], (last or now)[name], shown and shown[name]) for name in _SAVED_COUNTS
    }


def _family(name: str, spec: MetricSpec, values: list[tuple[dict[str, str], Any]]) -> Any:
    from prometheus_client import Metric

    name = f"easyrec_stream_{name.replace('_secs', '_seconds')}"
    meaning = spec.meaning.replace("over all runs", "in this run") if spec.counter else spec.meaning
    family = Metric(name, meaning, "counter" if spec.counter else "gauge")
    for labels, value in values:
        by_reason = value if isinstance(value, dict) else {None: value}
        for reason, count in by_reason.items():
            named = labels if reason is None else labels | {"reason": reason}
            if count is not None:
                text = {key: printable(label) for key, label in named.items()}
                family.add_sample(f"{name}_total" if spec.counter else name, text, count)
    return family
