"""Mistakes in the settings that only a Kafka source has."""

import re
from collections.abc import Iterator

from easyrec_stream.config.problems import Problem
from easyrec_stream.protos.source_pb2 import KafkaServer

_SCHEMA_FILE = re.compile(r"\s*(\d{1,10})\s*=\s*\S.*")
#: The formats that use each setting.
_FORMATS = {
    "schema_registry": (KafkaServer.CONFLUENT_AVRO, KafkaServer.CONFLUENT_JSON),
    "schema_files": (KafkaServer.CONFLUENT_AVRO,),
}


def kafka_problems(source: KafkaServer, name: str) -> Iterator[Problem]:
    for setting in ("config_global", "config_topic", "schema_registry_config"):
        for index, text in enumerate(getattr(source, setting)):
            if "=" not in text:
                path = f"{name}.{setting}[{index}]"
                yield Problem(f'{path} must look like "name=value".', path)
    for setting, formats in _FORMATS.items():
        if getattr(source, setting) and source.value_format not in formats:
            names = " or ".join(map(KafkaServer.ValueFormat.Name, formats))
            yield Problem(f"{name}.{setting} needs value_format: {names}.", f"{name}.{setting}")
    has_schemas = source.schema_registry or source.schema_files
    if source.value_format == KafkaServer.CONFLUENT_AVRO and not has_schemas:
        text = f"CONFLUENT_AVRO needs {name}.schema_registry or schema_files."
        yield Problem(text, f"{name}.value_format")
    yield from _registry_problems(source, f"{name}.schema_registry")
    yield from _file_problems(source, f"{name}.schema_files")


def _registry_problems(source: KafkaServer, path: str) -> Iterator[Problem]:
    address = source.schema_registry
    if source.schema_registry_config and not address:
        yield Problem(f"{path}_config needs {path}.", f"{path}_config")
    if address and not address.startswith(("http://", "https://")):
        yield Problem(f"{path} must begin with http:// or https://.", path)
    if "@" in address:  # The client logs the address.
        fix = 'Move it to schema_registry_config: "basic.auth.user.info=USER:PASSWORD".'
        yield Problem(f"{path} contains a user name or password. {fix}", path)


def _file_problems(source: KafkaServer, path: str) -> Iterator[Problem]:
    numbers = set()
    for index, text in enumerate(source.schema_files):
        place = f"{path}[{index}]"
        if not (entry := _SCHEMA_FILE.fullmatch(text)):
            yield Problem(
                f'{place} must begin with the schema\'s id, as in "17=clicks.avsc", since a '
                "message is misread by any schema but its own. To find the id, write 0: the error "
                "at the first message then names it.",
                place,
            )
        elif int(entry[1]) in numbers:
            yield Problem(f"{place} repeats the id {entry[1]}.", place)
        else:
            numbers.add(int(entry[1]))
