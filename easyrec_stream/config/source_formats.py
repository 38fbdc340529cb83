"""The table of built-in source formats, by their `input_type`."""

from typing import NamedTuple


class SourceFormat(NamedTuple):
    #: The reader, as `module:Class` under `easyrec_stream.inputs`. It is imported on first use, so
    #: that one reader does not need another's libraries.
    reader: str
    #: The kinds of source that it reads: "path" for `*_input_path`, and otherwise the first word
    #: of the config's field, such as "kafka" for `kafka_train_input`.
    sources: tuple[str, ...] = ("path",)


_CSV = SourceFormat("file_readers.csv:CSVInput")
_PARQUET = SourceFormat("file_readers.parquet:ParquetInput", ("path", "parquet"))

SOURCE_FORMATS = {
    "DataHubInput": SourceFormat("datahub.input:DataHubInput", ("datahub",)),
    "KafkaInput": SourceFormat("kafka.reader:KafkaInput", ("kafka",)),
    "CSVInput": _CSV,
    "CSVInputV2": _CSV,
    "CSVInputEx": _CSV,
    "JSONLinesInput": SourceFormat("file_readers.json_lines:JSONLinesInput"),
    "TFRecordInput": SourceFormat("file_readers.tfrecord:TFRecordInput"),
    "ParquetInput": _PARQUET,
    "ParquetInputV2": _PARQUET,
    "ParquetInputV3": _PARQUET,
    "RTPInput": SourceFormat("file_readers.rtp:RTPInput"),
    "RTPInputV2": SourceFormat("file_readers.rtp:RTPInputV2"),
    "SnapshotInput": SourceFormat("file_readers.snapshot:SnapshotInput"),
}
