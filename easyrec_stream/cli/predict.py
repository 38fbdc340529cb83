"""`easyrec-stream predict`."""

import argparse

from easyrec_stream.cli import options
from easyrec_stream.cli.output import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    parser.add_argument(
        "--output_path",
        required=True,
        metavar="FILE",
        help="the file to write the scores to: .csv, .tsv or .parquet",
    )
    parser.add_argument("--input_path", metavar="PATH", help="the same as --eval_input_path")
    parser.add_argument(
        "--reserved_cols",
        default="ALL_COLUMNS",
        metavar="A,B",
        help="input fields to write beside the scores; also _shard, _sequence, _row and _time "
        "(default: ALL_COLUMNS, which is every field but the labels and the weight)",
    )
    parser.add_argument(
        "--raw_text",
        action="store_true",
        help="in CSV, do not put ' before text that a spreadsheet would run as a formula",
    )
    parser.add_argument(
        "--force", action="store_true", help="score even with an untrained or unhealthy checkpoint"
    )
    options.add_span_arguments(parser, "the source's own start")


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.outputs import refuse_overwriting
    from easyrec_stream.jobs.predict import predict
    from easyrec_stream.release.scoring_input import describe_account

    if args.input_path is not None:
        args.overrides.append(("eval_input_path", args.input_path))
    keep = [name.strip() for name in args.reserved_cols.split(",") if name.strip()]
    config = options.config_from(args, "predict")
    refuse_overwriting(args.output_path, "--output_path", config, options.config_files(args))
    account = predict(
        config,
        args.output_path,
        args.checkpoint_path,
        keep,
        args.start,
        args.end,
        args.raw_text,
        args.force,
    )
    first, *rest = describe_account(account)
    show(f"Wrote {args.output_path}: {first}", *rest)
