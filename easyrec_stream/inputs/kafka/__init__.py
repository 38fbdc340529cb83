"""The Kafka reader and writer."""

from importlib.util import find_spec

from easyrec_stream.errors import ConfigError

if find_spec("confluent_kafka") is None:
    raise ConfigError("Kafka needs confluent-kafka. Run: pip install 'easyrec-stream[kafka]'")
