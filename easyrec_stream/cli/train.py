"""`easyrec-stream train`."""

import argparse
import json
import logging
import sys

from easyrec_stream.cli import options
from easyrec_stream.cli.options import positive_count
from easyrec_stream.errors import ConfigError
from easyrec_stream.jobs.evaluator import run_evaluator
from easyrec_stream.jobs.launch import launch
from easyrec_stream.jobs.train import train
from easyrec_stream.logs import JsonFormatter, printable
from easyrec_stream.run.cluster import read_task
from easyrec_stream.run.stopping import SignalExit
from easyrec_stream.tf.parameter_servers.servers import serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser)
    parser.add_argument(
        "--continue_train",
        action="store_true",
        help="has no effect, and is accepted as in EasyRec: train always resumes from model_dir",
    )
    parser.add_argument(
        "--fine_tune_checkpoint",
        metavar="PATH",
        help="start an empty model_dir from this folder or checkpoint prefix, at its position "
        "unless the config gives a start",
    )
    parser.add_argument(
        "--migrate",
        action="store_true",
        help="carry the weights in model_dir over to changed features or layers",
    )
    parser.add_argument(
        "--check_mode", action="store_true", help="stop at the first bad record, and show it"
    )
    parser.add_argument(
        "--workers",
        type=positive_count,
        default=1,
        metavar="N",
        help="start N synchronous workers on this machine, to try out distributed training",
    )
    parser.add_argument(
        "--retry_exit_status",
        type=_exit_status,
        metavar="N",
        help="exit with N when a restart can help: after SIGTERM or SIGINT (otherwise 143 or "
        "130), and after an outage, a lost worker or failing storage (otherwise 1)",
    )


def run(args: argparse.Namespace) -> int:
    try:
        return _run_task(args)
    except (SignalExit, KeyboardInterrupt):
        if args.retry_exit_status:
            return args.retry_exit_status
        raise


def _run_task(args: argparse.Namespace) -> int:
    task = read_task()
    if args.workers > 1 and task.workers:
        raise ConfigError("--workers makes its own cluster. Leave it out, or unset TF_CONFIG.")
    if task.kind == "evaluator":
        run_evaluator(options.config_from(args, purpose="evaluate"))
        return 0
    config = options.config_from(args, purpose="train")
    if task.kind == "ps":
        serve(config, task)
        return 0
    if args.workers > 1:
        say = _say_json if args.log_format == "json" else _say
        return launch(args.workers, _for_one_worker(args.arguments), say, args.retry_exit_status)
    if args.fine_tune_checkpoint is not None:
        config.train_config.fine_tune_checkpoint = args.fine_tune_checkpoint
    train(config, args.check_mode, migrate=args.migrate)
    return 0


def _exit_status(text: str) -> int:
    if not text.isdecimal() or not 3 <= int(text) <= 255:
        raise argparse.ArgumentTypeError(f"{text!r} is not an exit status from 3 to 255")
    return int(text)


def _for_one_worker(arguments: list[str]) -> list[str]:
    # argparse takes the last of a repeated flag, so this overrides the user's --workers.
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return [*arguments[:end], "--workers=1", *arguments[end:]]


def _say(worker: int, line: str) -> None:
    sys.stderr.write(f"[{worker}] {printable(line)}\n")


def _say_json(worker: int, line: str) -> None:
    try:
        entry = json.loads(line) | {"worker": worker}
    except (ValueError, TypeError):
        # TensorFlow and plug-ins print plain text.
        record = logging.LogRecord(__name__, logging.WARNING, "", 0, "%s", (line,), None)
        entry = json.loads(JsonFormatter().format(record)) | {"worker": worker}
    sys.stderr.write(f"{json.dumps(entry)}\n")
