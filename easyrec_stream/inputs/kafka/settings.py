"""The settings of every Kafka connection, and what Kafka's errors mean to a user."""

import logging
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from easyrec_stream.errors import ConfigError, SourceError, TransientError
from easyrec_stream.protos.source_pb2 import KafkaServer

log = logging.getLogger(__name__)
T = TypeVar("T")

#: Exactly-once reading depends on these, so the config cannot change them.
FIXED = {
    "enable.auto.commit": "false",
    "auto.commit.enable": "false",
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "enable.partition.eof": "true",
}
_SECRET = re.compile(r"password|secret|passphrase|\.pem$|jaas|oauthbearer\.config")
_LOGIN = "Check sasl.mechanism, sasl.username and sasl.password in config_global."
_FIXES = {
    KafkaError._AUTHENTICATION: _LOGIN,
    KafkaError.SASL_AUTHENTICATION_FAILED: _LOGIN,
    KafkaError.UNSUPPORTED_SASL_MECHANISM: _LOGIN,
    KafkaError._SSL: "Check ssl.ca.location and the other ssl settings in config_global.",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "Grant this user Read on the topic (to produce: Write, "
    "and Create if it is absent).",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "Grant this user Read on the group, or unset `group`.",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "Give this user access to the cluster.",
    KafkaError.UNKNOWN_MEMBER_ID: "The group has other consumers. Give this job its own `group`.",
    KafkaError.TOPIC_EXCEPTION: "Check `topic`.",
    KafkaError._UNSUPPORTED_FEATURE: "The broker is too old for this request.",
    KafkaError._NOT_IMPLEMENTED: "If the batch's header is damaged, nothing tells where it ends, "
    "so on_damaged cannot skip it. Move past it with `easyrec-stream seek --estimate`.",
    KafkaError.POLICY_VIOLATION: "The cluster's policy forbids it. Ask its administrators.",
    KafkaError.MSG_SIZE_TOO_LARGE: "Raise the topic's max.message.bytes, or set message.max.bytes "
    "in config_global to the topic's limit.",
    KafkaError.INVALID_RECORD: "A compacted topic needs keys, which are not written.",
}
#: The broker's temporary errors: those that Kafka's protocol calls retriable (for the requests
#: that we send), and a few others that a second try fixes.
_TEMPORARY = {
    getattr(KafkaError, name)
    for name in """
        UNKNOWN OFFSET_OUT_OF_RANGE INVALID_MSG UNKNOWN_TOPIC_OR_PART LEADER_NOT_AVAILABLE
        NOT_LEADER_FOR_PARTITION REQUEST_TIMED_OUT BROKER_NOT_AVAILABLE REPLICA_NOT_AVAILABLE
        NETWORK_EXCEPTION COORDINATOR_LOAD_IN_PROGRESS COORDINATOR_NOT_AVAILABLE NOT_COORDINATOR
        NOT_ENOUGH_REPLICAS NOT_ENOUGH_REPLICAS_AFTER_APPEND REBALANCE_IN_PROGRESS
        TOPIC_ALREADY_EXISTS NOT_CONTROLLER KAFKA_STORAGE_ERROR FETCH_SESSION_ID_NOT_FOUND
        INVALID_FETCH_SESSION_EPOCH LISTENER_NOT_FOUND FENCED_LEADER_EPOCH UNKNOWN_LEADER_EPOCH
        OFFSET_NOT_AVAILABLE PREFERRED_LEADER_NOT_AVAILABLE UNSTABLE_OFFSET_COMMIT
        THROTTLING_QUOTA_EXCEEDED UNKNOWN_TOPIC_ID
    """.split()  # noqa: SIM905
}
#: Temporary errors that have the code of a refused login: the broker went away during the
#: handshake, or was asked to renew a login twice in a second, as when a token is about to expire.
_NO_REFUSAL = re.compile(
    "transport failure|disconnected|timed out|reset by peer|broken pipe|current SASL state", re.I
)
_NO_TOKEN = re.compile("failed to acquire SASL OAUTHBEARER token|no token available", re.I)


