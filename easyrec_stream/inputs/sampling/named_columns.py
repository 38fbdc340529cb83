"""Reads a sampler's table that has a column for each field, with the readers of training."""

import copy
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.arrays import contiguous, null_where, to_bools
from easyrec_stream.columns.names import loose
from easyrec_stream.errors import ConfigError, SourceError
from easyrec_stream.inputs import registry
from easyrec_stream.inputs.files.discovery import file_columns
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.rows.checks import Checker
from easyrec_stream.rows.chunk import as_columns
from easyrec_stream.rows.dialects import reads_csv
from easyrec_stream.rows.spellings import Spellings

log = logging.getLogger(__name__)

#: Each file is one shard, so that a row's sequence is its line.
_PART_MB = 1e9
_INSPECTED_RECORDS = 10_000
_GRAPHLEARN_ITEM_COLUMNS = {"id", "weight", "feature"}


class TableRows(NamedTuple):
    file: str
    sequences: np.ndarray
    #: The typed fields, with their defaults.
    table: pa.Table
    #: The ids and the weight, which have no default.
    keys: dict[str, pa.Array]


def table_config(
    items: EasyRecConfig,
    path: str,
    attributes: Sequence[str],
    id_fields: Sequence[str],
    field_delimiter: str,
) -> EasyRecConfig | None:
    """A config that reads the table; None if it is text whose header does not name the fields."""
    config = copy.deepcopy(items)
    config.train_input_path, data = path, config.data_config
    data.ClearField("separator")
    data.file_part_mb = _PART_MB
    if not attributes:
        config.ClearField("feature_configs")
        data.ClearField("input_fields")
    for name in id_fields:
        if name not in attributes:
            data.input_fields.add(input_name=name, input_type=DatasetConfig.STRING)
    try:
        names = set(map(loose, file_columns(path, data, id_fields[0], _INSPECTED_RECORDS).types))
    except (ConfigError, SourceError):
        if reads_csv(data):
            return None  # GraphLearn's layout is tried next, and names the line that is wrong.
        raise
    wanted = {loose(field.input_name) for field in data.input_fields}
    # Beside an id, two columns of any other names are GraphLearn's.
    has_three = data.separator in ("\t", field_delimiter) and len(names) == 3
    is_by_position = has_three and names - wanted - {"weight"}
    if reads_csv(data) and (is_by_position or not wanted <= names):
        return None
    if names == _GRAPHLEARN_ITEM_COLUMNS and not wanted <= names:
        raise SourceError(
            f"The sampler's table {path!r} has GraphLearn's columns id, weight and feature, which "
            "are read only from text. Write it as text split on TAB, or give it a column for each "
            f"of {', '.join(field.input_name for field in data.input_fields)}."
        )
    if "weight" in names - wanted:
        data.input_fields.add(input_name="weight", input_type=DatasetConfig.DOUBLE)
    else:
        log.info("%s has no column of sampling weights named 'weight', so all are 1.", path)
    return config


def read_rows(config: EasyRecConfig, keys: Sequence[str]) -> Iterator[TableRows]:
    """Raises `SourceError` at the first bad row."""
    reader_class: Any = registry.find(DatasetConfig.InputType.Name(config.data_config.input_type))
    with reader_class(config) as reader:
        spellings = Spellings.without_point_zeros(reader.row_schema)
        checker = Checker(config, "predict", reader.row_schema, config.train_input_path)
        chunks = ((shard, c) for shard in reader.list_shards() for c in reader.read(shard, 0))
        for shard, chunk in chunks:
            if chunk.damage:
                raise SourceError(f"Cannot read the sampler's table: {chunk.damage}")
            if chunk.rows is None:
                continue
            sequences = np.asarray(chunk.sequences)
            checked = spellings.judge(checker.check(chunk, sequences, None, 0))
            for row in np.flatnonzero(checked.codes):
                if (verdict := checked.verdicts[checked.codes[row] - 1]).rejected:
                    column = f"column {verdict.field!r}: " if verdict.field else ""
                    raise SourceError(f"{shard.id}:{sequences[row]}: {column}{verdict.reason}.")
            kept, found = checked.codes == 0, {}
            for name in set(keys) & set(reader.columns):
                is_null = to_bools(contiguous(as_columns(chunk.rows)[name]).is_null())
                found[name] = null_where(is_null, contiguous(checked.table[name])).filter(kept)
            yield TableRows(shard.id, sequences[kept], checked.table.filter(kept), found)
