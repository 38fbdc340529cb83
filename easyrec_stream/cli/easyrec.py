"""`easyrec-stream easyrec`."""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

from easyrec_stream.cli import options
from easyrec_stream.errors import ConfigError
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

_COMMANDS = ("train_eval", "eval", "export", "predict")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"%(prog)s {{{','.join(_COMMANDS)}}} [--migrate] [--force] [EasyRec's flags]"
    parser.epilog = (
        "All other flags are EasyRec's, and --help after the command lists them. Any setting can "
        "be changed by its path, ours too: --datahub_train_input.end_time=now."
    )
    parser.add_argument("command", choices=_COMMANDS, help="the module of easy_rec.python to run")
    parser.add_argument(
        "--migrate",
        action="store_true",
        help="with train_eval: resume from the weights in model_dir after a config change",
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="with export or predict: use a checkpoint that fails a check, or is of step 0",
    )
    parser.set_defaults(split_overrides=_own_arguments)


def _own_arguments(arguments: Sequence[str]) -> tuple[list[str], list[tuple[str, str | None]]]:
    return _divide(arguments)[0], []


def _divide(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separates our arguments, which are the command and three flags, from EasyRec's."""
    ours: list[str] = []
    theirs: list[str] = []
    for before, argument in itertools.pairwise(["", *arguments]):
        is_flag = argument.partition("=")[0] in ("--migrate", "--force", "--log_format")
        has_command = any(each in _COMMANDS for each in ours)
        is_ours = is_flag or before == "--log_format" or not has_command
        (ours if is_ours else theirs).append(argument)
    return ours, theirs


def run(args: argparse.Namespace) -> None:
    if args.migrate and args.command != "train_eval":
        raise ConfigError("--migrate is for train_eval only. Remove it.")
    if args.force and args.command not in ("export", "predict"):
        raise ConfigError("--force is for export and predict only. Remove it.")
    _, theirs = _divide(args.arguments[1:])
    flags, overrides = options.split_overrides(theirs, nested_only=True)
    for path, value in overrides:
        if value is None:
            raise ConfigError(f"--{path} needs a value.")
    if args.command == "predict":
        _refuse_overwriting(flags)
    from easyrec_stream.jobs.easyrec import run_easyrec

    edits = [(path, str(value)) for path, value in overrides]
    run_easyrec(args.command, flags, edits, args.migrate, args.force)


def _refuse_overwriting(flags: list[str]) -> None:
    """EasyRec writes its scores to part-<task>.csv in a folder, which may be that of its input."""
    from easyrec_stream.jobs.outputs import refuse_overwriting

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--input_path")
    parser.add_argument("--output_path")
    paths, _ = parser.parse_known_args(flags)
    for part in Path(paths.output_path).glob("part-*.csv") if paths.output_path else ():
        refuse_overwriting(str(part), "--output_path", EasyRecConfig(), [paths.input_path])