class Settings:
    def __init__(self, source: KafkaServer) -> None:
        if not 0 < source.request_timeout_secs <= 300:
            raise ConfigError("request_timeout_secs must be above 0 and at most 300.")
        self.topic = source.topic
        self.group = source.group
        self.timeout_secs = source.request_timeout_secs
        self._server = source.server
        self._given: dict[str, str] = {}
        for text in (*source.config_global, *source.config_topic):
            key, equals, value = text.partition("=")
            if not equals:
                raise ConfigError(
                    "Each entry of config_global and config_topic must have the form 'key=value'."
                )
            # librdkafka takes a topic's settings with this prefix too.
            plain = key.strip().removeprefix("topic.")
            self._given[plain if plain in FIXED else key.strip()] = value.strip()
        fixed = {**FIXED, "bootstrap.servers": source.server, "metadata.broker.list": source.server}
        for key, value in (fixed | ({"group.id": source.group} if source.group else {})).items():
            if self._given.pop(key, value) != value:
                log.warning("The Kafka setting %s is not used; it is always %s here.", key, value)
        self.group = self.group or self._given.pop("group.id", "")

    def connect(
        self,
        client: Callable[[dict[str, Any]], T],
        listener: "ErrorListener",
        defaults: Mapping[str, Any],
    ) -> T:
        """Makes a client. The config's settings win over `defaults`."""
        ours = {
            "bootstrap.servers": self._server,
            "client.id": "easyrec-stream",
            "allow.auto.create.topics": False,
            "socket.keepalive.enable": True,
            "reconnect.backoff.max.ms": 2000,
            "error_cb": listener.record,
            "logger": _ClientLog(self.without_secrets, verbose="debug" in self._given),
        }
        try:
            return client({**ours, **defaults, **self._given})
        except (KafkaException, TypeError, ValueError) as error:
            reason = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise ConfigError(
                f"Kafka's client refuses config_global or config_topic: "
                f"{self.without_secrets(reason).rstrip('.')}. Use librdkafka's setting names."
            ) from None

    def without_secrets(self, text: str) -> str:
        for key, value in self._given.items():
            if value and _SECRET.search(key):
                text = text.replace(value, "***")
        return text

    def describe(self, error: KafkaError) -> str:
        return f"{error.name().lstrip('_')}: {self.without_secrets(error.str()).rstrip('.')}"


class ErrorListener:
    """Collects one client's connection errors, which librdkafka reports outside any request."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._last: KafkaError | None = None
        self._refusal: KafkaError | None = None
        self._missed_token = False
        self.count = 0

    def record(self, error: KafkaError) -> None:
        self.count += 1
        # The client keeps asking for a token, so an old one that is refused meanwhile is an outage.
        self._missed_token |= bool(_NO_TOKEN.search(error.str()))
        if self._missed_token and error.code() == KafkaError._AUTHENTICATION:
            self._last = error
        elif _fix(error):
            self._refusal = error
        elif error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last = error

    def check(self) -> None:
        """Raises if a broker has refused the connection. The client would retry forever."""
        if self._refusal:
            raise self.error(self._refusal, "connect")

    def error(self, error: KafkaError, doing: str) -> SourceError:
        settings = self._settings
        problem = f"Cannot {doing} (Kafka topic {settings.topic}): {settings.describe(error)}"
        if fix := _fix(error):
            return SourceError(f"{problem}. {fix}")
        last, self._last = self._last, None
        return TransientError(problem + (f", after {settings.describe(last)}" if last else ""))


def _fix(error: KafkaError) -> str | None:
    """Advice for a permanent error, or None if the error is temporary."""
    code = error.code()
    if code in (KafkaError._AUTHENTICATION, KafkaError._SSL) and _NO_REFUSAL.search(error.str()):
        return None
    # The client's own codes are negative.
    refused = code > 0 and code not in _TEMPORARY
    return _FIXES.get(
        code, "The broker refuses this, and its log may say why." if refused else None
    )


class _ClientLog:
    """Sends librdkafka's log to ours instead of stderr. Its errors are also raised as ours."""

    def __init__(self, clean: Callable[[str], str], verbose: bool) -> None:
        self._clean = clean
        self._level = logging.INFO if verbose else logging.DEBUG

    def log(self, level: int, text: str, *arguments: object) -> None:
        if log.isEnabledFor(self._level):
            log.log(self._level, "%s", self._clean(text % arguments))
