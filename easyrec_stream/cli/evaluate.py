"""`easyrec-stream evaluate`."""

import argparse

from easyrec_stream.cli import options
from easyrec_stream.cli.output import show, show_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    options.add_span_arguments(parser, "after what the checkpoint has trained on")
    parser.add_argument(
        "--by", metavar="FIELD", help="also give each metric for each value of this input field"
    )
    options.add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.evaluate import describe, evaluate

    config = options.config_from(args, "evaluate")
    result = evaluate(config, args.checkpoint_path, args.start, args.end, args.by)
    if args.json:
        show_json(result)
    else:
        show(*describe(result).split("\n"))
