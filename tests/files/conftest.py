import logging

import pytest


@pytest.fixture(autouse=True)
def plain_logging(monkeypatch):
    """The command line takes over the package's logger; each test starts without that."""
    log = logging.getLogger("easyrec_stream")
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
