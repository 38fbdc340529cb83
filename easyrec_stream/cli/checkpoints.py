"""`easyrec-stream checkpoints`."""

import argparse
from typing import Any

from easyrec_stream.cli import options
from easyrec_stream.cli.output import show, show_json
from easyrec_stream.config.times import format_time
from easyrec_stream.monitor.text import table
from easyrec_stream.run.history import list_checkpoints

_HEADING = ["step", "saved", "record time", "trained", "loss", "auc", "health", "gate", "exported"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_dir", metavar="MODEL_DIR", help="the folder of the checkpoints")
    options.add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    found = list_checkpoints(args.model_dir)
    if args.json:
        show_json({"format_version": 1, "checkpoints": found})
        return
    show(*table([_HEADING, *map(_row, found)], left=(6, 7, 8)))
    for each in found:
        health, gate = each["health"] or {}, each["gate"] or {}
        notes = [each["damage"], health.get("problem"), health.get("suspect"), gate.get("problem")]
        show(*(f"step {each['step']}: {note}" for note in notes if note))


def _row(each: dict[str, Any]) -> list[str]:
    def word(verdict: dict[str, Any] | None, good: str, bad: str) -> str:
        return "-" if verdict is None else bad if verdict["problem"] else good

    metrics = each["progressive"] or {}
    figures = (metrics.get("recent_loss"), metrics.get("recent_auc"))
    return [
        str(each["step"]),
        *(format_time(each[key]) if each[key] else "-" for key in ("time_ms", "record_time_ms")),
        f"{each['trained']:,}",
        *("-" if figure is None else f"{figure:.4f}" for figure in figures),
        "damaged" if each["damage"] else word(each["health"], "healthy", "unhealthy"),
        word(each["gate"], "passed", "missed"),
        "yes" if each["exports"] else "-",
    ]
