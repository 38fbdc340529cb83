"""`easyrec-stream export`."""

import argparse

from easyrec_stream.cli import options
from easyrec_stream.cli.output import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    parser.add_argument(
        "--export_dir",
        metavar="DIR",
        help="the folder to add a numbered version to (default: where train puts its exports)",
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="export even if the checkpoint is untrained or unhealthy, or fails a check",
    )


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.export import export

    config = options.config_from(args, "export")
    show(export(config, args.export_dir, args.checkpoint_path, args.force))
