"""Exactly-once streaming input for online recommendation training."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from easyrec_stream.errors import ExpiredError, StreamError, TransientError
from easyrec_stream.logs import escape_arguments

if TYPE_CHECKING:
    from easyrec_stream.config import load_config, parse_config
    from easyrec_stream.features.encoding import EncodedBatch, Encoding
    from easyrec_stream.inputs.base import Input
    from easyrec_stream.positions.offsets import merge_offsets
    from easyrec_stream.rows.chunk import Chunk, Damage, Fault, Shard, Start
    from easyrec_stream.stream.batch import Batch

# Imported on first use: `--help` should not wait for Arrow.
_HOMES = {
    "Batch": "stream.batch",
    "Chunk": "rows.chunk",
    "Damage": "rows.chunk",
    "EncodedBatch": "features.encoding",
    "Encoding": "features.encoding",
    "Fault": "rows.chunk",
    "Input": "inputs.base",
    "Shard": "rows.chunk",
    "Start": "rows.chunk",
    "load_config": "config",
    "merge_offsets": "positions.offsets",
    "parse_config": "config",
}

__all__ = [
    "Batch",
    "Chunk",
    "Damage",
    "EncodedBatch",
    "Encoding",
    "ExpiredError",
    "Fault",
    "Input",
    "Shard",
    "Start",
    "StreamError",
    "TransientError",
    "load_config",
    "merge_offsets",
    "parse_config",
]

escape_arguments()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "Input" and "easy_rec" in sys.modules:
        importlib.import_module(f"{__name__}.config.secrets").guard_easyrec()
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
