"""A DataHub server for development and tests."""

from easyrec_stream.localhub.errors import HubError
from easyrec_stream.localhub.hub import LocalHub
from easyrec_stream.localhub.quirks import Quirks

__all__ = ["HubError", "LocalHub", "Quirks"]
