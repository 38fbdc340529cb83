"""`easyrec-stream produce`: load a file into the topic that a config reads."""

import argparse
import re
import sys
import time

from easyrec_stream.cli import options
from easyrec_stream.cli.options import positive_count, positive_number
from easyrec_stream.cli.output import show
from easyrec_stream.config.problems import config_error, located
from easyrec_stream.config.scope import Scope
from easyrec_stream.jobs.produce import Producer
from easyrec_stream.validation.validate import problems


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The config says where the topic is and which fields it has. The project and the topic "
        "are created if they are absent. Example: easyrec-stream produce job.config clicks.csv"
    )
    options.add_config_arguments(parser)
    parser.add_argument(
        "file", metavar="FILE", help="CSV, JSON Lines, Parquet or TFRecord; or a folder or glob"
    )
    parser.add_argument(
        "--shards", type=positive_count, metavar="N", help="a new topic's shard count (default: 1)"
    )
    parser.add_argument(
        "--rate", type=positive_number, metavar="ROWS", help="the most rows to write per second"
    )
    parser.add_argument(
        "--separator", type=_character, help=r"the file's separator, such as ';' or '\t'"
    )
    options.add_mode_argument(parser, ["train", "eval"], "which topic to write to")
    parser.add_argument(
        "--skip-bad-rows", action="store_true", help="write the valid rows even if some are bad"
    )


def run(args: argparse.Namespace) -> int:
    if args.config is None and args.pipeline_config_path is None:
        print("error: Name the config and then the file: produce CONFIG FILE.", file=sys.stderr)
        return 2
    config = options.edited_config(args)
    # Not `validate`, which would warn that file settings are unused; here they describe FILE.
    if found := problems(Scope(config, "read", args.mode)):
        raise config_error(located(config, found))
    producer = Producer(config, args.file, args.mode, args.separator, args.skip_bad_rows)
    producer.check_rows()
    on_terminal = sys.stderr.isatty()
    began = shown = time.monotonic()
    try:
        for written in producer.write(args.shards, args.rate):
            if (now := time.monotonic()) - shown >= (0.2 if on_terminal else 5):
                shown, speed, total = now, written / (now - began), producer.total
                line = f"{written:,} of {total:,} rows ({written / total:.0%}), {speed:,.0f} rows/s"
                print(
                    f"\r{line}\x1b[K" if on_terminal else line,
                    end="" if on_terminal else "\n",
                    file=sys.stderr,
                )
    finally:
        if on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr)
        if 0 < producer.written < producer.total:
            print(
                f"Stopped after {producer.written:,} of {producer.total:,} rows. They stay in the "
                "topic, and another run would write them again.",
                file=sys.stderr,
            )
    show(f"Wrote {producer.written:,} rows to {producer.topic}.")
    return 0


def _character(text: str) -> str:
    """Accepts the escapes that a config does, since control characters are hard to type."""
    if re.fullmatch(r"\\(t|x[0-7][0-9a-fA-F]|[01][0-7]{0,2})", text):
        return text.encode().decode("unicode_escape")
    return text
