"""`easyrec-stream rollback`."""

import argparse

from easyrec_stream.cli.output import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_dir", metavar="MODEL_DIR", help="the folder of the checkpoints")
    parser.add_argument(
        "--to",
        required=True,
        metavar="STEP|TIME",
        help="a checkpoint's step, or a time: the last checkpoint whose record time is before it",
    )
    parser.add_argument(
        "--export_dir",
        action="append",
        default=[],
        metavar="DIR",
        help="a folder of this model's exports to roll back, besides those in MODEL_DIR",
    )
    parser.add_argument(
        "--config",
        metavar="CONFIG",
        help="the config to export with if no earlier export remains (default: the last run's)",
    )
    parser.add_argument(
        "--skip_missing",
        action="store_true",
        help="go back although later rows cannot be read again, and count those as skipped",
    )
    parser.add_argument("--dry_run", action="store_true", help="only print what would change")


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.rollback import rollback

    lines = rollback(
        args.model_dir, args.to, args.export_dir, args.config, args.dry_run, args.skip_missing
    )
    for line in lines:
        show(line)
