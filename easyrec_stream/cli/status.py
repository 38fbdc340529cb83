"""`easyrec-stream status`."""

import argparse
import logging
import os
import time
from collections.abc import Callable
from typing import Any

from easyrec_stream.cli import options
from easyrec_stream.cli.options import positive_number
from easyrec_stream.cli.output import show, show_json
from easyrec_stream.config.times import format_time
from easyrec_stream.errors import ConfigError, StreamError
from easyrec_stream.monitor.job_state import job_state
from easyrec_stream.monitor.live import id_count_rows
from easyrec_stream.monitor.live_files import read_live
from easyrec_stream.monitor.terminal import live_lines
from easyrec_stream.monitor.text import duration, table
from easyrec_stream.run.status import last_export_ms, read_status

log = logging.getLogger(__name__)

#: What --check can limit, as --max_<name>.
_FIGURES = {
    "lag_records": "the lag of all shards, in records",
    "lag_secs": "the lag of the worst shard",
    "step_age_secs": "the age of the last step",
    "checkpoint_age_secs": "the age of the last checkpoint",
    "export_age_secs": "the age of the last export",
}
_ALARM_STATUS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_dir", metavar="MODEL_DIR", help="a model_dir or a checkpoint prefix")
    options.add_json_argument(parser)
    parser.add_argument(
        "--check",
        action="store_true",
        help=f"exit with {_ALARM_STATUS} unless the job is running and within each limit given",
    )
    for name, meaning in _FIGURES.items():
        parser.add_argument(
            f"--max_{name}",
            type=lambda text: positive_number(text, or_zero=True),
            metavar="N",
            help=f"with --check, a limit on {meaning}",
        )


def run(args: argparse.Namespace) -> int:
    limits = {name: at for name in _FIGURES if (at := getattr(args, f"max_{name}")) is not None}
    if limits and not args.check:
        raise ConfigError(f"--max_{min(limits)} is a limit for --check. Add that flag.")
    status = read_status(args.model_dir)
    model_dir = os.path.dirname(status["checkpoint"]) or "."
    live = _optional("Live metrics are", read_live, model_dir) or []
    job = job_state(model_dir, live)._asdict() | _figures(model_dir, status, live)
    alarms = _alarms(job, limits) if args.check else []
    if args.json:
        checked = {"alarms": alarms} if args.check else {}
        show_json(status | {"job": job, "live": live} | checked)
    elif args.check:
        show(*(alarms or [f"ok: {_state(job)}"]))
    else:
        _show_status(status, job, live)
    return _ALARM_STATUS if alarms else 0


def _figures(
    model_dir: str, status: dict[str, Any], live: list[dict[str, Any]]
) -> dict[str, float | None]:
    def known(name: str) -> list[float]:
        return [worker[name] for worker in live if worker.get(name) is not None]

    def age(time_ms: float | None) -> float | None:
        return None if time_ms is None else max(time.time() - time_ms / 1000, 0)

    return {
        "lag_records": sum(known("lag_records")) if known("lag_records") else None,
        "lag_secs": max(known("lag_secs"), default=None),
        "step_age_secs": age(max(known("last_step_ms"), default=status["time_ms"])),
        "checkpoint_age_secs": age(status["time_ms"]),
        "export_age_secs": age(_optional("The export's age is", last_export_ms, model_dir)),
    }


def _alarms(job: dict[str, Any], limits: dict[str, float]) -> list[str]:
    alarms = [] if job["state"] == "running" else [f"the job is {_state(job)}"]
    for name, limit in limits.items():
        # An unknown value raises an alarm, so that a limit never passes unchecked.
        if job[name] is None or job[name] > limit:
            found = "unknown" if job[name] is None else f"{job[name]:,.0f}"
            alarms.append(f"{_FIGURES[name]} is {found}, and --max_{name} is {limit:,.10g}")
    return alarms


def _state(job: dict[str, Any]) -> str:
    since = f" since {format_time(job['since_ms'])}" if job["since_ms"] else ""
    return job["state"] + since + (f" ({job['reason']})" if job["reason"] else "")


