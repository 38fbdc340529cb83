"""`easyrec-stream peek`: print a config's first parsed rows."""

import argparse
import json
import math
import sys
from typing import Any

from easyrec_stream.cli import options
from easyrec_stream.cli.options import positive_count
from easyrec_stream.cli.output import show
from easyrec_stream.config.scope import MODES
from easyrec_stream.errors import BadRecordError
from easyrec_stream.logs import printable
from easyrec_stream.monitor.text import table

_MAX_PADDING = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser)
    parser.add_argument(
        "-n", type=positive_count, default=10, metavar="N", help="how many rows (default: 10)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per row")
    options.add_mode_argument(parser, MODES, "which source to read")
    options.add_timeout_argument(parser)


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.sample import take_sample

    config = options.config_from(args, "read", args.mode)
    config.data_config.max_bad_record_ratio = 1  # The good rows help to understand the bad ones.
    sample = take_sample(config, args.mode, args.n, args.timeout)
    if sample.table is not None:
        columns = {name: _values(sample.table[name]) for name in sample.table.column_names}
        (_print_json if args.json else _print_table)(columns)
    if not sample.rows and sample.counts.rejected:
        raise BadRecordError(f"No row could be parsed. {'; '.join(sample.dropped())}.")
    notes = [f"Among the records read, {line}" for line in sample.dropped()]
    if sample.rows < args.n:
        found = f"Only {sample.rows:,} of {args.n:,} rows" if sample.rows else "No rows"
        when = f"within {args.timeout:g} s" if sample.timed_out else "from the configured start"
        notes.append(f"{found} in {sample.topic} {when}.")
    show(*notes, file=sys.stderr)


def _values(column: Any) -> list[Any]:
    if column.type == "float":
        # The shortest decimal of a float32: 0.1, where its double is 0.10000000149011612.
        return [float(str(value)) for value in column.to_numpy()]
    return column.to_pylist()


def _print_json(columns: dict[str, list[Any]]) -> None:
    for row in zip(*columns.values(), strict=True):
        cells = [str(x) if isinstance(x, float) and not math.isfinite(x) else x for x in row]
        print(json.dumps(dict(zip(columns, cells, strict=True))))


def _print_table(columns: dict[str, list[Any]]) -> None:
    rows = [list(map(_cell, row)) for row in [columns, *zip(*columns.values(), strict=True)]]
    show(*table(rows, left=range(len(columns)), max_padding=_MAX_PADDING))


def _cell(value: Any) -> str:
    text = printable(str(value).replace("\\", "\\\\"))
    return text if text and text == text.strip() else f'"{text}"'
