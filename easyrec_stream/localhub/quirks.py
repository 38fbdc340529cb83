"""Switches for the cases in which the real service's answer is not known."""

from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from easyrec_stream.errors import ConfigError, suggest


@dataclass
class Quirks:
    """Each may be changed while the server runs. "error" means `SeekOutOfRange`."""

    #: LATEST on a shard that keeps no record: the end cursor with the next sequence, the same
    #: cursor with the sequence before it (-1 if never written), or an error.
    latest_when_empty: Literal["next", "last", "error"] = "next"
    #: OLDEST on a shard whose records have all expired; answers as above.
    oldest_when_expired: Literal["next", "last", "error"] = "next"
    #: The sequence reported with the end cursor for a time after the last record.
    time_after_end: Literal["next", "last", "zero", "minus_one"] = "next"
    #: SEQUENCE one past the last record of a shard that has been written to.
    sequence_at_end: Literal["cursor", "error"] = "cursor"
    #: A cursor request that lands on the end of a closed shard; "sealed" is InvalidShardOperation.
    closed_end: Literal["cursor", "sealed", "error"] = "cursor"
    #: Reading batches with JSON or protobuf, or plain records with the batch protocol: refuse,
    #: convert (a batch's rows share its sequence), or hand over the stored bytes as one field.
    cross_protocol: Literal["refuse", "convert", "raw"] = "refuse"
    #: A read that asks for more than 1,000 records.
    over_limit: Literal["refuse", "clamp"] = "refuse"
    #: Short reads: the most records, and stored bytes, in a reply. One record always fits.
    max_read_records: int = 1000
    max_read_bytes: int = 8 << 20
    #: Whether read replies carry the latest sequence and time.
    report_latest: bool = True
    #: Whether a topic's description has ExpandMode, EnableSchemaRegistry and the like.
    report_topic_extras: bool = True
    #: Whether replies are compressed for clients that accept it.
    compress_replies: bool = True
    #: How a closed shard is listed.
    closed_state: Literal["CLOSED", "CLOSING", "INACTIVE"] = "CLOSED"
    #: Whether a closed shard leaves the list once it is older than the lifecycle.
    closed_shards_vanish: bool = True
    #: The error code for a request to a shard that has left the list.
    vanished_error: Literal["NoSuchShard", "InvalidShardOperation"] = "NoSuchShard"
    #: A cursor is refused with InvalidCursor this long after it was issued; 0 is never.
    cursor_life_secs: int = 0
    #: How far a request's Date may be from the server's clock.
    clock_skew_secs: int = 900

    def __setattr__(self, name: str, value: Any) -> None:
        kinds = Quirks.__annotations__
        if name not in kinds:
            raise ConfigError(f"There is no quirk {name!r}.{suggest(name, kinds)}")
        kind = kinds[name]
        if get_origin(kind) is Literal:
            if value not in get_args(kind):
                raise ConfigError(f"Quirk {name} is one of {get_args(kind)}, not {value!r}.")
        elif type(value) is not kind or value < 0:
            wanted = "True or False" if kind is bool else "a whole number, 0 or more"
            raise ConfigError(f"Quirk {name} is {wanted}, not {value!r}.")
        super().__setattr__(name, value)
