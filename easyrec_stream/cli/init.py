"""`easyrec-stream init`."""

import argparse
import os
import re
import sys

from easyrec_stream.cli import options
from easyrec_stream.config import load_config
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

_CONFIG_SUFFIXES = (".config", ".conf", ".cfg", ".pbtxt", ".prototxt")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A setting that is given by its path is not inferred, as in "
        "--data_config.file_encoding=gb18030. "
        "Example: easyrec-stream init clicks.csv --label clicked > job.config"
    )
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a data file, a folder or a glob; or a .config that names a topic",
    )
    parser.add_argument("--label", required=True, metavar="NAME", help="the column to predict")
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="NAME",
        help="use this column even if it looks like a row id, a time or a leak of the label",
    )
    parser.add_argument(
        "--model_dir", metavar="DIR", help="the model_dir to write in the config (default: model)"
    )
    options.add_timeout_argument(parser, 60)
    parser.set_defaults(overrides=[], split_overrides=options.split_overrides, edit_config_json=[])


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.init import first_config

    if _is_config(args.source):
        base = load_config(args.source)
    else:
        base = EasyRecConfig(train_input_path=args.source)
    text = first_config(options.with_overrides(base, args), args.label, args.keep, args.timeout)
    # A config is always UTF-8, whatever the terminal's encoding is.
    sys.stdout.buffer.write(text.encode())


def _is_config(path: str) -> bool:
    if not (path.lower().endswith(".json") and os.path.isfile(path)):
        return path.lower().endswith(_CONFIG_SUFFIXES) and not os.path.isdir(path)
    # JSON Lines are often named *.json too. A config begins with one of its settings.
    with open(path, "rb") as file:
        key = re.match(rb'\W*"(\w+)"', file.read(4096))
    settings = EasyRecConfig.DESCRIPTOR.fields
    return bool(key and any(key[1].decode() in (each.name, each.json_name) for each in settings))
