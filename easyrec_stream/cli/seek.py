"""`easyrec-stream seek`."""

import argparse

from easyrec_stream.cli import options
from easyrec_stream.cli.output import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--to", metavar="TIME", help="a time, earliest or latest")
    action.add_argument(
        "--drop_topics",
        action="store_true",
        help="drop the positions of topics that the config no longer lists, and keep the others",
    )
    parser.add_argument(
        "--allow_repeats", action="store_true", help="allow going back, to train on rows again"
    )
    parser.add_argument(
        "--estimate",
        action="store_true",
        help="count each skipped sequence as one row, without reading it",
    )
    parser.add_argument("--dry_run", action="store_true", help="only print what would change")


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.seek import seek

    config = options.config_from(args, "read", "train")
    for line in seek(config, args.to, args.allow_repeats, args.estimate, args.dry_run):
        show(line)
