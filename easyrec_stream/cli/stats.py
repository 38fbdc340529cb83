"""`easyrec-stream stats`."""

import argparse
import sys
from typing import Any

from easyrec_stream.cli import options
from easyrec_stream.cli.options import positive_count
from easyrec_stream.cli.output import show, show_json
from easyrec_stream.config.scope import MODES
from easyrec_stream.errors import ConfigError
from easyrec_stream.monitor.text import number, table
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

_BARS = "▁▂▃▄▅▆▇█"
_NUMBERS = ("count", "min", "max", "mean", "std", "zero", "negative", "nan")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser)
    parser.add_argument(
        "--rows",
        type=positive_count,
        metavar="N",
        help="stop after this many rows (default: all that exist now)",
    )
    parser.add_argument("--mode", choices=MODES[:2], help="which source to read (default: train)")
    parser.add_argument(
        "--saved",
        nargs="+",
        metavar="PATH",
        help="in place of CONFIG: merge these statistics files or windows",
    )
    parser.add_argument("--out", metavar="FILE", help="save the statistics to this file, for diff")
    options.add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.outputs import check_out
    from easyrec_stream.jobs.survey import survey
    from easyrec_stream.monitor.statistics import load_statistics
    from easyrec_stream.positions.position import describe_dropped

    if args.saved:
        of_config = (args.config, args.pipeline_config_path, args.model_dir, args.edit_config_json)
        if any([*of_config, args.overrides, args.rows, args.mode]):
            raise ConfigError("--saved reads no source, so it takes no config, --rows or --mode.")
        check_out(args.out, EasyRecConfig(), args.saved)
        statistics = load_statistics(*args.saved)
    else:
        mode = args.mode or "train"
        config = options.config_from(args, "read", mode)
        check_out(args.out, config, options.config_files(args))
        statistics, counts = survey(config, mode, args.rows)
        show(*(f"Left out, {line}" for line in describe_dropped(counts)), file=sys.stderr)
    if args.out:
        statistics.save(args.out)
    if args.json:
        show_json(statistics.describe())
    else:
        show(*_lines(statistics.describe()))


def _lines(described: dict[str, Any]) -> list[str]:
    rows, sampled = described["rows"], described["sampled_rows"]
    note = f", of which a random {sampled:,} are counted here" if sampled < rows else ""
    numbers = [["numbers", "default", *_NUMBERS, "+inf", "-inf", "histogram"]]
    ids = [["ids", "default", "count", "distinct", "bucket load", "top values"]]
    lengths = [["list lengths", "empty", "min", "max", "mean", "std", "histogram"]]
    for name, summary in described["summaries"].items():
        title = name if summary["role"] in ("feature", "field") else f"{name} [{summary['role']}]"
        lead = [title, f"{summary['default_rate']:.1%}"]
        if part := summary.get("numbers"):
            cells = [number(part[key]) for key in (*_NUMBERS, "positive_inf", "negative_inf")]
            numbers.append([*lead, *cells, _bars(part)])
        if part := summary.get("ids"):
            sizes = [number(part.get(key)) for key in ("count", "distinct", "load")]
            ids.append([*lead, *sizes, _top(part)])
        if part := summary.get("lengths"):
            cells = [number(part[key]) for key in ("zero", "min", "max", "mean", "std")]
            lengths.append([title, *cells, _bars(part)])
    lines = [f"{rows:,} rows{note}"]
    for block in (numbers, ids, lengths):
        lines += ["", *table(block, left=(0, len(block[0]) - 1))] if len(block) > 1 else []
    return lines


def _bars(numbers: dict[str, Any]) -> str:
    counts = numbers["histogram"]["counts"]
    bars = _BARS if "utf" in (sys.stdout.encoding or "").lower() else ".,:-=+*#"
    return "".join(bars[7 * count // max(counts)] if count else " " for count in counts)


def _top(ids: dict[str, Any]) -> str:
    # A value whose count is within the error may be no more frequent than any other.
    sure = [(value, count) for value, count in ids["top"][:3] if count > ids["top_error"]]
    short = [(value if len(value) <= 24 else f"{value[:21]}...", count) for value, count in sure]
    return ", ".join(f'"{value}" {count / ids["count"]:.1%}' for value, count in short) or "-"
