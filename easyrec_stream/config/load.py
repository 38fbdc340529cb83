"""Reads a text config."""

import os
from pathlib import Path

from google.protobuf import text_format

from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig


def parse_config(text: str) -> EasyRecConfig:
    return text_format.Parse(text, EasyRecConfig())


def load_config(path: str | os.PathLike[str]) -> EasyRecConfig:
    return parse_config(Path(path).read_text(encoding="utf-8"))
