"""Reflection on config messages that is the same in every supported protobuf release."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from easyrec_stream.protos.feature_pb2 import FeatureConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

# Descriptors are of one class in each protobuf backend, with no common base.
Field = Any
MessageType = Any


def is_repeated(field: Field) -> bool:
    if hasattr(field, "is_repeated"):
        return field.is_repeated
    return field.label == field.LABEL_REPEATED


def is_map(field: Field) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def is_model_block(field: Field) -> bool:
    return bool(field.message_type and field.message_type.name == "ModelBlock")


def join(path: str, name: str, index: int | None = None) -> str:
    """The path of a setting, as overrides spell it."""
    return f"{path}{'.' if path else ''}{name}{'' if index is None else f'[{index}]'}"


def children(message: Message, field: Field, path: str = "") -> Iterator[tuple[str, Any]]:
    """The path and value of each item of a field: one, unless it is repeated."""
    value = getattr(message, field.name)
    if is_repeated(field):
        yield from ((join(path, field.name, index), item) for index, item in enumerate(value))
    else:
        yield join(path, field.name), value


def declared_features(config: EasyRecConfig) -> Iterator[tuple[str, FeatureConfig]]:
    """The path of each feature as it is written, in either spelling of the list."""
    for index, feature in enumerate(config.feature_configs):
        yield f"feature_configs[{index}]", feature
    for index, feature in enumerate(config.feature_config.features):
        yield f"feature_config.features[{index}]", feature
