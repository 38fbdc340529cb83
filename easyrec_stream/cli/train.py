"""`easyrec-stream train`."""

import argparse

from easyrec_stream.cli.options import add_config_arguments, config_from
from easyrec_stream.training.job import train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--continue_train",
        action="store_true",
        help="as in EasyRec; a model_dir that holds a checkpoint is resumed with or without it",
    )
    parser.add_argument(
        "--fine_tune_checkpoint",
        metavar="PATH",
        help="start an empty model_dir from this folder or checkpoint prefix, at its position "
        "unless the config gives a start",
    )
    parser.add_argument(
        "--check_mode", action="store_true", help="stop at the first bad record, and show it"
    )


def run(args: argparse.Namespace) -> int:
    config = config_from(args, purpose="train")
    if args.fine_tune_checkpoint is not None:
        config.train_config.fine_tune_checkpoint = args.fine_tune_checkpoint
    train(config, args.check_mode)
    return 0
