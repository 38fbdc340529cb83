"""`easyrec-stream dead-letters`."""

import argparse

from easyrec_stream.cli import options
from easyrec_stream.cli.output import show
from easyrec_stream.config.scope import MODES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="the CSV file to write")
    options.add_mode_argument(parser, MODES, "the mode whose rejected rows to write")


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.dead_letters import write_rejects
    from easyrec_stream.jobs.outputs import check_out

    config = options.config_from(args, "read", args.mode)
    check_out(args.out, config, options.config_files(args))
    outcome = write_rejects(config, args.mode, args.out)
    show(f"Wrote {outcome.written.total():,} rejected row(s) to {args.out}, as CSV.")
    show(*(f"  {count:,}: {reason}" for reason, count in outcome.written.most_common()))
    if outcome.ragged:
        show(f"{outcome.ragged:,} of them have the wrong number of cells. Fix those first.")
    if outcome.accepted_later:
        show(f"Left out {outcome.accepted_later:,} that a later run has accepted.")
