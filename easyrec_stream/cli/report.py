"""`easyrec-stream report`."""

import argparse

from easyrec_stream.cli.output import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_dir", metavar="MODEL_DIR", help="the job may still be running")
    parser.add_argument(
        "--out", default="report.html", metavar="FILE", help="the HTML file (default: report.html)"
    )


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.outputs import check_out, last_config
    from easyrec_stream.monitor.report import write_report

    check_out(args.out, last_config(args.model_dir))
    write_report(args.model_dir, args.out)
    show(f"Wrote {args.out}")
