"""`easyrec-stream check`: report every problem of a config, and try it on its source."""

import argparse

from easyrec_stream.cli import options
from easyrec_stream.cli.output import show
from easyrec_stream.config.problems import config_error
from easyrec_stream.config.scope import PURPOSES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser)
    parser.add_argument("--offline", action="store_true", help="open no source, and use no network")
    parser.add_argument(
        "--purpose",
        choices=PURPOSES,
        help="check only what this use needs (default: train, or read if there is no model_config; "
        "and the eval source)",
    )
    parser.add_argument(
        "--migrate",
        action="store_true",
        help="check as 'train --migrate' would, and list the changes that it would make",
    )
    options.add_timeout_argument(parser)


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.check import check

    timeout = None if args.offline else args.timeout
    findings = check(options.edited_config(args), args.purpose, timeout, args.migrate)
    for name, sample in findings.samples.items():
        shards = f"{sample.shards:,} shard{'s' * (sample.shards != 1)}"
        outcome = f"parsed {sample.rows:,} row{'s' * (sample.rows != 1)}"
        if not sample.rows and not sample.dropped():
            outcome = "there is no record to parse yet"
        show(f"{name}: {sample.topic} has {shards}; {outcome}.")
        show(*(f"  {line}" for line in sample.dropped()))
    if findings.problems:
        raise config_error(findings.problems)
    print(f"The config is ready to {findings.purpose}{'; no source was opened' * args.offline}.")
