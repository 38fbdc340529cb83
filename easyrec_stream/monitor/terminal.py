"""Live metrics as lines of text, and as a panel that stays below the log on a terminal."""

import contextlib
import logging
import os
from typing import Any

from easyrec_stream.errors import first_few
from easyrec_stream.logs import PACKAGE, JsonFormatter, printable
from easyrec_stream.monitor.live import SHARD_METRICS, LiveMetrics, lag_order, metric_values
from easyrec_stream.monitor.text import duration, number, table
from easyrec_stream.positions.position import describe_dropped

_SHARDS = 8
_REASONS = 3
_ERASE_BELOW = "\x1b[J"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


def live_lines(live: LiveMetrics) -> list[str]:
    """A worker's metrics, and those of the shards that are furthest behind."""
    parts = [
        f"worker {live['worker']}",
        f"{live['rows_per_sec']:,.0f} rows/s",
        f"input wait {live['wait_share']:.0%}",
    ]
    scores = ("auc", "loss", "calibration")
    parts += [f"{name} {live[name]:.3f}" for name in scores if live[name] is not None]
    shards = live["shards"]
    worst = set(sorted(shards, key=lambda name: lag_order(shards[name]))[:_SHARDS])
    heading = ["shard", "lag", "behind", "expires in", "read", "trained", "filtered", "rejected"]
    rows = [_row(name, shard) for name, shard in shards.items() if name in worst]
    notes = [f"and {len(shards) - _SHARDS} more shards"] if len(shards) > _SHARDS else []
    notes += describe_dropped(live, _REASONS)
    if live["drifted"]:
        notes.append(f"drifted: {first_few(live['drifted'], _SHARDS, ', ')}")
    if live["monitor_faults"]:
        notes.append(f"monitoring has failed {live['monitor_faults']:,} times; see the log")
    return ["  ".join(parts), *table([[*heading, "retries"], *rows]), *map(printable, notes)]


def _row(name: str, shard: LiveMetrics) -> list[str]:
    values = metric_values(shard, SHARD_METRICS)
    counts = ("rows_read", "trained", "filtered", "rejected", "retries")
    return [
        name if len(name) <= 24 else f"...{name[-21:]}",
        number(values["lag_records"]),
        duration(values["lag_secs"]),
        duration(values["retention_left_secs"]),
        *(number(values[count]) for count in counts),
    ]


class Panel(logging.Filter):
    """Lines redrawn in place below the log. As a logging filter, it erases them before a message.

    The cursor rests at the panel's top, so any other output overwrites the panel and is never lost.
    """

    def __init__(self, handler: "logging.StreamHandler[Any]") -> None:
        super().__init__()
        self._handler = handler
        handler.addFilter(self)

    @classmethod
    def open(cls) -> "Panel | None":
        """A panel if the package logs to a terminal."""
        for handler in logging.getLogger(PACKAGE).handlers:
            on_terminal = isinstance(handler, logging.StreamHandler) and handler.stream.isatty()
            is_text = not isinstance(handler.formatter, JsonFormatter)
            if on_terminal and is_text and os.environ.get("TERM") != "dumb":
                return cls(handler)  # type: ignore[arg-type]
        return None

    def filter(self, record: logging.LogRecord) -> bool:
        # Logging must not raise; if the terminal has gone, the handler is about to report it.
        with contextlib.suppress(OSError):
            self._write(_ERASE_BELOW)
        return True

    def draw(self, lines: list[str]) -> None:
        height = os.get_terminal_size(self._handler.stream.fileno()).lines or 24
        lines = lines[: max(height - 2, 1)]
        body = "".join(f"\n{line}" for line in lines)
        self._write(f"{_ERASE_BELOW}{_NO_WRAP}{body}{_WRAP}\r\x1b[{len(lines)}A")

    def close(self) -> None:
        self._handler.removeFilter(self)
        self._write(_ERASE_BELOW)

    def _write(self, text: str) -> None:
        with self._handler.lock or contextlib.nullcontext():
            self._handler.stream.write(text)
            self._handler.stream.flush()
