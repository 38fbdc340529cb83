"""`easyrec-stream backfill`."""

import argparse

from easyrec_stream.cli import options
from easyrec_stream.errors import ConfigError
from easyrec_stream.jobs.train import train
from easyrec_stream.run.cluster import read_task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser)
    parser.add_argument(
        "path", metavar="PATH", help="files, folders or globs, on a disk or in object storage"
    )
    parser.add_argument(
        "--check_mode", action="store_true", help="stop at the first bad record, and show it"
    )


def run(args: argparse.Namespace) -> None:
    task = read_task()
    if task.kind == "evaluator" or task.has_parameter_servers:
        raise ConfigError(
            "backfill runs on one machine or on synchronous workers, without parameter servers "
            "or an evaluator. Leave those out of TF_CONFIG."
        )
    train(options.config_from(args, purpose="train"), args.check_mode, backfill=args.path)
