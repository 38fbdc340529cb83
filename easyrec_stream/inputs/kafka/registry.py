"""Confluent's framing, and the schemas that its ids stand for."""

import logging
import math
import re
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from easyrec_stream.errors import ConfigError, SourceError, TransientError
from easyrec_stream.protos.source_pb2 import KafkaServer

log = logging.getLogger(__name__)
T = TypeVar("T")

#: A zero byte, and the schema's id.
HEADER = struct.Struct(">xI")
UNDECLARED = "Confluent framing needs value_format CONFLUENT_JSON or CONFLUENT_AVRO"
_NUMERIC = re.compile(r"timeout|retries|^cache\.")
_TEMPORARY_STATUS = (408, 429)
_ASK_AGAIN_SECS = 60
_MAX_UNUSABLE = 1000


def schema_id(value: bytes) -> int | None:
    """None if the value is not framed."""
    is_framed = len(value) >= HEADER.size and value[0] == 0
    return HEADER.unpack_from(value)[0] if is_framed else None


class Registered(NamedTuple):
    #: AVRO, JSON or PROTOBUF.
    kind: str
    #: The schema comes last, after those that it refers to.
    texts: list[str]


class MessageError(Exception):
    """Stops the job at one message. Its text continues a sentence that starts "The message"."""

    def __init__(self, text: str, place: int) -> None:
        super().__init__(text)
        self.place = place


class Registry:
    """Looks up schemas in `schema_files`, and then in `schema_registry`. Thread-safe."""

    def __init__(self, source: KafkaServer, lenient: bool) -> None:
        self._known = dict(map(_read_file, source.schema_files))
        self._client: Any = _connect(source) if source.schema_registry else None
        self._places = ["schema_files"] * bool(self._known) + ["the registry"] * bool(self._client)
        self._lenient = lenient
        #: The ids that were last found unusable, and when.
        self._unusable: dict[int, float] = {}

    def texts(self, number: int, kind: str, place: int) -> list[str] | None:
        """The schema's texts. If there is no such schema, it returns None if lenient, or raises."""
        found = self._known.get(number)
        if not (found and found.kind == kind):
            if time.monotonic() < self._unusable.get(number, -math.inf) + _ASK_AGAIN_SECS:
                return None
            found = found or self._look_up(number)
        if found and found.kind == kind:
            self._known[number] = found
            return found.texts
        problem = f"has schema id {number}, which is {self._why_unusable(number, found)}"
        if not self._lenient:
            fix = "If it is only a stray message, data_config.on_damaged: SKIP rejects it."
            raise MessageError(f"{problem} {fix}", place)
        log.warning("Rejecting each message that %s", problem)
        if len(self._unusable) >= _MAX_UNUSABLE:
            self._unusable = {}
        self._unusable[number] = time.monotonic()
        return None

    def _why_unusable(self, number: int, found: Registered | None) -> str:
        if found is None:
            fix = f'Check schema_registry, or for Avro add schema_files: "{number}=PATH".'
            return f"not in {' or '.join(self._places)}. {fix}"
        if found.kind in ("AVRO", "JSON"):
            return f"for {found.kind}. Set value_format: CONFLUENT_{found.kind}."
        return f"for {found.kind}, a format that is not supported."

    def _look_up(self, number: int) -> Registered | None:
        client = self._client
        if not client or not (schema := _request(lambda: client.get_schema(number))):
            return None
        rule_set = schema.rule_set.to_dict() if schema.rule_set else {}
        # Beside its lists of rules, it has settings such as enableAt.
        rules = [rule for each in rule_set.values() if isinstance(each, list) for rule in each]
        if any("ENCRYPT" in str(rule.get("type")) for rule in rules):
            raise SourceError(
                f"Schema {number} has encryption rules, and its values cannot be decrypted here. "
                "Train on a topic that holds them unencrypted."
            )
        texts: dict[str, None] = {}
        self._gather(schema, texts)
        return Registered(schema.schema_type or "AVRO", list(texts))

    def _gather(self, schema: Any, texts: dict[str, None]) -> None:
        for reference in schema.references or ():
            self._gather(self._referred(reference), texts)
        texts[schema.schema_str] = None

    def _referred(self, reference: Any) -> Any:
        subject, version = reference.subject, reference.version
        if found := _request(lambda: self._client.get_version(subject, version, True)):
            return found.schema
        raise SourceError(
            f"A schema refers to version {version} of {subject!r}, which the registry lacks. "
            "Register it again, or give the whole schema in schema_files."
        )


def _read_file(entry: str) -> tuple[int, Registered]:
    number, _, path = entry.partition("=")
    try:
        return int(number), Registered("AVRO", [Path(path.strip()).read_text("utf-8-sig")])
    except (OSError, ValueError) as error:
        raise ConfigError(f"schema_files {entry!r} cannot be read as UTF-8: {error}") from None


def _connect(source: KafkaServer) -> Any:
    try:
        from confluent_kafka.schema_registry import SchemaRegistryClient
    except ImportError as error:
        raise ConfigError(
            "schema_registry needs its client. Run: pip install 'easyrec-stream[schema-registry]'"
        ) from error
    # Failures are retried by the reader, which can be stopped meanwhile.
    settings: dict[str, Any] = {"timeout": source.request_timeout_secs, "max.retries": 0}
    try:
        for entry in source.schema_registry_config:
            key, _, value = map(str.strip, entry.partition("="))
            settings[key] = float(value) if _NUMERIC.search(key) else value
        return SchemaRegistryClient(settings | {"url": source.schema_registry})
    except (OSError, TypeError, ValueError) as error:
        raise ConfigError(
            f"The registry's client refuses schema_registry or schema_registry_config: {error}"
        ) from None


def _request(request: Callable[[], T]) -> T | None:
    """None if the registry has no such thing."""
    from confluent_kafka.schema_registry import SchemaRegistryError

    try:
        return request()
    except SchemaRegistryError as error:
        status = error.http_status_code
        # Only a registry's own 404 has an error code of five digits.
        if status == 404 and str(error.error_code).startswith("404") and error.error_code != 404:
            return None
        problem = f"The schema registry answered {status}: {error.error_message!s:.200}"
        if status >= 500 or status in _TEMPORARY_STATUS:
            raise TransientError(problem) from None
        raise SourceError(
            f"{problem.rstrip('.')}. Check schema_registry, and the login in "
            "schema_registry_config, such as basic.auth.user.info=USER:PASSWORD."
        ) from None
    except Exception as error:  # The client passes on the errors of its HTTP and OAuth libraries.
        reason = f"{type(error).__name__}: {error}"
        raise TransientError(f"Cannot ask the schema registry: {reason}") from error
