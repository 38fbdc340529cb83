"""What adapters and training runs need of an `Input`, so that they do not depend on the class."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from easyrec_stream.features.encoding import Encoding
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.stream.batch import Batch
from easyrec_stream.stream.progress import ShardProgress


class SeekableSource(Protocol):
    """The part of `Input` that hands over batches and resumes. `Input` documents these members."""

    config: EasyRecConfig
    mode: str
    endless: bool
    retention_secs: float | None

    @property
    def topic(self) -> str: ...

    @property
    def position_topics(self) -> set[str]: ...

    @property
    def reads_files(self) -> bool: ...

    @property
    def stream_settings(self) -> Any: ...

    @property
    def offset(self) -> str: ...

    def batches(self, idle_secs: float | None = None) -> Iterator[Batch]: ...

    def encode_ahead(self, encoding: Encoding, fields: Iterable[str] | None = ()) -> None: ...

    def adopt_positions(self, offset: Offset) -> Offset: ...

    def seek(self, offset: str | bytes | Offset) -> None: ...

    def progress(self) -> dict[str, ShardProgress]: ...

    def on_checkpoint(self, offset: str) -> None: ...

    def close(self) -> None: ...
