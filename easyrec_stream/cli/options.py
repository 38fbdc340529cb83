"""The arguments that several commands share, above all those that name a config and change it."""

import argparse
import contextlib
import math
import os
from collections.abc import Sequence

from easyrec_stream.config.load import expand_fg_json, load_as_written
from easyrec_stream.config.overrides import PATH, apply_edits, flag_edit, json_edits
from easyrec_stream.config.problems import config_error
from easyrec_stream.config.scope import Purpose
from easyrec_stream.errors import ConfigError
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "config",
        "Any setting can be changed by its path: --data_config.batch_size=512, "
        "--train_input_path a.csv, '--feature_config.features[:].embedding_dim=8'.",
    )
    group.add_argument("config", nargs="?", metavar="CONFIG", help="the config file")
    group.add_argument("--pipeline_config_path", metavar="CONFIG", help="EasyRec's name for CONFIG")
    group.add_argument("--model_dir", metavar="DIR", help="overrides the config's model_dir")
    group.add_argument(
        "--edit_config_json",
        action="append",
        default=[],
        metavar="JSON",
        help="paths and new values, as a JSON object or a file that holds one",
    )
    parser.set_defaults(overrides=[], split_overrides=split_overrides)


def split_overrides(
    arguments: Sequence[str], nested_only: bool = False
) -> tuple[list[str], list[tuple[str, str | None]]]:
    """The arguments for argparse, and the path and value of each override taken out of them.

    With `nested_only`, a flag named after a top-level setting stays among the arguments.
    """
    rest: list[str] = []
    overrides: list[tuple[str, str | None]] = []
    waiting = list(arguments)
    while waiting and waiting[0] != "--":
        argument = waiting.pop(0)
        match = PATH.match(argument, 2) if argument.startswith("--") else None
        if (
            not match
            or not _is_setting(match[0], nested_only)
            or argument[match.end() :][:1] not in ("", "=")
        ):
            rest.append(argument)
        elif match.end() < len(argument):
            overrides.append((match[0], argument[match.end() + 1 :]))
        else:
            has_value = waiting and not waiting[0].startswith("--")
            overrides.append((match[0], waiting.pop(0) if has_value else None))
    return rest + waiting, overrides


def _is_setting(path: str, nested_only: bool) -> bool:
    at_top = path in EasyRecConfig.DESCRIPTOR.fields_by_name and path != "model_dir"
    return (at_top and not nested_only) or "." in path or "[" in path


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--checkpoint_path",
        metavar="PATH",
        help="a checkpoint prefix or a folder (default: the latest in model_dir)",
    )


def add_span_arguments(parser: argparse.ArgumentParser, usual_start: str) -> None:
    parser.add_argument(
        "--start", metavar="TIME", help=f"a time, or earliest (default: {usual_start})"
    )
    parser.add_argument(
        "--end", metavar="TIME", help="a time, or now (default: the source's end_time, or now)"
    )


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, for scripts")


def add_mode_argument(parser: argparse.ArgumentParser, modes: Sequence[str], help: str) -> None:
    parser.add_argument("--mode", choices=modes, default="train", help=f"{help} (default: train)")


def add_timeout_argument(parser: argparse.ArgumentParser, default: float = 15) -> None:
    parser.add_argument(
        "--timeout",
        type=positive_number,
        default=default,
        metavar="SECS",
        help="wait no longer than this for a source (default: %(default)s)",
    )


def positive_number(text: str, or_zero: bool = False) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf or (or_zero and float(text) == 0):
            return float(text)
    bound = "from 0 up" if or_zero else "above 0"
    raise argparse.ArgumentTypeError(f"{text!r} is not a number {bound}")


def positive_count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {2**31 - 1}")
    return int(text)


def edited_config(args: argparse.Namespace) -> EasyRecConfig:
    """The config with the JSON edits applied and then the flags, not yet validated."""
    paths = {args.config, args.pipeline_config_path} - {None}
    if len(paths) != 1:
        raise ConfigError("Name one config file, as CONFIG or with --pipeline_config_path.")
    return with_overrides(load_as_written(paths.pop()), args)


def with_overrides(config: EasyRecConfig, args: argparse.Namespace) -> EasyRecConfig:
    edits = [edit for text in args.edit_config_json for edit in json_edits(text)]
    edits += [flag_edit(path, text) for path, text in args.overrides if text is not None]
    if args.model_dir is not None:
        edits.append(flag_edit("model_dir", args.model_dir))
    problems = [f"--{path} needs a value." for path, text in args.overrides if text is None]
    # As in EasyRec, the other edits see the features of fg.json.
    problems += apply_edits(config, [edit for edit in edits if edit.name == "fg_json_path"])
    expand_fg_json(config)
    if problems := problems + apply_edits(config, [e for e in edits if e.name != "fg_json_path"]):
        raise config_error(problems)
    return config


def config_files(args: argparse.Namespace) -> list[str | None]:
    """The files that the config is read from."""
    return [args.config, args.pipeline_config_path, *filter(os.path.isfile, args.edit_config_json)]


def config_from(
    args: argparse.Namespace, purpose: Purpose, mode: str | None = None
) -> EasyRecConfig:
    """The config that the arguments describe, checked for `purpose`."""
    from easyrec_stream.validation.validate import validate

    config = edited_config(args)
    validate(config, purpose, mode)
    return config
