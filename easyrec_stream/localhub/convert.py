"""Reading records with another protocol than they were written with."""

from easyrec_stream.localhub.errors import invalid
from easyrec_stream.localhub.topic import Topic


def across_protocols(topic: Topic, entries: bytes, batches: bool) -> tuple[bytes, int]:
    written, use = ("as batches", "the batch protocol") if batches else ("singly", "protobuf")
    raise invalid(f"These records were written {written}. Read them with {use}.")
