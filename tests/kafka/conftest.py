import pytest

from tests.support.kafka import broker  # noqa: F401


@pytest.fixture
def topic(broker):  # noqa: F811
    return broker.create_topic()
