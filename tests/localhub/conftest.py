import pytest

from easyrec_stream.localhub import LocalHub


@pytest.fixture
def hub():
    """A server with the empty two-shard topic shop/clicks."""
    with LocalHub() as running:
        running.create_topic("shop", "clicks", {"id": "BIGINT", "text": "STRING"}, shards=2)
        yield running