def _show_status(status: dict[str, Any], job: dict[str, Any], live: list[dict[str, Any]]) -> None:
    show(f"{'job':<12}{_state(job)}")
    for event in ("step", "export"):
        if (secs := job[f"{event}_age_secs"]) is not None:
            show(f"{f'last {event}':<12}{duration(secs)} ago")
    show(*(f"{name:<12}{value}" for name, value in _overview(status)))
    heading = ["shard", "sequence", "record time", "trained", "filtered", "rejected", "expired"]
    heading += ["skipped", ""]
    rows = [heading, *(_row(name, shard) for name, shard in status["shards"].items())]
    show("", *table(rows))
    if status["tables"]:
        show("", *table(id_count_rows(status["tables"])))
    for worker in live:
        if not worker["ending"] or job["state"] == "failed":
            show("", f"last reported {format_time(worker['time_ms'])}, at step {worker['step']}")
            # The last rate is meaningless once the job has stopped.
            now = worker if job["state"] == "running" else worker | {"rows_per_sec": 0}
            show(*live_lines(now))


def _optional(what: str, read: Callable[[str], Any], model_dir: str) -> Any:
    try:
        return read(model_dir)
    except (StreamError, OSError) as error:
        log.warning("%s not shown: %s", what, error)
        return None


def _overview(status: dict[str, Any]) -> list[tuple[str, str]]:
    lines = [("checkpoint", status["checkpoint"])]
    if status["time_ms"]:
        lines.append(("saved", format_time(status["time_ms"])))
    topics = sorted({shard["topic"] for shard in status["shards"].values()})
    lines += map(_source_line, topics)
    for backfill in status["backfills"]:
        state = "finished" if backfill["finished"] else "not finished"
        text = f"{backfill['path']}: {backfill['trained']:,} rows trained, {state}"
        lines.append(("backfill", text))
    lines.append(("trained", f"{status['trained']:,}"))
    for outcome in ("filtered", "rejected"):
        lines.append((outcome, f"{sum(status[outcome].values()):,}"))
        lines += [("", f"{count:,}: {reason}") for reason, count in status[outcome].items()]
    lines += [(fate, f"{status[fate]:,}") for fate in ("expired", "skipped") if status[fate]]
    if stretches := status["damaged_stretches"]:
        size = f"{stretches:,} stretch(es) of {status['damaged_bytes']:,} bytes"
        lines.append(("damaged", f"an unknown number of rows skipped, in {size}"))
    for feature, count in status.get("ids_out_of_range", {}).items():
        lines.append(("lost ids", f"{count:,} of {feature!r} were unknown or beyond a limit"))
    metrics = status["progressive"] or {}
    for name in ("loss", "auc"):
        if metrics.get(name) is not None:
            recent = metrics.get(f"recent_{name}")
            note = "" if recent in (None, metrics[name]) else f", recently {recent:.4f}"
            lines.append((name, f"{metrics[name]:.4f} progressive{note}"))
    if (health := status["health"]) and health["problem"]:
        lines.append(("unhealthy", f"{health['problem']}. {health.get('suspect') or ''}".strip()))
    if gate := status["gate"]:
        last = f"step {gate['step']}: {gate['problem'] or 'passed'}"
        lines.append(("gate", f"{gate['misses']:,} missed so far; {last}"))
    return lines


def _source_line(topic: str) -> tuple[str, str]:
    if not topic.startswith("files:"):
        return "topic", topic
    folder = topic.removeprefix("files:")
    return "files", "in the job's working folder" if folder == "." else f"in {folder}"


def _row(name: str, shard: dict[str, Any]) -> list[str]:
    counts = [
        shard["trained"],
        sum(shard["filtered"].values()),
        sum(shard["rejected"].values()),
        shard["expired"],
        shard["skipped"],
    ]
    epoch = f"{shard['epoch']} epoch(s) done" if shard["epoch"] else ""
    # A file that has been read to its end has no next record.
    is_at_end = (shard["closed"] or shard["epoch"]) and not shard["sequence"]
    return [
        name,
        "-" if is_at_end else str(shard["sequence"]),
        format_time(shard["time_ms"]) if shard["time_ms"] else "-",
        *(f"{count:,}" for count in counts),
        "finished" if shard["closed"] else epoch,
    ]
